"""`rawguard doctor`: this machine's driver and devices, and why there are none. Creates no context."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t

import rawguard
from rawguard.runtime import cupti, driver
from rawguard.runtime.devices import causes, counting, nvml
from rawguard.runtime.errors import CudaCallError

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def diagnose() -> int:
    """Print the report. Returns 0 if a device can be used, else 1."""
    predicted = counting.predict()  # Before CUDA starts, as a program's first `device_count()` would be.
    answer = counting.start()
    rows = [*_machine_rows(), *_verdict_rows(predicted, answer)]
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        print(f"{label:{width}}  {value}")
    return 0 if isinstance(answer, int) else 1


def _machine_rows() -> Iterator[tuple[str, str]]:
    yield "rawguard", f"{rawguard.__version__}, Python {platform.python_version()} on {platform.system()}"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    yield "CUDA_VISIBLE_DEVICES", "not set" if visible is None else repr(visible)
    try:
        version = driver.version()
    except (OSError, AttributeError):
        yield "driver", "none"
        return
    path = next(iter(driver.mapped_files("libcuda.so")), driver.LIBRARY)
    yield "driver", f"{path}, for CUDA up to {causes.dotted(version)}" if version else path
    uuids = nvml.gpu_uuids()
    yield "NVML", "cannot answer" if uuids is None else f"{len(uuids)} GPU{'s' * (len(uuids) != 1)}"
    try:
        yield "CUPTI", f"{cupti.find()._name}, so `rawguard run` can name lines"
    except CudaCallError as error:
        yield "CUPTI", f"`rawguard run` lists contexts without lines: {error}"


def _verdict_rows(
    predicted: int | causes.Cause | None, answer: int | causes.Cause
) -> Iterator[tuple[str, str]]:
    count = _as_count(answer)
    if predicted is None:
        count += "; it has to start CUDA, so a child forked after it cannot use CUDA"
    elif _as_count(predicted) != count:
        count = f"{_as_count(predicted)} by NVML until CUDA is started, then {count}"
    elif isinstance(answer, int):
        count += ", and the process stays safe to fork"
    if isinstance(answer, int):
        for index in range(answer):
            yield f"device {index}", _describe_device(index)
    yield "device_count()", count
    if isinstance(answer, int):
        yield "require_device()", "works"
    else:
        yield "require_device()", "raises CudaUnavailableError"
        yield "cause", answer.problem
        yield "cure", answer.cure


def _as_count(answer: int | causes.Cause) -> str:
    if isinstance(answer, int):
        return str(answer)
    return "0, silently" if answer.ordinary else "0, with a warning"


def _describe_device(index: int) -> str:
    name, memory, capability = ctypes.create_string_buffer(256), c_size_t(), (c_int(), c_int())
    try:
        driver.call("cuDeviceGetName", name, len(name), index)
        driver.call("cuDeviceTotalMem_v2", byref(memory), index)
        for value, attribute in zip(capability, _CAPABILITY_ATTRIBUTES, strict=True):
            driver.call("cuDeviceGetAttribute", byref(value), attribute, index)
    except (CudaCallError, AttributeError) as error:
        return f"no details ({error})"
    major, minor = (value.value for value in capability)
    return f"{name.value.decode(errors='replace')}, {memory.value >> 20} MiB, sm_{major}{minor}"
