"""Go on with the remaining tests in a new process, after a varied call has ruined this one.

An xdist worker just ends, and the controller gives its test to the next. Any other pytest becomes a new one,
which replays the reports so far. Either way the test runs again, and its call now counts as a repeat.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from typing import Any

import pytest
from _pytest.junitxml import xml_key

from rawguard.watch import session
from rawguard.watch.session import exits, log, patches

_VARIABLE = "RAWGUARD_RESTART"
_NEW_PYTEST = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); import pytest; sys.exit(pytest.main())"
)


class Restarter:
    """`descriptor` holds the log of a session that this pytest began, and is None under `rawguard run`."""

    def __init__(self, run: session.Session, config: pytest.Config, descriptor: int | None) -> None:
        self._run, self._config, self.descriptor = run, config, descriptor
        self._environment, self._path = dict(os.environ), list(sys.path)
        self._streams: dict[int, int] = {}
        self._session: pytest.Session | None = None
        self._running = ""
        self._finished: list[pytest.TestReport] = []
        self._to_replay: dict[str, list[Any]] = defaultdict(list)
        self._handled = 0  # the restarts of workers
        if path := os.environ.pop(_VARIABLE, None):
            with open(path) as file:
                self.descriptor, reports = json.load(file)
            os.unlink(path)
            for report in reports:
                self._to_replay[report["nodeid"]].append(report)
        run.restart = self._restart
        config.add_cleanup(lambda: setattr(run, "restart", None))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        # xdist's hook for a crash cannot withdraw the report of a failure.
        if controller := self._config.pluginmanager.get_plugin("dsession"):
            patches.wrap(controller, "handle_crashitem", functools.partial(self._handle_crash, controller))
        for number in (0, 1, 2):  # Later on pytest captures them.
            with contextlib.suppress(OSError):
                self._streams[number] = os.dup(number)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items.sort(key=lambda item: item.nodeid not in self._to_replay)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        self._running = item.nodeid
        if item.nodeid not in self._to_replay:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for data in self._to_replay.pop(item.nodeid):
            report = item.ihook.pytest_report_from_serializable(config=self._config, data=data)
            report.location = item.location
            if isinstance(report.longrepr, list):  # JSON has no tuples, and the reason for a skip is one.
                report.longrepr = tuple(report.longrepr)
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._finished.append(report)

    def _handle_crash(self, controller: Any, fail_test: Any, nodeid: str, worker: Any) -> None:
        """In xdist's controller, run a test again if its worker has ended on purpose."""
        if sum(record.kind == "restarted" for record in self._run.log.read()) == self._handled:
            fail_test(nodeid, worker)
            return
        self._handled += 1
        controller._failed_nodes_count -= 1
        if junit := self._config.stash.get(xml_key, None):  # The case that it has begun would stay nameless.
            for key in [key for key in junit.node_reporters if key[1] is worker]:
                junit.node_reporters_ordered.remove(junit.node_reporters.pop(key))
        with contextlib.suppress(NotImplementedError):  # Such a scheduler keeps the test by itself.
            controller.sched.mark_test_pending(nodeid)

    def _restart(self, can_tear_down: bool) -> None:
        self._run.muted = frozenset(self._run.settings.rules)  # The last look may find CUDA broken.
        exits.last_look()
        if can_tear_down and self._session is not None:
            with contextlib.suppress(Exception):  # A fixture that uses CUDA fails.
                self._session._setupstate.teardown_exact(None)
        if hasattr(self._config, "workerinput"):
            self._run.log.append(log.Record("restarted"))
            os._exit(1)
        for number, saved in self._streams.items():
            os.dup2(saved, number)
        log.tell("\nrawguard: a varied call has ruined this process, so a new one goes on with the tests\n")
        if self.descriptor is not None:
            os.set_inheritable(self.descriptor, True)
        invocation = self._config.invocation_params
        os.chdir(invocation.dir)
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        command = [
            sys.executable,
            *flags,
            "-c",
            _NEW_PYTEST,
            json.dumps(self._path),
            *map(str, invocation.args),
        ]
        self._run.test = ""
        os.execve(sys.executable, command, self._environment | {_VARIABLE: self._saved_reports()})

    def _saved_reports(self) -> str:
        serialize = self._config.hook.pytest_report_to_serializable
        finished = (report for report in self._finished if report.nodeid != self._running)
        reports = [serialize(config=self._config, report=report) for report in finished]
        with tempfile.NamedTemporaryFile("w", prefix="rawguard-", suffix=".json", delete=False) as file:
            json.dump([self.descriptor, reports], file, default=repr)
        return file.name
