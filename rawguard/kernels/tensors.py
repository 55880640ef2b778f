"""Reduces a PyTorch tensor: directly if PyTorch has no need to see the call, and else through an operator."""

from __future__ import annotations

from typing import Any

import torch

from rawguard.kernels import reducers
from rawguard.kernels.autograd import Reduction
from rawguard.kernels.interception import PLAIN, is_intercepted
from rawguard.kernels.problem import pose
from rawguard.kernels.shortcut import reduce_on_current_device
from rawguard.runtime.views import describe


def reduce(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    is_plain = type(x) in PLAIN and not is_intercepted()
    is_cuda = is_plain and x.is_cuda
    if not is_plain or (not is_cuda and x.is_meta) or (out and not _are_plain(out)):
        if all(isinstance(each, torch.Tensor) for each in out or ()):
            from rawguard.kernels import operators

            return operators.reduce_subclass(operation, x, axis, keepdims, out, correction)
    elif out is None:
        if x.requires_grad and torch.is_grad_enabled():
            view = describe(x, "x")
            problem = pose(operation, view.dtype, view.shape, axis, keepdims, correction)
            return Reduction.apply(x, problem, reduce)
        if is_cuda and (results := reduce_on_current_device(operation, x, axis, keepdims, correction)):
            return results
    return reducers.reduce(operation, x, axis, keepdims, out, correction)


def _are_plain(out: Any) -> bool:
    return type(out[0]) in PLAIN and type(out[1]) in PLAIN and not (out[0].is_meta or out[1].is_meta)
