"""The findings that a project has accepted for now, so that only new ones fail.

Baselines outlive releases: a change to a finding's `entry` needs a new FORMAT, and the old entries
under its `former`. Format 1 had an entry for each launch and each call on import, and format 2 has
one for each cause.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from rawguard.findings.diagnostics import REGROUPED, Diagnostic, Entry
from rawguard.findings.errors import FileError, UsageError, describe_os_error
from rawguard.findings.source import read_text

FORMAT = 2
_KEYS = ("path", "rule", "scope", "code")

WasChecked = Callable[[Entry], bool]  # whether a run would have found the entry, if it were still there


class Baselines:
    """The baseline of each source file, read on first use. `path_for` says where that is, if anywhere."""

    def __init__(self, path_for: Callable[[str], str | None]) -> None:
        self._path_for = path_for
        self._loaded: dict[str, Counter[Entry]] = {}
        self._links = _Links()

    def require(self, source_paths: Iterable[str]) -> None:
        """Read these files' baselines now, so that a damaged one is an error even with no findings."""
        for path in source_paths:
            self._links.note(path)
            self._of(path)

    def new_among(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        seen: Counter[Entry] = Counter()
        new = []
        for diagnostic in sorted(diagnostics, key=Diagnostic.order):
            entry = diagnostic.entry
            seen[entry] += 1
            if seen[entry] > self._count(entry) and not any(map(self._count, diagnostic.former)):
                new.append(diagnostic)
        return new

    def gone(self, diagnostics: list[Diagnostic], was_checked: WasChecked) -> list[Entry]:
        found = Counter(self._links.resolved(entry) for d in diagnostics for entry in (d.entry, *d.former))
        missing = (entry for known in self._loaded.values() for entry in known - found)
        return sorted(filter(was_checked, map(self._links.as_checked, missing)))

    def _count(self, entry: Entry) -> int:
        return self._of(entry.path)[self._links.resolved(entry)]

    def _of(self, source_path: str) -> Counter[Entry]:
        path = self._path_for(source_path) or ""
        if path not in self._loaded:
            known: Counter[Entry] = Counter()
            for entry, count in read_baseline(path).items() if path else ():
                known[self._links.resolved(entry)] += count
            self._loaded[path] = known
        return self._loaded[path]


class _Links:
    """Links give a folder several paths. This turns any into the real one, and that into the one checked."""

    def __init__(self) -> None:
        self._real = cache(os.path.realpath)
        self._checked: dict[str, str] = {}

    def note(self, checked_path: str) -> None:
        folder = os.path.dirname(checked_path)
        while self._real(folder) != folder:
            self._checked.setdefault(self._real(folder), folder)
            folder = os.path.dirname(folder)

    def resolved(self, entry: Entry) -> Entry:
        folder, name = os.path.split(entry.path)
        return entry._replace(path=os.path.join(self._real(folder), name))

    def as_checked(self, entry: Entry) -> Entry:
        folder = path = self.resolved(entry).path
        while folder != (folder := os.path.dirname(folder)):
            if folder in self._checked:
                return entry._replace(path=self._checked[folder] + path.removeprefix(folder))
        return entry._replace(path=path)


def read_baseline(path: str) -> Counter[Entry]:
    try:
        return _parse(read_text(path), os.path.abspath(path))
    except FileError as error:
        raise UsageError(f"baseline {path}: {error}; `--write-baseline` makes one") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"baseline {path} is damaged: {error}. Restore it, or delete it and run `--write-baseline`."
        ) from error


def _source_path(baseline: str, stored: str, version: int) -> str:
    """Return the file that a path in a baseline names. It is relative to the baseline's real folder.

    Format 1 went by the folder of a link to the baseline, and so does a tree that is made of links.
    """
    by_link, real = (
        os.path.normpath(os.path.join(os.path.dirname(path), stored))
        for path in (baseline, os.path.realpath(baseline))
    )
    is_same = os.path.realpath(by_link) == os.path.realpath(real)
    return (
        by_link
        if is_same or not os.path.lexists(real) or (version == 1 and os.path.lexists(by_link))
        else real
    )


def _stored_path(baseline: str, source: str) -> str:
    """Return the shortest way from the baseline's real folder to a source file."""
    folder, real = os.path.dirname(os.path.realpath(baseline)), os.path.realpath(source)
    in_real_folder = os.path.join(os.path.realpath(os.path.dirname(source)), os.path.basename(source))
    ways = [os.path.relpath(source, os.path.dirname(baseline)), os.path.relpath(in_real_folder, folder)]
    right = (way for way in ways if os.path.realpath(os.path.normpath(os.path.join(folder, way))) == real)
    return min(right, key=lambda way: way.split(os.sep).count("..")).replace(os.sep, "/")


def _parse(text: str, baseline: str) -> Counter[Entry]:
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
    source_path = cache(_source_path)
    for number, row in enumerate(document["findings"], 1):
        for key in _KEYS:
            if not isinstance(row, dict) or not isinstance(row.get(key), str):
                raise ValueError(f'finding {number} has no "{key}" string')
        if type(row.get("count")) is not int or row["count"] < 1:
            raise ValueError(f'finding {number} has no positive "count"')
        is_former = row.get("format", version) == 1 and row["rule"] in REGROUPED
        path = source_path(baseline, row["path"], version)
        entry = Entry(path, row["rule"], row["scope"], row["code"], 1 if is_former else FORMAT)
        entries[entry] += row["count"]
    return entries


def write_baseline(
    path: str, diagnostics: list[Diagnostic], was_checked: WasChecked, checked_paths: Iterable[str] = ()
) -> int:
    """Write a baseline, keeping the entries that this run did not cover. Return how many it holds."""
    from rawguard.findings.atomic import write_atomically

    path = os.path.abspath(path)
    old = read_baseline(path) if os.path.isfile(path) and os.path.getsize(path) else Counter()
    links, stored_path = _Links(), cache(_stored_path)
    for checked_path in checked_paths:
        links.note(checked_path)

    def stored(entry: Entry) -> Entry:
        return entry._replace(path=stored_path(path, entry.path))

    entries = Counter({stored(e): count for e, count in old.items() if not was_checked(links.as_checked(e))})
    entries |= Counter(stored(diagnostic.entry) for diagnostic in diagnostics)
    rows = sorted(entries.items())
    lines = ",".join(f"\n    {json.dumps(_row(*row))}" for row in rows)
    try:
        write_atomically(
            path, f'{{\n  "rawguard-baseline": {FORMAT},\n  "findings": [{lines}\n  ]\n}}\n'.encode()
        )
    except OSError as error:
        raise UsageError(f"cannot write the baseline {path}: {describe_os_error(error)}") from error
    return entries.total()


def _row(entry: Entry, count: int) -> dict[str, object]:
    row: dict[str, object] = {**dict(zip(_KEYS, entry, strict=False)), "count": count}
    return row if entry.format == FORMAT else {**row, "format": entry.format}
