"""Finds the files of a project that hold a word."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from rawguard.findings.errors import FileError
from rawguard.findings.source import language_of
from rawguard.lint.paths import is_program_file
from rawguard.lint.syntax.words import as_bytes, has_word, words_in

# Searching the files' bytes for this many words takes as long as listing all their words.
_SEARCHES_WORTH_A_TABLE = 50
_BUCKETS = 1 << 16


class Index:
    """It covers one language, less Python's tests and notebooks.

    A word in a comment counts, so what it finds are only candidates.
    """

    def __init__(
        self, paths: Sequence[str], language: str, read: Callable[[str], bytes], known: Mapping[str, bytes]
    ) -> None:
        """`known` has the words of some files already, parted by spaces."""
        own = (path for path in paths if language_of(path) == language)
        self._paths = (path for path in own if language == "cpp" or not is_program_file(path))
        self._read = read
        self._known = known
        self._searches = 0
        # By a word's hash, the files that may hold it. A dictionary of the words would take a
        # million objects.
        self._buckets: list[array[int]] = []
        self.unreadable: dict[str, str] = {}  # with the cause

    def with_word(self, word: str) -> list[str]:
        self._searches += 1
        if self._searches == _SEARCHES_WORTH_A_TABLE:
            self.prepare()
        wanted, texts = as_bytes(word), self._texts
        likely = map(texts.__getitem__, self._buckets[hash(wanted) % _BUCKETS]) if self._buckets else texts
        return sorted({path for path, text in likely if wanted in text and has_word(text, wanted)})

    @cached_property
    def _texts(self) -> list[tuple[str, bytes]]:
        """Each file with its words, or else with its bytes."""
        texts = []
        for path in self._paths:
            try:
                texts.append((path, self._known.get(path) or self._read(path)))
            except FileError as error:
                self.unreadable[path] = str(error)
        return texts

    def prepare(self) -> None:
        """List the words of all files, for many searches to come."""
        if self._buckets:
            return
        buckets = self._buckets = [array("I") for _ in range(_BUCKETS)]
        for number, (path, text) in enumerate(self._texts):
            words = text.split() if path in self._known else words_in(text)
            self._texts[number] = path, self._known.get(path) or b" ".join(words)
            for code in map(hash, words):
                buckets[code % _BUCKETS].append(number)
