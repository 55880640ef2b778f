"""The launch plan: a pure function of the problem, the arrays' placement and the device's properties."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from rawguard.kernels.geometry import Geometry, Placement, simplify
from rawguard.kernels.problem import WITH_INDEX, Problem
from rawguard.kernels.tuning import (
    MAX_THREADS,
    WARP,
    Device,
    Tiling,
    ceil_div,
    ceil_power,
    choose_tiling,
    floor_power,
)
from rawguard.kernels.variants import Variant, flip_mask, variant_for

SHARED_BYTES = 48 * 1024  # what every device gives a block without being asked
NARROW_AXES, GENERAL_AXES = 6, 64
NARROW_COUNT = 2**31  # leaves a 32-bit position room to step past the end

# parameters.cuh: the pointers, which change with every call, and then the rest.
POINTERS = struct.Struct("<4Q")
_SCALARS = struct.Struct("<3Q2qQ3dI6B2?4x")
_AXIS = struct.Struct("<Q4q")


@dataclass(frozen=True)
class Launch:
    variant: Variant
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    parameters: bytes  # what follows POINTERS


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...]  # none if there are no results, two if the grid splits them
    shifts: tuple[int, int, int] = (0, 0, 0)  # added to the pointers of the input and the outputs
    scratch_bytes: int = 0


def make_plan(problem: Problem, x: Placement, first: Placement, second: Placement, device: Device) -> Plan:
    if 0 in problem.shape:
        return Plan(())
    geometry = simplify(problem, x, first, second)
    return plan_with(problem, geometry, choose_tiling(geometry, device))


def plan_with(problem: Problem, geometry: Geometry, tiling: Tiling) -> Plan:
    counted = problem.count if problem.operation in WITH_INDEX else geometry.count
    general = (
        geometry.misaligned
        or max(counted, geometry.results) > NARROW_COUNT
        or len(geometry.kept) + len(geometry.outer) > NARROW_AXES
    )
    splits = tiling.run_splits * tiling.outer_splits
    main = _launch(problem, geometry, tiling, general, splits)
    if splits == 1:
        return Plan((main,), geometry.shifts)
    team = min(ceil_power(splits), WARP if splits <= 2 * WARP else MAX_THREADS)
    merging = Tiling("partials", 1 if team > WARP else 4 * WARP // team, team)
    finish = _launch(problem, geometry, merging, general, splits)
    return Plan((main, finish), geometry.shifts, geometry.results * splits * main.variant.state_bytes)


def _launch(problem: Problem, geometry: Geometry, tiling: Tiling, general: bool, splits: int) -> Launch:
    variant = variant_for(problem.operation, problem.dtype, tiling.walk, general)
    teams, team = tiling.teams, tiling.run_threads * tiling.outer_threads
    while (shared_bytes := _shared_bytes(variant, teams, team)) > SHARED_BYTES:
        teams //= 2  # the same threads, in more blocks
    threads = teams * team
    results_per_block = teams * (variant.lanes if variant.walk.endswith("columns") else 1)
    helpers = floor_power(min(threads // results_per_block, threads // max(teams, WARP) // 2))

    # Skipping the repeats of an expanded axis divides the squared deviations by their number.
    divisor = max(problem.count - problem.correction, 0) / (problem.count // geometry.count)
    scalars = _SCALARS.pack(
        *(geometry.results, geometry.runs, geometry.run.size, geometry.run.input, geometry.run.first),
        flip_mask(problem.operation, problem.dtype),
        *(geometry.count, 1 / geometry.count, divisor),
        splits,
        *(power.bit_length() - 1 for power in (team, tiling.run_threads, teams, helpers)),
        *(len(geometry.kept), len(geometry.outer), problem.operation == "std_mean", geometry.misaligned),
    )
    axes = b"".join(
        _AXIS.pack(ceil_div(2**64, axis.size) % 2**64, axis.size, axis.first, axis.second, axis.input)
        for axis in (*geometry.kept, *geometry.outer)
    )
    parameters = scalars + axes.ljust(_AXIS.size * (GENERAL_AXES if general else NARROW_AXES), b"\0")
    grid = (ceil_div(geometry.results, results_per_block), tiling.run_splits, tiling.outer_splits)
    return Launch(variant, grid, threads, shared_bytes, parameters)


def _shared_bytes(variant: Variant, teams: int, team: int) -> int:
    """The size of the tables in teams.cuh."""
    if not variant.walk.endswith("columns"):
        return (team // WARP if team > WARP else 0) * variant.state_bytes
    if variant.walk == "strided columns" and team == 1:
        return 0
    return teams * team // max(teams, WARP) * (teams * variant.lanes + 1) * variant.state_bytes
