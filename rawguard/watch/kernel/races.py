"""Proves that two pointer arguments of one launch collide, by finding the threads that do.

Overlapping arguments alone prove nothing: a kernel may work in place, or use only part of an array. So a few
threads are traced. Addresses are mostly linear in a thread's position, which suggests the thread that would
touch the same byte through the other pointer. That one is traced too, and only traced accesses count.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rawguard.watch.kernel.ptx import Access, Body, trace

Thread = tuple[int, ...]  # threadIdx.x, y and z, then blockIdx.x, y and z

_THREAD_LIMIT = 120
_ACCESSES_TRIED = 12  # of each starting thread
_WARP_SIZE = 32
_POSITIONS = [f"%{register}.{axis}" for register in ("tid", "ctaid") for axis in "xyz"]
_EXTENTS = [f"%n{name[1:]}" for name in _POSITIONS]


@dataclass(frozen=True)
class Launch:
    body: Body
    extents: tuple[int, ...]  # the block's three sizes, then the grid's
    arguments: Sequence[bytes]
    pointers: set[int]  # the parameters whose arrays overlap
    restricted: set[int]


@dataclass(frozen=True)
class Race:
    writer: Thread
    write: Access
    other_thread: Thread
    other: Access


def find_race(launch: Launch) -> Race | None:
    """A write to a byte that is also used through another pointer, unordered or against __restrict__."""
    traces: dict[Thread, list[Access]] = {}
    by_word: dict[int, list[tuple[Thread, Access]]] = {}
    for thread in _threads_to_try(launch, traces):
        if thread in traces:
            continue
        if len(traces) == _THREAD_LIMIT:
            break
        specials = dict(zip(_POSITIONS + _EXTENTS, thread + launch.extents, strict=True))
        traces[thread] = trace(launch.body, launch.arguments, launch.pointers, specials)
        for access in traces[thread]:
            for word in range(access.address // 4, (access.address + access.size + 3) // 4):
                for seen_thread, seen in by_word.setdefault(word, []):
                    race = Race(thread, access, seen_thread, seen)
                    race = race if access.writes else Race(seen_thread, seen, thread, access)
                    if _is_wrong(launch, race):
                        return race
                by_word[word][3:] = []  # a word that every thread reads must not make this quadratic
                by_word[word].append((thread, access))
    return None


def _is_wrong(launch: Launch, race: Race) -> bool:
    write, other = race.write, race.other
    if not write.writes or write.parameter == other.parameter:
        return False
    if write.address >= other.address + other.size or other.address >= write.address + write.size:
        return False
    if launch.restricted & {write.parameter, other.parameter} or race.writer[3:] != race.other_thread[3:]:
        return True
    # Within a block a barrier may order the two, and within a warp running in step often does.
    width, height = launch.extents[:2]
    warps = {(x + width * (y + height * z)) // _WARP_SIZE for x, y, z, *_ in (race.writer, race.other_thread)}
    return len(warps) == 2 and not (write.after_barrier or other.after_barrier)


def _threads_to_try(launch: Launch, traces: dict[Thread, list[Access]]) -> Iterator[Thread]:
    """The caller adds each thread to `traces` before it asks for the next."""
    last = [extent - 1 for extent in launch.extents]
    # A stencil races where warps and blocks meet, and does nothing on the border of its array.
    in_block = [(0, 0, 0), tuple(last[:3]), (_WARP_SIZE - 1, 1, 1)]
    blocks = [(0, 0, 0), tuple(extent // 2 for extent in launch.extents[3:])]
    for block, position in itertools.product(blocks, in_block):
        start = tuple(map(min, position + block, last))
        yield start
        pairs = [
            (moved, fixed)
            for moved, fixed in itertools.permutations(traces[start][:_ACCESSES_TRIED], 2)
            if moved.parameter != fixed.parameter
            and (moved.writes or fixed.writes)
            and moved.address != fixed.address
        ]
        if not pairs:
            continue
        neighbours = {axis: _neighbours(start, axis, last[axis]) for axis in range(6)}
        yield from itertools.chain.from_iterable(neighbours.values())
        for moved, fixed in pairs:
            slopes = {
                axis: (seen.address - moved.address) * (neighbour[axis] - start[axis])
                for axis, beside in neighbours.items()
                for neighbour in beside
                if (seen := next((a for a in traces[neighbour] if a.instruction == moved.instruction), None))
            }
            yield _solve(start, slopes, fixed.address - moved.address, last)


def _neighbours(thread: Thread, axis: int, last: int) -> list[Thread]:
    beside = (thread[axis] - 1, thread[axis] + 1)
    return [(*thread[:axis], index, *thread[axis + 1 :]) for index in beside if 0 <= index <= last]


def _solve(start: Thread, slopes: dict[int, int], distance: int, last: list[int]) -> Thread:
    """The thread whose address lies `distance` from that of `start`, were it linear with these slopes."""
    axes = sorted((axis for axis in slopes if slopes[axis]), key=lambda axis: -abs(slopes[axis]))
    thread = list(start)
    for axis in axes:  # go to the corner with the lowest address
        thread[axis] = 0 if slopes[axis] > 0 else last[axis]
        distance -= (thread[axis] - start[axis]) * slopes[axis]
    for axis in axes:  # and from there take the longest strides first
        steps = min(max(distance // abs(slopes[axis]), 0), last[axis])
        thread[axis] += steps if slopes[axis] > 0 else -steps
        distance -= steps * abs(slopes[axis])
    return tuple(thread)
