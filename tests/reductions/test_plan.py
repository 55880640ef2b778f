"""Properties of the launch plan, at sizes far beyond what can be run here."""

import itertools
import math
import random

import numpy as np
import pytest

from rawguard.kernels.choice import choose
from rawguard.kernels.geometry import simplify
from rawguard.kernels.parameters import POINTERS
from rawguard.kernels.plan import make_plan
from rawguard.kernels.problem import ITEMSIZES, WITH_INDEX, Problem
from rawguard.kernels.tuning import Device
from rawguard.kernels.variants import all_variants
from rawguard.runtime.views import dense_strides
from tests.reductions.cases import DTYPES, OPERATIONS, random_case, random_shape

DEVICES = [
    Device(1, 1024, False),
    Device(40, 1024, False),
    Device(84, 1536, False),
    Device(132, 2048, True, 228 * 1024, 60 * 2**20),
]


def offsets(axes, field):
    """Every offset that these axes reach, by brute force."""
    total = np.zeros(1, np.int64)
    for axis in axes:
        total = np.add.outer(np.arange(axis.size) * getattr(axis, field), total).ravel()
    return total


def test_the_geometry_pairs_the_same_addresses_as_the_arrays():
    rng = random.Random(0)
    for _ in range(600):
        case = random_case(rng, elements=300)
        problem, arrays = case.problem, (case.x, *case.outputs)
        geometry = simplify(problem, [(each.strides, each.address % 16) for each in arrays])
        with_index = problem.operation in WITH_INDEX

        # For each pair of output addresses: the input addresses, each with the first index that has it.
        wanted = {}
        for at in np.ndindex(problem.shape):
            kept = [
                0 if axis in problem.axes else i
                for axis, i in enumerate(at)
                if problem.keepdims or axis not in problem.axes
            ]
            index = 0
            for axis in problem.axes:
                index = index * problem.shape[axis] + at[axis]
            first, second, x = (
                sum(map(int.__mul__, *pair))
                for pair in ((kept, arrays[1].strides), (kept, arrays[2].strides), (at, case.x.strides))
            )
            wanted.setdefault((first, second), {}).setdefault(x, index * with_index)

        reduced = (geometry.run, *geometry.outer)
        starts = [
            offsets(geometry.kept, field) + shift
            for field, shift in zip(("input", "first", "second"), geometry.shifts, strict=True)
        ]
        got = {
            (first, second): dict(zip(x + offsets(reduced, "input"), offsets(reduced, "first"), strict=True))
            for x, first, second in zip(*starts, strict=True)
        }
        assert got == wanted, str(case)
        assert (geometry.results, geometry.count) == (len(wanted), len(next(iter(wanted.values()))))


def large_problem(rng):
    """A permuted and sometimes padded array of up to 2^36 elements."""
    operation, dtype = rng.choice(OPERATIONS), rng.choice(DTYPES)
    shape = random_shape(rng, 2 ** rng.randint(1, 36)) or (1,)
    count = rng.choice((1, len(shape))) if operation in WITH_INDEX else rng.randint(1, len(shape))
    problem = Problem(operation, dtype, shape, tuple(sorted(rng.sample(range(len(shape)), count))))
    strides, span = [0] * len(shape), ITEMSIZES[dtype]
    for axis in rng.sample(range(len(shape)), len(shape)):
        strides[axis] = span
        span *= shape[axis] + rng.choice((0, 0, 1))
    return problem, tuple(strides)


def plan_for(problem, strides, device):
    return make_plan(problem, [(strides, 0)], device)


@pytest.mark.parametrize("device", DEVICES)
def test_every_plan_can_be_launched_and_covers_the_results(device):
    rng, compiled = random.Random(device.processors), set(all_variants())
    for _ in range(600):
        problem, strides = large_problem(rng)
        plan, results = plan_for(problem, strides, device), math.prod(problem.result_shape)
        for launch in plan.launches:
            variant = launch.variant
            if variant.walk == "short columns":
                assert variant.short_run in range(1, 9) and not variant.general
            else:
                assert variant._replace(short_run=0) in compiled
                assert variant.short_run <= (64 if variant.walk.endswith("tiles") else 0)
            assert 32 <= launch.threads <= 1024 and launch.threads % 32 == 0
            assert min(launch.grid) >= 1 and launch.grid[0] < 2**31 and max(launch.grid[1:]) < 2**16
            assert launch.shared_bytes <= 48 * 1024 and POINTERS.size + len(launch.parameters) <= 4096
            each = (
                launch.shared_bytes
                if launch.variant.walk.endswith("tiles")
                else launch.threads * launch.variant.lanes
            )
            assert launch.grid[0] <= results <= launch.grid[0] * each
            assert launch.variant.general or max(results, problem.count) <= 2**31
        main = plan.launches[0]
        splits = main.grid[1] * main.grid[2]
        assert len(plan.launches) == 1 + bool(plan.scratch_bytes) and (splits == 1 or plan.scratch_bytes)
        assert plan.scratch_bytes in (0, results * splits * main.variant.state_bytes)
        assert plan.scratch_bytes <= max(2**24, math.prod(problem.shape) * ITEMSIZES[problem.dtype] // 4)


@pytest.mark.parametrize("device", DEVICES)
def test_large_inputs_occupy_the_device(device):
    rng = random.Random(device.processors)
    for _ in range(600):
        problem, strides = large_problem(rng)
        if math.prod(problem.shape) >= 2**27:
            launch = plan_for(problem, strides, device).launches[0]
            assert math.prod(launch.grid) * launch.threads >= 256 * device.processors, (problem, strides)


def test_kernels_are_specialised_only_by_a_short_length():
    sizes = (1, 3, 16, 100, 1001, 4096, 40_000, 4_000_001)
    used = {
        launch.variant
        for shape, axis in itertools.product(itertools.product(sizes, sizes), (0, 1))
        for launch in plan_for(
            Problem("min", "float32", shape, (axis,)), dense_strides(shape, 4), DEVICES[-1]
        ).launches
    }
    for_any_length = [variant.walk for variant in used if not variant.short_run]
    assert len(for_any_length) == len(set(for_any_length))
    assert len({variant.walk for variant in used}) >= 8
    assert {variant.short_run for variant in used} == {0, 3, 16}


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "walk"),
    [
        ("uint8", (256, 512, 512, 3), (1, 2), "spans"),
        ("float32", (512, 2048, 7, 7), (0, 2, 3), "spans"),
        ("float16", (8191, 16385), (0,), "spans"),
        ("float16", (3, 3510, 9997), (0,), "strided tiles"),
        ("float32", (3, 3510, 9997), (0,), "short columns"),
        ("float16", (2**21, 50), (1,), "dense tiles"),
        ("float32", (8192, 8192), (0,), "packed columns"),
        ("float32", (8192, 8192), (1,), "dense rows"),
        ("float32", (64, 1024, 32, 32), (0, 2, 3), "piecewise rows"),
    ],
)
def test_everyday_layouts_get_the_walk_that_was_measured(dtype, shape, axes, walk):
    plan = plan_for(
        Problem("minmax", dtype, shape, axes), dense_strides(shape, ITEMSIZES[dtype]), DEVICES[-1]
    )
    assert plan.launches[0].variant.walk == walk


@pytest.mark.parametrize(("rows", "fit"), [(2**21, True), (2**22, False)])
def test_tiles_keep_their_results_in_the_cache_only_if_they_fit(rows, fit):
    geometry = simplify(Problem("max", "float16", (rows, 18), (1,)), [((36, 2), 0)])
    tiles, _ = choose(geometry, DEVICES[-1], 8)
    assert tiles.evicts_first == fit


@pytest.mark.parametrize(("stride", "short_run"), [(2**10, 3), (2**31, 0)])
def test_short_results_too_far_apart_for_32_bits_get_another_walk(stride, short_run):
    problem, output = Problem("minmax", "uint8", (2**22, 2, 3), (2,)), ((1, stride + 2**22), 0)
    plan = make_plan(problem, [((6, 3, 1), 0), output, output], DEVICES[-1])
    assert plan.launches[0].variant.short_run == short_run


def test_a_permuted_dense_array_is_read_as_one_run():
    for order in itertools.permutations(range(3)):
        x = np.empty((4, 5, 6), "float32").transpose(order)[::-1]
        geometry = simplify(Problem("minmax", "float32", x.shape, (0, 1, 2)), [(x.strides, 0)])
        assert (geometry.run.size, geometry.run.input, geometry.outer) == (120, 4, ())
