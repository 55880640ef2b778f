"""A last look for faults that are found after the event: when a test, a block or a process ends."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from typing import Any

from rawguard.watch.session import patches

_looks: list[Callable[[], object]] = []


def at_exit(look: Callable[[], object]) -> None:
    """Call `look` at each `last_look`, and however this process or a fork of it ends."""
    if not _looks:
        atexit.register(last_look)
        for name in ("_exit", "execv", "execve"):  # Forked workers end through `os._exit`.
            patches.wrap(os, name, _look_first)
    _looks.append(look)


def last_look() -> None:
    for look in _looks:
        look()


def _look_first(leave: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    try:
        last_look()
    finally:
        leave(*args, **kwargs)
