"""Checks files, project by project: from the cache where it can, and in several processes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from rawguard.lint.checker import Checker, Outcome
from rawguard.lint.pool import CAN_FORK, in_parallel
from rawguard.lint.scan import Scanner
from rawguard.lint.workspace.project import Projects
from rawguard.lint.workspace.settings import Settings

_BATCH = 64
_FILES_WORTH_A_PROCESS = 200


class Engine:
    def __init__(self, settings: Settings, jobs: int | None = None, *, use_cache: bool = True) -> None:
        self.settings = settings
        self._scanner = Scanner(settings)
        self._jobs = jobs
        self._use_cache = use_cache
        self._projects: list[Checker] = []

    def open(self, named: list[str], files: list[str]) -> None:
        """Take the files to check, which the absolute paths in `named` led to."""
        projects = Projects(self.settings, named)
        self._projects = [
            Checker(project, projects, self._scanner, use_cache=self._use_cache)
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
