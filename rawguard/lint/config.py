"""The linter's keys of a config file."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from rawguard.findings.catalog import FAIL_LEVELS, Severity
from rawguard.findings.config import RUN_TABLE, as_string, as_strings, as_table, refuse_unknown_keys
from rawguard.findings.errors import UsageError, unknown
from rawguard.findings.globs import Globs, config_globs
from rawguard.lint.api.wrappers import BUILT_IN, RESTORE, Wrappers
from rawguard.lint.catalog import catalog

_KEYS = (
    "select",
    "ignore",
    "exclude",
    "baseline",
    "fail-on",
    "guards",
    "overlap-checks",
    "wrappers",
    "per-file-ignores",
)


class _PerFileIgnore(NamedTuple):
    globs: Globs
    is_negated: bool  # It holds for the files that do not match.
    rules: frozenset[str]


class Config(NamedTuple):
    folder: str = ""  # patterns are relative to it
    select: frozenset[str] | None = None
    named: frozenset[str] = frozenset()  # the rules whose hints are shown
    ignore: frozenset[str] = frozenset()
    exclude: Globs | None = None
    baseline: str | None = None
    guards: tuple[str, ...] = ()
    overlap_checks: tuple[str, ...] = ()
    wrappers: Wrappers | None = None  # None until the user has chosen
    per_file_ignores: tuple[_PerFileIgnore, ...] = ()
    fail_on: Severity = "hint"  # the mildest severity that makes the exit status 1

    def excludes(self, path: str) -> bool:
        return self.exclude is not None and self.exclude.covers(self._relative(path))

    def ignored_in(self, path: str) -> set[str]:
        relative = self._relative(path)
        return {
            name
            for globs, is_negated, names in self.per_file_ignores
            if globs.covers(relative) != is_negated
            for name in names
        }

    def _relative(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.folder, "")).replace(os.sep, "/")


def parse_config(table: dict[str, Any], folder: str) -> Config:
    refuse_unknown_keys(table, (*_KEYS, RUN_TABLE))
    expand = catalog().expand

    def strings(key: str) -> list[str]:
        return as_strings(table.get(key, []), key)

    per_file = as_table(table.get("per-file-ignores", {}), "per-file-ignores")
    if misplaced := [key for key in per_file if key in _KEYS]:
        raise UsageError(f"`{misplaced[0]}` is inside [per-file-ignores]; move it above that table")
    baseline = table.get("baseline")
    return Config(
        folder=folder,
        select=expand(strings("select"), hints_too=False) if "select" in table else None,
        named=catalog().named_by(strings("select")),
        ignore=expand(strings("ignore")),
        exclude=config_globs(strings("exclude")) if "exclude" in table else None,
        baseline=None if baseline is None else os.path.join(folder, as_string(baseline, "baseline")),
        guards=tuple(_identifier(name, "guards") for name in strings("guards")),
        overlap_checks=tuple(_identifier(name, "overlap-checks") for name in strings("overlap-checks")),
        wrappers=_wrappers(table["wrappers"]) if "wrappers" in table else None,
        per_file_ignores=tuple(
            _PerFileIgnore(
                config_globs([pattern.removeprefix("!")]),
                pattern.startswith("!"),
                expand(as_strings(names, f"per-file-ignores.{pattern}")),
            )
            for pattern, names in per_file.items()
        ),
        fail_on=_fail_level(as_string(table["fail-on"], "fail-on")) if "fail-on" in table else "hint",
    )


def _fail_level(name: str) -> Severity:
    if name not in FAIL_LEVELS:
        raise UsageError(unknown("`fail-on` level", name, FAIL_LEVELS))
    return name


def _wrappers(value: object) -> Wrappers:
    from rawguard.lint.api.cpp import RAW_CALLS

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
    """Check a name that may be qualified, and return its last part, which is what rules match."""
    if not re.fullmatch(r"(::)?\w+((::|\.)\w+)*", name):
        raise UsageError(f"`{key}` takes names of functions, classes or macros, not {name!r}")
    return re.split(r"::|\.", name)[-1]
