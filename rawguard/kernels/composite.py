"""The reductions and their gradients in PyTorch's own operations, which any transform or subclass knows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from rawguard.kernels.problem import WITH_INDEX, Problem


def results(problem: Problem, x: Any) -> tuple[Any, Any]:
    axes, keepdims = problem.axes, problem.keepdims
    if problem.operation in WITH_INDEX:
        find = getattr(torch, problem.operation)
        if len(axes) == 1:
            return tuple(find(x, axes[0], keepdims))
        values, indices = find(x.reshape(-1), 0)
        return values.reshape(problem.result_shape), indices.reshape(problem.result_shape)
    if problem.operation == "minmax":
        return torch.amin(x, axes, keepdims), torch.amax(x, axes, keepdims)
    x = x if x.is_floating_point() else x.double()
    return tuple(getattr(torch, problem.operation)(x, axes, correction=problem.correction, keepdim=keepdims))


def gradient(problem: Problem, saved: Sequence[Any], incoming: Sequence[Any]) -> Any:
    """The input's gradient, which can be differentiated again. One of `incoming` may be None."""
    axes = problem.axes
    aligned = tuple(1 if axis in axes else size for axis, size in enumerate(problem.shape))
    for_first, for_second = (_reshaped(each, aligned) for each in incoming)
    if problem.operation in WITH_INDEX:
        zeros = for_first.new_zeros(problem.shape)
        if len(axes) == 1:
            return zeros.scatter(axes[0], saved[0].reshape(aligned), for_first)
        return zeros.reshape(-1).scatter(0, saved[0].reshape(1), for_first.reshape(1)).reshape(problem.shape)

    x, first, second = saved[0], saved[1].reshape(aligned), saved[2].reshape(aligned)
    real = torch.promote_types(x.dtype, torch.float32)  # 16 bits overflow under a scaled loss
    terms = []
    if problem.operation == "minmax":
        for extreme, weight in ((first, for_first), (second, for_second)):
            if weight is not None:
                ties = x == extreme  # they share the gradient, as in amin
                terms.append(weight.to(real) / ties.sum(axes, keepdim=True) * ties)
    else:
        if for_first is not None:
            slope = for_first.to(real) * 2 / max(problem.count - problem.correction, 0)
            if problem.operation == "std_mean":
                slope = slope / (2 * first.to(real).masked_fill(first == 0, math.inf))
            terms.append(slope * (x - second.to(real)))
        if for_second is not None:
            terms.append(for_second.to(real) / problem.count)
    return sum(terms[1:], terms[0]).to(x.dtype).expand(problem.shape)


def _reshaped(tensor: Any, shape: tuple[int, ...]) -> Any:
    return None if tensor is None else tensor.reshape(shape)
