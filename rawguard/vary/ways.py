"""The ways in which a call is varied, as plain data."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

from rawguard.runtime.devices import require_device
from rawguard.runtime.views import View, dense_strides
from rawguard.vary.call import Array
from rawguard.vary.libraries import Strides, is_inexact

VECTOR_BYTES = 16  # A GPU's widest load, which must be aligned.
LARGE, RESIZED, ODD = (
    "on a batch of more than 2**31 elements",
    "on another batch",
    "starting at an odd element",
)


class Fill(enum.Enum):
    """What memory holds before the call. Integers may be indices, so they get 1 for either poison."""

    ZERO = "zero"
    NAN = "NaN"  # It survives a product with zero.
    NUMBER = "a large number"  # It survives a maximum or a comparison.


class Layout(NamedTuple):
    array: Array
    strides: Strides
    offset: int = 0  # in bytes, from an aligned address
    gaps: Fill = Fill.NUMBER  # what lies between and around its elements


class Shift(NamedTuple):
    """An output that starts `distance` bytes after an input, in one buffer."""

    output: Array
    input: Array
    distance: int


class Batch(NamedTuple):
    """Arrays of `length` rows, which are repeated until they have `rows`."""

    arrays: tuple[Array, ...]
    length: int
    rows: int
    room: int | None = None  # Of a large batch, the bytes that it may take. Only its two ends are read.


@dataclass(frozen=True, eq=False)
class Way:
    name: str
    rule: str = ""  # what it is if the outcome changes; empty for a trial that only measures
    cure: str = ""
    layout: Layout | None = None
    shift: Shift | None = None
    margins: Fill = Fill.ZERO
    fresh: Fill = Fill.ZERO
    side_stream: bool = False
    current_device: int | None = None
    nudge: int = 0  # If not 0, the seed by which each number is changed in its last bits.
    # The plain way that this one is held against has these three too.
    values: Mapping[Array, Any] = field(default_factory=dict)  # in the place of some arrays' own
    batch: Batch | None = None
    backward: bool = True
    lacks: str = ""  # why it cannot be tried

    def plain(self) -> Way:
        return Way("on plain copies", values=self.values, batch=self.batch, backward=self.backward)

    @property
    def risk(self) -> str:
        """Return the name of this kind of way, if it is apt to end the process's use of CUDA."""
        if self.batch:
            return LARGE if self.batch.room else RESIZED
        return ODD if self.layout and self.layout.offset else ""

    @property
    def has_late_inputs(self) -> bool:
        """Where one device can read another's memory, only late inputs show a launch on the wrong one."""
        return self.side_stream or self.current_device is not None


def poisoning(base: Way) -> Iterator[Way]:
    start = f"{base.name}, with" if base.batch else "with"
    around = replace(base, rule="out-of-bounds", cure="Mask each load and store by the array's size.")
    for fill in (Fill.NAN, Fill.NUMBER):
        yield replace(around, name=f"{start} {fill.value} around each array", margins=fill)
    cure = "Write every element before it is read or returned, or allocate with zeros."
    for fill in (Fill.NUMBER, Fill.NAN):
        name = f"{start} {fill.value} in fresh memory"
        yield replace(base, name=name, rule="unwritten-memory", cure=cure, fresh=fill)


def with_other_strides(base: Way, array: Array) -> Iterator[Way]:
    shape, itemsize = array.view.shape, array.view.itemsize
    dense = dense_strides(shape, itemsize)
    layouts = {"contiguous": dense, "transposed in memory": dense_strides(shape[::-1], itemsize)[::-1]}
    # Code often heeds some strides and assumes the others, so each axis gets its turn.
    for axis, size in enumerate(shape):
        if size > 1:
            stepped = tuple(stride * 2 if k <= axis else stride for k, stride in enumerate(dense))
            layouts[f"stepped along axis {axis}"] = stepped

    def in_use(strides: Strides) -> Strides:
        return tuple(stride for stride, size in zip(strides, shape, strict=True) if size > 1)

    tried = {in_use(array.view.strides)}
    for words, strides in layouts.items():
        if in_use(strides) not in tried and prod(shape) > 1:
            tried.add(in_use(strides))
            yield _laid_out(base, Layout(array, strides), words)


def expanded(base: Way, gradient: Array) -> Way:
    """Return the way in which `.sum().backward()` gives a gradient: one number, with strides of 0."""
    layout = Layout(gradient, (0,) * len(gradient.view.shape))
    ones = {gradient: gradient.values.new_ones(gradient.view.shape)}
    return replace(_laid_out(base, layout, "expanded, as after a sum"), values=ones)


def at_an_odd_element(base: Way, array: Array) -> Way:
    layout = Layout(array, array.view.strides, array.view.itemsize)
    cure = f"Check the alignment of {array.name} before loading it in vectors, and copy it or refuse it."
    return replace(_laid_out(base, layout, ODD), cure=cure)


def overlapping(output: Array, inputs: Sequence[Array]) -> list[Way]:
    ways = [
        Way(
            f"with {output.name} overlapping {source.name}, shifted by {distance:+} bytes",
            "overlapping-output",
            f"Refuse the overlap, as @checked_outputs does, or copy {source.name} first.",
            shift=Shift(output, source, distance),
            backward=False,
        )
        for source in inputs
        for distance in _distances(output.view, source.view)
    ]
    lacks = "no input can share its memory"
    return ways or [Way(f"with {output.name} overlapping an input", "overlapping-output", lacks=lacks)]


def on_gpus(base: Way, device: int | None) -> Iterator[Way]:
    lacks = "no argument is on a GPU" if device is None else ""
    yield replace(
        base,
        name="on a side stream",
        rule="default-stream",
        cure="Launch every kernel and copy on the caller's current stream.",
        side_stream=True,
        lacks=lacks,
    )
    other = None if device is None else next((k for k in range(require_device()) if k != device), None)
    yield replace(
        base,
        name="on a device that is not current",
        rule="wrong-device",
        cure="Guard the launch with the device of its arrays, as DeviceGuard(x) does.",
        current_device=other,
        lacks=lacks or ("it needs two GPUs, or `rawguard run --second-gpu`" if other is None else ""),
    )


def _laid_out(base: Way, layout: Layout, words: str) -> Way:
    name = layout.array.name
    cure = f"Have the kernel use every stride of {name}, make it contiguous first, or refuse it."
    return replace(
        base, name=f"with other strides: {name} {words}", rule="unchecked-strides", cure=cure, layout=layout
    )


def _distances(output: View, source: View) -> list[int]:
    """Return a short shift and a long one, each way. Which of them shows depends on the order of the loop."""
    # Integers of another type are likely to be indices, and overwritten ones would crash the process.
    is_like = source.dtype == output.dtype or is_inexact(source.dtype)
    if not is_like or (source.library, source.device) != (output.library, output.device):
        return []
    shorter = min(prod(view.shape) * view.itemsize for view in (output, source))
    unit = max(output.itemsize, source.itemsize)
    if output.device is not None and shorter > VECTOR_BYTES:
        unit = max(unit, VECTOR_BYTES)
    lengths = sorted({unit, shorter // 2 // unit * unit} - {0})
    after = [length for length in lengths if length < prod(source.shape) * source.itemsize]
    before = [-length for length in lengths if length < prod(output.shape) * output.itemsize]
    return after + before if shorter else []
