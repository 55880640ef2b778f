"""Checks many files, in several processes when that is faster than one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple

from rawguard.lint.diagnostics import Diagnostic
from rawguard.lint.discovery import Failure
from rawguard.lint.engine import Engine, load
from rawguard.lint.errors import FileError, UsageError
from rawguard.lint.settings import Flags, Settings

# Neighbours in a batch share a project, and with it the work of rules that cross files.
_BATCH = 64
_FILES_WORTH_A_PROCESS = 200
# Past this, listing the files and starting the workers outweigh what more of them save.
_MAX_DEFAULT_JOBS = 16

_worker_engine: Engine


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
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (engine.settings.flags,))
    try:
        # Not `map`: it cancels its futures on Ctrl-C, and Python 3.11 then prints an error for each.
        futures = [pool.submit(_check_in_worker, batch) for batch in batches]
        yield from (future.result() for future in futures)
    except BaseException as error:
        for worker in multiprocessing.active_children():
            worker.terminate()
        if isinstance(error, BrokenProcessPool):
            raise UsageError("a worker process died, perhaps for lack of memory; try --jobs 1") from error
        raise
    finally:
        pool.shutdown()


def _start_worker(flags: Flags) -> None:
    import multiprocessing
    import signal
    import threading

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _worker_engine
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=end_with_parent, daemon=True).start()
    _worker_engine = Engine(Settings(flags))


def _check_in_worker(paths: list[str]) -> list[Outcome]:
    return _check_batch(_worker_engine, paths)


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
