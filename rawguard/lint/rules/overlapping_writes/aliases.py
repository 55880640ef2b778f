"""Which names of a function may share memory, judged from its text alone. It errs towards yes."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from rawguard.lint.findings import Span
from rawguard.lint.rules.overlapping_writes.spellings import SPREADING

SPREAD = b"*"  # stands for every expanded view
_BRACKET = re.compile(rb"[()]")
_LONGEST_CALL = 3000

# For some of a file's text, the groups of names that its assignments connect.
Links = Callable[[bytes, Span], Iterable[Iterable[bytes]]]


class Aliases:
    def __init__(self, data: bytes, boundary: re.Pattern[bytes], links: Links) -> None:
        self._data = data
        self._boundary = boundary
        self._links = links
        self._leaders: dict[Span, dict[bytes, bytes]] = {}

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(match.end() for match in self._boundary.finditer(self._data)), len(self._data) + 1]

    def function_at(self, offset: int) -> Span:
        index = bisect_right(self._starts, offset)
        return Span(self._starts[index - 1], self._starts[index])

    def spreading_functions(self) -> list[Span]:
        return sorted({self.function_at(at) for word in SPREADING for at in occurrences(self._data, word)})

    def meet(self, offset: int, some: list[bytes], others: list[bytes]) -> bool:
        if not some or not others or not set(some).isdisjoint(others):
            return bool(some and others)
        return not set(self._led(offset, some)).isdisjoint(self._led(offset, others))

    def any_two_meet(self, offset: int, names: list[bytes]) -> bool:
        return len(names) > 1 and len(set(self._led(offset, names))) < len(names)

    def _led(self, offset: int, names: list[bytes]) -> list[bytes]:
        function = self.function_at(offset)
        if function not in self._leaders:
            leaders = self._leaders[function] = {}
            for group in self._links(self._data, function):
                first, *rest = (_leader(leaders, name) for name in group)
                leaders.update((other, first) for other in rest if other != first)
        return [_leader(self._leaders[function], name) for name in names]


def _leader(leaders: dict[bytes, bytes], name: bytes) -> bytes:
    while name in leaders:
        leaders[name] = name = leaders.get(leaders[name], leaders[name])
    return name


def occurrences(data: bytes, word: bytes) -> Iterator[int]:
    at = data.find(word)
    while at >= 0:
        yield at
        at = data.find(word, at + len(word))


def is_spreading(text: bytes) -> bool:
    return any(word in text for word in SPREADING)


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
