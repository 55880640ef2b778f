"""One project's records, from the cache to the findings."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial, reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.source import read_bytes
from rawguard.lint import rules
from rawguard.lint.scan import Scanner, Task, digest_of, found_from, load, text_of
from rawguard.lint.sift import Sifter
from rawguard.lint.workspace.cache import Cache, stamp_of
from rawguard.lint.workspace.discovery import Failure
from rawguard.lint.workspace.project import Project, Projects
from rawguard.lint.workspace.record import Found, Record

if TYPE_CHECKING:
    from rawguard.lint.graph.program import Program
    from rawguard.lint.scan import Reader


class Outcome(NamedTuple):
    found: list[Found]
    failures: list[Failure]


class Checker:
    """`tasks` says which files to scan, `take` takes their records, and `finish` links and sifts."""

    def __init__(self, project: Project, projects: Projects, scanner: Scanner, *, use_cache: bool) -> None:
        self.root, self.checked, self._scanner = project.root, set(project.checked), scanner
        self._settings = settings = scanner.settings
        selections = set(map(settings.rules_for, project.checked))
        self._linked_rules = rules.crossing_files().intersection(frozenset().union(*selections))
        self._roles = reduce(or_, (rules.all_rules()[name].starts_from for name in self._linked_rules), 0)
        self._paths = projects.files_of(project) if self._linked_rules else sorted(project.checked)
        self._config_digest = cache(_digest)
        flags = settings.flags._replace(baseline=None, no_baseline=False, fail_on=None)
        self._cache = (
            Cache(self.root, f"{flags} {sorted(self._linked_rules)}")
            if use_cache and scanner.screens
            else None
        )
        self._records = self._cache.load() if self._cache else {}
        self._overlays: Mapping[str, bytes] = {}
        self._changed: list[tuple[str, Record | None]] = []
        self._is_cache_behind = False
        self.work = 0

    def tasks(self, overlays: Mapping[str, bytes]) -> list[Task]:
        """Return a task for each file that has no record, or may have changed since."""
        old, earlier, self._overlays = self._records, self._overlays, dict(overlays)
        if self._linked_rules and list(old) != self._paths:
            # Any import may now mean another file.
            self._records = {path: old.get(path) or Record() for path in self._paths}
            self._is_cache_behind = True
            for each in self._records.values():
                each.linked, each.needs = None, []
        tasks = []
        for path in self._paths:
            record, is_checked, raw = self._records.get(path), path in self.checked, overlays.get(path)
            is_full = (
                record
                and record.config == self._config_of(path)
                and (record.local is not None or not is_checked)
            )
            if raw is not None and raw == earlier.get(path):
                continue
            if raw is not None or not (
                record and is_full and record.stamp and record.stamp == stamp_of(path)
            ):
                known = record.digest if record and is_full and raw is None and not record.failure else ""
                tasks.append(Task(path, self.root, is_checked, self._roles, known, raw))
        self.work = len(tasks)
        return tasks

    def _config_of(self, path: str) -> str:
        try:
            config = self._settings.config_for(path)
            wrappers = repr(config.wrappers) if config.wrappers else ""
            return self._config_digest(
                self._settings.rules_for(path),
                config.guards,
                config.overlap_checks,
                wrappers,
                not config.baseline,
            )
        except UsageError:
            if path in self.checked:
                raise
            return ""

    def take(self, task: Task, record: Record) -> None:
        before = self._records.get(task.path)
        if before and task.digest and task.digest == record.digest:
            self._is_cache_behind |= before.stamp != record.stamp
            before.stamp = record.stamp
            return
        record.config, self._records[task.path] = self._config_of(task.path), record
        if before and task.raw is None and (before.digest, before.config) == (record.digest, record.config):
            # It was only surveyed before.
            record.answers, record.linked, record.needs = before.answers, before.linked, before.needs
        elif not (record.failure and before and not before.digest):
            self._changed.append((task.path, before))
        self._is_cache_behind |= not record.failure or bool(before and before.digest)

    def finish(self) -> Outcome:
        records = self._records
        self.__dict__.pop("_program", None)
        if self._linked_rules and (
            self._changed or any(r.linked is None and r.survey for r in records.values())
        ):
            from rawguard.lint.link import forget_dependents, link

            forget_dependents(self._program.facts, self._changed)
            link(self._program, self._linked_rules)
            self._is_cache_behind = True
        if self._cache and self._is_cache_behind:
            self._cache.save(records)
        self._changed, self._is_cache_behind = [], False
        sifter = Sifter(records, self.checked, self._settings)
        found = [*sifter.shown(), *sifter.unused_ignores(self._skipped_in, self._diagnoser)]
        return Outcome(found, [Failure(path, why) for path in self.checked if (why := records[path].failure)])

    @cached_property
    def _program(self) -> Program:
        from rawguard.lint.graph.facts import Facts
        from rawguard.lint.graph.program import Program

        return Program(self.root, Facts(self._records, self._reader))

    def _reader(self, path: str) -> Reader:
        raw = self._overlays.get(path)
        raw = read_bytes(path) if raw is None else raw
        if digest_of(raw) != self._records[path].digest:
            self._records[path].failure = "the file changed while it was being checked"
            raise FileError(self._records[path].failure)
        return self._scanner.reader_of(text_of(load(path, raw)))

    def _skipped_in(self, path: str) -> frozenset[str]:
        from rawguard.lint.rules.import_time_cuda.program import is_importable

        for_libraries = frozenset(
            name for name in self._linked_rules if rules.all_rules()[name].is_for_libraries
        )
        return frozenset() if not for_libraries or is_importable(path, self._program) else for_libraries

    def _diagnoser(self, path: str) -> Callable[..., Found]:
        return partial(found_from, checked=self._reader(path), root=self.root)


def _digest(selected: frozenset[str], *others: object) -> str:
    return f"{zlib.crc32(repr((sorted(selected), others)).encode(errors='replace')):x}"
