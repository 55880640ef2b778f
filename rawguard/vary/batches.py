"""The ways that resize a call's batch: to an awkward length, and past 2**31 elements.

Nothing says which axis is a batch. It is taken to be the first, where doubling that merely repeats a result.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.views import library_of
from rawguard.vary import compare, libraries, poison
from rawguard.vary.judge import Judge
from rawguard.vary.memory import PAST_32_BITS
from rawguard.vary.trial import Trial
from rawguard.vary.verdicts import Verdict, Wrong, change_in, faulty, skipped, stray_write_in
from rawguard.vary.ways import LARGE, RESIZED, Batch, Fill

_MOST_CANDIDATES = 2
_SHARE_OF_FREE_MEMORY = 0.8  # Other processes' tests need the rest.
_CURE = (
    "Compute offsets in 64 bits, as with `tl.program_id(0).to(tl.int64)` or `int64_t`, or refuse such a size."
)


class _Doubled(NamedTuple):
    trial: Trial
    batch: Batch
    repeating: dict[str, bool]  # each result that repeats, and whether it is divided by the batch's length


def verdicts(judge: Judge, plain: Trial, rules: set[str]) -> Iterator[Verdict]:
    wants_large = "index-overflow" in rules
    if rules.isdisjoint({"out-of-bounds", "unwritten-memory"}) and not (
        wants_large and judge.call.home is not None
    ):
        return
    with DeviceGuard(judge.call.home):
        doubled = next(filter(None, (_doubled(judge, plain, batch) for batch in _candidates(judge))), None)
    if doubled is None:
        yield skipped(RESIZED, "doubling the first axis does not repeat a result")
        return
    # One row short of the double, since an array that only seems to be part of the batch must not shrink.
    rows = max(doubled.batch.rows - 1, 3)
    odd = replace(plain.way, name=f"on a batch of {rows:,} rows", batch=doubled.batch._replace(rows=rows))
    yield from poison.verdicts(judge, odd, rules)
    if wants_large:
        yield _large(judge, plain, doubled)


def _candidates(judge: Judge) -> list[Batch]:
    call = judge.call
    arrays = [
        each
        for each in call.arrays
        if each.is_given and not each.is_parameter and each.size and each.view.shape
    ]
    lengths = [] if call.shared else list(dict.fromkeys(each.view.shape[0] for each in arrays))
    return [
        Batch(tuple(each for each in arrays if each.view.shape[0] == length), length, 2 * length)
        for length in lengths[:_MOST_CANDIDATES]
    ]


def _doubled(judge: Judge, plain: Trial, batch: Batch) -> _Doubled | None:
    trial = judge.attempt(replace(plain.way, name="on a doubled batch", batch=batch))
    if trial.error or (trial.stray_write and not judge.writes_astray):
        return None
    repeating, twice = {}, judge.outcome_of(trial, trial)
    for name, once in judge.outcome_of(plain, plain).items():
        halves = _halves(twice.get(name), once)
        if not halves or name in judge.unsteady or not libraries.widened(once).any():
            continue
        for factor in (1,) if libraries.is_exact_array(once) else (1, 2):
            if not any(_wrong(judge, plain, name, once, _times(half, factor)) for half in halves):
                repeating[name] = factor > 1
                break
        if name in plain.results.keys() - plain.gradients - repeating.keys():
            return None  # Some other argument, such as a table of offsets, still describes the old batch.
    # A gradient alone proves too little, since that of a sum repeats whatever the forward pass has read.
    forward = twice.keys() - plain.gradients
    is_reduced = all(library_of(twice[name]) == "other" or not twice[name].shape for name in forward)
    is_independent = repeating.keys() & forward or (repeating and is_reduced)
    return _Doubled(trial, batch, repeating) if is_independent else None


def _large(judge: Judge, plain: Trial, doubled: _Doubled) -> Verdict:
    way = replace(plain.way, name=LARGE, rule="index-overflow", cure=_CURE, margins=Fill.NUMBER)
    device, batch = judge.call.home, doubled.batch
    if device is None:
        return Verdict(way, "skipped", "no argument is on a GPU")
    if not plain.runs_own_kernels:
        return Verdict(way, "skipped", "only PyTorch's own kernels run")
    if doubled.trial.seen.operations > plain.seen.operations * 1.4:
        return Verdict(way, "skipped", "it loops over the batch on the host")
    outcome = judge.outcome_of(plain, plain)
    largest = max(
        [*(each.size for each in batch.arrays), *(prod(outcome[name].shape) for name in doubled.repeating)]
    )
    rows = batch.length * (PAST_32_BITS // largest + 2)
    with DeviceGuard(device), _alone_on_the_gpu():
        for backward in dict.fromkeys([plain.way.backward and bool(plain.gradients), False]):
            libraries.release_cached_memory()
            room = int(libraries.free_memory() * _SHARE_OF_FREE_MEMORY)
            trial = judge.attempt(replace(way, batch=batch._replace(rows=rows, room=room), backward=backward))
            verdict = _verdict_on_large(judge, plain, doubled, trial)
            trial.error = None  # Its traceback holds the memory.
            if verdict.kind in ("passed", "fault"):
                break
        libraries.release_cached_memory()
    return verdict


def _verdict_on_large(judge: Judge, plain: Trial, doubled: _Doubled, trial: Trial) -> Verdict:
    if trial.error:
        return judge.verdict_on_error(trial, trial.error)
    expected, found = judge.outcome_of(plain, plain), judge.outcome_of(trial, trial)
    times = trial.way.batch.rows // doubled.batch.length if trial.way.batch else 1
    compared = False
    for name, is_divided in doubled.repeating.items():
        if not (halves := _halves(found.get(name), expected[name])):
            continue
        compared = True
        first, last = (_times(half, times if is_divided else 1) for half in halves)
        # Sums over so many rows lose bits, so the first repeat is the standard, unless it is blank.
        is_blank = not is_divided and not libraries.widened(first).any()
        if wrong := _wrong(judge, plain, name, expected[name] if is_blank else first, last):
            words = f"in the last repeat of the batch, {wrong.difference.words}"
            return faulty(change_in(trial, name, words))
    if not judge.writes_astray and (fault := stray_write_in(trial)):
        return faulty(fault)
    return (
        Verdict(trial.way, "passed")
        if compared
        else Verdict(trial.way, "skipped", "no result could be compared")
    )


def _halves(twice: Any, once: Any) -> list[Any]:
    """Return the halves of an array, if each has the shape of `once`."""
    if "other" in (library_of(twice), library_of(once)) or not once.shape:
        return []
    is_double = tuple(twice.shape) == (2 * len(once), *once.shape[1:])
    return [twice[: len(once)], twice[len(once) :]] if is_double else []


def _times(array: Any, factor: int) -> Any:
    return array if factor == 1 else libraries.cast(libraries.widened(array) * factor, array.dtype)


def _wrong(judge: Judge, plain: Trial, name: str, expected: Any, found: Any) -> Wrong | None:
    difference = compare.difference(name, expected, found, judge.tolerance)
    wrong = difference and Wrong(name, difference, expected, found)
    return None if wrong is None or judge.is_noise(plain, wrong) else wrong


@contextlib.contextmanager
def _alone_on_the_gpu() -> Iterator[None]:
    """Wait until no other process of this user has a large batch."""
    import fcntl
    import tempfile

    path = os.path.join(tempfile.gettempdir(), f"rawguard-large-batch-{os.geteuid()}")
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
