"""Lays out the walk in spans.cuh: the stretch of memory that a block reads at every step of the run."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rawguard.kernels.geometry import Axis, Geometry
from rawguard.kernels.integers import ceil_div, even_part, round_up
from rawguard.kernels.variants import SECTOR, WARP, loads


@dataclass(frozen=True)
class Spans:
    """A span is `folds` steps of `run`, each of `width` results with `inner` elements."""

    run: Axis
    layers: Axis  # another reduced axis, with blocks of its own for each step
    folds: int
    width: int
    inner: int
    neighbours: int  # results that follow each other in memory
    groups: int  # of such neighbours
    vectors: int  # threads for one span
    team: int  # spans that a block reads side by side
    splits: int = 1

    @property
    def rows(self) -> int:
        """The whole spans along the run."""
        return self.run.size // self.folds

    @property
    def threads(self) -> int:
        return round_up(self.team * self.vectors, WARP)

    @property
    def places(self) -> int:
        """The elements in a span."""
        return self.folds * self.width * self.inner

    def shared_bytes(self, state_bytes: int) -> int:
        """The size of the table in which the states are sorted out."""
        return max(self.team * self.places, self.threads) * state_bytes

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.groups * ceil_div(self.neighbours, self.width), self.splits, self.layers.size

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)


def lay_out_spans(geometry: Geometry, threads: int, vectors: int) -> Spans | None:
    """Spans of up to `vectors` loads for blocks of up to `threads`, or None if the layout has none."""
    itemsize, lanes = geometry.itemsize, loads("spans", geometry.itemsize)[0]
    reduced = sorted((geometry.run, *geometry.outer), key=lambda axis: axis.input)
    inner = reduced.pop(0).size if geometry.outer and reduced[0].input == itemsize else 1
    run, layers, *_ = (*sorted(reduced, key=lambda axis: -axis.size), Axis(1, 0))
    if not geometry.is_plain or len(reduced) > 2 or layers.size >= 2**16:
        return None
    neighbours, others = 1, list(geometry.kept)
    while others and others[0].input == neighbours * inner * itemsize:
        neighbours *= others.pop(0).size
    if neighbours == 1:
        return None

    def spare(*steps: int) -> int:
        """The most elements between a span's start and the vector's before it."""
        grain = math.gcd(lanes * itemsize, *steps, layers.input, *(axis.input for axis in others))
        return lanes - (grain - geometry.residue % grain) // itemsize

    period = neighbours * inner
    folds = 1
    if run.input == period * itemsize:
        whole_sectors = SECTOR // math.gcd(run.input, SECTOR)
        folds = max(1, min((vectors * lanes - spare(run.input * whole_sectors)) // period, run.size))
        folds -= folds % whole_sectors if folds >= whole_sectors else 0
    row_stride, width = folds * run.input, neighbours
    room = vectors * lanes - spare(row_stride)
    if folds * period > room:
        folds, row_stride = 1, run.input
        room = (vectors * lanes - spare(row_stride, inner * itemsize)) // inner
        if room < 1:
            return None
        width = even_part(neighbours, room, lanes)
    cuts = [width * inner * itemsize, period * itemsize] if width < neighbours else []
    vectors = ceil_div(folds * width * inner + spare(row_stride, *cuts), lanes)
    alike = lanes // math.gcd(row_stride // itemsize, lanes)  # rows that far apart
    team = min(threads // vectors, ceil_div(run.size, folds) + alike - 1) // alike * alike
    if not team:
        return None
    return Spans(run, layers, folds, width, inner, neighbours, geometry.results // neighbours, vectors, team)
