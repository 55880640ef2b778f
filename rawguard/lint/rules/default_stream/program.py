from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import NULL, Event, Function, Trait, passed
from rawguard.lint.finding import Finding, Fix, Label
from rawguard.lint.graph.program import Program, Question, is_python
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.rules.default_stream.fixes import fix_for

_USES_STREAM = Question(Role.LAUNCH | Role.NEEDS_CONTEXT)
_NULLS_OF_A_QUERY = 4
_QUERY = re.compile(r"(?:_|(?=[A-Z]))(?i:bytes|size)$")
_OUTCOME = (
    "the default stream, so the work is not ordered with the caller's stream, and escapes graph capture"
)


def check(function: Function, program: Program) -> Iterator[Finding]:
    if is_python(function.path):
        return
    events = function.having(Role.DEFAULT_STREAM)
    is_library = bool(events) and program.is_library(function.path)
    if events and (function.traits & Trait.TAKES_TENSOR or (is_library and function.streams)):
        yield _finding(events, None, [], program)
    elif is_library and function.traits & Trait.AMONG_STREAMS and _only_launches(function):
        yield _finding(events, None, [], program)._replace(severity="warning")

    def onward(caller: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
        calls = caller.having(Role.CALL)
        return ((call, callee) for call in calls for callee in program.likely_callees(call))

    for reached, path in Search((entry for _, entry in program.entry_points(function)), onward):
        groups = [
            ([call], at)
            for call in reached.having(Role.CALL)
            if (at := _null_stream(call, program)) is not None
        ]
        for events, position in [*groups, (reached.having(Role.DEFAULT_STREAM), None)]:
            way = (
                path.since(Trait.TAKES_TENSOR)
                if events and path and not reached.traits & Trait.TAKES_TENSOR
                else None
            )
            if events:
                yield _finding(events, position, program.steps([way], "{} gets here"), program)


def _only_launches(function: Function) -> bool:
    """One that also allocates, copies or waits sets something up, for which the default stream serves."""
    return all(event.roles & Role.LAUNCH for event in function.having(Role.NEEDS_CONTEXT))


def _null_stream(call: Event, program: Program) -> int | None:
    """Return the position of the stream parameter for which a call gives a null, itself or by default."""
    if list(call.arguments).count(NULL) >= _NULLS_OF_A_QUERY or _QUERY.search(call.name):
        return None  # It only asks how much room the work needs.
    for callee in program.likely_callees(call)[:1]:
        given = passed(call, callee)
        for position, parameter in enumerate(callee.parameters):
            is_null = given.get(parameter.name, parameter.default) == NULL
            if is_null and parameter.is_stream:
                is_used = any(
                    parameter.name in event.arguments or event.roles & Role.LAUNCH for event in callee.events
                )
                return position if is_used and program.summary_of(_USES_STREAM, callee) else None
    return None


def _finding(events: list[Event], position: int | None, steps: list[Label], program: Program) -> Finding:
    """`position` is that of the stream among the arguments, if the one event calls the project's function."""
    first, function = events[0], events[0].function
    is_launch = position is None and first.roles & Role.LAUNCH
    faults = [program.label(event, "on the default stream", is_fault=True) for event in events]
    fixes = [fix_for(program.file(function), event, position) for event in events]
    return Finding(
        "default-stream",
        first.span,
        f"this launch is on {_OUTCOME}" if is_launch else f"`{first.name}` is given {_OUTCOME}",
        "Give it the current stream: `c10::cuda::getCurrentCUDAStream()` in PyTorch.",
        Fix.joined(fixes),
        (*steps, *faults),
        file=faults[0].file,
        subject=(function.qualified_name, "launch" if position is None else first.name),
    )
