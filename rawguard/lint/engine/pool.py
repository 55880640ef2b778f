"""Maps a function over many items, in several processes when that is faster than one."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

from rawguard.findings.errors import UsageError

CAN_FORK = sys.platform == "linux"  # Elsewhere the function is pickled.
# Past this, listing the files and starting the workers outweigh what more of them save.
_MAX_DEFAULT_JOBS = 16
# A worker that has made this many objects, about 250 MiB of them, gives way to a new one. Ending a process
# frees them at once, where collecting them takes nearly as long as making them did.
_MOST_OBJECTS = 2_200_000

Item = TypeVar("Item")
Result = TypeVar("Result")
Batch = tuple[int, Sequence[Item]]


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
    is_small = jobs <= 1 and useful_jobs <= 1  # Even one worker serves to bound the memory of a long task.
    here = ((number, list(map(function, batch))) for number, batch in batches)
    done: dict[int, list[Result]] = {}
    with closing(here if is_small else _in_workers(function, batches, jobs)) as results:
        for number, result in results:
            done[number] = result
            if on_progress:
                on_progress(min(len(done) * batch_size, len(items)), len(items))
    return [result for number in sorted(done) for result in done[number]]


def _in_workers(
    function: Callable[[Item], Result], batches: list[Batch[Item]], jobs: int
) -> Generator[tuple[int, list[Result]], None, None]:
    """Each worker has a pipe of its own. The standard pools share one, and hang if Ctrl-C ends its writer."""
    import multiprocessing.connection

    context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    workers: list[Any] = []
    queues: dict[Any, list[Batch[Item]]] = {}  # by the pipe of each busy worker

    def hand_over(queue: list[Batch[Item]], pipe: Any = None) -> None:
        if pipe is None:
            pipe, theirs = context.Pipe()
            workers.append(context.Process(target=_work, args=(function, theirs, pipe), daemon=True))
            workers[-1].start()
            theirs.close()
        pipe.send(queue[0])
        queues[pipe] = queue[1:]

    try:
        for job in range(jobs):
            hand_over(batches[len(batches) * job // jobs : len(batches) * (job + 1) // jobs])
        while queues:
            pipe: Any = multiprocessing.connection.wait(queues)[0]
            answer, queue = pipe.recv(), queues.pop(pipe)
            if isinstance(answer, UsageError):
                raise answer
            number, results, is_spent = answer
            if not queue and queues:
                # Neighbouring files share what they read, so an idle worker takes the far half of a queue.
                longest = max(queues.values(), key=len)
                queue, longest[len(longest) // 2 :] = longest[len(longest) // 2 :], []
            if queue:
                hand_over(queue, None if is_spent else pipe)
            yield number, results
    except (EOFError, ConnectionError) as error:
        raise UsageError("a worker process died, perhaps for lack of memory; try --jobs 1") from error
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(function: Callable[[Any], Any], pipe: Any, parents_end: Any) -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    parents_end.close()  # so that the pipe breaks if the parent is killed
    gc.disable()
    limit, is_spent = sys.getallocatedblocks() + _MOST_OBJECTS, False
    with suppress(EOFError, ConnectionError):
        while not is_spent:
            number, batch = pipe.recv()
            try:
                results = list(map(function, batch))
                is_spent = sys.getallocatedblocks() > limit
                pipe.send((number, results, is_spent))
            except UsageError as error:
                pipe.send(error)


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
