"""Which stream a launch uses, and which others must be ordered with it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import byref, c_int, c_void_p
from typing import Any

from rawguard.runtime import driver
from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.views import LEGACY_STREAM, View
from rawguard.runtime.views.protocols import make_ready

# The libraries among a launch's arrays, as bits.
CUPY = 1
TORCH = 2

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


def choose_streams(views: Sequence[View], device: int, given: object) -> tuple[int, set[int]]:
    """The stream to launch on, and the current streams of other libraries that must be ordered with it."""
    if given is not None:
        return handle_of(given), set()
    libraries = {view.library for view in views}
    cupy_stream = import_cupy().cuda.get_current_stream(device).ptr
    if "torch" not in libraries:
        return cupy_stream, set()
    return torch_stream(device), {cupy_stream} if "cupy" in libraries else set()


@contextlib.contextmanager
def ordered(stream: int, views: Sequence[View], current: Iterable[int]) -> Iterator[None]:
    """Puts the block's launches on `stream` after the work queued on these arrays, and before any later work.

    `current` are the streams of the PyTorch and CuPy arrays among them. The device must be current.
    """
    others = {
        each or LEGACY_STREAM for each in (*current, *(view.stream for view in views)) if each is not None
    }
    others.discard(stream or LEGACY_STREAM)
    unnamed = [view for view in views if view.stream is None and view.library not in ("torch", "cupy")]
    if (unnamed or LEGACY_STREAM in others) and is_capturing(stream):
        # Nothing runs now, and a graph can wait only for streams that are captured with it.
        others, unnamed = others - {LEGACY_STREAM}, []
    if not all(make_ready(view, stream) for view in unnamed):
        driver.call("cuCtxSynchronize")
    _order(others, [stream])
    yield
    if others:
        _order([stream], others)
    if unnamed:
        # No protocol can hold such a library back, and it may free or change the array once we return.
        driver.call("cuStreamSynchronize", c_void_p(stream))


def is_capturing(stream: int) -> bool:
    status = c_int()
    driver.call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return bool(status.value)


def _order(earlier: Iterable[int], later: Iterable[int]) -> None:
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
