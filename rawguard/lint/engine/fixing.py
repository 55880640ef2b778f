"""Fixes the findings that a check shows, checks the result, and puts each result in its file's place."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rawguard.findings.atomic import write_atomically
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError, describe_os_error
from rawguard.findings.source import Source, read_bytes
from rawguard.findings.terminal import printable, shown_path, tell
from rawguard.lint.engine.checker import Outcome
from rawguard.lint.engine.discovery import Failure
from rawguard.lint.engine.engine import Engine
from rawguard.lint.engine.record import Found
from rawguard.lint.engine.sources import as_file_error, directives_of
from rawguard.lint.fixes.apply import apply_fixes

Sieve = Callable[[list[Diagnostic]], list[Diagnostic]]


class Fixed(NamedTuple):
    source: Source
    fixed: list[Diagnostic]


class _Home(NamedTuple):
    """What is known of a finding both before and after a fix, which moves lines and rewrites code."""

    path: str
    function: str
    rule: str


def _home(diagnostic: Diagnostic) -> _Home:
    # Rules qualify a function's name in different ways.
    return _Home(diagnostic.place.path, re.split(r"[.:]", diagnostic.scope)[-1], diagnostic.rule)


def _homes(found: Iterable[Found]) -> Counter[_Home]:
    return Counter(_home(each.diagnostic) for each in found)


def fix_sources(
    engine: Engine,
    sources: dict[str, Source],
    sieve: Sieve,
    on_failure: Callable[[Failure], None],
    *,
    unsafe: bool,
) -> dict[str, Fixed]:
    """Fix these sources together. `sieve` keeps the findings that the user is shown.

    A fix that leaves its finding, or makes another, is held back, and the others are applied anew.
    """
    fixer = _Fixer(engine, sieve, on_failure, unsafe=unsafe)
    results = {path: Fixed(source, []) for path, source in sources.items()}
    before, _, _, hints = fixer.check(results)
    # One fix may make another possible, as by adding a header. A second run must find nothing left to do.
    wanted = _homes(fixer.shown(before))
    while True:
        results, after = fixer.fix({path: Fixed(sources[path], []) for path in results}, before, wanted)
        fixed = Counter(_home(each) for result in results.values() for each in result.fixed)
        # A project's first guard may turn a hint anywhere into a warning, which is no new finding.
        made = _homes(after) - (_homes([*before, *hints]) - fixed)
        causes = {
            cause: each.diagnostic.rule
            for each in after
            if _home(each.diagnostic) in made
            for cause in _causes(each.diagnostic, fixed)
        }
        if not causes:
            break
        for cause, rule in sorted(causes.items()):
            del wanted[cause]
            _say_not_fixed(cause, f"`{rule}` would be reported after the fix")
    for each in fixer.shown(after) if unsafe else ():
        home = _home(each.diagnostic)
        if each.fix and each.fix.partners and home in wanted and home.path in results:
            paths = ", ".join(sorted({shown_path(path) for path, _ in each.fix.partners}))
            _say_not_fixed(home, f"work in {paths} must move with it, and is left as it is")
    return results


def _say_not_fixed(home: _Home, reason: str) -> None:
    where = f" in `{home.function}`" if home.function else ""
    tell(printable(f"not fixed: {shown_path(home.path)}: `{home.rule}`{where}, since {reason}"))


def _causes(made: Diagnostic, fixed: Iterable[_Home]) -> list[_Home]:
    """Return the fixes that may have made a finding: those in its function, or else those in its files."""
    paths = {place.path for place in (made.place, *made.related)}
    near = [home for home in fixed if home.path in paths]
    return [home for home in near if home[:2] == _home(made)[:2]] or near


class _Fixer:
    def __init__(
        self, engine: Engine, sieve: Sieve, on_failure: Callable[[Failure], None], *, unsafe: bool
    ) -> None:
        self._engine = engine
        self._sieve = sieve
        self._on_failure = on_failure
        self._unsafe = unsafe

    def check(self, results: dict[str, Fixed]) -> Outcome:
        return self._engine.check({path: result.source.encoded() for path, result in results.items()})

    def shown(self, found: list[Found]) -> list[Found]:
        new = set(self._sieve([each.diagnostic for each in found]))
        return sorted(
            (each for each in found if each.diagnostic in new), key=lambda each: each.diagnostic.order()
        )

    def fix(
        self, results: dict[str, Fixed], found: list[Found], wanted: Counter[_Home]
    ) -> tuple[dict[str, Fixed], list[Found]]:
        """Return the fixed sources and their findings.

        Fixes that collide wait for the next round. Each uses up a wanted finding, so the rounds end.
        """
        while by_file := self._next_round(results, found, wanted):
            for path, fixable in by_file.items():
                try:
                    with as_file_error():
                        results[path] = _fix_once(results[path], fixable)
                except FileError as error:
                    self._on_failure(Failure(path, str(error)))
                    del results[path]
            found = self.check(results).found
        return results, found

    def _next_round(
        self, results: dict[str, Fixed], found: list[Found], wanted: Counter[_Home]
    ) -> dict[str, list[Found]]:
        left = wanted - Counter(_home(each) for result in results.values() for each in result.fixed)
        fixable = []
        for each in self.shown(found):
            home = _home(each.diagnostic)
            if each.fix and (each.fix.safe or self._unsafe) and left[home] and home.path in results:
                left[home] -= 1
                fixable.append(each)
        by_file: dict[str, list[Found]] = {}
        for each in _with_their_partners(fixable):
            by_file.setdefault(each.diagnostic.place.path, []).append(each)
        return by_file


def _with_their_partners(fixable: list[Found]) -> list[Found]:
    """Leave out each fix that is right only together with an edit which no other makes."""
    while True:
        made = {
            (each.diagnostic.place.path, edit.span) for each in fixable if each.fix for edit in each.fix.edits
        }
        whole = [each for each in fixable if each.fix and made.issuperset(each.fix.partners)]
        if len(whole) == len(fixable):
            return whole
        fixable = whole


def _fix_once(before: Fixed, found: list[Found]) -> Fixed:
    fixes = [each.fix for each in found if each.fix]
    source, applied = apply_fixes(before.source, fixes, directives_of(before.source))
    return Fixed(source, [*before.fixed, *(each.diagnostic for each in found if each.fix in applied)])


def replace_file(before: Source, after: Source) -> None:
    if read_bytes(before.path) != before.encoded():
        raise FileError(
            "not fixed: the file changed while it was being checked, or its encoding would change other bytes"
        )
    try:
        write_atomically(before.path, after.encoded())
    except OSError as error:
        raise FileError(f"not fixed: {describe_os_error(error)}") from error
