"""Tells when PyTorch must see a call on tensors, and so cannot be bypassed."""

from __future__ import annotations

import torch
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from rawguard.runtime.unseen_work import is_recorded

PLAIN = (torch.Tensor, torch.nn.Parameter)
# With what tracers put in their place. Any other subclass knows only PyTorch's own operators.
OPERANDS = (*PLAIN, FakeTensor, FunctionalTensor)

_count_modes, _has_function_mode = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
)
_has_transform, _is_tracing = torch._C._are_functorch_transforms_active, torch._C._is_tracing


def is_transformed() -> bool:
    """Whether a transform of `torch.func` or forward-mode autograd is under way."""
    return bool(_has_transform() or forward_ad._current_level >= 0)


def is_intercepted() -> bool:
    """Whether a mode, a tracer or a transform acts on each of PyTorch's operations. Every call asks this."""
    return _count_modes() > 0 or _is_tracing() or is_transformed() or (_has_function_mode() and is_recorded())
