"""The launch that writes a gradient: a pure function of the problem and the arrays' strides."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from rawguard.kernels.boxes import SIDES, Box, BoxShape, Dimension, lay_out_box, merged
from rawguard.kernels.integers import inverse, round_up, small_divisor
from rawguard.kernels.parameters import packed_reals
from rawguard.kernels.plan import Launch
from rawguard.kernels.problem import BYTE_TIES, ITEMSIZES, WITH_INDEX, Problem
from rawguard.kernels.variants import WARP, gradient_variant

MOST_CUTS = 40  # each at least doubles the number of elements
ROW_BYTES = 16  # of shared memory

OPERANDS = struct.Struct("<7Q")  # the pointers, which the rest follows
_SCALARS = struct.Struct("<16s2?6x2q8I9I?3x")
_ROW_SIDE = struct.Struct("<5I")
_RESULT_SIDE = struct.Struct("<6I")
_CUT = struct.Struct("<Q2I7q")


class Strides(NamedTuple):
    """In elements. The first two arrays have the input's shape, and the rest have that of a result."""

    gradient: tuple[int, ...]
    x: tuple[int, ...]
    saved: tuple[int, ...]
    for_first: tuple[int, ...]
    for_second: tuple[int, ...]


def plan_gradient(
    problem: Problem, strides: Strides, x_residue: int, shape: BoxShape | None = None
) -> Launch:
    """`x_residue` is the input's address modulo 16. The gradient is dense and aligned."""
    shape, itemsize = shape or _shape_for(problem), ITEMSIZES[problem.dtype]
    lanes, is_copied = 16 // itemsize, problem.operation in WITH_INDEX
    box = lay_out_box(_dimensions(problem, strides), shape, lanes, is_copied)
    is_packed = not x_residue and box.reads_whole_vectors
    variant = gradient_variant(
        problem.operation, problem.dtype, len(box.runs), box.sides[0].dimension.is_kept, is_packed
    )
    threads = min(shape.threads, round_up(box.rows * max(box.vectors, box.edges), WARP))
    # A copy starts where the box does within a vector, and factors have a gap after every eight.
    slots = round_up(box.slots + lanes - 1, lanes) if is_copied else box.slots + box.slots // 8
    shared_bytes = ROW_BYTES * box.rows + slots * (itemsize if is_copied else variant.factor_bytes)
    grid = (math.prod(side.boxes for side in box.sides), 1, 1)
    return Launch(variant, grid, threads, shared_bytes, _parameters(problem, box, slots))


def _dimensions(problem: Problem, strides: Strides) -> list[Dimension]:
    of_results, every = zip(*strides[2:], strict=True), []
    for axis, of_input in enumerate(zip(problem.shape, strides.gradient, strides.x, strict=True)):
        of_result = next(of_results) if problem.keepdims or axis not in problem.axes else ()
        every.append(Dimension(*of_input, *((0, 0, 0) if axis in problem.axes else of_result)))
    return merged(sorted(every, key=lambda each: each.gradient))


def _shape_for(problem: Problem) -> BoxShape:
    itemsize = ITEMSIZES[problem.dtype]
    threads, kib, results = (256, 32, 2048) if problem.operation in WITH_INDEX else (128, 16, 1024)
    return BoxShape(threads, kib * 1024 // itemsize, results, 64 / itemsize, 4, 8)


def _parameters(problem: Problem, box: Box, slots: int) -> bytes:
    """`BoxParameters`, after the pointers."""
    row_sides = [
        _ROW_SIDE.pack(*small_divisor(side.extent), side.slot, side.dimension.gradient, side.dimension.x)
        for side in box.sides[box.in_row :]
        if side.extent > 1
    ]
    kept = sorted(
        (side for side in box.sides if side.dimension.is_kept), key=lambda side: side.dimension.saved
    )
    result_sides = [
        _RESULT_SIDE.pack(*small_divisor(side.extent), side.slot, *side.dimension[3:])
        for side in kept
        if side.extent > 1
    ]
    cuts = [
        _CUT.pack(
            *(inverse(side.boxes), side.boxes, side.step, side.dimension.size - side.extent),
            *(not side.dimension.is_kept, *side.dimension[1:]),
        )
        for side in box.sides
        if side.boxes > 1
    ]
    indexed = next(((side.extent, side.slot) for side in box.sides if side not in kept), (1, 0))
    divisor, itemsize = max(problem.count - problem.correction, 0), ITEMSIZES[problem.dtype]
    packed = _SCALARS.pack(
        packed_reals(problem.dtype, 2 / divisor if divisor else math.inf, 1 / problem.count),
        *(problem.operation == "std_mean", problem.operation == BYTE_TIES),
        *(box.sides[0].dimension.x * itemsize, _near_end(box, 16 // itemsize)),
        *(number for size in (*[*box.runs, 1][:2], box.vectors, box.edges) for number in small_divisor(size)),
        *(math.prod(box.runs), box.rows, math.prod(side.extent for side in kept), slots, *indexed),
        *(len(row_sides), len(result_sides), len(cuts), any(side.step < side.extent for side in box.sides)),
    )
    packed += _padded(row_sides, _ROW_SIDE, SIDES) + _padded(result_sides, _RESULT_SIDE, SIDES)
    return packed + bytes(-len(packed) % 8) + _padded(cuts, _CUT, MOST_CUTS)


def _near_end(box: Box, lanes: int) -> int:
    """The offset in the input below which a box can read a vector past its end. 0 if its rows have gaps."""
    last_start = sum((side.dimension.size - side.extent) * side.dimension.x for side in box.sides)
    return last_start - lanes + 1 if box.sides[0].dimension.x == 1 else 0


def _padded(entries: list[bytes], layout: struct.Struct, count: int) -> bytes:
    return b"".join(entries).ljust(layout.size * count, b"\0")
