"""Lays out the walk in tiles.cuh: which elements make a tile, where their copy lies, and who reads them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from rawguard.kernels.geometry import Axis, Geometry, evenly_spaced
from rawguard.kernels.integers import ceil_div, even_part, round_up
from rawguard.kernels.variants import LARGEST_STATE, SHARED_BYTES, WARP, Walk

CHUNK = 16  # bytes that are copied at once
GAP = 32  # bytes between elements that are cheaper to copy than to skip
BANKS = 32  # of four bytes each, in shared memory
LONGEST_SHORT_RUN = 64  # elements. Up to it, a loop over a result's elements would cost as much as they do
KEPT_SIDES, SEGMENT_SIDES = 3, 3  # the most that a tile has


@dataclass(frozen=True)
class TileShape:
    """Upper limits for a tile and its block. Any give the right answer."""

    threads: int
    bytes: int
    results: int
    written_run: int = 1  # results that are neighbours in the output, if they are not in the input
    written_first: bool = False  # the next block takes the neighbouring tile in the output, not in the input
    kept_first: bool = True  # neighbouring threads have different results
    dense: bool = False  # threads read the run 16 bytes at a time


@dataclass(eq=False)
class Side:
    """An axis within a tile: `threads` take its `extent` positions in turn."""

    axis: Axis = field(default=Axis(1, 0))
    weight: int = 0  # in the number of a result
    extent: int = 1
    threads: int = 1
    spacing: int = 1  # between the numbers of those threads
    pitch: int = 0  # the stride in the copy

    @property
    def tiles(self) -> int:
        return ceil_div(self.axis.size, self.extent)


class Copy(NamedTuple):
    """A tile as it is copied: a dense segment at each position of `sides`."""

    segment_bytes: int
    sides: list[Side]
    pitches: dict[Side, int]
    buffer_bytes: int


@dataclass(frozen=True)
class Tiles:
    walk: Walk
    run: Side
    outer: Side
    kept: list[Side]  # that of neighbouring threads first
    cuts: list[Side]  # the axes with several tiles, kept ones first
    copy: Copy
    grid: tuple[int, int]
    short_run: int  # the elements of a result, if they are few and one thread finds them all. Else 0
    most_threads: int  # if the results outnumber them, the threads take them in turn
    least_shared_bytes: int = 0
    evicts_first: bool = False  # the input leaves the L2 cache before the results do

    @property
    def count(self) -> int:
        return math.prod(side.tiles for side in self.cuts)

    @property
    def team(self) -> int:
        """The threads that share a result."""
        return self.run.threads * self.outer.threads

    @property
    def busy_threads(self) -> int:
        return self.team * math.prod(side.threads for side in self.kept)

    @property
    def threads(self) -> int:
        return round_up(min(self.busy_threads, self.most_threads), WARP)

    @property
    def written_run(self) -> int:
        """How many results follow each other in the first output as they do among the threads."""
        return evenly_spaced([(side.extent, side.axis.first) for side in self.kept])

    @property
    def output_reach(self) -> int:
        """The most bytes between two results of a tile."""
        return sum((side.extent - 1) * max(abs(side.axis.first), abs(side.axis.second)) for side in self.kept)

    def shared_bytes(self, state_bytes: int) -> int:
        """The size of the copy, and of the table through which a team merges."""
        table = self.threads * state_bytes if self.team > 1 else 0
        return max(self.copy.buffer_bytes + table, self.least_shared_bytes)

    @property
    def reach(self) -> int:
        """The bytes of the input from a tile's first element to the end of its last segment."""
        return self.copy.segment_bytes + sum((side.extent - 1) * side.axis.input for side in self.copy.sides)


class Outline(NamedTuple):
    """Which elements make a tile. It is far quicker to find than the place of their copy."""

    run: Side
    outer: Side
    lanes: list[Side]  # all sides, that of neighbouring threads first
    cuts: list[Side]
    grid: tuple[int, int]


def lay_out_tiles(geometry: Geometry, shape: TileShape, blocks: int) -> Tiles | None:
    """The tiles, for a device that runs `blocks` at once, or None if the layout has none of this shape."""
    outline = outline_tiles(geometry, shape, blocks)
    if outline is None:
        return None
    run, outer, lanes, cuts, grid = outline
    copy = _best_copy(geometry, lanes, cuts, CHUNK if shape.dense else geometry.itemsize)
    if copy is None:
        return None
    for side, pitch in copy.pitches.items():
        side.pitch = pitch
    owned = [side for side in lanes if side.weight and side.extent > 1]
    owned += [Side(spacing=math.prod(side.threads for side in lanes))] * (KEPT_SIDES - len(owned))
    is_alone = run.threads == outer.threads == 1 and all(side.weight for side in cuts)
    short_run = geometry.count if is_alone and is_short(geometry, shape.dense) else 0
    walk: Walk = "dense tiles" if shape.dense else "strided tiles"
    tiles = Tiles(walk, run, outer, owned, cuts, copy, grid, short_run, shape.threads)
    is_narrow = max(tiles.reach, tiles.output_reach if short_run else 0) < 2**31
    return tiles if is_narrow and tiles.shared_bytes(LARGEST_STATE) <= SHARED_BYTES else None


def outline_tiles(geometry: Geometry, shape: TileShape, blocks: int) -> Outline | None:
    """The outline of the tiles, or None if the layout has none of this shape."""
    if not geometry.is_plain:
        return None
    weights = (math.prod(axis.size for axis in geometry.kept[:place]) for place in range(len(geometry.kept)))
    kept = [Side(axis, weight) for axis, weight in zip(geometry.kept, weights, strict=True)]
    reduced = sorted(map(Side, (geometry.run, *geometry.outer)), key=_stride)
    if shape.dense and reduced[0].axis.input != geometry.itemsize:
        return None
    width = CHUNK // geometry.itemsize if shape.dense else 1

    step = min((side.axis.input for side in (*kept, *reduced) if side.axis.input), default=1)
    room = max(1, shape.bytes // min(step, GAP))
    turns = max(room // geometry.count // shape.threads, 1) if is_short(geometry, shape.dense) else 1
    lanes = _spread_results(kept, shape, min(shape.results, turns * shape.threads))
    results = math.prod(side.extent for side in kept)
    run, outer = _spread_elements(reduced, max(1, room // results), shape.threads // results, width)
    lanes = [*lanes, *sorted((run, outer), key=_stride)]
    if not shape.kept_first:
        lanes.sort(key=_stride)
    for place, side in enumerate(lanes):
        side.spacing = math.prod(earlier.threads for earlier in lanes[:place])

    if shape.written_first:
        kept.sort(key=lambda side: abs(side.axis.first))
    # The reduced axis whose last tile may be short goes last.
    cuts = [side for side in (*kept, *reversed(reduced)) if side.tiles > 1]
    return Outline(run, outer, lanes, cuts, _grid(cuts, blocks, width if cuts and cuts[-1] is run else 1))


def is_short(geometry: Geometry, dense: bool) -> bool:
    """Whether a result can be folded with no loop. A vector must not reach from one run into the next."""
    run = min((geometry.run, *geometry.outer), key=lambda axis: axis.input)
    straddles = dense and geometry.outer and run.size * geometry.itemsize % CHUNK
    return geometry.count <= LONGEST_SHORT_RUN and len(geometry.outer) <= 1 and not straddles


def _spread_results(kept: list[Side], shape: TileShape, room: int) -> list[Side]:
    """Gives a tile up to `room` results. Returns their sides, that of neighbouring threads first."""
    written: list[Side] = []
    missing, by_output = shape.written_run, sorted(kept, key=lambda side: abs(side.axis.first))
    if kept[0] is not by_output[0] and room // kept[0].axis.size >= WARP // 2:
        missing = min(missing, room // kept[0].axis.size)  # a short row of the input is not worth cutting
    for side in by_output[: KEPT_SIDES - 1]:
        if missing > 1:
            written.append(side)
            side.extent = even_part(side.axis.size, min(missing, room), WARP)
            room //= side.extent
            missing = ceil_div(missing, side.extent) if side.tiles == 1 else 1
    sides = [*written, *(side for side in kept if side not in written)][:KEPT_SIDES]
    for side in sorted(sides, key=_stride):
        room *= side.extent
        side.threads = side.extent = even_part(side.axis.size, room, WARP)
        room //= side.extent
    return sides


def _spread_elements(reduced: list[Side], room: int, team: int, width: int) -> tuple[Side, Side]:
    """Gives each result `room` elements of a tile and up to `team` threads. Returns the run and the rest."""
    run, outer = reduced[0], reduced[1] if len(reduced) > 1 else Side()
    run.extent = min(run.axis.size, room)
    outer.extent = min(outer.axis.size, room // run.extent)
    if width == 1 and outer.extent > run.extent:
        run, outer = outer, run
    vectors, team = ceil_div(run.extent, width), max(team, 1)

    def turns(outer_threads: int) -> tuple[int, int]:
        each_run = ceil_div(vectors, team // outer_threads) * width + 4  # starting one costs a few elements
        return ceil_div(outer.extent, outer_threads) * each_run, outer_threads

    most = min(team, outer.extent)
    outer.threads = min({ceil_div(most, parts) for parts in (1, 2, 3, 4, 8, most)}, key=turns)
    run.threads = min(team // outer.threads, vectors)
    return run, outer


def _grid(cuts: list[Side], blocks: int, width: int) -> tuple[int, int]:
    """The grid of about `blocks` blocks. Shrinks the last cut, to give each of them the same work."""
    across = math.prod(side.tiles for side in cuts if side.weight)
    along = math.prod(side.tiles for side in cuts if not side.weight)
    if along == 1:
        return across, 1
    last, splits = cuts[-1], min(max(1, blocks // across), along, 2**16 - 1)
    others = along // last.tiles
    even = ceil_div(last.axis.size, round_up(along, splits) // others)
    last.extent = min(last.extent, round_up(even, last.threads * width))
    along = others * last.tiles
    return across, ceil_div(along, ceil_div(along, splits))


def _best_copy(geometry: Geometry, lanes: list[Side], cuts: list[Side], read_bytes: int) -> Copy | None:
    """The copy that is cheapest to make and to read: padding takes room, and may part colliding threads."""
    sides = sorted((side for side in lanes if side.extent > 1), key=_stride)
    spans = [geometry.itemsize]
    for side in sides:
        if side.axis.input > spans[-1] + GAP:
            break
        spans.append(spans[-1] + (side.extent - 1) * side.axis.input)
    starts = [step * side.axis.input for side in cuts for step in (side.extent, side.axis.size)]

    def copy_with(inner: int, padding: int) -> Copy:
        grain = math.gcd(CHUNK, *starts, *(side.axis.input for side in sides[inner:]))
        size = segment = round_up(spans[inner] + CHUNK - grain + geometry.residue % grain, CHUNK)
        pitches = {side: side.axis.input for side in sides[:inner]}
        for side in sides[inner:]:
            pitches[side] = size + (side.axis.input - size) % CHUNK + padding * (side.threads > 1)
            size = side.extent * pitches[side]
        return Copy(segment, sides[inner:], pitches, round_up(size, CHUNK) + 2 * CHUNK)

    def cost(copy: Copy) -> float:
        places = (
            sum(
                thread
                // side.spacing
                % side.threads
                * max(copy.pitches[side], read_bytes * (side is sides[0]))
                for side in sides
            )
            for thread in range(WARP)
        )
        words = {word for place in places for word in range(place // 4, (place + read_bytes + 3) // 4)}
        passes = max(Counter(word % BANKS for word in words).values())
        size = copy.buffer_bytes / (math.prod(side.extent for side in sides) * geometry.itemsize)
        return 0.7 * passes / read_bytes + size + len(copy.sides) / 8 + CHUNK / copy.segment_bytes

    inners = [
        inner
        for inner in range(max(len(sides) - SEGMENT_SIDES, 0), len(spans))
        if inner == len(spans) - 1 or (spans[inner] >= CHUNK and sides[inner].threads > 1)
    ]
    copies = [copy_with(inner, padding) for inner in inners for padding in (0, 16, 32, 64)]
    return min(copies, key=cost, default=None)


def _stride(side: Side) -> int:
    return side.axis.input
