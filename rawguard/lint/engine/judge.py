"""Runs the rules that start in one file, and turns what they yield into plain data."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from rawguard.findings.diagnostics import REGROUPED, Diagnostic, Entry, locate
from rawguard.findings.errors import FileError
from rawguard.lint import rules
from rawguard.lint.catalog import listings
from rawguard.lint.engine.record import Found, Verdict
from rawguard.lint.engine.sources import as_file_error
from rawguard.lint.facts.either import Facts
from rawguard.lint.finding import Finding, Fix, Gap, Label
from rawguard.lint.graph.files import Files, Project
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.screens import Needs
from rawguard.lint.model import MODULE, File, Function
from rawguard.lint.paths import is_library_path, is_program_file
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule


class Judge:
    def __init__(self, project: Project) -> None:
        self._files = Files(project)
        self._program = Program(self._files)

    def prepare(self, names: Iterable[str]) -> None:
        """Do once what each of many workers would otherwise do, before they are forked."""
        if [rule for rule in map(rules.load, names) if rule.leads]:
            self._files.prepare()

    def verdict(self, path: str, names: Sequence[str], *, with_leads: bool) -> Verdict:
        """Run some rules.

        With `with_leads` they also start wherever a finding may have a place in this file.
        """
        files, failure = self._files, None
        results: list[Found | Gap] = []
        crossing = [name for name in names if listings()[name].crosses_files]
        try:
            with as_file_error():
                results += self._plain_results(crossing, files.use(path), with_leads=with_leads)
                if files.use(path).has_read_any:
                    gc.freeze()
                # No other file's verdict needs what the remaining rules read. Collecting it is cheap only
                # now, while it is young and in the processor's cache.
                with files.for_a_while(path) as file:
                    results += self._plain_results([name for name in names if name not in crossing], file)
                del file
                gc.collect(0)
                gc.freeze()
        except FileError as error:
            failure = str(error)
        notes = files.trace.take()
        gaps = {each for each in (*results, *notes) if isinstance(each, Gap)}
        texts = sorted(
            note.removeprefix(files.project.root) for note in notes - {path} if isinstance(note, str)
        )
        found = [each for each in results if isinstance(each, Found)]
        return Verdict(0, "\0".join(texts), found, sorted(gaps), failure)

    def _plain_results(
        self, names: list[str], file: Facts, *, with_leads: bool = False
    ) -> Iterator[Found | Gap]:
        for name in names:
            for result in self._results(name, file, with_leads=with_leads):
                yield result if isinstance(result, Gap) else found_from(result, name, self._program.root)

    def _results(self, name: str, file: Facts, *, with_leads: bool) -> Iterator[Finding | Gap]:
        listing = listings()[name]
        if listing.is_for_libraries and file.is_python and is_program_file(file.path):
            return
        may_start_here = self._may_start_in(file, listing.is_for_libraries)
        roots = self._roots(file, listing.needs) if may_start_here else []
        pieces = file.compiled if file.is_python and not listing.crosses_files else []
        if not (roots or pieces or (with_leads and listing.crosses_files)):
            return
        rule = rules.load(name)
        if rule.leads:
            starts = [*roots, *self._exported(roots, rule), *(self._leads(file, rule) if with_leads else ())]
            yield from self._checked(rule, file, dict.fromkeys(starts))
        else:
            yield from self._checked(rule, file, roots) if roots else ()
            for piece in pieces:
                yield from self._checked(rule, piece, self._roots(piece, listing.needs))

    def _may_start_in(self, file: File, is_for_libraries: bool) -> bool:
        """C++ that binds a function is a library wherever it lies."""
        return not (is_for_libraries and file.is_python) or is_library_path(file.path, self._program.root)

    def _checked(self, rule: Rule, file: Facts, functions: Iterable[Function]) -> Iterator[Finding | Gap]:
        if rule.check_file:
            yield from rule.check_file(file, functions, self._program)
        elif rule.check:
            for function in functions:
                yield from rule.check(function, self._program)

    def _roots(self, file: Facts, needs: Needs) -> list[Function]:
        return self._functions(file, self._files.roots(file, needs))

    def _functions(self, file: Facts, names: Iterable[str]) -> list[Function]:
        outermost = [function for name in names for function in file.functions(name)]
        return [each for function in self._files.with_gaps(file, outermost) for each in function.family]

    def _exported(self, roots: list[Function], rule: Rule) -> list[Function]:
        """Return the entry points that the roots bind, if the rule starts from those."""
        binders = (root for root in roots if not root.is_python) if [Role.BINDS] in rule.needs else ()
        return [entry for binder in binders for entry in self._program.entry_points(binder)]

    def _leads(self, file: Facts, rule: Rule) -> list[Function]:
        assert rule.leads
        leads = rule.leads(self._functions(file, file.names), self._program)
        return [each for each in leads if self._may_start_in(each.file, rule.is_for_libraries)]

    def skips_as_program(self, path: str) -> bool:
        """Tell whether the rules for libraries may pass over a file."""
        from rawguard.lint.rules.import_time_cuda import is_importable

        file = self._files.open(path)
        return not (
            is_importable(file.functions(MODULE)[0], self._program)
            if file.is_python
            else self._program.is_library(path)
        )

    def open(self, path: str) -> File:
        return self._files.open(path)


def found_from(finding: Finding, name: str, root: str) -> Found:
    listing = listings()[name]
    place, *labels = map(_on_disk, (finding.place, *finding.labels))
    severity = finding.severity or listing.severity
    if severity == "error" and listing.group == "device" and not is_library_path(place.file.path, root):
        severity = "warning"
    fix = _fitted(place.file, finding.fix) if finding.fix and place.file is finding.place.file else None
    faults = [label for label in labels if label.is_fault and name in REGROUPED]
    diagnostic = Diagnostic(
        locate(place.file.source, place.span, place.text),
        name,
        severity,
        finding.message,
        finding.help,
        *(finding.subject or place.file.identify(place.span)),
        tuple(locate(each.file.source, each.span, each.text, is_fault=each.is_fault) for each in labels),
        fix and ("safe" if fix.safe else "unsafe"),
        tuple(Entry(each.file.path, name, *each.file.identify(each.span), 1) for each in faults),
    )
    lines = [each.file.source.line_of(each.span.start) for each in (place, *labels)]
    return Found(diagnostic, lines, finding.is_excused, fix)


def _on_disk(label: Label) -> Label:
    return Label(*label.file.place(label.span), label.text, label.is_fault)


def _fitted(home: File, fix: Fix) -> Fix | None:
    file = cast("Facts", home)
    if not file.is_python:
        from rawguard.lint.fixes.fitting import fitted

        return fitted(file.syntax, fix)
    from rawguard.lint.fixes.imports import takes_fixes

    return fix if takes_fixes(file.syntax) else None
