"""`rawguard init`: gives a project a config, a baseline and a hook, and says how to run its tests."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from rawguard.findings.atomic import write_atomically
from rawguard.findings.baseline import write_baseline
from rawguard.findings.config import config_in
from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.globs import literally
from rawguard.findings.source import Source, decode, read_bytes
from rawguard.findings.terminal import plural, printable, tell
from rawguard.lint.adoption import layout, texts
from rawguard.lint.adoption.own_code import OwnCode
from rawguard.lint.catalog import catalog
from rawguard.lint.commands import summary
from rawguard.lint.commands.check import tell_failures
from rawguard.lint.config import parse_config
from rawguard.lint.engine.discovery import discover, is_git_ignored
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.projects import Projects
from rawguard.lint.engine.run import Run
from rawguard.lint.engine.settings import Flags, Settings
from rawguard.lint.engine.workspace import Workspace
from rawguard.lint.fixes.diff import unified_diff
from rawguard.lint.syntax.words import as_bytes, as_text, has_word

_BASELINE = "rawguard-baseline.json"
_PRE_COMMIT, _LINTRUNNER = ".pre-commit-config.yaml", ".lintrunner.toml"
_HOOKS = {_PRE_COMMIT: texts.with_pre_commit_hook, _LINTRUNNER: texts.with_lintrunner_entry}


def init(*, asks: bool) -> int:
    root = Projects(Settings(Flags()), [], []).marked_root(os.getcwd()) or os.getcwd()
    os.chdir(root)
    settings = Settings(Flags())
    paths = [PurePosixPath(Path(path).relative_to(root)) for path in discover([root], settings).files]
    if not paths:
        raise UsageError(f"{root} holds no C++, CUDA or Python source")
    vendored = layout.vendored_folders(root, paths)
    own = [path for path in paths if set(vendored).isdisjoint(path.parents)]
    config = config_in(root, parse_config)
    baseline = (config and config.baseline) or os.path.join(root, _BASELINE)
    config_name = "pyproject.toml" if config and not os.path.lexists("rawguard.toml") else "rawguard.toml"

    wanted = _settings_for(root, own, vendored, settings)
    edits: dict[str, Callable[[str], str]] = {config_name: lambda text: texts.with_settings(text, wanted)}
    edits |= {name: add for name, add in _HOOKS.items() if os.path.lexists(name)}
    changes = [change for name, add in edits.items() if (change := _change(os.path.join(root, name), add))]
    # An older baseline is never written again, since that would accept whatever has come since.
    lacks_baseline = not os.path.lexists(baseline)

    status = 0
    if changes or lacks_baseline:
        _show(root, changes, baseline if lacks_baseline else None)
        if asks and not _is_agreed():
            tell("Nothing was written.")
            return 1
        for before, after in changes:
            write_atomically(before.path, after.encoded())
        status = _accept_findings(root, baseline) if lacks_baseline else 0
        print(_about_hooks())
    else:
        tell("This project is set up already. Nothing was written.")
    if is_git_ignored(baseline):
        print(printable(f"git ignores the baseline. Add it with `git add -f {os.path.relpath(baseline)}`."))
    for line in _about_tests(own):
        print(line)
    return status


def _settings_for(
    root: str, own: list[PurePosixPath], vendored: list[PurePosixPath], settings: Settings
) -> dict[str, Any]:
    code = OwnCode(Workspace(root, [os.path.join(root, path) for path in own], settings, catalog()))
    wanted = {
        "baseline": _BASELINE,
        "exclude": [f"/{literally(str(folder))}/" for folder in vendored],
        "guards": code.guards(),
        "wrappers": code.wrappers(),
    }
    return {key: value for key, value in wanted.items() if value}


def _change(path: str, add: Callable[[str], str]) -> tuple[Source, Source] | None:
    """Return a file before and after an addition, unless it has that already."""
    try:
        before = decode(path, read_bytes(path) if os.path.lexists(path) else b"")
        after = before.with_data(as_bytes(add(as_text(before.data))))
    except FileError as error:
        raise UsageError(f"{path}: {error}") from error
    return (before, after) if after.data != before.data else None


def _show(root: str, changes: list[tuple[Source, Source]], baseline: str | None) -> None:
    print(printable(f"In {root}, rawguard will write:"), end="\n\n")
    for before, after in changes:
        for line in unified_diff(before, after).decode(errors="replace").splitlines():
            print(printable(line.expandtabs()))
        print()
    if baseline:
        print(
            printable(f"{os.path.relpath(baseline)}: today's findings, so that only new ones fail"),
            end="\n\n",
        )
    sys.stdout.flush()


def _is_agreed() -> bool:
    try:
        return input("Write these? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError as error:
        raise UsageError("no answer came, so nothing was written; `--yes` writes without asking") from error


def _accept_findings(root: str, baseline: str) -> int:
    run = Run(Engine(Settings(Flags())), use_baseline=False)
    run.check_paths([root])
    count = write_baseline(baseline, run.findings(), run.covers, run.paths)
    print(summary.tally(run.findings(), files=len(run.paths), fixed=0, known=0))
    if count:
        print(f"The baseline accepts {plural(count, 'finding')}. `rawguard check --no-baseline` shows them.")
    sys.stdout.flush()
    return tell_failures(run.failures)


def _about_hooks() -> str:
    if os.path.lexists(_PRE_COMMIT):
        return "Commit these files. The hook needs `rawguard` on the PATH, and `pre-commit install` once."
    if os.path.lexists(_LINTRUNNER):
        return "Commit these files. lintrunner needs `rawguard` on the PATH."
    return "Commit these files, and run `rawguard check` in CI. It fails on new findings."


def _about_tests(paths: list[PurePosixPath]) -> Iterator[str]:
    yield ""
    if not (tests := layout.python_tests(paths)):
        yield "No Python tests were found. If a Python program calls your kernels, it can stand in for them:"
        yield "  rawguard run --vary SCRIPT"
        return
    code = b"\n".join(_texts_of(tests))
    folders = {_outermost_test_folder(test) for test in tests}
    target = shlex.join(sorted(folders & {"test", "tests"} or folders))
    yield "Your tests can find what source does not show:"
    yield printable(f"  rawguard run --vary pytest {target}") + "    # strides, bounds and overflows"
    if has_word(code, b"torch"):
        # `--elsewhere` moves only what is put on a bare "cuda".
        names_first_device = code.count(b"cuda:0") > code.count(b"cuda") // 2
        flags = "--vary --second-gpu" if names_first_device else "--vary --elsewhere"
        yield printable(f"  rawguard run {flags} pytest {target}") + "    # on a GPU: devices and streams too"


def _texts_of(paths: list[PurePosixPath]) -> Iterator[bytes]:
    for path in paths:
        with suppress(FileError):
            yield read_bytes(str(path))


def _outermost_test_folder(test: PurePosixPath) -> str:
    return str(next((folder for folder in reversed(test.parents) if "test" in folder.name), test.parent))
