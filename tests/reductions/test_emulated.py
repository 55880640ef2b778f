"""The kernels and their plans together, on the CPU."""

import dataclasses
import random
import shutil

import numpy as np
import pytest

from rawguard.kernels.geometry import Placement, simplify
from rawguard.kernels.plan import make_plan, plan_with
from rawguard.kernels.problem import Problem
from rawguard.kernels.spans import lay_out_spans
from rawguard.kernels.tiles import TileShape, lay_out
from rawguard.kernels.tuning import Device, Tiling, possible_walks
from tests.reductions.cases import DTYPES, OPERATIONS, random_case
from tests.reductions.emulator import Emulator
from tests.reductions.oracle import assert_solved

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    return Emulator(tmp_path_factory.mktemp("emulator"))


def placements(case):
    return [Placement(array.strides, array.address % 16) for array in (case.x, *case.outputs)]


def run_and_check(emulator, case, plan):
    readable = [case.x.memory.ctypes.data + end for end in case.x.allocation]
    emulator.run(plan, *(array.address for array in (case.x, *case.outputs)), readable=readable)
    assert_solved(case)


def random_tiling(rng, geometry):
    walks = possible_walks(geometry)
    walk = walks[-1] if rng.random() < 0.4 else rng.choice(walks)
    bits = rng.choice((5, 5, 6, 7, 10 if geometry.results < 20 else 6))
    team_bits = rng.randint(0, bits if geometry.results < 300 else 2)
    if walk.endswith("rows") and team_bits > 5:
        bits = team_bits
    outer_bits = rng.randint(0, team_bits) if geometry.outer else 0
    splits = [rng.choice((1, 1, 1, 2, 3, 37 if geometry.results < 4 else 1)), rng.choice((1, 1, 2))]
    return Tiling(walk, 2 ** (bits - team_bits), 2 ** (team_bits - outer_bits), 2**outer_bits, *splits)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_any_tiling_gives_the_right_answer(emulator, operation, dtype):
    rng = random.Random(operation + dtype)
    for _ in range(25):
        case = random_case(rng, operation, dtype)
        geometry = simplify(case.problem, *placements(case))
        run_and_check(
            emulator,
            case,
            plan_with(case.problem, geometry, random_tiling(rng, geometry), rng.random() < 0.2),
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_tiles_of_any_shape_give_the_right_answer(emulator, operation, dtype):
    rng, tested = random.Random(operation + dtype), 0
    while tested < 25:
        case = random_case(rng, operation, dtype)
        geometry = simplify(case.problem, *placements(case))
        shape = TileShape(
            rng.choice((32, 64, 100)),
            *(round(2 ** rng.uniform(*powers)) for powers in ((7, 13), (0, 10), (0, 4))),
            rng.choice((1, 8)),
            rng.random() < 0.5,
            rng.random() < 0.5,
        )
        if tiles := lay_out(geometry, shape):
            plan = plan_with(case.problem, geometry, tiles, rng.random() < 0.2)
            if plan.launches[0].shared_bytes <= 48 * 1024:
                run_and_check(emulator, case, plan)
                tested += 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_spans_of_any_shape_give_the_right_answer(emulator, operation, dtype):
    rng, tested = random.Random(operation + dtype), 0
    while tested < 25:
        case = random_case(rng, operation, dtype)
        geometry = simplify(case.problem, *placements(case))
        if spans := lay_out_spans(geometry, rng.choice((32, 64, 100)), rng.choice((2, 8, 25))):
            spans = dataclasses.replace(spans, splits=rng.choice((1, 1, 3)))
            run_and_check(emulator, case, plan_with(case.problem, geometry, spans))
            tested += 1


@pytest.mark.parametrize("device", [Device(1, 1024, False), Device(16, 1536, False), Device(132, 2048, True)])
def test_the_chosen_tiling_gives_the_right_answer(emulator, device):
    rng = random.Random(device.processors)
    for _ in range(150):
        case = random_case(rng, elements=rng.choice((1000, 60_000)))
        run_and_check(emulator, case, make_plan(case.problem, *placements(case), device))


def reduce_emulated(emulator, operation, x, axis):
    problem = Problem(operation, x.dtype.name, x.shape, (axis,), correction=1)
    arrays = [x, *(np.empty(problem.result_shape, dtype) for dtype in problem.result_dtypes)]
    places = (Placement(each.strides, each.ctypes.data % 16) for each in arrays)
    emulator.run(make_plan(problem, *places, Device(1, 1024, False)), *(each.ctypes.data for each in arrays))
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


@pytest.mark.parametrize("value", [0.1, -3e38, 1e-42])
@pytest.mark.parametrize("axis", [0, 1])
def test_equal_elements_have_no_variance(emulator, value, axis):
    variance, mean = reduce_emulated(emulator, "var_mean", np.full((100, 301), value, "float32"), axis)
    assert not variance.any() and (mean == np.float32(value)).all()


def test_a_variance_that_overflows_is_infinite(emulator):
    x = np.random.default_rng(0).normal(0, 1e30, 5000).astype("float32")
    variance, mean = reduce_emulated(emulator, "var_mean", x, 0)
    assert variance == np.inf and mean == pytest.approx(x.mean(dtype="float64"), abs=1e24)
