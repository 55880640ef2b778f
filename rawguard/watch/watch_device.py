"""The device group: each context that the program creates, and forked children that need CUDA."""

from __future__ import annotations

from rawguard.runtime import driver


def install() -> None:
    try:
        driver.version()
    except (OSError, AttributeError):
        return  # With no driver there can be no context.
    from rawguard.watch.device.contexts import ContextWatcher
    from rawguard.watch.device.forks import ForkWatcher

    ContextWatcher()
    ForkWatcher()
