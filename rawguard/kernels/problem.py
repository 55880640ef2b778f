"""What a call asks for, once its arguments are checked. Host and CUDA arrays go through the same checks."""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Problem:
    """`axes` are the reduced ones, in order and counted from 0."""

    operation: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    keepdims: bool = False
    correction: float = 0

    @property
    def axis(self) -> int | tuple[int, ...] | None:
        """The axes as a caller would name them."""
        return (
            None if len(self.axes) == len(self.shape) else self.axes[0] if len(self.axes) == 1 else self.axes
        )

    @property
    def count(self) -> int:
        """The elements behind each result."""
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def result_shape(self) -> tuple[int, ...]:
        if self.keepdims:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))
        return tuple(size for axis, size in enumerate(self.shape) if axis not in self.axes)

    @property
    def result_dtypes(self) -> tuple[str, str]:
        if self.operation in WITH_INDEX:
            return self.dtype, "int64"
        if self.operation in MOMENTS and "float" not in self.dtype:
            return "float64", "float64"
        return self.dtype, self.dtype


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
    given = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if axis == ():
        raise InvalidValueError(
            "axis is an empty tuple; name the axes to reduce, or pass None for all of them"
        )
    span = max(rank, 1)  # as in PyTorch, a scalar may be reduced along axis 0
    for each in given:
        if not -span <= each < span:
            raise InvalidValueError(f"axis {each} is out of range for x of shape {shape}")
    if len({each % span for each in given}) < len(given):
        raise InvalidValueError(f"axis {axis} names an axis twice")
    axes = tuple(sorted(each % span for each in given)) if rank else ()
    for each in axes:
        if shape[each] == 0:
            raise InvalidValueError(f"axis {each} of x is empty (shape {shape}), so it has no {operation}")
    return Problem(operation, dtype, shape, axes, keepdims, correction)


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
