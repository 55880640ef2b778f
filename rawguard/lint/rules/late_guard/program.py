from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import Event, Function
from rawguard.lint.finding import Finding
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.rules.late_guard.fixes import fix_for

_WHAT = {
    Role.READS_STREAM: "stream",
    Role.READS_PROPERTIES: "properties",
    Role.READS_HANDLE: "library handle",
}


def _reads_for_its_caller(call: Event, helper: Function) -> bool:
    """A helper with a guard is reported itself, and one that is given a device reads only as a fallback."""
    is_given_one = any(api.NAMES_A_DEVICE.search(parameter.name) for parameter in helper.parameters)
    return (
        not is_given_one
        and not helper.having(Role.ANY_SELECTION)
        and all(len(each) == 1 for each in call.targets or ())
    )


_READS = Question(
    Role.READS,
    Role.DEFERRED | Role.ONLY_ORDERS | Role.DECORATES,
    enters=_reads_for_its_caller,
    depth=3,
)


def check(function: Function, program: Program) -> Iterator[Finding]:
    selections = function.having(Role.ANY_SELECTION)
    guard = next((event for event in selections if not event.roles & Role.DEFERRED), None)
    if guard and guard.roles & Role.GUARD and guard.until > guard.end:
        before = (event for event in function.events if event.start < guard.start and event.leads_to(guard))
        if reads := [path for event in before if (path := program.summary(_READS, event))]:
            yield _finding(guard, reads, program)


def _finding(guard: Event, reads: list[tuple[Event, ...]], program: Program) -> Finding:
    """Each read is a path of calls, from the guard's function to the one that reads."""
    first, function = reads[0], guard.function
    what = next(name for role, name in _WHAT.items() if first[-1].roles & role)
    reader = first[1].function.title if first[1:] else "this"
    ends = dict.fromkeys(read[-1] for read in reads if read[1:])
    labels = [program.label(guard, "the device changes here")]
    labels += [program.label(read[0], "read too early", is_fault=True) for read in reads]
    labels += [program.label(end, "which reads here") for end in ends]
    return Finding(
        "late-guard",
        first[0].span,
        f"{reader} reads the {what} of the caller's device, before the guard selects another",
        "Move the guard above this line, or give the read the device as an argument.",
        fix_for(program.file(function), [read[0] for read in reads], guard),
        tuple(labels),
        severity="warning" if all(read[-1].roles & Role.READS_PROPERTIES for read in reads) else None,
        file=labels[0].file,
        subject=(function.qualified_name, "guard"),
    )
