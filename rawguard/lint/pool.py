"""Checks many files, in several processes when that is faster than one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError, UsageError
from rawguard.lint.engine import Engine, load
from rawguard.lint.workspace.discovery import Failure
from rawguard.lint.workspace.settings import Flags, Settings

# Neighbours in a batch share a project, and with it the work of rules that cross files.
_BATCH = 64
_FILES_WORTH_A_PROCESS = 200
# Past this, listing the files and starting the workers outweigh what more of them save.
_MAX_DEFAULT_JOBS = 16


class Outcome(NamedTuple):
    path: str
    diagnostics: list[Diagnostic]
    failure: Failure | None = None


def check_files(
    engine: Engine, paths: list[str], jobs: int | None, on_progress: Callable[[int, int], None]
) -> list[Outcome]:
    """An outcome for each file that has findings or could not be checked."""
    batches = [paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH)]
    if jobs is None:
        jobs = min(_processors(), _MAX_DEFAULT_JOBS, len(paths) // _FILES_WORTH_A_PROCESS)
    jobs = min(jobs, len(batches))
    results = _in_workers(engine, batches, jobs) if jobs > 1 else (_check_batch(engine, b) for b in batches)
    outcomes = []
    with closing(results):
        for number, result in enumerate(results, 1):
            outcomes += result
            on_progress(min(number * _BATCH, len(paths)), len(paths))
    return outcomes


def _check_batch(engine: Engine, paths: list[str]) -> list[Outcome]:
    outcomes = []
    for path in paths:
        try:
            if findings := engine.check(load(path)).findings:
                outcomes.append(Outcome(path, [diagnostic for _, diagnostic in findings]))
        except FileError as error:
            outcomes.append(Outcome(path, [], Failure(path, str(error))))
    return outcomes


def _in_workers(engine: Engine, batches: list[list[str]], jobs: int) -> Generator[list[Outcome], None, None]:
    """Each worker has a pipe of its own. The standard pools share one, and hang if Ctrl-C ends its writer."""
    import multiprocessing.connection

    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    waiting, workers = batches[::-1], []
    busy: list[Any] = []
    try:
        for _ in range(jobs):
            ours, theirs = context.Pipe()
            workers.append(
                context.Process(target=_work, args=(engine.settings.flags, theirs, ours), daemon=True)
            )
            workers[-1].start()
            theirs.close()
            ours.send(waiting.pop())
            busy.append(ours)
        while busy:
            pipe: Any = multiprocessing.connection.wait(busy)[0]
            result = pipe.recv()
            if isinstance(result, UsageError):
                raise result
            busy.remove(pipe)
            if waiting:
                pipe.send(waiting.pop())
                busy.append(pipe)
            yield result
    except (EOFError, ConnectionError) as error:
        raise UsageError("a worker process died, perhaps for lack of memory; try --jobs 1") from error
    finally:
        for worker in filter(lambda worker: worker.is_alive(), workers):
            worker.terminate()
            worker.join()


def _work(flags: Flags, pipe: Any, parents_end: Any) -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    parents_end.close()  # so that the pipe breaks if the parent is killed
    engine = Engine(Settings(flags))
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                pipe.send(_check_batch(engine, pipe.recv()))
            except UsageError as error:
                pipe.send(error)


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
