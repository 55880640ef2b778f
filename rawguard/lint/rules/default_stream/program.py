from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api import cpp as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import NULL, Event, Function, Trait, passed
from rawguard.lint.finding import Finding, Label
from rawguard.lint.graph.program import Program, Question, is_python
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.rules.default_stream.fixes import fix_for

_USES_STREAM = Question(Role.LAUNCH | Role.NEEDS_CONTEXT)
_OUTCOME = (
    "the default stream, so the work is not ordered with the caller's stream, and escapes graph capture"
)


def check(function: Function, program: Program) -> Iterator[Finding]:
    if is_python(function.path):
        return
    if function.traits & Trait.TAKES_TENSOR:
        yield from (_finding(event, None, [], program) for event in function.having(Role.DEFAULT_STREAM))

    def onward(caller: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
        calls = caller.having(Role.CALL)
        return ((call, callee) for call in calls for callee in program.likely_callees(call))

    for reached, path in Search((entry for _, entry in program.entry_points(function)), onward):
        for event in reached.events:
            position = None if event.roles & Role.DEFAULT_STREAM else _null_stream(event, program)
            if event.roles & Role.DEFAULT_STREAM or position is not None:
                is_plain = reached.traits & Trait.TAKES_TENSOR
                steps = (
                    []
                    if is_plain or not path
                    else program.steps([path.since(Trait.TAKES_TENSOR)], "{} gets here")
                )
                yield _finding(event, position, steps, program)


def _null_stream(call: Event, program: Program) -> int | None:
    """Return the position of the stream parameter for which a call gives a null, itself or by default."""
    for callee in program.likely_callees(call)[:1] if call.roles & Role.CALL else ():
        given = passed(call, callee)
        for position, parameter in enumerate(callee.parameters):
            is_null = given.get(parameter.name, parameter.default) == NULL
            if is_null and api.STREAM_TYPE.search(parameter.type) and "*" not in parameter.type:
                is_used = any(
                    parameter.name in event.arguments or event.roles & Role.LAUNCH for event in callee.events
                )
                return position if is_used and program.summary_of(_USES_STREAM, callee) else None
    return None


def _finding(event: Event, position: int | None, steps: list[Label], program: Program) -> Finding:
    is_launch = position is None and event.roles & Role.LAUNCH
    return Finding(
        "default-stream",
        event.span,
        f"this launch is on {_OUTCOME}" if is_launch else f"`{event.name}` is given {_OUTCOME}",
        "Give it the current stream: `c10::cuda::getCurrentCUDAStream()` in PyTorch.",
        fix_for(program.file(event.function), event, position),
        tuple(steps),
        file=program.label(event, "").file,
        subject=(event.function.qualified_name, "launch" if is_launch else event.name),
    )
