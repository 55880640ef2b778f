"""The overlap group: report writes whose callee does not tolerate how their arguments overlap.

`torch_mode` and `cupy_calls` see a library's calls, and `verdict` holds each against the table of callees.
A call is checked after it returns: PyTorch may resize an output, and a call that raises is not silent.
"""

from __future__ import annotations

import contextlib
import importlib
from types import ModuleType
from typing import Any

from rawguard.watch import triton
from rawguard.watch.session import imports

OLDEST_TORCH = (2, 4)

_torch_hooks: ModuleType | None = None
_is_paused = False


def install() -> None:
    triton.install()
    imports.when_imported("torch", _watch_torch)
    imports.when_imported("cupy", lambda _: importlib.import_module(f"{__package__}.cupy_calls").install())


def pause() -> None:
    global _is_paused
    _is_paused = True
    if _torch_hooks:
        _torch_hooks.pause()


def resume() -> None:
    global _is_paused
    _is_paused = False
    if _torch_hooks:
        _torch_hooks.resume()


def unwatched() -> contextlib.AbstractContextManager[None]:
    """Return a block in which this thread's PyTorch calls are not seen, and so cost nothing."""
    return _torch_hooks.unwatched() if _torch_hooks else contextlib.nullcontext()


def _watch_torch(torch: Any) -> None:
    global _torch_hooks
    if tuple(int(number) for number in torch.__version__.split(".")[:2]) < OLDEST_TORCH:
        raise RuntimeError("it is {}, and {}.{} or later is needed".format(torch.__version__, *OLDEST_TORCH))
    hooks = importlib.import_module(f"{__package__}.torch_hooks")
    if not _is_paused:
        hooks.resume()
    _torch_hooks = hooks
