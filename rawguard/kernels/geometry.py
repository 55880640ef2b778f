"""Rewrites any strided reduction as the fewest axes, in the order in which memory is best read."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rawguard.kernels.problem import ITEMSIZES, WITH_INDEX, Problem

SHORT_RUN = 8  # elements; a run shorter than this costs more to find than to read
NARROW_AXES = 6  # besides the run
NARROW_COUNT = 2**31  # leaves a 32-bit position room to step past the end


class Placement(NamedTuple):
    """Where an array lies: its byte strides, and its address modulo 16."""

    strides: tuple[int, ...]
    residue: int = 0


class Axis(NamedTuple):
    """Byte strides, except that a reduced axis has its index weight in `first`."""

    size: int
    input: int
    first: int = 0
    second: int = 0


@dataclass(frozen=True)
class Geometry:
    """Each result is over one `run` at every position of `outer`. Axes are listed fastest first."""

    itemsize: int
    kept: tuple[Axis, ...]
    run: Axis
    outer: tuple[Axis, ...]
    shifts: tuple[int, int, int]  # added to the three pointers, because some axes were turned round
    residue: int  # of the shifted input
    misaligned: bool  # some element of the three arrays is not at a multiple of its size
    indices: int  # how many there are, which counts the repeats along an expanded axis; 0 if none is written

    @property
    def results(self) -> int:
        return math.prod(axis.size for axis in self.kept)

    @property
    def runs(self) -> int:
        return math.prod(axis.size for axis in self.outer)

    @property
    def count(self) -> int:
        """The elements read for each result. Repeats along an expanded axis are not."""
        return self.runs * self.run.size

    @property
    def elements(self) -> int:
        return self.results * self.count

    def divisor(self, problem: Problem) -> float:
        """What the squared deviations are divided by. Skipping an expanded axis leaves fewer of them."""
        return max(problem.count - problem.correction, 0) / (problem.count // self.count)

    @property
    def general(self) -> bool:
        """Whether only the general variants can take it."""
        too_many = max(self.indices, self.count, self.results) > NARROW_COUNT
        return self.misaligned or too_many or len(self.kept) + len(self.outer) > NARROW_AXES

    @property
    def is_plain(self) -> bool:
        """Whether every axis leads forwards, and an index is the position along the run."""
        forwards = all(axis.input > 0 or axis.size == 1 for axis in (*self.kept, self.run, *self.outer))
        one_index = self.run.first <= 1 and not any(axis.first for axis in self.outer)
        return forwards and one_index and not self.general

    @property
    def result_bytes(self) -> int:
        """The bytes read for each result."""
        return self.count * self.itemsize

    @property
    def fastest(self) -> Axis:
        """The axis along which the input's elements are closest."""
        return min((*self.kept, self.run, *self.outer), key=lambda axis: abs(axis.input) or math.inf)

    @property
    def written(self) -> Axis:
        """The axis along which the first output's elements are closest."""
        return min(self.kept, key=lambda axis: abs(axis.first))

    @property
    def has_whole_vectors(self) -> bool:
        """Whether the fastest reduced axis is dense, and made of aligned vectors of 16 bytes."""
        run, *others = sorted((self.run, *self.outer), key=lambda axis: abs(axis.input))
        steps = (axis.input for axis in (*self.kept, *others))
        aligned = math.gcd(self.residue, run.size * self.itemsize, *steps) % 16 == 0
        return aligned and run.input == self.itemsize and not self.misaligned

    @property
    def written_run(self) -> int:
        """How many results follow each other in the output as they do in the input."""
        pairs = zip(self.kept, sorted(self.kept, key=lambda axis: abs(axis.first)), strict=True)
        return math.prod(read.size for read, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    @property
    def has_even_outputs(self) -> bool:
        """Whether both outputs are evenly spaced, in the order in which the results are numbered."""
        return all(
            (later.first, later.second) == (axis.size * axis.first, axis.size * axis.second)
            for axis, later in itertools.pairwise(self.kept)
        )

    @property
    def reach(self) -> int:
        """The bytes from the first element to the end of the last, if it is plain."""
        return self.itemsize + sum(
            (axis.size - 1) * axis.input for axis in (*self.kept, self.run, *self.outer)
        )


def written_order(geometry: Geometry, stride: int) -> Geometry:
    """The same results, numbered so that neighbours are written side by side, and their input a dense array.

    That array has an item of `stride` bytes for each result, in the order of the original numbers.
    """
    axes = []
    for axis in geometry.kept:
        axes.append(axis._replace(input=stride))
        stride *= axis.size
    by_output = sorted(axes, key=lambda axis: abs(axis.first))
    # The input's fastest axis comes soon after, while its cache lines are still there.
    leading = by_output[: 1 if by_output[0].size >= 256 else 2]
    return dataclasses.replace(geometry, kept=(*leading, *(axis for axis in axes if axis not in leading)))


def simplify(problem: Problem, x: Placement, first: Placement, second: Placement) -> Geometry:
    with_index = problem.operation in WITH_INDEX
    shifts = [0, 0, 0]

    def forwards(axis: Axis) -> Axis:
        if axis.input >= 0:
            return axis
        for position, stride in enumerate(axis[1:]):
            shifts[position] += (axis.size - 1) * stride
        return Axis(axis.size, -axis.input, -axis.first, -axis.second)

    kept, reduced = [], []
    result_axis = 0
    for position, (size, stride) in enumerate(zip(problem.shape, x.strides, strict=True)):
        if position not in problem.axes:
            if size > 1:
                kept.append(
                    forwards(Axis(size, stride, first.strides[result_axis], second.strides[result_axis]))
                )
        elif size > 1 and stride:
            # The first index wins ties, so an axis that has an index keeps its direction.
            weight = math.prod(problem.shape[later] for later in problem.axes if later > position)
            reduced.append(Axis(size, stride, weight) if with_index else forwards(Axis(size, stride)))
        result_axis += problem.keepdims or position not in problem.axes

    kept, reduced = _merged(kept) or [Axis(1, 0)], _merged(reduced) or [Axis(1, 0)]
    run = reduced[0]
    if run.size < SHORT_RUN or 0 < kept[0].input < abs(run.input):
        run = max(reduced, key=lambda axis: axis.size)
    reduced.remove(run)

    itemsize = ITEMSIZES[problem.dtype]
    first_size, second_size = (ITEMSIZES[dtype] for dtype in problem.result_dtypes)
    misaligned = (
        math.gcd(x.residue, *(axis.input for axis in (*kept, run, *reduced))) % itemsize
        or math.gcd(first.residue, *(axis.first for axis in kept)) % first_size
        or math.gcd(second.residue, *(axis.second for axis in kept)) % second_size
    )
    residue = (x.residue + shifts[0]) % 16
    return Geometry(
        itemsize,
        tuple(kept),
        run,
        tuple(reduced),
        (shifts[0], shifts[1], shifts[2]),
        residue,
        bool(misaligned),
        problem.count * with_index,
    )


def _merged(axes: Iterable[Axis]) -> list[Axis]:
    """Sorted by input stride, expanded axes last, and joined wherever all three strides continue."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: (abs(axis.input) or math.inf, abs(axis.first))):
        if merged and axis[1:] == tuple(merged[-1].size * stride for stride in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return merged
