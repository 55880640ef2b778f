"""Finds the calls in a C++ function or macro: what each names, on what, and with which arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.facts.model import CALL_OPERATOR, MEMBER
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.body import Body
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import last_words, words_in

# Before a bracket or a variable's name, or in capitals as a macro with no arguments is.
_CALLED_WORD = re.compile(
    rb"(?<![\w#])(?:[A-Za-z_]\w*+(?=[\s\\]*+[(<]|\{\}\s*+\(|[\s\\]++\w++[\s\\]*+[({;])|[A-Z_][A-Z_\d]++(?=[\s\\]*+[;}]))"
)
_TEMPLATE_ARGUMENTS = re.compile(
    rb"[\s\\]*+<(?!<)(?:[^;{}()]|\([^;{}()]*+\)){0,4000}?>(?=[\s\\]*+(?:\(|\{\}|\w++[\s\\]*+[({;]))"
)
_VARIABLE = re.compile(rb"[\s\\]++(\w++)[\s\\]*+(?=[({;])")
_NO_ARGUMENTS = re.compile(rb"(?:\(\)|\{\})[\s\\]*+(?=\()")
_SINGLETON = re.compile(r"(?i)::(?:get|(?:get_?)?instance)$")
_HELD_BY_POINTER = re.compile(r"\bconst\b|\b(?:\w+::)*(?:make_\w+|\w+_ptr)<")
_LONGEST_TEMPORARY = 400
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
    temporary: str = ""  # the class in `Class().name()` or `Class()()`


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
    functor = name[0].isupper() and not (variable or is_macro) and _NO_ARGUMENTS.match(code, opening)
    opening = functor.end() if functor else opening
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
    receiver, temporary = None, ""
    if code.endswith((b".", b"->"), 0, before):
        dot = lexing.skip_space_back(code, before - 1 - code.endswith(b">", 0, before))
        receiver = lexing.word_ending_at(code, dot).decode(errors="replace")
        temporary = "" if receiver else _temporary_before(body, dot)
    qualifiers = code[start:name_start].decode(errors="replace")
    if qualifiers and code.endswith(b">", 0, start):  # Class<T>::name
        owner = lexing.word_ending_at(code, lexing.skip_template_arguments_back(code, start))
        qualifiers = owner.decode(errors="replace") + qualifiers
    qualifiers = body.file.unaliased(qualifiers.lstrip(":"), start)
    if functor and receiver is None:
        name, qualifiers, receiver, temporary = CALL_OPERATOR, "", "", qualifiers + name
    span = Span(name_start, name_end)
    return Call(
        span, name, qualifiers, receiver, opening if has_arguments else None, bool(variable), temporary
    )


def _temporary_before(body: Body, end: int) -> str:
    """Return the class of a `Class(...)`, a `Class{}` or a `Class::instance()` that ends here."""
    code = body.code
    if code[end - 1] not in b")}":
        return ""
    brackets = b"()" if code[end - 1] == ord(")") else b"{}"
    opening = lexing.opening_of(code, end - 1, brackets, max(end - _LONGEST_TEMPORARY, 0))
    end = lexing.skip_template_arguments_back(code, opening)
    start = lexing.qualified_start(code, end - len(lexing.word_ending_at(code, end)))
    written = _SINGLETON.sub("", code[start:end].decode(errors="replace"))
    is_class = written.rpartition(":")[2][:1].isupper() and not code.endswith((b".", b"->"), 0, start)
    return written if is_class else ""


def arguments_at(body: Body, opening: int | None) -> list[Span]:
    if opening is None:
        return []
    return lexing.split_commas(body.code, Span(opening + 1, body.closing[opening]), closing=body.closing)


def type_of(body: Body, variable: str) -> str | None:
    """Return the qualified class of a local variable or a parameter, or of what that points to."""
    declared = body.type_of(variable) if variable else None
    if declared == "auto":
        value = next(body.values_of(variable), None)
        declared = body.file.text(value).partition("(")[0].removeprefix("new ") if value else ""
    return declared and qualified_class(body.file, declared, (body.uses(variable) or [body.span])[0].start)


def qualified_class(file: CppFile, declared: str, at: int) -> str:
    return file.unaliased(_HELD_BY_POINTER.sub("", declared).partition("<")[0].strip("*&> "), at)


def own_class(qualified: str) -> str | None:
    """Return the last part of a class's name, or None if the class is a library's."""
    *namespaces, name = qualified.split("::")
    is_library = api.TENSOR_TYPE.search(name) or not api.LIBRARY_NAMESPACES.isdisjoint(namespaces)
    return None if is_library or not name.isidentifier() else name


def owner_of(body: Body, call: Call) -> str | None:
    """Return the class of the object that a method is called on, or None if that is a library's."""
    if call.temporary:
        return own_class(qualified_class(body.file, call.temporary, call.span.start))
    declared = type_of(body, call.receiver or "")
    if declared is None:
        return MEMBER + call.receiver if call.receiver else None
    return own_class(declared)


def files_for_gpu(call: re.Match[bytes]) -> bool:
    """Tell whether a match of MACRO_CALL may put a function into a registry, as the one for GPUs."""
    words = words_in(call[2] + b" " + call[1].replace(b"_", b" "))
    return b"," in call[2] and not words.isdisjoint(last_words(api.GPU_BACKENDS))
