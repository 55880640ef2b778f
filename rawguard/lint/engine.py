"""Checks one file: triggers, then the front end, the rules and the ignore comments."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from rawguard.lint import rules
from rawguard.lint.diagnostics import Diagnostic, diagnose
from rawguard.lint.errors import FileError, UsageError
from rawguard.lint.limits import MAX_NESTING, too_deep
from rawguard.lint.project import Context, Projects
from rawguard.lint.settings import Settings
from rawguard.lint.source import Source, decode, language_of, read_bytes, suffix_of

if TYPE_CHECKING:
    from rawguard.lint.findings import Finding, ParsedFile

_FRAMES_PER_LEVEL = 5
_ALLOCATIONS_PER_COLLECTION = 10_000  # At the default of 700, collecting takes a twentieth of a run.


class Checked(NamedTuple):
    file: ParsedFile | None  # None if no trigger fired
    findings: list[tuple[Finding, Diagnostic]]


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._projects = Projects(settings)
        self._triggers: dict[tuple[frozenset[str], str], list[tuple[str, list[rules.Trigger]]]] = {}
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MAX_NESTING))
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)

    def check(self, source: Source) -> Checked:
        """Raises FileError."""
        language, selected = language_of(source.path) or "", self.settings.rules_for(source.path)
        with as_file_error():
            folders = [
                folder
                for folder, triggers in self._triggers_of(selected, language)
                if any(trigger(source.data) for trigger in triggers)
            ]
            if not folders:
                return Checked(None, [])
            file = _parse(source, language)
            context = Context(self.settings.config_for(source.path), self._projects.of(source.path))
            findings = [
                finding
                for folder in folders
                if not folder.endswith(".unused_ignore")
                for finding in importlib.import_module(f"{folder}.{language}").check(file, context)
                if finding.rule in selected
            ]
            return Checked(
                file, [(finding, diagnose(finding, file)) for finding in self._unignored(file, findings)]
            )

    def _triggers_of(self, selected: frozenset[str], language: str) -> list[tuple[str, list[rules.Trigger]]]:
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
        from rawguard.lint.ignores import Ignores

        by_file: dict[ParsedFile, list[Finding]] = {checked: []}
        for finding in findings:
            file = finding.file or checked
            by_file.setdefault(file, []).append(finding if file.takes_fixes else finding._replace(fix=None))
        for file, group in by_file.items():
            selected, ignores = self.settings.rules_for(file.source.path), Ignores(file)
            yield from ignores.keep([finding for finding in group if finding.rule in selected])
            if file is checked and rules.UNUSED_IGNORE in selected:
                yield from ignores.unused(selected)


def load(path: str, raw: bytes | None = None) -> Source:
    source = decode(path, read_bytes(path) if raw is None else raw)
    if suffix_of(path) == "ipynb":
        from rawguard.lint.notebook import Notebook

        return Notebook(source)
    return source


def _parse(source: Source, language: str) -> ParsedFile:
    if language == "cpp":
        from rawguard.lint.cpp.file import CppFile

        return CppFile(source)
    from rawguard.lint.python.file import PythonFile

    return PythonFile(source)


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
