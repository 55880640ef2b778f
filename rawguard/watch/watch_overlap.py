"""The overlap group: report writes whose callee does not tolerate how their arguments overlap."""

from __future__ import annotations

import importlib

from rawguard.watch import imports


def install() -> None:
    imports.when_imported(
        "torch", lambda _: importlib.import_module(f"{__package__}.overlap.torch_mode").install()
    )
    imports.when_imported(
        "cupy", lambda _: importlib.import_module(f"{__package__}.overlap.cupy_calls").install()
    )
