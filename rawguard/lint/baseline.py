"""The findings that a project has accepted for now, so that only new ones fail.

An entry names a file, a rule, the enclosing function and the code without its layout, but no line.
Baselines outlive releases: a change to what `ParsedFile.identify` returns, or to a rule's span,
needs a new FORMAT and a migration.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rawguard.lint.diagnostics import Diagnostic
from rawguard.lint.errors import FileError, UsageError, describe_os_error
from rawguard.lint.settings import Settings
from rawguard.lint.source import read_text

FORMAT = 1


class Entry(NamedTuple):
    path: str  # absolute here; in the file, relative to the file's folder
    rule: str
    scope: str
    code: str


def entry_for(diagnostic: Diagnostic) -> Entry:
    return Entry(diagnostic.place.path, diagnostic.rule, diagnostic.scope, diagnostic.code)


class Baselines:
    """The baseline of each file's config, read on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded: dict[str, Counter[Entry]] = {}

    def require(self, paths: Iterable[str]) -> None:
        """Reads them now, so that a damaged one is an error even on a run with no findings."""
        for path in paths:
            self._of(path)

    def new_among(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        seen: Counter[Entry] = Counter()
        new = []
        for diagnostic in sorted(diagnostics, key=Diagnostic.order):
            entry = entry_for(diagnostic)
            seen[entry] += 1
            if seen[entry] > self._of(entry.path)[entry]:
                new.append(diagnostic)
        return new

    def gone(self, diagnostics: list[Diagnostic], was_checked: Callable[[Entry], bool]) -> list[Entry]:
        found = Counter(map(entry_for, diagnostics))
        return sorted(
            entry for known in self._loaded.values() for entry in known - found if was_checked(entry)
        )

    def _of(self, source_path: str) -> Counter[Entry]:
        path = self._settings.config_for(source_path).baseline or ""
        if path not in self._loaded:
            self._loaded[path] = read_baseline(path) if path else Counter()
        return self._loaded[path]


def read_baseline(path: str) -> Counter[Entry]:
    try:
        return _parse(read_text(path), os.path.dirname(path))
    except FileError as error:
        raise UsageError(f"baseline {path}: {error}; `--write-baseline` makes one") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"baseline {path} is damaged: {error}. Restore it, or delete it and run `--write-baseline`."
        ) from error


def _parse(text: str, folder: str) -> Counter[Entry]:
    if "\n<<<<<<< " in "\n" + text:
        raise ValueError("it holds a merge conflict")
    document = json.loads(text)
    version = document.get("rawguard-baseline") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError('it has no "rawguard-baseline" format version')
    if version > FORMAT:
        raise UsageError(
            f"the baseline has format {version}, and this rawguard reads up to {FORMAT}; upgrade it"
        )
    if not isinstance(document.get("findings"), list):
        raise ValueError('it has no list of "findings"')
    entries: Counter[Entry] = Counter()
    for number, row in enumerate(document["findings"], 1):
        for key in Entry._fields:
            if not isinstance(row, dict) or not isinstance(row.get(key), str):
                raise ValueError(f'finding {number} has no "{key}" string')
        if type(row.get("count")) is not int or row["count"] < 1:
            raise ValueError(f'finding {number} has no positive "count"')
        path = os.path.normpath(os.path.join(folder, row["path"]))
        entries[Entry(path, row["rule"], row["scope"], row["code"])] += row["count"]
    return entries


def write_baseline(path: str, diagnostics: list[Diagnostic], was_checked: Callable[[Entry], bool]) -> int:
    """Entries for files and rules that this run did not cover are kept. Returns how many there are."""
    from rawguard.lint.atomic import write_atomically

    path = os.path.abspath(path)
    old = read_baseline(path) if os.path.isfile(path) and os.path.getsize(path) else Counter()
    entries = Counter({entry: count for entry, count in old.items() if not was_checked(entry)})
    entries |= Counter(map(entry_for, diagnostics))
    rows = sorted(
        (entry._replace(path=os.path.relpath(entry.path, os.path.dirname(path)).replace(os.sep, "/")), count)
        for entry, count in entries.items()
    )
    lines = ",".join(f"\n    {json.dumps({**entry._asdict(), 'count': count})}" for entry, count in rows)
    try:
        write_atomically(
            path, f'{{\n  "rawguard-baseline": {FORMAT},\n  "findings": [{lines}\n  ]\n}}\n'.encode()
        )
    except OSError as error:
        raise UsageError(f"cannot write the baseline {path}: {describe_os_error(error)}") from error
    return entries.total()
