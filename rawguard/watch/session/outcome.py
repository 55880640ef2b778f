"""What a session has found, and how a run ends: the list, the report, the baseline and the exit status."""

from __future__ import annotations

import io
import os
import sys
import time
from collections import Counter
from typing import NamedTuple

from rawguard.findings.baseline import Baselines, write_baseline
from rawguard.findings.diagnostics import Diagnostic, Entry, Place
from rawguard.findings.errors import UsageError, describe_os_error
from rawguard.findings.reports import write_report
from rawguard.findings.terminal import plural
from rawguard.watch.session import Session, rules, tally
from rawguard.watch.session.log import Record, tell

CANNOT_WATCH = 2
VARIED = "varied: "  # It starts the code of a baseline's entry that only --vary can find.
_LAST_WAIT = 2.0  # seconds for a child that is already ending
_NOTHING_MOVED = (
    '--elsewhere moved nothing: no PyTorch tensor was put on a bare "cuda"\n'
    '  For tests that name "cuda:0", use --vary --second-gpu.'
)
_FOR_PEOPLE = ("text", "concise")


class Output(NamedTuple):
    format: str = "concise"
    file: str | None = None
    baseline: str | None = None  # to write


def expect_work(run: Session) -> None:
    """Begin a run that fails if an option which it was given turns out to do nothing."""
    if run.settings.elsewhere:
        run.log.append(Record("expected", "elsewhere", _NOTHING_MOVED))
    if run.settings.vary:
        run.log.append(Record("expected", "vary", tally.NOTHING_VARIED))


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


def new_errors(run: Session) -> dict[str, Diagnostic]:
    """Return those of `new_faults` that fail a test and the run."""
    return {identity: each for identity, each in new_faults(run).items() if each.severity == "error"}


def failures(run: Session) -> list[str]:
    """Return why some of the program was not checked."""
    records = run.log.read()
    confirmed = {record.identity for record in records if record.kind == "confirmed"}
    failed = [record.identity for record in records if record.kind == "failure"]
    unmet = [each.text for each in records if each.kind == "expected" and each.identity not in confirmed]
    return list(dict.fromkeys([*failed, *unmet]))


def gaps(run: Session) -> list[Record]:
    """Return the parts of the program that were not checked, in a run that may pass all the same."""
    return list({record.identity: record for record in run.log.read() if record.kind == "gap"}.values())


def last_words(run: Session) -> list[str]:
    """Return what a run says at its end, before its problems: what it varied, and what it did not see."""
    return [*(tally.summary(run) if run.settings.vary else ()), *(gap.text for gap in gaps(run) if gap.text)]


def rendered(diagnostics: list[Diagnostic], form: str) -> str:
    stream = io.StringIO()
    write_report(form, sorted(diagnostics, key=Diagnostic.order), rules.CATALOG, stream)
    return stream.getvalue()


def conclude(run: Session, output: Output, status: int) -> int:
    """List the faults, write what was asked for, and return the run's exit status given the program's."""
    problems = [*_left_running(run), *failures(run)]
    if all(record.kind == "expected" for record in run.log.read()):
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
    for line in last_words(run):
        tell(f"{line}\n" if line.startswith(" ") else f"rawguard: {line}\n")
    for problem in problems:
        tell(f"rawguard: error: {problem}\n")
    errors = sum(each.severity == "error" for each in new)
    counts = [
        plural(count, noun) for count, noun in ((errors, "fault"), (len(new) - errors, "warning")) if count
    ]
    if counts:
        tell(f"rawguard: {' and '.join(counts)}\n")
    if status % 256:
        return status
    return 1 if errors and is_written else CANNOT_WATCH if problems else 0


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

    def was_checked(entry: Entry) -> bool:
        return entry.rule in reached and (run.settings.vary or not entry.code.startswith(VARIED))

    count = write_baseline(path, list(all_faults(run).values()), was_checked)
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
