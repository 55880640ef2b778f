"""The launch plan: a pure function of the problem, the arrays' placement and the device's properties."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from rawguard.kernels import parameters
from rawguard.kernels.choice import choose
from rawguard.kernels.geometry import Geometry, Placement, simplify, written_order
from rawguard.kernels.integers import ceil_div, ceil_power, floor_power
from rawguard.kernels.problem import Problem
from rawguard.kernels.spans import Spans
from rawguard.kernels.tiles import Tiles
from rawguard.kernels.tuning import MAX_THREADS, Device, Tiling
from rawguard.kernels.variants import FEW, SHARED_BYTES, WARP, AnyVariant, Variant, Walk, variant_for


@dataclass(slots=True)
class Launch:
    variant: AnyVariant
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    parameters: bytes  # what follows the pointers


@dataclass(slots=True)
class Plan:
    launches: tuple[Launch, ...]  # none if there are no results, two if the grid splits them
    shifts: tuple[int, int, int] = (0, 0, 0)  # added to the pointers of the input and the outputs
    scratch_bytes: int = 0


def make_plan(problem: Problem, placements: Sequence[Placement], device: Device) -> Plan:
    """See `simplify` for the placements."""
    if 0 in problem.shape:
        return Plan(())
    geometry = simplify(problem, placements)
    state_bytes = variant_for(problem.operation, problem.dtype, "partials", geometry.general).state_bytes
    walk, staged = choose(geometry, device, state_bytes)
    return plan_with(problem, geometry, walk, staged)


def plan_with(
    problem: Problem, geometry: Geometry, tiling: Tiling | Spans | Tiles, staged: bool = False
) -> Plan:
    """If `staged`, a second launch writes the results even where the grid does not split them."""
    if isinstance(tiling, Tiling):
        main = _launch(problem, geometry, tiling, tiling.run_splits * tiling.outer_splits)
    elif isinstance(tiling, Spans):
        main = _span_launch(problem, geometry, tiling)
    else:
        main = _tiled_launch(problem, geometry, tiling)
        staged = staged and not tiling.short_run  # short tiles always write their own results
    splits = main.grid[1] * main.grid[2]
    if splits == 1 and not staged:
        return Plan((main,), geometry.shifts)
    stride = splits * _variant(problem, geometry, "partials").state_bytes
    team = min(ceil_power(splits), WARP if splits <= 2 * WARP else MAX_THREADS)
    threads = 4 * WARP
    if geometry.results >= 2**15:
        team, threads = ceil_power(splits // 4), 8 * WARP
    merging = Tiling("partials", 1 if team > WARP else threads // team, team)
    finish = _launch(problem, written_order(geometry, stride), merging, splits)
    return Plan((main, finish), geometry.shifts, geometry.results * stride)


def _variant(problem: Problem, geometry: Geometry, walk: Walk, short_run: int = 0) -> Variant:
    return variant_for(
        problem.operation, problem.dtype, walk, geometry.general, short_run, geometry.count < FEW
    )


def _launch(problem: Problem, geometry: Geometry, tiling: Tiling, splits: int) -> Launch:
    short_run = geometry.count if tiling.walk == "short columns" else 0
    variant, threads, shared_bytes, results_per_block, powers = _block(
        tiling, problem.operation, problem.dtype, geometry.general, short_run, geometry.count < FEW
    )
    grid = (ceil_div(geometry.results, results_per_block), tiling.run_splits, tiling.outer_splits)
    return Launch(variant, grid, threads, shared_bytes, parameters.common(problem, geometry, splits, powers))


@functools.lru_cache(4096)
def _block(
    tiling: Tiling, operation: str, dtype: str, general: bool, short_run: int, few: bool
) -> tuple[Variant, int, int, int, bytes]:
    """The kernel, a block's threads, shared memory and results, and the logarithms for `Parameters`."""
    variant = variant_for(operation, dtype, tiling.walk, general, short_run, few)
    teams, team = tiling.teams, tiling.run_threads * tiling.outer_threads
    while (shared_bytes := _shared_bytes(variant, teams, team)) > SHARED_BYTES:
        teams //= 2  # the same threads, in more blocks
    threads = teams * team
    results = teams * (variant.lanes if variant.walk.endswith("columns") else 1)
    helpers = floor_power(min(threads // results, threads // max(teams, WARP) // 2))
    powers = bytes(size.bit_length() - 1 for size in (team, tiling.run_threads, teams, helpers))
    return variant, threads, shared_bytes, results, powers


def _shared_bytes(variant: Variant, teams: int, team: int) -> int:
    """The size of the tables in teams.cuh."""
    if not variant.walk.endswith("columns"):
        return (team // WARP if team > WARP else 0) * variant.state_bytes
    if variant.walk != "packed columns" and team == 1:
        return 0
    return teams * team // max(teams, WARP) * (teams * variant.lanes + 1) * variant.state_bytes


def _span_launch(problem: Problem, geometry: Geometry, spans: Spans) -> Launch:
    variant = _variant(problem, geometry, "spans")
    table = spans.shared_bytes(variant.state_bytes)
    common = parameters.common(problem, geometry, spans.splits * spans.layers.size)
    return Launch(variant, spans.grid, spans.threads, table, common + parameters.of_spans(geometry, spans))


def _tiled_launch(problem: Problem, geometry: Geometry, tiles: Tiles) -> Launch:
    variant = _variant(problem, geometry, tiles.walk, tiles.short_run)
    packed = parameters.common(problem, geometry, tiles.grid[1]) + parameters.of_tiles(geometry, tiles)
    return Launch(variant, (*tiles.grid, 1), tiles.threads, tiles.shared_bytes(variant.state_bytes), packed)
