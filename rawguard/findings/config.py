"""Finds and reads a config file. What its keys mean is up to the command that reads it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rawguard.findings.errors import FileError, UsageError, unknown
from rawguard.findings.source import read_text

RUN_TABLE = "run"  # `rawguard run` reads this table, and the linter the keys outside it

T = TypeVar("T")
Parser = Callable[[dict[str, Any], str], T]  # given our table, and the folder that paths are relative to


def config_in(folder: str, parse: Parser[T]) -> T | None:
    """Return the config that lies in this very folder, if there is one."""
    for name in ("rawguard.toml", "pyproject.toml"):
        path = os.path.join(folder, name)
        if os.path.lexists(path) and (config := _load(path, parse)) is not None:
            return config
    return None


def config_named(path: str, parse: Parser[T]) -> T:
    """Return the config that `--config` names."""
    if (config := _load(path, parse)) is None:
        raise UsageError(f"{path}: it has no [tool.rawguard] table")
    return config


def _load(path: str, parse: Parser[T]) -> T | None:
    try:
        table = _read_table(path)
        return None if table is None else parse(table, os.path.dirname(os.path.abspath(path)))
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
        return as_table(tool["rawguard"], "tool.rawguard")
    return None if is_pyproject else document


def refuse_unknown_keys(table: dict[str, Any], keys: Sequence[str], kind: str = "key") -> None:
    for key in table:
        if key not in keys:
            raise UsageError(unknown(kind, key, keys))


def as_table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"`{key}` must be a table, not {value!r}")
    return value


def as_strings(value: object, key: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f"`{key}` must be a list of strings, not {value!r}")
    return value


def as_string(value: object, key: str) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"`{key}` must be a string that is not empty, not {value!r}")
    return value
