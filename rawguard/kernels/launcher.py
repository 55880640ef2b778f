"""Hands a plan to the CUDA driver. The device must be current."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from rawguard.kernels.compiler import machine_code
from rawguard.kernels.plan import Launch
from rawguard.kernels.tuning import Device
from rawguard.kernels.variants import AnyVariant
from rawguard.runtime import driver
from rawguard.runtime.errors import CudaCallError, CudaUnavailableError

# A launch that lacks only its stream and its pointers: its kernel's number, its sizes and its parameters.
# The garbage collector need not watch such a tuple.
Step = tuple[int, bytes, bytes]

# These are values of CUdevice_attribute.
_PROCESSORS, _CACHE_BYTES, _THREADS_PER_PROCESSOR, _MAJOR, _MINOR, _SHARED_BYTES = 16, 38, 39, 75, 76, 81
# CUlaunchConfig holds the sizes, the stream and the attributes.
_SIZES, _pack_config, _ATTRIBUTES = struct.Struct("<7I"), struct.Struct("32sP16s").pack, struct.Struct("<QI")
# One CUlaunchAttribute: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, set to 1.
_OVERLAP = ctypes.create_string_buffer(struct.pack("<I4xi60x", 6, 1))
_loaded: dict[int, tuple[Callable[..., int], object, bytes]] = {}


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
    shared_bytes, cache_bytes = _attribute(_SHARED_BYTES, index), _attribute(_CACHE_BYTES, index)
    return Device(processors, threads, overlaps, shared_bytes, cache_bytes)


def load(launch: Launch, index: int) -> Step:
    """Does all that can be done once, since the time of `queue` is most of a small reduction's."""
    x, y, z = launch.grid
    sizes = _SIZES.pack(x, y, z, launch.threads, 1, 1, launch.shared_bytes)
    return _kernel(launch.variant, index), sizes, launch.parameters


def queue(step: Step, stream: int, pointers: bytes) -> None:
    number, sizes, parameters = step
    launch_kernel, kernel, attributes = _loaded[number]
    if status := launch_kernel(
        _pack_config(sizes, stream, attributes), kernel, byref(c_char_p(pointers + parameters)), None
    ):
        raise CudaCallError(f"launching a reduction failed with {driver.error_name(status)}")


@contextlib.contextmanager
def graph_memory(size: int, stream: int) -> Iterator[int]:
    """The address of memory that belongs to the graph that `stream` is capturing."""
    address = c_uint64()
    driver.call("cuMemAllocAsync", byref(address), c_size_t(size), c_void_p(stream))
    try:
        yield address.value
    finally:
        driver.call("cuMemFreeAsync", address, c_void_p(stream))


@functools.cache
def _kernel(variant: AnyVariant, index: int) -> int:
    """The number of a loaded kernel. Its library serves every context, and stays loaded for good."""
    library, kernel = c_void_p(), c_void_p()
    code = machine_code(variant, _architecture(index))
    driver.call("cuLibraryLoadData", byref(library), code, None, None, 0, None, None, 0)
    driver.call("cuLibraryGetKernel", byref(kernel), library, variant.name.encode())
    attributes = _ATTRIBUTES.pack(ctypes.addressof(_OVERLAP), device_properties(index).overlaps_launches)
    argument = c_void_p.from_param(kernel.value)  # or ctypes would convert it at each launch
    entry = driver.library().cuLaunchKernelEx, argument, attributes
    _loaded[id(entry)] = entry
    return id(entry)


@functools.cache
def _architecture(index: int) -> int:
    return 10 * _attribute(_MAJOR, index) + _attribute(_MINOR, index)


def _attribute(attribute: int, index: int) -> int:
    value = c_int()
    driver.call("cuDeviceGetAttribute", byref(value), attribute, index)
    return value.value
