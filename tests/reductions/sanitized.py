"""The workload for compute-sanitizer: random reductions of arrays that end where their allocations do."""

import itertools
import random
import sys
from unittest import mock

import cupy

from rawguard import kernels
from rawguard.kernels import choice, plan
from tests.reductions.cases import random_case
from tests.reductions.walks import random_choice


def tightly_allocated(array):
    start, end = array.allocation
    memory = cupy.asarray(array.memory[start:end])
    return cupy.ndarray(array.shape, array.dtype, memory.data + (array.offset - start), array.strides)


def reduce_at_random(rng, dtype, sizes):
    for operation, elements in itertools.product(("max", "minmax", "std_mean"), sizes):
        case = random_case(rng, operation, dtype, elements)
        x, *out = map(tightly_allocated, (case.x, *case.outputs))
        getattr(kernels, operation)(x, out=out, **case.arguments)


def main():
    cupy.cuda.set_allocator(None)  # a pool would hide an overrun
    if sys.argv[1] == "overrun":  # shows that the sanitizer sees these kernels
        kernels.min(cupy.ndarray(1001, "float32", cupy.cuda.alloc(4000)))
    else:
        rng = random.Random(sys.argv[1])
        reduce_at_random(rng, sys.argv[1], [3000] * 8 + [200_000] * 4)
        with mock.patch.object(plan, "choose", lambda geometry, *_: random_choice(rng, geometry)):
            reduce_at_random(rng, sys.argv[1], [3000] * 60)
        with mock.patch.object(choice, "SMALL_INPUT", 0):  # the walks that large inputs get
            reduce_at_random(rng, sys.argv[1], [100_000] * 16)
    cupy.cuda.runtime.deviceSynchronize()


if __name__ == "__main__":
    main()
