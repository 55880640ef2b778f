"""The .gitignore files that hold in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from typing import NamedTuple

from rawguard.findings.errors import FileError
from rawguard.findings.globs import translate
from rawguard.findings.source import read_text


class _IgnoreFile(NamedTuple):
    prefix: str
    # One group for each line, the last line first, since the last that matches decides.
    # It is matched against "d" for a folder or "f", the name, "//", and the relative path.
    lines: re.Pattern[str]
    hides: tuple[bool, ...]


class GitIgnores(NamedTuple):
    files: tuple[_IgnoreFile, ...] = ()  # innermost first

    @staticmethod
    def above(folder: str) -> GitIgnores:
        """Those from the repository's root down to the folder's parent; none outside a repository."""
        parents = []
        while not os.path.lexists(os.path.join(folder, ".git")):
            folder, child = os.path.dirname(folder), folder
            if folder == child:
                return GitIgnores()
            parents.append(folder)
        ignores = GitIgnores()
        for parent in reversed(parents):
            ignores = ignores.entering(
                parent, (".gitignore", ".git") if parent == folder else (".gitignore",)
            )
        return ignores

    def entering(self, folder: str, names: Container[str]) -> GitIgnores:
        files = self.files
        if ".git" in names:
            files = _load(folder, os.path.join(".git", "info", "exclude"))
        if ".gitignore" in names:
            files = _load(folder, ".gitignore") + files
        return GitIgnores(files)

    def hide(self, path: str, *, is_folder: bool) -> bool:
        kind = "d" if is_folder else "f"
        for file in self.files:
            relative = path.removeprefix(file.prefix).replace(os.sep, "/")
            match = file.lines.match(f"{kind}{relative.rpartition('/')[2]}//{relative}")
            if match and match.lastindex:
                return file.hides[match.lastindex - 1]
        return False


def _load(folder: str, name: str) -> tuple[_IgnoreFile, ...]:
    try:
        text = read_text(os.path.join(folder, name))
    except FileError:
        return ()
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in reversed(text.splitlines())]
    lines = [line for line in lines if line.strip("!/") and not line.startswith("#")]
    if not lines:
        return ()
    pattern = re.compile(
        "|".join(f"({_translate_line(line.removeprefix('!'))})" for line in lines), re.DOTALL
    )
    return (_IgnoreFile(os.path.join(folder, ""), pattern, tuple(line[0] != "!" for line in lines)),)


def _translate_line(line: str) -> str:
    kind = "d" if line.endswith("/") else "."
    line = line.rstrip("/")
    return rf"{kind}[^/]*+//{translate(line)}\Z" if "/" in line else f"{kind}{translate(line)}//"
