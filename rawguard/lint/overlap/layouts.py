"""Strided views of plain integers: the operations on them, and the search for a collision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, product
from math import gcd, prod
from typing import NamedTuple

from rawguard.lint.model import Term
from rawguard.lint.overlap.worlds import Invalid

Index = tuple[int, ...]
_MAX_PROBES = 256


class Axis(NamedTuple):
    size: int
    stride: int


class Layout(NamedTuple):
    base: Term
    axes: tuple[Axis, ...]
    offset: int = 0
    # Offsets compare only within one frame: the shape that the base is taken to have.
    frame: Index = ()
    is_assumed: bool = False  # the source does not give the base's shape

    @staticmethod
    def dense(base: Term, shape: Sequence[int], *, is_assumed: bool = False) -> Layout:
        if any(size <= 0 for size in shape):
            raise Invalid
        axes = tuple(Axis(size, prod(shape[k + 1 :])) for k, size in enumerate(shape))
        return Layout(base, axes, 0, tuple(shape), is_assumed)

    @property
    def shape(self) -> Index:
        return tuple(axis.size for axis in self.axes)

    @property
    def count_of_elements(self) -> int:
        return prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        shape = self.shape
        return all(size == 1 or stride == prod(shape[k + 1 :]) for k, (size, stride) in enumerate(self.axes))

    @property
    def is_whole(self) -> bool:
        return self.count_of_elements == prod(self.frame) and not self.overlaps_itself

    @property
    def overlaps_itself(self) -> bool:
        axes = [Axis(size, abs(stride)) for size, stride in self.axes if size > 1]
        return any(axis.stride == 0 for axis in axes) or any(
            b.stride < a.size * gcd(a.stride, b.stride) and a.stride < b.size * gcd(a.stride, b.stride)
            for a, b in combinations(axes, 2)
        )

    @property
    def repeats(self) -> int:
        """The number of elements that share each address along the axes that were expanded."""
        return prod(size for size, stride in self.axes if stride == 0)

    def axis_number(self, axis: int, extra: int = 0) -> int:
        rank = len(self.axes) + extra
        if not -rank <= axis < rank:
            raise Invalid
        return axis % rank

    def with_axes(self, axes: Iterable[Axis]) -> Layout:
        return self._replace(axes=tuple(axes))

    def spliced(self, position: int, removed: int, *axes: Axis, shift: int = 0) -> Layout:
        kept = (*self.axes[:position], *axes, *self.axes[position + removed :])
        return self._replace(axes=kept, offset=self.offset + shift)

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Layout:
        axis = self.axis_number(axis)
        size, stride = self.axes[axis]
        if step == 0:
            raise Invalid
        first, last, step = slice(start, stop, step).indices(size)
        length = -((first - last) // step)
        if length <= 0:
            raise Invalid
        return self.spliced(axis, 1, Axis(length, stride * step), shift=first * stride)

    def selected(self, axis: int, position: int) -> Layout:
        axis = self.axis_number(axis)
        size, stride = self.axes[axis]
        if not -size <= position < size:
            raise Invalid
        return self.spliced(axis, 1, shift=position % size * stride)

    def permuted(self, order: Iterable[int]) -> Layout:
        order = [self.axis_number(axis) for axis in order]
        if sorted(order) != list(range(len(self.axes))):
            raise Invalid
        return self.with_axes(self.axes[axis] for axis in order)

    def broadcast(self, shape: Sequence[int]) -> Layout:
        extra = len(shape) - len(self.axes)
        if extra < 0 and any(size > 1 for size in self.shape[:-extra]):
            raise Invalid
        pairs = list(zip((Axis(1, 0),) * extra + self.axes[max(-extra, 0) :], shape, strict=True))
        if any(size <= 0 or axis.size not in (1, size) for axis, size in pairs):
            raise Invalid
        return self.with_axes(axis if axis.size == size else Axis(size, 0) for axis, size in pairs)

    def reshaped(self, shape: Sequence[int]) -> Layout | None:
        """Return None if that takes a copy. The number of elements must be the same."""
        runs: list[Axis] = []
        for size, stride in self.axes:
            if runs and runs[-1].stride == size * stride:
                runs[-1] = Axis(runs[-1].size * size, stride)
            elif size > 1:
                runs.append(Axis(size, stride))
        axes = []
        for size in shape:
            if size == 1:
                axes.append(Axis(1, 0))
                continue
            if runs[0].size % size:
                return None
            rest = Axis(runs[0].size // size, runs[0].stride)
            axes.append(Axis(size, rest.size * rest.stride))
            runs[:1] = [rest] if rest.size > 1 else []
        return self.with_axes(axes)

    def address(self, index: Index) -> int:
        return self.offset + sum(at * axis.stride for at, axis in zip(index, self.axes, strict=True))

    def find(self, address: int) -> Index | None:
        """Return an index with this address. A greedy search is enough for slices and transposes."""
        rest = address - self.offset - sum((size - 1) * stride for size, stride in self.axes if stride < 0)
        index = [0] * len(self.axes)
        for k in sorted(range(len(index)), key=lambda k: -abs(self.axes[k].stride)):
            size, stride = self.axes[k]
            steps = max(min(size - 1, rest // abs(stride)), 0) if stride else size - 1
            rest -= steps * abs(stride)
            index[k] = size - 1 - steps if stride < 0 else steps
        return None if rest else tuple(index)


def are_identical(a: Layout, b: Layout) -> bool:
    def moving(layout: Layout) -> list[Axis]:
        return [axis for axis in layout.axes if axis.size > 1]

    return (a.base, a.frame, a.offset, moving(a)) == (b.base, b.frame, b.offset, moving(b))


def overlap(a: Layout, b: Layout) -> bool:
    if a.base == b.base and a.frame != b.frame:
        return a.is_whole or b.is_whole
    return any(True for _ in collisions(a, b))


def collisions(a: Layout, b: Layout) -> Iterator[tuple[Index, Index]]:
    """Yield some pairs of indices that have one address. Each is real; finding none proves nothing."""
    if (a.base, a.frame) != (b.base, b.frame):
        return
    for index in _probes(b):
        if (found := a.find(b.address(index))) is not None:
            yield found, index
    for index in _probes(a):
        if (found := b.find(a.address(index))) is not None:
            yield index, found


def _probes(layout: Layout) -> Iterator[Index]:
    """Return the corners, and the elements next to the first."""
    ends = (sorted({0, min(1, size - 1), size - 1}) for size in layout.shape)
    return islice(product(*ends), _MAX_PROBES)
