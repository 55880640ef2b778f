"""The ways that put other values around the arrays, and in fresh memory."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from rawguard.vary import compare, libraries, ways
from rawguard.vary.judge import Judge
from rawguard.vary.verdicts import Fault, Verdict, Wrong
from rawguard.vary.ways import Way


def verdicts(judge: Judge, base: Way, rules: set[str]) -> Iterator[Verdict]:
    """Yield the verdicts of the ways that these rules need. A rule whose fault is found leaves `rules`."""
    for way in ways.poisoning(base):
        if way.rule in rules:
            verdict = judge.verdict(way, functools.partial(_weighed, judge))
            if verdict.fault:
                rules.discard(way.rule)
            yield verdict


def _weighed(judge: Judge, fault: Fault, wrong: Wrong) -> Fault:
    if fault.rule == "out-of-bounds":
        return fault._replace(verb="reads outside an array")
    is_blank = _is_never_written(wrong)
    is_spare = not wrong.name.endswith(".grad") and (is_blank or _is_a_tail(wrong))
    return fault._replace(
        verb="returns unwritten memory" if is_blank else "reads unwritten memory",
        is_sure=not (is_spare and _may_be_padding(judge, fault.way, wrong)),
    )


def _is_a_tail(wrong: Wrong) -> bool:
    """Tell whether a result starts right and ends wrong, as a buffer does that is filled to some count."""
    if wrong.difference.wrong is None or not wrong.expected.shape:
        return False
    rows = wrong.difference.wrong.reshape(len(wrong.expected), -1)
    return bool(rows[-1].any() and not rows[0].any())


def _is_never_written(wrong: Wrong) -> bool:
    """Tell whether the wrong elements hold the fill alone, and nothing that was computed from the inputs.

    A few may hold other values, since rows that threads append come in another order each time.
    """
    mask = wrong.difference.wrong
    if mask is None:
        return False
    expected, found = (libraries.widened(each.reshape(-1))[mask] for each in (wrong.expected, wrong.found))
    is_blank = (expected == 0) & ((found == found[-1]) | (found != found))
    return int((~is_blank).sum()) <= compare.STEADY * len(found)


def _may_be_padding(judge: Judge, way: Way, wrong: Wrong) -> bool:
    """Tell whether the caller has some way to know that a part of a result means nothing."""
    call, shape = judge.call, tuple(wrong.expected.shape)
    sizes = {1, *(size for array in call.arrays for size in (*array.view.shape, array.size))}
    if not way.batch and not sizes.issuperset(shape):  # It was rounded up, or is a capacity.
        return True
    results = [each for name, each in judge.plain_for(way).results.items() if name != wrong.name]
    if any(type(each) is int for each in results):
        return True
    others = [
        *(array.values for array in call.arrays if array.view.shape != shape or array.view.dtype == "bool"),
        *results,
    ]
    if any(map(libraries.is_exact_array, others)):
        return True  # Those may be lengths, offsets or a mask.
    is_written, library = ~wrong.difference.wrong.reshape(shape), libraries.module_of(wrong.expected)
    lengths = {int(is_written.sum())}
    for axis, size in enumerate(shape):
        lengths.add(int(library.moveaxis(is_written, axis, 0).reshape(size, -1).any(1).sum()))
    return not (lengths - set(shape)).isdisjoint(each for each in call.scalars.values() if type(each) is int)
