"""The raw device calls, and the sets of C++ wrappers that messages name and fixes write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rawguard.lint.api.tables import word_set

RAW_CALLS = {
    "cudaSetDevice": "raw-set-device",
    "cudaGetDevice": "raw-get-device",
    "cudaGetDeviceCount": "raw-device-count",
    "hipSetDevice": "raw-set-device",
    "hipGetDevice": "raw-get-device",
    "hipGetDeviceCount": "raw-device-count",
}
CUPY_CALLS = {
    "setDevice": "raw-set-device",
    "getDevice": "raw-get-device",
    "getDeviceCount": "raw-device-count",
}
RAW_STEM = b"etDevice"  # in all of those names, so that one search rules out most files
CUPY_DEVICE = "cupy.cuda.Device"
CUPY_SELECT = "use"  # its method that makes a raw call

# Libraries' macros that evaluate a call, and neither quote it nor change it.
STATUS_MACROS = word_set(
    "AT_CUDA_CHECK C10_CUDA_CHECK C10_CUDA_CHECK_WARN C10_CUDA_ERROR_HANDLED C10_CUDA_IGNORE_ERROR"
)
# What <rawguard/device.h> brings that a program may have named a global after: from C, and in `std`.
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


class Wrappers(NamedTuple):
    name: str
    include: str | None
    calls: Mapping[str, str]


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
