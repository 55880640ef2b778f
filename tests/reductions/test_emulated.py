"""The kernels and their plans together, on the CPU."""

import random

import numpy as np
import pytest
import torch

from rawguard.kernels.geometry import simplify
from rawguard.kernels.plan import make_plan, plan_with
from rawguard.kernels.problem import Problem, with_ties
from rawguard.kernels.spans import lay_out_spans
from rawguard.kernels.tuning import Device
from tests.reductions.cases import DTYPES, OPERATIONS, random_case
from tests.reductions.oracle import TOLERANCES, assert_solved, tensor_of
from tests.reductions.walks import FAMILIES, random_choice

pytestmark = pytest.mark.slow


def placements(case):
    return [(array.strides, array.address % 16) for array in (case.x, *case.outputs)]


def run_and_check(emulator, case, plan):
    readable = [case.x.memory.ctypes.data + end for end in case.x.allocation]
    emulator.run(plan, *(array.address for array in (case.x, *case.outputs)), readable=readable)
    assert_solved(case)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_walk_gives_the_right_answer(emulator, dtype, family):
    rng = random.Random(dtype + family)
    for operation in OPERATIONS * 16:
        choice = None
        while not choice:
            case = random_case(rng, operation, dtype)
            geometry = simplify(case.problem, placements(case))
            choice = random_choice(rng, geometry, [family])
        run_and_check(emulator, case, plan_with(case.problem, geometry, *choice))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_any_walk_counts_the_ties(emulator, dtype, family):
    rng = random.Random(dtype + family)
    for _ in range(25):
        choice = None
        while not choice:
            case = random_case(rng, "minmax", dtype)
            problem = Problem(
                with_ties(case.problem), dtype, case.problem.shape, case.problem.axes, keepdims=True
            )
            geometry = simplify(problem, placements(case)[:1])
            choice = min(case.x.strides, default=0) >= 0 and random_choice(rng, geometry, [family])
        x = tensor_of(case.x)
        low, high = x.new_empty(problem.result_shape), x.new_empty(problem.result_shape)
        ties = torch.empty(*problem.result_shape, 2, dtype=getattr(torch, problem.ties_dtype))
        plan = plan_with(problem, geometry, *choice)
        emulator.run(plan, case.x.address, low.data_ptr(), high.data_ptr(), ties=ties.data_ptr())
        for got, counts, find in zip((low, high), ties.unbind(-1), (torch.amin, torch.amax), strict=True):
            torch.testing.assert_close(got, find(x, problem.axes, True), rtol=0, atol=0, equal_nan=True)
            assert torch.equal(counts.long(), (x == got).sum(problem.axes, True)), str(case)


@pytest.mark.parametrize("device", [Device(1, 1024, False), Device(16, 1536, False), Device(132, 2048, True)])
def test_the_chosen_tiling_gives_the_right_answer(emulator, device):
    rng = random.Random(device.processors)
    for _ in range(150):
        case = random_case(rng, elements=rng.choice((1000, 60_000)))
        run_and_check(emulator, case, make_plan(case.problem, placements(case), device))


def test_blocks_that_share_results_do_not_race_to_write_other_bits(emulator):
    """The last block starts early, and reads its last rows in another way than its neighbour."""
    x = np.random.default_rng(0).standard_normal((64, 1001), "float32")
    problem = Problem("var_mean", "float32", x.shape, (0,))
    geometry = simplify(problem, [(x.strides, x.ctypes.data % 16)])
    out = np.empty((2, 1001), "float32")
    plan = plan_with(problem, geometry, lay_out_spans(geometry, 128, 32))
    emulator.run(plan, x.ctypes.data, out[0].ctypes.data, out[1].ctypes.data)
    np.testing.assert_allclose(out, [x.var(0), x.mean(0)], atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "view", "axes"),
    [
        ((3, 30_011), np.s_[:, ::-1], (0,)),
        ((70, 2, 511), np.s_[:, :, 1:], (1,)),
        ((30, 20, 13, 3, 11), np.s_[::-1, 1:, 1:], (3,)),
        ((3, 1500, 19), np.s_[..., 1:17], (0, 2)),
        ((3, 1500, 19), np.s_[..., 1:12], (0, 2)),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_threads_take_short_results_in_turn(emulator, shape, view, axes, order):
    x = np.random.default_rng(0).integers(-30_000, 30_000, shape, "int16")[view]
    problem = Problem("minmax", "int16", x.shape, axes)
    memory = np.zeros((2, 5 + np.prod(problem.result_shape)), "int16")
    out = [row[5:].reshape(problem.result_shape, order=order) for row in memory]
    places = [(each.strides, each.ctypes.data % 16) for each in (x, *out)]
    plan = make_plan(problem, places, Device(1, 1024, False))
    assert plan.launches[0].variant.short_run == problem.count
    emulator.run(plan, *(each.ctypes.data for each in (x, *out)))
    assert np.array_equal(out, [x.min(axes), x.max(axes)]) and not memory[:, :5].any()


def reduce_emulated(emulator, operation, x, axis):
    problem = Problem(operation, x.dtype.name, x.shape, (axis,), correction=1)
    arrays = [x, *(np.empty(problem.result_shape, dtype) for dtype in problem.result_dtypes)]
    places = [(x.strides, x.ctypes.data % 16)]
    emulator.run(make_plan(problem, places, Device(1, 1024, False)), *(each.ctypes.data for each in arrays))
    return arrays[1:]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "axis"), [((300_000,), 0), ((3000, 16), 0), ((16, 3001), 1), ((50, 3), 1)])
@pytest.mark.parametrize("outlier", [0, 1e4])
def test_variance_is_stable(emulator, dtype, shape, axis, outlier):
    spread = np.random.default_rng(0).standard_normal(shape)
    np.moveaxis(spread, axis, 0)[0] += outlier
    x, epsilon = (1e6 + spread).astype(dtype), np.finfo(dtype).eps
    variance, mean = reduce_emulated(emulator, "var_mean", x, axis)
    exact = x.astype(np.longdouble) - 1e6
    np.testing.assert_allclose(variance, exact.var(axis, ddof=1), rtol=30 * epsilon)
    np.testing.assert_allclose(mean, exact.mean(axis) + 1e6, rtol=epsilon)


@pytest.mark.parametrize("length", [3, 4, 6, 8, 12, 16, 32, 127])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_variance_of_a_few_floats_leaves_pytorch_half_of_its_tolerance(emulator, length, axis):
    x = np.random.default_rng(0).uniform(0, 200, (length, 1 + 120_000 // length)).astype("float32")
    x[0] += 600  # the first pivot is then far from the mean
    variance, _ = reduce_emulated(emulator, "var_mean", x.T.copy() if axis else x, axis)
    np.testing.assert_allclose(variance, x.var(0, "float64", ddof=1), rtol=1.3e-6 / 2)


@pytest.mark.parametrize("value", [0.1, -3e38, 1e-42])
@pytest.mark.parametrize("axis", [0, 1])
def test_equal_elements_have_no_variance(emulator, value, axis):
    variance, mean = reduce_emulated(emulator, "var_mean", np.full((100, 301), value, "float32"), axis)
    assert not variance.any() and (mean == np.float32(value)).all()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("shape", [(3, 1), (3, 5000), (5000, 3)])
def test_the_variance_of_integers_too_large_for_a_double(emulator, dtype, shape):
    spread = np.random.default_rng(0).integers(0, 9, shape, dtype)
    variance, _ = reduce_emulated(emulator, "var_mean", spread + 1_700_000_000_000_000_001, 0)
    np.testing.assert_allclose(variance, spread.var(0, ddof=1), rtol=1e-9)


def test_a_variance_that_overflows_is_infinite(emulator):
    x = np.random.default_rng(0).normal(0, 1e30, 5000).astype("float32")
    variance, mean = reduce_emulated(emulator, "var_mean", x, 0)
    assert variance == np.inf and mean == pytest.approx(x.mean(dtype="float64"), abs=1e24)
