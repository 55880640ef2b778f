"""Writes the ignore comments that hide findings, for `--add-ignores` and for editors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from rawguard.findings.catalog import UNUSED_IGNORE
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.ignores import Directive
from rawguard.findings.source import Source, Span, language_of
from rawguard.lint.finding import Edit
from rawguard.lint.fixes.apply import apply_edits

# A new line after one of these would break a statement, or part a comment from the line that it is about.
_NEEDS_NEXT_LINE = re.compile(r"\\\s*$|rawguard\s*:(?!:)|(?i:nolintnextline|-next\b|cppcheck-suppress)")

ReadDirectives = Callable[[Source], list[Directive]]


def with_ignores(
    source: Source, diagnostics: list[Diagnostic], directives_of: ReadDirectives
) -> tuple[Source, list[Diagnostic]]:
    """Return the source with comments that hide findings in it, and the findings that they hide."""
    by_line: dict[int, list[Diagnostic]] = {}
    for diagnostic in sorted(diagnostics, key=Diagnostic.order):
        if diagnostic.rule != UNUSED_IGNORE and diagnostic.place.cell is None:
            by_line.setdefault(diagnostic.place.line, []).append(diagnostic)
    hidden: list[Diagnostic] = []
    directives = directives_of(source)
    for line, found in reversed(by_line.items()):
        offset, rules = source.offset_of(line, found[0].place.column), sorted({each.rule for each in found})
        for edit in _ways_to_ignore(source, offset, rules, directives):
            # Only the lexer can tell whether the new text is a comment there, or a part of a string.
            edited = apply_edits(source, [edit])
            if _name_count(now := directives_of(edited)) > _name_count(directives):
                source, directives, hidden = edited, now, found + hidden
                break
    return source, hidden


def _name_count(directives: list[Directive]) -> int:
    return sum(len(directive.names) for directive in directives)


def _ways_to_ignore(
    source: Source, offset: int, rules: list[str], directives: list[Directive]
) -> Iterator[Edit]:
    """Yield the edits that may hide findings at an offset, the tidiest first."""
    line, start = source.line_of(offset), source.line_start(offset)
    names, is_cpp = ", ".join(rules), language_of(source.path) == "cpp"
    for each in directives:
        is_about_line = each.last_line == line or (each.last_line == line - 1 and each.is_alone)
        if is_about_line and each.names and not each.whole_file:
            yield Edit(Span(each.span.end - 1, each.span.end), f", {names}]")
    comment = f"{'//' if is_cpp else '#'} rawguard: ignore[{names}]"
    if line == 1 or not _NEEDS_NEXT_LINE.search(source.line_text(start - 1)):
        yield Edit.insert(start, f"{source.indent_at(offset)}{comment}\n")
    text = source.data[start : source.next_line_start(offset)].rstrip()
    if not text.endswith(b"\\"):
        yield Edit.insert(start + len(text), f"  {comment}")
    yield Edit.insert(offset, f"/* rawguard: ignore[{names}] */ ")
