"""Turns the paths on a command line into the source files to check."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rawguard.findings.errors import UsageError, describe_os_error
from rawguard.findings.source import language_of
from rawguard.lint.workspace.gitignore import GitIgnores
from rawguard.lint.workspace.settings import Settings

_NEVER_SOURCE = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".ipynb_checkpoints", "__pycache__", "node_modules"}
)


class Failure(NamedTuple):
    path: str
    reason: str


def discover(paths: Iterable[str], settings: Settings) -> tuple[list[str], list[Failure]]:
    """Return absolute paths, each once. A file that is named outright is checked even if git ignores it."""
    files: dict[str, None] = {}
    failures: list[Failure] = []
    for path in map(os.path.abspath, paths):
        if os.path.isdir(path):
            files.update(dict.fromkeys(walk(path, settings, failures.append)))
        elif settings.excludes(path):
            continue
        elif language_of(path):
            files[path] = None
        elif not os.path.lexists(path):
            failures.append(Failure(path, "no such file or directory"))
    return sorted(files), failures


def walk(
    top: str,
    settings: Settings,
    on_failure: Callable[[Failure], None],
    marks: Sequence[str] = (),
) -> Iterator[str]:
    """Yield the source files below `top` that neither git nor the config leaves out.

    With `marks`, it lists one project: it skips a folder that holds one of them, or a faulty config.
    """
    stack = [(top, GitIgnores.above(top))]
    while stack:
        folder, ignores = stack.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            on_failure(Failure(folder, describe_os_error(error)))
            continue
        is_environment = "pyvenv.cfg" in entries or "conda-meta" in entries
        if folder != top and (is_environment or any(mark in entries for mark in marks)):
            continue
        ignores = ignores.entering(folder, entries)
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False):
                is_hidden = name in _NEVER_SOURCE or ignores.hide(entry.path, is_folder=True)
                if not is_hidden and not _excludes_folder(settings, entry.path, is_lenient=bool(marks)):
                    stack.append((entry.path, ignores))
            elif language_of(name) and not ignores.hide(entry.path, is_folder=False):
                is_link_to_folder = entry.is_symlink() and os.path.isdir(entry.path)
                if not is_link_to_folder and not settings.excludes(entry.path):
                    yield entry.path


def _excludes_folder(settings: Settings, folder: str, *, is_lenient: bool) -> bool:
    try:
        return settings.excludes(os.path.join(folder, ""))
    except UsageError:
        if is_lenient:
            return True
        raise
