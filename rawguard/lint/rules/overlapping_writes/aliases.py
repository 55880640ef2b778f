"""Which names of a function may share memory, judged from its text alone. It errs towards yes."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from rawguard.findings.source import Span
from rawguard.lint.rules.overlapping_writes.spellings import SPREADING

# Origins that are no names.
SPREAD = b"<spread>"
TENSOR = b"<tensor>"
_MARKS = frozenset({SPREAD, TENSOR})

_BRACKET = re.compile(rb"[()]")
_LONGEST_CALL = 3000
_MAX_ORIGINS = 64

# For a function's text: each name that is assigned to, a name that its value is made from, and where.
Links = Callable[[bytes], Iterable[tuple[bytes, bytes, int]]]


class Aliases:
    def __init__(self, data: bytes, boundary: re.Pattern[bytes], links: Links) -> None:
        self._data = data
        self._boundary = boundary
        self._links = links
        self._mentions: dict[tuple[Span, tuple[bytes, ...]], bool] = {}
        self._sources: dict[Span, dict[bytes, dict[bytes, int]]] = {}

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(match.start() for match in self._boundary.finditer(self._data)), len(self._data) + 1]

    def function_at(self, offset: int) -> Span:
        index = bisect_right(self._starts, offset)
        return Span(self._starts[index - 1], self._starts[index])

    def mentions(self, offset: int, *words: bytes) -> bool:
        """Whether the function there has one of the words."""
        key = self.function_at(offset), words
        if key not in self._mentions:
            self._mentions[key] = any(self._data.find(word, *key[0]) >= 0 for word in words)
        return self._mentions[key]

    def spreading_functions(self) -> list[Span]:
        return sorted({self.function_at(at) for word in SPREADING for at in occurrences(self._data, word)})

    def meet(self, offset: int, some: list[bytes], others: list[bytes]) -> bool:
        if not some or not others:
            return False
        return not set(some).isdisjoint(others) or not self.origins(offset, some).difference(
            _MARKS
        ).isdisjoint(self.origins(offset, others))

    def any_two_meet(self, offset: int, names: list[bytes]) -> bool:
        origins = [self.origins(offset, [name]) - _MARKS for name in names if len(names) > 1]
        return sum(map(len, origins)) > len(set().union(*origins))

    def origins(self, offset: int, names: list[bytes]) -> set[bytes]:
        """The names, and all that they may be views of."""
        function = self.function_at(offset)
        if function not in self._sources:
            sources = self._sources[function] = {}
            for name, source, at in self._links(self._data[function.start : function.end]):
                known = sources.setdefault(name, {})
                if len(known) < _MAX_ORIGINS:
                    known.setdefault(source, function.start + at)
        sources, found, pending = self._sources[function], set(names), list(names)
        while pending and len(found) < _MAX_ORIGINS:
            for source, at in sources.get(pending.pop(), {}).items():
                if at < offset and source not in found:
                    found.add(source)
                    pending.append(source)
        return found


def occurrences(data: bytes, word: bytes) -> Iterator[int]:
    at = data.find(word)
    while at >= 0:
        yield at
        at = data.find(word, at + len(word))


def is_spreading(text: bytes) -> bool:
    return any(word in text for word in SPREADING)


def is_commented(data: bytes, offset: int, *marks: bytes) -> bool:
    """Whether its line starts with one of the marks."""
    limit = max(offset - 200, 0)
    return data[max(data.rfind(b"\n", limit, offset), limit) : offset].lstrip().startswith(marks)


def closing(data: bytes, opening: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(data, opening, opening + _LONGEST_CALL):
        depth += 1 if bracket[0] == b"(" else -1
        if depth == 0:
            return bracket.start()
    return min(opening + _LONGEST_CALL, len(data))


def opening_around(data: bytes, offset: int) -> int | None:
    start, depth = max(offset - _LONGEST_CALL, 0), 1
    while depth and (at := data.rfind(b"(", start, offset)) >= 0:
        depth += data.count(b")", at, offset) - 1
        offset = at
    return None if depth else offset
