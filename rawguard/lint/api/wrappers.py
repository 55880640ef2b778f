"""The sets of C++ wrappers that messages name and fixes write."""

from __future__ import annotations

from collections.abc import Mapping

from rawguard.lint.api.tables import word_set

# These macros of libraries evaluate a call, and neither quote it nor change it.
STATUS_MACROS = word_set(
    "AT_CUDA_CHECK C10_CUDA_CHECK C10_CUDA_CHECK_WARN C10_CUDA_ERROR_HANDLED C10_CUDA_IGNORE_ERROR"
)
# <rawguard/device.h> brings these names, from C and in `std`, and a program may have a global of that name.
C_NAMES_BROUGHT = word_set(
    "BUFSIZ EOF FILE abort abs clock daylight div errno exit free getline labs rand random remove rename "
    "rewind select stderr stdin stdout system time timezone tm"
)
STD_NAMES_BROUGHT = word_set(
    "advance allocator array begin byte copy data distance empty end equal exception fill forward "
    "function get greater hash ignore less max min minus mismatch move negate next pair plus prev ref "
    "size ssize string swap tie tuple vector"
)

RESTORE = "restore"  # the key for a cudaSetDevice that puts a saved device back


class Wrappers:
    def __init__(self, name: str, include: str | None, calls: Mapping[str, str]) -> None:
        self.name = name
        self.include = include
        self.calls = calls

    def __repr__(self) -> str:
        return f"Wrappers({self.name}, {self.include}, {self.calls})"


RAWGUARD = Wrappers(
    "rawguard",
    "<rawguard/device.h>",
    {
        "cudaSetDevice": "rawguard::SetDevice",
        "cudaGetDevice": "rawguard::GetDevice",
        "cudaGetDeviceCount": "rawguard::GetDeviceCount",
        RESTORE: "rawguard::RestoreDevice",
    },
)
C10 = Wrappers(
    "c10",
    "<c10/cuda/CUDAFunctions.h>",
    {
        "cudaSetDevice": "c10::cuda::SetDevice",
        "cudaGetDevice": "c10::cuda::GetDevice",
        "cudaGetDeviceCount": "c10::cuda::GetDeviceCount",
        RESTORE: "c10::cuda::MaybeSetDevice",
    },
)
BUILT_IN = {"rawguard": RAWGUARD, "c10": C10}

# A project that calls one of these has wrappers, though its config may name none.
CPP_NAMES = (
    *RAWGUARD.calls.values(),
    *word_set("rawguard::DeviceGuard rawguard::device_count c10::cuda::SetDevice c10::cuda::GetDevice"),
)
PYTHON_NAMES = (
    "DeviceGuard",
    "device_count",
    "exchange_device",
    "get_device",
    "restore_device",
    "set_device",
)
