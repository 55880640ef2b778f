"""Breadth-first search over calls, so that every path is a shortest one and order changes nothing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import reduce
from typing import Generic, TypeVar

from rawguard.lint.finding import Label, at
from rawguard.lint.model import Event

State = TypeVar("State", bound=Hashable)


class Path:
    """An event, and the calls that lead to it. Paths share their beginnings, or they would be quadratic."""

    __slots__ = ("before", "event", "length")

    def __init__(self, event: Event, before: Path | None = None) -> None:
        self.event = event
        self.before = before
        self.length: int = before.length + 1 if before else 1

    def __iter__(self) -> Iterator[Event]:
        return iter(steps_of([self]))

    def since(self, traits: int) -> Path:
        """Return the end of the path, from the last function that has one of these traits."""
        events = list(self)
        start = max(
            (index for index, event in enumerate(events) if event.function.traits & traits), default=0
        )
        return reduce(lambda before, event: Path(event, before), events[start + 1 :], Path(events[start]))


def steps_of(paths: Iterable[Path | None]) -> list[Event]:
    """Return the events of these paths, each once, with a call before what it leads to."""
    steps: dict[Event, None] = {}
    for path in paths:
        fresh = []
        while path and path.event not in steps:
            fresh.append(path.event)
            path = path.before
        steps.update(dict.fromkeys(reversed(fresh)))
    return list(steps)


def step_labels(paths: Iterable[Path | None], text: str) -> list[Label]:
    """Return a label for each call on these paths. `{}` in the text stands for the caller."""
    return [at(call, text.format(call.function.title)) for call in steps_of(paths)]


class Search(Generic[State]):
    """Iterating yields each state that can be reached once, nearest first, with the path to it."""

    def __init__(
        self, starts: Iterable[State], onward: Callable[[State, Path | None], Iterable[tuple[Event, State]]]
    ):
        self.seen = dict.fromkeys(starts)
        self._onward = onward

    def __iter__(self) -> Iterator[tuple[State, Path | None]]:
        queue: deque[tuple[State, Path | None]] = deque((start, None) for start in self.seen)
        yield from queue
        while queue:
            state, path = queue.popleft()
            for event, following in self._onward(state, path):
                if following not in self.seen:
                    self.seen[following] = None
                    queue.append((following, Path(event, path)))
                    yield queue[-1]
