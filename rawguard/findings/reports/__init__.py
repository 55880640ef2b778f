"""One module for each `--format`, and what they share."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.terminal import plural, shown_path

_FAULTS_SHOWN, _STEPS_SHOWN = 3, 4


def write_report(form: str, diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    importlib.import_module(f"{__name__}.{form}").write(diagnostics, catalog, stream)


def location(place: Place) -> str:
    cell = "" if place.cell is None else f":cell {place.cell}"
    return f"{shown_path(place.path)}{cell}:{place.line}:{place.column}"


def heading(diagnostic: Diagnostic) -> str:
    """Return the rule and the severity, as they stand between a finding's place and its message."""
    return f"{diagnostic.rule} [{diagnostic.severity}]"


def abridged(related: tuple[Place, ...]) -> tuple[list[Place], str]:
    """Return the first few faults and steps among these places, and words that count the rest, if any."""
    shown = []
    left = {True: _FAULTS_SHOWN, False: _STEPS_SHOWN}
    for place in related:
        left[place.is_fault] -= 1
        if left[place.is_fault] >= 0:
            shown.append(place)
    counts = [
        plural(-left[is_fault], noun)
        for is_fault, noun in ((True, "more faulty place"), (False, "more step"))
        if left[is_fault] < 0
    ]
    return shown, f"and {' and '.join(counts)}, which `--format json` lists" if counts else ""


def full_message(diagnostic: Diagnostic) -> str:
    """Return the message, the other places and the cure, for formats that have only one text to hold them."""
    place = diagnostic.place
    cell = "" if place.cell is None else f"Cell {place.cell}, line {place.line}: "
    shown, rest = abridged(diagnostic.related)
    related = (f"{location(other)}: {other.caption}" for other in shown)
    return "\n".join(filter(None, [f"{cell}{diagnostic.message}.", *related, rest, diagnostic.help]))


def with_fingerprints(diagnostics: list[Diagnostic]) -> Iterator[tuple[Diagnostic, str]]:
    """Yield each finding with a hash that differs from the others' and stays the same when lines move."""
    import hashlib

    seen: Counter[str] = Counter()
    for diagnostic in diagnostics:
        key = ascii((shown_path(diagnostic.place.path), diagnostic.rule, diagnostic.scope, diagnostic.code))
        seen[key] += 1
        yield diagnostic, f"{hashlib.sha256(key.encode()).hexdigest()[:16]}:{seen[key]}"
