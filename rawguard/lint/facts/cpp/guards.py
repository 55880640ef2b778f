"""Device guards and selections in C++, and how far each reaches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile

# By their last part. It covers the `Optional` forms and those of other projects, such as `CUDADeviceGuard`.
_DEVICE_GUARDS = r"\w*(?:CUDA|HIP|Device)Guard(?:MasqueradingAsCUDA)?"
# These select the stream's device too.
_STREAM_GUARDS = r"\w*StreamGuard(?:MasqueradingAsCUDA)?"
# A project's macro for a guard, which may be defined in a header that is out of sight.
_GUARD_MACROS = r"\w*(?:DEVICE|CUDA|GPU)\w*_GUARD"
# These last beyond their block.
_SELECTIONS = (
    r"(?:cuda|hip)?SetDevice|set_device|set_index|reset_device|ExchangeDevice|MaybeExchangeDevice"
    r"|setDeviceIndex|setCurrentCUDAStream|cuCtxSetCurrent|cuCtxPushCurrent"
)
# Every name above holds one of these, and a search for them is far faster than one for the patterns.
_HINTS = (
    b"Guard",
    b"_GUARD",
    b"etDevice",
    b"et_device",
    b"set_index",
    b"ExchangeDevice",
    b"setCurrentCUDA",
    b"cuCtx",
)
_DECLARED_NAME = re.compile(rb"[\s\\>]*(?:const\b[\s\\]*)?(?!const\b)[A-Za-z_][\w#]*")


@dataclass(frozen=True, slots=True)
class Guard:
    span: Span  # its type's name, or the function's or macro's
    kind: str  # device, stream, selection, or own for one that the config names
    reach: Span
    # `Guard g(x);` and `auto g = Guard(x);` are held. `Guard(x);` is not, and reaches nowhere.
    is_held: bool


@cache
def _pattern(own: tuple[str, ...]) -> re.Pattern[bytes]:
    kinds = {
        "stream": _STREAM_GUARDS,
        "device": _DEVICE_GUARDS,
        "selection": _SELECTIONS,
        "own": "|".join((*own, _GUARD_MACROS)),
    }
    return re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in kinds.items()).encode())


def _guard_words(code: bytes, body: Span, own: tuple[str, ...]) -> list[tuple[Span, str]]:
    found = {}
    for hint in (*_HINTS, *map(str.encode, own)):
        offset = code.find(hint, *body)
        while offset >= 0:
            word = lexing.word_around(code, offset)
            if match := _pattern(own).fullmatch(code, *word):
                found[word] = match.lastgroup or ""
            offset = code.find(hint, max(word.end, offset + 1), body.end)
    return sorted(found.items())


def guards_in(file: CppFile, body: Span, own: tuple[str, ...], *, in_macro: bool = False) -> Iterator[Guard]:
    code = file.code if in_macro else file.flat
    for span, kind in _guard_words(code, body, own):
        is_declared = _DECLARED_NAME.match(code, span.end) is not None
        if kind == "selection" or (
            kind == "own" and not is_declared and not lexing.is_macro_name(file.text(span))
        ):
            if kind == "own" or file.argument_list(span.end):
                yield Guard(span, kind, Span(span.start, body.end), is_held=True)
        elif not is_declared and kind != "own" and temporary_end(file, code, span):
            yield Guard(span, kind, Span(span.start, span.start), is_held=False)
        else:
            is_emplaced = code.startswith(b">", lexing.skip_space(code, span.end)) and not is_declared
            block = body if in_macro or is_emplaced else next(file.blocks_around(span.start), body)
            yield Guard(span, kind, Span(span.start, block.end), is_held=True)


def initialiser_after(file: CppFile, offset: int) -> Span | None:
    """The parentheses or braces that follow."""
    opening = lexing.skip_space(file.flat, offset)
    closing = file.parentheses.get(opening) or file.braces.get(opening)
    return Span(opening, closing + 1) if closing else None


def temporary_end(file: CppFile, code: bytes, name: Span) -> int | None:
    """Just past the `;`, if `name(...)` or `name{...}` is a whole statement."""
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


def fresh_name(file: CppFile, within: Span) -> str:
    """For a guard variable that a fix declares."""
    names = ("device_guard" + str(number or "") for number in range(within.end))
    return next(name for name in names if not any(file.words(name, within=within)))
