"""The memory of one trial. Each array lies between margins, which catch a stray access and show it later."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Any, NamedTuple

from rawguard.runtime.aliasing.relations import internal_collision, reach
from rawguard.runtime.views import View, dense_strides, describe
from rawguard.vary import libraries
from rawguard.vary.call import Array, Call
from rawguard.vary.libraries import Strides
from rawguard.vary.ways import VECTOR_BYTES, Fill, Way

PAST_32_BITS = 1 << 31
_ALIGNMENT = 256  # as of a fresh allocation
_LEAST_MARGIN = 4096  # in elements
_MOST_BEFORE, _MOST_AFTER = 1 << 20, 1 << 28  # in bytes
_CHUNK = 1 << 28  # A comparison of more elements at once would take much memory itself.
# A float whose bytes are all 0xFF is NaN, in any width, and one whose bytes are all 0x4B is above 5.
_BYTES = {Fill.ZERO: 0, Fill.NAN: 0xFF, Fill.NUMBER: 0x4B}


class Buffer:
    """`size` bytes between two margins. `extent` is how far a kernel that is wrong about them may go."""

    def __init__(self, name: str, like: View, size: int, extent: int, byte: int) -> None:
        self.name, self._unit = name, gcd(like.itemsize, 8)
        self.before, after = _margins(size, extent, like.itemsize)
        self._mark = _mark_for(like, byte)
        self._all = libraries.integers(
            like, (self.before + size + after) // self._unit, self._unit, self._mark
        )
        start, end = self.before // self._unit, (self.before + size) // self._unit
        self.inside = libraries.part_of(self._all, start, end)
        self._outside = [self._all[:start], self._all[end:]]
        self.addresses = range(address := describe(self._all).pointer, address + self._all.nbytes)
        self._itemsize = like.itemsize

    def wipe(self, offset: int, shape: tuple[int, ...], strides: Strides) -> None:
        """Mark the elements of the one array in the buffer, so that a write between them shows too."""
        shape, strides = (
            (*_without_repeats(shape, strides), self._itemsize // self._unit),
            (*strides, self._unit),
        )
        libraries.laid_over(self.inside, self._all.dtype, offset, shape, strides)[...] = self._mark
        self._outside = [self._all]

    def stray_write(self) -> str | None:
        """Return where the first write outside the array went, in words."""
        for part in self._outside:
            for start in range(0, len(part), _CHUNK):
                chunk = part[start : start + _CHUNK]
                if (is_changed := chunk != self._mark).any():
                    first = int(libraries.cast(is_changed, libraries.module_of(chunk).uint8).argmax())
                    distance = (
                        describe(chunk).pointer + first * self._unit - self.addresses.start - self.before
                    )
                    return (
                        f"memory outside {self.name} is written, at its offset {distance // self._itemsize:,}"
                    )
        return None


class Place(NamedTuple):
    """Where the copy of an array lies."""

    array: Array
    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: Strides

    def view(self) -> Any:
        return self._over(self.offset, self.shape, self.strides)

    def write(self, values: Any) -> None:
        """Write the values, and repeat their rows if this place has more."""
        if tuple(values.shape) == self.shape:
            shape = _without_repeats(self.shape, self.strides)
            self._over(self.offset, shape, self.strides)[...] = values[(*map(slice, shape), ...)]
            return
        times, rest = divmod(self.shape[0], len(values))
        step = len(values) * self.strides[0]
        self._over(self.offset, (times, *values.shape), (step, *self.strides))[...] = values
        if rest:
            self.view()[-rest:] = values[:rest]

    def _over(self, offset: int, shape: tuple[int, ...], strides: Strides) -> Any:
        return libraries.laid_over(self.buffer.inside, self.array.values.dtype, offset, shape, strides)


class Arena:
    def __init__(self, way: Way) -> None:
        self.buffers: list[Buffer] = []
        self._way = way
        self._alone: list[Place] = []  # those with gaps, in buffers of their own

    def places_for(self, call: Call) -> list[Place]:
        """Return a place for each array, in the order in which they are to be written."""
        together = [[(each, each.view.pointer, each.view.strides) for each in group] for group in call.shared]
        if shift := self._way.shift:  # The input comes last, so that it keeps its values where the two meet.
            pair = ((shift.output, shift.distance), (shift.input, 0))
            together.append(
                [(each, at, dense_strides(each.view.shape, each.view.itemsize)) for each, at in pair]
            )
        shared = [place for group in together for place in self._places_together(group)]
        taken, batch = {place.array for place in shared}, self._way.batch
        return [
            self.place(array, batch.rows if batch and array in batch.arrays else None)
            for array in call.arrays
            if array not in taken
        ] + shared

    def place(self, array: Array, rows: int | None = None) -> Place:
        view, layout = array.view, self._way.layout
        shape = view.shape if rows is None else (rows, *view.shape[1:])
        dense = dense_strides(shape, view.itemsize)
        strides, offset, fill = view.strides, view.pointer % VECTOR_BYTES, None
        if layout and layout.array is array:
            _, strides, offset, fill = layout
        distinct = View(0, _without_repeats(shape, strides), strides, view.itemsize, view.dtype, None, "")
        if shape != view.shape or internal_collision(distinct):  # Windows cannot be written one by one.
            strides = dense
        low, high = reach(shape, strides, view.itemsize)
        offset += _aligned(-low)
        # A kernel may take the real stride for some axes and the dense one for the others.
        extent = reach(shape, tuple(map(max, strides, dense)), view.itemsize)[1]
        if fill and not array.is_inexact and array.values.any():  # The gaps must differ from the values.
            fill = Fill.ZERO if fill is Fill.NUMBER else Fill.NUMBER
        buffer = self._buffer(array.name, view, offset + high, extent, fill)
        place = Place(array, buffer, offset, shape, strides)
        if offset + high != prod(shape) * view.itemsize:
            self._alone.append(place)
        return place

    def adopt(self, made: Any, *, is_written: bool) -> Any:
        """Return an array to stand for one that the function has just allocated."""
        view = describe(made)
        size = reach(view.shape, view.strides, view.itemsize)[1]
        name = f"a fresh {view.dtype} array of shape {view.shape}"
        buffer = self._buffer(name, view, size, size, None)
        adopted = libraries.laid_over(buffer.inside, made.dtype, 0, view.shape, view.strides)
        if is_written:
            adopted[...] = made
        else:
            buffer.inside[...] = _mark_for(view, _BYTES[self._way.fresh])
        return adopted

    def stray_write(self) -> tuple[Buffer, str] | None:
        """Return the first buffer with a write outside its array. The arrays' values are lost."""
        for place in self._alone:
            place.buffer.wipe(place.offset, place.shape, place.strides)
        return next(((each, words) for each in self.buffers if (words := each.stray_write())), None)

    def release(self) -> None:
        self.buffers, self._alone = [], []

    def _places_together(self, group: Sequence[tuple[Array, int, Strides]]) -> Iterator[Place]:
        """Yield places at the same distances from each other as the given addresses."""
        ends = [
            at + end
            for each, at, strides in group
            for end in reach(each.view.shape, strides, each.view.itemsize)
        ]
        start = min(ends) // _ALIGNMENT * _ALIGNMENT
        size = _aligned(max(ends) - start)
        buffer = self._buffer(
            " and ".join(each.name for each, *_ in group), group[-1][0].view, size, size, None
        )
        for array, address, strides in group:
            yield Place(array, buffer, address - start, array.view.shape, strides)

    def _buffer(self, name: str, like: View, size: int, extent: int, fill: Fill | None) -> Buffer:
        room = self._way.batch and self._way.batch.room
        taken = sum(len(each.addresses) for each in self.buffers) if room else 0
        if room and taken + size + sum(_margins(size, extent, like.itemsize)) > room:
            raise MemoryError
        # Each margin has a number of its own, so that a copy from one to another shows.
        fill = fill or self._way.margins
        byte = _BYTES[fill] + (len(self.buffers) % 16 if fill is Fill.NUMBER else 0)
        self.buffers.append(Buffer(name, like, size, extent, byte))
        return self.buffers[-1]


def _margins(size: int, extent: int, itemsize: int) -> tuple[int, int]:
    """Return the bytes before and after. An offset that has wrapped lands 2**31 before its array."""
    wraps = [wrap for wrap in (PAST_32_BITS, PAST_32_BITS * itemsize) if size > wrap]
    before = max([min(size, _MOST_BEFORE), *wraps])
    after = max(extent - size, min(size, _MOST_AFTER))
    return _aligned(before + _ALIGNMENT), _aligned(after + _LEAST_MARGIN * itemsize)


def _mark_for(like: View, byte: int) -> int:
    """Return the integer with which to fill memory for a type, given each byte of a float."""
    if libraries.is_inexact(like.dtype):
        return int.from_bytes(bytes([byte]) * gcd(like.itemsize, 8), signed=True)
    return min(byte, 1)


def _without_repeats(shape: tuple[int, ...], strides: Strides) -> tuple[int, ...]:
    return tuple(size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
