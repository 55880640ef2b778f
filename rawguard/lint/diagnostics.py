"""A finding with its offsets turned into lines and columns: all that a report or a baseline needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from rawguard.lint.source import Source, suffix_of

if TYPE_CHECKING:
    from rawguard.lint.findings import Finding, ParsedFile, Span


class Place(NamedTuple):
    path: str  # absolute
    cell: int | None  # in a notebook, where lines count from the cell's start
    line: int
    column: int
    end_line: int
    end_column: int
    stored_line: int  # the line in the file as it is stored, which differs only in a notebook
    text: str  # the whole first line
    caption: str


class Diagnostic(NamedTuple):
    place: Place
    rule: str
    message: str
    help: str
    fix: str | None  # "safe" or "unsafe"
    related: tuple[Place, ...]
    scope: str
    code: str

    def order(self) -> tuple[str, int, int, int, str, str]:
        place = self.place
        return place.path, place.cell or 0, place.line, place.column, self.rule, self.message


def diagnose(finding: Finding, checked: ParsedFile) -> Diagnostic:
    file = finding.file or checked
    fix = finding.fix and ("safe" if finding.fix.safe else "unsafe")
    return Diagnostic(
        _locate(file.source, finding.span, finding.caption),
        finding.rule,
        finding.message,
        finding.help,
        fix,
        tuple(_locate((label.file or file).source, label.span, label.text) for label in finding.labels),
        *file.identify(finding.span),
    )


def _locate(source: Source, span: Span, caption: str) -> Place:
    cell, line, end_line = None, source.line_of(span.start), source.line_of(span.end)
    stored_line = line
    if suffix_of(source.path) == "ipynb":
        from rawguard.lint.notebook import Notebook

        assert isinstance(source, Notebook)
        cell, line = source.cell_of(line)
        end_line += line - stored_line
        stored_line = source.document_line(span.start)
    columns = source.column_of(span.start), source.column_of(span.end)
    text = source.line_text(span.start)
    return Place(source.path, cell, line, columns[0], end_line, columns[1], stored_line, text, caption)
