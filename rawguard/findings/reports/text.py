"""For people: errors first, with their places in code frames, then milder findings at a line each."""

from __future__ import annotations

import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TextIO

from rawguard.findings.catalog import SEVERITIES, Catalog
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.reports import abridged, heading, location
from rawguard.findings.terminal import plural, printable, wants_colour

_RED, _YELLOW, _BLUE, _CYAN, _BOLD = "1;31", "1;33", "1;34", "1;36", "1"
_STYLES = {"error": _RED, "warning": _YELLOW, "hint": _CYAN}
_WIDTH = 100
_LONGEST_LINE = 160
_CURES_SHOWN = 3
_MOST_FRAMED, _MOST_LISTED = 2, 5  # of one rule, in a folded report
_FIX_HINTS = {
    "safe": "`--fix` applies it.",
    "unsafe": "`--fix --unsafe-fixes` applies it; review the result.",
}

Paint = Callable[[str, str], str]


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    """Write every finding, and each error with its own cure."""
    paint = _painter(stream)
    for error in (diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"):
        print(*_in_full(error, paint), *_help(_cure(error), paint), "", sep="\n", file=stream)
    for group in _groups(diagnostic for diagnostic in diagnostics if diagnostic.severity != "error"):
        cures = Counter(diagnostic.help for diagnostic in group).most_common(_CURES_SHOWN)
        helps = (line for cure, _ in cures for line in _help(cure, paint))
        print(*(_headline(diagnostic, paint) for diagnostic in group), *helps, "", sep="\n", file=stream)


def write_folded(diagnostics: list[Diagnostic], stream: TextIO) -> None:
    """Write the first findings of each rule, a count of the rest, and the rule's cure once."""
    paint, explained = _painter(stream), set[str]()
    for group in _groups(diagnostics):
        first = group[0]
        # A line that counts one more finding might as well show it.
        shown = group if len(group) <= _MOST_LISTED + 1 else group[:_MOST_LISTED]
        framed = shown[:_MOST_FRAMED] if first.severity == "error" else []
        lines = [line for error in framed for line in ("", *_in_full(error, paint))][1:]
        if 0 < len(framed) < len(shown):
            lines.append("")
        lines += (_headline(diagnostic, paint) for diagnostic in shown[len(framed) :])
        if rest := group[len(shown) :]:
            files = plural(len({diagnostic.place.path for diagnostic in rest}), "file")
            lines.append(f"... and {len(rest):,} more in {files}. `--format concise` lists them all.")
        if first.rule not in explained:
            explained.add(first.rule)
            lines += _help(_cure(first) if framed else first.help, paint)
        print(*lines, "", sep="\n", file=stream)


def _painter(stream: TextIO) -> Paint:
    if wants_colour(stream):
        return lambda style, text: f"\x1b[{style}m{printable(text)}\x1b[0m"
    return lambda style, text: printable(text)


def _groups(diagnostics: Iterable[Diagnostic]) -> list[list[Diagnostic]]:
    """Return the findings of each severity and rule, the gravest first, and each group in its given order."""

    def kind(diagnostic: Diagnostic) -> tuple[int, str]:
        return SEVERITIES.index(diagnostic.severity), diagnostic.rule

    return [list(group) for _, group in groupby(sorted(diagnostics, key=kind), kind)]


def _cure(diagnostic: Diagnostic) -> str:
    return " ".join(filter(None, (diagnostic.help, _FIX_HINTS.get(diagnostic.fix or ""))))


def _headline(diagnostic: Diagnostic, paint: Paint) -> str:
    name = paint(_STYLES[diagnostic.severity], heading(diagnostic))
    return f"{paint(_BOLD, location(diagnostic.place))}: {name} {printable(diagnostic.message)}"


def _in_full(diagnostic: Diagnostic, paint: Paint) -> Iterator[str]:
    yield _headline(diagnostic, paint)
    main = diagnostic.place
    # The finding's own place may be listed among its faults.
    own = next((place for place in diagnostic.related if _start(place) == _start(main)), main)
    main = main._replace(caption=main.caption or own.caption)
    others, rest = abridged(tuple(place for place in diagnostic.related if place is not own))
    places = [main, *others]
    if len({place.path for place in places}) == 1:
        places.sort(key=_start)
    margin = " " * (1 + max(len(str(place.line)) for place in places))
    bar = paint(_BLUE, f"{margin}|")
    shown = main.path, main.cell
    for place in places:
        if (place.path, place.cell) != shown:
            shown = place.path, place.cell
            yield f"{paint(_BLUE, margin[1:] + '-->')} {printable(location(place))}"
        text, indent, width = _excerpt(place)
        style, stroke = (_RED, "^") if place is main or place.is_fault else (_CYAN, "-")
        yield f"{paint(_BLUE, f'{place.line:>{len(margin) - 1}} |')} {text}"
        yield f"{bar} {' ' * indent}{paint(style, f'{stroke * width} {place.caption}'.rstrip())}"
    if rest:
        yield f"{paint(_BLUE, f'{margin}=')} {rest}"


def _start(place: Place) -> tuple[str, int, int, int]:
    return place.path, place.cell or 0, place.line, place.column


def _help(cure: str, paint: Paint) -> Iterator[str]:
    lines = textwrap.wrap(printable(cure), _WIDTH, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        yield f"{'     ' if number else paint(_CYAN, 'help:')} {line}"


def _excerpt(place: Place) -> tuple[str, int, int]:
    """Return the line as shown, and where and how wide its underline is."""
    start = place.column - place.text_column
    end = place.end_column - place.text_column if place.end_line == place.line else len(place.text.rstrip())
    before, marked, after = (
        printable(part.replace("\t", "    "))
        for part in (place.text[:start], place.text[start:end], place.text[end:])
    )
    if len(before) > _LONGEST_LINE:
        before = "..." + before[-_LONGEST_LINE // 2 :]
    text = before + marked + after
    if len(marked + after) > _LONGEST_LINE:
        text, marked = text[: len(before) + _LONGEST_LINE] + "...", marked[:_LONGEST_LINE]
    return text, _cells(before), max(_cells(marked), 1)


def _cells(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
