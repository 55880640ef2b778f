"""Tells code from comments and literals, pairs its brackets, and steps through its tokens."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.syntax.words import WORD_BYTES, as_text

KEYWORDS_BEFORE_EXPRESSION = frozenset(
    ["return", "else", "do", "case", "throw", "co_return", "co_yield", "co_await", "and", "or", "not"]
)
# An unclosed quote ends with its line, as in the apostrophe of `#error don't`.
_COMMENT_OR_LITERAL = re.compile(
    rb"""//(?:[^\n\\]++|\\\r?\n|\\)*
    | /\*.*?(?:\*/|\Z)
    | "(?:[^"\\\n]++|\\\r?\n|\\[^\n])*"?
    | '(?:[^'\\\n]++|\\[^\n])*'?""",
    re.VERBOSE | re.DOTALL,
)
_RAW_STRING = re.compile(rb'"([^\s()\\"]{0,16})\(.*?(?:\)\1"|\Z)', re.DOTALL)
_RAW_PREFIXES = (b"R", b"u8R", b"LR", b"uR", b"UR")
_SPACE_BYTES = frozenset(b" \t\r\n\f\v\\")
_NOT_SPACE = re.compile(rb"[^\s\\]|\Z")
_PAIRS = (b"::", b"->", b"##", b"&&", b"==", b"!=")
_LIST_MARKS = re.compile(rb"->|[,(){}\[\]<>]")


def blank_text(data: bytes) -> tuple[bytes, list[Span]]:
    """Return the code with comments and the insides of literals turned to spaces, and the comments."""
    code, comments, position = bytearray(data), [], 0
    while match := _COMMENT_OR_LITERAL.search(data, position):
        start, position = match.span()
        if data[start] == ord("/"):
            comments.append(Span(start, position))
            code[start:position] = b" " * (position - start)
            continue
        prefix = word_ending_at(data, start) if start and data[start - 1] in WORD_BYTES else b""
        if data[start] == ord("'") and prefix and prefix not in (b"u8", b"L", b"u", b"U", b"case", b"return"):
            position = start + 1  # It separates digits.
            continue
        if prefix in _RAW_PREFIXES and (raw := _RAW_STRING.match(data, start)):
            position = raw.end()
            code[start - len(prefix) : start] = b" " * len(prefix)
        if position - start > 2:
            filler = b" " if data[start] == ord('"') else b"0"
            code[start + 1 : position] = filler * (position - start - 2) + data[start : start + 1]
    return bytes(code), comments


def pair_brackets(code: bytes, brackets: bytes) -> dict[int, int]:
    """Return, for each opening bracket of one kind that is closed, the offset of its partner."""
    pairs, stack, offset = {}, [], -1
    # Splitting is over twice as fast as a search for each.
    for before in code.replace(brackets[1:], brackets[:1]).split(brackets[:1])[:-1]:
        offset += len(before) + 1
        if code[offset] == brackets[0]:
            stack.append(offset)
        elif stack:
            pairs[stack.pop()] = offset
    return pairs


class Nesting:
    """Answers which of some properly nested spans hold an offset."""

    def __init__(self, pairs: dict[int, int]) -> None:
        self._closing = pairs
        self._openings = sorted(pairs)
        self._parents: dict[int, int] = {}
        stack = [-1]
        for opening in self._openings:
            while stack[-1] >= 0 and pairs[stack[-1]] < opening:
                stack.pop()
            self._parents[opening] = stack[-1]
            stack.append(opening)

    def around(self, offset: int) -> Iterator[Span]:
        """Yield the spans that hold the offset, with their brackets, innermost first."""
        index = bisect_left(self._openings, offset)
        opening = self._openings[index - 1] if index else -1
        while opening >= 0:
            if self._closing[opening] >= offset:
                yield Span(opening, self._closing[opening] + 1)
            opening = self._parents[opening]


def skip_space(code: bytes, offset: int) -> int:
    """Return the offset of the next token."""
    match = _NOT_SPACE.search(code, offset)
    return match.start() if match else len(code)


def skip_space_back(code: bytes, offset: int) -> int:
    """Return the offset just past the previous token."""
    while offset > 0 and code[offset - 1] in _SPACE_BYTES:
        offset -= 1
    return offset


def skip_template_arguments_back(code: bytes, offset: int) -> int:
    """Return the offset just past the `f` of an `f` or an `f<T, 2>` that ends here."""
    end = position = skip_space_back(code, offset)
    depth = 0
    while code[end - 1 : end] == b">" and position and code[position - 1] not in b";{}":
        position -= 1
        depth += (code[position] == ord(">")) - (code[position] == ord("<"))
        if depth == 0:
            return skip_space_back(code, position)
    return end


def word_ending_at(code: bytes, end: int) -> bytes:
    start = end
    while start and code[start - 1] in WORD_BYTES:
        start -= 1
    return code[start:end]


def tokens_before(code: bytes, offset: int, floor: int = 0) -> Iterator[str]:
    """Yield the tokens between the floor and an offset, the last one first."""
    while (offset := skip_space_back(code, offset)) > floor:
        pair = code[offset - 2 : offset]
        token = word_ending_at(code, offset) or (pair if pair in _PAIRS else code[offset - 1 : offset])
        offset -= len(token)
        yield as_text(token)


def token_after(code: bytes, offset: int) -> str:
    start = end = skip_space(code, offset)
    while end < len(code) and code[end] in WORD_BYTES:
        end += 1
    pair = code[start : start + 2]
    return as_text(code[start:end] or (pair if pair in _PAIRS else pair[:1]))


def is_name(token: str) -> bool:
    """Tell whether a token is a word, other than a keyword that an expression may follow."""
    return (token[:1].isalnum() or token[:1] == "_") and token not in KEYWORDS_BEFORE_EXPRESSION


def is_macro_name(word: str) -> bool:
    return word.isupper() and len(word) > 1


def split_commas(code: bytes, span: Span, *, templates: bool = False) -> list[Span]:
    """Return the items of a macro's arguments, trimmed. With `templates`, `<` opens a bracket too."""
    items, depth, start = [], 0, span.start
    opening, closing = (b"({[<", b")}]>") if templates else (b"({[", b")}]")
    for match in _LIST_MARKS.finditer(code, *span):
        if match[0] == b"," and depth == 0:
            items.append(Span(start, match.start()))
            start = match.end()
        elif len(match[0]) == 1:
            depth += (match[0] in opening) - (match[0] in closing)
    items.append(Span(start, span.end))
    trimmed = [Span(skip_space(code, start), skip_space_back(code, end)) for start, end in items]
    return [item for item in trimmed if item.start < item.end]
