"""How to spread a reduction over a device. Any tiling gives the right answer; these are the fast ones."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.integers import ceil_div, ceil_power, floor_power, rough
from rawguard.kernels.variants import KIB, LINE, SECTOR, WARP, Walk, loads

MAX_THREADS = 1024
RESIDENT_THREADS = 1024  # on one processor, at 64 registers a thread
BLOCK_BYTES = 6144  # a block that moves less is done before the next can be started
LONG_WORK = 32  # loads for each thread of a wave. From there on, starting the kernel counts for little
LONG_RUN = 256  # loads. With shorter runs, starting each one decides how they are best shared out
CROWDED_STRIDE = 128 * KIB  # many rows that far apart are slow to read at once, as if they met in memory
LONGEST_SHORT_COLUMN = 8  # elements
SECOND_LAUNCH = 2.5  # its cost, in the time of one batch of loads


class Device(NamedTuple):
    processors: int
    threads_per_processor: int
    overlaps_launches: bool  # programmatic dependent launch
    shared_bytes: int = 0  # on one processor
    cache_bytes: int = 0  # L2

    @property
    def wave(self) -> int:
        """The threads that run at once."""
        return self.blocks(1)

    def blocks(self, threads: int) -> int:
        """The blocks of this size that run at once."""
        return self.processors * (min(self.threads_per_processor, RESIDENT_THREADS) // threads)


class Tiling(NamedTuple):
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
    if _has_dense_run(geometry):
        walks.append(_vector_rows(geometry))
    if geometry.results > 1:
        walks.append("strided columns")
        if _has_packed_columns(geometry):
            walks.append("packed columns")
        is_short = geometry.count <= LONGEST_SHORT_COLUMN and not geometry.outer
        if is_short and geometry.is_plain and geometry.has_even_outputs:
            walks.append("short columns")
    return walks


def _has_dense_run(geometry: Geometry) -> bool:
    return geometry.run.input == geometry.itemsize and not geometry.misaligned


def _vector_rows(geometry: Geometry) -> Walk:
    return "piecewise rows" if geometry.outer else "dense rows"


def _has_packed_columns(geometry: Geometry) -> bool:
    lanes, inner = loads("packed columns", geometry.itemsize)[0], geometry.kept[0]
    if inner.input != geometry.itemsize or inner.size % lanes or geometry.misaligned:
        return False
    steps = [axis.input for axis in (*geometry.kept[1:], geometry.run, *geometry.outer)]
    return math.gcd(geometry.residue, *steps) % (lanes * geometry.itemsize) == 0


class _Work(NamedTuple):
    """What there is to share out: `jobs` for the teams, each of `runs` runs of `length` loads."""

    walk: Walk
    in_columns: bool
    jobs: int
    length: int
    runs: int
    loads: int  # for one job
    load_bytes: int  # the span of one thread's load
    written_bytes: int  # for one job, about
    depth: int  # loads in a batch
    processors: int
    wave: int  # threads that the device runs at once


def _work(walk: Walk, itemsize: int, results: int, run: int, runs: int, device: Device) -> _Work:
    lanes, depth = loads(walk, itemsize)
    in_columns = walk.endswith("columns")
    length = run if in_columns else ceil_div(run, lanes)
    return _Work(
        walk=walk,
        in_columns=in_columns,
        jobs=ceil_div(results, lanes) if in_columns else results,
        length=length,
        runs=runs,
        loads=length * runs,
        load_bytes=lanes * itemsize,
        written_bytes=(lanes if in_columns else 1) * (itemsize + 8),
        depth=depth,
        processors=device.processors,
        wave=device.wave,
    )


def rough_tiling(geometry: Geometry, device: Device) -> Tiling:
    """For small inputs. Sizes that are close share a tiling, which is then found once."""
    results, run, runs = rough(geometry.results), rough(geometry.run.size), rough(geometry.runs)
    return _shared_tiling(_choose_walk(geometry), geometry.itemsize, results, run, runs, device)


@functools.lru_cache(4096)
def _shared_tiling(walk: Walk, itemsize: int, results: int, run: int, runs: int, device: Device) -> Tiling:
    return _tiling(_work(walk, itemsize, results, run, runs, device))


def choose_tiling(geometry: Geometry, device: Device, state_bytes: int) -> Tiling:
    sizes = geometry.results, geometry.run.size, geometry.runs
    work = _work(_choose_walk(geometry), geometry.itemsize, *sizes, device)
    has_long_runs = not work.in_columns and (work.runs == 1 or work.length >= LONG_RUN)
    if not has_long_runs or work.jobs * work.loads < LONG_WORK // 2 * work.wave:
        return _tiling(work)
    folds_slowly = geometry.itemsize <= 2 and (geometry.indices > 0 or state_bytes > 8)
    return _long_rows(work, geometry, folds_slowly)


def _tiling(work: _Work) -> Tiling:
    in_columns, jobs, length, runs, depth = work.in_columns, work.jobs, work.length, work.runs, work.depth
    teams, team = _columns_block(work) if in_columns else (1, _rows_team(work))
    splits = 1
    # Small blocks spread evenly, and half a wave of them keeps memory busy. Large ones leave gaps.
    idle = 1 - jobs * team / work.wave
    underfilled = idle > 0.2 and team > WARP // 2 and idle * work.loads / (team * depth) > SECOND_LAUNCH
    narrow = in_columns and teams < jobs and teams * work.load_bytes < LINE and _is_long(work)
    if underfilled or narrow:
        split = _split(work)
        if split[2] > 1:
            teams, team, splits = split
    if in_columns or (team <= WARP and splits == 1):
        teams = _widened(work, teams, team)

    run_threads = min(team, ceil_power(ceil_div(length, depth))) if runs > 1 else team
    if runs > 1 and not in_columns:
        # Starting a run costs as much as a batch, so long runs go to few threads if there are enough for all.
        few = max(floor_power(length // (8 * depth)), ceil_power(ceil_div(4 * team, runs)))
        run_threads = min(run_threads, max(few, min(ceil_power(length // (2 * depth)), WARP), 4))
    return _shared_out(work, teams, team, run_threads, splits)


def _shared_out(work: _Work, teams: int, team: int, run_threads: int, splits: int) -> Tiling:
    outer_threads = team // run_threads
    outer_splits = max(1, min(splits, work.runs // outer_threads))
    return Tiling(work.walk, teams, run_threads, outer_threads, splits // outer_splits, outer_splits)


def _long_rows(work: _Work, geometry: Geometry, folds_slowly: bool) -> Tiling:
    batches, splits, is_ragged = work.loads // work.depth, 1, not geometry.has_whole_lines
    # A narrow team reads lines in pieces, and a wide one starts and merges for few loads. The root balances
    # the two, unless the ends of a row are so costly that each thread needs more batches.
    least_batches = 4 if is_ragged and folds_slowly else 2
    team = floor_power(min(math.isqrt(work.loads), batches // least_batches, 256))
    if geometry.kept[0].input % CROWDED_STRIDE == 0:
        team = min(floor_power(batches), 256)
    if work.jobs * team < 2 * work.wave:  # a second wave would be mostly empty
        team = min(floor_power(work.wave // work.jobs), MAX_THREADS)
    team = max(team, min(floor_power(batches), 8 if is_ragged and batches >= 24 else 4))
    if team > 256 and work.jobs * team <= (0.6 if folds_slowly else 0.5) * work.wave:  # too few rows
        team = 256
        splits = work.wave // team // work.jobs
    teams = _worth_starting(work, team) if team <= WARP else 1

    def time(tiling: Tiling) -> float:
        along, across = tiling.run_threads * tiling.run_splits, tiling.outer_threads * tiling.outer_splits
        each_run = ceil_div(work.length, work.depth * along) + (1.5 if is_ragged else 0.15)  # with its start
        return ceil_div(work.runs, across) * each_run * (1 + 4 / tiling.run_threads)

    shares = range(team.bit_length()) if work.runs > 1 else (0,)
    return min((_shared_out(work, teams, team, team >> bits, splits) for bits in shares), key=time)


def _choose_walk(geometry: Geometry) -> Walk:
    if 0 < geometry.kept[0].input < abs(geometry.run.input):
        # Packed results need a pass through shared memory to be written side by side.
        mostly_writes = geometry.count < 16 and geometry.itemsize >= 4
        return "packed columns" if not mostly_writes and _has_packed_columns(geometry) else "strided columns"
    is_dense = _has_dense_run(geometry)
    if is_dense and geometry.run.size > WARP:
        return _vector_rows(geometry)
    whole_vectors = is_dense and geometry.has_whole_vectors
    # One short row is too little for a thread to have in flight, so it takes several.
    short = geometry.count * geometry.itemsize <= SECTOR if whole_vectors else geometry.count < WARP
    if short and geometry.results > 1:
        return "strided columns"
    # The ends of a dense run are read one element at a time, so a short one gains nothing.
    in_vectors = whole_vectors or (is_dense and geometry.run.size == WARP)
    return _vector_rows(geometry) if in_vectors else "strided rows"


def _is_long(work: _Work) -> bool:
    return work.jobs * work.loads >= LONG_WORK * work.wave


def _team(work: _Work, largest: int, largest_of_many: int) -> int:
    """One wave of threads with at least a batch each; or, if that leaves them long work, many waves."""
    team = min(floor_power(work.wave // work.jobs), ceil_power(ceil_div(work.loads, work.depth)), largest)
    # Narrow loads come in deeper batches, so here they count by the batch.
    shorter = min(floor_power(work.loads // (6 * work.depth)), largest_of_many)
    # With fewer waves, memory idles while the blocks merge in step.
    return max(team, shorter) if work.jobs * shorter >= 4 * work.wave else team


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
    widest = 16 if _is_long(work) else 8
    teams = min(ceil_power(work.jobs), widest) if work.in_columns else 1
    threads = 256 if work.walk == "piecewise rows" else 512  # smaller blocks fill the wave more finely
    team, blocks = threads // teams, ceil_div(work.jobs, teams)
    return teams, team, min(work.wave // threads // blocks, 2 * work.loads // (team * work.depth))


def _widened(work: _Work, teams: int, team: int) -> int:
    if _is_long(work):
        return max(teams, _worth_starting(work, team), 4 * WARP // team if work.in_columns else 1)
    if not work.in_columns and work.jobs * team <= work.wave:
        # In a single wave nothing evens out a bad placement, and large blocks leave less to chance.
        even = min(ceil_power(ceil_div(work.jobs, work.processors)), MAX_THREADS // 2 // team)
        return max(teams, 2 * WARP // team, even)
    return max(teams, _worth_starting(work, team))


def _worth_starting(work: _Work, team: int) -> int:
    """The teams in a block. Small blocks free their processor soonest, so they grow no more than needed."""
    worthwhile = ceil_power(ceil_div(BLOCK_BYTES, work.loads * work.load_bytes + work.written_bytes))
    leaves_many = floor_power(work.jobs // (4 * work.processors))
    return max(2 * WARP // team, min(worthwhile, 256 // team, leaves_many))
