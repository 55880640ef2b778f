"""The linter's keys of a config file."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from rawguard.findings.config import RUN_TABLE, as_string, as_strings, as_table, refuse_unknown_keys
from rawguard.findings.errors import UsageError, unknown
from rawguard.findings.globs import compile_globs
from rawguard.lint import rules
from rawguard.lint.api.wrappers import BUILT_IN, RAW_CALLS, RESTORE, Wrappers

_KEYS = (
    "select",
    "ignore",
    "exclude",
    "baseline",
    "guards",
    "overlap-checks",
    "wrappers",
    "per-file-ignores",
)


class Config(NamedTuple):
    folder: str = ""  # patterns are relative to it
    select: frozenset[str] | None = None
    ignore: frozenset[str] = frozenset()
    exclude: re.Pattern[str] | None = None
    baseline: str | None = None
    guards: tuple[str, ...] = ()
    overlap_checks: tuple[str, ...] = ()
    wrappers: Wrappers | None = None  # None until the user has chosen
    per_file_ignores: tuple[tuple[re.Pattern[str], frozenset[str]], ...] = ()

    def excludes(self, path: str) -> bool:
        return self.exclude is not None and self._matches(self.exclude, path)

    def ignored_in(self, path: str) -> set[str]:
        return {name for glob, names in self.per_file_ignores if self._matches(glob, path) for name in names}

    def _matches(self, glob: re.Pattern[str], path: str) -> bool:
        return bool(glob.match(path.removeprefix(os.path.join(self.folder, "")).replace(os.sep, "/")))


def parse_config(table: dict[str, Any], folder: str) -> Config:
    refuse_unknown_keys(table, (*_KEYS, RUN_TABLE))
    catalog = rules.catalog()

    def strings(key: str) -> list[str]:
        return as_strings(table.get(key, []), key)

    per_file = as_table(table.get("per-file-ignores", {}), "per-file-ignores")
    if misplaced := [key for key in per_file if key in _KEYS]:
        raise UsageError(f"`{misplaced[0]}` is inside [per-file-ignores]; move it above that table")
    baseline = table.get("baseline")
    return Config(
        folder=folder,
        select=catalog.expand(strings("select"), hints_too=False) if "select" in table else None,
        ignore=catalog.expand(strings("ignore")),
        exclude=compile_globs(strings("exclude")) if "exclude" in table else None,
        baseline=None if baseline is None else os.path.join(folder, as_string(baseline, "baseline")),
        guards=tuple(_identifier(name, "guards") for name in strings("guards")),
        overlap_checks=tuple(_identifier(name, "overlap-checks") for name in strings("overlap-checks")),
        wrappers=_wrappers(table["wrappers"]) if "wrappers" in table else None,
        per_file_ignores=tuple(
            (compile_globs([pattern]), catalog.expand(as_strings(names, f"per-file-ignores.{pattern}")))
            for pattern, names in per_file.items()
        ),
    )


def _wrappers(value: object) -> Wrappers:
    if isinstance(value, str):
        if value not in BUILT_IN:
            raise UsageError(unknown("wrappers", value, BUILT_IN))
        return BUILT_IN[value]
    calls = {key: as_string(name, f"wrappers.{key}") for key, name in as_table(value, "wrappers").items()}
    include = calls.pop("include", None)
    for key, name in calls.items():
        if key not in RAW_CALLS and key != RESTORE:
            raise UsageError(unknown("key in `wrappers`", key, ["include", *RAW_CALLS, RESTORE]))
        _identifier(name, f"wrappers.{key}")
    if include and not re.fullmatch(r'<[^<>"\n]+>|"[^<>"\n]+"', include):
        if re.search(r'[<>"\n]', include):
            raise UsageError(f"`wrappers.include` must look like <gpu/device.h>, not {include!r}")
        include = f'"{include}"'
    return Wrappers("project", include, calls)


def _identifier(name: str, key: str) -> str:
    """Checks a possibly qualified name. Rules match the last part of the names in a list."""
    if not re.fullmatch(r"(::)?\w+((::|\.)\w+)*", name):
        raise UsageError(f"`{key}` takes names of functions, classes or macros, not {name!r}")
    return re.split(r"::|\.", name)[-1]
