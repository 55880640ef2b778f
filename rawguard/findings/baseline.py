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

from rawguard.findings.diagnostics import Diagnostic, Entry
from rawguard.findings.errors import FileError, UsageError, describe_os_error
from rawguard.findings.source import read_text

FORMAT = 2
_KEYS = ("path", "rule", "scope", "code")
_REGROUPED_IN_FORMAT_2 = ("unguarded-launch", "import-time-cuda")

WasChecked = Callable[[Entry], bool]  # whether a run would have found the entry, if it were still there


class Baselines:
    """The baseline of each source file, read on first use. `path_for` says where that is, if anywhere."""

    def __init__(self, path_for: Callable[[str], str | None]) -> None:
        self._path_for = path_for
        self._loaded: dict[str, Counter[Entry]] = {}

    def require(self, source_paths: Iterable[str]) -> None:
        """Read these files' baselines now, so that a damaged one is an error even with no findings."""
        for path in source_paths:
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
        found = Counter(_resolved(entry) for d in diagnostics for entry in (d.entry, *d.former))
        return sorted(
            entry for known in self._loaded.values() for entry in known - found if was_checked(entry)
        )

    def _count(self, entry: Entry) -> int:
        return self._of(entry.path)[_resolved(entry)]

    def _of(self, source_path: str) -> Counter[Entry]:
        path = self._path_for(source_path) or ""
        if path not in self._loaded:
            self._loaded[path] = read_baseline(path) if path else Counter()
        return self._loaded[path]


def _resolved(entry: Entry) -> Entry:
    """Return the entry with the links among its folders followed, as one file has several such paths."""
    return entry._replace(path=in_real_folder(entry.path))


def in_real_folder(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def read_baseline(path: str) -> Counter[Entry]:
    try:
        return _parse(read_text(path), _folder_of(path))
    except FileError as error:
        raise UsageError(f"baseline {path}: {error}; `--write-baseline` makes one") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"baseline {path} is damaged: {error}. Restore it, or delete it and run `--write-baseline`."
        ) from error


def _folder_of(path: str) -> str:
    """Return the folder that a baseline's paths are relative to."""
    return os.path.dirname(os.path.realpath(path))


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
        for key in _KEYS:
            if not isinstance(row, dict) or not isinstance(row.get(key), str):
                raise ValueError(f'finding {number} has no "{key}" string')
        if type(row.get("count")) is not int or row["count"] < 1:
            raise ValueError(f'finding {number} has no positive "count"')
        is_former = row.get("format", version) == 1 and row["rule"] in _REGROUPED_IN_FORMAT_2
        path = os.path.normpath(os.path.join(folder, row["path"]))
        entry = Entry(path, row["rule"], row["scope"], row["code"], 1 if is_former else FORMAT)
        entries[_resolved(entry)] += row["count"]
    return entries


def write_baseline(path: str, diagnostics: list[Diagnostic], was_checked: WasChecked) -> int:
    """Write a baseline, keeping the entries that this run did not cover. Return how many it holds."""
    from rawguard.findings.atomic import write_atomically

    path = os.path.abspath(path)
    old = read_baseline(path) if os.path.isfile(path) and os.path.getsize(path) else Counter()
    entries = Counter({entry: count for entry, count in old.items() if not was_checked(entry)})
    entries |= Counter(_resolved(diagnostic.entry) for diagnostic in diagnostics)
    folder = _folder_of(path)
    rows = sorted(
        (entry._replace(path=os.path.relpath(entry.path, folder).replace(os.sep, "/")), count)
        for entry, count in entries.items()
    )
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
