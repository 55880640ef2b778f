"""The kernel group: check Triton's launches, and those of `cupy.RawKernel` in the program's own code.

`observer` judges a RawKernel's launch with `mistakes`, and with `races`, which reads `ptx`.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from rawguard.watch import triton
from rawguard.watch.session import faults, frames, imports


def install() -> None:
    triton.install()
    imports.when_imported("cupy", _replace_classes)


def _replace_classes(cupy: Any) -> None:
    """CuPy's classes are compiled and cannot be patched, so subclasses take their names."""

    class RawKernel(cupy.RawKernel):  # type: ignore[misc]
        __doc__ = cupy.RawKernel.__doc__

        def __call__(self, grid: Any, block: Any, args: Any, **options: Any) -> Any:
            caller = sys._getframe(1)
            if interception := sys.modules.get("rawguard.vary.interception"):
                interception.note_launch(self.name, args)
            if frames.is_own_code(caller):
                _check(self, grid, block, args, caller)
            return super().__call__(grid, block, args, **options)

    class RawModule(cupy.RawModule):  # type: ignore[misc]
        __doc__ = cupy.RawModule.__doc__

        def get_function(self, name: str) -> Any:
            watched = RawKernel.__new__(RawKernel)
            watched.__setstate__(super().get_function(name).__getstate__())
            return watched

    for watched in (RawKernel, RawModule):
        # So that a pickle names CuPy's class, and loads without rawguard.
        watched.__module__, watched.__qualname__ = "cupy", watched.__name__
        setattr(cupy, watched.__name__, watched)


def _check(kernel: Any, grid: Any, block: Any, args: Any, caller: FrameType) -> None:
    from rawguard.watch.kernel.observer import observer_of

    try:
        if isinstance(args, (tuple, list)):
            for kind, key, message in observer_of(kernel).faults(grid, block, args, caller.f_lineno):
                faults.report_fault(kind, message, key=(kernel.name, key), frame=caller)
    except faults.FaultError:
        raise
    except Exception as error:
        faults.cannot_check(
            ["kernel-signature"],
            f"cannot check kernel {kernel.name!r}: {error}\nTo launch it unchecked, add an ignore comment.",
            frames.line_of(caller),
        )
