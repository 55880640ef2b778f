"""What a call asks for, once its arguments are checked. Host and CUDA arrays go through the same checks."""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
from dataclasses import dataclass, field
from typing import Any

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError

ITEMSIZES = {
    "bool": 1,
    **{f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}
WITH_INDEX = ("min", "max")
MOMENTS = ("var_mean", "std_mean")
# Forms of minmax with a third result: the counts of ties that its gradient needs.
BYTE_TIES, FLOAT_TIES = WITH_TIES = ("minmax with ties as bytes", "minmax with ties as floats")


@dataclass(slots=True)
class Problem:
    """`axes` are the reduced ones, in order and counted from 0. Like a `View`, it is never changed."""

    operation: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    keepdims: bool = False
    correction: float = 0
    count: int = field(init=False)  # the elements behind each result
    result_shape: tuple[int, ...] = field(init=False)
    result_dtypes: tuple[str, str] = field(init=False)

    def __post_init__(self) -> None:
        count, result_shape = 1, list(self.shape)
        for axis in reversed(self.axes):
            count *= result_shape.pop(axis)
            if self.keepdims:
                result_shape.insert(axis, 1)
        self.count, self.result_shape = count, tuple(result_shape)
        dtype = "float64" if self.operation in MOMENTS and "float" not in self.dtype else self.dtype
        self.result_dtypes = dtype, "int64" if self.operation in WITH_INDEX else dtype

    @property
    def axis(self) -> int | tuple[int, ...] | None:
        """The axes as a caller would name them."""
        if len(self.axes) == len(self.shape):
            return None
        return self.axes[0] if len(self.axes) == 1 else self.axes

    @property
    def ties_dtype(self) -> str:
        return "uint8" if self.operation == BYTE_TIES else "float64" if self.dtype == "float64" else "float32"


def with_ties(problem: Problem) -> str:
    """The form of minmax whose counts take least room. A tracer's symbolic count could be any."""
    return BYTE_TIES if type(problem.count) is int and problem.count < 256 else FLOAT_TIES


def plain_axis(operation: str, axis: Any) -> int | tuple[int, ...]:
    """An axis argument in built-in types, fit to be a cache key."""
    if not isinstance(axis, (tuple, list)):
        return _integer(axis)
    if operation in WITH_INDEX:
        raise InvalidTypeError(
            f"{operation} takes one axis or None, not {axis!r}: an index cannot span several axes. "
            "minmax takes a tuple"
        )
    return tuple(map(_integer, axis))


def plain_correction(correction: Any) -> float:
    if correction is None:  # as in PyTorch
        return 1
    if not isinstance(correction, numbers.Real):
        raise InvalidTypeError(f"correction must be a number, not {type(correction).__name__}")
    if not -math.inf < float(correction) < math.inf:
        raise InvalidValueError(f"correction must be finite, not {correction}")
    return float(correction)


def pose(
    operation: str,
    dtype: str,
    shape: tuple[int, ...],
    axis: int | tuple[int, ...] | None,
    keepdims: bool,
    correction: float,
) -> Problem:
    """The problem, or an error that says why there is no answer."""
    if dtype not in ITEMSIZES:
        raise InvalidTypeError(f"{operation} does not take dtype {dtype}; it takes {', '.join(ITEMSIZES)}")
    rank = len(shape)
    axes = (axis % rank,) if type(axis) is int and -rank <= axis < rank else _axes(axis, shape)
    for each in axes:
        if shape[each] == 0:
            raise InvalidValueError(f"axis {each} of x is empty (shape {shape}), so it has no {operation}")
    return Problem(operation, dtype, shape, axes, keepdims, correction)


def _axes(axis: int | tuple[int, ...] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    if axis == ():
        raise InvalidValueError(
            "axis is an empty tuple; name the axes to reduce, or pass None for all of them"
        )
    given = axis if isinstance(axis, tuple) else (axis,)
    span = len(shape) or 1  # as in PyTorch, a scalar may be reduced along axis 0
    axes = set()
    for each in given:
        if not -span <= each < span:
            raise InvalidValueError(f"axis {each} is out of range for x of shape {shape}")
        axes.add(each % span)
    if len(axes) < len(given):
        raise InvalidValueError(f"axis {axis} names an axis twice")
    return tuple(sorted(axes)) if shape else ()


def check_output(problem: Problem, position: int, dtype: str, shape: tuple[int, ...]) -> None:
    name, wanted = f"out[{position}]", problem.result_dtypes[position]
    if dtype != wanted:
        raise InvalidTypeError(
            f"{name} has dtype {dtype}, but {problem.operation} of {problem.dtype} gives {wanted}"
        )
    if shape != problem.result_shape:
        raise InvalidValueError(
            f"{name} has shape {shape}, but the result has shape {problem.result_shape} "
            f"(x has shape {problem.shape}, axes {problem.axes} are reduced, keepdims={problem.keepdims})"
        )


def _integer(axis: Any) -> int:
    if type(axis) is int:  # PyTorch's compiler cannot trace all of the rest
        return axis
    if not isinstance(axis, bool):
        with contextlib.suppress(TypeError):
            return operator.index(axis)
    raise InvalidTypeError(f"an axis must be an integer, not {type(axis).__name__}")
