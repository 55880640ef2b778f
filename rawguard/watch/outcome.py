"""What a session has found, and how a run ends: the list, the report, the baseline and the exit status."""

from __future__ import annotations

import io
import os
import sys
from collections import Counter
from typing import NamedTuple

from rawguard.findings.baseline import Baselines, write_baseline
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.errors import UsageError, describe_os_error
from rawguard.findings.reports import write_report
from rawguard.findings.terminal import plural
from rawguard.watch import rules
from rawguard.watch.log import Record, tell
from rawguard.watch.session import Session

CANNOT_WATCH = 2
_FOR_PEOPLE = ("text", "concise")


class Output(NamedTuple):
    format: str = "concise"
    file: str | None = None
    baseline: str | None = None  # to write


def diagnostic_of(record: Record) -> Diagnostic:
    stored = Diagnostic(*record.diagnostic)
    related = tuple(Place(*place) for place in stored.related)
    return stored._replace(place=Place(*stored.place), related=related, former=())


def all_faults(run: Session) -> dict[str, Diagnostic]:
    """Return the session's faults by their identities, in the order in which they were found."""
    found: dict[str, Diagnostic] = {}
    for record in run.log.read():
        if record.kind == "fault" and record.identity not in found:
            found[record.identity] = diagnostic_of(record)
    return found


def new_faults(run: Session) -> dict[str, Diagnostic]:
    """Return those of `all_faults` that the baseline does not accept."""
    found = {} if run.settings.accepts_all else all_faults(run)
    if not found or not run.settings.baseline:
        return found
    # Of faults that look alike to a baseline it accepts the first, so that no verdict changes later.
    excess = Counter(
        new.entry for new in Baselines(lambda _: run.settings.baseline).new_among(found.values())
    )
    for identity, diagnostic in reversed(list(found.items())):
        excess[diagnostic.entry] -= 1
        if excess[diagnostic.entry] < 0:
            del found[identity]
    return found


def failures(run: Session) -> list[str]:
    """Return why some of the program was not watched."""
    return list(dict.fromkeys(record.identity for record in run.log.read() if record.kind == "failure"))


def rendered(diagnostics: list[Diagnostic], form: str) -> str:
    stream = io.StringIO()
    write_report(form, sorted(diagnostics, key=Diagnostic.order), rules.CATALOG, stream)
    return stream.getvalue()


def conclude(run: Session, output: Output, status: int) -> int:
    """List the faults, write what was asked for, and return the run's exit status given the program's."""
    problems = failures(run)
    if not run.log.read():
        problems.append("nothing was watched: no Python of 3.11 or later ran without -E, -I and -S")
    elif run.settings.elsewhere and not any(record.kind == "moved" for record in run.log.read()):
        tell('rawguard: note: --elsewhere moved nothing: no PyTorch tensor was put on a bare "cuda"\n')
    new: list[Diagnostic] = []
    try:
        new = list(new_faults(run).values())
        _report(new, output)
        if output.baseline and not problems:
            # A run that failed may not have reached the lines of the other entries.
            reached = () if status else run.settings.rules
            found = list(all_faults(run).values())
            count = write_baseline(output.baseline, found, lambda entry: entry.rule in reached)
            tell(f"rawguard: wrote {plural(count, 'fault')} to {output.baseline}\n")
    except UsageError as error:
        problems.append(str(error))
    for problem in problems:
        tell(f"rawguard: error: {problem}\n")
    if new:
        tell(f"rawguard: {plural(len(new), 'fault')}\n")
    return status if status % 256 else CANNOT_WATCH if problems else int(bool(new))


def _report(new: list[Diagnostic], output: Output) -> None:
    is_listed = output.format in _FOR_PEOPLE and not output.file
    if new:
        tell(rendered(new, output.format if is_listed else "concise"))
    if is_listed:
        return
    data = rendered(new, output.format).encode(errors="backslashreplace")
    try:
        if output.file:
            os.makedirs(os.path.dirname(output.file), exist_ok=True)
        elif sys.__stdout__ is None:
            raise UsageError("cannot write the report: standard output is closed")
        elif not sys.__stdout__.closed:
            sys.__stdout__.flush()
        with open(output.file or 1, "wb", closefd=bool(output.file)) as stream:
            stream.write(data)
    except OSError as error:
        target = output.file or "standard output"
        raise UsageError(f"cannot write the report to {target}: {describe_os_error(error)}") from error
