"""Tells a project's vendored folders and its tests from the rest, by their paths."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from rawguard.findings.errors import FileError
from rawguard.findings.source import read_text

_VENDORED = re.compile(r"(?i)(?:third|3rd)[-_]?party|_?vendor(?:ed)?")
# A folder with such a name may be the project's own, unless it holds someone's licence.
_MAY_BE_VENDORED = re.compile(r"(?i)extern(?:als?)?|_?deps|dependencies|submodules")
_LICENCE = re.compile(r"(?i)licen[cs]e|copying")
_PYTHON_TEST = re.compile(r"(?:test_.*|.*_test)\.py")


def vendored_folders(root: str, paths: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """Return the outermost folders of other people's code. All paths are relative to the root."""
    folders = {folder for path in paths for folder in path.parents[:-1]}
    found = {folder for folder in folders if _is_vendored(root, folder)} | _submodules(root)
    return sorted(folder for folder in found if found.isdisjoint(folder.parents))


def _is_vendored(root: str, folder: PurePosixPath) -> bool:
    path = os.path.join(root, folder)
    if _VENDORED.fullmatch(folder.name) or os.path.lexists(os.path.join(path, ".git")):
        return True
    is_suspect = _MAY_BE_VENDORED.fullmatch(folder.name) is not None
    return is_suspect and any(_LICENCE.match(name) for _, _, names in os.walk(path) for name in names)


def _submodules(root: str) -> set[PurePosixPath]:
    """Return them whether or not they are checked out, as they may be on the next machine."""
    with suppress(FileError):
        listed = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', read_text(os.path.join(root, ".gitmodules")))
        return set(map(PurePosixPath, listed))
    return set()


def python_tests(paths: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    return [path for path in paths if _PYTHON_TEST.fullmatch(path.name)]
