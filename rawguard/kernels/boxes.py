"""Lays out the walk in boxes.cuh: which elements of a gradient one block writes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rawguard.kernels.integers import ceil_div, even_part
from rawguard.kernels.variants import RUNS

SIDES = 5  # the most axes along which a box has several elements
ROWS = 512  # the most in a box
LONGEST_SIDE = 2**28  # in elements of any array, so that offsets within a box take 32 bits


class Dimension(NamedTuple):
    """An axis of the input, with its strides in elements. Those of the results are 0 if it is reduced."""

    size: int
    gradient: int
    x: int
    saved: int
    for_first: int
    for_second: int

    @property
    def is_kept(self) -> bool:
        return self.saved > 0


@dataclass(frozen=True)
class BoxShape:
    """Upper limits for a box, and what its parts cost beside one element. Any give the right answer."""

    threads: int
    elements: int
    results: int
    row_cost: float
    result_cost: float
    scattered_cost: float  # of a result that has no neighbour in the box


class Side(NamedTuple):
    """A dimension within a box."""

    dimension: Dimension
    extent: int
    step: int  # from one box to the next
    slot: int  # its stride in the table

    @property
    def boxes(self) -> int:
        return 1 + ceil_div(self.dimension.size - self.extent, self.step)


@dataclass(frozen=True)
class Box:
    sides: list[Side]  # in the gradient's order, fastest first
    in_row: int  # how many of them make a row
    runs: list[int]  # the elements along each run of kept or of reduced sides in a row
    rows: int
    vectors: int  # the most in a row
    edges: int  # the most elements of a row that are in no vector
    slots: int
    reads_whole_vectors: bool  # whether an aligned input lies as the gradient does, vector by vector


def merged(dimensions: Sequence[Dimension]) -> list[Dimension]:
    """The fewest dimensions, joined wherever all strides continue."""
    joined: list[Dimension] = []
    for each in dimensions:
        if joined and each[1:] == tuple(joined[-1].size * stride for stride in joined[-1][1:]):
            joined[-1] = joined[-1]._replace(size=joined[-1].size * each.size)
        elif each.size > 1:
            joined.append(each)
    return joined or [Dimension(1, 1, 1, 0, 0, 0)]


def lay_out_box(dimensions: Sequence[Dimension], shape: BoxShape, lanes: int, is_copied: bool) -> Box:
    """`lanes` are the elements in a vector. If `is_copied`, each element has a slot, and else each result."""
    extents, in_row = _grown(dimensions, shape), 1
    most = _row_rank(dimensions)
    while in_row < most and extents[in_row - 1] == dimensions[in_row - 1].size and extents[in_row] > 1:
        in_row += 1
    last, across = dimensions[in_row - 1], dimensions[in_row:]
    rows_align = math.gcd(last.gradient * last.size, *(each.gradient for each in across)) % lanes == 0
    # Rows that start anywhere overlap by a vector, so that those in the middle have no edges to write.
    overlap, longest = ceil_div(lanes, last.gradient), extents[in_row - 1]
    if rows_align or longest < 8 * overlap or last.size < 2 * longest:
        overlap = 0

    sides, slots = [], 1
    for place, (each, extent) in enumerate(zip(dimensions, extents, strict=True)):
        shared = overlap if each is last else 0
        whole_sectors = 2 * lanes // math.gcd(2 * lanes, each.gradient)
        extent = extent if shared else even_part(each.size, extent, whole_sectors)
        if is_copied:  # vectors stay aligned in the copy
            slot = each.gradient if place < in_row else slots + (each.gradient - slots) % lanes
        elif each.is_kept:  # an odd stride spreads the threads that fill the table over the banks
            slot = slots | 1 if place >= in_row and slots >= 16 else slots
        else:
            slot = 0
        sides.append(Side(each, extent, extent - shared, slot))
        slots += (extent - 1) * slot

    by_kind = itertools.groupby(sides[:in_row], key=lambda side: side.dimension.is_kept)
    runs = [math.prod(side.extent for side in run) for _, run in by_kind]
    length, rows = math.prod(runs), math.prod(side.extent for side in sides[in_row:])
    is_aligned = rows_align and length % lanes == 0
    vectors = length // lanes if is_aligned or length >= 3 * lanes else 0
    edges = length - lanes * max(vectors - (not is_aligned), 0)
    alike = dimensions[0].x == 1 and all((each.x - each.gradient) % lanes == 0 for each in across)
    return Box(sides, in_row, runs, rows, vectors, edges, slots, alike)


def _grown(dimensions: Sequence[Dimension], shape: BoxShape) -> list[int]:
    """A box is doubled along the axis that makes an element cheapest, until it is full."""
    places, row_places = range(len(dimensions)), range(_row_rank(dimensions))
    kept = sorted(
        (place for place in places if dimensions[place].is_kept), key=lambda at: dimensions[at].saved
    )
    longest = [min(each.size, 1 + LONGEST_SIDE // max(each[1:])) for each in dimensions]

    def dense_run(extents: list[int], order: Sequence[int]) -> int:
        run = 1
        for place in order:
            run *= extents[place]
            if extents[place] < dimensions[place].size:
                break
        return run

    def cost(extents: list[int]) -> float:
        each_result = shape.result_cost + shape.scattered_cost / dense_run(extents, kept)
        results = math.prod(extents[place] for place in kept)
        return shape.row_cost / dense_run(extents, places) + each_result * results / math.prod(extents)

    extents = [1] * len(dimensions)
    while True:
        elements, results = math.prod(extents), math.prod(extents[place] for place in kept)
        larger = []
        for place, extent in enumerate(extents):
            most = min(longest[place], 2 * extent, extent * shape.elements // elements)
            if place in kept:
                most = min(most, extent * shape.results // results)
            if most > extent and (extent > 1 or len(extents) - extents.count(1) < SIDES):
                grown = [*extents[:place], most, *extents[place + 1 :]]
                if math.prod(grown) <= ROWS * dense_run(grown, row_places):
                    larger.append(grown)
        if not larger:
            return extents
        extents = min(larger, key=cost)


def _row_rank(dimensions: Sequence[Dimension]) -> int:
    """The most dimensions that a row can have. Its elements must be evenly spaced in the input."""
    runs = 1
    for rank, (before, each) in enumerate(itertools.pairwise(dimensions), 1):
        runs += each.is_kept != before.is_kept
        if each.x != before.x * before.size or runs > RUNS:
            return rank
    return len(dimensions)
