"""The watchers of `rawguard run`, for one block of code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rawguard.findings.errors import UsageError
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.watch import session, watchers
from rawguard.watch.session import faults, outcome, rules
from rawguard.watch.session.log import Record


@dataclass(frozen=True)
class Finding:
    """A fault that `watch` has seen. The fields are those of `--format json`."""

    rule: str
    path: str
    line: int
    column: int
    message: str
    help: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {self.rule} {self.message}"


@contextlib.contextmanager
def watch(select: str | Iterable[str] | None = None) -> Iterator[list[Finding]]:
    """Collect the faults of a block in a list. They are not printed, and fail no run or test around it.

    `select` holds rule names or groups, and means all by default. Those of child processes are added when the
    block ends. Raises RuntimeError then if a selected check could not run.
    """
    findings: list[Finding] = []
    listed: set[str] = set()

    def collect(record: Record) -> None:
        if record.kind == "fault" and record.identity not in listed:
            listed.add(record.identity)
            found = outcome.diagnostic_of(record)
            place = found.place
            findings.append(
                Finding(found.rule, place.path, place.line, place.column, found.message, found.help)
            )

    outer = session.current()
    with watchers.temporary(_settings(select, outer), collect) as run:
        yield findings
    for record in run.log.read():
        collect(record)
        if record.kind in ("note", "gap"):
            faults.note(record.text)
    if problems := dict.fromkeys([*faults.failures, *outcome.failures(run)]):
        raise RuntimeError("; ".join(problems))


def _settings(select: str | Iterable[str] | None, outer: session.Session | None) -> session.Settings:
    if select is None or isinstance(select, str):
        select = ("all" if select is None else select).replace(",", " ").split()
    names = list(select) if isinstance(select, Iterable) else [select]
    if not all(isinstance(name, str) for name in names):
        raise InvalidTypeError(f"select must be names of rules or groups, not {select!r}")
    try:
        groups, chosen = rules.choose(names)
    except UsageError as error:
        raise InvalidValueError(str(error)) from None
    if named := rules.ONLY_BY_VARYING.intersection(names):
        raise InvalidValueError(f"{min(named)} is found only by varying a call; use check_call")
    if not chosen:
        raise InvalidValueError("select is empty, so nothing would be watched")
    inherited = outer.settings if outer else session.Settings([], [])
    return inherited._replace(
        groups=groups,
        rules=chosen,
        baseline=None,
        raises=False,
        accepts_all=False,
        gates_tests=False,
        vary=False,
    )
