"""Checks one file: triggers, then the front end, the rules and the ignore comments."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.catalog import UNUSED_IGNORE
from rawguard.findings.diagnostics import Diagnostic, locate
from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.ignores import Directive, Ignores, directives_in, may_hold_directives
from rawguard.findings.source import Source, decode, language_of, read_bytes, suffix_of
from rawguard.lint import rules
from rawguard.lint.rules.unused_ignore import faults_of
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.limits import MAX_NESTING, too_deep
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.workspace.project import Context, Projects
from rawguard.lint.workspace.settings import Settings

if TYPE_CHECKING:
    from rawguard.lint.finding import Finding, ParsedFile

_FRAMES_PER_LEVEL = 5
_ALLOCATIONS_PER_COLLECTION = 10_000  # At the default of 700, collecting takes a twentieth of a run.


class Checked(NamedTuple):
    file: ParsedFile | None  # None if no trigger fired
    findings: list[tuple[Finding, Diagnostic]]


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._projects = Projects(settings)
        self._triggers: dict[tuple[frozenset[str], str], list[tuple[str, list[rules.Screen]]]] = {}
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MAX_NESTING))
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)

    def check(self, source: Source) -> Checked:
        """Raises FileError."""
        language, selected = language_of(source.path) or "", self.settings.rules_for(source.path)
        with as_file_error():
            text = text_of(source)
            folders = [
                folder
                for folder, screens in self._triggers_of(selected, language)
                if any(screen(text) for screen in screens)
            ]
            if not folders:
                return Checked(None, [])
            file = _parse(text)
            context = Context(self.settings.config_for(source.path), self._projects.of(source.path))
            findings = [
                finding
                for folder in folders
                if not folder.endswith(".unused_ignore")
                for finding in importlib.import_module(f"{folder}.{language}").check(file, context)
                if finding.rule in selected
            ]
            return Checked(
                file, [(finding, _diagnose(finding, file)) for finding in self._unignored(file, findings)]
            )

    def _triggers_of(self, selected: frozenset[str], language: str) -> list[tuple[str, list[rules.Screen]]]:
        if (selected, language) not in self._triggers:
            self._triggers[selected, language] = [
                (folder, list(triggers))
                for folder, declared in rules.rules_by_folder().items()
                if (
                    triggers := {getattr(rule, language) for rule in declared if rule.name in selected}
                    - {None}
                )
            ]
        return self._triggers[selected, language]

    def _unignored(self, checked: ParsedFile, findings: list[Finding]) -> Iterator[Finding]:
        """A finding answers to the comments and the config of the file that it is in."""
        by_file: dict[ParsedFile, list[Finding]] = {checked: []}
        for finding in findings:
            file = finding.file or checked
            by_file.setdefault(file, []).append(finding if _takes_fixes(file) else finding._replace(fix=None))
        for file, group in by_file.items():
            selected, directives = self.settings.rules_for(file.source.path), _directives(file)
            ignores = Ignores(directives, rules.catalog())
            yield from _kept(file, ignores, [finding for finding in group if finding.rule in selected])
            if file is checked and UNUSED_IGNORE in selected:
                faults = [f for d in directives for f in faults_of(d, ignores.used.get(d, ()), selected)]
                yield from _kept(file, ignores, faults)


def _kept(file: ParsedFile, ignores: Ignores, findings: list[Finding]) -> list[Finding]:
    sites = [(finding.rule, file.source.line_of(finding.span.start)) for finding in findings]
    hidden = ignores.hidden(sites)
    return [finding for finding, site in zip(findings, sites, strict=True) if site not in hidden]


def _directives(file: ParsedFile) -> list[Directive]:
    if not may_hold_directives(file.source.data):
        return []
    if isinstance(file, CppFile):
        return list(directives_in(file.source, file.comments()))
    from rawguard.lint.syntax.python.embedded import compiled_strings
    from rawguard.lint.syntax.python.file import PythonFile

    assert isinstance(file, PythonFile)
    inner = [part.outside(comment) for part in compiled_strings(file) for comment in part.file.comments()]
    return list(directives_in(file.source, file.text.own_comments() + inner))


def _takes_fixes(file: ParsedFile) -> bool:
    if isinstance(file, CppFile):
        return True
    from rawguard.lint.fixes.imports import takes_fixes

    return takes_fixes(file)  # type: ignore[arg-type]


def _diagnose(finding: Finding, checked: ParsedFile) -> Diagnostic:
    file = finding.file or checked
    return Diagnostic(
        locate(file.source, finding.span, finding.caption),
        finding.rule,
        finding.severity or rules.catalog()[finding.rule].severity,
        finding.message,
        finding.help,
        *file.identify(finding.span),
        tuple(locate((label.file or file).source, label.span, label.text) for label in finding.labels),
        finding.fix and ("safe" if finding.fix.safe else "unsafe"),
    )


def load(path: str, raw: bytes | None = None) -> Source:
    source = decode(path, read_bytes(path) if raw is None else raw)
    if suffix_of(path) == "ipynb":
        from rawguard.lint.workspace.notebook import Notebook

        return Notebook(source)
    return source


def text_of(source: Source) -> CppFile | PythonText:
    return CppFile(source) if language_of(source.path) == "cpp" else PythonText(source)


def _parse(text: CppFile | PythonText) -> ParsedFile:
    if isinstance(text, CppFile):
        return text
    from rawguard.lint.syntax.python.file import PythonFile

    return PythonFile(text)


@contextmanager
def as_file_error() -> Iterator[None]:
    """A fault of ours on one file must not cost the user the findings in the others."""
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
