"""From all that the rules found in a project to what the user sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rawguard.findings.catalog import UNUSED_IGNORE
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.ignores import Ignores, Site
from rawguard.lint import rules
from rawguard.lint.finding import Finding
from rawguard.lint.rules.unused_ignore import faults_of
from rawguard.lint.workspace.record import Found, Record
from rawguard.lint.workspace.settings import Settings


class Sifter:
    def __init__(self, records: dict[str, Record], checked: set[str], settings: Settings) -> None:
        self._records = records
        self._checked = checked
        self._settings = settings
        self._found = _each_once(
            [
                *(found for path in checked for found in records[path].local or ()),
                *(found for record in records.values() for found in record.linked or ()),
            ]
        )
        sites: dict[str, set[Site]] = {path: set() for path, record in records.items() if record.directives}
        for found in self._found:
            for path, line in _places_at_fault(found):
                sites.get(path, set()).add((found.diagnostic.rule, line))
        self._ignores = {path: Ignores(records[path].directives, rules.catalog()) for path in sites}
        self._hidden = {path: ignores.hidden(sites[path]) for path, ignores in self._ignores.items()}

    def shown(self) -> Iterator[Found]:
        """Yield the findings that have a place in a checked file, less what is hidden."""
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
            if len(faults) == 1 and faults[0][:4] == diagnostic.place[:4]:
                related.remove(faults[0])
            if any(place.path in self._checked for place in (diagnostic.place, *related)):
                yield found._replace(diagnostic=diagnostic._replace(related=tuple(related)))

    def _is_hidden(self, rule: str, path: str, line: int) -> bool:
        return (rule, line) in self._hidden.get(path, ()) or rule not in self._settings.rules_for(path)

    def unused_ignores(
        self, skipped_in: Callable[[str], frozenset[str]], diagnose: Callable[[str], Callable[..., Found]]
    ) -> Iterator[Found]:
        """Yield what is wrong with the ignore comments. `skipped_in` gives the rules that skip a file."""
        for path in sorted(self._checked & self._ignores.keys()):
            selected, ignores = self._settings.rules_for(path), self._ignores[path]
            if UNUSED_IGNORE not in selected or self._records[path].failure:
                continue
            if faults := self._faults(path, selected) and self._faults(path, selected - skipped_in(path)):
                found = list(map(diagnose(path), faults))
                hidden = ignores.hidden((UNUSED_IGNORE, each.lines[0]) for each in found)
                yield from (each for each in found if (UNUSED_IGNORE, each.lines[0]) not in hidden)

    def _faults(self, path: str, ran: frozenset[str]) -> list[Finding]:
        used = self._ignores[path].used
        return [
            fault
            for each in self._records[path].directives
            for fault in faults_of(each, used.get(each, ()), ran)
        ]


def _each_once(found: list[Found]) -> list[Found]:
    """Of the findings of one rule at one place, which several starts may lead to, keep the briefest."""

    def rank(each: Found) -> tuple[bool, int, str]:
        diagnostic = each.diagnostic
        return each.is_excused, len(diagnostic.related), repr((diagnostic.message, diagnostic.related))

    unique: dict[tuple[object, ...], Found] = {}
    for each in found:
        key = _identity(each.diagnostic)
        unique[key] = min(unique[key], each, key=rank) if key in unique else each
    return list(unique.values())


def _identity(diagnostic: Diagnostic) -> tuple[object, ...]:
    crosses_files = rules.all_rules()[diagnostic.rule].crosses_files
    return (*diagnostic.place[:4], diagnostic.rule, diagnostic.code if crosses_files else diagnostic.message)


def _places_at_fault(found: Found) -> Iterator[tuple[str, int]]:
    places = (found.diagnostic.place._replace(is_fault=True), *found.diagnostic.related)
    return ((place.path, line) for place, line in zip(places, found.lines, strict=True) if place.is_fault)
