"""Remembers each answer with notes of what it rests on, so that the cache knows what an edit outdates."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A few notes are copied to whatever rests on them. More are shared, as one member of its notes.
Notes = frozenset[Hashable]
_FEW = 4


class Trace:
    def __init__(self) -> None:
        self.current: set[Hashable] = set()
        self.answers: dict[Hashable, tuple[Any, Notes]] = {}
        self._alike: dict[Notes, Notes] = {}

    def note(self, note: Hashable) -> None:
        self.current.add(note)

    def rest_on(self, notes: Notes) -> None:
        if len(notes) > _FEW:
            self.current.add(notes)
        else:
            self.current.update(notes)

    def so_far(self) -> Notes:
        notes = frozenset(self.current)
        return self._alike.setdefault(notes, notes)

    def take(self) -> set[Hashable]:
        """Return the notes since the last call."""
        found, pending, self.current = set[Hashable](), [self.so_far()], set()
        for notes in pending:
            pending += (each for each in notes - found if isinstance(each, frozenset))
            found |= notes
        return found.difference(pending)


class Traced(Protocol):
    trace: Trace


Owner = TypeVar("Owner", bound=Traced)


def traced(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Remember a method's answer for each set of positional arguments."""

    @wraps(method)
    def remembered(self: Owner, *arguments: Any) -> Result:
        trace, key = self.trace, (method, *arguments)
        if (answer := trace.answers.get(key)) is None:
            outer, trace.current = trace.current, set()
            try:
                result = method(self, *arguments)  # type: ignore[call-arg]
            finally:
                notes, trace.current = trace.so_far(), outer
                trace.rest_on(notes)
            trace.answers[key] = result, notes
            return result
        trace.rest_on(answer[1])
        return cast("Result", answer[0])

    return cast("Callable[Concatenate[Owner, Arguments], Result]", remembered)
