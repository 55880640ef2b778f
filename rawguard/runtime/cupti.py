"""Find CUPTI, NVIDIA's profiling library, and subscribe to its callbacks."""

from __future__ import annotations

import ctypes
import glob
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from ctypes import byref, c_void_p

from rawguard.runtime import driver
from rawguard.runtime.devices import DeviceGuard, active_contexts
from rawguard.runtime.errors import CudaCallError

VARIABLE = "RAWGUARD_CUPTI"

NEW_CONTEXT = (3, 1)  # an event: its domain and its id
_EVEN_UNFINISHED = 1  # CUPTI_ACTIVITY_FLAG_FLUSH_FORCED
_TAKEN = (12, 39)  # CUPTI_ERROR_MAX_LIMIT_REACHED, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED


def find() -> ctypes.CDLL:
    """Load a CUPTI that the driver can serve, or raise CudaCallError saying why there is none."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "":
        raise CudaCallError(f"CUPTI is turned off by an empty {VARIABLE} (unset it)")
    major = driver.version() // 1000
    for name in [chosen] if chosen else _candidates(major):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        if hasattr(library, "cuptiSubscribe"):
            return library
    if chosen:
        raise CudaCallError(f"CUPTI was not found at {VARIABLE}={chosen}")
    package = "nvidia-cuda-cupti" if major > 12 else "nvidia-cuda-cupti-cu12"
    raise CudaCallError(f"CUPTI was not found (install {package}, or set {VARIABLE} to its path)")


def subscribe(
    function: object, argument: int, events: Iterable[tuple[int, int]], *, evicts: bool = False
) -> Callable[[], object]:
    """Have the C `function(argument, domain, id, data)` called on the thread of each of these events.

    Returns a function that ends the subscription. A process can have only one, and `evicts` ends that of a
    tool which has finished its work.
    """
    library, subscriber = find(), c_void_p()
    status = library.cuptiSubscribe(byref(subscriber), function, c_void_p(argument))
    if status in _TAKEN and evicts:
        _detach(library)
        status = library.cuptiSubscribe(byref(subscriber), function, c_void_p(argument))
    if status in _TAKEN:
        raise CudaCallError("CUPTI is taken by another tool, such as a profiler (run without it)")
    if status:
        raise CudaCallError(f"CUPTI refused a subscriber with error {status}")
    for event in events:
        if status := library.cuptiEnableCallback(1, subscriber, *event):
            library.cuptiUnsubscribe(subscriber)
            raise CudaCallError(f"CUPTI refused the callback with error {status}")
    return lambda: library.cuptiUnsubscribe(subscriber)


def _detach(library: ctypes.CDLL) -> None:
    """Take CUPTI out of the process, which is safe only once the GPUs are idle and its buffers are empty."""
    for device in active_contexts():
        with DeviceGuard(device):
            driver.call("cuCtxSynchronize")
    library.cuptiActivityFlushAll(_EVEN_UNFINISHED)
    library.cuptiFinalize()


def _candidates(newest: int) -> Iterator[str]:
    yield from driver.mapped_files("libcupti.so")
    names = [f"libcupti.so.{major}" for major in range(newest, 11, -1)]
    # Wheels come first: PyTorch will get whichever copy is loaded by then, and was built for its own.
    for wheels in (os.path.join(glob.escape(folder), "nvidia", "*", "lib") for folder in sys.path):
        for name in names:
            yield from sorted(glob.glob(os.path.join(wheels, name)))
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), f"{sys.prefix}/lib", ""]
    for folder in (*folders, f"{toolkit}/extras/CUPTI/lib64", f"{toolkit}/lib64"):
        yield from (os.path.join(folder, name) for name in names)
