"""What a session has found, and how a run ends: the list, the report, the baseline and the exit status."""

from __future__ import annotations

import io
import os
import sys
import time
from collections import Counter
from typing import NamedTuple

from rawguard.findings.baseline import Baselines, write_baseline
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.errors import UsageError, describe_os_error
from rawguard.findings.reports import write_report
from rawguard.findings.terminal import plural
from rawguard.watch.session import Session, rules
from rawguard.watch.session.log import Record, tell

CANNOT_WATCH = 2
_LAST_WAIT = 2.0  # seconds for a child that is already ending
_FOR_PEOPLE = ("text", "concise")


class Output(NamedTuple):
    format: str = "concise"
    file: str | None = None
    baseline: str | None = None  # to write


def diagnostic_of(record: Record) -> Diagnostic:
    stored = Diagnostic(*record.details)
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
    """Return why some of the program was not checked."""
    records = run.log.read()
    confirmed = {record.identity for record in records if record.kind == "confirmed"}
    failed = [record.identity for record in records if record.kind == "failure"]
    unmet = [each.text for each in records if each.kind == "expected" and each.identity not in confirmed]
    return list(dict.fromkeys(failed or unmet))


def gaps(run: Session) -> list[Record]:
    """Return the parts of the program that were not checked, in a run that may pass all the same."""
    return list({record.identity: record for record in run.log.read() if record.kind == "gap"}.values())


def rendered(diagnostics: list[Diagnostic], form: str) -> str:
    stream = io.StringIO()
    write_report(form, sorted(diagnostics, key=Diagnostic.order), rules.CATALOG, stream)
    return stream.getvalue()


def conclude(run: Session, output: Output, status: int) -> int:
    """List the faults, write what was asked for, and return the run's exit status given the program's."""
    problems = [*_left_running(run), *failures(run)]
    if not run.log.read():
        problems.append("nothing was watched: no Python of 3.11 or later joined the run")
    new: list[Diagnostic] = []
    is_written = True
    try:
        new = list(new_faults(run).values())
        _report(new, output)
        if output.baseline and not problems:
            _write_baseline(run, output.baseline, is_whole=not status)
    except UsageError as error:
        problems.append(str(error))
        is_written = False
    for gap in gaps(run):
        tell(f"rawguard: {gap.text}\n")
    for problem in problems:
        tell(f"rawguard: error: {problem}\n")
    if new:
        tell(f"rawguard: {plural(len(new), 'fault')}\n")
    if status % 256:
        return status
    return 1 if new and is_written else CANNOT_WATCH if problems else 0


def _left_running(run: Session) -> list[str]:
    """Return a problem for each child that uses CUDA and outlives the program, since its faults are lost."""
    others = {record.writer for record in run.log.read() if record.kind == "uses-cuda"} - {os.getpid()}
    deadline = time.monotonic() + _LAST_WAIT
    while (others := set(filter(_is_running, others))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [
        f"process {pid} uses CUDA and has outlived the program, so it was not checked to its end\n"
        "  Make the program wait for it."
        for pid in sorted(others)
    ]


def _is_running(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2][:1] not in b"ZX"
    except OSError:
        return False


def _write_baseline(run: Session, path: str, *, is_whole: bool) -> None:
    # A run that failed may not have reached the lines of the other entries.
    reached = set(run.settings.rules if is_whole else ()).difference(*(gap.details for gap in gaps(run)))
    count = write_baseline(path, list(all_faults(run).values()), lambda entry: entry.rule in reached)
    tell(f"rawguard: wrote {plural(count, 'fault')} to {path}\n")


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
