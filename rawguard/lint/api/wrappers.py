"""The sets of C++ device wrappers that messages name and fixes write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

RAW_CALLS = {
    "cudaSetDevice": "raw-set-device",
    "cudaGetDevice": "raw-get-device",
    "cudaGetDeviceCount": "raw-device-count",
    "hipSetDevice": "raw-set-device",
    "hipGetDevice": "raw-get-device",
    "hipGetDeviceCount": "raw-device-count",
}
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
