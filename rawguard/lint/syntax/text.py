"""A file's text before any parser has seen it. This is all that a screen may look at."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, cast

from rawguard.findings.source import Source, Span

WORD_BYTES = frozenset(
    b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$" + bytes(range(128, 256))
)
_WORD = re.compile(rb"(?<![\w$\x80-\xff])[\w$\x80-\xff]++")
_FEW_WORDS = 100  # For more, one pass over all words is faster than a search for each.
_WORDS_ONLY = bytes(byte if byte in WORD_BYTES else ord(" ") for byte in range(256))


class Text:
    """A comment can only add to what `mentions` and `vocabulary` find, so it cannot hide a finding.

    Anything sharper must be asked of `code`.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._mentioned: dict[bytes, bool] = {}

    @cached_property
    def code(self) -> bytes:
        """The source with comments and the insides of literals turned to spaces."""
        raise NotImplementedError

    def mentions(self, *parts: bytes) -> bool:
        """Whether any of these stands anywhere. Each is a word or a part of one."""
        for part in parts:
            if part not in self._mentioned:
                self._mentioned[part] = part in self.source.data
            if self._mentioned[part]:
                return True
        return False

    def uses(self, *parts: bytes) -> bool:
        """Whether any of these stands outside comments and strings."""
        return any(self.mentions(part) and part in self.code for part in parts)

    @cached_property
    def vocabulary(self) -> set[bytes]:
        """Every word. It costs as much as twenty `mentions`."""
        return words_in(self.source.data)


class _LazyPattern:
    def __init__(self, pattern: bytes) -> None:
        self.pattern = pattern

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(re.compile(self.pattern), name))
        return getattr(self, name)


def lazily_compiled(pattern: bytes) -> re.Pattern[bytes]:
    """Return a pattern that is compiled on first use. One that pairs brackets takes milliseconds."""
    return cast("re.Pattern[bytes]", _LazyPattern(pattern))


def words_in(code: bytes) -> set[bytes]:
    return set(code.translate(_WORDS_ONLY).split())


def last_words(names: Iterable[str]) -> frozenset[bytes]:
    """Return the last word of each of a table's names, to look for in a vocabulary."""
    return frozenset(name.rpartition(".")[2].encode() for name in names)


def find_parts(code: bytes, parts: Iterable[bytes]) -> Iterator[int]:
    """Yield the offsets at which each of these stands, be it inside a longer word."""
    for part in parts:
        at = code.find(part)
        while at >= 0:
            yield at
            at = code.find(part, at + len(part))


def find_words(code: bytes, *words: str, within: Span | None = None) -> Iterator[Span]:
    """Return the places where any of these stands as a whole word, in order."""
    start, end = (within.start, min(within.end, len(code))) if within else (0, len(code))
    found, wanted = [], set(map(str.encode, words))
    if len(wanted) > _FEW_WORDS:
        return (Span(*word.span()) for word in _WORD.finditer(code, start, end) if word[0] in wanted)
    for word in wanted:
        offset = code.find(word, start, end) if word else -1
        while offset >= 0:
            after = offset + len(word)
            if not (offset and code[offset - 1] in WORD_BYTES) and (
                after == end or code[after] not in WORD_BYTES
            ):
                found.append(Span(offset, after))
            offset = code.find(word, after, end)
    return iter(sorted(found))
