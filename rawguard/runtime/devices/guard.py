"""DeviceGuard. Staying on a device, and moving between two that have contexts, are tuned call by call."""

from __future__ import annotations

import ctypes
import sys
from _thread import _local
from ctypes import byref, c_uint64, c_void_p

from rawguard.runtime import driver
from rawguard.runtime.devices import counting, libraries, selection
from rawguard.runtime.devices.selection import primaries
from rawguard.runtime.errors import GuardOrderError, InvalidTypeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeAlias, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])
    # An open guard, with the context and PyTorch's device that it found. Alone, if it found its own.
    Entry: TypeAlias = "DeviceGuard | tuple[DeviceGuard, int | None, int | None]"

_threads = _local()
# The devices of primary contexts, by the contexts' ids. A handle outlives cudaDeviceReset, but an id does
# not, so one call shows both that the right context is bound and that it is alive.
_devices_by_id: dict[int, int] = {}
_handles: dict[int, c_void_p] = {}  # The same contexts, by device.
_tensor_types: set[type] = set()  # PyTorch's plain ones, once met


class _Thread:
    """One thread's open guards, and its own buffers for the driver's answers."""

    __slots__ = ("bound", "bound_out", "entries", "get_bound", "get_id", "has_one_device", "id", "id_out")

    def __init__(self) -> None:
        self.has_one_device = counting.require_device() == 1
        self.entries: list[Entry] = []
        # These calls are too short to pay for releasing the GIL.
        library = ctypes.PyDLL(driver.LIBRARY)
        self.get_id = getattr(library, "cuCtxGetId", lambda *_: 1)  # New in CUDA 12.
        self.get_bound = library.cuCtxGetCurrent
        self.get_bound.restype = None  # It fails only where there is nothing left to put back.
        self.id_out, self.id = _answer_buffer()
        self.bound_out, self.bound = _answer_buffer()


def _answer_buffer() -> tuple[object, memoryview]:
    """A pointer for the driver to write through, and the quickest way to read what it wrote."""
    answer = c_uint64()
    return byref(answer), memoryview(answer).cast("B").cast("Q")


class DeviceGuard:
    """Make a device current for a `with` block or a decorated function, then put back what was there.

    `device` is an index, a name such as "cuda:1", an array, or None. With None or a host array the guard does
    nothing. A guard keeps no state of its own, so one object may be entered again, and from several threads.
    """

    __slots__ = ("_index",)

    def __init__(self, device: object) -> None:
        if type(device) is int and device >= 0:
            self._index: int | None = device
        elif type(device) in _tensor_types and device.is_cuda:  # type: ignore[attr-defined]
            self._index = device.get_device()  # type: ignore[attr-defined]
        else:
            self._index = _index_of(device)

    def __repr__(self) -> str:
        return f"DeviceGuard({self._index})"

    def __enter__(self) -> Self:
        index = self._index
        if index is None:
            return self
        try:
            thread: _Thread = _threads.state
            if not thread.get_id(None, thread.id_out):
                found = _devices_by_id[thread.id[0]]
                if found == index:
                    # With one device, PyTorch cannot have another pending.
                    if thread.has_one_device or (
                        ask() == index if (ask := libraries.ask_torch) else _torch_agrees(index)
                    ):
                        thread.entries.append(self)
                        return self
                # One call of PyTorch's makes the switch. But its runtime remembers that call, which would
                # show later if the thread could be left with no context.
                elif (exchange := libraries.exchange_torch) and index in _handles and 0 in _handles:
                    thread.entries.append((self, primaries[found], exchange(index)))
                    return self
        # The thread's first guard, a context not met before, or a failure that is better told below.
        except (AttributeError, KeyError, RuntimeError):
            pass
        thread = _threads.state = getattr(_threads, "state", None) or _Thread()
        thread.entries.append((self, *_move(index, thread)))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        index = self._index
        if index is None:
            return
        try:
            thread: _Thread = _threads.state
            entry = thread.entries.pop()
        except (AttributeError, IndexError):
            raise self._not_open() from None
        if entry is self:
            thread.get_bound(thread.bound_out)
            if thread.bound[0] == primaries[index]:
                return
        guard, context, torch_device = entry if type(entry) is tuple else _spelled_out(entry)
        if guard is not self:
            thread.entries.append(entry)
            raise self._abandon(thread.entries)
        if torch_device in _handles and primaries[torch_device] == context:
            exchange = libraries.exchange_torch
            try:
                if exchange is not None and 0 in _handles and exchange(torch_device) != torch_device:
                    return
            except RuntimeError:  # in a forked child
                pass
            if _hop_to(torch_device, thread):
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


def _torch_agrees(index: int) -> bool:
    if libraries.ask_torch is not None:
        return libraries.ask_torch() == index
    return "torch.cuda" not in sys.modules or libraries.torch_device() in (None, index)


def _move(index: int, thread: _Thread) -> tuple[int | None, int | None]:
    """`_switch_to`, by a shorter way if the primary context of another device is bound."""
    found = None if thread.get_id(None, thread.id_out) else _devices_by_id.get(thread.id[0])
    if found is not None and _torch_agrees(found):
        if _hop_to(index, thread):
            return primaries[found], found
        driver.bind(primaries[found])
    return _switch_to(index)


def _hop_to(index: int, thread: _Thread) -> bool:
    """Bind a primary context that a guard has met before. False if more is needed to select its device."""
    return (
        index in _handles
        and not driver.library().cuCtxSetCurrent(_handles[index])
        and not thread.get_id(None, thread.id_out)
        and _devices_by_id.get(thread.id[0]) == index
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
    context_id = driver.context_id(primaries[index])
    if context_id is not None:
        _handles[index] = c_void_p(primaries[index])
        _devices_by_id[context_id] = index


def _spelled_out(entry: Entry) -> tuple[DeviceGuard, int | None, int | None]:
    if isinstance(entry, tuple):
        return entry
    assert entry._index is not None
    return entry, primaries[entry._index], entry._index


def _index_of(device: object) -> int | None:
    if device is None:
        return None
    if isinstance(device, str):
        return None if device in ("cpu", "cuda") else counting.as_index(device)
    # NumPy's scalars look like arrays, and a tensor of one integer looks like an index.
    if not hasattr(type(device), "__len__"):
        import numbers

        if type(device).__name__ == "device" and type(device).__module__ == "torch":
            # Like None, the host and a plain "cuda" ask for no switch.
            is_switch = counting.is_device_object(device) and getattr(device, "index", None) is not None
            return counting.as_index(device) if is_switch else None
        if isinstance(device, numbers.Number) or counting.is_device_object(device):
            return counting.as_index(device)
    import rawguard.runtime.views as views

    if views.library_of(device) == "torch" and type(device).__name__ in ("Tensor", "Parameter"):
        _tensor_types.add(type(device))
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
