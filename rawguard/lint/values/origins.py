"""Which of a function's parameters a value comes from, and how."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rawguard.lint.api import cpp, python
from rawguard.lint.api.tables import spells
from rawguard.lint.model import UNPACKED, Event, PerTerm, Term, Variable

SAME = "same"  # It is the parameter, or a view with its strides.
STRIDED = "strided"  # It is a view that is not contiguous, such as the transpose.
POINTER = "pointer"  # It is the tensor's address.
BESIDE = "beside"  # It is another tensor, on the same device.


class Origin(NamedTuple):
    parameter: Variable
    how: str

    @property
    def name(self) -> str:
        return self.parameter.name


def origin_of(term: Term | None, event: Event) -> Origin | None:
    """Return where a value comes from that is written in an event."""
    read = _in_python if event.function.is_python else _in_cpp
    return read(term) if term else None


def origins_given(call: Event) -> Iterator[Origin]:
    """Yield where a call's arguments come from, and the items of those that are tuples or unpacked dicts."""
    for argument in (*call.arguments, *(value for _, value in call.keywords)):
        for each in _items_of(argument) if call.function.is_python else [argument]:
            if origin := origin_of(each, call):
                yield origin


def _items_of(argument: Term) -> Sequence[Term]:
    if argument.kind != "splat":
        return argument.parts if argument.kind == "list" and not argument.is_named else [argument]
    packed = argument.parts[0].sole
    if (packed.kind, packed.name) == ("other", "dictionary"):
        return [entry.parts[-1] for entry in packed.parts if entry.parts]
    if packed.path == "builtins.dict()":
        return [value for _, value in packed.keywords]
    return packed.parts if packed.kind == "list" else [argument]


def _closest(origins: Iterable[Origin | None]) -> Origin | None:
    """Of what a value may be, prefer the parameter itself to what was made from it."""
    return min(filter(None, origins), key=lambda each: each.how == BESIDE, default=None)


def _as(how: str, origin: Origin | None) -> Origin | None:
    return origin and Origin(origin.parameter, how)


@PerTerm(meanwhile=None)
def _in_cpp(term: Term) -> Origin | None:
    if parameter := term.parameter:
        return Origin(parameter, SAME)
    if term.kind in ("method", "attribute"):
        owner = _in_cpp(term.parts[0])
        if owner is None or not owner.parameter.is_tensor or owner.how == POINTER:
            return None
        if owner.how == SAME and term.name in cpp.POINTER_METHODS:
            return _as(POINTER, owner)
        return owner if term.name == "value" else _as(BESIDE, owner)
    others = term.choices or (term.parts if term.kind in ("operation", "updated", "carried", "list") else ())
    origins = list(map(_in_cpp, others))
    pointer = next((each for each in origins if each and each.how == POINTER), None)
    if pointer or term.kind != "variable":
        return pointer
    # A parameter that is replaced in some branch is still on its device.
    return origins[0] if len(set(origins)) == 1 else _as(BESIDE, _closest(origins))


def _in_python(term: Term) -> Origin | None:
    is_remade = term.kind in ("updated", "carried") or UNPACKED in term.traits
    if is_remade and term.variable and term.variable.is_tensor:  # as after `q, k = map(prepare, (q, k))`
        return Origin(term.variable, BESIDE)
    return _of_python_value(term)


@PerTerm(meanwhile=None)
def _of_python_value(term: Term) -> Origin | None:
    kind, parts = term.kind, term.parts
    if parameter := term.parameter:
        return Origin(parameter, SAME)
    if kind == "attribute":
        return _of_member(parts[0], term.name)
    if term.event:
        return _of_result(term.event)
    if isinstance(term.options, list):
        return _closest(map(_in_python, term.options))
    if kind == "index":
        return _as(BESIDE, _in_python(parts[0])) if UNPACKED in term.traits else _in_python(parts[0])
    if kind in ("list", "splat"):
        return _closest(map(_in_python, parts))
    return _beside_a_tensor(parts) if kind in ("operation", "updated", "carried", "item") else None


def _of_member(owner: Term, name: str) -> Origin | None:
    origin = None if name in python.NOT_TENSORS else _in_python(owner)
    if origin is None or name in python.SAME_MEMORY - python.REORDERS:
        return origin
    if name in python.POINTERS:
        return origin if origin.how == BESIDE else _as(POINTER, origin)
    # A second transpose may undo the first.
    return _as(STRIDED if name in python.REORDERS and origin.how != STRIDED else BESIDE, origin)


def _of_result(call: Event) -> Origin | None:
    if call.name in python.NOT_TENSORS:
        return None
    if device := call.argument(None, "device"):
        return _as(BESIDE, _in_python(device))
    if call.receiver and (own := _of_member(call.receiver, call.name)):
        return own
    first = _in_python(call.arguments[0]) if call.arguments else None
    if first and first.how == SAME and first.parameter.is_tensor and spells(python.GETS_POINTER, call.name):
        return _as(POINTER, first)
    return first if first and first.how == POINTER else _beside_a_tensor(call.arguments)


def _beside_a_tensor(parts: Iterable[Term]) -> Origin | None:
    origins = (_in_python(part) for part in parts if part.kind != "splat")
    return _as(BESIDE, next((each for each in origins if each and each.parameter.is_tensor), None))
