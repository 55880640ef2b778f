"""Checks on views that are already described and named, and the words of their errors."""

from __future__ import annotations

from collections.abc import Sequence

from rawguard.runtime.aliasing.relations import Finding, Index, Overlap, collision, internal_collision
from rawguard.runtime.aliasing.solver import WORK_LIMIT
from rawguard.runtime.errors import OverlapError
from rawguard.runtime.views import View

Named = tuple[str, View]


def check_views(
    outputs: Sequence[Named], inputs: Sequence[Named], *, elementwise: bool = False, hint: str = ""
) -> None:
    """Raises OverlapError if an output overlaps itself, another output or an input.

    With `elementwise`, an input may be the very same view as an output. `hint` ends the message.
    """
    for position, (name, view) in enumerate(outputs):
        if found := internal_collision(view):
            raise internal_error((name, view), found, hint)
        for other in outputs[:position]:
            if found := collision(other[1], view):
                raise pair_error(other, (name, view), found, both_written=True, hint=hint)
        for other in inputs:
            if (found := collision(view, other[1])) and not (elementwise and found[0] is Overlap.FULL):
                raise pair_error((name, view), other, found, hint=hint)


def check_pair(out: Named, other: Named, *, elementwise: bool = False, hint: str = "") -> None:
    """Raises OverlapError if `out` overlaps `other`; with `elementwise`, only if it does so in part."""
    found = collision(out[1], other[1])
    if found and not (elementwise and found[0] is Overlap.FULL):
        raise pair_error(out, other, found, hint=hint)


def internal_error(out: Named, found: Finding, hint: str = "") -> OverlapError:
    name, view = out
    witness = found[1]
    if witness is None:
        problem = f"{name} may overlap itself: {_GAVE_UP}."
    else:
        pair = " and ".join(element_of(name, index) for index in witness)
        problem = f"{name} overlaps itself: {pair} share memory."
    cure = f"Write to an array in which each element has its own memory, such as a contiguous copy of {name}."
    return OverlapError(_message(problem, [(name, view)], cure, hint), witness)


def pair_error(
    out: Named, other: Named, found: Finding, *, both_written: bool = False, hint: str = ""
) -> OverlapError:
    (name, view), (other_name, other_view) = out, other
    kind, witness = found
    if witness is None:
        problem = f"{name} may overlap {other_name}: {_GAVE_UP}."
    else:
        relation = "is the same memory as" if kind is Overlap.FULL else "overlaps"
        pair = f"{element_of(name, witness[0])} and {element_of(other_name, witness[1])}"
        problem = f"{name} {relation} {other_name}: {pair} share memory."
    if both_written:
        cure = "Both are written, so give each its own memory."
    else:
        cure = f"Pass a copy of {other_name}, or give {name} its own memory."
    offset = other_view.pointer - view.pointer
    place = f", starting {abs(offset)} bytes {'after' if offset > 0 else 'before'} {name}" if offset else ""
    return OverlapError(_message(problem, [out, other], cure, hint, place), witness)


_GAVE_UP = f"the search gave up after {WORK_LIMIT:,} steps"


def element_of(name: str, index: Index) -> str:
    return f"{name}[{', '.join(map(str, index)) or '()'}]"


def _message(problem: str, views: list[Named], cure: str, hint: str, place: str = "") -> str:
    layouts = "\n".join(
        f"  {name}: {v.dtype}, shape {v.shape}, byte strides {v.strides}" for name, v in views
    )
    return f"{problem}\n{layouts}{place}\n{cure} {hint}".rstrip()
