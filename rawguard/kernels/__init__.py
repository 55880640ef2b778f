"""Reductions that give two results in one pass, for any view of a CUDA or host array.

Results are arrays of the input's library, on its device and its current stream. `out` is a pair of arrays
whose strides need not match; it is checked for overlap with itself and with the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rawguard.kernels.dispatch import reduce as _reduce
from rawguard.kernels.problem import plain_correction as _plain_correction

__all__ = ["max", "min", "minmax", "std_mean", "var_mean"]


class ValuesAndIndices(NamedTuple):
    values: Any
    indices: Any


class MinAndMax(NamedTuple):
    min: Any
    max: Any


class VarAndMean(NamedTuple):
    var: Any
    mean: Any


class StdAndMean(NamedTuple):
    std: Any
    mean: Any


_named = tuple.__new__  # fills a named tuple without a call into Python


def min(
    x: Any, axis: int | None = None, *, keepdims: bool = False, out: Sequence[Any] | None = None
) -> ValuesAndIndices:
    """The smallest values along an axis, and the int64 index of the first of each. NaN beats any number.

    With no axis, the index counts the elements of `x` in row-major order, whatever its strides.
    """
    return _named(ValuesAndIndices, _reduce("min", x, axis, keepdims, out))


def max(
    x: Any, axis: int | None = None, *, keepdims: bool = False, out: Sequence[Any] | None = None
) -> ValuesAndIndices:
    """The largest values along an axis, and the int64 index of the first of each. NaN beats any number.

    With no axis, the index counts the elements of `x` in row-major order, whatever its strides.
    """
    return _named(ValuesAndIndices, _reduce("max", x, axis, keepdims, out))


def minmax(
    x: Any,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
) -> MinAndMax:
    """The smallest and the largest values along one axis, several, or all. A NaN makes both NaN."""
    return _named(MinAndMax, _reduce("minmax", x, axis, keepdims, out))


def var_mean(
    x: Any,
    axis: int | Sequence[int] | None = None,
    *,
    correction: float = 1,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
) -> VarAndMean:
    """The variance and the mean along one axis, several, or all. Integers and bools give float64.

    The squared deviations of n elements are divided by `n - correction`.
    """
    if type(correction) is not int:
        correction = _plain_correction(correction)
    return _named(VarAndMean, _reduce("var_mean", x, axis, keepdims, out, correction))


def std_mean(
    x: Any,
    axis: int | Sequence[int] | None = None,
    *,
    correction: float = 1,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
) -> StdAndMean:
    """The standard deviation and the mean: `var_mean` with the root taken."""
    if type(correction) is not int:
        correction = _plain_correction(correction)
    return _named(StdAndMean, _reduce("std_mean", x, axis, keepdims, out, correction))
