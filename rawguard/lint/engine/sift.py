"""From all that the rules found in a project to what the user sees."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import cache

from rawguard.findings.catalog import SEVERITIES, UNUSED_IGNORE
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.ignores import Directive, Ignores, Site
from rawguard.lint.catalog import catalog, listings
from rawguard.lint.engine.record import Found
from rawguard.lint.engine.workspace import Workspace
from rawguard.lint.finding import Finding, Label


class Sifter:
    def __init__(self, found: list[Found], checked: set[str], workspace: Workspace) -> None:
        self._found = _each_once(found)
        self._checked = checked
        self._workspace = workspace
        self._settings = workspace.settings
        sites: dict[str, set[Site]] = {path: set() for path in checked if workspace.records[path].directives}
        for each in self._found:
            for path, line in _places_at_fault(each):
                sites.setdefault(path, set()).add((each.diagnostic.rule, line))
        self._directives = {
            path: (workspace.records.get(path) or workspace.survey(path)).directives for path in sites
        }
        self._ignores = {
            path: Ignores(listed, catalog()) for path, listed in self._directives.items() if listed
        }
        self._hidden = {path: ignores.hidden(sites[path]) for path, ignores in self._ignores.items()}

    def sifted(self, has_wrappers: Callable[[], bool]) -> tuple[list[Found], list[Found]]:
        """Return the findings to report, and the hints that are only counted.

        `has_wrappers` may have to read the whole project, so it is asked only if a hint hangs on it.
        """
        has_wrappers = cache(has_wrappers)
        shown: list[Found] = []
        hints: list[Found] = []
        for found in self._not_ignored():
            diagnostic = found.diagnostic
            may_rise = diagnostic.severity == "hint" and listings()[diagnostic.rule].enforces_wrappers
            if may_rise and (self._settings.config_for(diagnostic.place.path).wrappers or has_wrappers()):
                diagnostic = diagnostic._replace(severity="warning")
            (shown if self._settings.shows(diagnostic) else hints).append(
                found._replace(diagnostic=diagnostic)
            )
        return shown, hints

    def _not_ignored(self) -> Iterator[Found]:
        """Yield the findings that have a place in a checked file, less what comments and the config hide."""
        for found in self._found:
            diagnostic = found.diagnostic
            if found.is_excused or self._is_hidden(diagnostic.rule, diagnostic.place.path, found.lines[0]):
                continue
            pairs = zip(diagnostic.related, found.lines[1:], strict=True)
            related = [
                p for p, line in pairs if not (p.is_fault and self._is_hidden(diagnostic.rule, p.path, line))
            ]
            faults = [place for place in related if place.is_fault]
            if not faults and len(related) < len(diagnostic.related):
                continue
            if len(related) < len(diagnostic.related):  # Its fix would change a fault that is not shown.
                found, diagnostic = found._replace(fix=None), diagnostic._replace(fix=None)
            if len(faults) == 1 and faults[0][:4] == diagnostic.place[:4]:
                related.remove(faults[0])
            if any(place.path in self._checked for place in (diagnostic.place, *related)):
                yield found._replace(diagnostic=diagnostic._replace(related=tuple(related)))

    def _is_hidden(self, rule: str, path: str, line: int) -> bool:
        return (rule, line) in self._hidden.get(path, ()) or rule not in self._settings.rules_for(path)

    def unused_ignores(self, failed: Container[str]) -> Iterator[Found]:
        """Yield what is wrong with the ignore comments, except in the files that could not be checked."""
        for path in sorted(self._checked & self._ignores.keys()):
            ran = self._settings.rules_for(path)
            if UNUSED_IGNORE in ran and path not in failed and self._faults(path, ran):
                found = list(self._unused_in(path, ran))
                hidden = self._ignores[path].hidden((UNUSED_IGNORE, each.lines[0]) for each in found)
                yield from (each for each in found if (UNUSED_IGNORE, each.lines[0]) not in hidden)

    def _unused_in(self, path: str, ran: frozenset[str]) -> Iterator[Found]:
        from rawguard.lint.engine.judge import found_from

        judge = self._workspace.judge
        for_libraries = {name for name in ran if listings()[name].is_for_libraries}
        skipped = for_libraries if for_libraries and judge.skips_as_program(path) else set()
        for directive, message, cure in self._faults(path, ran - skipped):
            finding = Finding(Label(judge.open(path), directive.span), message, cure)
            yield found_from(finding, UNUSED_IGNORE, self._workspace.root)

    def _faults(self, path: str, ran: frozenset[str]) -> list[tuple[Directive, str, str]]:
        from rawguard.lint.rules.unused_ignore import faults_of

        used = self._ignores[path].used
        return [
            (each, *fault)
            for each in self._directives[path]
            for fault in faults_of(each, used.get(each, ()), ran, catalog())
        ]


def _each_once(found: list[Found]) -> list[Found]:
    """Several starts may lead to findings of one rule at one place. Keep the gravest and briefest."""

    def rank(each: Found) -> tuple[bool, int, int, str]:
        diagnostic = each.diagnostic
        mildness, text = SEVERITIES.index(diagnostic.severity), repr((diagnostic.message, diagnostic.related))
        return each.is_excused, mildness, len(diagnostic.related), text

    unique: dict[tuple[object, ...], Found] = {}
    for each in found:
        key = _identity(each.diagnostic)
        unique[key] = min(unique[key], each, key=rank) if key in unique else each
    return list(unique.values())


def _identity(diagnostic: Diagnostic) -> tuple[object, ...]:
    crosses_files = listings()[diagnostic.rule].crosses_files
    return (*diagnostic.place[:4], diagnostic.rule, diagnostic.code if crosses_files else diagnostic.message)


def _places_at_fault(found: Found) -> Iterator[tuple[str, int]]:
    places = (found.diagnostic.place._replace(is_fault=True), *found.diagnostic.related)
    return ((place.path, line) for place, line in zip(places, found.lines, strict=True) if place.is_fault)
