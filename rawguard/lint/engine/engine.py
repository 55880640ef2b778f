"""Checks files, project by project: from the cache where it can, and in several processes."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from rawguard.lint.engine.checker import Checker, Outcome
from rawguard.lint.engine.pool import in_parallel
from rawguard.lint.engine.projects import Projects
from rawguard.lint.engine.record import Record, Verdict
from rawguard.lint.engine.settings import Settings
from rawguard.lint.engine.workspace import Workspace
from rawguard.lint.graph.shelf import Shelf
from rawguard.lint.syntax.damage import MAX_NESTING

_FRAMES_PER_LEVEL = 10
# How many files a worker is handed at once, and how many are worth starting one.
_SURVEY_BATCH, _SURVEYS_PER_WORKER = 256, 400
_VERDICT_BATCH, _VERDICTS_PER_WORKER, _LEADS_PER_WORKER = 8, 40, 4


class Engine:
    def __init__(
        self,
        settings: Settings,
        jobs: int | None = None,
        *,
        use_cache: bool = True,
        shelf_for: Callable[[str], Shelf | None] = lambda root: None,
        unsaved: Mapping[str, bytes] | None = None,
    ) -> None:
        """An editor gives the last two: what its earlier checks have read of a project, and its own texts."""
        self.settings = settings
        self.unsaved = unsaved or {}
        self._jobs = jobs
        self._use_cache = use_cache
        self._shelf_for = shelf_for
        self._checkers: list[Checker] = []

    def open(self, named: list[str], files: list[str]) -> None:
        """Take the files to check, which the absolute paths in `named` led to."""
        projects = Projects(self.settings, named, files)
        with _without_collections():
            self._checkers = [
                Checker(
                    project, projects, self.settings, self._shelf_for(project.root), use_cache=self._use_cache
                )
                for project in projects.holding(files)
            ]

    def may_write(self, path: str) -> bool:
        """Tell whether a checked file is no link out of its project, or into a folder that is excluded."""
        root = next(checker.root for checker in self._checkers if path in checker.checked)
        real, real_root = os.path.realpath(path), os.path.join(os.path.realpath(root), "")
        return real.startswith(real_root) and not self.settings.excludes(
            os.path.join(root, real[len(real_root) :])
        )

    def check(
        self, overlays: Mapping[str, bytes], on_progress: Callable[[int, int], None] | None = None
    ) -> Outcome:
        """Return the findings. `overlays` stand in for files on disk, and their findings have fixes."""
        with _without_collections():
            return self._check({**self.unsaved, **overlays}, on_progress)

    def _check(
        self, overlays: Mapping[str, bytes], on_progress: Callable[[int, int], None] | None
    ) -> Outcome:
        _prepare_process()
        checkers, worker = self._checkers, _Worker([checker.workspace for checker in self._checkers])
        files = [
            (index, path) for index, checker in enumerate(checkers) for path in checker.to_survey(overlays)
        ]
        records = in_parallel(
            worker.survey, files, _SURVEY_BATCH, self._jobs, len(files) // _SURVEYS_PER_WORKER
        )
        for (index, path), record in zip(files, records, strict=True):
            checkers[index].take_record(path, record)

        starts = [
            (index, *start, each.is_on_demand)
            for index, each in enumerate(checkers)
            for start in each.to_judge()
        ]
        useful = len(starts) // _VERDICTS_PER_WORKER + sum(start[-1] for start in starts) // _LEADS_PER_WORKER
        verdicts = in_parallel(worker.judge, starts, _VERDICT_BATCH, self._jobs, useful, on_progress)
        for (index, path, *_), verdict in zip(starts, verdicts, strict=True):
            checkers[index].take_verdict(path, verdict)

        outcomes = [checker.finish() for checker in checkers]
        return Outcome(
            [found for outcome in outcomes for found in outcome.found],
            [gap for outcome in outcomes for gap in outcome.gaps],
            [failure for outcome in outcomes for failure in outcome.failures],
            [hint for outcome in outcomes for hint in outcome.hints],
        )


class _Worker:
    """Does the tasks of a worker process. A task names its project by an index."""

    def __init__(self, workspaces: list[Workspace]) -> None:
        self._workspaces = workspaces

    def survey(self, task: tuple[int, str]) -> Record:
        _prepare_process()
        return self._workspaces[task[0]].survey(task[1])

    def judge(self, task: tuple[int, str, list[str], bool]) -> Verdict:
        index, path, names, with_leads = task
        _prepare_process()
        return self._workspaces[index].judge.verdict(path, names, with_leads=with_leads)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Turn off the garbage collector, which would spend a quarter of the time on long-lived terms."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # With the next line, this makes old objects of them all.
        gc.unfreeze()
        if was_collecting:
            gc.enable()


@cache
def _prepare_process() -> None:
    atexit.register(gc.freeze)  # Python would collect every term as it exits.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MAX_NESTING))
