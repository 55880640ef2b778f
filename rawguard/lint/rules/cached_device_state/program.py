from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from rawguard.lint.api.roles import Role
from rawguard.lint.api.tables import ABOUT_DEVICES
from rawguard.lint.facts.model import Event, Function
from rawguard.lint.finding import Finding
from rawguard.lint.graph.program import Program, Question, is_python

_RESOURCES = Role.CREATES | Role.READS_STREAM | Role.READS_HANDLE
_PROPERTIES = Role.READS_PROPERTIES | Role.QUERIES


def _keeps_nothing(call: Event, helper: Function) -> bool:
    """A helper that keeps its own result is reported itself."""
    return not helper.having(Role.ONCE | Role.ANY_SELECTION)


_near = partial(Question, names=ABOUT_DEVICES, enters=_keeps_nothing, depth=2)
_CONFIGURES = _near(Role.CONFIGURES)
_MAKES = _near(_RESOURCES, Role.ONLY_ORDERS)
_ASKS = _near(Role.READS_PROPERTIES)
_ASKS_OF_ANY = _near(_PROPERTIES, Role.DEVICE_ZERO)


def _state_behind(event: Event, program: Program) -> tuple[Event, ...] | None:
    """A cached function's result may hang on any property that it reads, but holds only what it returns."""
    is_kept, in_python = event.roles & Role.KEPT, is_python(event.function.path)
    questions = [
        _CONFIGURES,
        *[_MAKES] * bool(is_kept),
        *([_ASKS] if in_python else [_ASKS_OF_ANY] * bool(is_kept)),
    ]
    return next(filter(None, (program.summary(question, event) for question in questions)), None)


def check(function: Function, program: Program) -> Iterator[Finding]:
    once = function.having(Role.ONCE)
    if not once or not program.is_library(function.path):
        return
    kept = [path for event in once if (path := _state_behind(event, program))]
    kept.sort(
        key=lambda path: (not path[-1].roles & Role.CONFIGURES, bool(path[-1].roles & _PROPERTIES))
    )  # gravest first
    for group in [[path] for path in kept] if function.name.startswith("<") else [kept] * bool(kept):
        event, cause = group[0][0], group[0][-1]
        labels = [program.label(path[0], "done once for all devices", is_fault=True) for path in group]
        labels += [program.label(cause, "which is about the current device")] * (cause is not event)
        yield Finding(
            "cached-device-state",
            event.span,
            _message(cause),
            "Keep one for each device, keyed by the device's index.",
            labels=tuple(labels),
            severity="error" if cause.roles & Role.CONFIGURES else None,
            file=labels[0].file,
            subject=(function.qualified_name, cause.name or cause.via),
        )


def _message(cause: Event) -> str:
    if cause.roles & Role.CONFIGURES:
        return (
            f"`{cause.name}` holds for one device but runs once for the process, so a second GPU goes without"
        )
    if cause.roles & _PROPERTIES:
        return "one device's properties are kept for all, which is wrong on a machine with two kinds of GPU"
    what = "stream" if cause.roles & Role.READS_STREAM else "resource"
    return f"this {what} belongs to the device that was current first, and is kept for use on all"
