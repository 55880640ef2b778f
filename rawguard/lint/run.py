"""One run over a set of files: their findings, less the baseline's, and their fixes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError
from rawguard.findings.source import Source, language_of, refuse_if_too_large
from rawguard.findings.terminal import Progress
from rawguard.lint.engine import Engine, load
from rawguard.lint.pool import check_files
from rawguard.lint.workspace.discovery import Failure, discover

if TYPE_CHECKING:
    from rawguard.findings.baseline import Baselines
    from rawguard.findings.diagnostics import Entry
    from rawguard.lint.fixes.apply import Fixed


class Run:
    def __init__(self, engine: Engine, jobs: int | None, *, use_baseline: bool = True) -> None:
        self.paths: set[str] = set()
        self.failures: list[Failure] = []
        self.piped: bytes | None = None  # standard input, once fixed if `fix` was called
        self._engine = engine
        self._jobs = jobs
        self._use_baseline = use_baseline
        self._baselines: Baselines | None = None
        self._folders: tuple[str, ...] = ()
        self._found: dict[str, list[Diagnostic]] = {}  # by the file whose check found them

    def check_paths(self, paths: list[str]) -> None:
        files, self.failures = discover(paths, self._engine.settings)
        self._folders = tuple(
            os.path.join(os.path.abspath(path), "") for path in paths if os.path.isdir(path)
        )
        self._begin(files)
        self._check(files)

    def check_bytes(self, name: str, raw: bytes) -> None:
        self.piped, path = raw, os.path.abspath(name)
        if language_of(path) and not self._engine.settings.excludes(path):
            self._begin([path])
            self._check([path])

    def _begin(self, files: list[str]) -> None:
        self.paths = set(files)
        one_per_folder = {path.rpartition(os.sep)[0]: path for path in files}.values()
        if self._use_baseline and any(
            self._engine.settings.config_for(path).baseline for path in one_per_folder
        ):
            from rawguard.findings.baseline import Baselines

            self._baselines = Baselines(lambda path: self._engine.settings.config_for(path).baseline)
            self._baselines.require(one_per_folder)

    def _check(self, files: list[str]) -> None:
        self._found.clear()
        if self.piped is None:
            with Progress() as progress:
                outcomes = check_files(self._engine, files, self._jobs, progress)
            self._found = {outcome.path: outcome.diagnostics for outcome in outcomes}
            self.failures += [outcome.failure for outcome in outcomes if outcome.failure]
            return
        try:
            refuse_if_too_large(len(self.piped))
            findings = self._engine.check(load(files[0], self.piped)).findings
            self._found[files[0]] = [diagnostic for _, diagnostic in findings]
        except FileError as error:
            self.failures.append(Failure(files[0], str(error)))

    def findings(self) -> list[Diagnostic]:
        """In order, and once each although several files may take part in one."""
        unique = {diagnostic.order(): diagnostic for found in self._found.values() for diagnostic in found}
        return [unique[key] for key in sorted(unique)]

    def new_findings(self) -> list[Diagnostic]:
        return self._new_among(self.findings())

    def _new_among(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        return self._baselines.new_among(diagnostics) if self._baselines else diagnostics

    def covers(self, entry: Entry) -> bool:
        """Whether this run would have found the entry's finding, if it were still there."""
        if entry.path not in self.paths:
            return entry.path.startswith(self._folders) and not os.path.lexists(entry.path)
        has_failed = any(failure.path == entry.path for failure in self.failures)
        return not has_failed and entry.rule in self._engine.settings.rules_for(entry.path)

    def gone_from_baseline(self) -> list[Entry]:
        return self._baselines.gone(self.findings(), self.covers) if self._baselines else []

    def fixes(self, *, unsafe: bool) -> Iterator[tuple[Source, Fixed]]:
        """Each file that a fix would change, before and after. Only checked files are changed."""
        wanted = ("safe", "unsafe") if unsafe else ("safe",)
        for path in sorted({d.place.path for d in self.new_findings() if d.fix in wanted} & self.paths):
            from rawguard.lint.fixes.apply import fix_source

            try:
                before = load(path, self.piped)
                after = fix_source(self._engine, before, unsafe=unsafe, sieve=self._new_among)
            except FileError as error:
                self.failures.append(Failure(path, str(error)))
                continue
            if after.fixed:
                yield before, after

    def fix(self, *, unsafe: bool) -> int:
        """Writes the fixes and checks again. Returns how many findings were fixed."""
        count = 0
        for before, after in self.fixes(unsafe=unsafe):
            from rawguard.lint.fixes.apply import replace_file

            try:
                if self.piped is None:
                    replace_file(before, after.source)
                else:
                    self.piped = after.source.encoded()
                count += len(after.fixed)
            except FileError as error:
                self.failures.append(Failure(before.path, str(error)))
        if count:
            self._engine = Engine(self._engine.settings)
            self._check([path for path, found in self._found.items() if found])
        return count
