"""Hold the trial of one way against a plain trial, and say whether the way has shown a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.views import library_of
from rawguard.vary import allowances, compare, errors, libraries
from rawguard.vary.call import Array, Call
from rawguard.vary.compare import Difference, Tolerance
from rawguard.vary.memory import Arena
from rawguard.vary.trial import Trial
from rawguard.vary.verdicts import (
    Fault,
    Verdict,
    Wrong,
    change_in,
    crash_in,
    fault_of,
    faulty,
    stray_write_in,
)
from rawguard.vary.ways import Fill, Way

_LEAST_DELAY, _MOST_DELAY = 0.02, 2.0  # seconds by which inputs are late
_NUDGES = (1, 2, 3)


class UnsteadyError(Exception):
    """Two plain trials differ, so a difference says nothing about a way."""


class Judge:
    """If `is_strict`, the user has vouched that each result must be the same in each way.

    Otherwise the results that may follow the layout, or that do not repeat, are left out.
    """

    def __init__(
        self, call: Call, tolerance: Tolerance, *, is_strict: bool, announce: Callable[[Way], object]
    ) -> None:
        self.call, self.tolerance, self.is_strict = call, tolerance, is_strict
        self.latest: Trial | None = None
        self.unsteady: set[str] = set()
        self.writes_astray = False  # It does so in the plain way too, and that has been reported.
        self._announce = announce
        self._delay = _MOST_DELAY
        self._plain: dict[object, list[Trial]] = {}  # a plain trial, and then the nudged ones

    def attempt(self, way: Way, most_operations: int | None = None) -> Trial:
        self.latest = trial = Trial(self.call, way, delay=self._delay, most_operations=most_operations)
        self._announce(way)
        trial.run()
        if not way.rule and not way.batch and not trial.error:
            self._delay = min(self._delay, _LEAST_DELAY + 3 * trial.seconds)
        return trial

    def plain_for(self, way: Way, most_operations: int | None = None) -> Trial:
        return self._trials_like(way, most_operations)[0]

    def repeat(self, plain: Trial) -> Trial:
        """Run a plain trial again, and set aside what does not repeat. Raises UnsteadyError if strict."""
        again = self.attempt(plain.way)
        if again.error:
            raise UnsteadyError(errors.in_words(again.error)) from again.error
        for wrong in self.differences(plain, again):
            if not (self.tolerance.is_default and compare.is_steady(wrong.expected, wrong.found)):
                if self.is_strict:
                    raise UnsteadyError(wrong.difference.words)
                self.unsteady.add(wrong.name)
        return again

    def verdict(self, way: Way, weigh: Callable[[Fault, Wrong], Fault] = lambda fault, _: fault) -> Verdict:
        """Try a way. `weigh` may amend a fault that a difference has shown."""
        if way.lacks:
            return Verdict(way, "skipped", way.lacks)
        with DeviceGuard(self.call.home):
            if way.shift:
                way = replace(way, values=self._values_as_laid_out(way))
            plain = self.plain_for(way)
            if plain.error:
                return self.verdict_on_error(plain, plain.error)._replace(way=way)
            trial = self.attempt(way)
            if trial.error:
                return self.verdict_on_error(trial, trial.error)
            if not self.writes_astray and (fault := stray_write_in(trial)):
                return faulty(fault)
            if wrong := self._first_unexplained(plain, trial):
                fault = change_in(trial, wrong.name, wrong.difference.words)
                return faulty(
                    weigh(
                        allowances.as_lost_write(fault, wrong, plain, trial, is_strict=self.is_strict), wrong
                    )
                )
        if trial.device_left is not None:
            words = f"device {trial.device_left} is current afterwards, and not device {way.current_device}"
            cure = "Switch with a guard, such as c10::cuda::CUDAGuard, which puts the caller's device back."
            return faulty(fault_of(trial, "changes the device", words)._replace(cure=cure))
        return Verdict(way, "passed")

    def verdict_on_error(self, trial: Trial, error: Exception) -> Verdict:
        words = errors.in_words(error)
        if errors.is_out_of_memory(error):
            return Verdict(trial.way, "skipped", "there is not enough memory")
        # A resized call is only inferred to be valid, and an error in one is not silent.
        if errors.is_refusal(error) or trial.way.batch or not trial.way.rule:
            return Verdict(trial.way, "refused", words)
        verb = "makes CUDA fail" if errors.is_cuda_error(error) else "crashes"
        return faulty(crash_in(trial, verb, words)._replace(error=error))

    def differences(self, plain: Trial, trial: Trial) -> Iterator[Wrong]:
        expected, found = self.outcome_of(plain, trial), self.outcome_of(trial, plain)
        for name in [*expected, *(name for name in found if name not in expected)]:
            if name in self.unsteady:
                continue
            if name not in expected or name not in found:
                yield Wrong(name, Difference(f"{name} is {'missing' if name in expected else 'new'}"))
            elif difference := compare.difference(name, expected[name], found[name], self.tolerance):
                yield Wrong(name, difference, expected[name], found[name])

    def outcome_of(self, trial: Trial, other: Trial) -> dict[str, Any]:
        """Return a trial's results, with the arguments that either of two trials has written."""
        # A count, a flag or a name that is returned is likely to describe the layout.
        outcome = {
            name: each
            for name, each in trial.results.items()
            if self.is_strict or library_of(each) != "other" or isinstance(each, (float, complex))
        }
        for array in self.call.arrays:
            if array in trial.written:
                outcome[array.name] = trial.written[array]
            elif array in other.written and not trial.way.batch:
                outcome[array.name] = trial.input_of(array)
        return outcome

    def is_noise(self, plain: Trial, wrong: Wrong, *repeats: Trial) -> bool:
        """Tell whether a change in the inputs' last bits, or a mere repeat, changes a result as much."""
        if not self.tolerance.is_default or wrong.expected is None:
            return False
        trials = self._trials_like(plain.way)
        if len(trials) == 1:
            trials += [self.attempt(replace(plain.way, nudge=seed)) for seed in _NUDGES]
        outcomes = [self.outcome_of(each, plain) for each in (*trials[1:], *repeats) if not each.error]
        others = [outcome[wrong.name] for outcome in outcomes if wrong.name in outcome]
        return compare.is_noise(wrong.expected, wrong.found, wrong.difference.wrong, others)

    def _trials_like(self, way: Way, most_operations: int | None = None) -> list[Trial]:
        key = (way.batch, way.backward, id(way.values) if way.values else None)
        if key not in self._plain:
            # Only the usual plain trial is needed again, and each holds copies of all the results.
            self._plain = {
                each: kept
                for each, kept in self._plain.items()
                if not kept[0].way.values and not kept[0].way.batch
            }
            self._plain[key] = [self.attempt(way.plain(), most_operations)]
        return self._plain[key]

    def _first_unexplained(self, plain: Trial, trial: Trial) -> Wrong | None:
        """Return a difference that only the way can have caused."""
        again = None
        for wrong in self.differences(plain, trial):
            if allowances.may_differ(wrong.name, plain, trial, is_strict=self.is_strict):
                continue
            again = again or self.repeat(plain)
            if wrong.name in self.unsteady or self.is_noise(plain, wrong, again):
                continue
            needs_proof = allowances.may_follow_the_order(wrong, plain, trial, is_strict=self.is_strict)
            if not needs_proof or self._reads_the_gaps(wrong, trial):
                return wrong
        return None

    def _reads_the_gaps(self, wrong: Wrong, trial: Trial) -> bool:
        """Tell whether a result depends on the memory between an array's elements, which proves a fault."""
        assert trial.way.layout
        other = self.attempt(replace(trial.way, layout=trial.way.layout._replace(gaps=Fill.ZERO)))
        return not other.error and any(
            each.name == wrong.name and not compare.is_steady(each.expected, each.found)
            for each in self.differences(trial, other)
        )

    def _values_as_laid_out(self, way: Way) -> dict[Array, Any]:
        """Return what the arrays hold in their places, where one may have been written over another."""
        places = Arena(way).places_for(self.call)
        for place in places:
            place.write(place.array.values)
        return {place.array: libraries.snapshot(place.view()) for place in places}
