"""Finds where C++ names a function without calling it: to bind it, to file it, or to run it on a thread."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp.calls import function_named
from rawguard.lint.facts.cpp.guards import guard_in
from rawguard.lint.model import MODULE, Event, Term
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.lexing import is_macro_name


def is_binding(call: Event) -> bool:
    return call.name in api.BINDING_CALLS or (call.name in api.BINDING_METHODS and call.receiver is not None)


def bindings(call: Event, own_guards: tuple[str, ...]) -> Iterator[Event]:
    """Yield an event for what a call exports, unless its options name another backend or a guard."""
    label, *rest = call.arguments or [Term("none")]
    for option in (each for argument in rest for each in argument.written()):
        written = f"{option.last_name} {option.callee.type if option.callee else ''}"
        if holds(api.OTHER_BACKENDS, written) or guard_in(written, own_guards):
            return
    exported = label.name if label.kind == "text" else label.last_name
    for argument in call.arguments if call.name == "set_body_typed" else rest:
        if event := _naming(call, argument, Role.BINDS):
            event.via = exported.partition("(")[0].partition(".")[0].rpartition("::")[2].strip()
            yield event


def threads(call: Event) -> Iterator[Event]:
    """Yield an event for the function that a call runs on another thread."""
    position = api.THREAD_STARTERS.get(call.callee.path if call.callee else "")
    if call.name in api.POOL_METHODS and call.receiver and holds(api.POOL_NAME, call.receiver.last_name):
        position = 0
    if position is not None:
        arguments = [
            each for each in call.arguments if not any("std::launch" in part.path for part in each.written())
        ]
        yield from filter(
            None, (_naming(call, each, Role.SPAWNS) for each in arguments[position : position + 1])
        )


def filings(call: Event) -> Iterator[Event]:
    """Yield an event for a `MACRO(key, CUDA, function)` outside the functions."""
    if call.function.name != MODULE or not is_macro_name(call.name):
        return
    words = [*call.name.split("_"), *(each.last_name for each in call.arguments)]
    names = [
        each for each in call.arguments if each.kind != "text" and each.last_name not in api.GPU_BACKENDS
    ]
    is_for_gpu = not api.GPU_BACKENDS.isdisjoint(words)
    if is_for_gpu and len(names) > 1 and (event := _naming(call, names[-1], Role.FILES)):
        event.via, event.targets = names[0].last_name, [event.name]
        yield event


def _naming(call: Event, argument: Term, role: int) -> Event | None:
    """Return an event for the function or lambda that an argument names, also inside `TORCH_FN(...)`."""
    while (
        argument.event and not argument.is_named and argument.kind != "method" and 0 < len(argument.parts) < 3
    ):
        argument = argument.parts[-1]
    if argument.kind == "address":
        argument = argument.parts[0]
    if not (target := function_named(argument)):
        return None
    is_written_here = argument.kind == "closure" and not argument.is_named
    event = call.beside(
        "mention",
        argument,
        Span(argument.start, argument.at) if is_written_here else argument.name_span,
        role,
    )
    event.name, event.targets = argument.last_name, [target]
    # An adaptor such as `wrap<&f>` runs `f`.
    *_, adapted = argument.type.split(",")
    if adapted.startswith("&"):
        event.targets = [target, adapted.removeprefix("&").partition("<")[0]]
    return event
