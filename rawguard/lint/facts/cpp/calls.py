"""Finds the calls in a C++ function or macro: what each names, on what, and with which arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.body import Body
from rawguard.lint.syntax.text import last_words, words_in

# Before a bracket or a variable's name, or in capitals as a macro with no arguments is.
_CALLED_WORD = re.compile(
    rb"(?<![\w#])(?:[A-Za-z_]\w*+(?=[\s\\]*+[(<]|[\s\\]++\w++[\s\\]*+[({;])|[A-Z_][A-Z_\d]++(?=[\s\\]*+[;}]))"
)
_TEMPLATE_ARGUMENTS = re.compile(
    rb"[\s\\]*+<(?!<)(?:[^;{}()]|\([^;{}()]*+\)){0,600}?>(?=[\s\\]*+(?:\(|\w++[\s\\]*+[({;]))"
)
_VARIABLE = re.compile(rb"[\s\\]++(\w++)[\s\\]*+(?=[({;])")
_NOT_CALLED = lexing.KEYWORDS_BEFORE_EXPRESSION | frozenset(
    b"if for while switch catch sizeof alignof decltype constexpr const auto void bool char int long float "
    b"double unsigned static_cast reinterpret_cast const_cast dynamic_cast static_assert new struct class "
    b"operator template goto namespace delete".split()
)
MACRO_CALL = re.compile(rb'\n[ \t]*+([A-Z][A-Z_\d]++)\s*+\(([\w\s,:&"]++)\)')  # given only names and strings
_PLAIN_METHODS = frozenset(name.encode() for name in api.PLAIN_METHODS)


class Call(NamedTuple):
    span: Span  # of the name
    name: str
    qualifiers: str  # `a::b::`
    receiver: str | None  # the `x` of `x.name()`; empty if that is no plain name
    opening: int | None  # of the arguments
    is_construction: bool  # `Name variable(...)`


def calls_in(body: Body, span: Span) -> Iterator[Call]:
    """Yield the calls in a stretch of a body, in order, less those of the commonest methods."""
    code = body.code
    for word in _CALLED_WORD.finditer(code, *span):
        name, start = word[0], word.start()
        is_plain = name in _PLAIN_METHODS and code[start - 1] in b".>"
        if (
            name not in _NOT_CALLED
            and not is_plain
            and (call := _call(body, name.decode(), start, word.end()))
        ):
            yield call


def _call(body: Body, name: str, name_start: int, name_end: int) -> Call | None:
    code, is_macro = body.code, lexing.is_macro_name(name)
    template = None if code[name_end : name_end + 1] == b"(" else _TEMPLATE_ARGUMENTS.match(code, name_end)
    end = template.end() if template else name_end
    variable = _VARIABLE.match(code, end)
    opening = variable.end() if variable else lexing.skip_space(code, end)
    has_arguments = opening in body.closing and (variable is not None or code[opening] == ord("("))
    if not (has_arguments or variable or is_macro) or (variable and name.endswith("_t")):
        return None
    start = lexing.qualified_start(code, name_start)
    before = lexing.skip_space_back(code, start)
    previous = lexing.word_ending_at(code, before) if before > body.span.start else b""
    if previous == b"template":
        before = lexing.skip_space_back(code, before - len(previous))
    elif previous and previous not in lexing.KEYWORDS_BEFORE_EXPRESSION and previous != b"new":
        if not (variable or is_macro or previous.isupper()):
            return None  # It is the variable of a declaration.
    elif (
        is_macro
        and not has_arguments
        and not variable
        and before > body.span.start
        and code[before - 1] not in b";{}"
    ):
        return None  # It is a constant.
    receiver = None
    if code.endswith((b".", b"->"), 0, before):
        dot = lexing.skip_space_back(code, before - 1 - code.endswith(b">", 0, before))
        receiver = lexing.word_ending_at(code, dot).decode(errors="replace")
    qualifiers = code[start:name_start].decode(errors="replace")
    if qualifiers and code.endswith(b">", 0, start):  # Class<T>::name
        owner = lexing.word_ending_at(code, lexing.skip_template_arguments_back(code, start))
        qualifiers = owner.decode(errors="replace") + qualifiers
    first, colons, rest = qualifiers.lstrip(":").partition("::")
    qualifiers = body.file.namespace_aliases.get(first, first) + colons + rest if colons else ""
    span = Span(name_start, name_end)
    return Call(span, name, qualifiers, receiver, opening if has_arguments else None, bool(variable))


def arguments_at(body: Body, opening: int | None) -> list[Span]:
    if opening is None:
        return []
    return lexing.split_commas(body.code, Span(opening + 1, body.closing[opening]), closing=body.closing)


def class_of(body: Body, receiver: str) -> str | None:
    """Return the class of a variable: empty if that is unknown, and None if it is a library's."""
    declared = body.type_of(receiver) if receiver else None
    if declared is None:
        return "" if receiver else None
    if declared == "auto":
        value = next(body.values_of(receiver), None)
        declared = body.file.text(value).partition("(")[0].removeprefix("new ") if value else ""
    declared = re.sub(r"\bconst\b|^.*\bstd::(?:make_\w+|\w+_ptr)<", "", declared).partition("<")[0]
    *namespaces, name = declared.strip("*&> ").split("::")
    is_library = api.TENSOR_TYPE.search(name) or not api.LIBRARY_NAMESPACES.isdisjoint(namespaces)
    return None if is_library or not name.isidentifier() else name


def files_for_gpu(call: re.Match[bytes]) -> bool:
    """Tell whether a match of MACRO_CALL may put a function into a registry, as the one for GPUs."""
    words = words_in(call[2] + b" " + call[1].replace(b"_", b" "))
    return b"," in call[2] and not words.isdisjoint(last_words(api.GPU_BACKENDS))
