"""Finds the files that hold a word."""

from __future__ import annotations

from array import array

from rawguard.lint.syntax.words import as_bytes, has_word, words_in

# Searching the files' bytes for this many words takes as long as listing all their words.
_SEARCHES_WORTH_A_TABLE = 50
_BUCKETS = 1 << 16


class Index:
    """A word in a comment counts, so the files that an index finds are only candidates."""

    def __init__(self) -> None:
        self._texts: list[tuple[str, bytes]] = []  # each file, with its bytes or its words
        self._numbers: dict[str, int] = {}  # where each file is in that list
        self._searches = 0
        # These list files by a word's hash. A dictionary of the words would take a million objects.
        self._buckets: list[array[int]] = []

    def __contains__(self, path: str) -> bool:
        return path in self._numbers

    def add(self, path: str, text: bytes) -> None:
        self._numbers[path] = len(self._texts)
        self._texts.append((path, text))
        if self._buckets:
            self._list_words(self._numbers[path])

    def discard(self, path: str) -> None:
        if path in self._numbers:
            self._texts[self._numbers.pop(path)] = path, b""

    def with_word(self, word: str) -> list[str]:
        self._searches += 1
        if self._searches == _SEARCHES_WORTH_A_TABLE:
            self.prepare()
        wanted, texts = as_bytes(word), self._texts
        likely = map(texts.__getitem__, self._buckets[hash(wanted) % _BUCKETS]) if self._buckets else texts
        return sorted({path for path, text in likely if wanted in text and has_word(text, wanted)})

    def prepare(self) -> None:
        """List the words of all files, for many searches to come."""
        if not self._buckets:
            self._buckets = [array("I") for _ in range(_BUCKETS)]
            for number in self._numbers.values():
                self._list_words(number)

    def _list_words(self, number: int) -> None:
        path, text = self._texts[number]
        words, buckets = words_in(text), self._buckets
        self._texts[number] = path, min(text, b" ".join(words), key=len)  # Words need no second copy.
        for code in map(hash, words):
            buckets[code % _BUCKETS].append(number)
