"""Start the watchers that a session needs, in this process, and pause them between sessions."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from rawguard.watch import session
from rawguard.watch.session import Listener, Session, Settings, children, exits, faults, imports, log

_installed: dict[str, ModuleType] = {}


def join() -> None:
    """Watch this process as part of the session that its environment names."""
    enter(session.decode(os.environ[session.VARIABLE]))


def enter(run: Session) -> None:
    """Make a session this process's, and start its watchers."""
    if all(record.kind == "expected" for record in run.log.read()):
        run.log.append(log.Record("joined"))
    _switch_to(run)
    children.follow()
    for name in _watchers_of(run):
        if name not in _installed:
            with faults.starting(name):
                _installed[name] = importlib.import_module(f"{__package__}.{name}")
                _installed[name].install()
    if run.settings.gates_tests:
        imports.when_imported("_pytest.config", _add_pytest_plugin)


@contextlib.contextmanager
def temporary(settings: Settings, listener: Listener | None = None) -> Iterator[Session]:
    """Watch this process, and those that it starts, for the length of a block."""
    exits.last_look()
    address, descriptor = log.create()
    before, run = session.current(), Session(settings, address)
    run.listener, run.descriptor = listener, descriptor
    variables = run.variables(os.environ)
    saved = {name: os.environ.get(name) for name in variables}
    try:
        enter(run)
        os.environ.update(variables)
        yield run
    finally:
        exits.last_look()
        run.log.read()
        _switch_to(before)
        log.destroy(address, descriptor)
        for name, value in saved.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _watchers_of(run: Session | None) -> list[str]:
    if run is None:
        return []
    extras = {"device.second_gpu": run.settings.second_gpu, "vary": run.settings.vary}
    return [*run.settings.groups, *(name for name, is_wanted in extras.items() if is_wanted)]


def _switch_to(new: Session | None) -> None:
    old = session.exchange(new)
    for name, watcher in _installed.items():
        was_on, is_on = name in _watchers_of(old), name in _watchers_of(new)
        if was_on != is_on and hasattr(watcher, "pause"):
            watcher.resume() if is_on else watcher.pause()


def _add_pytest_plugin(config: Any) -> None:
    # An entry point needs rawguard installed beside pytest, and PYTEST_PLUGINS would outlive PYTHONPATH.
    config.default_plugins = (*config.default_plugins, f"{__package__}.pytest_gate")
