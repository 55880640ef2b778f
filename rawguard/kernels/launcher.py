"""Hands a plan to the CUDA driver. The device must be current."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from rawguard.kernels.compiler import machine_code
from rawguard.kernels.parameters import POINTERS
from rawguard.kernels.plan import Launch, Plan
from rawguard.kernels.tuning import Device
from rawguard.kernels.variants import Variant
from rawguard.runtime import driver
from rawguard.runtime.errors import CudaCallError, CudaUnavailableError

# Takes the stream, then the addresses of the input, the two outputs and the scratch memory.
Runner = Callable[[int, int, int, int, int], None]

_PROCESSORS, _THREADS_PER_PROCESSOR, _MAJOR, _MINOR, _SHARED_BYTES = 16, 39, 75, 76, 81  # CUdevice_attribute
_CONFIG = struct.Struct("<7I4xQQI4x")  # CUlaunchConfig
# One CUlaunchAttribute: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, set to 1.
_OVERLAP = ctypes.create_string_buffer(struct.pack("<I4xi60x", 6, 1))


@functools.cache
def device_properties(index: int) -> Device:
    version = driver.version()
    if version < 12000:  # it can neither load a kernel for every context, nor launch with attributes
        raise CudaUnavailableError(
            f"reductions need a driver for CUDA 12 or later (release 525), and this one is for "
            f"CUDA {version // 1000}.{version % 1000 // 10}. Update the NVIDIA driver."
        )
    # Graphs can record overlapping launches from CUDA 12.3.
    overlaps = _architecture(index) >= 90 and version >= 12030
    processors, threads = _attribute(_PROCESSORS, index), _attribute(_THREADS_PER_PROCESSOR, index)
    return Device(processors, threads, overlaps, _attribute(_SHARED_BYTES, index))


def make_runner(plan: Plan, index: int, overlap: bool) -> Runner:
    """Does all that can be done once, since the runner's own time is most of a small reduction's."""
    steps = [
        (_kernel(launch.variant, _architecture(index)), _config_maker(launch, overlap), launch.parameters)
        for launch in plan.launches
    ]
    launch_kernel, pack_pointers = driver.library().cuLaunchKernelEx, POINTERS.pack
    x_shift, first_shift, second_shift = plan.shifts

    def run(stream: int, x: int, first: int, second: int, scratch: int) -> None:
        pointers = pack_pointers(x + x_shift, first + first_shift, second + second_shift, scratch)
        for kernel, config, parameters in steps:
            status = launch_kernel(config(stream), kernel, byref(c_char_p(pointers + parameters)), None)
            if status:
                raise CudaCallError(f"launching a reduction failed with {driver.error_name(status)}")

    return run


@contextlib.contextmanager
def graph_memory(size: int, stream: int) -> Iterator[int]:
    """The address of memory that belongs to the graph that `stream` is capturing."""
    address = c_uint64()
    driver.call("cuMemAllocAsync", byref(address), c_size_t(size), c_void_p(stream))
    try:
        yield address.value
    finally:
        driver.call("cuMemFreeAsync", address, c_void_p(stream))


def _config_maker(launch: Launch, overlap: bool) -> Callable[[int], bytes]:
    sizes = (*launch.grid, launch.threads, 1, 1, launch.shared_bytes)
    attributes = ctypes.addressof(_OVERLAP)
    return functools.lru_cache(64)(lambda stream: _CONFIG.pack(*sizes, stream, attributes, overlap))


@functools.cache
def _kernel(variant: Variant, architecture: int) -> c_void_p:
    """Loaded as a library, which serves every context. The code is copied, and stays loaded for good."""
    library, kernel = c_void_p(), c_void_p()
    code = machine_code(variant, architecture)
    driver.call("cuLibraryLoadData", byref(library), code, None, None, 0, None, None, 0)
    driver.call("cuLibraryGetKernel", byref(kernel), library, variant.name.encode())
    return kernel


@functools.cache
def _architecture(index: int) -> int:
    return 10 * _attribute(_MAJOR, index) + _attribute(_MINOR, index)


def _attribute(attribute: int, index: int) -> int:
    value = c_int()
    driver.call("cuDeviceGetAttribute", byref(value), attribute, index)
    return value.value
