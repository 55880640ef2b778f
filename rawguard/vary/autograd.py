"""The backward pass of a trial."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rawguard.runtime.views import describe, library_of
from rawguard.vary import libraries
from rawguard.vary.call import Array, Call


def dressed(array: Array, copy: Any) -> tuple[Any, Any]:
    """Make a copy behave as the original does. Return it, and the leaf that collects its gradient or None."""
    original = array.original
    if library_of(original) == "numpy":
        copy.flags.writeable = original.flags.writeable
    if library_of(original) != "torch":
        return copy, None
    torch = sys.modules["torch"]
    if array.is_parameter:
        copy = torch.nn.Parameter(copy, array.needs_gradient)
    elif array.needs_gradient and not array.is_leaf and 0 not in copy.stride():  # A leaf may not be written.
        with torch.enable_grad():
            leaf = copy.clone().requires_grad_()
            return copy.copy_(leaf), leaf
    if array.gradient is not None and array.gradient.shape == copy.shape:
        copy.grad = array.gradient.clone()
    return copy.requires_grad_(array.needs_gradient), copy


def differentiable(results: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in results.items() if getattr(each, "grad_fn", None) is not None}


def gradient_for(call: Call, name: str, result: Any) -> Array:
    """Return the incoming gradient of a result. It is random, and the same in each trial."""
    name = f"the gradient of {name}"
    known = call.gradients.get(name)
    if known and known.view.shape[1:] == tuple(result.shape[1:]) and known.values.dtype == result.dtype:
        return known
    values = libraries.random_normal(result, seed=sum(name.encode())).to(result.dtype)
    made = Array(name, values, values, describe(values))
    return made if known else call.gradients.setdefault(name, made)


def backward(results: Sequence[Any], gradients: Sequence[Any], leaves: Sequence[Any]) -> None:
    """Add to the leaves' gradients, and to those of no other tensor."""
    torch = sys.modules["torch"]
    with torch._C._DisableAutocast():
        torch.autograd.backward(results, gradients, inputs=leaves)
