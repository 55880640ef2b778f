"""Rewrites any strided reduction as the fewest axes, in the order in which memory is best read."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rawguard.kernels.problem import ITEMSIZES, WITH_INDEX, Problem
from rawguard.kernels.variants import LINE

SHORT_RUN = 8  # elements; a run shorter than this costs more to find than to read
NARROW_AXES = 6  # besides the run
NARROW_COUNT = 2**31  # leaves a 32-bit position room to step past the end

_new = tuple.__new__  # fills a named tuple without a call into Python
# Where an array lies: its byte strides, and its address modulo 16.
Placement = tuple[Sequence[int], int]


class Axis(NamedTuple):
    """Byte strides, except that a reduced axis has its index weight in `first`."""

    size: int
    input: int
    first: int = 0
    second: int = 0


@dataclass(slots=True)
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
    results: int = field(init=False)
    runs: int = field(init=False)
    count: int = field(init=False)  # the elements read for each result, less repeats along expanded axes
    elements: int = field(init=False)
    general: bool = field(init=False)  # whether only the general variants can take it

    def __post_init__(self) -> None:
        results = runs = 1
        for axis in self.kept:
            results *= axis.size
        for axis in self.outer:
            runs *= axis.size
        count = runs * self.run.size
        self.results, self.runs, self.count, self.elements = results, runs, count, results * count
        too_many = self.indices > NARROW_COUNT or count > NARROW_COUNT or results > NARROW_COUNT
        self.general = self.misaligned or too_many or len(self.kept) + len(self.outer) > NARROW_AXES

    def divisor(self, problem: Problem) -> float:
        """What the squared deviations are divided by. Skipping an expanded axis leaves fewer of them."""
        return max(problem.count - problem.correction, 0) / (problem.count // self.count)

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
    def output_bytes(self) -> int:
        """The bytes written for each result, if it has the input's type."""
        return self.itemsize + (8 if self.indices else self.itemsize)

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
        run, steps = self.run, self.residue
        for axis in self.outer:
            if abs(axis.input) < abs(run.input):
                run, axis = axis, run
            steps |= axis.input
        for axis in self.kept:
            steps |= axis.input
        return (
            (steps | run.size * self.itemsize) % 16 == 0
            and run.input == self.itemsize
            and not self.misaligned
        )

    @property
    def has_whole_lines(self) -> bool:
        """Whether rows are aligned vectors that fill cache lines, alone or together."""
        run_bytes = self.fastest.size * self.itemsize
        return self.has_whole_vectors and (run_bytes % LINE == 0 or LINE % run_bytes == 0)

    @property
    def is_scattered(self) -> bool:
        """Whether results that are neighbours in the input lie apart in the output."""
        # The more of the work the writes are, the longer their runs must be.
        return self.written_run < min(256 if self.count <= 16 else 16, self.results)

    @property
    def neighbours(self) -> int:
        """How many results follow each other in the input."""
        return evenly_spaced([(axis.size, axis.input) for axis in self.kept])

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


def evenly_spaced(axes: Sequence[tuple[int, int]]) -> int:
    """How many positions go on at the first stride. Each axis is a size and a stride."""
    count = 1
    for size, stride in axes:
        if stride != count * axes[0][1]:
            break
        count *= size
    return count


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


def simplify(problem: Problem, placements: Sequence[Placement]) -> Geometry:
    """The placements are those of the input and both outputs, or of the input alone if the results are new.

    This runs for each new shape, so it is written as plain loops.
    """
    with_index, itemsize = problem.operation in WITH_INDEX, ITEMSIZES[problem.dtype]
    first_size, second_size = ITEMSIZES[problem.result_dtypes[0]], ITEMSIZES[problem.result_dtypes[1]]
    shape, axes, (x_strides, residue) = problem.shape, problem.axes, placements[0]
    # These gather the low bits of every address in each array.
    x_bits, first_bits, second_bits = residue, 0, 0
    if has_outputs := len(placements) > 1:
        (first_strides, first_bits), (second_strides, second_bits) = placements[1:]
    kept, reduced, result_axis = [], [], len(problem.result_shape)
    results = indices = 1  # along the axes after this one
    x_shift = first_shift = second_shift = 0
    for position in range(len(shape) - 1, -1, -1):
        size, stride, is_kept = shape[position], x_strides[position], position not in axes
        result_axis -= is_kept or problem.keepdims
        if size == 1:
            continue
        x_bits |= stride
        if not is_kept:
            first, second, indices = indices * with_index, 0, indices * size
        elif has_outputs:
            first, second = first_strides[result_axis], second_strides[result_axis]
            first_bits, second_bits = first_bits | first, second_bits | second
        else:
            first, second, results = results * first_size, results * second_size, results * size
        # The first index wins ties, so an axis that has an index keeps its direction.
        if stride < 0 and (is_kept or not with_index):
            x_shift += (size - 1) * stride
            first_shift += (size - 1) * first
            second_shift += (size - 1) * second
            stride, first, second = -stride, -first, -second
        if is_kept:
            kept.append(_new(Axis, (size, stride, first, second)))
        elif stride:
            reduced.append(_new(Axis, (size, stride, first, second)))

    kept, reduced = _merged(kept), _merged(reduced)
    run = reduced[0]
    if len(reduced) > 1 and (run.size < SHORT_RUN or 0 < kept[0].input < abs(run.input)):
        run = max(reduced, key=lambda axis: axis.size)
    reduced.remove(run)
    return Geometry(
        itemsize,
        tuple(kept),
        run,
        tuple(reduced),
        (x_shift, first_shift, second_shift),
        (residue + x_shift) % 16,
        bool(x_bits % itemsize or first_bits % first_size or second_bits % second_size),
        problem.count * with_index,
    )


def _merged(axes: list[Axis]) -> list[Axis]:
    """Sorted by input stride, expanded axes last, and joined wherever all three strides continue."""
    if len(axes) < 2:
        return axes or [Axis(1, 0)]
    axes.sort(key=lambda axis: (abs(axis.input) or math.inf, abs(axis.first)))
    merged = axes[:1]
    for axis in axes[1:]:
        size, stride, first, second = merged[-1]
        if axis[1:] == (size * stride, size * first, size * second):
            merged[-1] = Axis(size * axis.size, stride, first, second)
        else:
            merged.append(axis)
    return merged
