"""Which memory `array[index] = ...` may write, worked out without calling the array's library."""

from __future__ import annotations

import operator
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

from rawguard.runtime.views import View, describe, is_array


class Selection(NamedTuple):
    view: View
    chosen: frozenset[int]  # the axes that arrays or lists choose from; the view has them whole
    choosers: list[Any]  # those arrays and lists


def indexed(view: View, index: object) -> Selection | None:
    """The part of `view` that an index selects. None for an index that cannot be followed."""
    items = index if isinstance(index, tuple) else (index,)
    try:
        widths = [_axes_chosen(item) for item in items]
        plain = sum(
            item is not None and item is not ... and width == 0
            for item, width in zip(items, widths, strict=True)
        )
        spare = len(view.shape) - plain - sum(widths)
        axes = zip(view.shape, view.strides, strict=True)
        pointer = view.pointer
        kept: list[tuple[int, int]] = []
        chosen: set[int] = set()
        for item, width in zip(items, widths, strict=True):
            if item is None:
                kept.append((1, 0))
            elif item is ... or width:
                chosen.update(range(len(kept), len(kept) + width))
                kept += [next(axes) for _ in range(width or spare)]
            elif isinstance(item, slice):
                size, stride = next(axes)
                selected = range(size)[item]
                pointer += selected.start * stride
                kept.append((len(selected), selected.step * stride))
            else:
                size, stride = next(axes)
                pointer += range(size)[operator.index(item)] * stride
    except (TypeError, IndexError, StopIteration):
        return None
    kept += axes
    shape, strides = tuple(size for size, _ in kept), tuple(stride for _, stride in kept)
    part = View(pointer, shape, strides, view.itemsize, view.dtype, view.device, view.library)
    return Selection(
        part, frozenset(chosen), [item for item, width in zip(items, widths, strict=True) if width]
    )


def is_part_of_expanded(part: View, whole: View) -> bool:
    """Whether a selection leaves out some of an axis along which the whole repeats its elements."""

    def repeats(view: View) -> int:
        return prod(size for size, stride in zip(view.shape, view.strides, strict=True) if not stride)

    return 0 not in part.shape and repeats(part) < repeats(whole)


def _axes_chosen(item: Any) -> int:
    """How many axes an array or list chooses from; 0 for any other index."""
    if isinstance(item, (list, tuple, range)):
        depth = 0
        first: Any = item
        while isinstance(first, (list, tuple, range)):
            depth, first = depth + 1, first[0]
        if not isinstance(first, Integral):  # PyTorch reads a list of slices or tensors as a tuple
            raise TypeError
        return depth if isinstance(first, bool) else 1
    if is_array(item):
        array = describe(item)
        if array.dtype == "bool" and not array.shape:
            raise TypeError
        # A 0-d array is an integer, but one that may lie on a GPU.
        if array.shape or array.device is not None:
            return len(array.shape) if array.dtype == "bool" else 1
    if isinstance(item, bool):
        raise TypeError
    return 0
