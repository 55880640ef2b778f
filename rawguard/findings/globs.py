"""Git's path patterns, for `.gitignore` files and for the config.

Patterns are matched on every run, and importing pathspec takes longer than checking a file does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_MEMBER = r"\[:[^\]]*:\]|(?:\\.|[^\\])(?:-(?:\\.|[^\\\]]))?"
# A `]` that comes first in brackets is a member.
_PARTS = rf"(?<![^/])\*\*+(?:/|\Z)|\*+|\[[!^]?+(?>{_MEMBER})(?:(?!\])(?>{_MEMBER}))*+\]|\\.|."
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_NOTHING = "(?!)"  # what a malformed pattern matches


class Globs:
    """The lines of a `.gitignore`. The last that matches decides, and a line with `!` takes a path back.

    Paths are relative, with forward slashes.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = tuple(line for line in lines if line.removeprefix("!").strip("/"))
        # One group for each line, the last line first.
        groups = (f"({_translate_line(line.removeprefix('!'))})" for line in reversed(self.lines))
        self._pattern = re.compile("|".join(groups) or _NOTHING, re.DOTALL)
        self._folders = {"": False}

    def __repr__(self) -> str:
        return f"Globs({self.lines})"

    def verdict(self, path: str, *, is_folder: bool) -> bool | None:
        """Return whether the lines name this very path or take it back, or None if none matches it."""
        match = self._pattern.match(f"{'d' if is_folder else 'f'}{path.rpartition('/')[2]}//{path}")
        return self.lines[-match.lastindex][0] != "!" if match and match.lastindex else None

    def covers(self, path: str) -> bool:
        """Tell whether the lines name the path or a folder above it. A folder's path ends with a slash."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            parent = folder[: folder.rfind("/") + 1]
            self._folders[folder] = self.covers(parent) or bool(self.verdict(folder, is_folder=True))
        return self._folders[folder] or bool(name and self.verdict(path, is_folder=False))


def config_globs(patterns: Iterable[str]) -> Globs:
    """Compile patterns from a config or a flag, where a path may start with `./` or have backslashes."""
    lines = [re.sub(r"^(!?)\./", r"\1/", re.sub(r"\\(?![][!# ])", "/", pattern)) for pattern in patterns]
    if not any(line.startswith("!") for line in lines):
        # As nothing is taken back, the folder of `a/**` need not be entered, nor its config be read.
        lines = [re.sub(r"^/?(.+)/\*\*$", r"/\1/", line) for line in lines]
    return Globs(lines)


def _translate_line(line: str) -> str:
    """Return a regex for "d" (a folder) or "f", the name, "//" and the path. Most lines fail on the name."""
    kind = "d" if line.endswith("/") else "."
    line = line.removesuffix("/")
    parts = re.findall(_PARTS, line.removeprefix("/"), re.DOTALL)
    if "/" not in line:
        return f"{kind}{''.join(map(_translate_part, parts))}//"
    if re.search(r"(?<![^/])\*\*+\Z", line):  # everything inside
        return f"{kind}[^/]*+//{''.join(map(_translate_part, parts[:-1]))}."
    return rf"{kind}[^/]*+//{''.join(map(_translate_part, parts))}\Z"


def _translate_part(part: str) -> str:
    if part.startswith("*"):
        return "(?:.*/)?" if part.endswith("/") else "[^/]*"
    if part == "?":
        return "[^/]"
    if part in ("[", "\\"):
        return _NOTHING
    if not part.startswith("["):
        return re.escape(part[-1])
    is_negated = part[1] in "!^"
    members = ""
    for member in re.findall(_MEMBER, part[1 + is_negated : -1], re.DOTALL):
        if not member.startswith("[:"):
            characters = re.findall(r"\\?(.)", member, re.DOTALL)
            members += f"{re.escape(characters[0])}-{re.escape(max(characters[0], characters[-1]))}"
        elif member[2:-2] in _CLASSES:
            members += _CLASSES[member[2:-2]]
        else:
            return _NOTHING
    return f"(?!/)[{'^' * is_negated}{members}]"
