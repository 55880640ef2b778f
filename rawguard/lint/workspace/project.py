"""The other files of a checked file's project, read only when a rule asks for them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from rawguard.findings.errors import FileError
from rawguard.findings.source import Source, decode, language_of, read_bytes
from rawguard.lint.workspace.config import Config
from rawguard.lint.workspace.discovery import walk
from rawguard.lint.workspace.settings import Settings

_ROOT_MARKS = ("rawguard.toml", ".git", "pyproject.toml", "setup.py")
_WORDS_ONLY = bytes(byte if bytes([byte]).isalnum() or byte == ord("_") else ord(" ") for byte in range(256))

T = TypeVar("T")


class Project:
    def __init__(self, root: str, settings: Settings) -> None:
        self.root = root
        self.settings = settings
        self._results: dict[Callable[[Project], Any], Any] = {}
        self._index: defaultdict[bytes, list[str]] | None = None

    @cached_property
    def cpp_sources(self) -> dict[str, Source]:
        """By path. A folder that is a project of its own is no part of this one."""
        sources = {}
        for path in sorted(walk(self.root, self.settings, lambda failure: None, _is_root)):
            if language_of(path) == "cpp":
                try:
                    sources[path] = decode(path, read_bytes(path))
                except FileError:
                    continue  # It is reported when it is checked itself.
        return sources

    def cpp_mentioning(self, name: str) -> list[Source]:
        """The C++ files in which the word stands, be it only in a comment."""
        if self._index is None:
            self._index = defaultdict(list)
            for source in self.cpp_sources.values():
                self._add_to_index(source)
        return [self.cpp_sources[path] for path in dict.fromkeys(self._index.get(name.encode(), ()))]

    def _add_to_index(self, source: Source) -> None:
        if self._index is not None:
            for word in set(source.data.translate(_WORDS_ONLY).split()):
                self._index[word].append(source.path)

    def analysed(self, analyse: Callable[[Project], T], seen_from: Source) -> T:
        """The result of a whole-project analysis, kept for as long as no source changes.

        `seen_from` stands in for the file on disk, as standard input and a file being fixed must.
        """
        known = self.cpp_sources.get(seen_from.path)
        if known is None or known.data != seen_from.data:
            self.cpp_sources[seen_from.path] = seen_from
            self._add_to_index(seen_from)
            self._results.clear()
        if analyse not in self._results:
            self._results[analyse] = analyse(self)
        result: T = self._results[analyse]
        return result


class Projects:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_root: dict[str, Project] = {}
        self._roots: dict[str, str | None] = {}

    def of(self, path: str) -> Project:
        folder, here = os.path.dirname(path), os.getcwd()
        root = self._root_above(folder) or (here if path.startswith(os.path.join(here, "")) else folder)
        if root not in self._by_root:
            self._by_root[root] = Project(root, self._settings)
        return self._by_root[root]

    def _root_above(self, folder: str) -> str | None:
        if folder not in self._roots:
            parent = os.path.dirname(folder)
            self._roots[folder] = (
                folder if _is_root(folder) else self._root_above(parent) if parent != folder else None
            )
        return self._roots[folder]


class Context(NamedTuple):
    """What a rule may know besides its file."""

    config: Config
    project: Project
    screens: bool = True  # False makes rules skip no work, which must give the same findings


def _is_root(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, mark)) for mark in _ROOT_MARKS)
