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
    guard = next(
        (event for event in function.having(Role.ANY_SELECTION) if not event.roles & Role.DEFERRED), None
    )
    if guard is None or not guard.roles & Role.GUARD or guard.until <= guard.end:
        return
    before = (event for event in function.events if event.start < guard.start and event.leads_to(guard))
    if reads := [read for event in before if (read := program.summary(_READS, event))]:
        first, *_ = reads
        what = next(name for role, name in _WHAT.items() if first[-1].roles & role)
        reader = first[1].function.title if first[1:] else "this"
        labels = [program.label(guard, "the device changes here")]
        labels += [program.label(read[0], "read too early", is_fault=True) for read in reads]
        labels += [
            program.label(step, "which reads here") for step in {read[-1]: 0 for read in reads if read[1:]}
        ]
        yield Finding(
            "late-guard",
            first[0].span,
            f"{reader} reads the {what} of the caller's device, before the guard selects another",
            "Move the guard above this line, or give the read the device as an argument.",
            fix_for(program.file(function), [read[0] for read in reads], guard),
            tuple(labels),
            severity=None if any(not read[-1].roles & Role.READS_PROPERTIES for read in reads) else "warning",
            file=labels[0].file,
            subject=(function.qualified_name, "guard"),
        )
