"""How to spread a reduction over a device. Any tiling gives the right answer; these are the fast ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rawguard.kernels.geometry import Geometry
from rawguard.kernels.variants import Walk, loads

WARP, MAX_THREADS, SECTOR = 32, 1024, 32
RESIDENT_THREADS = 1024  # on one processor, at the kernels' 64 registers a thread
SMALL_BLOCK = 64  # threads; small blocks free their processor soonest
LONG_WORK = 32  # loads for one thread; more gains nothing, and makes the last wave slow
SPLIT_BATCHES = 4  # a second launch takes about as long as this many batches
FEW_ELEMENTS = 8  # below this, one result's loads are too few to keep memory busy


@dataclass(frozen=True)
class Device:
    processors: int
    threads_per_processor: int
    overlaps_launches: bool  # programmatic dependent launch


@dataclass(frozen=True)
class Tiling:
    """A block is `teams` teams of `run_threads * outer_threads` threads; all three are powers of two.

    A block has at least a warp. In rows, a team of more than a warp is alone in its block.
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
        if (
            inner.input == geometry.itemsize
            and inner.size % lanes == 0
            and aligned
            and not geometry.misaligned
        ):
            walks.append("packed columns")
    return walks


def choose_tiling(geometry: Geometry, device: Device) -> Tiling:
    walk = _choose_walk(geometry)
    lanes, depth = loads(walk, geometry.itemsize)
    in_columns = walk.endswith("columns")
    # What is to be shared out: `jobs` for the teams, each of `runs` runs of `length` loads.
    jobs = ceil_div(geometry.results, lanes) if in_columns else geometry.results
    length = geometry.run.size if in_columns else ceil_div(geometry.run.size, lanes)
    work = length * geometry.runs
    wave = device.processors * min(device.threads_per_processor, RESIDENT_THREADS)

    if in_columns:
        # Enough blocks for the processors, but none narrower than a sector.
        teams = min(ceil_power(ceil_div(jobs, device.processors)), WARP)
        teams = min(max(teams, SECTOR // (lanes * geometry.itemsize)), ceil_power(jobs))
        largest = min(MAX_THREADS // teams, 128)
    else:
        teams, largest = 1, MAX_THREADS

    # One wave of threads with at least a batch each; or, if that leaves them long work, many waves of short.
    team = min(floor_power(wave // jobs), ceil_power(ceil_div(work, depth)), largest)
    if not in_columns and team > WARP and work <= 2 * depth * WARP:
        team = WARP  # a second batch costs less than a barrier
    shorter = min(floor_power(work // LONG_WORK), 256 // teams)
    if jobs * shorter >= 2 * wave:
        team = max(team, shorter)
    if not in_columns:
        team = max(team, min(floor_power(work // depth), 128 // (lanes * geometry.itemsize)))

    # Too few threads with too much to do: a second launch pays for itself.
    splits = 1
    if jobs * team < 0.4 * wave and work > SPLIT_BATCHES * depth * team:
        teams = min(ceil_power(jobs), WARP) if in_columns else 1
        team = 512 // teams
        splits = max(1, min(wave // 512 // ceil_div(jobs, teams), work // (depth * team)))

    if in_columns or team <= WARP:
        teams = max(teams, SMALL_BLOCK // team)
    run_threads = min(team, ceil_power(ceil_div(length, depth) if geometry.outer else length * team))
    outer_threads = team // run_threads
    outer_splits = max(1, min(splits, geometry.runs // outer_threads))
    return Tiling(walk, teams, run_threads, outer_threads, splits // outer_splits, outer_splits)


def _choose_walk(geometry: Geometry) -> Walk:
    walks = possible_walks(geometry)
    results_are_closer = 0 < geometry.kept[0].input < abs(geometry.run.input)
    if "strided columns" in walks and (results_are_closer or geometry.count < FEW_ELEMENTS):
        return "packed columns" if "packed columns" in walks else "strided columns"
    # The ends of a dense run are read one element at a time, so a short one gains nothing.
    run_bytes = geometry.run.size * geometry.itemsize
    steps = (axis.input for axis in (*geometry.kept, *geometry.outer))
    whole_vectors = math.gcd(geometry.residue, run_bytes, *steps) % 16 == 0
    return "dense rows" if "dense rows" in walks and (whole_vectors or run_bytes >= 128) else "strided rows"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def ceil_power(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def floor_power(n: int) -> int:
    """The greatest power of two that is at most n, or 1."""
    return 1 << max(n, 1).bit_length() - 1
