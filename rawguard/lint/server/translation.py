"""Puts findings and changes of a source in the terms of the language server protocol."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from difflib import SequenceMatcher

from lsprotocol import types
from pygls.uris import from_fs_path

from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.source import Source
from rawguard.findings.terminal import shown_path
from rawguard.lint.finding import Gap

SOURCE = "rawguard"
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}


def place_in(path: str, finding: Diagnostic) -> Place:
    """Return where a file shows a finding. If the finding's own place is in another, that is at a fault."""
    places = [finding.place, *sorted(finding.related, key=lambda place: not place.is_fault)]
    return next(place for place in places if place.path == path)


class Translator:
    def __init__(self, count_units: Callable[[str], int], uris: Mapping[str, str]) -> None:
        """`count_units` measures text as the editor does, and `uris` has its name for each open file."""
        self._count_units = count_units
        self._uris = uris

    def uri(self, path: str) -> str:
        return self._uris.get(path) or from_fs_path(path) or path

    def range(self, place: Place) -> types.Range:
        """Return the part of a place that lies on its first line, or in a notebook the start of that line."""
        line = place.stored_line - 1
        if place.cell is not None:
            return _lines(line, line)
        last = place.end_column if place.end_line == place.line else place.text_column + len(place.text)
        start, end = (
            place.text_column - 1 + self._count_units(place.text[: column - place.text_column])
            for column in (place.column, last)
        )
        return types.Range(types.Position(line, start), types.Position(line, end))

    def finding(self, path: str, finding: Diagnostic) -> types.Diagnostic:
        shown = place_in(path, finding)
        related = [
            types.DiagnosticRelatedInformation(
                types.Location(self.uri(place.path), self.range(place)), place.caption or "the fix goes here"
            )
            for place in (finding.place, *finding.related)
            if place is not shown
        ]
        return types.Diagnostic(
            self.range(shown),
            f"{finding.message}.\n{finding.help}",
            _SEVERITIES[finding.severity],
            code=finding.rule,
            source=SOURCE,
            related_information=related or None,
        )

    def gap(self, path: str, gap: Gap) -> types.Diagnostic:
        line = max(gap.line - 1, 0) if gap.path == path else 0
        subject = (
            "This file is not fully checked" if gap.path == path else f"{shown_path(gap.path)} is not read"
        )
        severity = types.DiagnosticSeverity.Information
        return types.Diagnostic(_lines(line, line), f"{subject}: {gap.cause}", severity, source=SOURCE)

    def edits(self, before: Source, after: Source) -> list[types.TextEdit]:
        """Return edits of just the lines that differ, so that the editor's cursor and marks stay."""
        old, new = before.data.splitlines(keepends=True), after.data.splitlines(keepends=True)
        edits = []
        for kind, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                replaced = types.Range(self._start_of(start, old), self._start_of(end, old))
                edits.append(types.TextEdit(replaced, b"".join(new[first:last]).decode()))
        return edits

    def _start_of(self, line: int, lines: list[bytes]) -> types.Position:
        """Return where a line starts, or where the text ends if no line break leads to that line."""
        if line == len(lines) and lines and not lines[-1].endswith((b"\n", b"\r")):
            return types.Position(line - 1, self._count_units(lines[-1].decode()))
        return types.Position(line, 0)


def _lines(start: int, end: int) -> types.Range:
    return types.Range(types.Position(start, 0), types.Position(end, 0))
