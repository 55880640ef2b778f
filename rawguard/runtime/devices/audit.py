"""Which devices hold a context. Nothing here starts CUDA."""

from __future__ import annotations

from rawguard.runtime import driver
from rawguard.runtime.devices import counting
from rawguard.runtime.errors import InvalidTypeError, StrayContextError


def has_primary_context(index: object) -> bool:
    """Whether this process holds the device's primary context, the one that every CUDA library shares."""
    index = counting.as_index(index)
    running = counting.running_count()
    count = running or counting.predict()
    if isinstance(count, int):
        counting.check_in_range(index, count)
    return running > 0 and driver.primary_is_active(index)


def active_contexts() -> list[int]:
    """The devices on which this process holds a primary context, in order."""
    return [index for index in range(counting.running_count()) if driver.primary_is_active(index)]


class no_new_contexts:
    """Raise StrayContextError at the end of a `with` block that gave a context to a device not in `allow`."""

    def __init__(self, allow: object = ()) -> None:
        if not (
            hasattr(allow, "__iter__") or hasattr(allow, "__index__") or counting.is_device_object(allow)
        ):
            raise InvalidTypeError(f"allow must be device indices, not {type(allow).__name__}")
        indices = allow if hasattr(allow, "__iter__") and not isinstance(allow, str) else (allow,)
        self._allowed = {counting.as_index(index) for index in indices}
        self._before: list[list[int]] = []

    def __enter__(self) -> None:
        self._before.append(active_contexts())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        strays = sorted(set(active_contexts()) - set(self._before.pop()) - self._allowed)
        if not strays:
            return
        message = (
            f"this block created a context on {' and '.join(f'device {index}' for index in strays)} "
            f"(allowed: {sorted(self._allowed) or 'none'}). Run the program under `rawguard run` to find the "
            "line; select devices with DeviceGuard, and on each new thread too."
        )
        if error is None:
            raise StrayContextError(message)
        error.add_note(f"rawguard: {message}")
