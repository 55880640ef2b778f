"""For people: each place in a code frame, then the cure."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Callable, Iterator
from typing import TextIO

from rawguard.findings.catalog import Catalog
from rawguard.findings.diagnostics import Diagnostic, Place
from rawguard.findings.reports import location
from rawguard.findings.terminal import printable, wants_colour

_RED, _BLUE, _CYAN, _BOLD = "1;31", "1;34", "1;36", "1"
_WIDTH = 100
_LONGEST_LINE = 160
_FIX_HINTS = {
    "safe": "`--fix` applies it.",
    "unsafe": "`--fix --unsafe-fixes` applies it; review the result.",
}

Paint = Callable[[str, str], str]


def write(diagnostics: list[Diagnostic], catalog: Catalog, stream: TextIO) -> None:
    has_colour = wants_colour(stream)

    def paint(style: str, text: str) -> str:
        return f"\x1b[{style}m{printable(text)}\x1b[0m" if has_colour else printable(text)

    for diagnostic in diagnostics:
        print(*_lines(diagnostic, paint), "", sep="\n", file=stream)


def _lines(diagnostic: Diagnostic, paint: Paint) -> Iterator[str]:
    main = diagnostic.place
    yield f"{paint(_BOLD, location(main))}: {paint(_RED, diagnostic.rule)} {printable(diagnostic.message)}"
    places = [*diagnostic.related, main]
    margin = " " * (1 + max(len(str(place.line)) for place in places))
    bar = paint(_BLUE, f"{margin}|")
    shown = main.path, main.cell
    for place in places:
        if (place.path, place.cell) != shown:
            shown = place.path, place.cell
            yield f"{paint(_BLUE, margin[1:] + '-->')} {printable(location(place))}"
        text, indent, width = _excerpt(place)
        style, stroke = (_RED, "^") if place is main else (_CYAN, "-")
        yield f"{paint(_BLUE, f'{place.line:>{len(margin) - 1}} |')} {text}"
        yield f"{bar} {' ' * indent}{paint(style, f'{stroke * width} {place.caption}'.rstrip())}"
    advice = " ".join(filter(None, (diagnostic.help, _FIX_HINTS.get(diagnostic.fix or ""))))
    first, *rest = textwrap.wrap(printable(advice), _WIDTH, break_long_words=False, break_on_hyphens=False)
    yield f"{paint(_CYAN, 'help:')} {first}"
    yield from (f"      {line}" for line in rest)


def _excerpt(place: Place) -> tuple[str, int, int]:
    """The line as shown, and where and how wide its underline is."""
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
