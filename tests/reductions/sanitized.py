"""The workload for compute-sanitizer: random reductions of arrays that end where their allocations do."""

import dataclasses
import itertools
import random
import sys
from unittest import mock

import cupy

from rawguard import kernels
from rawguard.kernels import choice, gradients, launcher, plan, reducers
from rawguard.kernels.problem import WITH_INDEX, with_ties
from rawguard.runtime.views import dense_strides
from tests.reductions.cases import random_case
from tests.reductions.walks import random_box_shape, random_choice


def tightly_allocated(array):
    start, end = array.allocation
    memory = cupy.asarray(array.memory[start:end])
    return cupy.ndarray(array.shape, array.dtype, memory.data + (array.offset - start), array.strides)


def reduce_at_random(rng, dtype, sizes):
    for operation, elements in itertools.product(("max", "minmax", "std_mean"), sizes):
        case = random_case(rng, operation, dtype, elements)
        x, *out = map(tightly_allocated, (case.x, *case.outputs))
        getattr(kernels, operation)(x, out=out, **case.arguments)


def differentiate_at_random(rng, dtype):
    """Launches as autograd would, but without PyTorch, which starts slowly under the sanitizer."""
    for operation in ("max", "minmax", "std_mean") * 25:
        case = random_case(rng, operation, dtype, rng.choice((3000, 40_000)))
        problem, size = case.problem, cupy.dtype(dtype).itemsize
        # PyTorch has no negative or misaligned strides.
        if case.x.offset % size or any(stride < 0 or stride % size for stride in case.x.strides):
            continue
        if operation == "minmax":
            problem = dataclasses.replace(problem, operation=with_ties(problem))
        x, gradient = tightly_allocated(case.x), cupy.empty(problem.shape, dtype)
        first, second, *ties = reducers.reduce(problem.operation, x, problem.axis, problem.keepdims, None, 0)
        dense, of_x = dense_strides(x.shape, 1), tuple(stride // size for stride in x.strides)
        if operation in WITH_INDEX:
            of_x = dense
        strides = gradients.Strides(dense, of_x, *[dense_strides(first.shape, 1)] * 3)
        shape = rng.choice((None, random_box_shape(rng)))
        launch = gradients.plan_gradient(problem, strides, 0 if of_x is dense else x.data.ptr % 16, shape)
        arrays = (gradient, x, first, second, *(ties or [first]), first, first)
        launcher.queue(
            launcher.load(launch, 0), 0, gradients.OPERANDS.pack(*(each.data.ptr for each in arrays))
        )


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
        if "float" in sys.argv[1]:
            differentiate_at_random(rng, sys.argv[1])
    cupy.cuda.runtime.deviceSynchronize()


if __name__ == "__main__":
    main()
