"""A last look before a process ends, also through `os._exit`, which is how forked workers end."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from typing import NoReturn

_callbacks: list[Callable[[], object]] = []


def at_exit(callback: Callable[[], object]) -> None:
    """Call `callback` when this process or a fork of it ends. It may be called more than once."""
    if not _callbacks:
        atexit.register(_run_callbacks)
        filter_hard_exit(_run_callbacks_and_keep)
    _callbacks.append(callback)


def filter_hard_exit(change: Callable[[int], int]) -> None:
    """Pass the status of `os._exit` through `change`. The filter added last runs first."""
    hard_exit = os._exit

    def _exit(status: int) -> NoReturn:
        try:
            status = change(status)
        finally:
            hard_exit(status)

    os._exit = _exit


def _run_callbacks() -> None:
    for callback in _callbacks:
        callback()


def _run_callbacks_and_keep(status: int) -> int:
    _run_callbacks()
    return status
