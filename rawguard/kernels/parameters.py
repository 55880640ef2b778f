"""Packs a kernel's argument, as parameters.cuh, spans.cuh and tiles.cuh declare it."""

from __future__ import annotations

import array
import math
import struct

from rawguard.kernels.geometry import NARROW_AXES, Geometry
from rawguard.kernels.integers import ceil_div, inverse, small_divisor
from rawguard.kernels.problem import BYTE_TIES, MOMENTS, WITH_TIES, Problem
from rawguard.kernels.spans import Spans
from rawguard.kernels.tiles import CHUNK, LONGEST_SHORT_RUN, SEGMENT_SIDES, Side, Tiles
from rawguard.kernels.variants import WARP, flip_mask

GENERAL_AXES = 64
# In elements. The next kernel's blocks take whatever room ours leave, so if they come early they are spread
# unevenly. That costs a large reduction up to a quarter of its time, and saves a small one a microsecond.
ADMITS_NEXT_BELOW = 2**23

# They change with every call, and the rest follows them. A native format is the quickest to pack.
POINTERS = struct.Struct("5P")
_SCALARS = struct.Struct("<3Q2qQ32sI4s2B4?2x")
_AXIS = struct.Struct("<Q4q")
_CUT = struct.Struct("<Q4Iq")
_SPANS = struct.Struct("<Q2q14I")
_OFFSETS = struct.Struct("<2Q")
_SKIP = struct.Struct("<4I")
_SIDE = struct.Struct("<8I")
_CARRY = struct.Struct("<3I")
_COUNTS = struct.Struct("<6I5?3x64I4x")


def common(problem: Problem, geometry: Geometry, splits: int, powers: bytes = b"") -> bytes:
    """`Parameters`, after the pointers. `powers` are the four sizes that it holds as logarithms."""
    scales, run = b"", geometry.run
    if problem.operation in MOMENTS or problem.operation in WITH_TIES:
        divisor, count = geometry.divisor(problem), geometry.count
        scales = packed_reals(
            problem.dtype, 1 / count, divisor, 1 / divisor if divisor else math.inf, problem.count // count
        )
    packed = _SCALARS.pack(
        geometry.results,
        geometry.runs,
        run.size,
        run.input,
        run.first,
        flip_mask(problem.operation, problem.dtype),
        scales,
        splits,
        powers,
        len(geometry.kept),
        len(geometry.outer),
        problem.operation == "std_mean",
        geometry.misaligned,
        geometry.elements < ADMITS_NEXT_BELOW,
        problem.operation == BYTE_TIES,
    )
    for size, stride, first, second in geometry.kept + geometry.outer:
        packed += _AXIS.pack(inverse(size), size, first, second, stride)
    return packed.ljust(
        _SCALARS.size + _AXIS.size * (GENERAL_AXES if geometry.general else NARROW_AXES), b"\0"
    )


def packed_reals(dtype: str, *numbers: float) -> bytes:
    """Numbers in the precision in which elements of this dtype are summed."""
    return array.array("f" if dtype in ("float16", "bfloat16", "float32") else "d", numbers).tobytes()


def of_spans(geometry: Geometry, spans: Spans) -> bytes:
    """What `SpanParameters` adds to `Parameters`."""
    run, period = spans.run, spans.width * spans.inner
    block_reach = (run.size - 1) * run.input + period * geometry.itemsize + CHUNK
    safe_steps = max(0, run.size - ceil_div(CHUNK, run.input or 1))
    divisors = (spans.vectors, spans.width, spans.inner, period)
    return _cut(spans.neighbours, spans.width, spans.neighbours, 0) + _SPANS.pack(
        *(max(0, geometry.reach - block_reach), spans.folds * run.input, spans.layers.input),
        *(number for size in divisors for number in small_divisor(size)),
        *(spans.folds, run.size, spans.rows, safe_steps // spans.folds, spans.team),
        min(max(spans.threads // spans.width, 1), ceil_div(spans.team * spans.folds * spans.inner, 4)),
    )


def of_tiles(geometry: Geometry, tiles: Tiles) -> bytes:
    """What `TiledParameters` adds to `Parameters`."""
    run, outer, copy, short_run = tiles.run, tiles.outer, tiles.copy, tiles.short_run
    cuts = b"".join(_cut(side.axis.size, side.extent, side.weight, side.axis.input) for side in tiles.cuts)
    offsets = _OFFSETS.pack(geometry.reach, max(0, geometry.reach - tiles.reach))

    skips, copied = b"", copy.segment_bytes
    in_input = in_copy = copied  # how far each has come after `copied` bytes
    for side in (*copy.sides, *[Side()] * (SEGMENT_SIDES - len(copy.sides))):
        jumps = (side.axis.input - in_input) % 2**32, (side.pitch - in_copy) % 2**32
        skips += _SKIP.pack(*small_divisor(copied), *jumps)
        copied, in_input, in_copy = (side.extent * each for each in (copied, side.axis.input, side.pitch))

    sides = b"".join(
        _SIDE.pack(
            *(*small_divisor(side.spacing), *small_divisor(side.threads)),
            *(side.extent, side.pitch, side.threads * side.pitch, side.weight),
        )
        for side in (run, outer, *tiles.kept)
    )
    steps = [turn * run.threads * run.pitch for turn in range(LONGEST_SHORT_RUN)]
    # A few short runs are read as one, whose elements are not evenly spaced.
    steps[:short_run] = (
        turn % run.extent * run.pitch + turn // run.extent * outer.pitch for turn in range(short_run)
    )
    starts = [side.axis.input for side in (*tiles.kept, outer, *tiles.cuts) if side is not run]
    if run in tiles.cuts:
        starts.append(run.extent * run.axis.input)
    counts = _COUNTS.pack(
        tiles.output_reach if short_run else 0,
        *(len(tiles.cuts), tiles.count, copied, copy.buffer_bytes, tiles.busy_threads),
        *(run in tiles.cuts[-1:], outer in tiles.cuts[-1:]),
        math.gcd(geometry.residue, *starts) % CHUNK == 0,
        tiles.written_run >= 4 * WARP,
        tiles.evicts_first,
        *steps,
    )
    carries = b"".join(map(_carry, tiles.kept, (Side(), *tiles.kept)))
    return cuts.ljust(_CUT.size * (NARROW_AXES + 1), b"\0") + offsets + skips + sides + carries + counts


def _carry(side: Side, before: Side) -> bytes:
    """A step along a side takes the one before it back to its start."""
    strides = ((each.pitch, each.axis.first, each.axis.second) for each in (side, before))
    return _CARRY.pack(*((on - before.extent * back) % 2**32 for on, back in zip(*strides, strict=True)))


def _cut(size: int, extent: int, weight: int, stride: int) -> bytes:
    count = ceil_div(size, extent)
    return _CUT.pack(inverse(count), count, extent, size - extent, weight, stride)
