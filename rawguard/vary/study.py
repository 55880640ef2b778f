"""Choose the ways for one call, and try each. Those that may end the process's use of CUDA come last."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Generator, Iterator

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.views import library_of
from rawguard.vary import batches, errors, poison, ways
from rawguard.vary.call import Array, Call
from rawguard.vary.compare import Tolerance
from rawguard.vary.interception import TooLongError
from rawguard.vary.judge import Fault, Judge, UnsteadyError, Verdict, fault_of
from rawguard.vary.trial import Trial
from rawguard.vary.ways import Way

RULES = frozenset(
    [
        "default-stream",
        "index-overflow",
        "lost-write",
        "out-of-bounds",
        "overlapping-output",
        "unchecked-strides",
        "unwritten-memory",
        "wrong-device",
    ]
)
_MOST_ARRAYS = 24  # whose layouts are varied
_MOST_OPERATIONS = 500  # of a call that launches no kernel, such as a reference that loops over time


class PlainCallError(Exception):
    """The function fails on plain copies of its arguments. The cause is its error."""


class Study:
    """`avoids` holds the risks of ways that are not to be tried. `announce` is told of each trial first."""

    def __init__(
        self,
        call: Call,
        tolerance: Tolerance,
        *,
        is_strict: bool,
        rules: Collection[str] = RULES,
        avoids: Collection[str] = (),
        announce: Callable[[Way], object] = lambda _: None,
    ) -> None:
        self._call, self._rules, self._avoids = call, set(rules), sorted(avoids)
        if ways.LARGE in avoids:
            self._rules.discard("index-overflow")
        self._judge = Judge(call, tolerance, is_strict=is_strict, announce=announce)

    def verdicts(self) -> Iterator[Verdict]:
        """Raises PlainCallError, UnsteadyError, CudaLostError, or an error for unreadable results."""
        judge = self._judge
        plain = yield from self._start()
        base = plain.way
        reads_astray = False
        for verdict in poison.verdicts(judge, base, self._rules):
            if verdict.fault and verdict.fault.rule == "out-of-bounds":
                judge.writes_astray = True
                reads_astray = not verdict.fault.verb.startswith("writes")
            yield verdict
        arrays = self._arrays_to_lay_out(plain)
        if reads_astray:
            yield Verdict(
                Way("with other strides"), "skipped", "it reads outside its arrays whatever their strides"
            )
            arrays = []
        if len(arrays) > _MOST_ARRAYS:
            yield Verdict(
                Way("with other strides"), "skipped", f"only its first {_MOST_ARRAYS} arrays are tried"
            )
        arrays = arrays[:_MOST_ARRAYS] if self._rules & {"unchecked-strides", "lost-write"} else []
        faulty = set()
        for array in arrays:
            for verdict in self._until_a_fault(self._strides_for(base, array)):
                faulty.update([array] if verdict.fault else [])
                yield verdict
        for way in (*self._overlaps(plain), *ways.on_gpus(base, self._call.home)):
            if way.rule in self._rules:
                yield (verdict := judge.verdict(way))
                if verdict.fault:
                    self._rules.discard(way.rule)
        for risk in self._avoids:
            yield Verdict(Way(risk), "skipped", "an earlier call has failed so")
        if ways.RESIZED not in self._avoids:
            yield from batches.verdicts(judge, plain, self._rules)
        # Triton compiles for the alignment that it is given.
        is_all_triton = plain.seen.launches and all(launch.is_triton for launch in plain.seen.launches)
        if plain.runs_own_kernels and not is_all_triton and ways.ODD not in self._avoids:
            yield from self._until_a_fault(
                ways.at_an_odd_element(base, array) for array in arrays if array not in faulty
            )
        self._require_an_outcome(plain)

    @property
    def latest_way(self) -> Way:
        return self._judge.latest.way if self._judge.latest else Way("").plain()

    def crash(self, verb: str, words: str) -> Fault | None:
        """Return the fault of a trial that the process cannot survive, if the function is to blame."""
        trial = self._judge.latest
        if trial is None or not trial.way.rule or trial.seen.has_library_failed:
            return None
        return fault_of(trial, verb, words, is_backward=trial.seen.is_backward)

    def _start(self) -> Generator[Verdict, None, Trial]:
        """Return the plain trial, once it is known to work and to repeat."""
        judge, base = self._judge, Way("").plain()
        plain = judge.plain_for(base, None if judge.is_strict else _MOST_OPERATIONS)
        if plain.error and plain.seen.is_backward and not isinstance(plain.error, TooLongError):
            yield Verdict(Way("backward"), "skipped", errors.in_words(plain.error))
            self._call.gradients.clear()
            plain = judge.plain_for(Way("", backward=False))
        if plain.error:
            raise PlainCallError from plain.error
        for name, value in plain.unreadable.items() if judge.is_strict else ():
            raise InvalidTypeError(
                f"{name} is of type {type(value).__name__}, which cannot be read; return its arrays"
            )
        judge.repeat(plain)
        if not judge.is_strict:
            self._require_an_outcome(plain)
        if judge.unsteady:
            yield Verdict(Way("for some results"), "skipped", "they differ from call to call")
        return plain

    def _require_an_outcome(self, plain: Trial) -> None:
        outcome = self._judge.outcome_of(plain, plain)
        names = {
            name
            for name, each in outcome.items()
            if each is not None and not (library_of(each) != "other" and 0 in each.shape)
        }
        if not names:
            raise InvalidValueError(
                f"{self._call.title} returns nothing that can be compared, and writes no argument"
            )
        if names <= self._judge.unsteady:
            raise UnsteadyError(f"{min(names)} differs from call to call")

    def _arrays_to_lay_out(self, plain: Trial) -> list[Array]:
        """Return the arguments, the incoming gradients, and one of each set of like-named parameters."""
        call = self._call
        shared = {array for group in call.shared for array in group}
        arrays = [
            each
            for each in (*call.arrays, *call.gradients.values())
            if each.is_given and each.size and each not in shared
        ]
        if not self._judge.is_strict and not plain.runs_own_kernels:  # Only PyTorch can be reading those.
            arrays = [each for each in arrays if not each.is_pytorchs]
        parameters = {re.sub(r"\d+", "", each.name): each for each in reversed(arrays) if each.is_parameter}
        return [*(each for each in arrays if not each.is_parameter), *reversed(parameters.values())]

    def _strides_for(self, base: Way, array: Array) -> Iterator[Way]:
        if array.name in self._call.gradients and array.size > 1:
            yield ways.expanded(base, array)
        yield from ways.with_other_strides(base, array)

    def _overlaps(self, plain: Trial) -> Iterator[Way]:
        judge, shared = self._judge, {array for group in self._call.shared for array in group}
        arrays = [each for each in self._call.arrays if each.is_given and each not in shared]
        for output in arrays:
            if output.is_output:
                yield from ways.overlapping(output, [each for each in arrays if not each.is_output])
            elif not judge.is_strict and output in plain.written and judge.is_output(output, plain):
                # Nobody has named the outputs, so only an overlap that a caller might well make is tried.
                kind = (output.view.shape, output.view.dtype)
                alike = [
                    each
                    for each in arrays
                    if each not in plain.written and (each.view.shape, each.view.dtype) == kind
                ]
                yield from (
                    ways.overlapping(output, alike)
                    if alike and output.is_inexact and not output.needs_gradient
                    else ()
                )

    def _until_a_fault(self, some_ways: Iterator[Way]) -> Iterator[Verdict]:
        for way in some_ways:
            yield (verdict := self._judge.verdict(way))
            if verdict.fault:
                return
