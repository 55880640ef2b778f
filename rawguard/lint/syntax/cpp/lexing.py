"""Tells code from comments and literals, and pairs its brackets."""

from __future__ import annotations

import re

from rawguard.findings.source import Span
from rawguard.lint.syntax.text import WORD_BYTES

KEYWORDS_BEFORE_EXPRESSION = frozenset(
    {
        b"return",
        b"else",
        b"do",
        b"case",
        b"throw",
        b"co_return",
        b"co_yield",
        b"co_await",
        b"and",
        b"or",
        b"not",
    }
)

# An unclosed quote ends with its line, as in the apostrophe of `#error don't`.
_COMMENT_OR_LITERAL = re.compile(
    rb"""//(?:[^\n\\]++|\\\r?\n|\\)*+
    | /\*(?:[^*]++|\*(?!/))*+(?:\*/)?
    | "(?:[^"\\\n]++|\\\r?\n|\\.)*+"?
    | '(?:[^'\\\n]++|\\.)*+'?""",
    re.VERBOSE,
)
_RAW_STRING = re.compile(rb'"([^\s()\\"]{0,16})\(.*?(?:\)\1"|\Z)', re.DOTALL)
_RAW_PREFIXES = (b"R", b"u8R", b"LR", b"uR", b"UR")
_SPACE_BYTES = frozenset(b" \t\r\n\f\v\\")
_PARAMETER_MARKS = re.compile(rb"->|[,(){}\[\]<>]")
# The comma of `f<A, B>(x)` parts no arguments.
_ARGUMENT_MARKS = re.compile(rb"<(?<=\w<)[\w\s:,*&]++>(?=\s*(?:[({:,)]|\Z))|[,(){}\[\]]")
_SPACE = re.compile(rb"[\s\\]*+")


def blank_text(data: bytes) -> tuple[bytes, list[Span]]:
    """The code with comments and the insides of literals turned to spaces, and where the comments were."""
    code, comments, position = bytearray(data), [], 0
    while match := _COMMENT_OR_LITERAL.search(data, position):
        start, position = match.span()
        if data[start] == ord("/"):
            comments.append(Span(start, position))
            code[start:position] = b" " * (position - start)
            continue
        prefix = word_ending_at(data, start) if start and data[start - 1] in WORD_BYTES else b""
        if data[start] == ord("'") and prefix and prefix not in (b"u8", b"L", b"u", b"U", b"case", b"return"):
            position = start + 1  # a digit separator
            continue
        if prefix in _RAW_PREFIXES and (raw := _RAW_STRING.match(data, start)):
            position = raw.end()
            code[start - len(prefix) : start] = b" " * len(prefix)
        if position - start > 2:
            filler = b" " if data[start] == ord('"') else b"0"
            code[start + 1 : position] = filler * (position - start - 2) + data[start : start + 1]
    return bytes(code), comments


def pair_brackets(code: bytes, brackets: bytes, span: Span | None = None) -> dict[int, int]:
    """For each opening bracket of one kind that is closed, the offset of its partner."""
    pairs, stack, (start, end) = {}, [], span or (0, len(code))
    offset = start - 1
    # Splitting is over twice as fast as a search for each.
    for before in code[start:end].replace(brackets[1:], brackets[:1]).split(brackets[:1])[:-1]:
        offset += len(before) + 1
        if code[offset] == brackets[0]:
            stack.append(offset)
        elif stack:
            pairs[stack.pop()] = offset
    return pairs


def skip_space(code: bytes, offset: int) -> int:
    """The offset of the next token."""
    return _SPACE.match(code, offset).end()  # type: ignore[union-attr]


def skip_space_back(code: bytes, offset: int) -> int:
    """The offset just past the previous token."""
    while offset and code[offset - 1] in _SPACE_BYTES:
        offset -= 1
    return offset


def skip_template_arguments_back(code: bytes, offset: int) -> int:
    """The offset just past the `f` of an `f` or an `f<T, 2>` that ends here."""
    end = position = skip_space_back(code, offset)
    depth = 0
    while code[end - 1 : end] == b">" and position > max(end - 2000, 0) and code[position - 1] not in b";{}":
        position -= 1
        depth += (code[position] == ord(">")) - (code[position] == ord("<"))
        if depth == 0:
            return skip_space_back(code, position)
    return end


def opening_of(code: bytes, end: int, brackets: bytes = b"()", start: int = 0) -> int:
    """Return the offset of the bracket that is still open at `end`, or 0."""
    depth, left, right = 1, brackets[:1], brackets[1:]
    while depth and (at := code.rfind(left, start, end)) >= 0:
        depth += code.count(right, at, end) - 1
        end = at
    return 0 if depth else end


def qualified_start(code: bytes, start: int) -> int:
    """Where `a::b::name` begins, given where `name` does."""
    while code.endswith(b"::", 0, start):
        word = word_ending_at(code, start - 2)
        start -= 2 + len(word)
    return start


def word_ending_at(code: bytes, end: int) -> bytes:
    start = end
    while start and code[start - 1] in WORD_BYTES:
        start -= 1
    return code[start:end]


def word_around(code: bytes, offset: int) -> Span:
    end = offset
    while end < len(code) and code[end] in WORD_BYTES:
        end += 1
    return Span(offset - len(word_ending_at(code, offset)), end)


def split_commas(
    code: bytes, span: Span, *, templates: bool = False, closing: dict[int, int] | None = None
) -> list[Span]:
    """Return the items of an argument list, trimmed. In a parameter list, `<` opens a bracket too.

    Given where brackets close, it jumps over them, so that nested calls are not read again and again.
    """
    items, depth, start, position = [], 0, span.start, span.start
    marks = _PARAMETER_MARKS if templates else _ARGUMENT_MARKS
    while match := marks.search(code, position, span.end):
        position = match.end()
        if match[0] == b"," and depth == 0:
            items.append(Span(start, match.start()))
            start = position
        elif closing and match.start() in closing:
            position = closing[match.start()] + 1
        elif len(match[0]) == 1:
            depth += (match[0] in b"({[<") - (match[0] in b")}]>")
    items.append(Span(start, span.end))
    trimmed = [Span(skip_space(code, start), skip_space_back(code, end)) for start, end in items]
    return [item for item in trimmed if item.start < item.end]


def is_macro_name(word: str) -> bool:
    return word.isupper() and len(word) > 1
