"""Count, select and guard devices without leaving a context where none was wanted."""

from rawguard.runtime.devices.audit import active_contexts, has_primary_context, no_new_contexts
from rawguard.runtime.devices.counting import device_count, is_fork_safe, require_device
from rawguard.runtime.devices.guard import DeviceGuard
from rawguard.runtime.devices.selection import exchange_device, get_device, restore_device, set_device

__all__ = [
    "DeviceGuard",
    "active_contexts",
    "device_count",
    "exchange_device",
    "get_device",
    "has_primary_context",
    "is_fork_safe",
    "no_new_contexts",
    "require_device",
    "restore_device",
    "set_device",
]
