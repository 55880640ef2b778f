"""Gives a reduction of a tensor its gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from rawguard.kernels import composite
from rawguard.kernels.problem import WITH_INDEX, Problem


class Reduction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, problem: Problem, reduce: Callable[..., Any]) -> Any:
        """`reduce` is the caller, which finds gradients turned off when it is called again from here."""
        first, second = reduce(problem.operation, x, problem.axis, problem.keepdims, None, problem.correction)
        context.problem = problem
        context.set_materialize_grads(False)
        if problem.operation in WITH_INDEX:
            context.mark_non_differentiable(second)
            context.save_for_backward(second)
        else:
            context.save_for_backward(x, first, second)
        return first, second

    @staticmethod
    def backward(context: Any, for_first: Any, for_second: Any) -> Any:
        problem = context.problem
        if for_first is None and (for_second is None or problem.operation in WITH_INDEX):
            return None, None, None
        return composite.gradient(problem, context.saved_tensors, (for_first, for_second)), None, None
