"""Which elements index arrays pick. This reads their data, so it waits until an overlap is suspected."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from rawguard.runtime.aliasing.relations import Finding, Index, Overlap, collision
from rawguard.runtime.views import View, describe, is_array


class UndecidedError(Exception):
    """Why it cannot be told whether a write overlaps."""


class Picks(NamedTuple):
    """Some axes of a view, and what lists the positions along them that are used."""

    axes: Sequence[int]
    positions: Callable[[], Iterable[Index]]


def picked_collision(view: View, picks: Picks, other: View) -> Finding | None:
    """Return `collision` for the picked elements of `view`."""
    shape = tuple(1 if axis in picks.axes else size for axis, size in enumerate(view.shape))
    for position in dict.fromkeys(picks.positions()):
        at = {axis: k % view.shape[axis] for axis, k in zip(picks.axes, position, strict=True)}
        pointer = view.pointer + sum(k * view.strides[axis] for axis, k in at.items())
        found = collision(View(pointer, shape, view.strides, view.itemsize, "", None, ""), other)
        if found and found[1]:
            return Overlap.PARTIAL, (
                tuple(at.get(axis, k) for axis, k in enumerate(found[1][0])),
                found[1][1],
            )
    return None


def picks_of_call(view: View, arguments: Mapping[str, Any]) -> Picks | None:
    """For functions such as `index_copy_`, `gather` and `take`, by the names of their parameters."""
    index = next((arguments[name] for name in ("index", "indices", "ind", "mask") if name in arguments), None)
    axis, every = arguments.get("dim", arguments.get("axis")), range(len(view.shape))
    if not every:
        return None
    if isinstance(index, (tuple, list)) and view.library == "torch":  # index_put_, whose masks have one axis
        given = {k: item for k, item in enumerate(index) if item is not None}
        is_plain = all(describe(item).dtype != "bool" or item.dim() == 1 for item in given.values())
        return Picks(list(given), lambda: positions_of(list(given.values()))) if is_plain else None
    if not is_array(index):
        return None
    if "mask" in arguments:
        return Picks(every, lambda: positions_of([index])) if describe(index).shape == view.shape else None
    if axis is None:
        return Picks(every, lambda: (_unravelled(k, view.shape) for (k,) in positions_of([index])))
    axis = every[axis]
    if view.library == "torch" and len(describe(index).shape) == len(every):  # gather and scatter
        return Picks(every, lambda: ((*at[:axis], k, *at[axis + 1 :]) for at, k in _read([index])[0].items()))
    return Picks([axis], lambda: positions_of([index]))


def positions_of(items: Sequence[Any]) -> Iterator[Index]:
    """The positions that index arrays, masks and lists pick together, broadcast as in NumPy."""
    arrays: list[dict[Index, int]] = []
    for elements in _read(items):
        if not elements:
            return
        if isinstance(next(iter(elements.values())), bool):
            true = [at for at, value in elements.items() if value]
            if not true:
                return
            arrays += [{(k,): value for k, value in enumerate(axis)} for axis in zip(*true, strict=True)]
        else:
            arrays.append(elements)
    shapes = [[k + 1 for k in next(reversed(array))] for array in arrays]
    rank = max(map(len, shapes))
    shapes = [[1] * (rank - len(shape)) + shape for shape in shapes]
    common = [max(sizes) for sizes in zip(*shapes, strict=True)]
    for at in itertools.product(*map(range, common)):
        yield tuple(
            array[tuple(k % size for k, size in zip(at, shape, strict=True))[rank - len(next(iter(array))) :]]
            for array, shape in zip(arrays, shapes, strict=True)
        )


def _read(items: Sequence[Any]) -> list[dict[Index, int]]:
    """Return each item's elements by position."""
    return [dict(_elements(_as_lists(item), ())) for item in items]


def _as_lists(item: Any) -> Any:
    if not is_array(item):
        return item
    view = describe(item)
    if view.device is not None and _is_capturing(view.library):
        raise UndecidedError("its indices cannot be read while a CUDA graph is captured")
    with contextlib.ExitStack() as stack:
        if view.library == "torch":  # or a tracer would record the read
            stack.enter_context(sys.modules["torch"]._C._DisableTorchDispatch())
            stack.enter_context(sys.modules["torch"]._C._DisableFuncTorch())
        return item.tolist()


def _is_capturing(library: str) -> bool:
    cuda = sys.modules[library].cuda
    if library == "torch":
        return bool(cuda.is_current_stream_capturing())
    return bool(cuda.get_current_stream().is_capturing())


def _elements(nested: Any, at: Index) -> Iterator[tuple[Index, int]]:
    if isinstance(nested, (list, tuple, range)):
        for k, item in enumerate(nested):
            yield from _elements(item, (*at, k))
    else:
        yield at, nested if isinstance(nested, bool) else int(nested)


def _unravelled(flat: int, shape: Index) -> Index:
    return tuple(flat // prod(shape[axis + 1 :]) for axis in range(len(shape)))
