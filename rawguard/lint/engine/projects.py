"""Which project a file belongs to, and which files a project has."""

from __future__ import annotations

import os
from typing import NamedTuple

from rawguard.lint.engine.discovery import walk
from rawguard.lint.engine.settings import Settings

_MARKS = ("rawguard.toml", "pyproject.toml", "setup.py")


class Project(NamedTuple):
    root: str
    checked: list[str]
    is_whole: bool  # `checked` holds all of its files


class Projects:
    def __init__(self, settings: Settings, named: list[str], files: list[str]) -> None:
        """`named` are the absolute paths on the command line, and `files` the files that they led to."""
        self._settings = settings
        self._folders = sorted(path for path in named if os.path.isdir(path))
        self._files = set(named).intersection(files)
        self._marks: dict[str, tuple[str | None, str | None]] = {}

    def holding(self, paths: list[str]) -> list[Project]:
        """Sort the files to check by project."""
        by_folder: dict[str, list[str]] = {}
        for path in paths:
            by_folder.setdefault(path.rpartition(os.sep)[0] or os.sep, []).append(path)
        by_root: dict[str, list[str]] = {}
        for folder, files in by_folder.items():
            by_root.setdefault(self.marked_root(folder) or self._named_root(folder), []).extend(files)
        return [
            Project(root, checked, any(_is_within(root, folder) for folder in self._folders))
            for root, checked in sorted(by_root.items())
        ]

    def files_of(self, project: Project) -> list[str]:
        """Return all of a project's files. A folder that is a project of its own is no part of it."""
        root = project.root
        if project.is_whole or (_is_too_wide(root) and not os.path.lexists(os.path.join(root, ".git"))):
            return sorted(project.checked)
        is_marked = self.marked_root(root) is not None
        marks = (".git",) if is_marked else (".git", *_MARKS)
        others = walk(root, self._settings, lambda failure: None, marks)
        return sorted({*project.checked, *others})

    def marked_root(self, folder: str) -> str | None:
        repository, outermost = self._marks_above(folder)
        return repository or outermost

    def _marks_above(self, folder: str) -> tuple[str | None, str | None]:
        """Return the nearest folder with `.git`, and the outermost with any other mark."""
        if folder not in self._marks:
            parent = os.path.dirname(folder)
            repository, outermost = self._marks_above(parent) if parent != folder else (None, None)
            if os.path.lexists(folder + os.sep + ".git"):
                repository = folder
            elif not (repository or outermost) and any(os.path.lexists(folder + os.sep + m) for m in _MARKS):
                outermost = folder
            self._marks[folder] = repository, outermost
        return self._marks[folder]

    def _named_root(self, folder: str) -> str:
        if named := next((each for each in self._folders if _is_within(folder, each)), None):
            return named
        if "" not in self._marks:
            holders = (os.path.dirname(path) for path in self._files)
            unmarked = {holder for holder in holders if not self.marked_root(holder)}
            self._marks[""] = os.path.commonpath(unmarked or [folder]), None
        common = self._marks[""][0] or folder
        return folder if _is_too_wide(common) else common


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _is_too_wide(folder: str) -> bool:
    return os.path.dirname(folder) == folder or folder == os.path.expanduser("~")
