"""Runs a reduction: describes the arrays, and finds or prepares a reducer for their layout."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from rawguard.kernels import libraries
from rawguard.kernels.problem import check_output, pose
from rawguard.runtime.aliasing.named import check_views
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.unseen_work import is_recorded, mark_written
from rawguard.runtime.views import View, describe, library_of

CACHE_ENTRIES = 4096
_reducers: dict[tuple[object, ...], Callable[[View, tuple[View, ...]], Any]] = {}
_disjoint: dict[tuple[object, int, int], None] = {}


def reduce(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    """The two results. All that can be wrong with a call is found before anything is written."""
    view = describe(x, "x")
    if view.library == "torch":
        if x.is_neg():  # a lazy negation, as in `z.conj().imag`: the memory holds the other sign
            return reduce(operation, x.resolve_neg(), axis, keepdims, out, correction)
    elif view.masked:
        raise InvalidTypeError(
            "x is a masked array, and its mask would be ignored; fill or drop those values"
        )

    key: tuple[object, ...] = (operation, axis, keepdims, correction, _layout(view))
    outputs: tuple[View, ...] = ()
    if out is not None:
        outputs = describe(out[0], "out[0]"), describe(out[1], "out[1]")
        if outputs[0].masked or outputs[1].masked:
            raise InvalidTypeError(
                "out holds a masked array, whose mask would hide results; pass plain arrays"
            )
        key += (_layout(outputs[0]), _layout(outputs[1]), outputs[0].readonly, outputs[1].readonly)

    reducer = _reducers.get(key)
    if reducer is None:
        reducer = _prepare(operation, view, axis, keepdims, correction, outputs)
        remember(_reducers, key, reducer)

    if outputs:
        _check_overlap(key, view, *outputs)
        _tell_pytorch({"x": x, "out[0]": out[0], "out[1]": out[1]})
        reducer(view, outputs)
        return out
    if view.library in ("torch", "cupy", "numpy"):
        return reducer(view, ())
    return [libraries.adopt(x, result) for result in reducer(view, ())]


def remember(cache: dict[Any, Any], key: object, value: object) -> None:
    if len(cache) >= CACHE_ENTRIES:
        cache.clear()
    cache[key] = value


def check_untracked(tensor: Any, name: str) -> None:
    """Refuses a tensor that has a gradient to lose, in a call with `out`."""
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    if tensor.requires_grad and torch.is_grad_enabled():
        cause = "requires grad"
    elif forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        cause = "has a forward-mode tangent"
    else:
        return
    raise InvalidValueError(
        f"{name} {cause}, but results written to out= have no gradient. Drop out=, or pass {name}.detach()"
    )


def _tell_pytorch(arrays: dict[str, Any]) -> None:
    """Refuses what PyTorch refuses with `out`, and marks the outputs as changed."""
    tensors = {name: array for name, array in arrays.items() if library_of(array) == "torch"}
    if tensors and is_recorded():
        raise InvalidTypeError(
            "PyTorch is tracing, and can record this call only if x and out are all tensors"
        )
    for name, tensor in tensors.items():
        check_untracked(tensor, name)
        if tensor.is_neg():
            raise InvalidValueError(f"{name} is a lazily negated view; pass a plain tensor")
    mark_written(tensor for name, tensor in tensors.items() if name != "x")


def _check_overlap(key: tuple[object, ...], x: View, first: View, second: View) -> None:
    """Overlap depends only on the layouts and the distances, so a loop over the same buffers pays once."""
    arrangement = key, first.pointer - x.pointer, second.pointer - x.pointer
    if arrangement not in _disjoint:
        check_views([("out[0]", first), ("out[1]", second)], [("x", x)])
        remember(_disjoint, arrangement, None)


def _layout(view: View) -> tuple[object, ...]:
    """All that a reducer depends on. The address matters only through its alignment."""
    return view.shape, view.strides, view.dtype, view.device, view.library, view.pointer & 15


def _prepare(
    operation: str, x: View, axis: Any, keepdims: bool, correction: float, outputs: tuple[View, ...]
) -> Callable[[View, tuple[View, ...]], Any]:
    problem = pose(operation, x.dtype, x.shape, axis, keepdims, correction)
    for position, output in enumerate(outputs):
        if output.device != x.device:
            raise InvalidValueError(f"out[{position}] is on {_place(output)}, but x is on {_place(x)}")
        check_output(problem, position, output.dtype, output.shape)
        if output.readonly:
            raise InvalidValueError(f"out[{position}] is read-only")
    if x.device is None:
        from rawguard.kernels import host

        return host.prepare(problem)
    from rawguard.kernels import device

    return device.prepare(problem, x, outputs)


def _place(view: View) -> str:
    return "the host" if view.device is None else f"CUDA device {view.device}"
