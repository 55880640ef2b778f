"""Whether the numbers given to a kernel could tell it how a tensor is laid out. All are in elements."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import prod

from rawguard.runtime.views import View, dense_strides


def in_elements(view: View) -> tuple[int, ...]:
    return tuple(stride // view.itemsize for stride in view.strides)


def untold_axes(view: View, numbers: Collection[int]) -> list[int]:
    """The axes whose strides keep a view from being contiguous, and are not among the numbers."""
    untold = []
    following = 1  # the stride at which an axis would go on where the next one ends
    axes = zip(view.shape, in_elements(view), dense_strides(view.shape, 1), strict=True)
    for axis, (size, stride, dense) in reversed(list(enumerate(axes))):
        if size > 1:
            is_told = stride in numbers or stride * view.itemsize in numbers
            if not is_told and stride not in (1, following, dense):
                untold.append(axis)
            following = size * stride
    return untold[::-1]


def may_be_walked_flat(view: View, others: Iterable[View], numbers: Collection[int]) -> bool:
    """Whether a kernel that treats every element alike would be right, as from `x.T` to its `empty_like`."""
    count = prod(view.shape)
    axes = sorted(
        (stride, size) for stride, size in zip(in_elements(view), view.shape, strict=True) if size > 1
    )
    sizes = [size for _, size in axes]
    has_no_gaps = all(stride == prod(sizes[:k]) for k, (stride, _) in enumerate(axes))
    layouts = {(other.shape, _in_use(other)) for other in others if prod(other.shape) == count}
    knows_no_axis = count in numbers or not any(size in numbers for size in sizes)
    return has_no_gaps and len(layouts) == 1 and knows_no_axis


def lie_alike(a: View, b: View) -> bool:
    """Whether two views start together and step together, so that one offset means the same in both."""
    if a.pointer != b.pointer:
        return False
    if _is_contiguous(a) and _is_contiguous(b):
        return a.itemsize == b.itemsize or prod(a.shape) * a.itemsize == prod(b.shape) * b.itemsize
    return a.strides == b.strides


def _in_use(view: View) -> tuple[int, ...]:
    return tuple(stride for stride, size in zip(in_elements(view), view.shape, strict=True) if size > 1)


def _is_contiguous(view: View) -> bool:
    return _in_use(view) == dense_strides([size for size in view.shape if size > 1], 1)
