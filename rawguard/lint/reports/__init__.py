"""One module for each `--format`, with a `write(diagnostics, stream)`. This holds what they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rawguard.lint.diagnostics import Diagnostic, Place
from rawguard.lint.terminal import shown_path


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
