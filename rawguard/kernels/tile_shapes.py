"""Chooses the shape of a layout's tiles. Any gives the right answer; these were measured on an H200."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import NamedTuple

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.integers import ceil_power, floor_power
from rawguard.kernels.tiles import (
    CHUNK,
    Outline,
    Side,
    Tiles,
    TileShape,
    is_short,
    lay_out_tiles,
    outline_tiles,
)
from rawguard.kernels.tuning import Device
from rawguard.kernels.variants import KIB, LINE, SECTOR, SHARED_BYTES, WARP

RESERVED_BYTES = KIB  # of shared memory, by the driver for each block
LARGEST_TILE = 42 * KIB  # leaves room for padding
# The input that may pass between two pieces before it costs more to write, or to read, the second.
WRITTEN_APART, READ_APART = 256 * KIB, 8 * KIB**2
MOSTLY_WRITTEN = 16  # elements. With results up to this long, few blocks run at once


def plain_tiles(geometry: Geometry, device: Device) -> Tiles | None:
    return _tiles(geometry, device, _plain_shape(geometry))


def transposing_tiles(geometry: Geometry, device: Device) -> Tiles | None:
    """Tiles whose results make a rectangle, with one side along the input and the other along the output."""
    sizes = (128, 16 * KIB), (256, 24 * KIB), (256, 32 * KIB), (256, LARGEST_TILE)
    written_runs, dense = (4, 8, 16, 32, 64, 128, 256), _reads_vectors(geometry)
    rated = []
    for (threads, room), run, written_first in itertools.product(sizes, written_runs, (True, False)):
        shape = TileShape(threads, room, room, run, written_first, dense=dense)
        if outline := outline_tiles(geometry, shape, device.blocks(threads)):
            rated.append((_waste(geometry, shape, outline), shape))
    return _tiles(geometry, device, min(rated, key=lambda pair: pair[0])[1]) if rated else None


def _tiles(geometry: Geometry, device: Device, shape: TileShape) -> Tiles | None:
    """Tiles of this shape, or smaller ones if their padding makes them too large."""
    for share in (1, 0.75, 0.5):
        smaller = dataclasses.replace(shape, bytes=int(shape.bytes * share))
        if tiles := lay_out_tiles(geometry, smaller, device.blocks(shape.threads)):
            room, fit = _room_for_few_blocks(geometry, device), _results_fit_cache(geometry, device)
            return dataclasses.replace(tiles, least_shared_bytes=room, evicts_first=fit)
    return None


def _results_fit_cache(geometry: Geometry, device: Device) -> bool:
    """If they do, writing them need not interrupt the reads. If not, keeping them there slows the writes."""
    return geometry.results * geometry.output_bytes < 0.4 * device.cache_bytes


def _room_for_few_blocks(geometry: Geometry, device: Device) -> int:
    """Shared memory that a tile claims to keep others out: many writes are faster from few places at once."""
    if geometry.count > MOSTLY_WRITTEN:
        return 0
    blocks = 5 if geometry.is_scattered else 6 if geometry.indices and geometry.result_bytes <= 8 else 8
    return min(device.shared_bytes // blocks - RESERVED_BYTES, SHARED_BYTES)


def _plain_shape(geometry: Geometry) -> TileShape:
    """About 128 bytes for each thread, and whole results where enough of them fit."""
    size, small = geometry.result_bytes, geometry.itemsize <= 2
    room = (8 if geometry.indices and size <= 4 else 16 if size <= 128 else 24) * KIB
    if size <= 128:  # whole turns for the threads
        room = round(room / (128 * size)) * 128 * size
    results = room if size <= 192 else max(floor_power(room // size), 16 if geometry.outer else 8)
    if geometry.fastest not in geometry.kept:
        return TileShape(128, room, results, dense=_reads_vectors(geometry))
    row = geometry.neighbours
    results = max(results, 64 if small else 16, min(ceil_power(row), 128))
    return TileShape(128, room, results, kept_first=row * geometry.itemsize >= CHUNK)


def _reads_vectors(geometry: Geometry) -> bool:
    """Whether threads take a run out of the copy 16 bytes at a time."""
    fastest, itemsize = geometry.fastest, geometry.itemsize
    if fastest in geometry.kept or fastest.input != itemsize or fastest.size * itemsize < CHUNK:
        return False
    need_a_loop = is_short(geometry, dense=False) and not is_short(geometry, dense=True)
    return not need_a_loop and (itemsize <= 2 or geometry.has_whole_vectors)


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


def _waste(geometry: Geometry, shape: TileShape, outline: Outline) -> float:
    """The time that such tiles lose, as a share of a plain read. The weights are fitted to measurements."""
    itemsize = geometry.itemsize
    sides = [side for side in dict.fromkeys([*outline.lanes, *outline.cuts]) if side.axis.size > 1]
    size = math.prod(side.extent for side in sides) * itemsize
    threads = min(math.prod(side.threads for side in sides), shape.threads)

    read = _piece(sorted(sides, key=lambda side: side.axis.input), outline)
    beyond = (side.axis.input for side in sides if read.cut and side.axis.input > read.cut.axis.input)
    raggedness = 1 - math.gcd(LINE, geometry.residue, read.length * itemsize, *beyond) / LINE
    each_read = 7.4 * raggedness + 8 * (read.tiles_to_next * size > READ_APART)
    twice = size * math.prod(side.tiles for side in outline.cuts) / (geometry.elements * itemsize) - 1
    reads = each_read / (read.length * itemsize) + 0.25 * twice

    by_output = sorted((side for side in sides if side.weight), key=lambda side: abs(side.axis.first))
    written = _piece(by_output, outline)
    written_bytes = written.length * itemsize
    starts = (axis.first for axis in geometry.kept if axis.first >= written_bytes)
    splits_sectors = math.gcd(written_bytes, *starts) % SECTOR != 0
    each_write = 19 * splits_sectors + 6 * math.log2(max(written.tiles_to_next * size / WRITTEN_APART, 1))
    output_bytes = geometry.output_bytes
    moved = geometry.result_bytes + output_bytes
    writes = (each_write / written.length + 1.3 * output_bytes / math.sqrt(written_bytes)) / moved

    starved = 0.11 * max(20 * KIB / size - 1, 0) if geometry.count <= MOSTLY_WRITTEN else 0
    too_small = 11 * threads / size + starved
    too_large = 0.35 * size / (32 * KIB) * (output_bytes / moved) ** 2 + 0.00093 * size / threads
    first = outline.lanes[0]
    colliding = min(first.extent, WARP) if first.axis.input > itemsize else 1  # in the banks of the copy
    in_parts = any(not side.weight for side in outline.cuts)
    copies = 0.2 * colliding / WARP * geometry.count / moved + 0.05 * in_parts
    return reads + writes + too_small + too_large + copies
