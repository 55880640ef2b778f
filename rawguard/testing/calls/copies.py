"""Copies of the caller's arrays, in buffers that are padded with other values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rawguard.runtime.aliasing.relations import internal_collision, reach
from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.views import View, dense_strides
from rawguard.testing.calls import libraries
from rawguard.testing.calls.arguments import Array
from rawguard.testing.calls.libraries import Strides
from rawguard.testing.calls.ways import Shift, Way, is_inexact

_ALIGNMENT = 256  # as of a fresh allocation
_INEXACT_PADDING = 13  # finite, since code may rightly read past a row and then multiply by zero


class Place(NamedTuple):
    """Where the copy of an array lies."""

    array: Array
    buffer: Any
    offset: int
    strides: Strides

    def view(self, shape: tuple[int, ...] | None = None) -> Any:
        shape = self.array.view.shape if shape is None else shape
        return libraries.laid_over(self.buffer, self.array.value.dtype, self.offset, shape, self.strides)

    def write(self, values: Any) -> None:
        shape = _without_repeats(self.array.view.shape, self.strides)
        with DeviceGuard(self.array.view.device):
            self.view(shape)[...] = libraries.values_of(values)[(*map(slice, shape), ...)]


def places_for(arrays: Sequence[Array], way: Way) -> list[Place]:
    """Padded memory for each array, in the order in which they are to be written."""
    shared = _shared_places(way.shift) if way.shift else []
    apart = [array for array in arrays if all(place.array is not array for place in shared)]
    return [_own_place(array, way.strides) for array in apart] + shared


def _own_place(array: Array, chosen: Mapping[Array, Strides]) -> Place:
    view = array.view
    strides = chosen.get(array, view.strides)
    distinct = View(0, _without_repeats(view.shape, strides), strides, view.itemsize, view.dtype, None, "")
    dense = dense_strides(view.shape, view.itemsize)
    if internal_collision(distinct):  # windows, which cannot be written element by element
        strides = dense
    before = _aligned(-reach(view.shape, strides, view.itemsize)[0])
    # A kernel may take the real stride for some axes and the dense one for the others.
    after = reach(view.shape, tuple(map(max, strides, dense)), view.itemsize)[1]
    return Place(array, _padding(array, before + after), before, strides)


def _shared_places(shift: Shift) -> list[Place]:
    """The input comes last, so that it keeps its values where the two meet."""
    start = _aligned(abs(shift.distance))
    pair = ((shift.output, start + shift.distance), (shift.input, start))
    size = max(offset + array.value.nbytes for array, offset in pair)
    buffer = _padding(shift.input, size)
    return [
        Place(array, buffer, offset, dense_strides(array.view.shape, array.view.itemsize))
        for array, offset in pair
    ]


def _padding(array: Array, size: int) -> Any:
    view = array.view
    count = _aligned(size + 1) // view.itemsize + 1
    with DeviceGuard(view.device):
        buffer = libraries.allocate(view, _aligned(count * view.itemsize))
        elements = libraries.laid_over(buffer, array.value.dtype, 0, (count,), (view.itemsize,))
        if is_inexact(view.dtype):
            libraries.fill(elements, _INEXACT_PADDING)
        else:  # Integers may be indices, so these are the least that differ from the array's own.
            libraries.fill(
                elements, int(("int" in view.dtype or view.dtype == "bool") and _is_all_zero(array))
            )
    return buffer


def _is_all_zero(array: Array) -> bool:
    return bool((libraries.on_host(array.value) == 0).all())


def _without_repeats(shape: tuple[int, ...], strides: Strides) -> tuple[int, ...]:
    return tuple(size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
