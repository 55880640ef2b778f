"""What `--vary` has done, over all the processes of a run: which calls are taken, and the summary."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rawguard.findings.terminal import plural, printable
from rawguard.watch.session import Session, exits
from rawguard.watch.session.log import Record, tell

NOTHING_VARIED = (
    "--vary varied nothing: no test made a call into the project's code that could be repeated\n"
    "  It needs a function, module or operator outside the test files that takes a PyTorch, CuPy or NumPy\n"
    "  array. If the code under test is installed, name it with --package. A call that raises is not\n"
    "  varied, and with no GPU a Triton kernel needs TRITON_INTERPRET=1."
)
_MOST_LISTED, _MOST_NAMED = 12, 3
_PROGRESS_SECONDS = 10.0


class Varied(NamedTuple):
    title: str
    ways: dict[str, int]  # by their verdicts
    refusals: list[str]
    skips: list[str]


class _Process:
    """What this process knows, and has yet to add to the log."""

    def __init__(self, run: Session) -> None:
        self.run = run
        self.claims: dict[str, int] = {}  # the process that took each call
        self.failures: dict[str, set[str]] = defaultdict(set)  # the risky ways that each function has failed
        self.varied = 0
        self.repeats = 0
        self.skips: Counter[tuple[str, str]] = Counter()
        self.kept_rules: set[str] = set()
        self.shown, self.shown_at = 0, -_PROGRESS_SECONDS
        self._read = 0

    def catch_up(self) -> None:
        records = self.run.log.read()
        for record in records[self._read :]:
            if record.kind == "claimed":
                self.claims.setdefault(record.identity, record.writer)
            elif record.kind == "failed-way":
                self.failures[record.identity].add(record.text)
            self.varied += record.kind == "varied"
        self._read = len(records)

    def flush(self) -> None:
        if self.repeats or self.skips:
            skips = [[*key, count] for key, count in self.skips.items()]
            self.run.log.append(Record("unvaried", details=[self.repeats, skips]))
            self.forget()

    def forget(self) -> None:
        self.repeats, self.skips = 0, Counter()


_processes: dict[Session, _Process] = {}


def _process(run: Session) -> _Process:
    if run not in _processes:
        _processes[run] = _Process(run)
        exits.at_exit(_processes[run].flush)
        os.register_at_fork(after_in_child=_processes[run].forget)
    return _processes[run]


def is_repeat(run: Session, key: str) -> bool:
    """Tell whether a call like this one has been taken, and if so count it."""
    process = _process(run)
    if key not in process.claims:
        process.catch_up()
    process.repeats += key in process.claims
    return key in process.claims


def claim(run: Session, key: str) -> bool:
    """Take a call for this process. Return False, and count a repeat, if another has been quicker."""
    if is_repeat(run, key):
        return False
    process = _process(run)
    run.log.append(Record("claimed", key, writer=os.getpid()))
    process.catch_up()
    is_first = process.claims[key] == os.getpid()
    process.repeats += not is_first
    return is_first


def note_failure(run: Session, title: str, risk: str) -> None:
    """Note that a function has failed in a way that is slow or may ruin a process, so that once is enough."""
    if risk:
        run.log.append(Record("failed-way", title, risk))


def known_failures(run: Session, title: str) -> set[str]:
    return _process(run).failures[title]


def skip(run: Session, title: str, reason: str) -> None:
    _process(run).skips[title, reason] += 1


def leave_in_baseline(run: Session, rule: str) -> None:
    """Say that a way of this rule was skipped, so that its entries in a baseline may still hold."""
    if rule not in _process(run).kept_rules:
        _process(run).kept_rules.add(rule)
        run.log.append(Record("gap", rule, details=[rule]))


def add(run: Session, varied: Varied) -> None:
    run.log.append(Record("varied", details=varied))
    if not _process(run).varied:
        run.log.append(Record("confirmed", "vary"))
    if not run.listener and (line := progress(run)):
        tell(f"{line}\n")


def progress(run: Session) -> str | None:
    """Return a line that says how far the run is, if it has got further and has not just said so."""
    process = _process(run)
    process.catch_up()
    if process.varied == process.shown or time.monotonic() < process.shown_at + _PROGRESS_SECONDS:
        return None
    process.shown, process.shown_at = process.varied, time.monotonic()
    last = next(Varied(*each.details) for each in reversed(run.log.read()) if each.kind == "varied")
    return printable(f"rawguard: {plural(process.varied, 'call')} varied so far, the last of {last.title}")


def summary(run: Session) -> list[str]:
    records = run.log.read()
    varied = [Varied(*record.details) for record in records if record.kind == "varied"]
    unvaried = [record.details for record in records if record.kind == "unvaried"]
    skips = [skip for _, listed in unvaried for skip in listed]
    ways = sum((Counter(each.ways) for each in varied), Counter[str]())
    tried = ways.total() - ways["skipped"]
    functions, repeats = len({each.title for each in varied}), sum(count for count, _ in unvaried)
    lines = [
        f"varied {plural(len(varied), 'call')} of {plural(functions, 'function')} in {plural(tried, 'way')}, "
        f"and counted {plural(repeats, 'repeat')} of those calls",
        *_listed(
            f"refused {plural(ways['refused'], 'way')}",
            ((each.title, why) for each in varied for why in each.refusals),
        ),
        *_listed(
            f"skipped {plural(ways['skipped'], 'way')}",
            ((each.title, why) for each in varied for why in each.skips),
        ),
        *_listed(f"skipped {plural(sum(skip[2] for skip in skips), 'call')}", (skip[:2] for skip in skips)),
    ]
    return list(map(printable, lines))


def _listed(heading: str, reasons: Iterable[tuple[str, str]]) -> list[str]:
    """Return a heading and a line for each reason, with the functions that it was given for."""
    titles: dict[str, dict[str, None]] = defaultdict(dict)
    for title, reason in reasons:
        titles[reason][title] = None
    lines = []
    for reason, named in sorted(titles.items(), key=lambda pair: -len(pair[1])):
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        lines.append(f"  {', '.join(list(named)[:_MOST_NAMED])}{more}: {reason}")
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {plural(len(lines) - _MOST_LISTED, 'other reason')}"]
    return [f"{heading}:", *lines] if lines else []
