"""Reductions that give two results in one pass, for any view of a CUDA or host array.

Results are arrays of the input's library, on its device and its current stream. `out` is a pair of arrays
whose strides need not match; it is checked for overlap with itself and with the input. `dim` and `keepdim`
are PyTorch's names for `axis` and `keepdims`.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Unpack, overload

from rawguard.kernels.dispatch import call as _call
from rawguard.kernels.signatures import (
    Array,
    Axes,
    AxesOptions,
    AxisOptions,
    Divisible,
    Indices,
    MinAndMax,
    MomentOptions,
    Ordered,
    StdAndMean,
    ValuesAndIndices,
    VarAndMean,
)

__all__ = ["max", "min", "minmax", "std_mean", "var_mean"]

if hasattr(getattr(sys.modules.get("torch"), "library", None), "register_fake"):
    from rawguard.kernels import operators  # noqa: F401  # torch.export.load looks them up by name


@overload
def min(
    x: Ordered[Array, Indices], axis: int | None = None, **options: Unpack[AxisOptions]
) -> ValuesAndIndices[Array, Indices]: ...
@overload
def min(x: object, axis: int | None = None, **options: Unpack[AxisOptions]) -> ValuesAndIndices[Any, Any]: ...
def min(
    x: object,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
    dim: int | None = None,
    keepdim: bool | None = None,
) -> ValuesAndIndices[Any, Any]:
    """The smallest values along an axis, and the int64 index of the first of each. NaN beats any number.

    With no axis, the index counts the elements of `x` in row-major order, whatever its strides.
    """
    return _call(ValuesAndIndices, "min", x, axis, keepdims, out, dim, keepdim)


@overload
def max(
    x: Ordered[Array, Indices], axis: int | None = None, **options: Unpack[AxisOptions]
) -> ValuesAndIndices[Array, Indices]: ...
@overload
def max(x: object, axis: int | None = None, **options: Unpack[AxisOptions]) -> ValuesAndIndices[Any, Any]: ...
def max(
    x: object,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
    dim: int | None = None,
    keepdim: bool | None = None,
) -> ValuesAndIndices[Any, Any]:
    """The largest values along an axis, and the int64 index of the first of each. NaN beats any number.

    With no axis, the index counts the elements of `x` in row-major order, whatever its strides.
    """
    return _call(ValuesAndIndices, "max", x, axis, keepdims, out, dim, keepdim)


@overload
def minmax(x: Ordered[Array, Any], axis: Axes = None, **options: Unpack[AxesOptions]) -> MinAndMax[Array]: ...
@overload
def minmax(x: object, axis: Axes = None, **options: Unpack[AxesOptions]) -> MinAndMax[Any]: ...
def minmax(
    x: object,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
    dim: Axes = None,
    keepdim: bool | None = None,
) -> MinAndMax[Any]:
    """The smallest and the largest values along one axis, several, or all. A NaN makes both NaN."""
    return _call(MinAndMax, "minmax", x, axis, keepdims, out, dim, keepdim)


@overload
def var_mean(
    x: Divisible[Array], axis: Axes = None, **options: Unpack[MomentOptions]
) -> VarAndMean[Array]: ...
@overload
def var_mean(x: object, axis: Axes = None, **options: Unpack[MomentOptions]) -> VarAndMean[Any]: ...
def var_mean(
    x: object,
    axis: Axes = None,
    *,
    correction: float | None = 1,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
    dim: Axes = None,
    keepdim: bool | None = None,
) -> VarAndMean[Any]:
    """The variance and the mean along one axis, several, or all. Integers and bools give float64.

    The squared deviations of n elements are divided by `n - correction`.
    """
    return _call(VarAndMean, "var_mean", x, axis, keepdims, out, dim, keepdim, correction)


@overload
def std_mean(
    x: Divisible[Array], axis: Axes = None, **options: Unpack[MomentOptions]
) -> StdAndMean[Array]: ...
@overload
def std_mean(x: object, axis: Axes = None, **options: Unpack[MomentOptions]) -> StdAndMean[Any]: ...
def std_mean(
    x: object,
    axis: Axes = None,
    *,
    correction: float | None = 1,
    keepdims: bool = False,
    out: Sequence[Any] | None = None,
    dim: Axes = None,
    keepdim: bool | None = None,
) -> StdAndMean[Any]:
    """The standard deviation and the mean: `var_mean` with the root taken."""
    return _call(StdAndMean, "std_mean", x, axis, keepdims, out, dim, keepdim, correction)
