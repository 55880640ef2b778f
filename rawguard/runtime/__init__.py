"""Device wrappers, an exact overlap checker and checked kernel launches.

The names in `__all__` are the public ones. Importing this imports no array library and does not
touch the driver.
"""

from rawguard.runtime.devices import (
    DeviceGuard,
    active_contexts,
    device_count,
    exchange_device,
    get_device,
    has_primary_context,
    is_fork_safe,
    no_new_contexts,
    require_device,
    restore_device,
    set_device,
)
from rawguard.runtime.errors import (
    CudaCallError,
    CudaUnavailableError,
    GuardOrderError,
    InvalidTypeError,
    InvalidValueError,
    OverlapError,
    RawguardError,
    SignatureError,
    StrayContextError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rawguard.runtime.aliasing import (
        Overlap,
        assert_no_internal_overlap,
        assert_no_overlap,
        assert_no_partial_overlap,
        check_outputs,
        checked_outputs,
        has_internal_overlap,
        overlap,
    )
    from rawguard.runtime.launch import Kernel
else:

    def __getattr__(name: str) -> object:
        # These take several times as long to import, and a program that only guards needs neither.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "Kernel":
            from rawguard.runtime import launch as home
        else:
            from rawguard.runtime import aliasing as home
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "CudaCallError",
    "CudaUnavailableError",
    "DeviceGuard",
    "GuardOrderError",
    "InvalidTypeError",
    "InvalidValueError",
    "Kernel",
    "Overlap",
    "OverlapError",
    "RawguardError",
    "SignatureError",
    "StrayContextError",
    "active_contexts",
    "assert_no_internal_overlap",
    "assert_no_overlap",
    "assert_no_partial_overlap",
    "check_outputs",
    "checked_outputs",
    "device_count",
    "exchange_device",
    "get_device",
    "has_internal_overlap",
    "has_primary_context",
    "is_fork_safe",
    "no_new_contexts",
    "overlap",
    "require_device",
    "restore_device",
    "set_device",
]
