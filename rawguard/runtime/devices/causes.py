"""Why CUDA cannot be used, and what to do about it. `rawguard/detail/causes.h` says the same in C++."""

from __future__ import annotations

import ctypes
import os

from rawguard.runtime import driver

OUT_OF_MEMORY = 2
STUB = 34
TOO_OLD = 35
NO_DEVICE = 100
INVALID_DEVICE = 101
OLDEST_DRIVER = 11000

_BY_STATUS = {
    OUT_OF_MEMORY: (
        "the driver ran out of memory while starting",
        "Free host memory, or lift the limit on address space (ulimit -v).",
    ),
    driver.NOT_INITIALIZED: (
        "CUDA cannot start in this process, which happens when it was forked after CUDA had started",
        "Use the 'spawn' start method, or fork before the first CUDA call.",
    ),
    STUB: (
        "the libcuda.so.1 that was loaded is the toolkit's stub, which is only for linking",
        "Take the 'stubs' folder out of LD_LIBRARY_PATH and of the program's run path.",
    ),
    TOO_OLD: ("the NVIDIA driver is too old", "Update the driver."),
    INVALID_DEVICE: (
        "CUDA_VISIBLE_DEVICES names a device twice, or one that cannot be used",
        "List each device once.",
    ),
    802: (
        "the system is not ready",
        "On a machine with NVSwitch, start nvidia-fabricmanager, of the same version as the driver.",
    ),
    803: (
        "there is a version mismatch between libcuda.so.1 and the NVIDIA kernel module",
        "Reboot after a driver update; in a container, use the host's libcuda.so.1.",
    ),
    804: (
        "there is a driver mismatch: this GPU does not support the forward compatibility libcuda.so.1",
        "Take the 'compat' folder out of the library path, or update the driver.",
    ),
    **dict.fromkeys(
        (805, 806, 807),
        (
            "the MPS daemon or its server does not answer",
            "Restart nvidia-cuda-mps-control, as the same user and with the same CUDA_MPS_PIPE_DIRECTORY.",
        ),
    ),
    **dict.fromkeys(
        (808, 809),
        (
            "the MPS server can take no more clients",
            "Run fewer processes on the GPU, or lower CUDA_DEVICE_MAX_CONNECTIONS.",
        ),
    ),
}


class Cause:
    """One reason for having no device. An `ordinary` one, such as having no GPU, deserves no warning."""

    __slots__ = ("cure", "ordinary", "problem")

    def __init__(self, problem: str, cure: str, *, ordinary: bool = False) -> None:
        self.problem, self.cure, self.ordinary = problem, cure, ordinary

    def __str__(self) -> str:
        return f"CUDA is unavailable: {self.problem}. {self.cure}"


def under_address_sanitizer() -> bool:
    return hasattr(ctypes.CDLL(None), "__asan_init")


def of_load_error(error: OSError) -> Cause:
    if os.name == "posix" and "no such file" in str(error).lower() and _is_about_the_driver(error):
        return Cause(
            "no NVIDIA driver is installed (libcuda.so.1 was not found)",
            "Install the driver; start a container with --gpus all.",
            ordinary=True,
        )
    return Cause(
        f"the NVIDIA driver cannot be loaded ({error})", "Reinstall the driver.", ordinary=os.name != "posix"
    )


def _is_about_the_driver(error: OSError) -> bool:
    """Rather than about a library that the driver needs."""
    return driver.LIBRARY in str(error).partition(":")[0]


def of_status(status: int) -> Cause:
    """The cause behind a failure of `cuInit`."""
    if status == NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return Cause("no GPU was found", "Check that nvidia-smi lists one.", ordinary=True)
        return Cause(
            f"no GPU is visible with CUDA_VISIBLE_DEVICES='{visible}'",
            "Unset it, or name a GPU that nvidia-smi lists.",
            ordinary=True,
        )
    if status == OUT_OF_MEMORY and under_address_sanitizer():
        return Cause(
            "the driver ran out of memory because AddressSanitizer protects the addresses it needs",
            "Run with ASAN_OPTIONS=protect_shadow_gap=0.",
        )
    problem, cure = _BY_STATUS.get(
        status, ("the driver failed to start", "See whether nvidia-smi works, and read the kernel's log.")
    )
    if status == TOO_OLD:
        problem += f" (it supports CUDA {dotted(driver.version())})"
    if status == OUT_OF_MEMORY:
        # The sanitizer's symbols are not always exported.
        cure += " Under AddressSanitizer, run with ASAN_OPTIONS=protect_shadow_gap=0."
    return Cause(f"{problem} (error {status})", cure)


def dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
