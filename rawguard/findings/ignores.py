"""Ignore comments: reading them, and what they hide."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rawguard.findings.catalog import Catalog
from rawguard.findings.source import Source, Span

# At a comment's start, or after another tool's comment on the same line. Prose about us is left alone.
_MARKER = re.compile(rb"(?:^/[/*][/*!<]*|\s//|#)\s*(rawguard\s*:\s*(?:ignore|disable|noqa|nolint))")
_DIRECTIVE = re.compile(rb"rawguard\s*:\s*ignore(-file)?\s*\[([^\[\]\n]*)\]")

Site = tuple[str, int]  # a rule's name, and a line of the source


class Directive(NamedTuple):
    span: Span
    last_line: int  # of its comment
    is_alone: bool  # no code stands before it on its line
    whole_file: bool
    names: tuple[str, ...]  # as written; none if it is malformed


def may_hold_directives(data: bytes) -> bool:
    return b"rawguard" in data and re.search(rb"rawguard\s*:(?!:)", data) is not None


def directives_in(source: Source, comments: Iterable[Span]) -> Iterator[Directive]:
    """Yield the ignore comments among a source's comments."""
    for comment in comments:
        for marker in _MARKER.finditer(source.data[comment.start : comment.end]):
            start = comment.start + marker.start(1)
            match = _DIRECTIVE.match(source.data, start, comment.end)
            names = (
                tuple(dict.fromkeys(re.findall(r"[^\s,]+", match[2].decode(errors="replace"))))
                if match
                else ()
            )
            length = len(
                match[0] if match and names else source.data[start : comment.end].splitlines()[0].rstrip()
            )
            yield Directive(
                Span(start, start + length),
                source.line_of(comment.end - 1),
                not source.data[source.line_start(comment.start) : comment.start].strip(),
                bool(match and match[1]),
                names,
            )


class Ignores:
    """The ignore comments of one file, and which of their names have hidden something."""

    def __init__(self, directives: Iterable[Directive], catalog: Catalog) -> None:
        self.used: dict[Directive, set[str]] = {}
        self._catalog = catalog
        # By line, which is 0 for the whole file, and then by name.
        self._by_line: dict[int, dict[str, list[Directive]]] = {}
        for directive in directives:
            names = self._by_line.setdefault(0 if directive.whole_file else directive.last_line, {})
            for name in directive.names:
                names.setdefault(name, []).append(directive)

    def hidden(self, sites: Iterable[Site]) -> set[Site]:
        """Return the sites that a comment hides. Give all of a file's at once, as one bears on another."""
        sites = set(sites) if self._by_line else set()
        hidden = {(rule, line) for rule, line in sites if self._hides(rule, line)}
        # A comment after code that hides a finding there says nothing about the next line.
        spent = frozenset(directive for directive in self.used if not directive.is_alone)
        return hidden | {
            (rule, line)
            for rule, line in sites - hidden
            if (line > 1 and self._hides(rule, line - 1, spent)) or self._hides(rule, 0)
        }

    def _hides(self, rule: str, line: int, spent: frozenset[Directive] = frozenset()) -> bool:
        by_name, names = self._by_line.get(line, {}), (rule, self._catalog[rule].group or rule, "all")
        firsts = [next((d for d in by_name.get(name, ()) if d not in spent), None) for name in names]
        directive = min(filter(None, firsts), default=None)
        if directive:
            self.used.setdefault(directive, set()).update(set(names) & set(directive.names))
        return directive is not None
