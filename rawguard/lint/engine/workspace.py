"""What a worker does with a project's files. It surveys them, and runs the rules whose signs they hold."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.source import Source, language_of, read_bytes, read_with_status
from rawguard.lint.api.python import COMPILERS
from rawguard.lint.catalog import listings
from rawguard.lint.config import Config
from rawguard.lint.engine.cache import stamp_of
from rawguard.lint.engine.record import Record
from rawguard.lint.engine.settings import Settings
from rawguard.lint.engine.sources import as_file_error, digest_of, directives_of, load
from rawguard.lint.facts.wrapper_calls import calls_wrappers
from rawguard.lint.graph import screens
from rawguard.lint.graph.shelf import Shelf
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import words_in

if TYPE_CHECKING:
    from rawguard.lint.engine.judge import Judge
    from rawguard.lint.graph.files import Project

_EVERY_ROLE = -1
_COMPILERS = frozenset(map(str.encode, COMPILERS))


class Workspace:
    """One project's files as a worker sees them. Until a rule has run, it is plain data."""

    def __init__(
        self,
        root: str,
        paths: Sequence[str],
        settings: Settings,
        selected: Iterable[str],
        kept: Shelf | None = None,
    ) -> None:
        """`kept` holds what earlier checks have read of the project."""
        self.root = root
        self.paths = paths
        self.settings = settings
        self.records: dict[str, Record] = {}
        self.overlays: Mapping[str, bytes] = {}  # They stand in for files on disk.
        self.use_screens = os.environ.get("RAWGUARD_SCREENS") != "off"
        self._kept = kept
        self._shelf = kept or Shelf()
        self._roles = 0
        for listing in map(listings().__getitem__, selected):
            for mask in (mask for masks in listing.needs for mask in masks):
                self._roles |= _EVERY_ROLE if listing.crosses_files else mask

    def config_for(self, path: str) -> Config:
        """Return a file's config. A faulty one stops the run only if a checked file is under it."""
        try:
            return self.settings.config_for(path)
        except UsageError:
            return Config()

    def survey(self, path: str) -> Record:
        """Return a file's record, with no verdict yet."""
        record, raw = Record(), self.overlays.get(path)
        try:
            if raw is None:
                raw, status = read_with_status(path)
                record.stamp = stamp_of(path, status)
            with as_file_error():
                self._fill(record, load(path, raw), raw)
        except FileError as error:
            record = Record()
            record.failure = str(error)
        return record

    def _fill(self, record: Record, source: Source, raw: bytes) -> None:
        record.directives = directives_of(source)
        guards, is_python = self.config_for(source.path).guards, language_of(source.path) != "cpp"
        words = words_in(source.data) if self._roles == _EVERY_ROLE else None  # for the project's index
        record.words = b" ".join(words or ())
        if (table := screens.table(is_python, self._roles, guards)).may_match(source.data):
            record.signs = table.signs_in(source.data, words)
            record.roles = table.roles_of(record.signs)
        if is_python and (words is None or not words.isdisjoint(_COMPILERS)):  # It may hold C++ in strings.
            table = screens.table(False, self._roles, guards)
            if table.may_match(source.data) and any(map(source.has, COMPILERS)):
                record.roles |= table.roles_of(table.signs_in(source.data, words))
        if calls_wrappers(source):
            record.roles |= Role.WRAPPERS
        # A file that no rule looks at is surveyed about as fast as it is hashed.
        if record.roles or record.directives or not self.use_screens:
            record.digest = digest_of(raw)

    def roles_in(self, path: str) -> int:
        """Return the roles of the signs in a file, which need not be one that is checked."""
        if record := self.records.get(path):
            return record.roles
        if path not in self._shelf.roles:
            self._shelf.roles[path] = self.survey(path).roles
        return self._shelf.roles[path]

    def calls_wrappers(self, path: str) -> bool:
        if record := self.records.get(path):
            return bool(record.roles & Role.WRAPPERS)
        known = self._shelf.calls_wrappers
        if path not in known:
            known[path] = False
            with suppress(FileError), as_file_error():
                known[path] = calls_wrappers(self._load(path))
        return known[path]

    def _load(self, path: str) -> Source:
        raw, record = self.overlays.get(path), self.records.get(path)
        raw = read_bytes(path) if raw is None else raw
        if record and record.digest and record.digest != digest_of(raw):
            raise FileError("the file changed while it was being checked")
        return load(path, raw)

    @cached_property
    def judge(self) -> Judge:
        from rawguard.lint.engine.judge import Judge

        return Judge(self.project())

    def project(self) -> Project:
        from rawguard.lint.graph.files import Project

        return Project(
            self.root,
            self.paths,
            self._load,
            self.config_for,
            {path: record.words for path, record in self.records.items() if record.words},
            {path: record.signs for path, record in self.records.items() if record.signs},
            self._roles,
            self.use_screens,
            self._shelf,
        )

    def begin(self, overlays: Mapping[str, bytes]) -> None:
        """Start a check. Let go of all that the rules have read, but for what is kept and has not changed."""
        self.__dict__.pop("judge", None)
        self.overlays = dict(overlays)
        self._shelf = self._kept or Shelf()
        if self._kept:
            self._kept.keep_current({path: self._version_of(path) for path in self.paths})

    def _version_of(self, path: str) -> Hashable:
        content = self.overlays[path] if path in self.overlays else stamp_of(path) or object()
        return content, self.config_for(path).guards, self._roles
