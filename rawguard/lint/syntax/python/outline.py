"""Finds a Python file's comments, strings, outermost functions and logical lines, with no parser."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.words import as_text

COMMENT_OR_STRING = re.compile(
    rb"""(\#[^\n]*+
    | \"\"\"(?:[^"\\]++|\\.|"(?!""))*(?:\"\"\")? | '''(?:[^'\\]++|\\.|'(?!''))*(?:''')?
    | "(?:[^"\\\n]++|\\\r?.)*"? | '(?:[^'\\\n]++|\\\r?.)*'?)""",
    re.VERBOSE | re.DOTALL,
)
_HEAD = re.compile(rb"\n([ \t]*+)(?:async[ \t]++)?(def|class)[ \t]++([\w\x80-\xff]++)")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{)]}"))
_ONE_KIND = bytes.maketrans(b"[{", b"((")
_NO_LAYOUT = bytes.maketrans(b"\n([{)]}#", b"        ")
_HASH, _BRACE = b"#{"
_STARTS_DEFINITION = (b"def ", b"class ", b"@", b"async def ")


class Definition(NamedTuple):
    """A function that lies in no other function."""

    name: str
    owner: str  # the dotted name of its class, if it is a method
    span: Span  # from `def`, so without its decorators
    name_end: int

    @property
    def qualified_name(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name


def blank_text(data: bytes) -> tuple[bytes, bool]:
    """Return the code without comments and the insides of strings, and whether its last string is closed.

    An f-string keeps its words, and lines that a backslash joins are one.
    """
    pieces = COMMENT_OR_STRING.split(data)
    last = pieces[-2] if len(pieces) > 1 and not pieces[-1] else b""
    is_open = last.startswith((b'"""', b"'''")) and (len(last) < 6 or last[-3:] != last[:3])
    pieces[1::2] = map(_blanked, pieces[::2], pieces[1::2])
    return b"".join(pieces).replace(b"\\\n", b"  ").replace(b"\\\r\n", b"   "), not is_open


def _blanked(before: bytes, found: bytes) -> bytes:
    if found[0] == _HASH or len(found) < 2:
        return b" " * len(found)
    # One that closes a brace first is the rest of an f-string that has its own quotes inside it.
    if _BRACE in found and (b"f" in before[-2:].lower() or b"}" in found.partition(b"{")[0]):
        return found.translate(_NO_LAYOUT)
    return b'"'.ljust(len(found) - 1) + b'"'


def find_definitions(code: bytes) -> list[Definition]:
    definitions = []
    classes: list[tuple[str, int]] = []  # each open class, and its indentation
    lines, position = b"\n" + code, 0  # A literal at its start makes the search fast.
    while head := _HEAD.search(lines, position):
        start, indent, name = head.end(1) - 1, len(head[1]), as_text(head[3])
        while classes and (classes[-1][1] >= indent or _has_ended(code, position - 1, start, classes[-1][1])):
            classes.pop()
        position = head.end()
        if head[2] == b"class":
            classes.append((name, indent))
        else:
            span = Span(start, _end_of_block(code, start, indent))
            definitions.append(Definition(name, ".".join(name for name, _ in classes), span, position - 1))
            position = span.end + 1
    return definitions


def logical_lines(code: bytes, span: Span) -> Iterator[Span]:
    """Yield the lines of a span, where one goes on for as long as a bracket is open."""
    start = end = span.start
    depth = 0
    for line in code[span.start : span.end].split(b"\n"):
        end += len(line) + 1
        depth = max(depth + _depth(line), 0)
        if not depth:
            yield Span(start, end - 1)
            start = end


def _depth(code: bytes) -> int:
    """Return how many more brackets the code opens than it closes."""
    brackets = code.translate(_ONE_KIND, _NOT_BRACKETS)
    return 2 * brackets.count(b"(") - len(brackets)


@cache
def _dedent(indent: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n[ \t]{0,%d}+(?=[^\s)\]}])" % indent)


def _has_ended(code: bytes, start: int, end: int, indent: int) -> bool:
    return _end_of_block(code, start, indent, end) < end


def _end_of_block(code: bytes, start: int, indent: int, limit: int | None = None) -> int:
    """Return the offset of the line feed before the next statement that is indented no further."""
    depth, position, limit = 0, start, limit or len(code)
    for line in _dedent(indent).finditer(code, start, limit):
        if code.startswith(_STARTS_DEFINITION, line.end()):
            return line.start()
        depth += _depth(code[position : line.start()])
        position = line.start()
        if depth <= 0:
            return position
    return limit
