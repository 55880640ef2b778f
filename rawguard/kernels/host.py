"""The same reductions of host arrays, through NumPy. It copies what it reads, so it is given small blocks."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from rawguard.kernels.geometry import Axis, Geometry, simplify
from rawguard.kernels.libraries import numpy_dtype
from rawguard.kernels.problem import MOMENTS, WITH_INDEX, Problem
from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.views import View, describe

try:
    import numpy as np
except ImportError as error:
    raise InvalidTypeError("rawguard.kernels needs NumPy for host arrays: pip install numpy") from error

BLOCK = 2**17  # elements
_BFLOAT16_NAN = 0x7FC0


def prepare(problem: Problem) -> Callable[[View, tuple[View, ...]], Any]:
    def reduce(x: View, outputs: tuple[View, ...]) -> Any:
        results = None
        if not outputs:
            results = tuple(_new(x, problem.result_shape, dtype) for dtype in problem.result_dtypes)
            outputs = tuple(map(describe, results))
        if 0 not in problem.shape:
            with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
                _solve(problem, x, *outputs)
        return results

    return reduce


def _solve(problem: Problem, x: View, *outputs: View) -> None:
    geometry = simplify(problem, [(view.strides, 0) for view in (x, *outputs)])
    reduced = (geometry.run, *geometry.outer)
    # Results that repeat along an expanded axis are found once.
    axes = [*(axis if axis.input else Axis(1, 0) for axis in geometry.kept), *reduced]
    elements = _array(x, geometry.shifts[0], axes, [axis.input for axis in axes])
    targets = (
        _array(outputs[0], geometry.shifts[1], geometry.kept, [axis.first for axis in geometry.kept]),
        _array(outputs[1], geometry.shifts[2], geometry.kept, [axis.second for axis in geometry.kept]),
    )
    rank, extents = len(geometry.kept), _block_extents(axes)
    solver = (
        _with_index
        if problem.operation in WITH_INDEX
        else _moments
        if problem.operation in MOMENTS
        else _range
    )
    for kept in _slices(elements.shape[:rank], extents[:rank]):
        answers = solver(problem, geometry, _Blocks(elements[kept], rank, extents[rank:], x.dtype))
        place = tuple(
            part if axis.input else slice(None) for part, axis in zip(kept, geometry.kept, strict=True)
        )
        for view, target, answer in zip(outputs, targets, answers, strict=True):
            target[place] = _to_bfloat16(answer) if view.dtype == "bfloat16" else answer


class _Blocks:
    """The elements of some results, cut along the reduced axes, which come after `rank` kept ones."""

    def __init__(self, elements: Any, rank: int, extents: Sequence[int], dtype: str) -> None:
        self.elements, self.rank, self.extents, self.dtype = elements, rank, extents, dtype
        self.axes = tuple(range(rank, elements.ndim))

    def __iter__(self) -> Iterator[tuple[tuple[slice, ...], Any]]:
        for part in _slices(self.elements.shape[self.rank :], self.extents):
            block = self.elements[..., *part]
            yield part, _from_bfloat16(block) if self.dtype == "bfloat16" else block


def _with_index(problem: Problem, geometry: Geometry, blocks: _Blocks) -> tuple[Any, Any]:
    find, beats = (np.argmin, np.less) if problem.operation == "min" else (np.argmax, np.greater)
    weights = [axis.first for axis in (geometry.run, *geometry.outer)]
    order = sorted(range(len(weights)), key=lambda axis: -weights[axis])  # as the index counts
    best: Any = None
    first: Any = None
    for part, block in blocks:
        shape = block.shape[blocks.rank :]
        block = block.transpose(*range(blocks.rank), *(blocks.rank + axis for axis in order))
        rows = block.reshape(*block.shape[: blocks.rank], -1)
        found = find(rows, -1)
        values = np.take_along_axis(rows, found[..., None], -1)[..., 0]
        # Not np.unravel_index, which in NumPy 2.4 is wrong past 8,192 elements if the last axis has one.
        indices: Any = 0
        for axis in reversed(order):
            found, step = np.divmod(found, shape[axis])
            indices += (part[axis].start + step) * weights[axis]
        if best is not None:
            is_nan, was_nan = values != values, best != best
            tie = (values == best) | (is_nan & was_nan)
            take = np.where(tie, indices < first, beats(values, best) | is_nan)
            values, indices = np.where(take, values, best), np.where(take, indices, first)
        best, first = values, indices
    return best, first


def _range(problem: Problem, geometry: Geometry, blocks: _Blocks) -> tuple[Any, Any]:
    ranges = ((block.min(blocks.axes), block.max(blocks.axes)) for _, block in blocks)
    low, high = next(ranges)
    for block_low, block_high in ranges:
        low, high = np.minimum(low, block_low), np.maximum(high, block_high)
    return low, high


def _moments(problem: Problem, geometry: Geometry, blocks: _Blocks) -> tuple[Any, Any]:
    # About one of the elements first, so that equal elements have a variance of exactly 0.
    corner = next(iter(blocks))[1][..., *[slice(1)] * len(blocks.axes)]
    pivot = np.where(np.isfinite(corner), corner, corner.dtype.type(0))
    rest = sum(_minus(block, pivot).sum(blocks.axes, keepdims=True) for _, block in blocks) / geometry.count
    squares = sum(np.square(_minus(block, pivot) - rest).sum(blocks.axes) for _, block in blocks)
    variance = squares / np.float64(geometry.divisor(problem))
    return np.sqrt(variance) if problem.operation == "std_mean" else variance, (pivot + rest).squeeze(
        blocks.axes
    )


def _minus(values: Any, pivot: Any) -> Any:
    """The differences in float64, which cannot hold every 64-bit integer but holds each half."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        high = np.subtract(values >> 32, pivot >> 32, dtype=np.float64)
        return high * 2**32 + np.subtract(values & 0xFFFFFFFF, pivot & 0xFFFFFFFF, dtype=np.float64)
    return np.subtract(values, pivot, dtype=np.float64)


def _block_extents(axes: Sequence[Axis]) -> list[int]:
    """The shape of a block that lies close together in memory."""
    extents, room = [1] * len(axes), BLOCK
    for position in sorted(range(len(axes)), key=lambda position: abs(axes[position].input)):
        extents[position] = min(axes[position].size, room)
        room //= extents[position]
    return extents


def _slices(shape: Sequence[int], extents: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    starts = (range(0, size, extent) for size, extent in zip(shape, extents, strict=True))
    for corner in itertools.product(*starts):
        yield tuple(slice(start, start + extent) for start, extent in zip(corner, extents, strict=True))


def _array(view: View, shift: int, axes: Sequence[Axis], strides: Sequence[int]) -> Any:
    """The view's own memory, along other axes. bfloat16, which NumPy lacks, comes as its bits."""
    interface = {
        "data": (view.pointer + shift, False),
        "shape": tuple(axis.size for axis in axes),
        "strides": tuple(strides),
        "typestr": np.dtype("uint16" if view.dtype == "bfloat16" else view.dtype).str,
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _new(x: View, shape: tuple[int, ...], dtype: str) -> Any:
    if x.library == "torch":
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    return np.empty(shape, numpy_dtype(dtype))


def _from_bfloat16(bits: Any) -> Any:
    return (bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def _to_bfloat16(values: Any) -> Any:
    """To nearest, ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), _BFLOAT16_NAN, rounded).astype(np.uint16)
