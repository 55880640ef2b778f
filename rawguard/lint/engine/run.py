"""One run over a set of files: their findings, less the baseline's, and their fixes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError
from rawguard.findings.source import Source, language_of, refuse_if_too_large
from rawguard.findings.terminal import Progress
from rawguard.lint.engine.discovery import Failure, discover, is_python_script
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.sources import as_file_error, directives_of, load
from rawguard.lint.finding import Fix, Gap

if TYPE_CHECKING:
    from rawguard.findings.baseline import Baselines
    from rawguard.findings.diagnostics import Entry
    from rawguard.lint.engine.fixing import Fixed


class Run:
    def __init__(self, engine: Engine, *, use_baseline: bool = True) -> None:
        self.paths: set[str] = set()
        self.failures: list[Failure] = []
        self.gaps: list[Gap] = []
        self.skipped: list[str] = []  # the named files that are neither C++ nor Python
        self.piped: bytes | None = None  # standard input, once fixed if `fix` was called
        self._engine = engine
        self._use_baseline = use_baseline
        self._baselines: Baselines | None = None
        self._folders: tuple[str, ...] = ()
        self._found: list[Diagnostic] = []
        self._fix_of: dict[Diagnostic, Fix] = {}  # of the findings that did not come from the cache
        self._hints: list[Diagnostic] = []  # those that are not shown
        self._hinted: set[Entry] = set()  # what a baseline knows them by

    def check_paths(self, paths: list[str]) -> None:
        files, self.failures, self.skipped = discover(paths, self._engine.settings)
        named = list(map(os.path.abspath, paths))
        self._folders = tuple(os.path.join(path, "") for path in named if os.path.isdir(path))
        self._begin(named, files)

    def check_bytes(self, name: str, raw: bytes) -> None:
        self.piped, path = raw, os.path.abspath(name)
        if not language_of(path) and not is_python_script(raw):
            self.skipped.append(path)
        elif not self._engine.settings.excludes(path):
            try:
                refuse_if_too_large(len(raw))
            except FileError as error:
                self.failures.append(Failure(path, str(error)))
            else:
                self._begin([path], [path])

    def _begin(self, named: list[str], files: list[str]) -> None:
        self.paths = set(files)
        one_per_folder = {path.rpartition(os.sep)[0]: path for path in files}.values()
        if self._use_baseline and any(
            self._engine.settings.config_for(path).baseline for path in one_per_folder
        ):
            from rawguard.findings.baseline import Baselines

            self._baselines = Baselines(lambda path: self._engine.settings.config_for(path).baseline)
            self._baselines.require(one_per_folder)
        self._engine.open(named, files)
        self._check()

    def _check(self) -> None:
        piped = {} if self.piped is None else dict.fromkeys(self.paths, self.piped)
        with Progress() as progress:
            found, self.gaps, failures, hints = self._engine.check(piped, progress)
        self._fix_of = {each.diagnostic: each.fix for each in found if each.fix}
        self._found = sorted((each.diagnostic for each in found), key=Diagnostic.order)
        self._hints = [each.diagnostic for each in hints]
        self._hinted = {entry for hint in self._hints for entry in (hint.entry, *hint.former)}
        self.failures = list(dict.fromkeys([*self.failures, *failures]))

    def findings(self) -> list[Diagnostic]:
        return self._found

    def new_findings(self) -> list[Diagnostic]:
        return self._new_among(self._found)

    def hidden_hints(self) -> list[Diagnostic]:
        return self._new_among(self._hints)

    def _new_among(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        return self._baselines.new_among(diagnostics) if self._baselines else diagnostics

    def large_gaps(self) -> list[Gap]:
        """Return the first large gap of each file, less the files that could not be checked at all."""
        failed = {failure.path for failure in self.failures}
        return sorted(
            {gap.path: gap for gap in reversed(self.gaps) if gap.is_large and gap.path not in failed}.values()
        )

    def covers(self, entry: Entry) -> bool:
        """Tell whether this run would have reported the entry's finding, if it were still there."""
        if entry in self._hinted:
            return False
        if entry.path not in self.paths:
            return entry.path.startswith(self._folders) and not os.path.lexists(entry.path)
        has_failed = any(failure.path == entry.path for failure in self.failures)
        return not has_failed and entry.rule in self._engine.settings.rules_for(entry.path)

    def gone_from_baseline(self) -> list[Entry]:
        return self._baselines.gone(self.findings(), self.covers) if self._baselines else []

    def fixes(self, *, unsafe: bool) -> Iterator[tuple[Source, Fixed]]:
        """Yield each file that a fix would change, before and after."""
        wanted = ("safe", "unsafe") if unsafe else ("safe",)
        if sources := self._sources_of(each for each in self.new_findings() if each.fix in wanted):
            from rawguard.lint.engine.fixing import fix_sources

            results = fix_sources(self._engine, sources, self._new_among, self.failures.append, unsafe=unsafe)
            yield from ((sources[path], result) for path, result in results.items() if result.fixed)

    def fix_for(self, finding: Diagnostic) -> list[tuple[Source, Source]]:
        """Return the files before and after one finding is fixed, with all that must move with it."""
        from rawguard.lint.engine.fixing import fix_sources

        if finding not in self._fix_of:
            return []
        partners = self._fix_of[finding].partners
        group = {finding} | {
            each
            for each, fix in self._fix_of.items()
            if any((each.place.path, edit.span) in partners for edit in fix.edits)
        }
        paths = sorted({each.place.path for each in group})
        sources = {path: load(path, self._engine.unsaved.get(path)) for path in paths}

        def sieve(found: list[Diagnostic]) -> list[Diagnostic]:
            return [each for each in self._new_among(found) if each in group]

        results = fix_sources(self._engine, sources, sieve, self.failures.append, unsafe=True)
        is_whole = group == {each for result in results.values() for each in result.fixed}
        return [(sources[path], results[path].source) for path in paths] if is_whole else []

    def ignores(self) -> Iterator[tuple[Source, Fixed]]:
        """Yield each file before and after it is given ignore comments for its findings."""
        from rawguard.lint.engine.fixing import Fixed
        from rawguard.lint.fixes.ignoring import with_ignores

        new = self.new_findings()
        for path, source in self._sources_of(new).items():
            try:
                with as_file_error():
                    own = [each for each in new if each.place.path == path]
                    result = Fixed(*with_ignores(source, own, directives_of))
            except FileError as error:
                self.failures.append(Failure(path, str(error)))
            else:
                yield from [(source, result)] if result.fixed else []

    def _sources_of(self, diagnostics: Iterable[Diagnostic]) -> dict[str, Source]:
        """Return the files that hold these findings and may be changed, as only checked files may."""
        sources = {}
        for path in sorted({diagnostic.place.path for diagnostic in diagnostics} & self.paths):
            try:
                if self.piped is not None or self._engine.may_write(path):
                    sources[path] = load(path, self.piped)
            except FileError as error:
                self.failures.append(Failure(path, str(error)))
        return sources

    def write(self, changes: Iterable[tuple[Source, Fixed]]) -> int:
        """Write the changes and check again. Return how many findings they settled."""
        count = 0
        for before, after in changes:
            from rawguard.lint.engine.fixing import replace_file

            try:
                if self.piped is None:
                    replace_file(before, after.source)
                else:
                    self.piped = after.source.encoded()
                count += len(after.fixed)
            except FileError as error:
                self.failures.append(Failure(before.path, str(error)))
        if count:
            self._check()
        return count
