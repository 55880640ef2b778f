"""All that is known about one file, as plain data that a worker can send and the cache can keep."""

from __future__ import annotations

from typing import Any, NamedTuple

from rawguard.findings.diagnostics import Diagnostic, Entry, Place
from rawguard.findings.ignores import Directive
from rawguard.findings.source import Span
from rawguard.lint.facts.model import Survey
from rawguard.lint.finding import Fix


class Found(NamedTuple):
    """A finding, before ignore comments and the config have had their say."""

    diagnostic: Diagnostic
    lines: list[int]  # of its place and of each related one, as ignore comments count them
    is_excused: bool = False
    fix: Fix | None = None  # never cached, so that a cache cannot write to a source file

    def data(self) -> list[Any]:
        return [self.diagnostic, self.lines, self.is_excused]

    @staticmethod
    def from_data(row: list[Any]) -> Found:
        (place, *texts, related, fix, former), lines, is_excused = row
        places, entries = tuple(Place(*each) for each in related), tuple(Entry(*each) for each in former)
        return Found(Diagnostic(Place(*place), *texts, places, fix, entries), lines, is_excused)  # type: ignore[call-arg]


class Record:
    __slots__ = (
        "answers",
        "config",
        "digest",
        "directives",
        "failure",
        "linked",
        "local",
        "needs",
        "stamp",
        "survey",
    )

    def __init__(self, stamp: str = "", digest: str = "", config: str = "") -> None:
        self.stamp = stamp  # changes with the file; empty if it may not
        self.digest = digest  # of its bytes
        self.config = config  # a digest of the settings that bear on it
        self.failure: str | None = None
        self.directives: list[Directive] = []
        self.local: list[Found] | None = None  # by the rules that read one file; None until it is checked
        self.survey: Survey | None = None
        self.answers = ""  # in JSON, its functions and what else other files have asked
        self.linked: list[Found] | None = None  # by the rules that start here and cross files
        self.needs: list[int | str] = []  # what those read on this file's account: files and surveyed names

    def data(self) -> list[Any]:
        local, linked = (
            None if found is None else [each.data() for each in found] for found in (self.local, self.linked)
        )
        return [
            self.stamp,
            self.digest,
            self.config,
            self.directives,
            local,
            self.survey,
            self.answers,
            linked,
            self.needs,
        ]

    @staticmethod
    def from_data(row: list[Any]) -> Record:
        record = Record(*row[:3])
        directives, local, survey, record.answers, linked, record.needs = row[3:]
        record.directives = [
            Directive(Span(*span), line, is_alone, whole_file, tuple(names))
            for span, line, is_alone, whole_file, names in directives
        ]
        record.local = local and [Found.from_data(each) for each in local]
        record.linked = linked and [Found.from_data(each) for each in linked]
        record.survey = survey and Survey(*survey)
        return record
