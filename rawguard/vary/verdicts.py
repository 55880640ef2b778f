"""What became of a way, and which launch a fault is laid to."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from rawguard.vary.compare import Difference
from rawguard.vary.interception import Launch
from rawguard.vary.trial import Trial
from rawguard.vary.ways import Way


class Wrong(NamedTuple):
    """A result or an argument that a way has changed."""

    name: str
    difference: Difference
    expected: Any = None
    found: Any = None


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


def faulty(fault: Fault) -> Verdict:
    return Verdict(fault.way, "fault", fault=fault)


def skipped(name: str, reason: str) -> Verdict:
    """Return the verdict on some ways that were not even made."""
    return Verdict(Way(name), "skipped", reason)


def crash_in(trial: Trial, verb: str, words: str) -> Fault:
    return fault_of(trial, verb, words, is_backward=trial.seen.is_backward)


def stray_write_in(trial: Trial) -> Fault | None:
    if trial.stray_write is None:
        return None
    buffer, words = trial.stray_write
    return fault_of(trial, "writes outside an array", words, near=buffer)


def change_in(trial: Trial, name: str, words: str) -> Fault:
    near, is_backward = trial.addresses.get(name), name.endswith(".grad")
    return fault_of(trial, "gives other results", words, near=near, is_backward=is_backward)


def fault_of(
    trial: Trial, verb: str, words: str, *, near: range | None = None, is_backward: bool | None = None
) -> Fault:
    """Make a fault. The launch that it blames is one that got the varied array, or the memory `near`."""
    way, launches = trial.way, trial.seen.launches
    varied = trial.addresses.get(way.layout.array.name) if way.layout else None

    def got(launch: Launch, buffer: range | None) -> bool:
        return buffer is not None and any(address in buffer for address in launch.addresses)

    def doubt(launch: Launch) -> tuple[bool, ...]:
        return (
            not got(launch, varied),
            not (varied and launch.is_strided),
            not got(launch, near),
            not launch.addresses,
        )

    in_pass = [each for each in launches if each.is_backward == is_backward] or launches
    return Fault(way.rule, way, verb, words, way.cure, sorted(in_pass, key=doubt))
