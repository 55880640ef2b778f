"""Judges `target[index] = value`, in PyTorch and CuPy."""

from __future__ import annotations

from typing import Any

from rawguard.callees import ASSIGN, ASSIGN_INDEXED, lookup
from rawguard.runtime.aliasing.checks import all_plainly_apart
from rawguard.runtime.aliasing.named import element_of
from rawguard.runtime.aliasing.relations import Overlap, collision
from rawguard.runtime.views import View, has_memory, library_of, parts
from rawguard.watch.overlap import swaps
from rawguard.watch.overlap.indexing import indexed, is_part_of_expanded
from rawguard.watch.overlap.picks import Picks, positions_of
from rawguard.watch.overlap.verdict import Fault, Operand, judge_operands, part_of_expanded
from rawguard.watch.session import frames

TITLE = "target[...] = value"
_BASIC = frozenset({int, slice, type(None), type(...)})


def judge_assignment(library: str, target: Any, index: object, value: Any) -> Fault | None:
    source = value if library_of(value) == library else None
    is_apart = all_plainly_apart((target,), (source,))
    stores = swaps.earlier_stores(frames.calling_frame())
    if is_apart and stores is None:
        return None
    whole = strided_view(target)
    if whole is None:
        return None
    mapped = (slice(None),) * (len(whole.shape) - target.ndim)  # the axes that `vmap` hides
    items = mapped + (index if type(index) is tuple else (index,))
    if stores is not None:
        if stores and source is not None and (fault := _overwritten(source, stores)):
            return fault
        # A store of elements onto themselves changes nothing. Index arrays are not kept alive.
        if _BASIC.issuperset(map(type, items)) and (is_apart or not _is_onto_itself(whole, items, source)):
            stores.append(swaps.Store(whole, items, id(value)))
    selection = None if is_apart else indexed(whole, items)
    if selection is None:
        return None
    view, chosen, choosers = selection
    read = None if source is None else strided_view(source)
    if is_part_of_expanded(view, whole):
        return part_of_expanded("target")
    if not chosen and not (read and read.shape):
        return None  # a fill
    picks = Picks(sorted(chosen), lambda: positions_of(choosers)) if chosen else None
    operands = [Operand("target", "target", view, True, picks)]
    if read:
        read = _aligned(read, len(read.shape) - source.ndim, len(view.shape))  # type: ignore[union-attr]
        operands.append(Operand("value", "value", read, False))
    return judge_operands(lookup(library, ASSIGN_INDEXED if chosen else ASSIGN), operands, chosen)


def strided_view(array: Any) -> View | None:
    """The view of an array that is one piece of real memory, with the axes that `vmap` hides in front."""
    found = parts(array, "")
    return found[0][1] if len(found) == 1 and not found[0][0] and has_memory(found[0][1]) else None


def _aligned(value: View, mapped: int, rank: int) -> View:
    """A mapped value with axes inserted after the hidden ones, so that it broadcasts from the right."""
    spare = max(rank - len(value.shape), 0) if mapped else 0
    shape = (*value.shape[:mapped], *[1] * spare, *value.shape[mapped:])
    strides = (*value.strides[:mapped], *[0] * spare, *value.strides[mapped:])
    return View(value.pointer, shape, strides, value.itemsize, value.dtype, value.device, value.library)


def _is_onto_itself(whole: View, index: tuple[Any, ...], source: Any) -> bool:
    selection, read = indexed(whole, index), None if source is None else strided_view(source)
    return bool(selection and read and (collision(selection.view, read) or (None,))[0] is Overlap.FULL)


def _overwritten(source: Any, stores: list[swaps.Store]) -> Fault | None:
    read = strided_view(source)
    for store in stores:
        if read is None or store.value == id(source):  # `a[0] = a[1] = value` has one value
            continue
        selection = indexed(store.target, store.items) if collision(read, store.target) else None
        if (found := selection and collision(read, selection.view)) and found[1]:
            element = element_of("value", found[1][0])
            return Fault(
                "overlapping-output",
                f"value is a view, and an earlier target of this assignment has overwritten {element}."
                "\nCopy the values first, or swap with index lists, as in a[[i, j]] = a[[j, i]].",
            )
    return None
