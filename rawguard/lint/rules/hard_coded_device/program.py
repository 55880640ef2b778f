from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import MODULE, Event, Function, Trait
from rawguard.lint.finding import Finding
from rawguard.lint.graph.program import Program, is_python


def check(function: Function, program: Program) -> Iterator[Finding]:
    events = function.having(Role.DEVICE_ZERO | Role.BARE_CUDA)
    if not events or function.traits & Trait.PROBE or not program.is_library(function.path):
        return
    zeros = [event for event in events if event.roles & Role.DEVICE_ZERO and not event.roles & Role.SELECTS]
    if zeros and not (function.name == MODULE and function.having(Role.SCRIPT)):
        message = "this is about GPU 0, whichever device the work is on"
        yield _finding(zeros, message, "Name the tensor's device, or else the current one.", program)
    if restores := [event for event in events if _is_restore(event, program)]:
        message = "this selects GPU 0 where the caller's device should come back"
        yield _finding(
            restores, message, "Use a device guard, which restores the device that was current.", program
        )
    if bare := [event for event in events if _is_beside_a_tensor(event, program)]:
        message = 'a bare `"cuda"` is the current device, and the tensors given here may be on another'
        yield _finding(bare, message, "Pass `device=tensor.device`.", program)


def _is_restore(event: Event, program: Program) -> bool:
    if not (event.roles & Role.DEVICE_ZERO and event.roles & Role.SELECTS):
        return False
    before = [each for each in event.function.events if each.start < event.start and each.leads_to(event)]
    # A restore follows some work. In Python that may be a call of a parameter, which makes no event.
    follows_work = is_python(event.function.path) or any(
        not each.roles & Role.SELECTS for each in before[-1:]
    )
    return follows_work and any(
        program.selects(each) and not each.roles & (Role.DEVICE_ZERO | Role.GUARD) for each in before
    )


def _is_beside_a_tensor(event: Event, program: Program) -> bool:
    """A function that moves its tensors to the GPU takes them from the host."""
    function = event.function
    is_certain = any(each.is_tensor and each.default is None for each in function.parameters)
    if (
        not (event.roles & Role.BARE_CUDA and is_certain)
        or function.having(Role.MOVES)
        or function.traits & Trait.BACKWARD
    ):
        return False
    if not program.is_open(event):
        return False
    callers = list(program.callers(function)) if function.name.startswith(("_", "#")) else []
    return not callers or any(map(program.is_open, callers))


def _finding(events: list[Event], message: str, advice: str, program: Program) -> Finding:
    labels = tuple(
        program.label(event, "here too" * bool(number), is_fault=True) for number, event in enumerate(events)
    )
    subject = events[0].function.qualified_name, events[0].via or events[0].name
    return Finding(
        "hard-coded-device",
        events[0].span,
        message,
        advice,
        None,
        labels,
        file=labels[0].file,
        subject=subject,
    )
