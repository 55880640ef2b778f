"""Finds the device guards of a C++ function, and how far each reaches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.facts.cpp.streams import is_current_device, read_behind
from rawguard.lint.model import Event, Function, Term, Trait, Variable
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_macro_name


class Guard(NamedTuple):
    event: Event  # that makes it
    name: str  # of its type, or of the function or macro
    span: Span  # of that name
    kind: str  # device, stream, or own for a project's macro or a name from the config
    variable: Variable | None

    @property
    def is_temporary(self) -> bool:
        """Whether it is a statement such as `Guard(x);`, which ends at once."""
        return self.event.is_statement and self.name == self.event.name


@cache
def kind_of_guard(name: str, own: tuple[str, ...]) -> str:
    """Return `Guard.kind` for a name, or nothing if it is no guard's."""
    kinds = {
        "stream": api.STREAM_GUARDS,
        "device": api.DEVICE_GUARDS,
        "own": "|".join((*own, api.GUARD_MACROS)),
    }
    return next((kind for kind, names in kinds.items() if re.fullmatch(names, name)), "")


@cache
def guard_in(written: str, own: tuple[str, ...]) -> str:
    """Return the name of the first guard in a type, such as `std::optional<CUDAGuard>`, if it has one."""
    if not any(part in written for part in (*api.GUARD_PARTS, *own)):
        return ""
    return next((word for word in re.findall(r"\w+", written) if kind_of_guard(word, own)), "")


def guards_of(function: Function, file: CppFile, own: tuple[str, ...]) -> Iterator[Guard]:
    for event in function.events:
        named = event.callee or event.type
        name = named and guard_in(f"{named.last_name} {named.type}", own)
        is_constructed = event.kind == "declare" and (
            event.value is None or event.value.start == (named and named.start)
        )
        if named and name and not is_constructed:
            span = (
                event.span
                if name == event.name
                else next(iter(file.words(name, within=named.span)), named.span)
            )
            holder = event if event.kind == "declare" else event.holder
            variable = holder.term.variable if holder and holder.kind == "declare" else None
            yield Guard(event, name, span, kind_of_guard(name, own), variable)


def selections(guard: Guard) -> Iterator[Event]:
    """Yield the events at which a guard selects a device."""
    event, function = guard.event, guard.event.function
    is_function = guard.kind == "own" and not is_macro_name(guard.name)
    scope = next(block for block in event.block.outward() if block.kind != "side")
    is_scoped = not function.traits & Trait.MACRO and (
        guard.variable or (guard.kind == "own" and not is_function)
    )
    until = scope.end if is_scoped else function.body.end
    is_optional = event.callee is not None and "optional" in f"{event.name} {guard.name}".lower()
    if guard.variable and is_optional and event.is_empty:
        made = [
            each.beside("call", each.term, target.span, Role.STREAM_GUARD)
            for each, target in _settings(guard.variable, function)
        ]
    elif (guard.is_temporary and guard.kind != "own") or any(map(is_current_device, event.arguments[:1])):
        made = []
    else:
        made = [
            event.beside(
                "mention", event.term, guard.span, Role.STREAM_GUARD if guard.kind == "stream" else Role.GUARD
            )
        ]
    for selection in made:
        selection.name, selection.until = guard.name, min(until, selection.until)
        yield selection


def _settings(guard: Variable, function: Function) -> Iterator[tuple[Event, Term]]:
    """Yield the events that give an optional guard its device, each with where it names the guard."""
    for event in function.events:
        is_setter = event.name.startswith(("set_", "reset_")) or event.name == "emplace"
        target = event.term if event.kind == "store" else event.receiver if is_setter else None
        if target and target.variable is guard:
            yield event, target


def checks_of_the_device(function: Function) -> Iterator[Event]:
    """Yield a selection for each comparison of the current device's index with a tensor's."""
    for term, _, event in function.uses:
        if term.kind == "comparison" and term.name in ("==", "!=") and not term.is_named:
            for ours, theirs in (term.parts, term.parts[::-1]) if len(term.parts) == 2 else ():
                is_of_tensor = any(
                    "device" in each.name for each in theirs.written() if each.kind == "method"
                )
                if (read_behind(ours) and not ours.is_named) or (is_of_tensor and is_current_device(ours)):
                    yield event.beside("mention", term, term.span, Role.SELECTS)
