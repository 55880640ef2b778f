"""Keeps PyTorch's autograd informed: gradients for tracked inputs, and errors where there can be none."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from rawguard.kernels.problem import WITH_INDEX, Problem
from rawguard.runtime.errors import InvalidValueError
from rawguard.runtime.views import View


def is_tracked(tensor: Any) -> bool:
    """Whether reading the tensor's memory behind autograd's back would lose a gradient."""
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        raise InvalidValueError("rawguard.kernels has no forward-mode gradients; use PyTorch's own reduction")
    return tensor.requires_grad and torch.is_grad_enabled()  # type: ignore[no-any-return]


def before_writing(out: Sequence[Any], views: tuple[View, ...]) -> None:
    """Refuses what PyTorch refuses in `out=`, and marks the tensors as changed for graphs that saved them."""
    tensors = [(position, out[position]) for position, view in enumerate(views) if view.library == "torch"]
    for position, tensor in tensors:
        if is_tracked(tensor):
            raise tracked_output(position)
        if tensor.is_neg():
            raise InvalidValueError(f"out[{position}] is a lazily negated view; pass a plain tensor")
    for _, tensor in tensors:
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def reduce(untracked: Callable[..., Any], problem: Problem, x: Any, out: Any) -> Any:
    if out is not None:
        raise tracked_input_with_out()
    return _function().apply(x, untracked, problem)


def tracked_input_with_out() -> InvalidValueError:
    return InvalidValueError(
        "x requires grad, but results written to out= have no gradient. Drop out=, or pass x.detach()"
    )


def tracked_output(position: int) -> InvalidValueError:
    return InvalidValueError(f"out[{position}] requires grad, and writing to it would corrupt its gradient")


@functools.cache
def _function() -> Any:
    torch = sys.modules["torch"]

    class Reduction(torch.autograd.Function):  # type: ignore[name-defined,misc]
        @staticmethod
        def forward(context: Any, x: Any, untracked: Callable[..., Any], problem: Problem) -> Any:
            axes = problem.axes
            axis = None if len(axes) == x.ndim else axes[0] if len(axes) == 1 else axes
            first, second = untracked(problem.operation, x, axis, problem.keepdims, None, problem.correction)
            save(context, problem, x, first, second)
            return first, second

        @staticmethod
        def backward(context: Any, *gradients: Any) -> Any:
            return gradient(context, gradients), None, None

    return Reduction


def save(context: Any, problem: Problem, x: Any, first: Any, second: Any) -> None:
    """Keeps what `gradient` needs in an autograd context."""
    context.problem = problem
    context.set_materialize_grads(False)
    if problem.operation in WITH_INDEX:
        context.mark_non_differentiable(second)
        context.save_for_backward(second)
    else:
        context.save_for_backward(x, first, second)


def gradient(context: Any, gradients: Sequence[Any]) -> Any:
    """The input's gradient, in PyTorch's own operations, so that it can be differentiated again."""
    problem, saved = context.problem, context.saved_tensors
    axes = problem.axes
    aligned = tuple(1 if axis in axes else size for axis, size in enumerate(problem.shape))
    for_first, for_second = (None if each is None else each.reshape(aligned) for each in gradients)
    if problem.operation in WITH_INDEX:
        if for_first is None:
            return None
        zeros = for_first.new_zeros(problem.shape)
        if len(axes) == 1:
            return zeros.scatter(axes[0], saved[0].reshape(aligned), for_first)
        return zeros.reshape(-1).scatter(0, saved[0].reshape(1), for_first.reshape(1)).reshape(problem.shape)

    x, first, second = saved[0], saved[1].reshape(aligned), saved[2].reshape(aligned)
    terms = []
    if problem.operation == "minmax":
        for extreme, incoming in ((first, for_first), (second, for_second)):
            if incoming is not None:
                ties = x == extreme  # they share the gradient, as in amin
                terms.append(incoming / ties.sum(axes, keepdim=True) * ties)
    else:
        if for_first is not None:
            if problem.operation == "std_mean":
                for_first = for_first / (2 * first.masked_fill(first == 0, math.inf))
            terms.append(for_first * (x - second) * 2 / max(problem.count - problem.correction, 0))
        if for_second is not None:
            terms.append((for_second / problem.count).expand(problem.shape))
    return sum(terms[1:], terms[0]) if terms else None
