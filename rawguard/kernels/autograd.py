"""Gives a reduction of a tensor its gradient: in one launch on a GPU, and else in PyTorch's operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from rawguard.kernels import backward, composite
from rawguard.kernels.interception import OPERANDS, PLAIN, is_intercepted, is_transformed
from rawguard.kernels.problem import WITH_INDEX, Problem, with_ties


class Reduction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, problem: Problem, reduce: Callable[..., Any]) -> Any:
        """`reduce` is the caller, which finds gradients turned off when it is called again from here."""
        is_counted = problem.operation == "minmax" and x.is_cuda
        operation = with_ties(problem) if is_counted else problem.operation
        results = reduce(operation, x, problem.axis, problem.keepdims, None, problem.correction)
        context.problem, context.operation, context.strides = problem, operation, x.stride()
        context.set_materialize_grads(False)
        if operation in WITH_INDEX:
            context.mark_non_differentiable(results[1])
            context.save_for_backward(results[1])
        else:
            context.save_for_backward(x, *results)
        return results[0], results[1]

    @staticmethod
    def backward(context: Any, *incoming: Any) -> Any:
        return _gradient(context, incoming), None, None


def _gradient(context: Any, incoming: Sequence[Any]) -> Any:
    problem, saved = context.problem, context.saved_tensors
    if problem.operation in WITH_INDEX:
        incoming = incoming[0], None
    given = [each for each in incoming if each is not None]
    if not given:
        return None
    is_of_mean = incoming[0] is None and problem.operation != "minmax"  # it is only expanded
    # A hook may hand back another tensor than the one that was saved.
    is_intact = len(saved) == 1 or (
        saved[0].shape == problem.shape and {each.dtype for each in saved[:3]} == {given[0].dtype}
    )
    can_launch = is_intact and all(map(_is_operand, (*saved, *given)))
    if is_of_mean or torch.is_grad_enabled() or is_transformed() or not can_launch:
        return composite.gradient(problem, saved, incoming)
    order = _gradient_order(problem, context.strides)
    arguments = (context.operation, problem.shape, problem.axes, float(problem.correction), order, saved)
    if torch.compiler.is_compiling() or is_intercepted() or any(type(each) not in PLAIN for each in saved):
        from rawguard.kernels import gradient_operator

        return gradient_operator.gradient(*arguments, *incoming)
    return backward.gradient(*arguments, *incoming)


def _is_operand(tensor: Any) -> bool:
    """Whether it is a dense CUDA tensor, or stands for one. A batch of gradients has no storage."""
    return bool(
        type(tensor) in OPERANDS
        and tensor.is_cuda
        and tensor.layout == torch.strided
        and torch._C._has_storage(tensor)
        and not tensor._is_zerotensor()
    )


def _gradient_order(problem: Problem, strides: Sequence[int]) -> list[int]:
    """The gradient's axes, fastest first. They lie as the input's do, or autograd would copy it."""
    order = list(reversed(range(len(strides))))
    if problem.operation in WITH_INDEX and len(problem.axes) > 1:  # as the index counts
        return order
    return sorted(order, key=lambda axis: (strides[axis] == 0, strides[axis]))
