"""Choose the ways for one call, and try each. Those that may end the process's use of CUDA come last."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import replace

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.views import library_of
from rawguard.vary import allowances, batches, errors, poison, ways
from rawguard.vary.call import Array, Call
from rawguard.vary.compare import Tolerance
from rawguard.vary.interception import TooLongError
from rawguard.vary.judge import Judge, UnsteadyError
from rawguard.vary.trial import Trial
from rawguard.vary.verdicts import Fault, Verdict, crash_in, skipped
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
        base, arrays = plain.way, self._arrays_to_lay_out(plain)
        for verdict in poison.verdicts(judge, base, self._rules):
            yield verdict
            if verdict.fault and verdict.fault.rule == "out-of-bounds":
                judge.writes_astray = True
                if not verdict.fault.verb.startswith("writes"):
                    yield skipped("with other strides", "it reads outside its arrays whatever their strides")
                    arrays = []
        if len(arrays) > _MOST_ARRAYS:
            yield skipped("with other strides", f"only its first {_MOST_ARRAYS} arrays are tried")
        sound = []
        for array in arrays[:_MOST_ARRAYS]:
            if (yield from self._all_pass(self._strides_for(base, array))):
                sound.append(array)
        for way in (*self._overlaps(plain), *self._on_gpus(base)):
            if way.rule in self._rules and not (yield from self._all_pass([way])):
                self._rules.discard(way.rule)
        yield from (skipped(risk, "an earlier call has failed so") for risk in self._avoids)
        if ways.RESIZED not in self._avoids:
            yield from batches.verdicts(judge, plain, self._rules)
        # Triton compiles for the alignment that it is given.
        is_all_triton = plain.seen.launches and all(launch.is_triton for launch in plain.seen.launches)
        if plain.runs_own_kernels and not is_all_triton and ways.ODD not in self._avoids:
            yield from self._all_pass(ways.at_an_odd_element(base, array) for array in sound)
        self._require_an_outcome(plain)

    @property
    def latest_way(self) -> Way:
        return self._judge.latest.way if self._judge.latest else Way("").plain()

    def crash(self, verb: str, words: str) -> Fault | None:
        """Return the fault of a trial that the process cannot survive, if the function is to blame."""
        trial = self._judge.latest
        if trial is None or not trial.way.rule or trial.seen.has_library_failed:
            return None
        return crash_in(trial, verb, words)

    def _start(self) -> Generator[Verdict, None, Trial]:
        """Return the plain trial, once it is known to work and to repeat."""
        judge, base = self._judge, Way("").plain()
        plain = judge.plain_for(base, None if judge.is_strict else _MOST_OPERATIONS)
        if plain.error and plain.seen.is_backward and not isinstance(plain.error, TooLongError):
            yield skipped("backward", errors.in_words(plain.error))
            self._call.gradients.clear()
            plain = judge.plain_for(Way("", backward=False))
        if plain.error:
            raise PlainCallError from plain.error
        if judge.is_strict and plain.unreadable:
            name, value = plain.unreadable.popitem()
            kind = type(value).__name__
            raise InvalidTypeError(f"{name} is of type {kind}, which cannot be read; return its arrays")
        judge.repeat(plain)
        if not judge.is_strict:
            self._require_an_outcome(plain)
        if judge.unsteady:
            yield skipped("for some results", "they differ from call to call")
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
        if self._rules.isdisjoint({"unchecked-strides", "lost-write"}):
            return []
        arrays = [each for each in (*self._call.movable, *self._call.gradients.values()) if each.size]
        if not self._judge.is_strict and not plain.runs_own_kernels:
            # Only PyTorch's own kernels read these, and a project cannot mend those.
            arrays = [each for each in arrays if not each.is_pytorchs and each in self._call.movable]
        parameters = {re.sub(r"\d+", "", each.name): each for each in reversed(arrays) if each.is_parameter}
        return [*(each for each in arrays if not each.is_parameter), *reversed(parameters.values())]

    def _strides_for(self, base: Way, array: Array) -> Iterator[Way]:
        if array.name in self._call.gradients and array.size > 1:
            yield ways.expanded(base, array)
        yield from ways.with_other_strides(base, array)

    def _overlaps(self, plain: Trial) -> Iterator[Way]:
        arrays = self._call.movable
        for output in arrays:
            if output.is_output:
                yield from ways.overlapping(output, [each for each in arrays if not each.is_output])
        if self._judge.is_strict:
            return
        # Nobody has named the outputs, so only an overlap that a caller might well make is tried.
        inputs = [each for each in arrays if each not in plain.written]
        for output in filter(plain.written.__contains__, arrays):
            kind = (output.view.shape, output.view.dtype)
            alike = [each for each in inputs if (each.view.shape, each.view.dtype) == kind]
            if (
                alike
                and output.is_inexact
                and not output.needs_gradient
                and allowances.is_output(output, plain)
            ):
                yield from ways.overlapping(output, alike)

    def _on_gpus(self, base: Way) -> Iterator[Way]:
        has_cupy = any(array.view.library == "cupy" for array in self._call.arrays)
        for way in ways.on_gpus(base, self._call.home):
            is_callers_job = way.current_device is not None and has_cupy and not self._judge.is_strict
            yield replace(way, lacks="with CuPy the caller selects the device") if is_callers_job else way

    def _all_pass(self, some_ways: Iterable[Way]) -> Generator[Verdict, None, bool]:
        """Try ways until one shows a fault, and return whether none has."""
        for way in some_ways:
            yield (verdict := self._judge.verdict(way))
            if verdict.fault:
                return False
        return True
