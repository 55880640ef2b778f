"""Reduces a PyTorch tensor: directly if PyTorch has no need to see the call, and else through an operator."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad

from rawguard.kernels import reducers
from rawguard.kernels.autograd import Reduction
from rawguard.kernels.problem import pose
from rawguard.runtime.unseen_work import is_recorded
from rawguard.runtime.views import describe

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_count_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active


def reduce(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    given = (x, *out) if out else (x,)
    if all(isinstance(each, torch.Tensor) for each in given) and (
        is_intercepted() or any(type(each) not in _PLAIN or each.is_meta for each in given)
    ):
        from rawguard.kernels import operators

        return operators.reduce_subclass(operation, x, axis, keepdims, out, correction)
    if out is None and x.requires_grad and torch.is_grad_enabled():
        view = describe(x, "x")
        return Reduction.apply(x, pose(operation, view.dtype, view.shape, axis, keepdims, correction), reduce)
    return reducers.reduce(operation, x, axis, keepdims, out, correction)


def is_intercepted() -> bool:
    """Whether a mode, a tracer, a transform or forward-mode autograd acts on each of PyTorch's operations."""
    return bool(_count_modes() or _is_transformed() or forward_ad._current_level >= 0 or is_recorded())
