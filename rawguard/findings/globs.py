"""Git's path patterns, for `.gitignore` files and for the config. pathspec does the matching."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any


class Globs:
    """The lines of a `.gitignore`. The last that matches decides, and a line with `!` takes a path back.

    Paths are relative, with forward slashes. A folder's ends with one.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = tuple(line for line in lines if line.strip("!/ ") and not line.startswith("#"))
        self._pieces = [(_plain_piece(line), line) for line in self.lines]
        self._folders = {"": False}

    def __repr__(self) -> str:
        return f"Globs({self.lines})"

    def verdict(self, path: str) -> bool | None:
        """Return whether the lines name this very path or take it back, or None if none matches it."""
        # pathspec takes longer to import than a file takes to check, so most lines never get there.
        name = path.rstrip("/").rpartition("/")[2]
        for line in reversed([line for piece, line in self._pieces if piece in name]):
            found = (pattern := _compiled(line)) and pattern.match_file(path)
            # It would also match whatever lies in a folder that the line names.
            if found and found.match.end() == len(path):
                return not line.startswith("!")
        return None

    def covers(self, path: str) -> bool:
        """Tell whether the lines name the path or a folder above it."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            parent = folder[: folder.rfind("/") + 1]
            self._folders[folder] = self.covers(parent) or bool(self.verdict(f"{folder}/"))
        return self._folders[folder] or bool(name and self.verdict(path))


def _plain_piece(line: str) -> str:
    """Return some text that is in the name of whatever a line matches."""
    last = re.sub(r"\[.*\]|\\.", "*", line.removeprefix("!")).strip().rstrip("/").rpartition("/")[2]
    return max(re.split(r"[*?]", last), key=len)


@cache
def _compiled(line: str) -> Any:
    """Return pathspec's pattern for a line. A malformed line has none, and in git matches nothing."""
    from pathspec import GitIgnoreSpec

    # To pathspec, a last part of only stars is the rest of the path, however long or empty.
    line = re.sub(r"(?<![^/!])(?:(\*\*)\*?|\*)(?=/?$)", lambda stars: "**/?*" if stars[1] else "?*", line)
    with suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
        return next(iter(GitIgnoreSpec.from_lines([line], backend="simple").patterns), None)
    return None


def literally(path: str) -> str:
    """Return the pattern that matches just this text."""
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", path)


def config_globs(patterns: Iterable[str]) -> Globs:
    """Compile patterns from a config or a flag, where a path may start with `./` or have backslashes."""
    lines = [re.sub(r"^(!?)\./", r"\1/", re.sub(r"\\(?![][!# ])", "/", pattern)) for pattern in patterns]
    if not any(line.startswith("!") for line in lines):
        # As nothing is taken back, the folder of `a/**` need not be entered, nor its config be read.
        lines = [re.sub(r"^/?(.+)/\*\*$", r"/\1/", line) for line in lines]
    return Globs(f"\\{line}" if line.startswith("#") else line for line in lines)
