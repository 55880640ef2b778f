"""Finds whole words in bytes. Screens and the index of a project need no more than this."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

from rawguard.findings.source import Span

WORD_BYTES = frozenset(
    b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$" + bytes(range(128, 256))
)
_WORDS_ONLY = bytes(byte if byte in WORD_BYTES else ord(" ") for byte in range(256))
_FEW_WORDS = 100  # For more, one pass over all words is faster than a search for each.


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def words_in(code: bytes) -> set[bytes]:
    return set(code.translate(_WORDS_ONLY).split())


def find_words(code: bytes, words: Iterable[bytes], within: Span | None = None) -> list[Span]:
    """Return the places where any of these stands as a whole word, in order."""
    start, end = within or (0, len(code))
    wanted = set(words) - {b""}
    found = []
    for word in wanted:
        at = code.find(word, start, end)
        while at >= 0:
            after = at + len(word)
            if is_whole_word(code, at, after):
                found.append(Span(at, after))
            at = code.find(word, after, end)
    return sorted(found)


class Places:
    """Finds words in one text.

    Once it has been asked often, it lists them all, so that the work stays linear.
    """

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._searches = 0

    def of(self, words: Iterable[str]) -> list[Span]:
        wanted = set(map(as_bytes, words))
        self._searches += len(wanted)
        if self._searches <= _FEW_WORDS:
            return find_words(self._code, wanted)
        return sorted(
            Span(start, start + len(word)) for word in wanted for start in self._starts.get(word, ())
        )

    @cached_property
    def _starts(self) -> dict[bytes, list[int]]:
        starts: dict[bytes, list[int]] = {}
        for match in re.finditer(rb"[\w$\x80-\xff]+", self._code):
            starts.setdefault(match[0], []).append(match.start())
        return starts


def has_word(code: bytes, word: bytes) -> bool:
    at = code.find(word) if word else -1
    while at >= 0 and not is_whole_word(code, at, at + len(word)):
        at = code.find(word, at + len(word))
    return at >= 0


def is_whole_word(code: bytes, start: int, end: int) -> bool:
    return not (start and code[start - 1] in WORD_BYTES) and (end == len(code) or code[end] not in WORD_BYTES)
