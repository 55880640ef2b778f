"""Runs the rules that cross files, from each file whose earlier findings may no longer hold."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType

from rawguard.findings.errors import FileError
from rawguard.lint import rules
from rawguard.lint.facts.model import MODULE
from rawguard.lint.graph.facts import Facts
from rawguard.lint.graph.program import Program
from rawguard.lint.scan import as_file_error, found_from
from rawguard.lint.workspace.record import Found, Record


def forget_dependents(facts: Facts, changed: Iterable[tuple[str, Record | None]]) -> None:
    """Drop the findings that rest on changed files, which come with their earlier records."""
    records = facts.records
    numbers = {path: number for number, path in enumerate(records)}
    pending: list[int | str] = []
    moved = set()
    for path, before in changed:
        if before and facts.are_as_before(path, before):
            records[path].linked, records[path].needs = before.linked, before.needs
            moved.add(path)
        else:
            pending.append(numbers[path])
        pending += _surveyed(before) ^ _surveyed(records[path])
    # Where code has only moved, no finding comes or goes, but one with a place there must be placed anew.
    for record in records.values() if moved else ():
        diagnostics = (found.diagnostic for found in record.linked or ())
        if any(place.path in moved for each in diagnostics for place in (each.place, *each.related)):
            record.linked = None
    needed_by: dict[int | str, list[str]] = {}
    for path, record in records.items() if pending else ():
        for need in record.needs:
            needed_by.setdefault(need, []).append(path)
    while pending:
        for path in needed_by.pop(pending.pop(), ()):
            records[path].linked, records[path].needs = None, []
            pending.append(numbers[path])


def _surveyed(record: Record | None) -> set[str]:
    names = record.survey.names if record and record.survey else {}
    return {f"{kind} {name}" for kind, listed in names.items() for name in listed.split()}


def link(program: Program, selected: frozenset[str]) -> None:
    """Fill in the `linked` findings of every record that has none."""
    for path, record in program.facts.records.items():
        if record.linked is None:
            try:
                with as_file_error():
                    record.linked = list(_starting_in(path, program, selected))
            except FileError as error:
                record.failure = str(error)
    program.facts.keep()


@cache
def _checks(selected: frozenset[str]) -> list[ModuleType]:
    folders = [folder for folder, declared in rules.rules_by_folder().items() if declared[0].name in selected]
    return [importlib.import_module(f"{folder}.program") for folder in folders]


def _starting_in(path: str, program: Program, selected: frozenset[str]) -> Iterator[Found]:
    survey = program.facts.records[path].survey
    if not survey or not (survey.roots or survey.import_calls):
        return
    for module in _checks(selected):
        names = survey.roots
        # A rule about a module's body has a second screen, which can see the other files.
        if MODULE not in names and hasattr(module, "screen") and module.screen(path, survey, program):
            names = [MODULE]
        for function in (each for name in names for each in program.facts.unit(path, path, name)):
            for finding in module.check(function, program):
                yield found_from(finding, finding.file, program.root)
