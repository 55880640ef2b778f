"""Follows a value back to those that must be on its device. A tensor's size or dtype leads nowhere."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rawguard.lint.api import arrays, views
from rawguard.lint.api.tables import holds
from rawguard.lint.model import LIBRARIES, UNPACKED, Event, Term
from rawguard.lint.values.arrays import dtype_named
from rawguard.lint.values.cpp_types import is_pointer_type

_KEEP_THE_DEVICE = (
    views.POINTER_METHODS
    | views.VIEWS
    | arrays.TORCH_REARRANGERS
    | arrays.TORCH_COMPUTERS
    | arrays.TORCH_LIKE_FACTORIES
    | arrays.TORCH_NEW_METHODS
    | {*arrays.TORCH_CASTS, "view", "value", "at", "front", "options", "astype", "ascontiguousarray"}
) - {"accessor"}
_MEMBERS = views.VIEW_ATTRIBUTES | {"device", "ptr"}
_WRAPS_A_TENSOR = r"(?i)ptr|pointer|dlpack|accessor|tensor_?info|to_\w*tensor"


def beside(values: Iterable[Term]) -> Iterator[Term]:
    """Yield some values, each variable that they went through, and all that they were made from."""
    pending, seen = list(values), set[int]()
    for term in pending:
        if id(term) not in seen:
            seen.add(id(term))
            yield term
            pending += [term.source] if term.source else _made_from(term)
            pending += (value for _, value in term.variable.fields) if term.variable else ()


def given_to(call: Event) -> list[Term]:
    return [*call.arguments, *(value for _, value in call.keywords)]


def _made_from(term: Term) -> Sequence[Term]:
    if term.event:
        return _of_result(term)
    if isinstance(term.options, list):
        return term.options
    if term.kind == "attribute":
        return term.parts if term.name in _MEMBERS else ()
    if term.kind == "index":  # The host cannot read an element through a pointer to a GPU's memory.
        return () if UNPACKED in term.traits or is_pointer_type(term.parts[0].type) else term.parts[:1]
    if term.kind in ("operation", "updated", "carried", "address"):
        return term.parts[:1]
    return term.parts if term.kind in ("list", "splat") else ()


def _of_result(result: Term) -> Sequence[Term]:
    name, first, rest = result.name, result.parts[:1], result.parts[1:]
    if device := result.keyword("device"):
        return [device]
    if result.kind in LIBRARIES and name in arrays.TORCH_FACTORIES:
        return result.parts[-1:]  # In C++ those are its options.
    if result.kind == "method" and name == "device":
        return result.parts[-1:]  # It reads a tensor's device, or gives one to some options.
    if result.kind == "method" and name == "dtype":
        return first if rest else ()
    if result.kind == "method" and name == "to":
        only_casts = all(dtype_named(each) or "dtype" in each.last_name for each in rest)
        return first if only_casts else ()
    # A macro such as DATA_PTR stands for the method that its name spells.
    keeps_it = name.lower() in _KEEP_THE_DEVICE if result.is_array_call else holds(_WRAPS_A_TENSOR, name)
    return first if keeps_it else ()
