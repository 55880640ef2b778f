"""What a rule yields. Positions are byte offsets into a source's `data`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rawguard.findings.catalog import Severity
from rawguard.findings.ignores import may_hold_directives
from rawguard.findings.source import Span
from rawguard.lint.model import Event, File, Function

_MOST_FAULTS = 32


class Edit(NamedTuple):
    """An edit replaces a span. A line feed in `text` is written as the file's own line end."""

    span: Span
    text: str

    @staticmethod
    def insert(offset: int, text: str) -> Edit:
        return Edit(Span(offset, offset), text)


class Fix(NamedTuple):
    edits: tuple[Edit, ...]
    safe: bool
    # What the new code refers to: `<header.h>` in C++, the result of `imports.spell` in Python.
    needs: tuple[str, ...] = ()
    # It is right only together with the edits of other findings' fixes at these places, each in its file.
    partners: tuple[tuple[str, Span], ...] = ()

    @staticmethod
    def joined(parts: Sequence[Fix | None]) -> Fix | None:
        """Return one fix for the faults of a finding, if each has one."""
        fixes = list(filter(None, parts))
        edits = dict.fromkeys(edit for fix in fixes for edit in fix.edits)
        needs = dict.fromkeys(need for fix in fixes for need in fix.needs)
        is_whole = fixes and len(fixes) == len(parts)
        return Fix(tuple(edits), all(fix.safe for fix in fixes), tuple(needs)) if is_whole else None


class Label(NamedTuple):
    """A place that takes part in a finding."""

    file: File
    span: Span
    text: str = ""
    is_fault: bool = False  # It is itself wrong, and no mere step on the way.


def at(place: Event | Function, text: str = "", *, is_fault: bool = False) -> Label:
    """Return a label for an event, or for a function's name."""
    function = place.function if isinstance(place, Event) else place
    return Label(function.file, place.span, text, is_fault)


def few(faults: Sequence[Event]) -> Sequence[Event]:
    """Return the first of one function's faults, so that many findings that share them stay small.

    An ignore comment may hide those, so a file that has one keeps them all.
    """
    is_all = len(faults) <= _MOST_FAULTS or may_hold_directives(faults[0].function.file.source.data)
    return faults if is_all else faults[:_MOST_FAULTS]


class Finding(NamedTuple):
    place: Label  # where its fix goes
    message: str
    help: str
    fix: Fix | None = None
    labels: Sequence[Label] = ()
    severity: Severity | None = None  # if it is not its rule's. A hint is shown only if its rule is named.
    subject: tuple[str, str] | None = None  # what a baseline knows it by, if not the function and code there
    is_excused: bool = False  # It is not reported, but an ignore comment for it is not unused.


class Gap(NamedTuple):
    """Code that the linter could not judge."""

    path: str
    line: int  # 0 for the whole file
    cause: str
    is_large: bool = False  # It is much of its file, which is then named whether or not the user asks.
    is_closed: bool = False  # This is no gap after all, and cancels an equal one.

    @staticmethod
    def at(event: Event, cause: str) -> Gap:
        file, span = event.function.file.place(event.span)
        return Gap(file.path, file.source.line_of(span.start), cause)
