"""Predict the driver's device count from NVML, which leaves the process safe to fork."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_uint, c_void_p

from rawguard.runtime import driver
from rawguard.runtime.devices import causes

_TEXT_SIZE = 96
_FABRIC_NOT_SUPPORTED, _FABRIC_COMPLETED = 0, 3


class _FabricInfo(ctypes.Structure):
    _fields_ = (
        ("cluster", ctypes.c_ubyte * 16),
        ("status", c_uint),
        ("clique", c_uint),
        ("state", ctypes.c_ubyte),
    )


def gpu_uuids() -> list[str] | None:
    """Every GPU in the machine, or None where only the driver can tell whether it will offer them."""
    if causes.under_address_sanitizer() and "protect_shadow_gap=0" not in os.environ.get("ASAN_OPTIONS", ""):
        return None
    # A client of MPS sees only the devices that the daemon was started with.
    if os.path.exists(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps") + "/control"):
        return None
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return None
        try:
            return _list_gpus(nvml) if _matches_kernel_module(nvml) else None
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return None


def _list_gpus(nvml: ctypes.CDLL) -> list[str] | None:
    count = c_uint()
    if nvml.nvmlDeviceGetCount_v2(byref(count)):
        return None
    uuids = []
    for index in range(count.value):
        gpu, uuid = c_void_p(), ctypes.create_string_buffer(_TEXT_SIZE)
        if (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu))
            or nvml.nvmlDeviceGetUUID(gpu, uuid, _TEXT_SIZE)
            or _is_partitioned(nvml, gpu)
            or _awaits_fabric(nvml, gpu)
        ):
            return None
        uuids.append(uuid.value.decode(errors="replace"))
    return uuids


def _matches_kernel_module(nvml: ctypes.CDLL) -> bool:
    """The driver's file is named after its release, as in libcuda.so.580.95.05."""
    module = ctypes.create_string_buffer(_TEXT_SIZE)
    releases = [path.rpartition("libcuda.so.")[2] for path in driver.mapped_files("libcuda.so.")]
    if not releases or releases[0] in ("1", "1.1") or nvml.nvmlSystemGetDriverVersion(module, _TEXT_SIZE):
        return True
    return os.fsencode(releases[0]) == module.value


def _is_partitioned(nvml: ctypes.CDLL, gpu: c_void_p) -> bool:
    current, pending = c_uint(), c_uint()
    if hasattr(nvml, "nvmlDeviceGetMigMode"):
        nvml.nvmlDeviceGetMigMode(gpu, byref(current), byref(pending))
    return bool(current.value)


def _awaits_fabric(nvml: ctypes.CDLL, gpu: c_void_p) -> bool:
    info = _FabricInfo()
    if not hasattr(nvml, "nvmlDeviceGetGpuFabricInfo") or nvml.nvmlDeviceGetGpuFabricInfo(gpu, byref(info)):
        return False
    return bool(info.state != _FABRIC_NOT_SUPPORTED and (info.state != _FABRIC_COMPLETED or info.status))
