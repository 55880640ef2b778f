"""The workload for compute-sanitizer: random reductions of arrays that end where their allocations do."""

import itertools
import random
import sys

import cupy

from rawguard import kernels
from tests.reductions.cases import random_case


def tightly_allocated(array):
    start, end = array.allocation
    memory = cupy.asarray(array.memory[start:end])
    return cupy.ndarray(array.shape, array.dtype, memory.data + (array.offset - start), array.strides)


def main():
    cupy.cuda.set_allocator(None)  # a pool would hide an overrun
    if sys.argv[1] == "overrun":  # shows that the sanitizer sees these kernels
        kernels.min(cupy.ndarray(1001, "float32", cupy.cuda.alloc(4000)))
    else:
        rng = random.Random(sys.argv[1])
        sizes = [3000] * 24 + [200_000] * 8
        for operation, elements in itertools.product(("max", "minmax", "std_mean"), sizes):
            case = random_case(rng, operation, sys.argv[1], elements)
            x, *out = map(tightly_allocated, (case.x, *case.outputs))
            getattr(kernels, operation)(x, out=out, **case.arguments)
    cupy.cuda.runtime.deviceSynchronize()


if __name__ == "__main__":
    main()
