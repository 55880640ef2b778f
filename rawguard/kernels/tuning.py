"""How to spread a reduction over a device. Any tiling gives the right answer; these are the fast ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.integers import ceil_div, ceil_power, floor_power
from rawguard.kernels.variants import LINE, SECTOR, WARP, Walk, loads

MAX_THREADS = 1024
RESIDENT_THREADS = 1024  # on one processor, at 64 registers a thread
BLOCK_BYTES = 6144  # a block that moves less is done before the next can be started
LONG_WORK = 32  # loads for one thread; more gains nothing, and makes the last wave slow
LONGEST_SHORT_COLUMN = 8  # elements
SECOND_LAUNCH = 2.5  # its cost, in the time of one batch of loads


@dataclass(frozen=True)
class Device:
    processors: int
    threads_per_processor: int
    overlaps_launches: bool  # programmatic dependent launch
    shared_bytes: int = 0  # on one processor

    @property
    def wave(self) -> int:
        """The threads that run at once."""
        return self.blocks(1)

    def blocks(self, threads: int) -> int:
        """The blocks of this size that run at once."""
        return self.processors * (min(self.threads_per_processor, RESIDENT_THREADS) // threads)


@dataclass(frozen=True)
class Tiling:
    """A block is `teams` teams of `run_threads * outer_threads` threads; all three are powers of two.

    A block has at least a warp. In rows, a team of more than a warp is alone in its block. In short columns,
    a team is one thread and nothing is split.
    """

    walk: Walk
    teams: int
    run_threads: int
    outer_threads: int = 1
    run_splits: int = 1
    outer_splits: int = 1


def possible_walks(geometry: Geometry) -> list[Walk]:
    walks: list[Walk] = ["strided rows"]
    if geometry.run.input == geometry.itemsize and not geometry.misaligned:
        walks.append("dense rows")
    if geometry.results > 1:
        walks.append("strided columns")
        lanes, _ = loads("packed columns", geometry.itemsize)
        inner, *others = geometry.kept
        steps = [axis.input for axis in (*others, geometry.run, *geometry.outer)]
        aligned = math.gcd(geometry.residue, *steps) % (lanes * geometry.itemsize) == 0
        packed = inner.input == geometry.itemsize and inner.size % lanes == 0
        if packed and aligned and not geometry.misaligned:
            walks.append("packed columns")
        is_short = geometry.count <= LONGEST_SHORT_COLUMN and not geometry.outer
        if is_short and geometry.is_plain and geometry.has_even_outputs:
            walks.append("short columns")
    return walks


@dataclass(frozen=True)
class _Work:
    """What there is to share out: `jobs` for the teams, of `loads` loads each."""

    in_columns: bool
    jobs: int
    loads: int
    load_bytes: int  # the span of one thread's load
    written_bytes: int  # for one job, about
    depth: int  # loads in a batch
    processors: int
    wave: int  # threads that the device runs at once


def choose_tiling(geometry: Geometry, device: Device) -> Tiling:
    walk = _choose_walk(geometry)
    lanes, depth = loads(walk, geometry.itemsize)
    in_columns = walk.endswith("columns")
    jobs = ceil_div(geometry.results, lanes) if in_columns else geometry.results
    length = geometry.run.size if in_columns else ceil_div(geometry.run.size, lanes)
    wave = device.wave
    work = _Work(
        in_columns=in_columns,
        jobs=jobs,
        loads=length * geometry.runs,
        load_bytes=lanes * geometry.itemsize,
        written_bytes=(lanes if in_columns else 1) * (geometry.itemsize + 8),
        depth=depth,
        processors=device.processors,
        wave=wave,
    )

    teams, team = _columns_block(work) if in_columns else (1, _rows_team(work))
    splits = 1
    # Small blocks spread evenly, and half a wave of them keeps memory busy. Large ones leave gaps.
    idle = 1 - jobs * team / wave
    underfilled = idle > 0.2 and team > WARP // 2 and idle * work.loads / (team * depth) > SECOND_LAUNCH
    narrow = in_columns and teams < jobs and teams * work.load_bytes < LINE and _is_long(work)
    if not in_columns and 64 <= jobs <= wave // 128 and (idle > 0.13 or geometry.outer) and _is_long(work):
        # A warp for each piece fills the wave more finely than a block for each row.
        teams, team = 8, WARP
        splits = device.blocks(teams * team) // ceil_div(jobs, teams)
    elif underfilled or narrow:
        split = _split(work)
        if split[2] > 1:
            teams, team, splits = split
    if in_columns or (team <= WARP and splits == 1):
        teams = _widened(work, teams, team)

    run_threads = min(team, ceil_power(ceil_div(length, depth))) if geometry.outer else team
    if geometry.outer and not in_columns:
        # Starting a run costs as much as a batch, so long runs go to few threads if there are enough for all.
        few = max(floor_power(length // (8 * depth)), ceil_power(ceil_div(4 * team, geometry.runs)))
        run_threads = min(run_threads, max(few, min(ceil_power(length // (2 * depth)), WARP), 4))
    outer_threads = team // run_threads
    outer_splits = max(1, min(splits, geometry.runs // outer_threads))
    return Tiling(walk, teams, run_threads, outer_threads, splits // outer_splits, outer_splits)


def _choose_walk(geometry: Geometry) -> Walk:
    walks = possible_walks(geometry)
    whole_vectors = "dense rows" in walks and geometry.has_whole_vectors
    if "strided columns" in walks:
        if 0 < geometry.kept[0].input < abs(geometry.run.input):
            # Packed results need a pass through shared memory to be written side by side.
            mostly_writes = geometry.count < 16 and geometry.itemsize >= 4
            return "packed columns" if "packed columns" in walks and not mostly_writes else "strided columns"
        # One short row is too little for a thread to have in flight, so it takes several.
        short = geometry.count * geometry.itemsize <= SECTOR if whole_vectors else geometry.count < WARP
        if short:
            return "strided columns"
    # The ends of a dense run are read one element at a time, so a short one gains nothing.
    dense = whole_vectors or ("dense rows" in walks and geometry.run.size >= WARP)
    return "dense rows" if dense else "strided rows"


def _is_long(work: _Work) -> bool:
    return work.jobs * work.loads >= LONG_WORK * work.wave


def _team(work: _Work, largest: int, largest_of_many: int) -> int:
    """One wave of threads with at least a batch each; or, if that leaves them long work, many waves."""
    team = min(floor_power(work.wave // work.jobs), ceil_power(ceil_div(work.loads, work.depth)), largest)
    # Narrow loads come in deeper batches, so here they count by the batch.
    shorter = min(floor_power(4 * work.loads // (work.depth * LONG_WORK)), largest_of_many)
    return max(team, shorter) if work.jobs * shorter >= 2 * work.wave else team


def _rows_team(work: _Work) -> int:
    # However many rows there are, a team reads up to a cache line at a time, and whole sectors if it can.
    line = min(ceil_power(ceil_div(work.loads, 2 * work.depth)), LINE // work.load_bytes, WARP)
    sector = min(floor_power(work.loads // work.depth), SECTOR // work.load_bytes)
    two_lines = 2 * LINE // work.load_bytes if work.loads >= 192 and work.load_bytes == 16 else 1
    return max(_team(work, MAX_THREADS, 256), two_lines, line, sector)


def _columns_block(work: _Work) -> tuple[int, int]:
    """As wide as leaves a block for each processor, but at least a sector and at most a warp."""
    teams = max(ceil_power(ceil_div(work.jobs, work.processors)), SECTOR // work.load_bytes)
    teams = min(teams, ceil_power(work.jobs), WARP)
    threads = MAX_THREADS if teams >= 8 else MAX_THREADS // 2  # narrow blocks spend longer merging
    # Two threads halve the wait for the last batch, unless they would spill into a second wave.
    is_deep = work.loads >= 4 * work.depth * 16 // work.load_bytes
    least = 2 if is_deep and not work.wave // 2 < work.jobs <= work.wave else 1
    return teams, max(_team(work, threads // teams, 256 // teams), least)


def _split(work: _Work) -> tuple[int, int, int]:
    """The teams, their size and the splits that fill one wave, with at least half a batch for each thread."""
    widest = WARP if _is_long(work) else 8
    teams, threads = min(ceil_power(work.jobs), widest) if work.in_columns else 1, MAX_THREADS // 2
    team, blocks = threads // teams, ceil_div(work.jobs, teams)
    return teams, team, min(work.wave // threads // blocks, 2 * work.loads // (team * work.depth))


def _widened(work: _Work, teams: int, team: int) -> int:
    """Small blocks free their processor soonest, so they grow only until they are worth starting."""
    teams = max(teams, 2 * WARP // team)
    if work.in_columns and _is_long(work) and 0.85 * work.wave <= work.jobs * team <= work.wave:
        return MAX_THREADS // team  # a block for each processor cannot be placed unevenly
    if not work.in_columns and work.jobs * team <= work.wave:
        # In a single wave nothing evens out a bad placement, and large blocks leave less to chance.
        return max(teams, min(ceil_power(ceil_div(work.jobs, work.processors)), MAX_THREADS // 2 // team))
    worthwhile = ceil_power(ceil_div(BLOCK_BYTES, work.loads * work.load_bytes + work.written_bytes))
    return max(teams, min(worthwhile, 256 // team, floor_power(work.jobs // (4 * work.processors))))
