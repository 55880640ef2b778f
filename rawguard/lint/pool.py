"""Maps a function over many items, in several processes when that is faster than one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

from rawguard.findings.errors import UsageError

CAN_FORK = sys.platform == "linux"  # Elsewhere the function is pickled.
# Past this, listing the files and starting the workers outweigh what more of them save.
_MAX_DEFAULT_JOBS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    batch_size: int,
    jobs: int | None,
    useful_jobs: int,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """Return the function's result for each item. `useful_jobs` bounds the default number of processes."""
    batches = list(enumerate(items[start : start + batch_size] for start in range(0, len(items), batch_size)))
    jobs = min(jobs or min(_processors(), _MAX_DEFAULT_JOBS, useful_jobs), len(batches))
    here = ((number, list(map(function, batch))) for number, batch in batches)
    done: dict[int, list[Result]] = {}
    with closing(_in_workers(function, batches, jobs) if jobs > 1 else here) as results:
        for number, result in results:
            done[number] = result
            if on_progress:
                on_progress(min(len(done) * batch_size, len(items)), len(items))
    return [result for number in sorted(done) for result in done[number]]


def _in_workers(
    function: Callable[[Item], Result], batches: list[tuple[int, Sequence[Item]]], jobs: int
) -> Generator[tuple[int, list[Result]], None, None]:
    """Each worker has a pipe of its own. The standard pools share one, and hang if Ctrl-C ends its writer."""
    import multiprocessing.connection

    context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    waiting, workers = batches[::-1], []
    busy: list[Any] = []
    try:
        for _ in range(jobs):
            ours, theirs = context.Pipe()
            workers.append(context.Process(target=_work, args=(function, theirs, ours), daemon=True))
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


def _work(function: Callable[[Any], Any], pipe: Any, parents_end: Any) -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    parents_end.close()  # so that the pipe breaks if the parent is killed
    with suppress(EOFError, ConnectionError):
        while True:
            number, batch = pipe.recv()
            try:
                pipe.send((number, list(map(function, batch))))
            except UsageError as error:
                pipe.send(error)


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
