"""The public checks, on arrays of any library."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rawguard.runtime.aliasing.named import Named, check_pair, check_views
from rawguard.runtime.aliasing.relations import Overlap, collision, internal_collision
from rawguard.runtime.views import is_array, is_being_compiled, outside_graph, parts, quick_bounds


def overlap(a: object, b: object) -> Overlap:
    """How much memory two arrays share, exactly, from their addresses alone."""
    if is_being_compiled():
        return outside_graph(overlap)(a, b)
    if _plainly_apart(a, b):
        return Overlap.NONE
    a_parts, b_parts = parts(a, "a"), parts(b, "b")
    if len(a_parts) == len(b_parts) == 1:
        only = collision(a_parts[0][1], b_parts[0][1])
        return only[0] if only else Overlap.NONE
    kinds = [[(collision(x, y) or (Overlap.NONE,))[0] for _, y in b_parts] for _, x in a_parts]
    # Sparse and wrapper tensors have several parts, and are the same only if each part is.
    if len(a_parts) == len(b_parts) and kinds and all(row[k] is Overlap.FULL for k, row in enumerate(kinds)):
        return Overlap.FULL
    found = {kind for row in kinds for kind in row}
    if found & {Overlap.FULL, Overlap.PARTIAL}:
        return Overlap.PARTIAL
    return Overlap.UNKNOWN if Overlap.UNKNOWN in found else Overlap.NONE


def has_internal_overlap(a: object) -> bool:
    """Whether two elements of an array share memory. Also true if the work limit cannot rule it out."""
    if is_being_compiled():
        return outside_graph(has_internal_overlap)(a)
    return quick_bounds(a, True) is None and any(internal_collision(view) for _, view in parts(a, "a"))


def assert_no_internal_overlap(out: object) -> None:
    """Raises OverlapError if two elements of `out` share memory, as in an expanded array."""
    if is_being_compiled():
        outside_graph(assert_no_internal_overlap)(out)
    elif quick_bounds(out, True) is None:
        for part in parts(out, "out"):
            check_views([part], ())


def assert_no_partial_overlap(out: object, x: object) -> None:
    """Raises OverlapError unless the arrays are disjoint or the very same view: for elementwise code."""
    if is_being_compiled():
        outside_graph(assert_no_partial_overlap)(out, x)
    elif not _plainly_apart(out, x):
        _check_parts(out, x, elementwise=True)


def assert_no_overlap(out: object, x: object) -> None:
    """Raises OverlapError if the arrays share any byte."""
    if is_being_compiled():
        outside_graph(assert_no_overlap)(out, x)
    elif not _plainly_apart(out, x):
        _check_parts(out, x, elementwise=False)


def check_outputs(outputs: Iterable[object], inputs: Iterable[object], *, elementwise: bool = False) -> None:
    """Raises OverlapError if an output overlaps itself, another output or an input.

    Each side is a list of arrays, or a dict whose keys name them in the error. Entries may be lists of
    arrays; None and numbers are skipped. With `elementwise`, an input may be the same view as an output.
    """
    if is_being_compiled():
        outside_graph(check_outputs)(outputs, inputs, elementwise=elementwise)
    elif not all_plainly_apart(outputs, inputs):
        hint = "" if elementwise else "Code that reads only the index it writes can pass elementwise=True."
        check_views(_side(outputs, "outputs"), _side(inputs, "inputs"), elementwise=elementwise, hint=hint)


def all_plainly_apart(outputs: Any, inputs: Any) -> bool:
    """True for lists of separate allocations, the usual case, without describing them. False if unsure."""
    if type(outputs) not in _SEQUENCES or type(inputs) not in _SEQUENCES:
        return False
    written: list[tuple[int, int]] = []
    for array in outputs:
        if array is not None:
            bounds = quick_bounds(array, True)
            if bounds is None:
                return False
            for start, end in written:
                if start < bounds[1] and bounds[0] < end:
                    return False
            written.append(bounds)
    for array in inputs:
        if array is not None:
            bounds = quick_bounds(array, False)
            if bounds is None:
                return False
            for start, end in written:
                if start < bounds[1] and bounds[0] < end:
                    return False
    return True


def named_views(value: object, name: str, *, strict: bool, holders: tuple[int, ...] = ()) -> Iterator[Named]:
    """The arrays in a value, through lists, tuples and dicts. With `strict`, other objects are errors."""
    if isinstance(value, (list, tuple, dict)):
        if id(value) not in holders:  # a list may hold itself
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from named_views(item, f"{name}[{key!r}]", strict=strict, holders=(*holders, id(value)))
    elif is_array(value) or (strict and not (value is None or isinstance(value, (int, float, complex)))):
        yield from parts(value, name)


_SEQUENCES = (list, tuple)


def _plainly_apart(a: object, b: object) -> bool:
    first, second = quick_bounds(a, False), quick_bounds(b, False)
    return first is not None and second is not None and (first[1] <= second[0] or second[1] <= first[0])


def _check_parts(out: object, x: object, elementwise: bool) -> None:
    x_parts = parts(x, "x")
    for out_part in parts(out, "out"):
        for x_part in x_parts:
            check_pair(out_part, x_part, elementwise=elementwise)


def _side(arrays: object, name: str) -> list[Named]:
    if isinstance(arrays, Mapping):
        holders = (id(arrays),)
        return [
            view
            for key, item in arrays.items()
            for view in named_views(item, str(key), strict=True, holders=holders)
        ]
    # A bare array is iterable too, but its rows are not what the caller means.
    if isinstance(arrays, Iterable) and not isinstance(arrays, (str, list)) and not is_array(arrays):
        arrays = list(arrays)
    return list(named_views(arrays, name, strict=True))
