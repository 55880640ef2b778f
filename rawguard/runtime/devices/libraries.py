"""What other libraries remember about the current device, beyond the context that the driver has bound.

PyTorch keeps a pending device for each thread, set when one of its guards returns to a device that has no
context, and consults it before the driver. Each CUDA runtime remembers the thread's last `cudaSetDevice`,
and falls back on it when no context is bound.
"""

from __future__ import annotations

import sys
from ctypes import byref, c_int

from rawguard.runtime import driver
from rawguard.runtime.devices.audit import active_contexts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SHARED_RUNTIMES = ("libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0")

# Set once PyTorch is seen to have started CUDA.
ask_torch: Callable[[], int] | None = None
exchange_torch: Callable[[int], int] | None = (
    None  # It calls `cudaSetDevice` unless PyTorch is there already.
)


def torch_device() -> int | None:
    """The device that PyTorch would use next, or None if it has not started CUDA."""
    global ask_torch, exchange_torch
    if ask_torch is None:
        cuda = sys.modules.get("torch.cuda")
        if cuda is None or not getattr(cuda, "_initialized", False):
            return None
        torch = sys.modules["torch"]
        if getattr(getattr(torch, "version", None), "hip", None):
            return None
        ask_torch, exchange_torch = torch._C._cuda_getDevice, cuda._exchange_device
    return ask_torch()


def move_torch(index: int) -> None:
    """Make `index` PyTorch's device without creating a context. Another context may be bound afterwards."""
    cuda = sys.modules["torch.cuda"]
    if driver.primary_is_active(index):
        cuda._exchange_device(index)
        return
    # PyTorch notes a pending device only when it is on another one.
    for other in active_contexts()[:1]:
        cuda._exchange_device(other)
    cuda._maybe_exchange_device(index)


def cupy_device() -> int:
    """The device that CuPy would use next; 0 if it is not loaded or cannot run."""
    runtime = sys.modules.get("cupy_backends.cuda.api.runtime")
    try:
        return 0 if runtime is None or runtime.is_hip else int(runtime.getDevice())
    except (AttributeError, RuntimeError):  # Half imported, or built for a newer driver.
        return 0


def unbound_device() -> int:
    """Where the next launch goes on a thread that has no context bound."""
    device = torch_device()
    if device is not None:
        return device
    remembered = c_int()
    for runtime in filter(None, map(driver.already_loaded, _SHARED_RUNTIMES)):
        if runtime.cudaGetDevice(byref(remembered)) == 0 and remembered.value:
            return remembered.value
    return cupy_device()
