"""The CUDA driver through ctypes. Importing this module loads nothing, and only `cuInit` starts CUDA.

Functions have no `argtypes`, which would double the cost of a call: wrap every pointer in `c_void_p`.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_uint, c_uint64, c_void_p

from rawguard.runtime.errors import CudaCallError

LIBRARY = "libcuda.so.1"
NOT_INITIALIZED = 3

_library: ctypes.CDLL | None = None


def library() -> ctypes.CDLL:
    """The driver, loaded on first use. Raises OSError where there is none."""
    global _library
    if _library is None:
        _library = ctypes.CDLL(LIBRARY)
    return _library


def already_loaded(name: str) -> ctypes.CDLL | None:
    """A shared library, only if something in the process has loaded it."""
    if not hasattr(os, "RTLD_NOLOAD"):
        return None
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def mapped_files(prefix: str) -> list[str]:
    """The real paths of the loaded libraries whose file names start with `prefix`."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            paths = [line[line.index("/") :].rstrip("\n") for line in maps if prefix in line and "/" in line]
    except OSError:
        return []
    return [path for path in dict.fromkeys(paths) if os.path.basename(path).startswith(prefix)]


def file_at(address: object) -> str:
    """The path by which the library that holds an address or a C function was loaded; empty if none does."""
    found = (c_char_p * 4)()  # a Dl_info, which starts with that path
    ctypes.CDLL(None).dladdr(ctypes.cast(address, c_void_p), found)  # type: ignore[arg-type]
    return os.path.abspath(os.fsdecode(found[0])) if found[0] else ""


def shows_second_gpu() -> bool:
    """Whether `rawguard run --second-gpu` stands in front of the driver. Loads and starts nothing."""
    return hasattr(_library or already_loaded(LIBRARY), "rawguardSecondGpu")


def error_name(status: int) -> str:
    """A status as `CUDA_ERROR_OUT_OF_MEMORY (2)`."""
    name = c_char_p()
    if hasattr(library(), "cuGetErrorName"):
        library().cuGetErrorName(status, byref(name))
    return f"{name.value.decode()} ({status})" if name.value else f"CUDA error {status}"


def call(function: str, *arguments: object) -> None:
    """Call the driver, and raise CudaCallError if it refuses."""
    status = getattr(library(), function)(*arguments)
    if status:
        raise CudaCallError(f"{function} failed with {error_name(status)}")


def version() -> int:
    """The newest CUDA that the driver supports, as 12040 for 12.4; 0 if it will not say."""
    number = c_int()
    library().cuDriverGetVersion(byref(number))
    return number.value


def started_count() -> int | None:
    """The number of devices if CUDA is running in this process, else None. Loads and starts nothing."""
    loaded = _library or already_loaded(LIBRARY)
    count = c_int()
    if loaded is None or not hasattr(loaded, "cuDeviceGetCount") or loaded.cuDeviceGetCount(byref(count)):
        return None
    return count.value


def bound_context() -> int | None:
    """The context that this thread's next launch uses."""
    context = c_void_p()
    call("cuCtxGetCurrent", byref(context))
    return context.value


def bound_device() -> int:
    """The device of the bound context. The driver's device handles are the ordinals."""
    device = c_int()
    call("cuCtxGetDevice", byref(device))
    return device.value


def bind(context: int) -> None:
    call("cuCtxSetCurrent", c_void_p(context))


def unbind() -> None:
    # Binding NULL pops one context, and may uncover another that was pushed before it.
    while bound_context():
        call("cuCtxSetCurrent", None)


def primary_is_active(index: int) -> bool:
    flags, active = c_uint(), c_int()
    call("cuDevicePrimaryCtxGetState", index, byref(flags), byref(active))
    return bool(active.value)


def retain_primary(index: int) -> int:
    """A device's primary context, created if it is not active."""
    context = c_void_p()
    status = library().cuDevicePrimaryCtxRetain(byref(context), index)
    if status or not context.value:
        raise CudaCallError(f"cannot create a context on device {index}: {error_name(status)}")
    return context.value


def context_id(context: int) -> int | None:
    """A number that grows with each context created. None for a destroyed one, and before CUDA 12."""
    number = c_uint64()
    if not hasattr(library(), "cuCtxGetId") or library().cuCtxGetId(c_void_p(context), byref(number)):
        return None
    return number.value


def release_primary(index: int) -> None:
    """Undo one `retain_primary`. The last release destroys the context."""
    name = "cuDevicePrimaryCtxRelease"
    call(f"{name}_v2" if hasattr(library(), f"{name}_v2") else name, index)
