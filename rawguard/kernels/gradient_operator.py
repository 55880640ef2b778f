"""Registers the backward pass as a PyTorch operator, for when a tracer must see it."""

from __future__ import annotations

from typing import Any

import torch

from rawguard.kernels import backward


def _empty_gradient(
    operation: str, shape: Any, axes: Any, correction: float, order: Any, saved: Any, *incoming: Any
) -> Any:
    return backward.empty_gradient(shape, order, *incoming)


_library = torch.library.Library("rawguard", "FRAGMENT")
_library.define(
    "gradient(str operation, SymInt[] shape, int[] axes, float correction, int[] order, Tensor[] saved, "
    "Tensor? for_first, Tensor? for_second) -> Tensor"
)
_library.impl("gradient", backward.gradient, "CUDA")
torch.library.register_fake("rawguard::gradient", _empty_gradient, lib=_library)

gradient = torch.ops.rawguard.gradient
