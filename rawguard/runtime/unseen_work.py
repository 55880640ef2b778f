"""PyTorch does not see a kernel that is launched on a tensor's address. Autograd and tracers need to know."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any


def is_recorded() -> bool:
    """Whether a tracer is building a graph from the operations that PyTorch sees."""
    core = sys.modules["torch"]._C
    if core._is_tracing():
        return True
    if not (core._len_torch_dispatch_stack() or core._is_torch_function_mode_enabled()):
        return False
    is_before_dispatch = core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
    return is_before_dispatch or core._get_dispatch_mode(core._TorchDispatchModeKey.PROXY) is not None


def would_lose_gradient(written: Any) -> bool:
    """Whether gradients would flow back through this tensor as if it had kept its values."""
    return written.grad_fn is not None and sys.modules["torch"].is_grad_enabled()


def mark_written(tensors: Iterable[Any]) -> None:
    """Makes a backward pass that saved the old values of these tensors raise, as after any write."""
    for tensor in tensors:
        sys.modules["torch"].autograd.graph.increment_version(tensor)
