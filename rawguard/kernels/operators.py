"""Registers the reductions as PyTorch operators, which stand for them in compiled and exported graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rawguard.kernels import autograd
from rawguard.kernels.problem import WITH_INDEX, Problem, pose
from rawguard.kernels.reducers import reduce
from rawguard.kernels.signatures import MinAndMax, StdAndMean, ValuesAndIndices, VarAndMean

_ARGUMENTS = "Tensor x, str operation, int[]? axes, bool keepdims, float correction"


def traced(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    """Puts one reduction into the graph that is being traced."""
    axes = None if axis is None else list(axis) if isinstance(axis, tuple) else [axis]
    if out is None:
        return torch.ops.rawguard.reduce(x, operation, axes, keepdims, float(correction))
    if torch.is_grad_enabled():
        if x.requires_grad:
            raise autograd.tracked_input_with_out()
        for position in (0, 1):
            if out[position].requires_grad:
                raise autograd.tracked_output(position)
    torch.ops.rawguard.reduce_into(x.detach(), operation, axes, keepdims, float(correction), out[0], out[1])
    return out


def _axis(operation: str, axes: Sequence[int] | None) -> int | tuple[int, ...] | None:
    return None if axes is None else axes[0] if operation in WITH_INDEX else tuple(axes)


def _problem(
    x: Any, operation: str, axes: Sequence[int] | None, keepdims: bool, correction: float
) -> Problem:
    dtype = str(x.dtype).removeprefix("torch.")
    return pose(operation, dtype, tuple(x.shape), _axis(operation, axes), keepdims, correction)


def _run(
    x: Any, operation: str, axes: Sequence[int] | None, keepdims: bool, correction: float, *out: Any
) -> Any:
    results = reduce(operation, x, _axis(operation, axes), keepdims, out or None, correction)
    return None if out else tuple(results)


def _empty_results(x: Any, *arguments: Any) -> Any:
    problem = _problem(x, *arguments)
    dtypes = (getattr(torch, dtype) for dtype in problem.result_dtypes)
    return tuple(x.new_empty(problem.result_shape, dtype=dtype) for dtype in dtypes)


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:  # PyTorch passes these by name
    autograd.save(ctx, _problem(*inputs), inputs[0], *output)


def _backward(context: Any, *gradients: Any) -> Any:
    return autograd.gradient(context, gradients), None, None, None, None


torch.library.define("rawguard::reduce", f"({_ARGUMENTS}) -> (Tensor, Tensor)")
torch.library.impl("rawguard::reduce", "default", _run)
torch.library.register_fake("rawguard::reduce", _empty_results)
torch.library.register_autograd("rawguard::reduce", _backward, setup_context=_save)

torch.library.define("rawguard::reduce_into", f"({_ARGUMENTS}, Tensor(a!) first, Tensor(b!) second) -> ()")
torch.library.impl("rawguard::reduce_into", "default", _run)
torch.library.register_fake("rawguard::reduce_into", lambda *_: None)

# A saved program can return only the named tuples that have a name here.
if _register := getattr(torch.utils._pytree, "_register_namedtuple", None):
    for _results in (ValuesAndIndices, MinAndMax, VarAndMean, StdAndMean):
        _register(_results, serialized_type_name=f"rawguard.kernels.{_results.__name__}")
