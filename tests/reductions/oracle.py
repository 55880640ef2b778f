"""PyTorch's answers."""

import pytest
import torch

from rawguard.kernels.problem import ITEMSIZES, MOMENTS, WITH_INDEX
from tests.reductions.cases import GUARD

TOLERANCES = {"float16": 1.5e-3, "bfloat16": 1e-2, "float32": 1e-5, "float64": 1e-12}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def pytorchs(operation, x, axis, keepdims=False):
    if operation == "minmax":
        return x.amin(axis, keepdims), x.amax(axis, keepdims)
    if operation in WITH_INDEX:
        return getattr(x.flatten(), operation)(0) if axis is None else getattr(x, operation)(axis, keepdims)
    return getattr(torch, operation)(x, axis, keepdim=keepdims)


def tensor_of(array):
    return torch.from_numpy(array.bits.copy()).view(getattr(torch, array.dtype))


def assert_solved(case):
    """The outputs hold PyTorch's answer, and every other byte around them is as it was."""
    assert_agrees(case.problem, tensor_of(case.x), list(map(tensor_of, case.outputs)), str(case))
    for output in case.outputs:
        output.bits[...] = int.from_bytes(bytes([GUARD]) * ITEMSIZES[output.dtype])
        assert (output.memory == GUARD).all(), f"wrote outside an output: {case}"


def assert_agrees(problem, x, results, label=""):
    expected = expected_results(problem, x)
    for got, wanted, dtype in zip(results, expected, problem.result_dtypes, strict=True):
        assert (got.dtype, tuple(got.shape)) == (getattr(torch, dtype), problem.result_shape), label
        wanted = wanted.reshape(got.shape)
        if problem.operation in MOMENTS:
            finite = x.double().nan_to_num(0, 0, 0)
            rtol = TOLERANCES[dtype]
            atol = max(float(finite.abs().max()), 1) * min(rtol, 1e-6)
            got, wanted = got.double(), wanted.to(got.dtype).double()
        else:
            got, wanted, rtol, atol = ordered(got), wanted, 0, 0
            if problem.operation in WITH_INDEX:  # a zero has the sign of the one that the index names
                assert torch.equal(got.signbit()[got == 0], wanted.signbit()[got == 0]), label
        torch.testing.assert_close(
            got, wanted, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{m}\n{label}"
        )


def ordered(x):
    """The same order in a dtype that PyTorch can reduce."""
    if x.dtype == torch.uint64:
        return x.view(torch.int64) ^ -(2**63)
    return x.long() if x.dtype in (torch.uint16, torch.uint32) else x


def from_the_first(rows):
    """Each element less the first of its row. A double would round a 64-bit integer, but holds each half."""
    if rows.dtype not in (torch.int64, torch.uint64):
        return rows.double() - rows[:, :1].double()
    high, low = ordered(rows) >> 32, ordered(rows) & 2**32 - 1
    return (high - high[:, :1]).double() * 2**32 + (low - low[:, :1])


def expected_results(problem, x):
    kept = [axis for axis in range(x.ndim) if axis not in problem.axes]
    rows = x.permute((*kept, *problem.axes)).reshape(-1, problem.count)
    if problem.operation in WITH_INDEX:
        return tuple(getattr(ordered(rows), problem.operation)(1))
    if problem.operation == "minmax":
        return ordered(rows).amin(1), ordered(rows).amax(1)
    mean, deviations = rows.double().mean(1), from_the_first(rows)
    variance = (deviations - deviations.mean(1, True)).square().sum(1) / max(
        problem.count - problem.correction, 0
    )
    return variance.sqrt() if problem.operation == "std_mean" else variance, mean
