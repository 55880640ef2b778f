"""pytest's flags. Every pytest run imports this module, so it imports nothing until asked."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--rawguard", action="store_true", help="fail each test that causes a silent CUDA fault")
    parser.addoption("--rawguard-vary", action="store_true", help="also vary the calls that the tests make")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.rawguard or options.rawguard_vary:
        from rawguard.watch import pytest_gate

        pytest_gate.begin(early_config, vary=options.rawguard_vary)
