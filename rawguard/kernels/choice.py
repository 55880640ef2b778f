"""Chooses the walk for a layout. Any choice gives the right answer; the limits here were measured on an H200.

Threads read straight into registers where rows or columns are long and aligned (`tuning.py`). Where a short or
unaligned stretch of memory recurs many times, they read that (`spans.py`). All else is copied in tiles and sorted
out in shared memory (`tiles.py`).
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.kernels.geometry import Axis, Geometry
from rawguard.kernels.integers import ceil_div, ceil_power, floor_power
from rawguard.kernels.spans import Spans, lay_out_spans
from rawguard.kernels.tiles import CHUNK, Tiles, TileShape, lay_out_tiles
from rawguard.kernels.tuning import Device, Tiling, choose_tiling, possible_walks
from rawguard.kernels.variants import LINE, SECTOR, SHARED_BYTES, WARP, loads

KIB = 1024
SMALL_INPUT = 16 * KIB  # for each processor. Below it, the shortest kernel is the fastest
WIDEST_STEP = 4  # in elements. Beyond it a copy holds mostly gaps


class Choice(NamedTuple):
    walk: Tiling | Spans | Tiles
    staged: bool = False  # a second launch writes the results, even if the grid does not split them


def choose(geometry: Geometry, device: Device, state_bytes: int) -> Choice:
    direct = choose_tiling(geometry, device)
    small = geometry.results * _result_bytes(geometry) < SMALL_INPUT * device.processors
    if small or not geometry.is_plain or not 0 < _fastest(geometry).input <= WIDEST_STEP * geometry.itemsize:
        return Choice(direct)
    scattered = geometry.written_run < WARP // 2 and geometry.written_run < geometry.results
    if _fastest(geometry) not in geometry.kept:
        if scattered and _result_bytes(geometry) <= (256 if geometry.has_whole_vectors else 512):
            return Choice(_transposing_rows(geometry, device) or direct)
        return Choice(_for_rows(geometry, device, state_bytes) or direct)
    if scattered and (tiles := _transposing_columns(geometry, device)):
        return Choice(tiles)
    # A tile holds too few such results to both read and write them side by side.
    staged = scattered and 4 * state_bytes <= _result_bytes(geometry) <= 256 and geometry.kept[0].size >= 64
    staged = staged and _written(geometry).size >= WARP
    return Choice(_for_columns(geometry, device, state_bytes) or direct, staged)


def _for_rows(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
    """Where a reduced axis is the fastest."""
    run_bytes = _fastest(geometry).size * geometry.itemsize
    if not geometry.outer:
        if geometry.has_whole_vectors:
            longest = SECTOR if geometry.itemsize <= 2 else CHUNK
        else:
            longest = KIB if geometry.itemsize <= 2 else 2 * KIB
        return _tiles(geometry, device) if run_bytes <= longest else None
    if (
        run_bytes <= 4 * KIB
        and _result_bytes(geometry) > 256
        and (spans := _spans(geometry, device, state_bytes, 0.1))
    ):
        return spans
    return _tiles(geometry, device) if run_bytes <= 512 else None


def _for_columns(geometry: Geometry, device: Device, state_bytes: int) -> Spans | Tiles | None:
    """Where a kept axis is the fastest."""
    if "packed columns" not in possible_walks(geometry):
        spans = geometry.count > 64 and _spans(geometry, device, state_bytes, 0.16)
        return spans or _tiles(geometry, device)
    if geometry.count <= (32 if geometry.itemsize == 2 else 16):
        return _tiles(geometry, device)
    width = geometry.kept[0].size
    if width * geometry.itemsize >= 4 * LINE:
        return None
    spans = _spans(geometry, device, state_bytes, 0.1)
    short = width * _result_bytes(geometry) <= 16 * KIB and (geometry.itemsize > 1 or width < SECTOR)
    return spans or (_tiles(geometry, device) if short else None)


def _spans(geometry: Geometry, device: Device, state_bytes: int, most_waste: float) -> Spans | None:
    fitting = (
        each for each in _span_candidates(geometry, device) if each.shared_bytes(state_bytes) <= SHARED_BYTES
    )
    rated = [(_waste(geometry, device, spans), spans) for spans in fitting]
    waste, spans = min(rated, key=lambda pair: pair[0], default=(math.inf, None))
    return spans if waste <= most_waste else None


def _span_candidates(geometry: Geometry, device: Device) -> Iterator[Spans]:
    """Small and large blocks of several widths, each also split to fill one wave."""
    for threads, vectors in itertools.product((128, 512), (16, 32, 51, 64, 128, 256)):
        if vectors <= threads and (spans := lay_out_spans(geometry, threads, vectors)):
            yield spans
            splits = min(device.blocks(spans.threads) // spans.blocks, spans.rows // (2 * spans.team))
            if splits > 1:
                yield dataclasses.replace(spans, splits=splits)


def _waste(geometry: Geometry, device: Device, spans: Spans) -> float:
    """The time that these spans lose, as a share of a plain read. The weights are fitted to measured times."""
    lanes, depth = loads("spans", geometry.itemsize)
    places, at_once = spans.places, device.blocks(spans.threads)
    stretch = places * geometry.itemsize
    if spans.width == spans.neighbours and spans.run.input * spans.folds == stretch:
        stretch *= spans.team
    batches = ceil_div(spans.rows, spans.team * spans.splits) / depth
    parts = spans.splits * spans.layers.size

    # A block starts and ends with memory idle. In a single wave, the next kernel's start hides that.
    restarts = 0.05 + 0.87 * device.processors / at_once / batches if spans.blocks > at_once else 0
    unused_lanes = spans.vectors * lanes / places - 1
    uneven = ceil_div(spans.blocks, device.processors) * device.processors / spans.blocks - 1
    idle = device.wave / (min(spans.blocks, at_once) * spans.team * spans.vectors) - 1
    partials = parts / _result_bytes(geometry) if parts > 1 else 0
    return restarts + 0.18 * unused_lanes + 0.08 * uneven + 0.045 * idle + 65 * partials + 12 / stretch


def _tiles(geometry: Geometry, device: Device) -> Tiles | None:
    return _lay_out(geometry, device, _plain_shape(geometry))


def _plain_shape(geometry: Geometry) -> TileShape:
    """About 128 bytes for each thread, and whole results where enough of them fit."""
    size, fastest = _result_bytes(geometry), _fastest(geometry)
    write_bound = size <= 8 and (geometry.indices or geometry.itemsize >= 4)
    room = (8 if write_bound else 16 if size <= 128 else 24) * KIB
    results = room if size <= 192 else max(floor_power(room // size), 8)
    fastest_bytes = fastest.size * geometry.itemsize
    if fastest in geometry.kept:
        results = max(results, 16, min(ceil_power(fastest.size), 128))
        return TileShape(128, room, results, kept_first=fastest_bytes >= CHUNK)
    dense = fastest.input == geometry.itemsize and fastest_bytes >= CHUNK
    return TileShape(
        128, room, results, dense=dense and (geometry.itemsize <= 2 or geometry.has_whole_vectors)
    )


def _transposing_rows(geometry: Geometry, device: Device) -> Tiles | None:
    """Each result is a stretch of memory, so most of a tile can lie along the output."""
    shape = _plain_shape(geometry)
    written_run = min(max(floor_power(KIB // _result_bytes(geometry)), 8), 64)
    return _lay_out(
        geometry,
        device,
        dataclasses.replace(shape, bytes=24 * KIB, written_run=written_run, written_first=True),
    )


def _transposing_columns(geometry: Geometry, device: Device) -> Tiles | None:
    """A tile's results make a rectangle, with one side along the input and the other along the output."""
    size, row = _result_bytes(geometry), geometry.kept[0]
    row_bytes = row.size * geometry.itemsize
    if size > (96 if row_bytes >= KIB else 64):
        return None
    room = (16 if size <= 8 else 32 if size <= 32 else 42) * KIB
    written_run = 64 if size <= 8 and geometry.indices else 32 if size <= 8 else 16 if size <= 32 else 8
    if size <= 16 and geometry.itemsize == 4:
        written_run = max(written_run, 32)
    # Cutting a short, unaligned row would fetch its sectors twice, unless the parts are read together.
    cut_short_row = 64 <= row_bytes <= 700 and row_bytes % SECTOR > 0 and _written(geometry).size >= WARP
    shape = TileShape(
        256, room, room, WARP if cut_short_row else written_run, written_first=not cut_short_row
    )
    return _lay_out(geometry, device, shape)


def _lay_out(geometry: Geometry, device: Device, shape: TileShape) -> Tiles | None:
    """Shrinks the tiles if their padding makes them too large."""
    for share in (1, 0.75, 0.5):
        smaller = dataclasses.replace(shape, bytes=int(shape.bytes * share))
        if tiles := lay_out_tiles(geometry, smaller, device.blocks(shape.threads)):
            return tiles
    return None


def _fastest(geometry: Geometry) -> Axis:
    return min((*geometry.kept, geometry.run, *geometry.outer), key=lambda axis: axis.input or math.inf)


def _written(geometry: Geometry) -> Axis:
    return min(geometry.kept, key=lambda axis: abs(axis.first))


def _result_bytes(geometry: Geometry) -> int:
    """The input that is read for one result."""
    return geometry.count * geometry.itemsize
