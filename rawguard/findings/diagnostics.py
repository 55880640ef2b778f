"""A finding with its places given as lines and columns: all that a report or a baseline needs."""

from __future__ import annotations

from typing import NamedTuple

from rawguard.findings.catalog import Severity
from rawguard.findings.source import Source, Span

# Baseline format 1 had an entry for each fault of these rules, and format 2 has one for each cause.
REGROUPED = ("unguarded-launch", "import-time-cuda", "late-guard")


class Place(NamedTuple):
    path: str  # absolute
    cell: int | None  # in a notebook, where lines count from the cell's start
    line: int
    column: int
    end_line: int
    end_column: int
    stored_line: int  # the line in the file as it is stored, which differs only in a notebook
    text: str  # the first line, or of a very long one the part around `column`
    text_column: int = 1  # where `text` starts
    caption: str = ""
    is_fault: bool = False  # a related place that is itself wrong, and no mere step on a path


class Entry(NamedTuple):
    """How a baseline knows a finding: by nothing that moving or reformatting the code changes."""

    path: str  # absolute here; in the file, relative to the file's folder
    rule: str
    scope: str  # the enclosing function
    code: str
    format: int = 2  # the baseline format in whose terms it is given


class Diagnostic(NamedTuple):
    place: Place
    rule: str
    severity: Severity
    message: str
    help: str
    scope: str
    code: str
    related: tuple[Place, ...] = ()
    fix: str | None = None  # "safe" or "unsafe"
    former: tuple[Entry, ...] = ()  # the entries that format 1 had for it, where they differ from `entry`

    @property
    def entry(self) -> Entry:
        return Entry(self.place.path, self.rule, self.scope, self.code)

    def order(self) -> tuple[str, int, int, int, str, str]:
        place = self.place
        return place.path, place.cell or 0, place.line, place.column, self.rule, self.message


def locate(source: Source, span: Span, caption: str = "", *, is_fault: bool = False) -> Place:
    """Turn a span of a source's bytes into a place."""
    line, end_line = source.line_of(span.start), source.line_of(span.end)
    cell, shown_line, stored_line = source.position_of(span.start)
    text_start, text = source.excerpt_at(span.start)
    return Place(
        source.path,
        cell,
        shown_line,
        source.column_of(span.start),
        end_line + shown_line - line,
        source.column_of(span.end),
        stored_line,
        text,
        source.column_of(text_start),
        caption,
        is_fault,
    )
