"""The ways in which a call is varied, as plain data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from rawguard.runtime.devices import require_device
from rawguard.runtime.views import View, dense_strides
from rawguard.testing.calls.arguments import Array
from rawguard.testing.calls.libraries import Strides

VECTOR_BYTES = 16  # A GPU's widest load, which must be aligned.


class Shift(NamedTuple):
    """An output that starts `distance` bytes after an input, in one buffer."""

    output: Array
    input: Array
    distance: int


@dataclass(frozen=True)
class Way:
    name: str
    cure: str = ""
    strides: Mapping[Array, Strides] = field(default_factory=dict)
    shift: Shift | None = None
    late_inputs: bool = False  # they are still being written when the function is called
    side_stream: bool = False
    current_device: int | None = None
    lacks: str = ""  # why it cannot be tried


PLAIN = Way("on plain copies")


def ways_for(arrays: Sequence[Array]) -> Iterator[Way]:
    for array in arrays:
        yield from _with_other_strides(array)
    for output in arrays:
        if output.is_output:
            yield from _overlapping(output, [array for array in arrays if not array.is_output])
    yield from _on_gpus(arrays)


def home_device(arrays: Sequence[Array]) -> int | None:
    """The GPU of the first array that is on one."""
    return next((array.view.device for array in arrays if array.view.device is not None), None)


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype or dtype.startswith((">f", ">c"))


def _with_other_strides(array: Array) -> Iterator[Way]:
    shape, itemsize = array.view.shape, array.view.itemsize
    if prod(shape) < 2:
        return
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
    cure = f"Pass the strides of {array.name} to the kernel, make it contiguous first, or refuse it."
    for words, strides in layouts.items():
        if in_use(strides) not in tried:
            tried.add(in_use(strides))
            yield Way(f"with other strides: {array.name} {words}", cure, strides={array: strides})


def _overlapping(output: Array, inputs: Sequence[Array]) -> Iterator[Way]:
    ways = [
        Way(
            f"with {output.name} overlapping {source.name}, shifted by {distance:+} bytes",
            f"Refuse the overlap, as @checked_outputs does, or copy {source.name} first.",
            shift=Shift(output, source, distance),
        )
        for source in inputs
        for distance in _distances(output.view, source.view)
    ]
    yield from ways or [
        Way(f"with {output.name} overlapping an input", lacks="no input can share its memory")
    ]


def _distances(output: View, source: View) -> list[int]:
    """A short shift and a long one, each way. Which of them shows depends on the order of the loop."""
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


def _on_gpus(arrays: Sequence[Array]) -> Iterator[Way]:
    device = home_device(arrays)
    lacks = "no argument is on a GPU" if device is None else ""
    yield Way(
        "on a side stream",
        "Launch every kernel and copy on the caller's current stream.",
        late_inputs=True,
        side_stream=True,
        lacks=lacks,
    )
    other = None if device is None else next((k for k in range(require_device()) if k != device), None)
    # Where one device can read another's memory, only inputs that are late show a launch on the wrong one.
    yield Way(
        "on a device that is not current",
        "Guard the launch with the device of its arrays, as DeviceGuard(x) does.",
        late_inputs=True,
        current_device=other,
        lacks=lacks or ("it needs two GPUs, or `rawguard run --second-gpu`" if other is None else ""),
    )
