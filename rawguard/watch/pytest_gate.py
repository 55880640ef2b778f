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
from rawguard.watch.session import exits, outcome, tally

_OWN_SESSION = pytest.StashKey[bool]()


def begin(config: pytest.Config, *, vary: bool) -> None:
    """Watch pytest until it ends, unless it is part of a run that gates tests already."""
    run = session.current()
    if run is None or not run.settings.gates_tests:
        try:
            configured = run_config.nearest([str(config.rootpath)])
            settings = run_config.settings_from(configured, run_config.Choices(), vary=vary)
            run_config.require_baseline(settings)
        except UsageError as error:
            raise pytest.UsageError(f"rawguard: {error}") from None
        watching = contextlib.ExitStack()
        outcome.expect_work(watching.enter_context(watchers.temporary(settings, lambda _: None)))
        config.add_cleanup(watching.close)
        config.stash[_OWN_SESSION] = True
    elif vary and not run.settings.vary:
        raise pytest.UsageError(
            "rawguard: under `rawguard run`, give that --vary in place of --rawguard-vary"
        )
    config.pluginmanager.import_plugin(__name__)


def pytest_configure(config: pytest.Config) -> None:
    run = session.current()
    if run is None or not run.settings.gates_tests:
        return
    # `rawguard run` ends with a list and a status of its own.
    descriptor = run.descriptor if _OWN_SESSION in config.stash else None
    if run.settings.vary:
        from rawguard.watch.pytest_restart import Restarter

        restarter = Restarter(run, config, descriptor)
        config.pluginmanager.register(restarter, "rawguard-restart")
        descriptor = restarter.descriptor
    config.pluginmanager.register(Gate(run, config, concludes=descriptor is not None), "rawguard-gate")


class Gate:
    def __init__(self, run: session.Session, config: pytest.Config, *, concludes: bool) -> None:
        self._run, self._config, self._concludes = run, config, concludes
        self._first = len(run.log.read())
        self._caused: dict[str, str] = {}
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

    def pytest_runtest_logfinish(self) -> None:
        terminal = self._config.pluginmanager.has_plugin("terminalreporter")
        is_shown = self._run.settings.vary and terminal and not hasattr(self._config, "workerinput")
        if is_shown and (line := tally.progress(self._run)):
            writer = self._config.get_terminal_writer()
            writer.line(f"\n{line}" if writer.width_of_current_line else line)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        exits.last_look()
        if self._concludes and session.exitstatus == pytest.ExitCode.OK:
            if outcome.new_errors(self._run):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif outcome.failures(self._run):
                session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as from `rawguard run`

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        records = self._run.log.read()[0 if self._concludes else self._first :]
        lines = list(dict.fromkeys(record.text for record in records if record.kind == "note"))
        new = outcome.new_faults(self._run)
        # A warning fails no test, so its report has not been shown.
        warned = (each for each in records if each.identity in new and new[each.identity].severity != "error")
        lines += {each.identity: each.text for each in warned}.values()
        if self._concludes:
            lines += outcome.rendered(list(new.values()), "concise").splitlines()
            lines += outcome.last_words(self._run)
            lines += [f"error: {problem}" for problem in outcome.failures(self._run)]
        if lines:
            terminalreporter.section("rawguard")
            terminalreporter.line("\n".join(lines))

    def _name_test(self, name: str) -> None:
        self._run.test = os.environ[session.TEST_VARIABLE] = name

    def _new_texts(self) -> list[str]:
        """Return the reports of the running test's faults, its children's too, since the last call."""
        exits.last_look()
        own = self._run.log.faults_of(self._run.test)
        new = outcome.new_errors(self._run) if own else {}
        known = len(self._caused)
        for record in own:
            if record.identity in new:
                self._caused.setdefault(record.identity, record.text)
        return list(self._caused.values())[known:]
