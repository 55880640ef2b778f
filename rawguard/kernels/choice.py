"""Chooses the walk for a layout. Any choice gives the right answer; these limits were measured on an H200.

Threads read straight into registers where rows or columns are long and aligned (`tuning.py`), or where a
short or unaligned stretch of memory recurs many times (`spans.py`). All else is copied in tiles, and sorted
out in shared memory (`tiles.py`).
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.integers import ceil_div, ceil_power, floor_power
from rawguard.kernels.spans import Spans, lay_out_spans
from rawguard.kernels.tiles import CHUNK, Tiles, TileShape, lay_out_tiles
from rawguard.kernels.tuning import Device, Tiling, choose_tiling, possible_walks
from rawguard.kernels.variants import LINE, SECTOR, SHARED_BYTES, WARP, loads

KIB = 1024
SMALL_INPUT = 40_000  # elements for each processor. Below it, the kernel that starts soonest is the fastest
RESERVED_BYTES = KIB  # of shared memory, by the driver for each block
WIDEST_STEP = 4  # in elements. Beyond it a copy holds mostly gaps


class Choice(NamedTuple):
    walk: Tiling | Spans | Tiles
    staged: bool = False  # a second launch writes the results, even if the grid does not split them


def choose(geometry: Geometry, device: Device, state_bytes: int) -> Choice:
    direct = choose_tiling(geometry, device)
    small = geometry.elements < SMALL_INPUT * device.processors
    if small or not geometry.is_plain or not 0 < geometry.fastest.input <= WIDEST_STEP * geometry.itemsize:
        return Choice(direct)

    # One element at a time is fast enough where elements, or the results, are wide.
    is_wide = geometry.itemsize >= 4 or (geometry.itemsize == 2 and geometry.indices and geometry.count <= 4)
    if is_wide and "short columns" in possible_walks(geometry):
        return Choice(Tiling("short columns", 256, 1))

    size = geometry.result_bytes
    scattered = geometry.written_run < min(WARP // 2, geometry.results)
    if geometry.fastest not in geometry.kept:
        if scattered and size <= (256 if _has_whole_lines(geometry) else 512):
            return Choice(_tiles(geometry, device, _transposing_rows(geometry)) or direct)
        return Choice(_for_rows(geometry, device, state_bytes) or direct)

    row_bytes = geometry.fastest.size * geometry.itemsize
    if scattered and size <= 160 and (tiles := _tiles(geometry, device, _transposing_columns(geometry))):
        return Choice(tiles)
    # A tile holds too few of these results to both read and write them side by side.
    staged = (
        scattered and 4 * state_bytes <= size <= 256 and row_bytes > LINE and geometry.written.size >= WARP
    )
    return Choice(_for_columns(geometry, device, state_bytes, direct) or direct, staged)


def _for_rows(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
    """The walk where a reduced axis is the fastest, or None if the direct one is best."""
    run_bytes, small = geometry.fastest.size * geometry.itemsize, geometry.itemsize <= 2
    if not geometry.outer:
        if _has_whole_lines(geometry):
            longest = SECTOR if small else CHUNK
        else:
            longest = KIB if small or geometry.has_whole_vectors else 2 * KIB
    elif _has_whole_lines(geometry) and run_bytes >= (2 * SECTOR if geometry.count <= 256 else 2 * LINE):
        return None
    else:
        longest = 512
        recurs = run_bytes <= 4 * KIB and geometry.count >= 32 * geometry.fastest.size
        if recurs and (spans := _spans(geometry, device, state_bytes, most_waste=0.1)):
            return spans
    return _tiles(geometry, device, _plain_shape(geometry)) if run_bytes <= longest else None


def _has_whole_lines(geometry: Geometry) -> bool:
    """Whether rows are aligned vectors that fill cache lines, alone or together."""
    run_bytes = geometry.fastest.size * geometry.itemsize
    return geometry.has_whole_vectors and (run_bytes % LINE == 0 or LINE % run_bytes == 0)


def _for_columns(
    geometry: Geometry, device: Device, state_bytes: int, direct: Tiling
) -> Spans | Tiles | None:
    """The walk where a kept axis is the fastest, or None if the direct one is best."""
    row, count, small = geometry.fastest, geometry.count, geometry.itemsize <= 2
    if row.input > geometry.itemsize and count > 64:
        return None
    row_bytes = row.size * geometry.itemsize
    stacked = any(axis.input <= 2 * row_bytes for axis in (geometry.run, *geometry.outer))
    narrow = row_bytes < (LINE if geometry.itemsize > 1 else 2 * SECTOR)
    if stacked and narrow and row_bytes * count <= 16 * KIB:  # too little for a block of spans
        return _tiles(geometry, device, _plain_shape(geometry))
    if "packed columns" not in possible_walks(geometry):
        recurs = geometry.result_bytes > {1: 192, 8: 192}.get(geometry.itemsize, 128)
        spans = recurs and _spans(geometry, device, state_bytes, most_waste=0.15 if small else 0.12)
        return spans or _tiles(geometry, device, _plain_shape(geometry))
    if count <= (64 if small else 8):
        return _tiles(geometry, device, _plain_shape(geometry))
    if row_bytes < 2 * SECTOR:
        spans = _spans(geometry, device, state_bytes, most_waste=0.13)
        return spans or _tiles(geometry, device, _plain_shape(geometry))
    waves = _waves(geometry, device, direct)
    is_even = 0.9 <= waves <= 1 or waves > 2
    return None if is_even else _spans(geometry, device, state_bytes, most_waste=0.05)


def _waves(geometry: Geometry, device: Device, columns: Tiling) -> float:
    """How many times over the threads of a direct walk fill the device."""
    teams = geometry.results / loads(columns.walk, geometry.itemsize)[0]
    team = columns.run_threads * columns.outer_threads * columns.run_splits * columns.outer_splits
    return teams * team / device.wave


def _spans(geometry: Geometry, device: Device, state_bytes: int, most_waste: float) -> Spans | None:
    """The spans that waste least, unless that is too much."""
    rated = [
        (_waste(geometry, device, spans), spans)
        for spans in _span_candidates(geometry, device)
        if spans.shared_bytes(state_bytes) <= SHARED_BYTES
    ]
    waste, best = min(rated, key=lambda pair: pair[0], default=(math.inf, None))
    return best if waste <= most_waste else None


def _span_candidates(geometry: Geometry, device: Device) -> Iterator[Spans]:
    """Blocks of several sizes and widths, each also split to fill one wave."""
    for threads, vectors in itertools.product((128, 256, 512), (16, 25, 32, 51, 64, 128, 256)):
        if vectors <= threads and (spans := lay_out_spans(geometry, threads, vectors)):
            yield spans
            splits = min(device.blocks(spans.threads) // spans.blocks, spans.rows // (2 * spans.team))
            if splits > 1:
                yield dataclasses.replace(spans, splits=splits)


def _waste(geometry: Geometry, device: Device, spans: Spans) -> float:
    """The time that these spans lose, as a share of a plain read. The weights are fitted to measurements."""
    lanes, depth = loads("spans", geometry.itemsize)
    at_once, parts = device.blocks(spans.threads), spans.splits * spans.layers.size
    batches = ceil_div(spans.rows, spans.team * spans.splits) / depth
    stretch = spans.places * geometry.itemsize  # bytes that a block reads side by side
    if spans.run.input * spans.folds == stretch:
        stretch *= spans.team

    # A block starts and ends with memory idle. In a single wave, the kernels before and after hide that.
    restarts = 0.06 + 0.38 * device.processors / at_once / batches if spans.blocks > at_once else 0
    unused_lanes = spans.vectors * lanes / spans.places - 1
    uneven = ceil_div(spans.blocks, device.processors) * device.processors / spans.blocks - 1
    idle = device.wave / (min(spans.blocks, at_once) * spans.team * spans.vectors) - 1
    partials = parts / geometry.result_bytes if parts > 1 else 0
    narrow = 4 / stretch + 300 / stretch**2
    merging = 0.01 * math.log2(spans.team * spans.folds * spans.inner) / batches
    return restarts + merging + 0.09 * unused_lanes + 0.035 * uneven + 0.05 * idle + 70 * partials + narrow


def _tiles(geometry: Geometry, device: Device, shape: TileShape) -> Tiles | None:
    """Tiles of this shape, or smaller ones if their padding makes them too large."""
    for share in (1, 0.75, 0.5):
        smaller = dataclasses.replace(shape, bytes=int(shape.bytes * share))
        if tiles := lay_out_tiles(geometry, smaller, device.blocks(shape.threads)):
            return dataclasses.replace(tiles, least_shared_bytes=_room_for_few_blocks(geometry, device))
    return None


def _room_for_few_blocks(geometry: Geometry, device: Device) -> int:
    """Shared memory that a tile claims to keep others out: many writes are faster from few places at once."""
    if geometry.count > 16:
        return 0
    blocks = 6 if geometry.indices and geometry.result_bytes <= 8 else 8
    return min(device.shared_bytes // blocks - RESERVED_BYTES, SHARED_BYTES)


def _plain_shape(geometry: Geometry) -> TileShape:
    """About 128 bytes for each thread, and whole results where enough of them fit."""
    size, fastest = geometry.result_bytes, geometry.fastest
    mostly_writes = size <= 8 and (geometry.indices or geometry.itemsize >= 4)
    room = (8 if mostly_writes else 16 if size <= 128 else 24) * KIB
    results = room if size <= 192 else max(floor_power(room // size), 32 if geometry.outer else 8)
    has_chunk = fastest.size * geometry.itemsize >= CHUNK
    if fastest in geometry.kept:
        results = max(results, 64 if geometry.itemsize <= 2 else 16, min(ceil_power(fastest.size), 128))
        return TileShape(128, room, results, kept_first=has_chunk)
    if geometry.itemsize <= 2:
        is_one_long_run = geometry.itemsize == 2 and size > 512 and not geometry.outer
        worth_vectors = geometry.has_whole_vectors or not is_one_long_run
    else:
        worth_vectors = geometry.has_whole_vectors
    return TileShape(
        128, room, results, dense=worth_vectors and has_chunk and fastest.input == geometry.itemsize
    )


def _transposing_rows(geometry: Geometry) -> TileShape:
    """Each result is a stretch of memory, so most of a tile can lie along the output."""
    size, shape = geometry.result_bytes, _plain_shape(geometry)
    written_run = min(max(floor_power(KIB // size), 8), 64)
    if geometry.itemsize == 1 and size > 4 and not geometry.indices and not shape.dense:
        written_run = 16  # such threads meet in the same banks, and reading is most of their work
    if size > 4:
        threads, room = (128, 24) if size > 64 else (256, 32)
    else:
        threads, room = (128, 8) if geometry.itemsize == 1 else (256, 16)
    return dataclasses.replace(
        shape, threads=threads, bytes=room * KIB, written_run=written_run, written_first=True
    )


def _transposing_columns(geometry: Geometry) -> TileShape:
    """A tile's results make a rectangle, with one side along the input and the other along the output."""
    size, row_bytes = geometry.result_bytes, geometry.fastest.size * geometry.itemsize
    room = (16 if size <= 8 else 32 if size <= 32 else 42) * KIB
    written_run = min(max(floor_power(512 // size), 8), 64)
    # The parts of a short row share sectors, so they must be read at about the same time.
    return TileShape(256, room, room, written_run, written_first=not SECTOR < row_bytes <= KIB)
