"""Triton launches: `launches` sees them, `accesses` reads the kernel, and `strides` judges a layout."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from rawguard.watch.session import imports, patches


@functools.cache
def install() -> None:
    """Wait for the program to import Triton. Its faults belong to two groups, and either may call this."""
    imports.when_imported("triton.runtime.jit", lambda jit: _wrap(jit.JITFunction, "run", "run"))
    imports.when_imported(
        "triton.runtime.interpreter", lambda module: _wrap(module.GridExecutor, "__call__", "interpret")
    )


def _wrap(owner: Any, method: str, stand_in: str) -> None:
    patches.wrap(owner, method, getattr(importlib.import_module(f"{__name__}.launches"), stand_in))
