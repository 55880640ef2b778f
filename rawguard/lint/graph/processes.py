"""Tells a project that gives each process one GPU, where the current device is always the right one."""

from __future__ import annotations

from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.trace import traced
from rawguard.lint.model import Event
from rawguard.lint.roles import Role
from rawguard.lint.values.origins import origin_of

_SAVED = r"(?i)prev|old|orig|saved"


@traced
def has_one_gpu_per_process(program: Program) -> bool:
    """Tell whether the project's library, and not just its tests and scripts, selects a device for good."""
    files = program.files
    for word in api.SELECTING_METHODS:
        for path in filter(program.is_library, files.with_word(word, "python")):
            functions = files.mentioning(files.use(path), [word])
            if any(_is_for_good(event) for function in functions for event in function.having(Role.SELECTS)):
                return True
    return False


def _is_for_good(selection: Event) -> bool:
    """Tell a process's choice from a stand-in for a guard, which takes a tensor's device or is undone."""
    function, device = selection.function, selection.argument(0)
    origin = origin_of(device, selection)
    saves = any(read.start < selection.start for read in function.having(Role.READS_INDEX))
    restores = device is not None and holds(_SAVED, device.last_name)
    is_scoped = function.name in ("__enter__", "__exit__") or any(
        each.kind == "yield" for each in function.events
    )
    return not (saves or restores or is_scoped or (origin and origin.parameter.is_tensor))
