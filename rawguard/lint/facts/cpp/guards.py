"""Device guards in C++, and how far each reaches."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile

_DECLARED_NAME = re.compile(rb"[\s\\>]*(?:const\b[\s\\]*)?(?!const\b)([A-Za-z_][\w#]*)")


class Guard(NamedTuple):
    span: Span  # its type's name, or the function's or macro's
    kind: str  # device, stream, or own for a project's macro or a name from the config
    until: int  # `Guard(x);` is a temporary, and reaches nowhere
    variable: Span | None = None


@cache
def _pattern(own: tuple[str, ...]) -> re.Pattern[bytes]:
    kinds = {
        "stream": api.STREAM_GUARDS,
        "device": api.DEVICE_GUARDS,
        "own": "|".join((*own, api.GUARD_MACROS)),
    }
    return re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in kinds.items()).encode())


def guard_words(code: bytes, body: Span, own: tuple[str, ...]) -> list[tuple[Span, str]]:
    """Return each place where a guard is named, with the guard's kind."""
    found = {}
    for part in (*api.GUARD_PARTS, *map(str.encode, own)):
        offset = code.find(part, *body)
        while offset >= 0:
            word = lexing.word_around(code, offset)
            if match := _pattern(own).fullmatch(code, *word):
                found[word] = match.lastgroup or ""
            offset = code.find(part, max(word.end, offset + 1), body.end)
    return sorted(found.items())


def guards_in(file: CppFile, body: Span, own: tuple[str, ...], *, in_macro: bool = False) -> Iterator[Guard]:
    code = file.code if in_macro else file.flat
    for span, kind in guard_words(code, body, own):
        declared = _DECLARED_NAME.match(code, span.end)
        if kind == "own" and not declared and not lexing.is_macro_name(file.text(span)):
            yield Guard(span, kind, body.end)
        elif not declared and kind != "own" and temporary_end(file, code, span):
            yield Guard(span, kind, span.end)
        else:
            is_emplaced = code.startswith(b">", lexing.skip_space(code, span.end)) and not declared
            block = body if in_macro or is_emplaced else next(file.blocks_around(span.start), body)
            yield Guard(span, kind, block.end, declared and Span(*declared.span(1)))


def initialiser_after(file: CppFile, offset: int) -> Span | None:
    """Return the parentheses or braces that follow an offset."""
    opening = lexing.skip_space(file.flat, offset)
    closing = file.parentheses.get(opening) or file.braces.get(opening)
    return Span(opening, closing + 1) if closing else None


def temporary_end(file: CppFile, code: bytes, name: Span) -> int | None:
    """Return the offset past the `;`, if `name(...)` or `name{...}` is a whole statement."""
    initialiser = initialiser_after(file, name.end)
    if initialiser is None or not starts_statement(code, lexing.qualified_start(code, name.start)):
        return None
    end = lexing.skip_space(code, initialiser.end)
    return end + 1 if code[end : end + 1] == b";" else None


def starts_statement(code: bytes, offset: int) -> bool:
    end = lexing.skip_space_back(code, offset)
    if code[end - 1 : end] == b":":
        return re.search(rb"\b(?:case\b[^?;]*|default\s*):$", code[max(end - 200, 0) : end]) is not None
    return code[end - 1 : end] in (b";", b"{", b"}", b")") or lexing.word_ending_at(code, end) == b"else"


def fresh_names(file: CppFile, within: Span, stem: str) -> Iterator[str]:
    """Yield names for the guards that fixes declare in a function."""
    macros = {macro.name for macro in file.directives.macros}
    names = (stem + str(number or "") for number in itertools.count())
    return (name for name in names if not any(file.words(name, within=within)) and name not in macros)
