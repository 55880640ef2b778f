"""Chooses the walk for a layout. Any choice gives the right answer; these limits were measured on an H200.

Threads read straight into registers where rows or columns are long and aligned (`tuning.py`), or where a
short or unaligned stretch of memory recurs many times (`spans.py`). All else is copied in tiles, and sorted
out in shared memory (`tiles.py`, `tile_shapes.py`).
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.integers import ceil_div
from rawguard.kernels.spans import Spans, lay_out_spans
from rawguard.kernels.tile_shapes import plain_tiles, transposing_tiles
from rawguard.kernels.tiles import CHUNK, Tiles
from rawguard.kernels.tuning import Device, Tiling, choose_tiling, possible_walks, rough_tiling
from rawguard.kernels.variants import KIB, LINE, SECTOR, SHARED_BYTES, WARP, loads

SMALL_INPUT = 40_000  # elements for each processor. Below it, the kernel that starts soonest is the fastest
WIDEST_STEP = 4  # in elements. Beyond it a copy holds mostly gaps
MOST_WASTE = 0.28  # of spans, beyond which another walk is faster


# A walk, and whether a second launch writes the results even if the grid does not split them.
Choice = tuple[Tiling | Spans | Tiles, bool]


def choose(geometry: Geometry, device: Device, state_bytes: int) -> Choice:
    if geometry.elements < SMALL_INPUT * device.processors:
        return rough_tiling(geometry, device), False
    direct = choose_tiling(geometry, device, state_bytes)
    if not geometry.is_plain or not 0 < geometry.fastest.input <= WIDEST_STEP * geometry.itemsize:
        return direct, False

    # One element at a time is fast enough where elements, or the results, are wide.
    is_wide = geometry.itemsize >= 4 or (geometry.itemsize == 2 and geometry.indices and geometry.count <= 2)
    if is_wide and "short columns" in possible_walks(geometry):
        return Tiling("short columns", 128, 1), False

    in_columns = geometry.fastest in geometry.kept
    is_transposed = geometry.is_scattered and geometry.result_bytes <= 256
    if is_transposed and (geometry.count <= 64 or not in_columns):
        return transposing_tiles(geometry, device) or direct, False
    if not in_columns:
        return _for_rows(geometry, device, state_bytes) or direct, False
    # A tile holds too few of these results to both read and write them side by side.
    staged = (
        is_transposed
        and geometry.result_bytes >= 4 * state_bytes
        and geometry.fastest.size * geometry.itemsize > LINE
        and geometry.written.size >= WARP
    )
    return _for_columns(geometry, device, state_bytes) or direct, staged


def _for_rows(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
    """The walk where a reduced axis is the fastest, or None if the direct one is best."""
    run_bytes = geometry.fastest.size * geometry.itemsize
    if not geometry.outer:
        longest = _longest_tiled_row(geometry)
    elif geometry.has_whole_lines and run_bytes >= (2 * SECTOR if geometry.count <= 256 else 2 * LINE):
        return None
    else:
        longest = 512
        recurs = run_bytes <= 4 * KIB and geometry.count >= 32 * geometry.fastest.size
        if recurs and (spans := _spans(geometry, device, state_bytes)):
            return spans
    return plain_tiles(geometry, device) if run_bytes <= longest else None


def _longest_tiled_row(geometry: Geometry) -> int:
    """In bytes, for results of one run. The better a row is aligned, the sooner it is best read directly."""
    small = geometry.itemsize <= 2
    if geometry.has_whole_lines:
        if geometry.indices:
            return 2 * SECTOR
        return SECTOR if small else CHUNK
    if small:
        return KIB if geometry.has_whole_vectors else 3 * KIB // 2
    return 5 * KIB // 2


def _for_columns(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
    """The walk where a kept axis is the fastest, or None if the direct one is best."""
    count, itemsize = geometry.count, geometry.itemsize
    if geometry.fastest.input > itemsize and count > 64:
        return None
    row_bytes = geometry.neighbours * itemsize
    stacked = any(axis.input <= 2 * row_bytes for axis in (geometry.run, *geometry.outer))
    narrow = row_bytes < (LINE if itemsize > 1 else 2 * SECTOR)
    if stacked and narrow and row_bytes * count <= 16 * KIB:  # too little for a block of spans
        return plain_tiles(geometry, device)
    packs = "packed columns" in possible_walks(geometry)
    if packs:
        is_short = count < {1: 65, 2: 48}.get(itemsize, 64)
    else:
        is_short = geometry.result_bytes < 128 if itemsize <= 2 else geometry.result_bytes <= 192
    # A large state is slow to merge, and in a tile one thread has all of a short result.
    if is_short or (state_bytes > 8 and count <= {2: 64, 4: 80}.get(itemsize, 0)):
        return plain_tiles(geometry, device)
    if not packs or row_bytes < 2 * SECTOR:
        return _spans(geometry, device, state_bytes) or plain_tiles(geometry, device)
    has_whole_lines = (geometry.residue | row_bytes | geometry.run.input) % LINE == 0
    is_even = geometry.results >= device.wave and row_bytes >= 2 * LINE  # there are many waves of columns
    return None if has_whole_lines or is_even else _spans(geometry, device, state_bytes)


def _spans(geometry: Geometry, device: Device, state_bytes: int) -> Spans | None:
    """The spans that waste least, unless that is too much."""
    rated = [
        (_waste(geometry, device, spans), spans)
        for spans in _span_candidates(geometry, device)
        if spans.shared_bytes(state_bytes) <= SHARED_BYTES
    ]
    waste, best = min(rated, key=lambda pair: pair[0], default=(math.inf, None))
    return best if waste <= MOST_WASTE else None


def _span_candidates(geometry: Geometry, device: Device) -> Iterator[Spans]:
    """Blocks of several sizes and widths, each also split to fill one wave."""
    for threads, vectors in itertools.product((128, 256, 512, 1024), (8, 16, 32, 64, 128, 256, 512)):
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
    last_wave = 0.05 * (math.ceil(waves) / waves - 1) if geometry.itemsize <= 2 else 0
    restarts = 0.11 * device.processors / at_once + 0.055 / waves + last_wave if waves > 1 else 0
    unused_lanes = spans.vectors * lanes / spans.places - 1
    uneven = ceil_div(spans.blocks, device.processors) * device.processors / spans.blocks - 1
    idle = max(device.wave / (min(spans.blocks, at_once) * spans.team * spans.vectors) - 1, 0)
    unused = 0.2 * unused_lanes + 0.1 * uneven + 0.06 * max(idle, idle**2)
    partials = 0.04 + 72 * parts / geometry.result_bytes if parts > 1 else 0
    short = 0.24 * (math.ceil(batches) / batches - 1) + 0.3 / batches
    return restarts + unused + partials + short + 8.6 / stretch + spans.threads / 45_000
