"""`rawguard lintrunner`: one JSON message a line, and exit status 0 whatever happens."""

from __future__ import annotations

import json
import os

from rawguard.findings.catalog import SEVERITIES
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError, UsageError
from rawguard.findings.reports import full_message, heading
from rawguard.findings.source import read_bytes
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.run import Run
from rawguard.lint.engine.settings import Flags, Settings

_SEVERITIES = {"error": "error", "warning": "warning", "hint": "advice"}


def lintrunner(flags: Flags, code: str, arguments: list[str], *, unsafe_fixes: bool) -> int:
    try:
        messages = _messages(Run(Engine(Settings(flags))), _paths(arguments), unsafe_fixes)
    except UsageError as error:
        messages = [{"path": None, "name": "command-failed", "description": str(error)}]
    for message in messages:
        blank = dict.fromkeys(("line", "char", "original", "replacement"))
        print(json.dumps({"code": code, "severity": "error", **blank, **message}))
    return 0


def _paths(arguments: list[str]) -> list[str]:
    paths = []
    for argument in arguments:
        if argument.startswith("@") and not os.path.exists(argument):
            try:
                paths += [os.fsdecode(line) for line in read_bytes(argument[1:]).splitlines() if line]
            except FileError as error:
                raise UsageError(f"{argument[1:]}: {error}") from error
        else:
            paths.append(argument)
    return paths


def _messages(run: Run, paths: list[str], unsafe_fixes: bool) -> list[dict[str, object]]:
    run.check_paths(paths)
    messages: list[dict[str, object]] = []
    covered = set()
    for before, after in run.fixes(unsafe=unsafe_fixes):
        # lintrunner takes one replacement a file, as UTF-8, and still shows the other messages after applying
        # it. So the findings that it fixes share one message.
        if before.is_utf8:
            covered.update(after.fixed)
            texts = {"original": before.encoded().decode(), "replacement": after.source.encoded().decode()}
            messages.append(_message(sorted(after.fixed, key=Diagnostic.order)) | texts)
    messages += [_message([diagnostic]) for diagnostic in run.new_findings() if diagnostic not in covered]
    messages += [
        {
            "path": gap.path,
            "line": gap.line or None,
            "name": "not-read",
            "severity": "advice",
            "description": gap.cause,
        }
        for gap in run.large_gaps()
    ]
    return messages + [
        {"path": path, "name": "not-checked", "description": why} for path, why in run.failures
    ]


def _message(diagnostics: list[Diagnostic]) -> dict[str, object]:
    """Return one message for these findings, at the first of the gravest."""
    first = min(diagnostics, key=lambda diagnostic: SEVERITIES.index(diagnostic.severity))
    description = full_message(first)
    if len(diagnostics) > 1:
        description = "\n\n".join(
            f"Line {d.place.line}, {heading(d)}: {full_message(d)}" for d in diagnostics
        )
    place = {"path": first.place.path, "line": first.place.stored_line, "char": first.place.column}
    return {**place, "name": first.rule, "severity": _SEVERITIES[first.severity], "description": description}
