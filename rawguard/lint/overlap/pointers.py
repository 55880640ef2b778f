"""Pointers: what they point into, how many bytes on, and whose memory that may be."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rawguard.lint.api.views import ADDRESSES, POINTER_METHODS
from rawguard.lint.model import SCALAR, Term, number, operation, unknown
from rawguard.lint.overlap.chains import root
from rawguard.lint.values.cpp_types import is_integer_type, is_pointer_type, plain_type

ZERO = number(0)


class Pointer(NamedTuple):
    owner: Term  # an array, or another pointer
    offset: Term = ZERO  # in bytes
    pointee: str | None = None
    is_into_array: bool = False


def pointer_of(term: Term, pointee: str | None = None) -> Pointer:
    """Return the pointer that a value is. `pointee` is taken where the source gives no type."""
    pointer = _uncast(term, pointee)
    if is_pointer_type(term.type):
        return pointer._replace(pointee=plain_type(term.type)[:-1])
    return pointer._replace(pointee="char") if is_integer_type(term.type) else pointer


def _uncast(term: Term, pointee: str | None) -> Pointer:
    kind, parts = term.kind, term.parts
    if kind in ("operation", "updated") and term.name in ("+", "-") and len(parts) == 2:
        start, steps = parts[::-1] if term.name == "+" and parts[0].kind == "number" else parts
        pointer = pointer_of(start, pointee)
        return pointer._replace(
            offset=operation(term.name, pointer.offset, operation("*", steps, size_at(pointer)))
        )
    if kind == "method" and len(parts) == 1 and term.name in POINTER_METHODS:
        return Pointer(parts[0], ZERO, pointee, is_into_array=True)
    if (
        kind == "attribute"
        and (term.name, parts[0].name) in (("ptr", "data"), ("data", "ctypes"))
        and parts[0].parts
    ):
        return Pointer(parts[0].parts[0], ZERO, "char", is_into_array=True)
    variable = parts[0].variable if kind == "address" else None
    if variable and not variable.type.endswith("&"):  # No assignment changes where a variable lies.
        return Pointer(Term("address", "", (unknown(variable.name, variable.span.start),)), ZERO, pointee)
    return Pointer(term, ZERO, pointee)


def size_at(pointer: Pointer) -> Term:
    """Return the size of what a pointer points at."""
    return Term("sizeof", pointer.pointee or f"*{pointer.owner.name}")


def resolved_size(sizeof: Term) -> Term:
    """Return the size of a type, for that of an element; or for that of an array, its size in bytes."""
    measured = sizeof.keyword("of")
    if measured and measured.kind == "index":
        return size_at(pointer_of(measured.parts[0]))
    return (
        measured.parts[0]
        if measured and measured.kind == "array"
        else Term("sizeof", plain_type(sizeof.name))
    )


def owners_of(term: Term) -> frozenset[str]:
    """Return the parameters whose memory an array or a pointer may be."""
    owners, seen, pending = set(), set(), [term]
    while pending:
        last = root(pending.pop())
        if id(last.original) in seen:
            continue
        seen.add(id(last.original))
        if last.parameter and SCALAR not in last.traits:
            owners.add(last.name)
        elif isinstance(last.options, list) and last.kind != "attribute":
            pending += last.options
        elif _is_pointer(last):
            pending.append(pointer_of(last).owner)
    return frozenset(owners)


def _is_pointer(term: Term) -> bool:
    """Tell a pointer from arithmetic on arrays, which makes a new one."""
    while term.kind in ("operation", "updated") and not is_pointer_type(term.type):
        term = term.parts[0]
    return is_pointer_type(term.type) or pointer_of(term).is_into_array


def parameters_in(term: Term, *, through_loads: bool = True) -> frozenset[str]:
    """Return the parameters that a value is made from."""
    return frozenset(
        each.name for each in _inside(term, through_loads) if each.parameter and SCALAR not in each.traits
    )


def _inside(term: Term, through_loads: bool) -> Iterator[Term]:
    seen, pending = set(), [term]
    for each in pending:
        if id(each.original) not in seen:
            seen.add(id(each.original))
            yield each
            if through_loads or not is_loaded(each):
                pending += [*each.parts, *(value for _, value in each.keywords)]
                pending += each.options if isinstance(each.options, list) else ()


def is_loaded(term: Term) -> bool:
    """Tell whether a kernel reads a value from memory."""
    is_element = term.kind == "index" and not all(part.kind in ("slice", "none") for part in term.parts[1:])
    return is_element or term.name == "load"


def is_address(term: Term) -> bool:
    """Tell whether a value is an address, and not what `%` or `&` leaves of one in a check of alignment."""
    if term.kind == "operation" and term.name not in ("+", "-"):
        return False
    return term.name in ADDRESSES or is_pointer_type(term.type) or any(map(is_address, term.parts))
