"""Host arrays, through the public functions."""

import array
import random
import subprocess
import sys

import numpy as np
import pytest

from rawguard import kernels
from tests.reductions.cases import DTYPES, OPERATIONS, random_case
from tests.reductions.oracle import assert_agrees, assert_solved, tensor_of


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bfloat16"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_numpy_views_agree_with_pytorch(operation, dtype):
    rng = random.Random(operation + dtype)
    for _ in range(15):
        case = random_case(rng, operation, dtype)
        x, *out = (each.bits.view(each.dtype) for each in (case.x, *case.outputs))
        results = getattr(kernels, operation)(x, out=out, **case.arguments)
        assert results[0] is out[0] and results[1] is out[1]
        assert_solved(case)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_new_results_of_tensors(operation, dtype):
    rng = random.Random(operation + dtype)
    for _ in range(8):
        case = random_case(rng, operation, dtype, 500)
        x = tensor_of(case.x)
        assert_agrees(case.problem, x, getattr(kernels, operation)(x, **case.arguments), str(case))


def test_results_are_named():
    x = np.array([[3, 1, 1], [2, 8, 5]])
    assert kernels.min(x, 1).values.tolist() == [1, 2]
    assert kernels.min(x, 1).indices.tolist() == [1, 0]
    assert kernels.max(x.T).indices == 3
    assert (kernels.minmax(x).min, kernels.minmax(x).max) == (1, 8)
    assert (kernels.var_mean(x[1]).var, kernels.var_mean(x[1]).mean) == (9, 5)
    assert kernels.std_mean(x[1]).std == 3
    assert type(kernels.min(x).values) is np.ndarray


def test_axes_in_any_spelling():
    x = np.arange(24).reshape(2, 3, 4)
    for axis in ((0, 2), [-1, 0], (np.int64(2), -3)):
        assert kernels.minmax(x, axis, keepdims=True).max.tolist() == [[[15], [19], [23]]]
    assert kernels.max(x[0], np.int32(-1)).values.tolist() == [3, 7, 11]
    assert kernels.min(np.array(7.0), 0) == (7, 0)


def test_other_host_arrays():
    values, index = kernels.max(array.array("h", [4, 9, -2]))
    assert (values.dtype, values, index) == (np.int16, 9, 1)
    assert kernels.minmax(np.float32(2)) == (2, 2)


def test_no_results():
    assert [each.shape for each in kernels.var_mean(np.empty((0, 5)), 1)] == [(0,), (0,)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variance_is_stable(dtype):
    x = (1e6 + np.random.default_rng(0).standard_normal(10_000)).astype(dtype)
    assert kernels.var_mean(x).var == pytest.approx(
        (x.astype("float64") - 1e6).var(ddof=1), 10 * float(np.finfo(dtype).eps)
    )
    assert kernels.var_mean(np.full(1000, 0.1, dtype)) == (0, np.dtype(dtype).type(0.1))


def test_needs_neither_cupy_nor_pytorch_and_names_the_extra():
    script = """
import sys, types
sys.modules.update(cupy=None, torch=None)
import numpy
from rawguard import kernels, runtime
assert kernels.max(numpy.arange(5)) == (4, 4)
interface = {"shape": (4,), "typestr": "<f4", "data": (4096, False), "version": 3}
try:
    kernels.min(types.SimpleNamespace(__cuda_array_interface__=interface, __dlpack_device__=lambda: (2, 0)))
except runtime.CudaUnavailableError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "rawguard[cuda12]" in done.stdout, done.stderr
