"""What a worker does with a project's files. It surveys them, and runs the rules whose signs they hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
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
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import words_in

if TYPE_CHECKING:
    from rawguard.lint.engine.judge import Judge

_EVERY_ROLE = -1
_COMPILERS = frozenset(map(str.encode, COMPILERS))


class Workspace:
    """One project's files as a worker sees them. Until a rule has run, it is plain data."""

    def __init__(self, root: str, paths: Sequence[str], settings: Settings, selected: Iterable[str]) -> None:
        self.root = root
        self.paths = paths
        self.settings = settings
        self.records: dict[str, Record] = {}
        self.overlays: Mapping[str, bytes] = {}  # They stand in for files on disk.
        self.use_screens = os.environ.get("RAWGUARD_SCREENS") != "off"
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
        table = screens.table(False, self._roles, guards)
        if is_python and table.may_match(source.data) and _may_compile_cpp(source, words):
            record.roles |= table.roles_of(table.signs_in(source.data, words))
        if calls_wrappers(source):
            record.roles |= Role.WRAPPERS
        # A file that no rule looks at is surveyed about as fast as it is hashed.
        if record.roles or record.directives or not self.use_screens:
            record.digest = digest_of(raw)

    def calls_wrappers(self, path: str) -> bool:
        if record := self.records.get(path):
            return bool(record.roles & Role.WRAPPERS)
        try:
            with as_file_error():
                return calls_wrappers(self._load(path))
        except FileError:
            return False

    def _load(self, path: str) -> Source:
        raw, record = self.overlays.get(path), self.records.get(path)
        raw = read_bytes(path) if raw is None else raw
        if record and record.digest and record.digest != digest_of(raw):
            raise FileError("the file changed while it was being checked")
        return load(path, raw)

    @cached_property
    def judge(self) -> Judge:
        from rawguard.lint.engine.judge import Judge
        from rawguard.lint.graph.files import Project

        words = {path: record.words for path, record in self.records.items() if record.words}
        signs = {path: record.signs for path, record in self.records.items() if record.signs}
        return Judge(
            Project(
                self.root,
                self.paths,
                self._load,
                self.config_for,
                words,
                signs,
                self._roles,
                self.use_screens,
            )
        )

    def forget(self) -> None:
        """Let go of all that the rules have read."""
        self.__dict__.pop("judge", None)


def _may_compile_cpp(source: Source, words: set[bytes] | None) -> bool:
    return any(map(source.has, COMPILERS)) if words is None else not words.isdisjoint(_COMPILERS)
