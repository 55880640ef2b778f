"""The device group: report each context that the program creates, and forked children that need CUDA."""

from __future__ import annotations

from rawguard.runtime.devices import active_contexts
from rawguard.runtime.run import exits, faults


def install() -> None:
    exits.at_exit(lambda: [faults.note(f"context on device {index}") for index in active_contexts()])
