"""Which stream a launch uses, and which others must be ordered with it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from ctypes import byref, c_void_p
from typing import Any

from rawguard.runtime import driver
from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.views import View

# The libraries among a launch's arrays, as bits.
CUPY = 1
TORCH = 2

_LEGACY_STREAM = 1  # the stream that handle 0 stands for
_NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING


def torch_stream(device: int) -> int:
    # The public `current_stream()` costs more than a whole launch.
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]


def torch_stream_getter(device: int) -> Callable[[], int]:
    """`torch_stream` for one device, without the time of a call into Python."""
    return functools.partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, device)


def handle_of(stream: Any) -> int:
    handle = getattr(stream, "ptr", None)  # CuPy's
    if handle is None:
        if hasattr(stream, "cuda_stream"):  # PyTorch's
            handle = stream.cuda_stream
        else:
            handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if type(handle) is not int or not 0 <= handle < 1 << 63:
        raise InvalidTypeError(
            f"stream must be a CuPy or PyTorch stream, or a stream's handle, not a {type(stream).__name__}"
        )
    return handle


def choose_streams(views: list[View], device: int, given: object) -> tuple[int, set[int]]:
    """The stream to launch on, and the other streams on which the arrays are in use."""
    others = {view.stream for view in views if view.stream is not None}
    if given is not None:
        chosen = handle_of(given)
    else:
        libraries = {view.library for view in views}
        chosen = import_cupy().cuda.get_current_stream(device).ptr
        if "torch" in libraries:
            if "cupy" in libraries:
                others.add(chosen)
            chosen = torch_stream(device)
    return chosen, besides(chosen, others)


def besides(stream: int, streams: Iterable[int | None]) -> set[int]:
    """The streams that are not `stream`, by any of its handles."""
    return {each or _LEGACY_STREAM for each in streams if each is not None} - {stream or _LEGACY_STREAM}


def order(earlier: Iterable[int], later: Iterable[int]) -> None:
    """Makes the `later` streams wait for the work now on the `earlier` ones. The host does not wait."""
    for first in earlier:
        event = c_void_p()
        driver.call("cuEventCreate", byref(event), _NO_TIMING)
        try:
            driver.call("cuEventRecord", event, c_void_p(first))
            for second in later:
                driver.call("cuStreamWaitEvent", c_void_p(second), event, 0)
        finally:
            driver.call("cuEventDestroy_v2", event)
