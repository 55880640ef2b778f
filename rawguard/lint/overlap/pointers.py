"""Pointers: what they point into, and how many bytes on."""

from __future__ import annotations

from typing import NamedTuple

from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.layouts import Axis, Layout
from rawguard.lint.overlap.terms import Term, compound, number, operation
from rawguard.lint.overlap.view_names import POINTER_METHODS
from rawguard.lint.overlap.views import ITEM_SIZE, Views
from rawguard.lint.overlap.worlds import Invalid, Role

ZERO = number(0)


class Pointer(NamedTuple):
    owner: Term  # an array, or another pointer
    offset: Term = ZERO  # in bytes
    pointee: str | None = None
    is_into_array: bool = False


def pointer_of(term: Term, pointee: str | None = None) -> Pointer:
    """`pointee` is taken where the source gives no type. An array stands for its first element."""
    kind, parts = term.kind, term.parts
    if kind == "cast":
        inner = pointer_of(parts[0], pointee)
        return inner._replace(pointee=term.name[:-1] if term.name.endswith("*") else "char")
    if kind in ("operation", "updated") and term.name in ("+", "-") and len(parts) == 2:
        start, steps = parts[::-1] if term.name == "+" and parts[0].kind == "number" else parts
        return _advanced(pointer_of(start, pointee), term.name, steps)
    if kind == "method" and len(parts) == 1 and term.name in POINTER_METHODS:
        return Pointer(parts[0], ZERO, pointee, is_into_array=True)
    if (
        kind == "attribute"
        and (term.name, parts[0].name) in (("ptr", "data"), ("data", "ctypes"))
        and parts[0].parts
    ):
        return Pointer(parts[0].parts[0], ZERO, "char", is_into_array=True)
    return Pointer(term, ZERO, pointee)


def _advanced(pointer: Pointer, sign: str, steps: Term) -> Pointer:
    size = compound("sizeof", pointer.pointee or f"*{pointer.owner.name}", ())
    return pointer._replace(offset=operation(sign, pointer.offset, operation("*", steps, size)))


def span(views: Views, pointer: Pointer, axes: list[Axis]) -> Layout:
    """The bytes that these axes cover, from the pointer on."""
    if any(axis.size <= 0 for axis in axes):
        raise Invalid
    base, frame, offset = pointer.owner, tuple[int, ...](), views.integer(pointer.offset, Role.OFFSET)
    if pointer.is_into_array:
        layout = views.layout(pointer.owner)
        base, frame, offset = layout.base, layout.frame, offset + layout.offset * ITEM_SIZE
    return Layout(base, tuple(axes), offset, frame)


def owners_of(term: Term) -> frozenset[str]:
    """The parameters whose memory an array or a pointer may be."""
    owners: set[str] = set()
    pending = [term]
    while pending:
        *_, last = chain(pending.pop())
        owners |= last.owners
        pointer = pointer_of(last)
        if last.kind == "choice":
            pending += last.parts
        elif pointer.owner is not last and _is_pointer(last):
            pending.append(pointer.owner)
    return frozenset(owners)


def _is_pointer(term: Term) -> bool:
    """Else `a + b` may be arithmetic on arrays, which makes a new one."""
    while term.kind in ("operation", "updated"):
        term = term.parts[0]
    return term.name.endswith("*") if term.kind == "cast" else pointer_of(term).is_into_array
