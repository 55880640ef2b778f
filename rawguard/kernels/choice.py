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


# A walk, and whether a second launch writes the results even if the grid does not split them.
Choice = tuple[Tiling | Spans | Tiles, bool]


def choose(geometry: Geometry, device: Device, state_bytes: int) -> Choice:
    if geometry.elements < SMALL_INPUT * device.processors:
        return choose_tiling(geometry, device, roughly=True), False
    direct = choose_tiling(geometry, device)
    if not geometry.is_plain or not 0 < geometry.fastest.input <= WIDEST_STEP * geometry.itemsize:
        return direct, False

    # One element at a time is fast enough where elements, or the results, are wide.
    is_wide = geometry.itemsize >= 4 or (geometry.itemsize == 2 and geometry.indices and geometry.count <= 4)
    if is_wide and "short columns" in possible_walks(geometry):
        return Tiling("short columns", 256, 1), False

    size, scattered = geometry.result_bytes, _is_scattered(geometry)
    if geometry.fastest not in geometry.kept:
        if scattered and size <= (256 if _has_whole_lines(geometry) else 512):
            return _tiles(geometry, device, _transposing_rows(geometry)) or direct, False
        return _for_rows(geometry, device, state_bytes) or direct, False

    row_bytes = geometry.fastest.size * geometry.itemsize
    if scattered and size <= 160 and (tiles := _tiles(geometry, device, _transposing_columns(geometry))):
        return tiles, False
    # A tile holds too few of these results to both read and write them side by side.
    staged = (
        scattered and 4 * state_bytes <= size <= 256 and row_bytes > LINE and geometry.written.size >= WARP
    )
    return _for_columns(geometry, device, state_bytes) or direct, staged


def _is_scattered(geometry: Geometry) -> bool:
    """Whether results that are neighbours in the input lie apart in the output."""
    return geometry.written_run < min(WARP // 2, geometry.results)


def _for_rows(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
    """The walk where a reduced axis is the fastest, or None if the direct one is best."""
    run_bytes, small = geometry.fastest.size * geometry.itemsize, geometry.itemsize <= 2
    if not geometry.outer:
        if _has_whole_lines(geometry):
            longest = SECTOR if small else CHUNK
        else:
            longest = KIB if geometry.has_whole_vectors else 3 * KIB // 2 if small else 2 * KIB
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


def _for_columns(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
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
        spans = recurs and _spans(geometry, device, state_bytes, most_waste=0.16)
        return spans or _tiles(geometry, device, _plain_shape(geometry))
    has_whole_lines = (geometry.residue | row_bytes | geometry.run.input) % LINE == 0
    packs_well = geometry.itemsize == 2 and (has_whole_lines or row_bytes >= KIB)
    if count < (16 if not small else 24 if packs_well else 65):
        return _tiles(geometry, device, _plain_shape(geometry))
    if row_bytes < 2 * SECTOR:
        spans = _spans(geometry, device, state_bytes, most_waste=0.16)
        return spans or _tiles(geometry, device, _plain_shape(geometry))
    most_waste = 0.11 if row_bytes >= 4 * LINE else 0.17
    is_even = geometry.results >= device.wave and row_bytes >= 2 * LINE  # there are many waves of columns
    return None if has_whole_lines or is_even else _spans(geometry, device, state_bytes, most_waste)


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
    for threads, vectors in itertools.product((128, 256, 512, 1024), (16, 32, 64, 128, 256, 512)):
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
    waves, stretch = spans.blocks / at_once, spans.places * geometry.itemsize
    if spans.run.input * spans.folds == stretch:  # the bytes that a block reads side by side
        stretch *= spans.team

    # A block starts and ends with memory idle. In a single wave, the kernels before and after hide that.
    restarts = (
        0.48 * device.processors / at_once / batches + 0.1 * (math.ceil(waves) / waves - 1)
        if waves > 1
        else 0
    )
    unused_lanes = spans.vectors * lanes / spans.places - 1
    uneven = ceil_div(spans.blocks, device.processors) * device.processors / spans.blocks - 1
    # Memory stays busy with 70% of a wave.
    idle = max(device.wave / (min(spans.blocks, at_once) * spans.team * spans.vectors) - 1.4, 0)
    partials = 0.058 + 70 * parts / geometry.result_bytes if parts > 1 else 0
    short = 0.2 * (math.ceil(batches) / batches - 1) + (0.16 / batches if geometry.itemsize <= 2 else 0)
    return (
        restarts + 0.39 * unused_lanes + 0.135 * uneven + 0.065 * idle**2 + partials + short + 9.4 / stretch
    )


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
    few = _is_scattered(geometry) or geometry.indices
    blocks = 5 if few and geometry.result_bytes <= 8 else 8
    return min(device.shared_bytes // blocks - RESERVED_BYTES, SHARED_BYTES)


def _plain_shape(geometry: Geometry) -> TileShape:
    """About 128 bytes for each thread, and whole results where enough of them fit."""
    size, fastest = geometry.result_bytes, geometry.fastest
    room = (16 if size <= 128 else 24) * KIB
    results = room if size <= 192 else max(floor_power(room // size), 32 if geometry.outer else 8)
    has_chunk = fastest.size * geometry.itemsize >= CHUNK
    if fastest in geometry.kept:
        results = max(results, 16, min(ceil_power(fastest.size), 128))
        # Threads take turns along one side only. If a few rows are too small a tile, they cover a row.
        covers_row = fastest.size * size <= 2 * KIB or (fastest.size <= 256 and size <= 32)
        threads = min(max(ceil_power(fastest.size), 128), 512) if covers_row else 128
        return TileShape(threads, room, results, kept_first=has_chunk)
    worth_vectors = geometry.has_whole_vectors or geometry.itemsize <= 2
    return TileShape(
        128, room, results, dense=worth_vectors and has_chunk and fastest.input == geometry.itemsize
    )


def _transposing_rows(geometry: Geometry) -> TileShape:
    """Each result is a stretch of memory, so most of a tile can lie along the output."""
    size, shape = geometry.result_bytes, _plain_shape(geometry)
    written_run = min(max(floor_power(KIB // size), 8), 128)
    if geometry.itemsize == 1 and size > 4 and not geometry.indices and not shape.dense:
        written_run = 16  # such threads meet in the same banks, and reading is most of their work
    room = (16 if size <= 32 else 24) * KIB
    return dataclasses.replace(shape, bytes=room, written_run=written_run, written_first=True)


def _transposing_columns(geometry: Geometry) -> TileShape:
    """A tile's results make a rectangle, with one side along the input and the other along the output."""
    size, row = geometry.result_bytes, geometry.fastest.size
    room = (8 if size <= 4 else 24 if size <= 8 else 42) * KIB
    written_run = 64 if size <= 16 and geometry.count <= 4 else min(max(floor_power(512 // size), 8), 64)
    # The parts of a short row share sectors, so they must be read at about the same time.
    return TileShape(
        256, room, room, written_run, written_first=not SECTOR < row * geometry.itemsize <= 4 * KIB
    )
