"""How many devices there are, whether CUDA has started, and which indices are valid."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_int

from rawguard.runtime import driver
from rawguard.runtime.devices import causes
from rawguard.runtime.devices.causes import Cause
from rawguard.runtime.errors import CudaUnavailableError, InvalidTypeError, InvalidValueError

_NEEDED = (
    "cuInit",
    "cuDriverGetVersion",
    "cuDeviceGetCount",
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuCtxGetDevice",
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxGetState",
)

_FORKED_WITH_NO_EXEC = 0x40  # PF_FORKNOEXEC, among the flags of a Linux process

_count = 0  # Known only once CUDA has started: until then CUDA_VISIBLE_DEVICES may still change.
_forked_after_start = False
# A process that had loaded the driver before this module may have been forked unseen.
_knows_ancestors = driver.already_loaded(driver.LIBRARY) is None
_driver_refused = False  # For a reason that NVML may not see.
_warning = [True]  # Popped by the one thread that warns.


def device_count() -> int:
    """The number of usable devices. Never raises, warns at most once, and creates no context.

    Where NVML can answer, CUDA is not started, so the process stays safe to fork.
    """
    answer = _count or predict() or start()
    if isinstance(answer, int):
        return answer
    if not answer.ordinary:
        _warn_once(answer)
    return 0


def require_device() -> int:
    """Start CUDA and return the number of devices, or raise CudaUnavailableError with the cause and cure."""
    answer = start()
    if isinstance(answer, int):
        return answer
    raise CudaUnavailableError(str(answer))


def is_fork_safe() -> bool:
    """Whether a child forked now could use CUDA: False once anything in the process has started it."""
    global _forked_after_start, _knows_ancestors
    if running_count():
        return False
    if not _knows_ancestors and not _forked_after_start and _is_a_fork():
        _forked_after_start = _child_is_refused()
    _knows_ancestors = True
    return not _forked_after_start


def _is_a_fork() -> bool:
    with open("/proc/self/stat", "rb") as status:
        return bool(int(status.read().rpartition(b") ")[2].split()[6]) & _FORKED_WITH_NO_EXEC)


def _child_is_refused() -> bool:
    """Try to start CUDA in a child. In a fork the driver tells in no other way that it was started before."""
    library = driver.library()
    if not (child := ctypes.PyDLL(None).fork()):
        ctypes.PyDLL(None)._exit(ctypes.PyDLL(library._name).cuInit(0) == driver.NOT_INITIALIZED)
    return os.waitpid(child, 0)[1] != 0


def running_count() -> int:
    """The number of devices if CUDA is running in this process, else 0. Starts nothing."""
    global _count
    if _forked_after_start:
        return 0
    if not _count:
        _count = driver.started_count() or 0
    return _count


def start() -> int | Cause:
    """Start CUDA. The count is never 0: there is a cause instead."""
    global _driver_refused
    if _forked_after_start:
        return causes.of_status(driver.NOT_INITIALIZED)
    if _count:
        return _count
    cause = _driver_fault()
    if cause:
        return cause
    status = driver.library().cuInit(0)
    _driver_refused = status not in (0, causes.NO_DEVICE)
    return (not status and running_count()) or causes.of_status(status or causes.NO_DEVICE)


def predict() -> int | Cause | None:
    """What `start` would return, or None if that cannot be known without starting CUDA."""
    known = running_count() or _driver_fault()
    if known or _driver_refused:
        return known
    from rawguard.runtime.devices import nvml, visibility

    uuids = nvml.gpu_uuids()
    listed = None if uuids is None else visibility.visible_gpus(os.getenv("CUDA_VISIBLE_DEVICES"), uuids)
    if listed is None:
        return None
    if len(set(listed)) < len(listed):
        return causes.of_status(causes.INVALID_DEVICE)
    if listed and driver.shows_second_gpu():
        return 2
    return len(listed) or causes.of_status(causes.NO_DEVICE)


def is_device_object(value: object) -> bool:
    """A `cupy.cuda.Device` or a CUDA `torch.device`, which code passes where an index will do."""
    kind = type(value).__module__.partition(".")[0], type(value).__name__
    return kind == ("cupy", "Device") or (
        kind == ("torch", "device") and getattr(value, "type", "") == "cuda"
    )


def as_index(index: object) -> int:
    """Return as a plain int the index that an integer, a device object, "1" or "cuda:1" stands for."""
    if type(index) is not int:
        if is_device_object(index):
            return as_index(getattr(index, "id", getattr(index, "index", None)))
        index = _parsed(index) if isinstance(index, str) else _integer(index)
    if index < 0:
        raise InvalidValueError(f"device index {index} is negative")
    return index


def _parsed(text: str) -> int:
    try:
        return int(text.removeprefix("cuda:"))
    except ValueError:
        raise InvalidTypeError(
            f'a device index must be an integer or "cuda:N", not the str {text!r}'
        ) from None


def _integer(value: object) -> int:
    import operator

    try:
        if not isinstance(value, bool):
            return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        pass
    raise InvalidTypeError(f"a device index must be an integer, not {type(value).__name__}")


def check_in_range(index: int, count: int) -> None:
    if index >= count:
        devices = "there is only device 0" if count == 1 else f"the devices are 0 to {count - 1}"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" (CUDA_VISIBLE_DEVICES='{visible}' is renumbered from 0)"
        raise InvalidValueError(f"device index {index} is out of range: {devices}{hint}")


def usable_index(index: object) -> int:
    """Start CUDA, and return the index if it names a device."""
    number = as_index(index)
    check_in_range(number, require_device())
    return number


def _driver_fault() -> Cause | None:
    """What is wrong with the driver's library, as far as it shows before CUDA starts."""
    try:
        library = driver.library()
    except OSError as error:
        return causes.of_load_error(error)
    if not hasattr(library, "cuDriverGetVersion"):
        return causes.of_load_error(OSError(f"{driver.LIBRARY} has no cuDriverGetVersion"))
    version = c_int()
    status = library.cuDriverGetVersion(byref(version))
    if status:
        return causes.of_status(status)
    if version.value < causes.OLDEST_DRIVER or not all(hasattr(library, name) for name in _NEEDED):
        return causes.of_status(causes.TOO_OLD)
    return None


def _warn_once(cause: Cause) -> None:
    import sys
    import warnings

    try:
        _warning.pop()
        warnings.warn(str(cause), RuntimeWarning, stacklevel=3)
    except IndexError:
        pass
    except RuntimeWarning:
        # Warnings are errors here, and `device_count` has promised not to raise.
        print(f"RuntimeWarning: {cause}", file=sys.stderr)


def _note_fork() -> None:
    global _forked_after_start
    _forked_after_start = _forked_after_start or _count > 0


if hasattr(os, "register_at_fork"):
    # In the child the driver only says "not initialised", so ask it just before.
    os.register_at_fork(before=running_count, after_in_child=_note_fork)
