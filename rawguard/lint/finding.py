"""What a rule yields. Positions are byte offsets into a source's `data`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from rawguard.findings.catalog import Severity
from rawguard.findings.source import Source, Span


class Edit(NamedTuple):
    """Replaces a span. A line feed in `text` is written as the file's own line end."""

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

    @staticmethod
    def joined(parts: Sequence[Fix | None]) -> Fix | None:
        """Return one fix for the faults of a finding, if the first has one."""
        fixes = list(filter(None, parts))
        edits = dict.fromkeys(edit for fix in fixes for edit in fix.edits)
        needs = dict.fromkeys(need for fix in fixes for need in fix.needs)
        return parts[0] and Fix(tuple(edits), all(fix.safe for fix in fixes), tuple(needs))


class Label(NamedTuple):
    """Another place that takes part in a finding, in `file` or else in the finding's own."""

    span: Span
    text: str
    file: ParsedFile | None = None
    is_fault: bool = False  # It is itself wrong, and no mere step on the way.


class Finding(NamedTuple):
    rule: str
    span: Span
    message: str
    help: str
    fix: Fix | None = None
    labels: tuple[Label, ...] = ()
    caption: str = ""  # shown under the span itself
    severity: Severity | None = None  # if it is not its rule's
    file: ParsedFile | None = None  # where the span is, if not in the file being checked
    subject: tuple[str, str] | None = None  # what a baseline knows it by, if not the function and code there
    is_excused: bool = False  # It is not reported, but an ignore comment for it is not unused.


class ParsedFile(Protocol):
    """What the engine asks of a language's front end."""

    @property
    def source(self) -> Source: ...

    def identify(self, span: Span) -> tuple[str, str]:
        """The enclosing function's name and the code at `span`, both free of layout."""
