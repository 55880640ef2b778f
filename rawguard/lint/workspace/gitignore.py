"""The .gitignore files that hold in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from typing import NamedTuple

from rawguard.findings.errors import FileError
from rawguard.findings.globs import Globs
from rawguard.findings.source import read_text


class _IgnoreFile(NamedTuple):
    prefix: str
    globs: Globs


class GitIgnores(NamedTuple):
    files: tuple[_IgnoreFile, ...] = ()  # innermost first

    @staticmethod
    def above(folder: str) -> GitIgnores:
        """Return the ignore files from the repository's root down to the folder's parent."""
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
        for file in self.files:
            relative = path.removeprefix(file.prefix).replace(os.sep, "/")
            if (verdict := file.globs.verdict(relative, is_folder=is_folder)) is not None:
                return verdict
        return False


def _load(folder: str, name: str) -> tuple[_IgnoreFile, ...]:
    try:
        text = read_text(os.path.join(folder, name))
    except FileError:
        return ()
    lines = (line.removesuffix("\r") for line in text.split("\n") if not line.startswith("#"))
    globs = Globs(re.sub(r"(\\.)| +$", r"\1", line) for line in lines)
    return (_IgnoreFile(os.path.join(folder, ""), globs),) if globs.lines else ()
