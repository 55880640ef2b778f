"""All that is known about one file, as plain data that a worker can send and the cache can keep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rawguard.findings.diagnostics import Diagnostic, Entry, Place
from rawguard.findings.ignores import Directive
from rawguard.findings.source import Span
from rawguard.lint.finding import Fix, Gap


class Found(NamedTuple):
    """A finding, before ignore comments and the config have had their say."""

    diagnostic: Diagnostic
    lines: list[int]  # of its place and of each related one, as ignore comments count them
    is_excused: bool = False
    fix: Fix | None = None  # never cached, so that a cache cannot write to a source file

    @staticmethod
    def from_data(row: list[Any]) -> Found:
        (place, *texts, related, fix, former), lines, is_excused = row
        places, entries = tuple(Place(*each) for each in related), tuple(Entry(*each) for each in former)
        return Found(Diagnostic(Place(*place), *texts, places, fix, entries), lines, is_excused)  # type: ignore[call-arg]


class Verdict(NamedTuple):
    """What the rules found when they started in one file. The findings may lie in others."""

    rules: int  # those that ran, as a digest
    notes: str = ""  # what it rests on besides its own file, parted by NUL
    found: Sequence[Found] = ()
    gaps: Sequence[Gap] = ()
    failure: str | None = None


class Record:
    __slots__ = ("config", "digest", "directives", "failure", "roles", "signs", "stamp", "verdict", "words")

    def __init__(self, stamp: str = "", digest: str = "", config: str = "", roles: int = 0) -> None:
        self.stamp = stamp  # It changes with the file, and is empty if it may not.
        self.digest = digest  # of its bytes
        self.config = config  # a digest of the settings that bear on it
        self.roles = roles  # of the signs that it holds
        self.directives: Sequence[Directive] = ()
        self.verdict: Verdict | None = None
        # These three are never cached.
        self.failure: str | None = None
        self.words = b""  # parted by spaces
        self.signs = 0

    def data(self) -> list[Any]:
        verdict = self.verdict if self.verdict and not self.verdict.failure else Verdict(0)
        row: list[Any] = [self.stamp, self.digest, self.config, self.roles, verdict.rules, verdict.notes]
        if verdict.found or verdict.gaps or self.directives:
            row.append([[each[:3] for each in verdict.found], verdict.gaps, self.directives])
        return row

    @staticmethod
    def from_data(row: list[Any]) -> Record:
        record = Record(*row[:4])
        if row[4]:
            record.verdict = Verdict(row[4], row[5])
        for found, gaps, directives in row[6:]:
            record.directives = [
                Directive(Span(*span), line, is_alone, whole_file, tuple(names))
                for span, line, is_alone, whole_file, names in directives
            ]
            if row[4]:
                record.verdict = Verdict(
                    row[4], row[5], list(map(Found.from_data, found)), [Gap(*gap) for gap in gaps]
                )
        return record
