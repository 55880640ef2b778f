"""DeviceGuard. Entering the device that is already current is the common case, and is kept to three calls."""

from __future__ import annotations

import ctypes
from _thread import _local
from ctypes import byref, c_int, c_uint, c_void_p

from rawguard.runtime import driver
from rawguard.runtime.devices import counting, selection
from rawguard.runtime.devices.libraries import torch_device
from rawguard.runtime.devices.selection import primaries
from rawguard.runtime.errors import GuardOrderError, InvalidTypeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

_threads = _local()


class _Thread:
    """One thread's open guards, and its own buffers for the driver's answers."""

    __slots__ = ("active", "active_out", "bound", "bound_out", "flags_out", "get_bound", "get_state", "open")

    def __init__(self) -> None:
        # Each guard with the context and PyTorch's device that it found, and whether it changed them.
        self.open: list[tuple[DeviceGuard, int | None, int | None, bool]] = []
        self.bound, self.active = c_void_p(), c_int()
        self.bound_out, self.active_out = byref(self.bound), byref(self.active)
        self.flags_out = byref(c_uint())
        # This only reads a thread-local, so it need not pay for releasing the GIL.
        self.get_bound = ctypes.PyDLL(driver.LIBRARY).cuCtxGetCurrent
        self.get_state = driver.library().cuDevicePrimaryCtxGetState


class DeviceGuard:
    """Make a device current for a `with` block or a decorated function, then put back what was there.

    `device` is an index, an array, or None. With None or a host array the guard does nothing. A guard keeps
    no state of its own, so one object may be entered again, and from several threads.
    """

    __slots__ = ("_index",)

    def __init__(self, device: object) -> None:
        self._index = device if type(device) is int and device >= 0 else _index_of(device)

    def __repr__(self) -> str:
        return f"DeviceGuard({self._index})"

    def __enter__(self) -> DeviceGuard:
        index = self._index
        if index is None:
            return self
        try:
            thread: _Thread = _threads.state
        except AttributeError:
            counting.require_device()
            thread = _threads.state = _Thread()
        if index not in primaries or thread.get_bound(thread.bound_out):
            counting.usable_index(index)
            context = driver.bound_context()
        else:
            context = thread.bound.value
        saved = torch_device()
        changes = (
            context != primaries.get(index, 0)
            or (saved != index and saved is not None)
            # The handle outlives cudaDeviceReset, so being bound does not show that it is alive.
            or thread.get_state(index, thread.flags_out, thread.active_out)
            or not thread.active
        )
        if changes:
            selection.select(counting.usable_index(index))
        thread.open.append((self, context, saved, changes))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._index is None:
            return
        try:
            thread: _Thread = _threads.state
            guard, context, saved, changed = entry = thread.open.pop()
        except (AttributeError, IndexError):
            raise self._not_open() from None
        if guard is not self:
            thread.open.append(entry)
            raise self._abandon(thread)
        if thread.get_bound(thread.bound_out):
            return  # A forked child, or a driver that is shutting down: there is nothing to put back.
        if changed or thread.bound.value != context:
            selection.put_back(context, saved)

    def __call__(self, function: Function) -> Function:
        from rawguard.runtime.devices.decorator import guarded

        return guarded(function, self)  # type: ignore[return-value]

    def _not_open(self) -> GuardOrderError:
        return GuardOrderError(
            f"{self} was left on a thread where it is not open. Enter and leave a guard on the same thread."
        )

    def _abandon(self, thread: _Thread) -> GuardOrderError:
        """Leave out of order. The next guard keeps its device, and later puts back what this one found."""
        for position in reversed(range(len(thread.open) - 1)):
            if thread.open[position][0] is self:
                _, context, saved, _ = thread.open.pop(position)
                inner = thread.open[position][0]
                thread.open[position] = (inner, context, saved, True)
                return GuardOrderError(
                    f"{self} was left out of order: {inner} was entered after it and is still open, so code "
                    "may have run on the wrong device. Do not await or yield inside `with DeviceGuard`; "
                    "decorate the coroutine or generator with the guard instead."
                )
        return self._not_open()


def _index_of(device: object) -> int | None:
    if device is None:
        return None
    # NumPy's scalars look like arrays, and a tensor of one integer looks like an index.
    if not hasattr(type(device), "__len__"):
        import numbers

        if isinstance(device, numbers.Number):
            return counting.as_index(device)
    from rawguard.runtime import views

    if not views.is_array(device):
        raise InvalidTypeError(
            f"DeviceGuard takes a device index, an array or None, not {type(device).__name__}"
        )
    # `parts` also takes sparse, meta and fake tensors, but does not look up a foreign pointer's device.
    parts = views.parts(device, "the guard's array")
    index = parts[0][1].device if parts else None
    return views.describe(device, "the guard's array").device if index == views.UNKNOWN_DEVICE else index
