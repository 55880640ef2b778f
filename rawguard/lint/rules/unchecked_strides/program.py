from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import BESIDE, POINTER_OF, Event, Function, origin, passed
from rawguard.lint.finding import Finding, Label
from rawguard.lint.graph.entries import ways_in
from rawguard.lint.graph.program import Program, Question, is_python
from rawguard.lint.graph.search import Path, Search

_LAUNCHES = Question(Role.LAUNCH)
_MAX_WAYS = 4
_HELPER_DEPTH = 2


def check(function: Function, program: Program) -> Iterator[Finding]:
    if is_python(function.path):
        yield from _in_python(function, program) if program.is_library(function.path) else ()
        return
    for binding, entry in program.entry_points(function):
        for tensor in (each.name for each in entry.parameters if each.is_tensor and each.name):
            uses = list(_bare_uses_from(entry, tensor, program))
            if uses and not _is_checked_in_python(binding, entry, tensor, program):
                labels = program.steps((use.before for use in uses), "{} passes it on here")
                yield _finding(entry, tensor, [use.event for use in uses], labels, program, at=entry)


def _looks_at(function: Function, name: str, program: Program, depth: int = _HELPER_DEPTH) -> bool:
    """Tell whether a function, its decorator or a helper checks, reads or resets a tensor's strides."""
    for event in function.events:
        is_about_it = name in map(origin, event.arguments) or event.arguments == [POINTER_OF]
        if event.roles & Role.READS_STRIDES and (is_about_it or event.roles & Role.DECORATES):
            return True
        for callee in (
            program.callees(event) if depth and (is_about_it or event.roles & Role.DECORATES) else ()
        ):
            if event.roles & Role.DECORATES and any(each.having(Role.READS_STRIDES) for each in callee.unit):
                return True
            if any(_looks_at(callee, own, program, depth - 1) for own in _receivers(event, callee, name)):
                return True
    return False


def _receivers(call: Event, callee: Function, name: str) -> list[str]:
    return [own for own, given in passed(call, callee).items() if given == name]


def _bare_uses_from(entry: Function, tensor: str, program: Program) -> Iterator[Path]:
    def onward(state: tuple[Function, str], _: Path | None) -> Iterator[tuple[Event, tuple[Function, str]]]:
        for call in state[0].having(Role.CALL):
            for callee in program.likely_callees(call) if state[1] in call.arguments else ():
                fresh = (
                    own for own in _receivers(call, callee, state[1]) if not _looks_at(callee, own, program)
                )
                yield from ((call, (callee, own)) for own in fresh)

    for (function, name), path in Search(
        [] if _looks_at(entry, tensor, program) else [(entry, tensor)], onward
    ):
        for event in function.having(Role.TAKES_POINTERS):
            is_stored = event.roles & ~Role.DEFERRED == Role.TAKES_POINTERS
            if POINTER_OF + name in event.arguments and (
                program.summary_of(_LAUNCHES, function) if is_stored else program.summary(_LAUNCHES, event)
            ):
                yield Path(event, path)


def _is_checked_in_python(binding: Event, entry: Function, tensor: str, program: Program) -> bool:
    def is_checked(call: Event) -> bool:
        names = _still_bare(call, [passed(call, entry).get(tensor, "")], program)
        return not names or not any(_ways_in(call.function, names, program))

    calls = list(program.python_callers(binding, entry))
    return bool(calls) and all(map(is_checked, calls))


def _ways_in(function: Function, names: set[str], program: Program) -> Iterator[tuple[Function, list[Event]]]:
    """A gradient is often an expanded or transposed view, so `backward` is a way in too."""
    return ways_in(function, names, partial(_still_bare, program=program), program, from_backward=True)


def _still_bare(call: Event, arguments: list[str], program: Program) -> set[str]:
    names = {origin(argument) for argument in arguments if argument and BESIDE not in argument}
    return {name for name in names if not _looks_at(call.function, name, program)}


def _in_python(function: Function, program: Program) -> Iterator[Finding]:
    uses: dict[str, list[Event]] = {}
    for event in function.having(Role.LAUNCH | Role.INDEXED | Role.TAKES_POINTERS):
        # A kernel of CuTe's gets the strides with the tensor.
        is_launch = (
            program.has(event, Role.LAUNCH)
            and "cute" not in event.via
            and not event.roles & Role.COMPILED
            and not function.having(Role.COMPILES)
        )
        is_native = event.roles & Role.TAKES_POINTERS and not any(
            is_python(f.path) for f in program.callees(event)
        )
        given = [each for each in event.arguments if is_launch or (is_native and POINTER_OF in each)]
        for name in _still_bare(event, given, program):
            uses.setdefault(name, []).append(event)
    for name, events in sorted(uses.items()):
        if ways := list(islice(_ways_in(function, {name}, program), _MAX_WAYS)):
            calls = dict.fromkeys(call for _, way in ways for call in way)
            labels = [program.label(call, f"{call.function.title} passes it on here") for call in calls]
            yield _finding(function, name, events, labels, program, at=events[0])


def _finding(
    function: Function,
    tensor: str,
    uses: list[Event],
    steps: list[Label],
    program: Program,
    at: Event | Function,
) -> Finding:
    faults = [
        program.label(use, f"`{tensor}` is a bare pointer here", is_fault=True) for use in dict.fromkeys(uses)
    ]
    return Finding(
        "unchecked-strides",
        at.span,
        f"`{tensor}` reaches a kernel as a bare pointer with no look at its strides, so a transposed or "
        "sliced tensor gives wrong results",
        f"Call `{tensor}.contiguous()`, check `is_contiguous()`, or pass its strides to the kernel.",
        labels=(*steps, *faults),
        file=program.label(at, "").file,
        subject=(function.qualified_name, tensor),
    )
