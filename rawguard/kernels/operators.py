"""Registers the reductions as PyTorch operators, which stand for them wherever PyTorch must see each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from rawguard.kernels import composite, gradient_operator, reducers  # noqa: F401  # A saved graph may name it.
from rawguard.kernels.autograd import Reduction
from rawguard.kernels.interception import OPERANDS
from rawguard.kernels.problem import WITH_INDEX, WITH_TIES, Problem, check_output, pose
from rawguard.kernels.shortcut import reduce_on_current_device
from rawguard.kernels.signatures import MinAndMax, StdAndMean, ValuesAndIndices, VarAndMean
from rawguard.runtime.aliasing.checks import check_outputs
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError

_ARGUMENTS = "Tensor x, str operation, int[]? axes, bool keepdims, float correction"


def reduce(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    """Calls the operator. PyTorch's compiler traces this function."""
    axes = None if axis is None else list(axis) if isinstance(axis, tuple) else [axis]
    if operation in WITH_TIES:
        return torch.ops.rawguard.counted_minmax(x, operation, axes, keepdims, 0.0)
    if out is None:
        results = torch.ops.rawguard.reduce(x, operation, axes, keepdims, float(correction))
        return results[0], results[1]
    torch.ops.rawguard.reduce_into(x, operation, axes, keepdims, float(correction), out[0], out[1])
    return out


def reduce_subclass(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    """Takes any tensor, without showing an operator of ours to a subclass that cannot know it."""
    if all(type(each) in OPERANDS for each in (x, *(out or ()))):
        return reduce(operation, x, axis, keepdims, out, correction)
    problem = _problem(x, operation, axis, keepdims, correction)
    if out is None:
        return composite.results(problem, x)
    _check_outputs(problem, x, out)
    return _copy(composite.results(problem, x), out)


def _problem(x: Any, operation: str, axes: Any, keepdims: bool, correction: float) -> Problem:
    _check_dense(x, "x")
    return pose(operation, _dtype(x), tuple(x.shape), _axis(operation, axes), keepdims, correction)


def _axis(operation: str, axes: Any) -> int | tuple[int, ...] | None:
    if not isinstance(axes, list):
        return axes  # type: ignore[no-any-return]
    return axes[0] if operation in WITH_INDEX else tuple(axes)


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check_dense(tensor: Any, name: str) -> None:
    if torch.masked.is_masked_tensor(tensor):
        raise InvalidTypeError(f"{name} is a masked tensor, and its mask would be ignored; fill those values")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise InvalidTypeError(f"{name} is a {kind} tensor; pass a dense one")


def _check_outputs(problem: Problem, x: Any, out: Sequence[Any]) -> None:
    reducers.check_untracked(x, "x")
    for position, tensor in enumerate(out):
        name = f"out[{position}]"
        _check_dense(tensor, name)
        reducers.check_untracked(tensor, name)
        if tensor.device != x.device:
            raise InvalidValueError(f"{name} is on {tensor.device}, but x is on {x.device}")
        check_output(problem, position, _dtype(tensor), tuple(tensor.shape))
    _check_overlap(x, *out)


def _check_overlap(x: Any, first: Any, second: Any) -> None:
    check_outputs({"out[0]": first, "out[1]": second}, {"x": x})


def _copy(results: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
    for target, result in zip(out, results, strict=True):
        target.copy_(result)
    return out


# What the dispatcher calls. The arguments after `x` are those of the schema.


def _run(x: Any, operation: str, axes: Any, keepdims: bool, correction: float, *out: Any) -> Any:
    if out:
        _check_overlap(x, *out)
    axis = _axis(operation, axes)
    results = x.is_cuda and reduce_on_current_device(operation, x, axis, keepdims, correction)
    return results or tuple(reducers.reduce(operation, x, axis, keepdims, None, correction))


def _empty_results(x: Any, *arguments: Any) -> Any:
    problem = _problem(x, *arguments[:4])
    kinds = [(problem.result_shape, dtype) for dtype in problem.result_dtypes]
    if problem.operation in WITH_TIES:
        kinds.append(((*problem.result_shape, 2), problem.ties_dtype))
    return tuple(x.new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in kinds)


def _decomposed(x: Any, *arguments: Any) -> Any:
    return composite.results(_problem(x, *arguments[:4]), x)


def _with_gradient(x: Any, *arguments: Any) -> Any:
    if type(x) not in OPERANDS or forward_ad.unpack_dual(x).tangent is not None:
        return _decomposed(x, *arguments)
    if x.requires_grad and torch.is_grad_enabled():
        return Reduction.apply(x, _problem(x, *arguments[:4]), reduce)
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.rawguard.reduce(x, *arguments)


def _into(x: Any, *arguments: Any) -> None:
    """An operator that writes may be given copies. One that reads gets the outputs, and so can check them."""
    *options, first, second = arguments
    _check_outputs(_problem(x, *options), x, (first, second))
    _copy(torch.ops.rawguard.reduce(x, *arguments), (first, second))


_library = torch.library.Library("rawguard", "FRAGMENT")
_library.define(f"reduce({_ARGUMENTS}, Tensor? first=None, Tensor? second=None) -> (Tensor, Tensor)")
_library.impl("reduce", _run, "CompositeExplicitAutograd")
_library.impl("reduce", _with_gradient, "Autograd")
_library.impl("reduce", _decomposed, "FuncTorchDynamicLayerFrontMode")  # every transform of torch.func
torch.library.register_fake("rawguard::reduce", _empty_results, lib=_library)

_library.define(f"reduce_into({_ARGUMENTS}, Tensor(a!) first, Tensor(b!) second) -> ()")
_library.impl("reduce_into", _into, "CompositeImplicitAutograd")
_library.impl("reduce_into", _into, "FuncTorchDynamicLayerFrontMode")

# Only `Reduction` calls this one.
_library.define(f"counted_minmax({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)")
_library.impl("counted_minmax", _run, "CUDA")
torch.library.register_fake("rawguard::counted_minmax", _empty_results, lib=_library)

# A saved program can return only the named tuples that have a name here.
if _register := getattr(torch.utils._pytree, "_register_namedtuple", None):
    for _results in (ValuesAndIndices, MinAndMax, VarAndMean, StdAndMean):
        _register(_results, serialized_type_name=f"rawguard.kernels.{_results.__name__}")
