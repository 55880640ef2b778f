"""Device wrappers, an exact overlap checker and checked kernel launches."""

import importlib

_HOMES = {
    "errors": "RawguardError CudaUnavailableError CudaCallError GuardOrderError StrayContextError "
    "InvalidValueError InvalidTypeError SignatureError OverlapError",
    "devices": "device_count require_device get_device set_device restore_device exchange_device "
    "has_primary_context active_contexts is_fork_safe DeviceGuard no_new_contexts",
    "aliasing": "Overlap overlap has_internal_overlap assert_no_internal_overlap assert_no_partial_overlap "
    "assert_no_overlap check_outputs checked_outputs",
    "launch": "Kernel",
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names.split():
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return value
    raise AttributeError(name)
