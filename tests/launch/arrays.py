"""CuPy arrays at made-up addresses. They can be sliced and checked without a GPU, and never be read."""

import itertools
import math

import numpy

_addresses = itertools.count(1 << 40, 1 << 32)


def device_array(shape, dtype="float32", device=0):
    import cupy

    size = math.prod(numpy.atleast_1d(shape).tolist()) * numpy.dtype(dtype).itemsize
    memory = cupy.cuda.UnownedMemory(next(_addresses), size, None, device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
