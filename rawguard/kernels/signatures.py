"""The types of the public functions' arguments and results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypedDict, TypeVar

Array = TypeVar("Array", covariant=True)
Indices = TypeVar("Indices", covariant=True)
Axes = int | Sequence[int] | None


class ValuesAndIndices(NamedTuple, Generic[Array, Indices]):
    values: Array
    indices: Indices


class MinAndMax(NamedTuple, Generic[Array]):
    min: Array
    max: Array


class VarAndMean(NamedTuple, Generic[Array]):
    var: Array
    mean: Array


class StdAndMean(NamedTuple, Generic[Array]):
    std: Array
    mean: Array


# A result is not quite of the input's type: its shape differs, its dtype may, and a Parameter gives Tensors.
# These protocols borrow the right types from methods of the input, which are never called.


class Ordered(Protocol[Array, Indices]):
    def squeeze(self) -> Array: ...
    def argsort(self) -> Indices: ...


class Divisible(Protocol[Array]):
    def __truediv__(self, divisor: float, /) -> Array: ...


class _Options(TypedDict, total=False):
    keepdims: bool
    keepdim: bool | None
    out: Sequence[Any] | None


class AxisOptions(_Options, total=False):
    dim: int | None


class AxesOptions(_Options, total=False):
    dim: Axes


class MomentOptions(AxesOptions, total=False):
    correction: float | None
