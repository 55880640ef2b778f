"""One module for each `--format`, and what they share."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.terminal import shown_path


def write_report(form: str, diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    importlib.import_module(f"{__name__}.{form}").write(diagnostics, catalog, stream)


def location(place: Place) -> str:
    cell = "" if place.cell is None else f":cell {place.cell}"
    return f"{shown_path(place.path)}{cell}:{place.line}:{place.column}"


def full_message(diagnostic: Diagnostic) -> str:
    """For formats that have only one text to hold the message, the other places and the cure."""
    place = diagnostic.place
    cell = "" if place.cell is None else f"Cell {place.cell}, line {place.line}: "
    related = (f"{location(other)}: {other.caption}" for other in diagnostic.related)
    return "\n".join([f"{cell}{diagnostic.message}.", *related, diagnostic.help])


def with_fingerprints(diagnostics: list[Diagnostic]) -> Iterator[tuple[Diagnostic, str]]:
    """Each with a hash that differs from the others' and stays the same when lines move."""
    import hashlib

    seen: Counter[str] = Counter()
    for diagnostic in diagnostics:
        key = ascii((shown_path(diagnostic.place.path), diagnostic.rule, diagnostic.scope, diagnostic.code))
        seen[key] += 1
        yield diagnostic, f"{hashlib.sha256(key.encode()).hexdigest()[:16]}:{seen[key]}"
