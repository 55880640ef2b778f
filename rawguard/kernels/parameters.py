"""Packs a kernel's argument, as parameters.cuh, spans.cuh and tiles.cuh declare it."""

from __future__ import annotations

import ctypes
import math
import struct

from rawguard.kernels.geometry import NARROW_AXES, Geometry
from rawguard.kernels.integers import ceil_div
from rawguard.kernels.problem import Problem
from rawguard.kernels.spans import Spans
from rawguard.kernels.tiles import CHUNK, LONGEST_SHORT_RUN, SEGMENT_SIDES, Side, Tiles
from rawguard.kernels.variants import flip_mask

GENERAL_AXES = 64
# In elements. The next kernel's blocks take whatever room ours leave, so if they come early they are spread
# unevenly. That costs a large reduction up to a quarter of its time, and saves a small one a microsecond.
ADMITS_NEXT_BELOW = 2**23

POINTERS = struct.Struct("<4Q")  # they change with every call, and the rest follows them
_SCALARS = struct.Struct("<3Q2qQ24sI6B3?3x")
_AXIS = struct.Struct("<Q4q")
_CUT = struct.Struct("<Q4Iq")
_SPANS = struct.Struct("<Q2q14I")
_OFFSETS = struct.Struct("<2Q2q")
_SKIP = struct.Struct("<4I")
_SIDE = struct.Struct("<8I")
_COUNTS = struct.Struct("<5I3?x64I")


def common(
    problem: Problem, geometry: Geometry, splits: int, powers: tuple[int, ...] = (1, 1, 1, 1)
) -> bytes:
    """`Parameters`, after the pointers. `powers` are the four sizes that it holds as logarithms."""
    divisor = geometry.divisor(problem)
    scales = (1 / geometry.count, divisor, 1 / divisor if divisor else math.inf)
    if problem.dtype in ("float16", "bfloat16", "float32"):
        packed_scales = bytes((ctypes.c_float * 3)(*scales))
    else:
        packed_scales = bytes((ctypes.c_double * 3)(*scales))
    scalars = _SCALARS.pack(
        *(geometry.results, geometry.runs, geometry.run.size, geometry.run.input, geometry.run.first),
        flip_mask(problem.operation, problem.dtype),
        packed_scales,
        splits,
        *(power.bit_length() - 1 for power in powers),
        *(len(geometry.kept), len(geometry.outer), problem.operation == "std_mean", geometry.misaligned),
        geometry.elements < ADMITS_NEXT_BELOW,
    )
    axes = b"".join(
        _AXIS.pack(_inverse(axis.size), axis.size, axis.first, axis.second, axis.input)
        for axis in (*geometry.kept, *geometry.outer)
    )
    return scalars + axes.ljust(_AXIS.size * (GENERAL_AXES if geometry.general else NARROW_AXES), b"\0")


def of_spans(geometry: Geometry, spans: Spans) -> bytes:
    """What `SpanParameters` adds to `Parameters`."""
    run, period = spans.run, spans.width * spans.inner
    block_reach = (run.size - 1) * run.input + period * geometry.itemsize + CHUNK
    safe_steps = max(0, run.size - ceil_div(CHUNK, run.input or 1))
    divisors = (spans.vectors, spans.width, spans.inner, period)
    return _cut(spans.neighbours, spans.width, spans.neighbours, 0) + _SPANS.pack(
        *(max(0, geometry.reach - block_reach), spans.folds * run.input, spans.layers.input),
        *(number for size in divisors for number in _small_divisor(size)),
        *(spans.folds, run.size, spans.rows, safe_steps // spans.folds, spans.team),
        min(spans.threads // spans.width, ceil_div(spans.team * spans.folds * spans.inner, 4)),
    )


def of_tiles(geometry: Geometry, tiles: Tiles, short_run: int) -> bytes:
    """What `TiledParameters` adds to `Parameters`."""
    run, outer, turning, copy = tiles.run, tiles.outer, tiles.kept[0], tiles.copy
    cuts = b"".join(_cut(side.axis.size, side.extent, side.weight, side.axis.input) for side in tiles.cuts)
    offsets = _OFFSETS.pack(
        *(geometry.reach, max(0, geometry.reach - tiles.reach)),
        *(turning.threads * turning.axis.first, turning.threads * turning.axis.second),
    )

    skips, copied = b"", copy.segment_bytes
    in_input = in_copy = copied  # how far each has come after `copied` bytes
    for side in (*copy.sides, *[Side()] * (SEGMENT_SIDES - len(copy.sides))):
        jumps = (side.axis.input - in_input) % 2**32, (side.pitch - in_copy) % 2**32
        skips += _SKIP.pack(*_small_divisor(copied), *jumps)
        copied, in_input, in_copy = (side.extent * each for each in (copied, side.axis.input, side.pitch))

    sides = b"".join(
        _SIDE.pack(
            *(*_small_divisor(side.spacing), *_small_divisor(side.threads)),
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
        *(len(tiles.cuts), tiles.count, copied, copy.buffer_bytes, tiles.busy_threads),
        *(run in tiles.cuts[-1:], outer in tiles.cuts[-1:]),
        math.gcd(geometry.residue, *starts) % CHUNK == 0,
        *steps,
    )
    return cuts.ljust(_CUT.size * (NARROW_AXES + 1), b"\0") + offsets + skips + sides + counts


def _cut(size: int, extent: int, weight: int, stride: int) -> bytes:
    count = ceil_div(size, extent)
    return _CUT.pack(_inverse(count), count, extent, size - extent, weight, stride)


def _inverse(size: int) -> int:
    return ceil_div(2**64, size) % 2**64


def _small_divisor(size: int) -> tuple[int, int]:
    return size, ceil_div(2**31, size)
