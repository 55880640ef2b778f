"""How two views, or the elements of one, lie in memory."""

from __future__ import annotations

import enum
from functools import lru_cache
from math import gcd

from rawguard.runtime.aliasing.solver import Solver, WorkLimitError
from rawguard.runtime.views import View

Index = tuple[int, ...]
Witness = tuple[Index, Index]
Layout = tuple[Index, Index, int]  # shape, byte strides, item size


class Overlap(enum.Enum):
    """How much memory two arrays share. Only NONE is false."""

    NONE = "none"
    FULL = "full"  # the same elements in the same order
    PARTIAL = "partial"
    UNKNOWN = "unknown"  # the work limit was reached

    def __bool__(self) -> bool:
        return self is not Overlap.NONE


Finding = tuple[Overlap, Witness | None]

# Training loops ask the same questions at every step, so answers are kept by layout and distance.
_CACHE_SIZE = 4096


def collision(a: View, b: View) -> Finding | None:
    """None if the views share no byte, else how they overlap and an index of each that collide."""
    a_low, a_high = reach(a.shape, a.strides, a.itemsize)
    b_low, b_high = reach(b.shape, b.strides, b.itemsize)
    distance = b.pointer - a.pointer
    if distance + b_low >= a_high or distance + b_high <= a_low or not (a_high and b_high):
        return None
    return _collision((a.shape, a.strides, a.itemsize), (b.shape, b.strides, b.itemsize), distance)


def internal_collision(view: View) -> Finding | None:
    """None if no two elements share a byte, else PARTIAL with two that do, or UNKNOWN."""
    return _internal_collision(view.shape, view.strides, view.itemsize)


@lru_cache(_CACHE_SIZE)
def reach(shape: Index, strides: Index, itemsize: int) -> tuple[int, int]:
    """The half-open range of a view's bytes, from its pointer. (0, 0) if it has none."""
    if not itemsize or 0 in shape:
        return 0, 0
    steps = [stride * (size - 1) for size, stride in zip(shape, strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0) + itemsize


@lru_cache(_CACHE_SIZE)
def _collision(a: Layout, b: Layout, distance: int) -> Finding | None:
    (a_shape, a_strides, a_itemsize), (b_shape, b_strides, b_itemsize) = a, b
    if distance == 0 and a_itemsize == b_itemsize and _walk(a_shape, a_strides) == _walk(b_shape, b_strides):
        return Overlap.FULL, ((0,) * len(a_shape), (0,) * len(b_shape))

    # Interleaved views, such as even and odd columns, keep to their own bytes of a common period.
    period = gcd(*a_strides, *b_strides)
    if period and a_itemsize <= distance % period <= period - b_itemsize:
        return None

    # a_strides . i + a byte of that element = distance + b_strides . j + a byte of that element
    terms = [(stride, size - 1) for size, stride in zip(a_shape, a_strides, strict=True)]
    terms += [(-stride, size - 1) for size, stride in zip(b_shape, b_strides, strict=True)]
    terms += [(1, a_itemsize - 1), (-1, b_itemsize - 1)]
    try:
        solution = Solver().solve(terms, distance)
    except WorkLimitError:
        return Overlap.UNKNOWN, None
    if solution is None:
        return None
    return Overlap.PARTIAL, (tuple(solution[: len(a_shape)]), tuple(solution[len(a_shape) : -2]))


def _walk(shape: Index, strides: Index) -> list[tuple[int, int]]:
    """The fewest (size, stride) loops that visit the elements in order. Equal walks give equal lists."""
    loops: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if loops and loops[-1][1] == size * stride:
            size *= loops.pop()[0]
        loops.append((size, stride))
    return loops


@lru_cache(_CACHE_SIZE)
def _internal_collision(shape: Index, strides: Index, itemsize: int) -> Finding | None:
    if not itemsize or 0 in shape:
        return None
    axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: abs(strides[axis]))
    solver = Solver()
    inner_reach = itemsize
    # Two colliding indices differ in some axis of largest stride. Try each axis as that one.
    for count, axis in enumerate(axes):
        if abs(strides[axis]) < inner_reach:
            # The difference of the indices is at least 1 there, and has either sign in the inner axes.
            lowest = {inner: 1 - shape[inner] for inner in axes[:count]} | {axis: 1}
            terms = [(strides[k], shape[k] - 1 - low) for k, low in lowest.items()]
            target = itemsize - 1 - sum(strides[k] * low for k, low in lowest.items())
            try:
                solution = solver.solve([*terms, (1, 2 * itemsize - 2)], target)
            except WorkLimitError:
                return Overlap.UNKNOWN, None
            if solution is not None:
                difference = [0] * len(shape)
                for (k, low), value in zip(lowest.items(), solution[:-1], strict=True):
                    difference[k] = low + value
                return Overlap.PARTIAL, (
                    tuple(max(-d, 0) for d in difference),
                    tuple(max(d, 0) for d in difference),
                )
        inner_reach += abs(strides[axis]) * (shape[axis] - 1)
    return None
