"""Makes a fault fail the test that caused it. pytest loads this only in a process that is watched."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from rawguard.findings.errors import UsageError
from rawguard.watch import config as run_config
from rawguard.watch import session, watchers
from rawguard.watch.session import exits, outcome

_OWN_SESSION = pytest.StashKey[bool]()


def begin(config: pytest.Config) -> None:
    """Watch pytest until it ends, unless it is part of a run that gates tests already."""
    run = session.current()
    if run is None or not run.settings.gates_tests:
        try:
            settings = run_config.settings_from(
                run_config.nearest([str(config.rootpath)]), run_config.Choices()
            )
            run_config.require_baseline(settings)
        except UsageError as error:
            raise pytest.UsageError(f"rawguard: {error}") from None
        watching = contextlib.ExitStack()
        watching.enter_context(watchers.temporary(settings, lambda _: None))
        config.add_cleanup(watching.close)
        config.stash[_OWN_SESSION] = True
    config.pluginmanager.import_plugin(__name__)


def pytest_configure(config: pytest.Config) -> None:
    run = session.current()
    if run is not None and run.settings.gates_tests:
        config.pluginmanager.register(Gate(run, config), "rawguard-gate")


class Gate:
    def __init__(self, run: session.Session, config: pytest.Config) -> None:
        self._run = run
        self._first = len(run.log.read())
        self._caused: dict[str, str] = {}
        # `rawguard run` ends with a list and a status of its own.
        self._concludes = _OWN_SESSION in config.stash
        listener, run.listener = run.listener, lambda _: None  # pytest would capture what is printed.
        config.add_cleanup(lambda: setattr(run, "listener", listener))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        exits.last_look()
        outer = self._run.test
        self._name_test(f"{outer} {item.nodeid!a}")
        yield
        self._name_test(outer)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """A plugin may run a test several times, and each time the test answers for all its faults."""
        if elsewhere := sys.modules.get(f"{__package__}.device.elsewhere"):
            elsewhere.start_afresh()
        self._caused = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "setup" and report.passed:  # A fixture's fault fails the test, once that has run.
            return
        text = "\n".join(self._new_texts())
        if text and report.failed and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("rawguard", text)
        elif text:
            report.longrepr = f"{report.longrepr}\n{text}" if report.failed else text
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        exits.last_look()
        if self._concludes and session.exitstatus == pytest.ExitCode.OK:
            if outcome.new_faults(self._run):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif outcome.failures(self._run):
                session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as from `rawguard run`

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        records = self._run.log.read()[0 if self._concludes else self._first :]
        lines = list(dict.fromkeys(record.text for record in records if record.kind == "note"))
        if self._concludes:
            lines += [gap.text for gap in outcome.gaps(self._run)]
            lines += [f"error: {problem}" for problem in outcome.failures(self._run)]
            lines += outcome.rendered(list(outcome.new_faults(self._run).values()), "concise").splitlines()
        if lines:
            terminalreporter.section("rawguard")
            terminalreporter.line("\n".join(lines))

    def _name_test(self, name: str) -> None:
        self._run.test = os.environ[session.TEST_VARIABLE] = name

    def _new_texts(self) -> list[str]:
        """Return the reports of the running test's faults, its children's too, since the last call."""
        exits.last_look()
        own = self._run.log.faults_of(self._run.test)
        new = outcome.new_faults(self._run) if own else {}
        known = len(self._caused)
        for record in own:
            if record.identity in new:
                self._caused.setdefault(record.identity, record.text)
        return list(self._caused.values())[known:]
