"""One project's records: which files must be surveyed and judged anew, and what the user sees of the rest."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from rawguard.findings.errors import FileError
from rawguard.findings.source import language_of
from rawguard.lint.catalog import listings
from rawguard.lint.engine import pool
from rawguard.lint.engine.cache import Cache, stamp_of
from rawguard.lint.engine.discovery import Failure
from rawguard.lint.engine.projects import Project, Projects
from rawguard.lint.engine.record import Found, Record, Verdict
from rawguard.lint.engine.settings import Settings
from rawguard.lint.engine.sift import Sifter
from rawguard.lint.engine.sources import load
from rawguard.lint.engine.workspace import Workspace
from rawguard.lint.finding import Gap
from rawguard.lint.graph.notes import ANY_CHANGE, DEFINES, LAYOUT, MENTIONS
from rawguard.lint.graph.screens import is_met
from rawguard.lint.graph.shelf import Shelf
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import as_text

# Up to this many named files are checked on demand. For more, it is faster to read and cache the project.
_MOST_ON_DEMAND = 64
_WORTH_PREPARING = 1000  # files to judge, for which several workers come and go
# In a project with no sign of these, no rule that crosses files has anything to find.
_USES_GPUS = Role.GPUS | Role.LAUNCH | Role.NEEDS_CONTEXT | Role.READS | Role.CREATES | Role.DEFAULT_STREAM


class Outcome(NamedTuple):
    found: list[Found]
    gaps: list[Gap]
    failures: list[Failure]
    hints: list[Found]  # those that are not shown


class Checker:
    """Checks one project. `to_survey` and then `to_judge` list work for the workers, and `finish` sifts."""

    def __init__(
        self, project: Project, projects: Projects, settings: Settings, kept: Shelf | None, *, use_cache: bool
    ) -> None:
        self.root, self.checked, self._settings = project.root, set(project.checked), settings
        selected = frozenset().union(*set(map(settings.rules_for, project.checked)))
        self._crossing = frozenset(name for name in selected if listings()[name].crosses_files)
        self.is_on_demand = not project.is_whole and len(self.checked) <= _MOST_ON_DEMAND
        paths = projects.files_of(project) if self._crossing else sorted(self.checked)
        self.workspace = Workspace(self.root, paths, settings, selected, kept if self._crossing else None)
        self._list_files = partial(projects.files_of, project)
        self._starts = sorted(self.checked) if self.is_on_demand else paths
        self._cache = None
        if use_cache and self.workspace.use_screens and not self.is_on_demand:
            flags = settings.flags._replace(baseline=None, no_baseline=False, fail_on=None)
            self._cache = Cache(self.root, f"{flags} {sorted(selected)}")
            self.workspace.records = self._cache.load()
        self._records = self.workspace.records
        self._changed: set[str] = set()
        self._rules_of: dict[str, int] = {}  # for each file that is being judged
        self._has_new_layout = self._is_cache_behind = False

    # Surveying

    def to_survey(self, overlays: Mapping[str, bytes]) -> list[str]:
        """Return the files that have no record, or may have changed since."""
        records, earlier = self._records, self.workspace.overlays
        self.workspace.begin(overlays)
        if self._crossing and not self.is_on_demand and records.keys() != set(self._starts):
            self._has_new_layout = self._is_cache_behind = True
            self._changed = records.keys() - set(self._starts)
            for path in self._changed:
                del records[path]
        return [
            path
            for path in self._starts
            if overlays.get(path) != earlier.get(path) or (path not in overlays and not self._is_fresh(path))
        ]

    def _is_fresh(self, path: str) -> bool:
        record = self._records.get(path)
        return bool(
            record
            and record.stamp
            and record.stamp == stamp_of(path)
            and record.config == self._config_of(path)
        )

    def _config_of(self, path: str) -> str:
        config = self.workspace.config_for(path)
        return _digest(config.guards, config.overlap_checks, config.wrappers, not config.baseline)

    def take_record(self, path: str, record: Record) -> None:
        before, record.config = self._records.get(path), self._config_of(path)
        # The cache holds no fix, and an overlay's findings must have theirs.
        is_same = before and (before.digest, before.config) == (record.digest, record.config)
        if before and is_same and path not in self.workspace.overlays:
            record.verdict = before.verdict
            self._is_cache_behind |= before.stamp != record.stamp
        else:
            self._changed.add(path)
            self._is_cache_behind = True
        self._records[path] = record

    # Judging

    def to_judge(self) -> list[tuple[str, list[str]]]:
        """Return the files that have no verdict which still holds, each with the rules to start there."""
        crossing = self._crossing if self._crossing and self._uses_gpus() else frozenset()
        outdated, tasks = self._outdated_notes(), []
        for path in self._starts:
            record = self._records[path]
            selected = self._settings.rules_for(path) if path in self.checked else frozenset()
            roles = record.roles if self.workspace.use_screens else -1
            names, digest = _rules_met(selected, crossing, roles, self.is_on_demand)
            if verdict := record.verdict:
                is_outdated = self.is_on_demand or (
                    outdated and not outdated.isdisjoint(verdict.notes.split("\0"))
                )
                record.verdict = None if is_outdated or verdict.rules != digest else verdict
            if names and not record.verdict and not record.failure:
                tasks.append((path, names))
                self._rules_of[path] = digest
        self._changed, self._has_new_layout = set(), False
        if pool.CAN_FORK and len(tasks) > _WORTH_PREPARING:
            self.workspace.judge.prepare({name for _, names in tasks for name in names})
        return tasks

    def _uses_gpus(self) -> bool:
        paths = chain(self._records, self.workspace.paths)  # Those that are surveyed cost nothing.
        return not self.workspace.use_screens or any(self.workspace.roles_in(p) & _USES_GPUS for p in paths)

    def _outdated_notes(self) -> set[str]:
        """Return the notes that the changes since the last check bear on."""
        notes = {path.removeprefix(self.root) for path in self._changed}
        if not notes or not self._crossing or not any(record.verdict for record in self._records.values()):
            return notes
        notes |= {ANY_CHANGE, LAYOUT} if self._has_new_layout else {ANY_CHANGE}
        for path in self._changed & self._records.keys():
            notes.update(MENTIONS + word for word in as_text(self._records[path].words).split())
            if language_of(path) == "cpp" and not self._records[path].failure:
                notes.update(DEFINES + word for word in self._defined_in(path))
        return notes

    def _defined_in(self, path: str) -> list[str]:
        from rawguard.lint.graph.files import names_defined

        try:
            return list(map(as_text, names_defined(load(path, self.workspace.overlays.get(path)))))
        except FileError:
            return []

    def take_verdict(self, path: str, verdict: Verdict) -> None:
        self._records[path].verdict = verdict._replace(rules=self._rules_of[path])
        self._is_cache_behind = True

    # Sifting

    def finish(self) -> Outcome:
        if self._cache and self._is_cache_behind and not self.workspace.overlays:
            self._cache.save(self._records)
            self._is_cache_behind = False
        records = {path: self._records[path] for path in self._starts}
        verdicts = [record.verdict for record in records.values() if record.verdict]
        causes = {
            path: record.failure or (record.verdict and record.verdict.failure)
            for path, record in records.items()
        }
        failures = [Failure(path, cause) for path, cause in causes.items() if cause]
        sifter = Sifter(
            [each for verdict in verdicts for each in verdict.found], self.checked, self.workspace
        )
        found, hints = sifter.sifted(self._has_wrappers)
        found += sifter.unused_ignores({failure.path for failure in failures})
        gaps = {gap for verdict in verdicts for gap in verdict.gaps}
        # A gap in a file that is not checked counts only if the whole file could not be read.
        gaps = {
            gap
            for gap in gaps
            if not gap.line or (gap.path in self.checked and gap._replace(is_closed=True) not in gaps)
        }
        gaps.update(Gap(path, 0, cause, is_large=True) for path, cause in failures)
        own_failures = [failure for failure in failures if failure.path in self.checked]
        return Outcome(found, sorted(gaps), own_failures, hints)

    def _has_wrappers(self) -> bool:
        """Tell whether any file of the project calls c10's or rawguard's wrappers."""
        paths = self.workspace.paths if self._crossing else self._list_files()
        return any(map(self.workspace.calls_wrappers, paths))


@cache
def _rules_met(
    selected: frozenset[str], crossing: frozenset[str], roles: int, is_on_demand: bool
) -> tuple[list[str], int]:
    """Return the rules to start in a file with these signs, and a digest of them.

    Those that cross files are the project's. On demand they all start, as any file may lie on a
    finding's way.
    """
    names = [
        each.name
        for each in listings().values()
        if each.name in (crossing if each.crosses_files else selected)
        and (is_met(each.needs, roles) or (is_on_demand and each.crosses_files))
    ]
    return names, zlib.crc32(" ".join(names).encode())


@cache
def _digest(*settings: object) -> str:
    return f"{zlib.crc32(repr(settings).encode(errors='replace')):x}"
