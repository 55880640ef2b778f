"""Reads one config file, and refuses what it does not understand."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from rawguard.lint import rules
from rawguard.lint.errors import FileError, UsageError
from rawguard.lint.globs import compile_globs
from rawguard.lint.source import read_text
from rawguard.lint.wrappers import BUILT_IN, RAW_CALLS, RESTORE, Wrappers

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


def config_in(folder: str) -> Config | None:
    for name in ("rawguard.toml", "pyproject.toml"):
        path = os.path.join(folder, name)
        if os.path.lexists(path) and (config := load_config(path)):
            return config
    return None


def load_config(path: str) -> Config | None:
    """None for a pyproject.toml with no table of ours."""
    try:
        table = _read_table(path)
        return None if table is None else _parse(table, os.path.dirname(os.path.abspath(path)))
    except (FileError, UsageError, re.error) as error:
        raise UsageError(f"{path}: {error}") from error


def _read_table(path: str) -> dict[str, Any] | None:
    text = read_text(path)
    is_pyproject = os.path.basename(path) == "pyproject.toml"
    # Someone else's pyproject.toml is not ours to refuse.
    if is_pyproject and not re.search(r"(?m)^\s*(\[\s*)?(tool\s*\.\s*)?[\"']?rawguard\b", text):
        return None
    import tomllib

    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from error
    tool = document.get("tool")
    if isinstance(tool, dict) and "rawguard" in tool:
        return _table(tool["rawguard"], "tool.rawguard")
    return None if is_pyproject else document


def _parse(table: dict[str, Any], folder: str) -> Config:
    for key in table:
        if key not in _KEYS:
            raise UsageError(rules.unknown("key", key, _KEYS))

    def strings(key: str) -> list[str]:
        return _strings(table.get(key, []), key)

    per_file = _table(table.get("per-file-ignores", {}), "per-file-ignores")
    if misplaced := [key for key in per_file if key in _KEYS]:
        raise UsageError(f"`{misplaced[0]}` is inside [per-file-ignores]; move it above that table")
    baseline = table.get("baseline")
    return Config(
        folder=folder,
        select=rules.expand(strings("select"), hints_too=False) if "select" in table else None,
        ignore=rules.expand(strings("ignore")),
        exclude=compile_globs(strings("exclude")) if "exclude" in table else None,
        baseline=None if baseline is None else os.path.join(folder, _string(baseline, "baseline")),
        guards=tuple(_identifier(name, "guards") for name in strings("guards")),
        overlap_checks=tuple(_identifier(name, "overlap-checks") for name in strings("overlap-checks")),
        wrappers=_wrappers(table["wrappers"]) if "wrappers" in table else None,
        per_file_ignores=tuple(
            (compile_globs([pattern]), rules.expand(_strings(names, f"per-file-ignores.{pattern}")))
            for pattern, names in per_file.items()
        ),
    )


def _wrappers(value: object) -> Wrappers:
    if isinstance(value, str):
        if value not in BUILT_IN:
            raise UsageError(rules.unknown("wrappers", value, BUILT_IN))
        return BUILT_IN[value]
    calls = {key: _string(name, f"wrappers.{key}") for key, name in _table(value, "wrappers").items()}
    include = calls.pop("include", None)
    for key, name in calls.items():
        if key not in RAW_CALLS and key != RESTORE:
            raise UsageError(rules.unknown("key in `wrappers`", key, ["include", *RAW_CALLS, RESTORE]))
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


def _table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"`{key}` must be a table, not {value!r}")
    return value


def _strings(value: object, key: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f"`{key}` must be a list of strings, not {value!r}")
    return value


def _string(value: object, key: str) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"`{key}` must be a string that is not empty, not {value!r}")
    return value
