"""Hold the trial of one way against a plain trial, and say whether the way has shown a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.views import library_of
from rawguard.vary import compare, errors, libraries
from rawguard.vary.call import Array, Call
from rawguard.vary.compare import Difference, Tolerance
from rawguard.vary.interception import Launch
from rawguard.vary.memory import Arena
from rawguard.vary.trial import Trial
from rawguard.vary.ways import Fill, Way

_LEAST_DELAY, _MOST_DELAY = 0.02, 2.0  # seconds by which inputs are late
_NUDGES = (1, 2, 3)


class Fault(NamedTuple):
    rule: str
    way: Way
    verb: str  # what the function does, as in "gives other results"
    words: str  # the first wrong element
    cure: str
    launches: list[Launch]  # of the pass that went wrong, the likeliest cause first
    is_sure: bool = True  # If not, the function may well mean it.
    error: BaseException | None = None

    def headline(self, title: str) -> str:
        return f"{title} {self.verb} when called {self.way.name}"


class Verdict(NamedTuple):
    way: Way
    kind: Literal["passed", "refused", "skipped", "fault"]
    reason: str = ""
    fault: Fault | None = None


class Wrong(NamedTuple):
    """A result or an argument that a way has changed."""

    name: str
    difference: Difference
    expected: Any = None
    found: Any = None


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
                return Verdict(way, "refused", errors.in_words(plain.error))
            trial = self.attempt(way)
            if trial.error:
                return self.verdict_on_error(trial, trial.error)
            if trial.stray_write and not self.writes_astray:
                fault = fault_of(
                    trial, "writes outside an array", trial.stray_write[1], near=trial.stray_write[0]
                )
                return Verdict(way, "fault", fault=fault)
            for wrong in self._unexplained(plain, trial):
                return Verdict(way, "fault", fault=weigh(self._fault_for(wrong, plain, trial), wrong))
        if trial.device_left is not None:
            words = f"device {trial.device_left} is current afterwards, and not device {way.current_device}"
            cure = "Switch with a guard, such as c10::cuda::CUDAGuard, which puts the caller's device back."
            return Verdict(
                way, "fault", fault=fault_of(trial, "changes the device", words)._replace(cure=cure)
            )
        return Verdict(way, "passed")

    def verdict_on_error(self, trial: Trial, error: Exception) -> Verdict:
        words = errors.in_words(error)
        if errors.is_out_of_memory(error):
            return Verdict(trial.way, "skipped", "there is not enough memory")
        # A resized call is only inferred to be valid, and an error in one is not silent.
        if errors.is_refusal(error) or trial.way.batch:
            return Verdict(trial.way, "refused", words)
        verb = "makes CUDA fail" if errors.is_cuda_error(error) else "crashes"
        return Verdict(trial.way, "fault", fault=fault_of(trial, verb, words)._replace(error=error))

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
            if array in trial.written or (array in other.written and not trial.way.batch):
                outcome[array.name] = (
                    trial.written.get(array) if array in trial.written else trial.input_of(array)
                )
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

    def is_output(self, array: Array, plain: Trial) -> bool:
        """Tell whether writing an argument is the point of the call, and no mere saving of memory."""
        returns_arrays = any(
            library_of(plain.results[name]) != "other" for name in plain.results.keys() - plain.gradients
        )
        return array.is_named_as_output or self.call.title.endswith("_") or not returns_arrays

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

    def _unexplained(self, plain: Trial, trial: Trial) -> Iterator[Wrong]:
        """Yield the differences that only the way can have caused."""
        again = None
        for wrong in self.differences(plain, trial):
            if self._may_differ(wrong.name, plain, trial):
                continue
            again = again or self.repeat(plain)
            if wrong.name in self.unsteady or self.is_noise(plain, wrong, again):
                continue
            if not self._may_follow_the_order(wrong, plain, trial.way) or self._reads_the_gaps(wrong, trial):
                yield wrong

    def _may_differ(self, name: str, plain: Trial, trial: Trial) -> bool:
        way = trial.way
        viewed = plain.views.get(name)
        if way.shift and way.shift.input in (
            viewed,
            *(each for each in self.call.arrays if each.name == name),
        ):
            return True  # Writing the output changes the input.
        if not way.layout:
            return False
        if viewed and not self.is_strict and viewed not in plain.written:
            return True  # A mere view of an argument has its layout.
        # A function may use an argument's memory where it can, and otherwise a copy.
        array = next((each for each in self.call.arrays if each.name == name), None)
        if array is None or self.is_output(array, plain):
            return False
        is_returned = array in plain.views.values() or array in trial.views.values()
        return array.needs_gradient or is_returned or (array not in plain.written and not self.is_strict)

    def _may_follow_the_order(self, wrong: Wrong, plain: Trial, way: Way) -> bool:
        """Random numbers are drawn in the order of memory, and ties among integers are broken in it."""
        if not way.layout or wrong.name == way.layout.array.name:
            return False
        is_seeded = any(
            "seed" in name.lower() and value is not None for name, value in self.call.scalars.items()
        )
        is_exact = library_of(wrong.expected) != "other" and not libraries.is_inexact(
            libraries.dtype_of(wrong.expected)
        )
        return plain.is_random or (not self.is_strict and (is_seeded or is_exact))

    def _reads_the_gaps(self, wrong: Wrong, trial: Trial) -> bool:
        """Tell whether a result depends on the memory between an array's elements, which proves a fault."""
        assert trial.way.layout
        other = self.attempt(replace(trial.way, layout=trial.way.layout._replace(gaps=Fill.ZERO)))
        return not other.error and any(
            each.name == wrong.name and not compare.is_steady(each.expected, each.found)
            for each in self.differences(trial, other)
        )

    def _fault_for(self, wrong: Wrong, plain: Trial, trial: Trial) -> Fault:
        layout, near = trial.way.layout, trial.addresses.get(wrong.name)
        is_backward = wrong.name in trial.gradients | plain.gradients
        fault = fault_of(
            trial, "gives other results", wrong.difference.words, near=near, is_backward=is_backward
        )
        if not layout or is_backward or layout.array in trial.written or layout.array not in plain.written:
            return fault
        name = layout.array.name
        if (
            wrong.name != name
            and plain.views.get(wrong.name) is not layout.array
            and not self.is_output(layout.array, plain)
        ):
            return fault
        return fault._replace(
            rule="lost-write",
            verb=f"leaves {name} as it was",
            cure=f"The write goes to a copy of {name}. Copy the result back, or refuse such an array.",
            is_sure=self.is_strict or wrong.name != name or self.is_output(layout.array, plain),
        )

    def _values_as_laid_out(self, way: Way) -> dict[Array, Any]:
        """Return what the arrays hold in their places, where one may have been written over another."""
        places = Arena(way).places_for(self.call)
        for place in places:
            place.write(place.array.values)
        return {place.array: libraries.snapshot(place.view()) for place in places}


def fault_of(
    trial: Trial, verb: str, words: str, *, near: range | None = None, is_backward: bool | None = None
) -> Fault:
    """Make a fault. The launch that it blames is one that got the varied array, or the memory `near`."""
    way, launches = trial.way, trial.seen.launches
    varied = trial.addresses.get(way.layout.array.name) if way.layout else None
    if is_backward is None and trial.error:
        is_backward = trial.seen.is_backward
    launches = [each for each in launches if each.is_backward == is_backward] or launches

    def doubt(launch: Launch) -> tuple[bool, ...]:
        got = (
            any(address in buffer for address in launch.addresses) for buffer in (varied or (), near or ())
        )
        has_varied, has_near = got
        return not has_varied, not (varied and launch.is_strided), not has_near

    return Fault(way.rule, way, verb, words, way.cure, sorted(launches, key=doubt))
