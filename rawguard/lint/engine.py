"""Checks files, project by project: from the cache where it can, and in several processes."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial, reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.source import read_bytes
from rawguard.lint import rules
from rawguard.lint.pool import CAN_FORK, in_parallel
from rawguard.lint.scan import Reader, Scanner, Task, digest_of, found_from, load, text_of
from rawguard.lint.sift import Sifter
from rawguard.lint.workspace.cache import Cache, stamp_of
from rawguard.lint.workspace.discovery import Failure
from rawguard.lint.workspace.project import Project, Projects
from rawguard.lint.workspace.record import Found, Record
from rawguard.lint.workspace.settings import Settings

if TYPE_CHECKING:
    from rawguard.lint.graph.program import Program

_BATCH = 64
_FILES_WORTH_A_PROCESS = 200


class Outcome(NamedTuple):
    found: list[Found]
    failures: list[Failure]


class Engine:
    def __init__(self, settings: Settings, jobs: int | None = None, *, use_cache: bool = True) -> None:
        self.settings = settings
        self._scanner = Scanner(settings)
        self._jobs = jobs
        self._use_cache = use_cache
        self._projects: list[_Checker] = []

    def open(self, named: list[str], files: list[str]) -> None:
        """Take the files to check, which the absolute paths in `named` led to."""
        projects = Projects(self.settings, named)
        self._projects = [
            _Checker(project, projects, self._scanner, use_cache=self._use_cache)
            for project in projects.holding(files)
        ]

    def may_write(self, path: str) -> bool:
        """Tell whether a checked file is no link out of its project, or into a folder that is excluded."""
        root = next(project.root for project in self._projects if path in project.checked)
        real, real_root = os.path.realpath(path), os.path.join(os.path.realpath(root), "")
        return real.startswith(real_root) and not self.settings.excludes(
            os.path.join(root, real[len(real_root) :])
        )

    def check(
        self, overlays: Mapping[str, bytes], on_progress: Callable[[int, int], None] | None = None
    ) -> Outcome:
        """Return the findings. `overlays` stand in for files on disk, and their findings have fixes."""
        tasks = [(project, task) for project in self._projects for task in project.tasks(overlays)]
        work = len(tasks) // _FILES_WORTH_A_PROCESS
        scanned = in_parallel(
            self._scanner.scan, [task for _, task in tasks], _BATCH, self._jobs, work, on_progress
        )
        for (project, task), record in zip(tasks, scanned, strict=True):
            project.take(task, record)
        # A worker's records stay with it, and overlays come in rounds that each need the last one's.
        projects = sorted(self._projects, key=lambda project: -project.work)
        work = sum(project.work >= _FILES_WORTH_A_PROCESS for project in projects)
        jobs = self._jobs if CAN_FORK and not overlays and work > 1 else 1
        outcomes = in_parallel(lambda index: projects[index].finish(), range(len(projects)), 1, jobs, work)
        return Outcome(
            [f for each in outcomes for f in each.found], [f for each in outcomes for f in each.failures]
        )


class _Checker:
    """One project's records, from the cache to the findings."""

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

            forget_dependents(records, self._changed)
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
