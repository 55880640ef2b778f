"""Bad calls get an error that names the cause, and write nothing."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rawguard import kernels
from rawguard.runtime import InvalidTypeError, InvalidValueError, OverlapError

X = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kernels.min([1, 2]), InvalidTypeError, "x is of type list"),
        (lambda: kernels.min(X.astype("complex64")), InvalidTypeError, "dtype complex64"),
        (lambda: kernels.min(X.astype(">f4")), InvalidTypeError, "dtype >f4"),
        (lambda: kernels.min(torch.empty(3, device="meta"), 1), InvalidValueError, "out of range"),
        (lambda: kernels.min(torch.eye(3).to_sparse()), InvalidTypeError, "sparse"),
        (lambda: kernels.min(X, 2), InvalidValueError, r"axis 2 is out of range for x of shape \(3, 4\)"),
        (lambda: kernels.minmax(X, (0, -3)), InvalidValueError, "axis -3 is out of range"),
        (lambda: kernels.minmax(X, (1, -1)), InvalidValueError, "twice"),
        (lambda: kernels.minmax(X, ()), InvalidValueError, "empty tuple"),
        (lambda: kernels.max(X, (0, 1)), InvalidTypeError, "one axis or None"),
        (lambda: (kernels.min(X, 1), kernels.min(X, 1.0)), InvalidTypeError, "not float"),
        (lambda: (kernels.min(X, 1), kernels.min(X, True)), InvalidTypeError, "not bool"),
        (lambda: kernels.min(X, 0, dim=0), InvalidTypeError, "both axis and dim"),
        (lambda: kernels.min(X, keepdims=True, keepdim=False), InvalidTypeError, "keepdim=False"),
        (lambda: kernels.max(X, dim=(0, 1)), InvalidTypeError, "one axis or None"),
        (lambda: kernels.min(X, X), InvalidTypeError, "not ndarray"),
        (lambda: kernels.min(X[:, :0], 1), InvalidValueError, "axis 1 of x is empty"),
        (lambda: kernels.var_mean(X[:0]), InvalidValueError, "axis 0 of x is empty"),
        (lambda: kernels.var_mean(X, correction="1"), InvalidTypeError, "correction must be a number"),
        (lambda: kernels.std_mean(X, correction=float("nan")), InvalidValueError, "finite"),
        (lambda: kernels.min(X, 0, out=np.empty((2, 4))), InvalidTypeError, "pair"),
        (
            lambda: kernels.min(X, 0, out=(X[0].copy(), None)),
            InvalidTypeError,
            r"out\[1\] is of type NoneType",
        ),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def exported(name, array, mask):
    interface = {name: array.__array_interface__ | {"mask": mask}}
    return SimpleNamespace(**interface, __dlpack_device__=lambda: (2, 0))


@pytest.mark.filterwarnings("ignore:.*prototype stage")
@pytest.mark.parametrize(
    "masked",
    [
        lambda array: np.ma.masked_less(array, 2),
        lambda array: exported("__array_interface__", array, array >= 2),
        lambda array: exported("__cuda_array_interface__", array, array >= 2),
        lambda array: torch.masked.masked_tensor(torch.tensor(array), torch.tensor(array >= 2)),
    ],
)
def test_a_masked_array_is_refused(masked):
    plain, row = exported("__array_interface__", X, None), X[0].copy()
    assert kernels.minmax(plain, 0).min.tolist() == [0, 1, 2, 3]  # must not vouch for the next call
    with pytest.raises(InvalidTypeError, match=r"x is a [Mm]asked"):
        kernels.minmax(masked(X), 0)
    with pytest.raises(InvalidTypeError, match=r"out.* a [Mm]asked"):
        kernels.minmax(X, 0, out=(row, masked(X[1].copy())))


def on_a_gpu(shape):
    interface = {"shape": shape, "typestr": "<i8", "data": (4096, False), "version": 3}
    return SimpleNamespace(__cuda_array_interface__=interface, __dlpack_device__=lambda: (2, 1))


@pytest.mark.parametrize(
    ("indices", "error", "words"),
    [
        (np.empty(4, "int32"), InvalidTypeError, r"out\[1\] has dtype int32, but min of float32 gives int64"),
        (np.empty((1, 4), "int64"), InvalidValueError, r"shape \(1, 4\), but the result has shape \(4,\)"),
        (np.frombuffer(bytes(32), "int64"), InvalidValueError, r"out\[1\] is read-only"),
        (on_a_gpu((4,)), InvalidValueError, r"out\[1\] is on CUDA device 1, but x is on the host"),
        (torch.empty(1, dtype=torch.int64).expand(4), OverlapError, r"out\[1\] overlaps itself"),
    ],
)
def test_a_bad_second_output_leaves_the_first_unwritten(indices, error, words):
    kernels.min(X, 0, out=(np.empty(4, "float32"), np.empty(4, "int64")))  # must not vouch for the next call
    values = np.full(4, -1, "float32")
    with pytest.raises(error, match=words):
        kernels.min(X, 0, out=(values, indices))
    assert values.tolist() == [-1] * 4


def test_overlap_is_exact_and_checked_on_every_call():
    memory = np.arange(40, dtype="float32").reshape(5, 8)
    x, spare = memory[:3, ::2], memory[:, 1::2]
    kernels.minmax(x, 0, out=(spare[0], spare[1]))  # between the input's elements
    assert spare[:2].tolist() == [[0, 2, 4, 6], [16, 18, 20, 22]]
    kernels.minmax(x, 0, out=(memory[3, ::2], memory[4, ::2]))
    before = memory.copy()
    with pytest.raises(OverlapError, match=r"out\[0\].* out\[1\]"):
        kernels.minmax(x, 0, out=(spare[0], spare[0]))
    with pytest.raises(OverlapError, match=r"out\[1\] overlaps x") as caught:
        kernels.minmax(x, 0, out=(memory[3, ::2], x[2]))
    column, (row, same_column) = caught.value.witness
    assert (row, (same_column,)) == (2, column)
    assert np.array_equal(memory, before)
