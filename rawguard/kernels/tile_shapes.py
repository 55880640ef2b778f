"""Chooses the shape of a layout's tiles. Any gives the right answer; these were measured on an H200."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import NamedTuple

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.integers import ceil_power, floor_power, round_up
from rawguard.kernels.tiles import CHUNK, Outline, Side, Tiles, TileShape, lay_out_tiles, outline_tiles
from rawguard.kernels.tuning import Device
from rawguard.kernels.variants import KIB, LINE, SECTOR, SHARED_BYTES, WARP

RESERVED_BYTES = KIB  # of shared memory, by the driver for each block
LARGEST_TILE = 42 * KIB  # leaves room for padding
# The input that may pass between two pieces before it costs more to write, or to read, the second.
WRITTEN_APART, READ_APART = KIB**2, 8 * KIB**2


def plain_tiles(geometry: Geometry, device: Device) -> Tiles | None:
    return _tiles(geometry, device, _plain_shape(geometry))


def transposing_tiles(geometry: Geometry, device: Device) -> Tiles | None:
    """Tiles that hold results which are neighbours in the output, too."""
    if geometry.fastest not in geometry.kept:
        return _tiles(geometry, device, _transposing_rows(geometry))
    # The results make a rectangle, with one side along the input and the other along the output.
    sizes, written_runs = ((128, 16 * KIB), (256, 24 * KIB), (256, LARGEST_TILE)), (4, 8, 16, 32, 64, 128)
    rated = []
    for (threads, room), run, written_first in itertools.product(sizes, written_runs, (True, False)):
        shape = TileShape(threads, room, room, run, written_first)
        if outline := outline_tiles(geometry, shape, device.blocks(threads)):
            rated.append((_waste(geometry, outline), shape))
    return _tiles(geometry, device, min(rated, key=lambda pair: pair[0])[1]) if rated else None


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
    blocks = 5 if geometry.is_scattered else 6 if geometry.indices and geometry.result_bytes <= 8 else 8
    return min(device.shared_bytes // blocks - RESERVED_BYTES, SHARED_BYTES)


def _plain_shape(geometry: Geometry) -> TileShape:
    """About 128 bytes for each thread, and whole results where enough of them fit."""
    size, fastest, small = geometry.result_bytes, geometry.fastest, geometry.itemsize <= 2
    room = (8 if geometry.indices and size <= 4 else 16 if size <= 128 else 24) * KIB
    results = room if size <= 192 else max(floor_power(room // size), 16 if geometry.outer else 8)
    if fastest not in geometry.kept:
        is_dense = fastest.input == geometry.itemsize and fastest.size * geometry.itemsize >= CHUNK
        return TileShape(128, room, results, dense=is_dense and (small or geometry.has_whole_vectors))
    row = geometry.neighbours
    results = max(results, 64 if small else 16, min(ceil_power(row), 128))
    # Threads take turns along one side only. If a few rows are too small a tile, they cover a row.
    threads = min(max(ceil_power(row), 128), 512) if row * size <= 2 * KIB else 128
    room = min(max(room * threads // 192, room), LARGEST_TILE)
    return TileShape(threads, room, results, kept_first=row * geometry.itemsize >= CHUNK)


def _transposing_rows(geometry: Geometry) -> TileShape:
    """Each result is a stretch of memory, so most of a tile can lie along the output."""
    size, shape = geometry.result_bytes, _plain_shape(geometry)
    written_run = min(max(floor_power(KIB // size), 8), 128)
    if geometry.itemsize == 1 and size > 4 and not geometry.indices and not shape.dense:
        written_run = 16  # such threads meet in the same banks, and reading is most of their work
    return dataclasses.replace(shape, bytes=24 * KIB, written_run=written_run, written_first=True)


class _Piece(NamedTuple):
    """The elements of a tile that follow each other in an array."""

    length: int
    cut: Side | None  # the side along which the array goes on beyond the tile
    tiles_to_next: int  # in the order in which they start


def _piece(sides: list[Side], outline: Outline) -> _Piece:
    length = 1
    for side in sides:
        length *= side.extent
        if side.tiles > 1:
            sooner = outline.cuts[: outline.cuts.index(side)]
            return _Piece(length, side, math.prod(each.tiles for each in sooner))
    return _Piece(length, None, 0)


def _waste(geometry: Geometry, outline: Outline) -> float:
    """The time that such tiles lose, as a share of a plain read. The weights are fitted to measurements."""
    itemsize = geometry.itemsize
    sides = [side for side in dict.fromkeys([*outline.lanes, *outline.cuts]) if side.axis.size > 1]
    size = math.prod(side.extent for side in sides) * itemsize
    threads = math.prod(side.threads for side in sides)

    read = _piece(sorted(sides, key=lambda side: side.axis.input), outline)
    beyond = (side.axis.input for side in sides if read.cut and side.axis.input > read.cut.axis.input)
    raggedness = 1 - math.gcd(LINE, geometry.residue, read.length * itemsize, *beyond) / LINE
    each_read = 2 + 5.6 * raggedness + 20 * (read.tiles_to_next * size > READ_APART)

    by_output = sorted((side for side in sides if side.weight), key=lambda side: abs(side.axis.first))
    written = _piece(by_output, outline)
    splits_sectors = any(
        axis.first % SECTOR for axis in geometry.kept if axis.first >= written.length * itemsize
    )
    each_write = 4 + 30 * splits_sectors + 36 * (written.tiles_to_next * size > WRITTEN_APART)
    output_bytes = itemsize + (8 if geometry.indices else itemsize)
    moved = geometry.result_bytes + output_bytes
    writes = (each_write / written.length + 6.3 / min(written.length, WARP)) / moved

    too_small = (400 + 0.8 * threads) / size
    too_large = 0.15 * size / (32 * KIB) * (output_bytes / moved + 0.1) + 0.00014 * size / threads
    twice = size * math.prod(side.tiles for side in outline.cuts) / (geometry.elements * itemsize) - 1
    idle = round_up(threads, WARP) / threads - 1
    in_parts = any(not side.weight for side in outline.cuts)
    reads = each_read / (read.length * itemsize) + 0.18 * twice
    return reads + writes + too_small + too_large + 0.14 * idle + 0.08 * in_parts
