"""The device group: each context and launch, forked children that need CUDA, and one GPU shown as two."""

from __future__ import annotations

from typing import Any

from rawguard.runtime import driver
from rawguard.watch.session import faults, imports


def install() -> None:
    try:
        driver.version()
    except (OSError, AttributeError):
        imports.when_imported("torch", _note_no_driver)
        return
    from rawguard.watch.device.contexts import ContextWatcher
    from rawguard.watch.device.forks import ForkWatcher

    ContextWatcher()
    ForkWatcher()


def _note_no_driver(torch: Any) -> None:
    """A program that would use a GPU takes the CPU without a word, and would seem to have been checked."""
    if getattr(getattr(torch, "version", None), "cuda", None):
        faults.note("note: contexts and launches are not checked: there is no NVIDIA driver")
