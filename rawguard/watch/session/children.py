"""Keep the session's variables in the environment of each child, whatever the program gives it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from rawguard.watch import session
from rawguard.watch.session import imports, patches


@functools.cache
def follow() -> None:
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            patches.wrap(os, name, functools.partial(_start_watched, 2))
    start_child = functools.partial(_start_watched, 11)
    imports.when_imported("subprocess", lambda module: patches.wrap(module.Popen, "__init__", start_child))


def _start_watched(position: int, start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function whose parameter `env` has this position."""
    if len(args) > position:
        return start(*args[:position], _watched(args[position]), *args[position + 1 :], **kwargs)
    environment = _watched(kwargs.get("env"))
    return start(*args, **(kwargs if environment is None else kwargs | {"env": environment}))


def _watched(given: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    """Return the environment for a child. None stands for this process's own."""
    run = session.current()
    if run is None or not isinstance(given, Mapping | None):
        return given
    pairs = (os.environ if given is None else given).items()
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
    if environment.get(session.VARIABLE) == "":  # rawguard starts its own helpers so.
        return given
    needed = run.variables(environment)
    if session.VARIABLE in environment:  # It may name a run that the program has started.
        del needed[session.VARIABLE]
    return given if needed.items() <= environment.items() else environment | needed
