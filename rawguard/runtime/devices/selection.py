"""Select the calling thread's device. The choice lives in the driver, where every library sees it."""

from __future__ import annotations

from _thread import _local

from rawguard.runtime import driver
from rawguard.runtime.devices import counting, libraries

# Retained once and never released: the last release would destroy the context and all its memory.
primaries: dict[int, int] = {}


class _Left(_local):
    def __init__(self) -> None:
        self.torch_devices: dict[int, int] = {}  # PyTorch's device when this thread last left each device
        self.chosen = -1  # Those are stale once another library has moved the thread from here.


_left = _Left()


def get_device() -> int:
    """The device on which this thread's next launch runs. Creates no context."""
    counting.require_device()
    return driver.bound_device() if driver.bound_context() else libraries.unbound_device()


def set_device(index: object) -> None:
    """Make a device current on this thread, creating its context if need be. None is the current device."""
    _select_until_restored(_named_or_current(index))


def exchange_device(index: object) -> int:
    """`set_device`, returning the device that was current."""
    index = _named_or_current(index)
    previous = get_device()
    _select_until_restored(index)
    return previous


def restore_device(index: object) -> None:
    """Put back a device saved earlier. Unlike `set_device`, this creates no context on device 0."""
    index = _named_or_current(index)
    bound = driver.bound_context()
    now, torch_device = driver.bound_device() if bound else None, _left.torch_devices.pop(index, index)
    if torch_device != index and (now != _left.chosen or driver.primary_is_active(torch_device)):
        torch_device = index
    _left.chosen = index
    put_back(bound if now == index else primary(index) if index else None, torch_device)


def _select_until_restored(index: int) -> None:
    """Select a device, and note PyTorch's for `restore_device`, since `get_device` does not tell it."""
    torch_device = libraries.torch_device()
    if torch_device is not None and driver.bound_context():
        _left.torch_devices[driver.bound_device()] = torch_device
    select(index)
    _left.chosen = index


def _named_or_current(index: object) -> int:
    return get_device() if index is None else counting.usable_index(index)


def primary(index: int) -> int:
    """The device's primary context, made active. A reset keeps the handle, but needs another retain."""
    if index not in primaries or not driver.primary_is_active(index):
        primaries[index] = driver.retain_primary(index)
    return primaries[index]


def select(index: int) -> None:
    driver.bind(primary(index))
    if libraries.torch_device() not in (None, index):
        libraries.move_torch(index)


def put_back(context: int | None, torch_device: int | None) -> None:
    """Return to a saved context, or to having none, and return PyTorch to its saved device."""
    _bind_saved(context)
    now = libraries.torch_device()
    if now is None:
        return
    if torch_device is None:  # PyTorch has started since.
        torch_device = driver.bound_device() if context else 0
    if now == torch_device:
        return
    # PyTorch cannot hold a pending device that has a context by now, so the thread follows it there, as
    # after one of PyTorch's own guards. Only a context that the user created matters more.
    follow = driver.primary_is_active(torch_device) and (context is None or is_bound_primary(context))
    libraries.move_torch(torch_device)
    if not follow:
        _bind_saved(context)


def _bind_saved(context: int | None) -> None:
    if context:
        driver.bind(context)
    elif driver.primary_is_active(0):
        # CuPy launches the kernels it has cached without binding a context first.
        driver.bind(primary(0))
    else:
        driver.unbind()
        # Nothing can make CuPy's runtime forget a `cudaSetDevice` but another, which would create the
        # stray context. So CuPy stays where it is, and needs that context bound.
        remembered = libraries.cupy_device()
        if remembered and driver.primary_is_active(remembered):
            driver.bind(primary(remembered))


def is_bound_primary(context: int) -> bool:
    index = driver.bound_device()
    return driver.primary_is_active(index) and primary(index) == context
