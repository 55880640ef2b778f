"""Turns the paths on a command line into the source files to check."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from rawguard.findings.errors import FileError, UsageError, describe_os_error
from rawguard.findings.globs import Globs
from rawguard.findings.source import language_of, read_text
from rawguard.lint.engine.settings import Settings

_NEVER_SOURCE = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".ipynb_checkpoints", "__pycache__", "node_modules"}
)
_LONGEST_SHEBANG = 256

# The patterns of each ignore file that holds in a folder, innermost first, with the folder that it is about.
_GitIgnores = list[tuple[str, Globs]]


class Failure(NamedTuple):
    path: str
    reason: str


class Discovered(NamedTuple):
    files: list[str]  # absolute, each once
    failures: list[Failure]
    skipped: list[str]  # the named files that are neither C++ nor Python


def discover(paths: Iterable[str], settings: Settings) -> Discovered:
    """Return what the paths lead to. A file that is named outright is checked even if git ignores it."""
    files, failures, skipped = set[str](), list[Failure](), list[str]()
    for path in map(os.path.abspath, paths):
        if os.path.isdir(path):
            files.update(walk(path, settings, failures.append))
        elif settings.excludes(path):
            continue
        elif language_of(path) or is_python_script(_start_of(path)):
            files.add(path)
        elif os.path.lexists(path):
            skipped.append(path)
        else:
            failures.append(Failure(path, "no such file or directory"))
    return Discovered(sorted(files), failures, skipped)


def is_python_script(data: bytes) -> bool:
    line = data[:_LONGEST_SHEBANG].removeprefix(codecs.BOM_UTF8).partition(b"\n")[0]
    return line.startswith(b"#!") and (b"python" in line or b"uv run" in line)


def _start_of(path: str) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as stream:
        return stream.read(_LONGEST_SHEBANG)


def walk(
    top: str,
    settings: Settings,
    on_failure: Callable[[Failure], None],
    marks: Sequence[str] = (),
) -> Iterator[str]:
    """Yield the source files below `top` that neither git nor the config leaves out.

    With `marks`, it lists one project: it skips a folder that holds one of them, or a faulty config.
    """
    stack = [(top, _ignores_above(top))]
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
        ignores = _ignores_in(folder, entries, ignores)
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False):
                is_hidden = name in _NEVER_SOURCE or _is_ignored(entry.path + os.sep, ignores)
                if not is_hidden and not _excludes_folder(settings, entry.path, is_lenient=bool(marks)):
                    stack.append((entry.path, ignores))
            elif language_of(name) and not _is_ignored(entry.path, ignores):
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


def is_git_ignored(path: str) -> bool:
    return _is_ignored(path, _ignores_above(path))


def _ignores_above(folder: str) -> _GitIgnores:
    """Return the ignore files from the repository's root down to the folder's parent."""
    parents = []
    while not os.path.lexists(os.path.join(folder, ".git")):
        folder, child = os.path.dirname(folder), folder
        if folder == child:
            return []
        parents.append(folder)
    ignores: _GitIgnores = []
    for parent in reversed(parents):
        ignores = _ignores_in(
            parent, (".gitignore", ".git") if parent == folder else (".gitignore",), ignores
        )
    return ignores


def _ignores_in(folder: str, names: Container[str], outer: _GitIgnores) -> _GitIgnores:
    if ".git" in names:
        outer = _ignore_file(folder, os.path.join(".git", "info", "exclude"))
    return _ignore_file(folder, ".gitignore") + outer if ".gitignore" in names else outer


def _ignore_file(folder: str, name: str) -> _GitIgnores:
    try:
        globs = Globs(read_text(os.path.join(folder, name)).splitlines())
    except FileError:
        return []
    return [(os.path.join(folder, ""), globs)] if globs.lines else []


def _is_ignored(path: str, ignores: _GitIgnores) -> bool:
    for prefix, globs in ignores:
        if (verdict := globs.verdict(path.removeprefix(prefix).replace(os.sep, "/"))) is not None:
            return verdict
    return False
