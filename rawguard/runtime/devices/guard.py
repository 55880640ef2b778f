"""DeviceGuard. Staying on a device, and moving between two that have contexts, are tuned call by call."""

from __future__ import annotations

import ctypes
import sys
from _thread import _local
from ctypes import byref, c_uint64, c_void_p

from rawguard.runtime import driver
from rawguard.runtime.devices import counting, libraries, selection
from rawguard.runtime.errors import GuardOrderError, InvalidTypeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeAlias, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])
    # An open guard, with the context and PyTorch's device that it found. Alone, if it found its own.
    Entry: TypeAlias = "DeviceGuard | tuple[DeviceGuard, int | None, int | None]"
    # The open guards, `cuCtxGetId`, and the thread's own buffer for its answer, by reference and by value.
    Thread = tuple[list[Entry], Callable[[None, object], int], object, c_uint64]

_threads = _local()
# The devices of primary contexts, by the contexts' ids. A handle outlives cudaDeviceReset, but an id does
# not, so one call shows both that the right context is bound and that it is alive.
_devices_by_id: dict[int, int] = {}
_handles: dict[int, c_void_p] = {}  # The same contexts, by device.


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

    def __enter__(self) -> Self:
        index = self._index
        if index is None:
            return self
        try:
            entries, get_id, id_out, bound_id = _threads.state
        except AttributeError:
            entries, get_id, id_out, bound_id = _threads.state = _new_thread()
        found = None if get_id(None, id_out) else _devices_by_id.get(bound_id.value)
        ask_torch = libraries.ask_torch
        if found is None or not (ask_torch() == found if ask_torch else _torch_agrees(found)):
            entries.append((self, *_switch_to(index)))
        elif found == index:
            entries.append(self)
        else:
            context = selection.primaries[found]
            if not _hop_to(index):
                driver.bind(context)
                _switch_to(index)
            entries.append((self, context, found))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        index = self._index
        if index is None:
            return
        try:
            entries, get_id, id_out, bound_id = _threads.state
            entry = entries.pop()
        except (AttributeError, IndexError):
            raise self._not_open() from None
        if entry is self and not get_id(None, id_out) and _devices_by_id.get(bound_id.value) == index:
            return
        guard, context, torch_device = _spelled_out(entry)
        if guard is not self:
            entries.append(entry)
            raise self._abandon(entries)
        if torch_device in _handles and _handles[torch_device].value == context and _hop_to(torch_device):
            return
        if counting.running_count():  # A forked child has nothing to put back.
            selection.put_back(context, torch_device)

    def __call__(self, function: Function) -> Function:
        from rawguard.runtime.devices.decorator import guarded

        return guarded(function, self)  # type: ignore[return-value]

    def _not_open(self) -> GuardOrderError:
        return GuardOrderError(
            f"{self} was left on a thread where it is not open. Enter and leave a guard on the same thread."
        )

    def _abandon(self, entries: list[Entry]) -> GuardOrderError:
        """Leave out of order. The next guard keeps its device, and later puts back what this one found."""
        for position in reversed(range(len(entries) - 1)):
            guard, context, torch_device = _spelled_out(entries[position])
            if guard is self:
                inner = _spelled_out(entries[position + 1])[0]
                entries[position : position + 2] = [(inner, context, torch_device)]
                return GuardOrderError(
                    f"{self} was left out of order: {inner} was entered after it and is still open, so code "
                    "may have run on the wrong device. Do not await or yield inside `with DeviceGuard`; "
                    "decorate the coroutine or generator with the guard instead."
                )
        return self._not_open()


def _new_thread() -> Thread:
    counting.require_device()
    # The call is too short to pay for releasing the GIL. Before CUDA 12 every guard takes the long way.
    get_id = getattr(ctypes.PyDLL(driver.LIBRARY), "cuCtxGetId", lambda *_: 1)
    bound_id = c_uint64()
    return [], get_id, byref(bound_id), bound_id


def _torch_agrees(index: int) -> bool:
    return "torch.cuda" not in sys.modules or libraries.torch_device() in (None, index)


def _hop_to(index: int) -> bool:
    """Bind a primary context that a guard has met before. False if more is needed to select its device."""
    _, get_id, id_out, bound_id = _threads.state
    return (
        index in _handles
        and not driver.library().cuCtxSetCurrent(_handles[index])
        and not get_id(None, id_out)
        and _devices_by_id.get(bound_id.value) == index
        and _torch_agrees(index)
    )


def _switch_to(index: int) -> tuple[int | None, int | None]:
    """Select the device from any state, and return the context and PyTorch's device from before."""
    counting.usable_index(index)
    context, torch_device = driver.bound_context(), libraries.torch_device()
    if context and selection.is_bound_primary(context):
        _remember(driver.bound_device())
    selection.select(index)
    _remember(index)
    return context, torch_device


def _remember(index: int) -> None:
    context_id = driver.context_id(selection.primaries[index])
    if context_id is not None:
        _handles[index] = c_void_p(selection.primaries[index])
        _devices_by_id[context_id] = index


def _spelled_out(entry: Entry) -> tuple[DeviceGuard, int | None, int | None]:
    if isinstance(entry, tuple):
        return entry
    assert entry._index is not None
    return entry, selection.primaries[entry._index], entry._index


def _index_of(device: object) -> int | None:
    if device is None:
        return None
    # NumPy's scalars look like arrays, and a tensor of one integer looks like an index.
    if not hasattr(type(device), "__len__"):
        import numbers

        if isinstance(device, numbers.Number):
            return counting.as_index(device)
    import rawguard.runtime.views as views

    try:
        return views.describe(device, "the guard's array").device
    except InvalidTypeError:
        if not views.is_array(device):
            kind = type(device).__name__
            raise InvalidTypeError(
                f"DeviceGuard takes a device index, an array or None, not {kind}"
            ) from None
        if views.library_of(device) == "other":
            raise
    # A sparse, nested, wrapper or meta tensor is where its components are.
    return next((view.device for _, view in views.parts(device, "the guard's array")), None)
