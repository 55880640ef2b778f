"""A Python file's comments, strings and outermost functions, found with no parser.

Most of a file is the bodies of functions that no rule has a use for. Knowing where they are lets
`PythonFile` leave them out.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, reduce
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp.lexing import opening_of, skip_space_back
from rawguard.lint.syntax.text import Text, lazily_compiled, words_in

COMMENT_OR_STRING = re.compile(
    rb"""(\#[^\n]*+
    | \"\"\"(?:[^"\\]++|\\.|"(?!""))*+(?:\"\"\")? | '''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?
    | "(?:[^"\\\n]++|\\\r?.)*+"? | '(?:[^'\\\n]++|\\\r?.)*+'?)""",
    re.VERBOSE | re.DOTALL,
)
# For use on `code`: a pair of brackets with all that it holds, and the rest of a statement or of a bracket.
BRACKETS = reduce(lambda inner, _: rb"[(\[{](?:[^()\[\]{}]++|%s)*+[)\]}]" % inner, range(12), b"(?!)")
REST = rb"(?:[^\n;()\[\]{}\\]++|\\\r?\n|%s)*+" % BRACKETS
_IMPORTED = re.compile(rb"import(?<!\wimport)\b[ \t]*+(\([^)]*+\)|(?:[^\n;\\]++|\\\r?\n)*+)")
_FROM = re.compile(rb"from[ \t]*+([\w.]++)(?:[ \t]|\\\r?\n)*+")
_OUT = lazily_compiled(
    rb"out(?<!\wout)\s*+=(?!=|\s*+None)(?=\s*+(?:\s*+\.\s*+|[^,.\n()\[\]{}]++|%s)*+\s*+[,)])" % BRACKETS
)
_HEAD = re.compile(rb"(?:^|\n)([ \t]*+)(?:async[ \t]++)?(def|class)[ \t]++([\w\x80-\xff]++)")
_LATER_HEAD = re.compile(_HEAD.pattern.replace(b"(?:^|\\n)", b"\\n"))  # a literal start makes it fast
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


class PythonText(Text):
    is_admitted = False  # Its nesting was found to be within the parser's limits.

    @cached_property
    def code(self) -> bytes:
        """The source without comments and the insides of strings. An f-string keeps its words."""
        pieces = COMMENT_OR_STRING.split(self.source.parseable)
        pieces[1::2] = map(_blanked, pieces[::2], pieces[1::2])
        return b"".join(pieces)

    @cached_property
    def definitions(self) -> list[Definition]:
        code, definitions = self.code, []
        classes: list[tuple[str, int]] = []  # each open class, and where it ends
        head = _HEAD.match(code) or _LATER_HEAD.search(code)
        while head:
            start, name = head.end(1), head[3].decode(errors="replace")
            end = _end_of_block(code, start, len(head[1]))
            while classes and classes[-1][1] <= start:
                classes.pop()
            if head[2] == b"class":
                classes.append((name, end))
            else:
                owner = ".".join(name for name, _ in classes)
                definitions.append(Definition(name, owner, Span(start, end), head.end()))
            head = _LATER_HEAD.search(code, head.end() if head[2] == b"class" else end)
        return definitions

    def definition_at(self, offset: int) -> Definition | None:
        index = bisect_right(self.definitions, offset, key=lambda definition: definition.span.start)
        return (
            self.definitions[index - 1] if index and self.definitions[index - 1].span.holds(offset) else None
        )

    @cached_property
    def import_statements(self) -> list[tuple[bytes, bytes]]:
        """The module after `from`, and what follows `import`. Those inside functions count too."""
        code, statements = self.code, []
        for match in _IMPORTED.finditer(code):
            start = match.start()
            source = _FROM.fullmatch(
                code, code.rfind(b"from", max(start - 300, 0), start) % (start + 1), start
            )
            statements.append((source[1] if source else b"", match[1]))
        return statements

    @cached_property
    def imported_words(self) -> set[bytes]:
        """The words after each `import`: modules, names and what those are renamed to."""
        return words_in(b" ".join(items for _, items in self.import_statements))

    @cached_property
    def calls_with_out(self) -> list[int]:
        """The offset of the `(` of each call that gives `out=` something other than None."""
        code = self.code
        starts = (match.start() for match in (_OUT.finditer(code) if b"out" in self.vocabulary else ()))
        return [opening_of(code, at) for at in starts if code[skip_space_back(code, at) - 1] in b"(,"]

    def definitions_with(self, parts: Iterable[bytes]) -> Iterator[Definition]:
        """Yield the functions whose code holds any of these words, or parts of words."""
        code = self.code
        parts = [part for part in parts if part in code]
        for definition in self.definitions if parts else ():
            if any(code.find(part, *definition.span) >= 0 for part in parts):
                yield definition

    def own_comments(self) -> list[Span]:
        matches = COMMENT_OR_STRING.finditer(self.source.parseable)
        return [Span(*match.span()) for match in matches if match[0].startswith(b"#")]


def _blanked(before: bytes, found: bytes) -> bytes:
    if found[0] == _HASH or len(found) < 2:
        return b" " * len(found)
    if _BRACE in found and b"f" in before[-2:].lower():
        return found.translate(_NO_LAYOUT)
    return b'"'.ljust(len(found) - 1) + b'"'


def _depth(code: bytes) -> int:
    """Return how many more brackets the code opens than it closes."""
    brackets = code.translate(_ONE_KIND, _NOT_BRACKETS)
    return 2 * brackets.count(b"(") - len(brackets)


@cache
def _dedent(indent: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n[ \t]{0,%d}+(?=[^\s)\]}])" % indent)


def _end_of_block(code: bytes, start: int, indent: int) -> int:
    """Return the offset of the line feed before the next statement that is indented no further."""
    depth, position = 0, start
    for line in _dedent(indent).finditer(code, start):
        if code.startswith(_STARTS_DEFINITION, line.end()):
            return line.start()
        depth += _depth(code[position : line.start()])
        position = line.start()
        if depth <= 0 and not code.endswith((b"\\", b"\\\r"), 0, position):
            return position
    return len(code)
