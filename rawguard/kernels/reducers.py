"""Runs a reduction: describes the arrays, and finds or prepares a reducer for their layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rawguard.kernels import autograd, libraries
from rawguard.kernels.problem import check_output, pose
from rawguard.runtime.aliasing.named import check_views
from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.views import View, describe

CACHE_ENTRIES = 4096
_reducers: dict[tuple[object, ...], Callable[[View, tuple[View, ...]], Any]] = {}
_disjoint: set[tuple[object, int, int]] = set()


def reduce(operation: str, x: Any, axis: Any, keepdims: bool, out: Any, correction: float) -> Any:
    """The two results. All that can be wrong with a call is found before anything is written."""
    view = describe(x, "x")
    if view.library == "torch":
        if x.is_neg():  # a lazy negation, as in `z.conj().imag`: the memory holds the other sign
            return reduce(operation, x.resolve_neg(), axis, keepdims, out, correction)
        if autograd.is_tracked(x):
            return autograd.reduce(
                reduce, pose(operation, view.dtype, view.shape, axis, keepdims, correction), x, out
            )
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
        if len(_reducers) >= CACHE_ENTRIES:
            _reducers.clear()
        _reducers[key] = reducer

    if outputs:
        _check_overlap(key, view, *outputs)
        autograd.before_writing(out, outputs)
        reducer(view, outputs)
        return out
    if view.library in ("torch", "cupy", "numpy"):
        return reducer(view, ())
    return [libraries.adopt(x, result) for result in reducer(view, ())]


def _check_overlap(key: tuple[object, ...], x: View, first: View, second: View) -> None:
    """Overlap depends only on the layouts and the distances, so a loop over the same buffers pays once."""
    arrangement = key, first.pointer - x.pointer, second.pointer - x.pointer
    if arrangement not in _disjoint:
        check_views([("out[0]", first), ("out[1]", second)], [("x", x)])
        if len(_disjoint) >= CACHE_ENTRIES:
            _disjoint.clear()
        _disjoint.add(arrangement)


def _layout(view: View) -> tuple[object, ...]:
    """All that a reducer depends on. The address matters only through its alignment."""
    return view.shape, view.strides, view.dtype, view.device, view.library, view.pointer & 15


def _prepare(
    operation: str, x: View, axis: Any, keepdims: bool, correction: float, outputs: tuple[View, ...]
) -> Callable[[View, tuple[View, ...]], Any]:
    problem = pose(operation, x.dtype, x.shape, axis, keepdims, correction)
    for position, output in enumerate(outputs):
        check_output(problem, x, output, position)
    if x.device is None:
        from rawguard.kernels import host

        return host.prepare(problem)
    from rawguard.kernels import device

    return device.prepare(problem, x, outputs)
