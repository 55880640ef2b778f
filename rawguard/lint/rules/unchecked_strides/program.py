from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import BESIDE, POINTER_OF, STRIDED, Event, Function, origin, passed
from rawguard.lint.finding import Finding
from rawguard.lint.graph.entries import ways_in
from rawguard.lint.graph.program import Program, Question, is_python
from rawguard.lint.graph.search import Path, Search, steps_of

_LAUNCHES = Question(Role.LAUNCH)
_READS_STRIDES = Question(Role.READS_STRIDES, depth=2)
_MAX_WAYS = 4
_HELPER_DEPTH = 2


def check(function: Function, program: Program) -> Iterator[Finding]:
    if is_python(function.path):
        yield from _in_python(function, program)
        return
    for binding, entry in program.entry_points(function):
        tensors = (each.name for each in entry.parameters if each.is_tensor and each.name)
        bare = {name: paths for name in tensors if (paths := list(_bare_uses_from(entry, name, program)))}
        bare = {
            name: paths
            for name, paths in bare.items()
            if not _is_checked_in_python(binding, entry, name, program)
        }
        if bare:
            uses = {name: [path.event for path in paths] for name, paths in bare.items()}
            calls = steps_of(path.before for paths in bare.values() for path in paths)
            yield _finding(entry, uses, calls, program)


def _looks_at(function: Function, name: str, program: Program, depth: int = _HELPER_DEPTH) -> bool:
    """Tell whether a function, its decorator or a helper checks, reads or resets a tensor's strides."""
    for event in function.events:
        is_about_it = name in map(origin, event.arguments) or event.arguments == [POINTER_OF]
        if event.roles & Role.READS_STRIDES and (is_about_it or event.roles & Role.DECORATES):
            return True
        for callee in (
            program.callees(event) if depth and (is_about_it or event.roles & Role.DECORATES) else ()
        ):
            if event.roles & Role.DECORATES and any(
                program.summary_of(_READS_STRIDES, each) for each in callee.unit
            ):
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

    def passes(call: Event, arguments: list[str]) -> set[str]:
        # A view that the caller makes is not contiguous, whatever the caller was given.
        views = {origin(argument) for argument in arguments if argument.startswith(STRIDED)}
        seen = (name for event in call.function.having(Role.READS_STRIDES) for name in event.arguments)
        return {STRIDED} if views.difference(seen) else _still_bare(call, arguments, program)

    return ways_in(function, names, passes, program, from_backward=True)


def _still_bare(call: Event, arguments: list[str], program: Program) -> set[str]:
    names = {origin(argument) for argument in arguments if argument and BESIDE not in argument}
    return {name for name in names if not _looks_at(call.function, name, program)}


def _in_python(function: Function, program: Program) -> Iterator[Finding]:
    events = function.having(Role.LAUNCH | Role.INDEXED | Role.TAKES_POINTERS)
    uses: dict[str, list[Event]] = {}
    for event in events if events and program.is_library(function.path) else ():
        is_native = event.roles & Role.TAKES_POINTERS and not any(
            is_python(each.path) for each in program.callees(event)
        )
        given = [
            each
            for each in event.arguments
            if _drops_strides(event, program) or (is_native and POINTER_OF in each)
        ]
        for name in sorted(_still_bare(event, given, program)):
            uses.setdefault(name, []).append(event)
    ways = {name: list(islice(_ways_in(function, {name}, program), _MAX_WAYS)) for name in uses}
    if uses := {name: events for name, events in uses.items() if ways[name]}:
        calls = [call for name in uses for _, way in ways[name] for call in way]
        yield _finding(next(iter(uses.values()))[0], uses, calls, program)


def _drops_strides(event: Event, program: Program) -> bool:
    """Triton's and CuPy's kernels get a tensor's pointer alone. CuTe's and cuTile's get its strides too."""
    is_compiled = event.roles & (Role.COMPILED | Role.HANDS_ON_STREAM) or event.function.having(Role.COMPILES)
    return "cupy" in event.via or (not event.via and not is_compiled and program.has(event, Role.LAUNCH))


def _finding(
    seat: Event | Function, uses: dict[str, list[Event]], calls: list[Event], program: Program
) -> Finding:
    function, first = seat.function if isinstance(seat, Event) else seat, next(iter(uses))
    labels = [
        program.label(call, f"{call.function.title} passes it on here") for call in dict.fromkeys(calls)
    ]
    for name, events in uses.items():
        labels += [
            program.label(use, f"`{name}` is a bare pointer here", is_fault=True)
            for use in dict.fromkeys(events)
        ]
    return Finding(
        "unchecked-strides",
        seat.span,
        f"nothing looks at the strides of {', '.join(f'`{name}`' for name in uses)} on the way to a "
        "kernel, so a transposed or sliced tensor gives wrong results",
        f"Call `{first}.contiguous()`, check `is_contiguous()`, or pass its strides to the kernel.",
        labels=tuple(labels),
        file=program.home(seat),
        subject=(function.qualified_name, "strides"),
    )
