"""Reads the preprocessor's lines: includes, macros and conditional branches. Nothing is expanded."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp.lexing import pair_brackets
from rawguard.lint.syntax.words import as_text

_DIRECTIVE = re.compile(rb"#[ \t]*(\w*)((?:[^\n\\]++|\\[ \t]*\r?\n|\\)*)")
_MACRO_HEAD = re.compile(rb"[\s\\]*(\w+)(\([^)]*\))?")
_HEADER = re.compile(rb'\s*(<[^>\n]*>|"[^"\n]*")')
_BRACKETS = (b"{}", b"()")
_OPENERS = ("if", "ifdef", "ifndef")
_ALTERNATIVES = ("else", "elif", "elifdef", "elifndef")

# The offsets of the #if, #elif or #else lines that hold at some place, outermost first.
Branch = tuple[int, ...]


class Directive(NamedTuple):
    keyword: str
    span: Span  # from the `#` to the line end
    operand: Span
    branch: Branch  # what holds just after it


class Macro(NamedTuple):
    name: str
    span: Span
    name_span: Span
    parameters: Span | None  # inside the parentheses
    body: Span


class Include(NamedTuple):
    header: str  # without its brackets or quotes
    span: Span
    branch: Branch


class Directives:
    def __init__(self, code: bytes, data: bytes) -> None:
        self.all: list[Directive] = []
        self.macros: list[Macro] = []
        self.includes: list[Include] = []
        self._code = code
        branch: Branch = ()
        for match in _DIRECTIVE.finditer(code):
            start, keyword, operand = match.start(), match[1].decode(), Span(*match.span(2))
            if code[code.rfind(b"\n", 0, start) + 1 : start].strip():
                continue
            span = Span(*match.span())
            if keyword in _OPENERS:
                branch += (start,)
            elif keyword in _ALTERNATIVES:
                branch = (*branch[:-1], start)
            elif keyword == "endif":
                branch = branch[:-1]
            elif keyword == "define" and (head := _MACRO_HEAD.match(code, *operand)):
                name, inside = (
                    Span(*head.span(1)),
                    Span(head.start(2) + 1, head.end(2) - 1) if head[2] else None,
                )
                self.macros.append(Macro(as_text(head[1]), span, name, inside, Span(head.end(), operand.end)))
            elif keyword == "include" and (header := _HEADER.match(data, *operand)):
                self.includes.append(Include(header[1][1:-1].decode(errors="replace"), span, branch))
            self.all.append(Directive(keyword, span, operand, branch))
        self._starts = [directive.span.start for directive in self.all]
        self._macros_by_start = {macro.span.start: macro for macro in self.macros}

    def _last_before(self, offset: int) -> Directive | None:
        index = bisect_right(self._starts, offset)
        return self.all[index - 1] if index else None

    def at(self, offset: int) -> Directive | None:
        directive = self._last_before(offset)
        return directive if directive and directive.span.holds(offset) else None

    def macro_at(self, offset: int) -> Macro | None:
        directive = self.at(offset)
        return self._macros_by_start.get(directive.span.start) if directive else None

    def branch_at(self, offset: int) -> Branch:
        directive = self._last_before(offset)
        return directive.branch if directive else ()

    def is_compiled_with(self, offset: int, other: int) -> bool:
        """Tell whether the code at an offset is compiled in every build that compiles the code at another."""
        return set(self.branch_at(offset)) <= set(self.branch_at(other))

    def flatten(self) -> bytes:
        """Return the code as one program: no directives, nothing under `#if 0`, and every other branch.

        Where each branch opens or closes a bracket, only the first one's counts. The others keep their
        statements, and lose the brackets that have no partner.
        """
        flat = bytearray(self._code)
        open_branches: list[tuple[Directive, bool]] = []  # each with whether an earlier one was lopsided

        def blank(start: int, end: int) -> None:
            flat[start:end] = b" " * (end - start)

        for directive in self.all:
            blank(*directive.span)
            is_settled = False
            if open_branches and (directive.keyword == "endif" or directive.keyword in _ALTERNATIVES):
                opener, is_settled = open_branches.pop()
                start, end = opener.span.end, directive.span.start
                is_off = self._code[slice(*opener.operand)].strip() in (b"0", b"false")
                if is_off or (is_settled and flat.find(b";", start, end) < 0):
                    blank(start, end)
                elif is_settled:
                    flat[start:end] = _without_lone_brackets(bytes(flat[start:end]))
                elif directive.keyword != "endif":
                    is_settled = any(
                        flat.count(a, start, end) != flat.count(b, start, end) for a, b in _BRACKETS
                    )
            if directive.keyword in _OPENERS or directive.keyword in _ALTERNATIVES:
                open_branches.append((directive, is_settled))
        return bytes(flat)


def _without_lone_brackets(code: bytes) -> bytearray:
    kept = bytearray(code.translate(bytes.maketrans(b"{}()", b"    ")))
    for brackets in _BRACKETS:
        for opening, closing in pair_brackets(code, brackets).items():
            kept[opening], kept[closing] = brackets
    return kept
