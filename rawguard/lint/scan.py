"""Reads one file into its record: its ignore comments, its survey, and what the rules of one file find."""

from __future__ import annotations

import gc
import hashlib
import importlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from rawguard.findings.catalog import UNUSED_IGNORE
from rawguard.findings.diagnostics import REGROUPED, Diagnostic, Entry, locate
from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.ignores import Directive, directives_in, may_hold_directives
from rawguard.findings.source import Source, decode, language_of, read_bytes, read_with_status, suffix_of
from rawguard.lint import rules
from rawguard.lint.api.roles import Role
from rawguard.lint.facts import model
from rawguard.lint.syntax.limits import MAX_NESTING, too_deep
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.workspace.cache import stamp_of
from rawguard.lint.workspace.project import Context, is_library_path
from rawguard.lint.workspace.record import Found, Record
from rawguard.lint.workspace.settings import Settings

if TYPE_CHECKING:
    from rawguard.lint.facts.cpp.reader import CppReader
    from rawguard.lint.facts.python.reader import PythonReader
    from rawguard.lint.finding import Finding, Fix, ParsedFile
    from rawguard.lint.syntax.cpp.file import CppFile

    Reader = CppReader | PythonReader

_FRAMES_PER_LEVEL = 5
_ALLOCATIONS_PER_COLLECTION = 100_000  # At the default of 700, collecting takes a tenth of a run.
_SURVEYED_EVENTS = {Role.BINDS: model.BINDS, Role.FILES: model.FILES}


class Task(NamedTuple):
    path: str
    root: str
    is_checked: bool
    roles: int  # that the rules across files start from
    digest: str = ""  # of the bytes that the cache has a full record of
    raw: bytes | None = None  # stands in for the file on disk


class Scanner:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.screens = os.environ.get("RAWGUARD_SCREENS") != "off"
        self._screens: dict[tuple[frozenset[str], str], list[tuple[str, set[rules.Screen]]]] = {}
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MAX_NESTING))
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)

    def __reduce__(self) -> tuple[type[Scanner], tuple[Settings]]:
        return Scanner, (Settings(self.settings.flags),)

    def scan(self, task: Task) -> Record:
        """Return a file's record, which is empty if the bytes are those that the task knows."""
        record, raw = Record(), task.raw
        try:
            if raw is None:
                raw, status = read_with_status(task.path)
                record.stamp = stamp_of(task.path, status)
            # Without a survey, a file is scanned about as fast as it is hashed.
            record.digest = digest_of(raw) if task.roles else ""
            if not record.digest or record.digest != task.digest:
                with as_file_error():
                    self._fill(record, task, text_of(load(task.path, raw)))
            if record.directives:  # It may be read again, to report an unused one.
                record.digest = record.digest or digest_of(raw)
        except FileError as error:
            record.failure, record.survey = str(error), None
        return record

    def _fill(self, record: Record, task: Task, text: CppFile | PythonText) -> None:
        record.directives = directives_of(text)
        if task.is_checked:
            record.local = self._check(text, task.root)
        if task.roles:
            reader = self.reader_of(text)
            record.survey = reader.survey(
                task.roles, is_library=is_library_path(task.path, task.root), screens=self.screens
            )
            units = {name: reader.unit(name) for name in record.survey.roots}
            record.survey.names.update(_names_in([function for unit in units.values() for function in unit]))
            answers = {f"unit {name}": [function.data() for function in unit] for name, unit in units.items()}
            record.answers = json.dumps(answers, separators=(",", ":")) if units else ""

    def reader_of(self, text: CppFile | PythonText) -> Reader:
        guards = self.settings.config_for(text.source.path).guards
        if isinstance(text, PythonText):
            from rawguard.lint.facts.python.reader import PythonReader

            return PythonReader(text, guards)
        from rawguard.lint.facts.cpp.reader import CppReader

        return CppReader(text, guards)

    def _check(self, text: CppFile | PythonText, root: str) -> list[Found]:
        path = text.source.path
        language, selected = language_of(path) or "", self.settings.rules_for(path)
        context = Context(self.settings.config_for(path), root, self.screens)
        names_own_guard = text.mentions(*map(str.encode, context.config.guards))  # Screens see no config.
        folders = [
            folder
            for folder, screens in self._screens_of(selected, language)
            if not self.screens or names_own_guard or any(screen(text) for screen in screens)
        ]
        if not folders:
            return []
        file = parsed(text)
        return [
            found_from(finding, file, root)
            for folder in folders
            for finding in importlib.import_module(f"{folder}.{language}").check(file, context)
            if finding.rule in selected
        ]

    def _screens_of(self, selected: frozenset[str], language: str) -> list[tuple[str, set[rules.Screen]]]:
        if (selected, language) not in self._screens:
            by_folder = {
                folder: {getattr(rule, language) for rule in declared if rule.name in selected} - {None}
                for folder, declared in rules.rules_by_folder().items()
                if declared[0].name != UNUSED_IGNORE
            }
            self._screens[selected, language] = [pair for pair in by_folder.items() if pair[1]]
        return self._screens[selected, language]


def _names_in(functions: list[model.Function]) -> dict[str, str]:
    """Return the names that a file exports, and the keys under which it files functions."""
    events = [event for function in functions for event in function.events]
    names = {
        kind: " ".join(sorted({event.arguments[0] for event in events if event.roles & role}))
        for role, kind in _SURVEYED_EVENTS.items()
    }
    return {kind: each for kind, each in names.items() if each}


def found_from(finding: Finding, checked: ParsedFile, root: str) -> Found:
    file, rule = finding.file or checked, rules.catalog()[finding.rule]
    labels = [(label, label.file or file) for label in finding.labels]
    severity = finding.severity or rule.severity
    if severity == "error" and rule.group == "device" and not is_library_path(file.source.path, root):
        severity = "warning"
    fix = finding.fix and _fitted(file, finding.fix)
    faults = [(home, label.span) for label, home in labels if label.is_fault and rule.name in REGROUPED]
    diagnostic = Diagnostic(
        locate(file.source, finding.span, finding.caption),
        finding.rule,
        severity,
        finding.message,
        finding.help,
        *(finding.subject or file.identify(finding.span)),
        tuple(locate(home.source, label.span, label.text, is_fault=label.is_fault) for label, home in labels),
        fix and ("safe" if fix.safe else "unsafe"),
        tuple(Entry(home.source.path, rule.name, *home.identify(span), 1) for home, span in faults),
    )
    lines = [home.source.line_of(label.span.start) for label, home in labels]
    return Found(diagnostic, [file.source.line_of(finding.span.start), *lines], finding.is_excused, fix)


def directives_of(text: CppFile | PythonText) -> list[Directive]:
    if not may_hold_directives(text.source.data):
        return []
    if not isinstance(text, PythonText):
        return list(directives_in(text.source, text.comments()))
    from rawguard.lint.syntax.python.embedded import compiled_strings
    from rawguard.lint.syntax.python.file import PythonFile

    parts = compiled_strings(PythonFile(text))
    inner = [part.outside(comment) for part in parts for comment in part.file.comments()]
    return list(directives_in(text.source, text.own_comments() + inner))


def _fitted(home: ParsedFile, fix: Fix) -> Fix | None:
    file: Any = getattr(home, "file", home)  # A reader parses its file only when asked.
    if language_of(home.source.path) == "cpp":
        from rawguard.lint.fixes.fitting import fitted

        return fitted(file, fix)
    from rawguard.lint.fixes.imports import takes_fixes

    return fix if takes_fixes(file) else None


def digest_of(raw: bytes) -> str:
    return hashlib.sha1(raw, usedforsecurity=False).hexdigest()[:20]


def load(path: str, raw: bytes | None = None) -> Source:
    source = decode(path, read_bytes(path) if raw is None else raw)
    if suffix_of(path) == "ipynb":
        from rawguard.lint.workspace.notebook import Notebook

        return Notebook(source)
    return source


def text_of(source: Source) -> CppFile | PythonText:
    if language_of(source.path) != "cpp":
        return PythonText(source)
    from rawguard.lint.syntax.cpp.file import CppFile

    return CppFile(source)


def parsed(text: CppFile | PythonText) -> ParsedFile:
    if not isinstance(text, PythonText):
        return text
    from rawguard.lint.syntax.python.file import PythonFile

    return PythonFile(text)


@contextmanager
def as_file_error() -> Iterator[None]:
    """Turn a fault of ours on one file into its error, so that the findings in the others are not lost."""
    try:
        yield
    except (FileError, UsageError):
        raise
    except RecursionError as error:
        raise too_deep() from error
    except Exception as error:
        import traceback

        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise FileError(f"a bug in rawguard: {error!r} at {frame.filename}:{frame.lineno}") from error
