"""What all the processes of one run share. It reaches children through the environment."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from rawguard.watch import log

VARIABLE = "RAWGUARD_RUN"
TEST_VARIABLE = "RAWGUARD_TEST"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

Listener = Callable[[log.Record], object]  # takes a process's new records in place of standard error


class Settings(NamedTuple):
    groups: list[str]  # whose watchers run
    rules: list[str]  # whose faults are reported
    baseline: str | None = None
    allowed_devices: list[int] | None = None
    program: str = ""  # The script's file, or the module's top package: its own code, even if installed.
    raises: bool = False
    accepts_all: bool = False  # as a baseline is being written
    gates_tests: bool = False
    second_gpu: bool = False
    elsewhere: bool = False


class Session:
    def __init__(self, settings: Settings, address: log.Address) -> None:
        self.settings = settings
        self.address = address
        self.log = log.Log(address)
        self.test = os.environ.get(TEST_VARIABLE, "")
        self.verdicts: dict[tuple[str, str], log.Record | None] = {}  # by identity and test
        self.listener: Listener | None = None

    def variables(self) -> dict[str, str]:
        """Return the environment variables that make a Python process `join`."""
        return {
            VARIABLE: json.dumps([self.settings, self.address]),
            "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])),
        }


_current: Session | None = None
_watchers: dict[str, ModuleType] = {}


def current() -> Session | None:
    return _current


def decode(text: str) -> Session:
    settings, address = json.loads(text)
    return Session(Settings(*settings), log.Address(*address))


def join() -> None:
    """Watch this process as part of the session that its environment names."""
    enter(decode(os.environ[VARIABLE]))


def enter(session: Session) -> None:
    """Make a session this process's, and start its watchers."""
    global _current
    from rawguard.watch import faults, imports

    before, _current = _current, session
    settings = session.settings
    if not session.log.read():
        session.log.append(log.Record("joined"))
    _switch_watchers(before, session)
    wanted = [*settings.groups, *["second_gpu"] * settings.second_gpu]
    for name in wanted:
        if name not in _watchers:
            with faults.starting(name):
                _watchers[name] = importlib.import_module(f"{__package__}.watch_{name}")
                _watchers[name].install()
    if settings.gates_tests:
        imports.when_imported("_pytest.config", _add_pytest_plugin)


@contextlib.contextmanager
def temporary(settings: Settings, listener: Listener | None = None) -> Iterator[Session]:
    """Watch this process, and those that it starts, for the length of a block."""
    global _current
    from rawguard.watch import exits

    exits.last_look()
    address, descriptor = log.create()
    before, session = _current, Session(settings, address)
    session.listener = listener
    variables = session.variables()
    saved = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        enter(session)
        yield session
    finally:
        exits.last_look()
        session.log.read()
        _current = before
        _switch_watchers(session, before)
        log.destroy(address, descriptor)
        for name, value in saved.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _switch_watchers(old: Session | None, new: Session | None) -> None:
    for group, watcher in _watchers.items():
        was_on, is_on = (session is not None and group in session.settings.groups for session in (old, new))
        if was_on != is_on and hasattr(watcher, "pause"):
            watcher.resume() if is_on else watcher.pause()


def _add_pytest_plugin(config: Any) -> None:
    # An entry point needs rawguard installed beside pytest, and PYTEST_PLUGINS would outlive PYTHONPATH.
    config.default_plugins = (*config.default_plugins, f"{__package__}.pytest_gate")
