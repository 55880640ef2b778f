"""Host arrays, through the public functions."""

import array
import random
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from rawguard import kernels
from rawguard.kernels import host
from rawguard.runtime import InvalidTypeError, InvalidValueError
from tests.reductions.cases import DTYPES, OPERATIONS, random_case
from tests.reductions.oracle import assert_agrees, assert_solved, tensor_of


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bfloat16"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_numpy_views_agree_with_pytorch(operation, dtype, monkeypatch):
    rng = random.Random(operation + dtype)
    for _ in range(15):
        monkeypatch.setattr(host, "BLOCK", rng.choice((30, 500, 10_000)))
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


@pytest.mark.parametrize("operation", OPERATIONS)
def test_pytorchs_names_for_the_arguments(operation):
    function, x = getattr(kernels, operation), np.arange(24.0).reshape(2, 3, 4)
    assert np.array_equal(function(x, dim=1, keepdim=True), function(x, 1, keepdims=True))
    assert function(x, dim=0, keepdim=False)[0].shape == (3, 4)
    assert function(x, dim=-1, keepdims=True)[0].shape == (2, 3, 1)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_no_view_is_copied(operation, axis):
    dense = np.random.default_rng(0).random((2000, 4000), "float32")
    for x in (dense, dense.T, dense[::-1, 1:], np.broadcast_to(dense[0], (20_000, 4000))):
        tracemalloc.start()
        getattr(kernels, operation)(x, axis)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < dense.nbytes / 8


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="NumPy 1 has 32 dimensions")
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("axis", [0, 63, None])
def test_64_dimensions(operation, axis):
    function, x = getattr(kernels, operation), np.array([[3.0, 1, 4], [2, 7, 0]])
    results = function(x.reshape(2, *[1] * 62, 3), axis)
    for got, wanted in zip(results, function(x, axis and 1), strict=True):
        assert got.ndim == (0 if axis is None else 63) and np.array_equal(got.squeeze(), wanted)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int64", [1_700_000_000_000_000_000 + i for i in range(3)]),
        ("int64", [-(2**63), 5 - 2**63, 7 - 2**63]),
        ("int64", [-(2**63), 2**63 - 1, 0]),
        ("uint64", [2**64 - 1, 2**64 - 4, 2**64 - 2]),
    ],
)
def test_the_variance_of_integers_too_large_for_a_double(dtype, values):
    mean = Fraction(sum(values), 3)
    variance = sum((value - mean) ** 2 for value in values) / 2
    results = kernels.var_mean(np.array(values, dtype))
    assert results.var == pytest.approx(float(variance), rel=1e-14)
    assert results.mean == pytest.approx(float(mean), abs=2**11)


def test_other_host_arrays():
    values, index = kernels.max(array.array("h", [4, 9, -2]))
    assert (values.dtype, values, index) == (np.int16, 9, 1)
    assert kernels.minmax(np.float32(2)) == (2, 2)


def test_jax_on_the_host():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.array([[3.0, 1], [2, 8]]), jax.devices("cpu")[0])
    assert isinstance(kernels.max(x, 1).values, jax.Array) and kernels.max(x, 1).indices.tolist() == [0, 1]
    with pytest.raises(InvalidValueError, match="read-only"):
        kernels.minmax(x, 0, out=(x[0] + 1, x[1] + 1))
    with pytest.raises(InvalidTypeError, match="outside the trace"):
        jax.jit(kernels.max)(x)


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
