"""Holds what has been read of a project's files, each on its own.

Nothing here rests on a second file. So the language server keeps a shelf from one edit to the next.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rawguard.lint.facts.either import Facts
    from rawguard.lint.graph.index import Index
    from rawguard.lint.graph.screens import Screen


class Shelf:
    def __init__(self) -> None:
        self.files: dict[str, Facts] = {}
        self.screens: dict[Facts, Screen] = {}
        self.defined: dict[str, set[bytes]] = {}  # the names that each C++ file seems to define
        self.roles: dict[str, int] = {}  # of the signs in each file
        self.calls_wrappers: dict[str, bool] = {}
        self.indexes: dict[str, Index] = {}  # by the kind of their files
        self._versions: Mapping[str, Hashable] = {}

    def keep_current(self, versions: Mapping[str, Hashable]) -> None:
        """Drop all that was read of the files that are gone, or have another version now."""
        for path, version in self._versions.items():
            if versions.get(path) != version:
                self._drop(path)
        self._versions = versions

    def _drop(self, path: str) -> None:
        if file := self.files.pop(path, None):
            self.screens.pop(file, None)
        for known in (self.defined, self.roles, self.calls_wrappers):
            known.pop(path, None)
        for index in self.indexes.values():
            index.discard(path)
