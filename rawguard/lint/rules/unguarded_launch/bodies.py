"""A function, macro or bound lambda as a node of the call graph: the calls that it makes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function, Parameter

# Before a bracket or a variable's name, or in capitals as a macro with no arguments is.
_CALLED_WORD = re.compile(
    rb"(?<![\w#])(?:[A-Za-z_]\w*+(?=[\s\\]*[(<]|[\s\\]+\w+[\s\\]*[({])|[A-Z_][A-Z_\d]+\b)"
)
_TEMPLATE_ARGUMENTS = re.compile(
    rb"[\s\\]*<(?!<)(?:[^;{}()]|\([^;{}()]*\)){0,600}?>(?=[\s\\]*(?:\(|\w+[\s\\]*[({]))"
)
_VARIABLE = re.compile(rb"[\s\\]+\w+[\s\\]*[({]")
_NOT_CALLED = lexing.KEYWORDS_BEFORE_EXPRESSION | frozenset(
    b"if for while switch catch sizeof alignof decltype constexpr const auto void bool char int long float "
    b"double unsigned static_cast reinterpret_cast const_cast dynamic_cast static_assert new struct class "
    b"operator template".split()
)


@dataclass(frozen=True, slots=True)
class Call:
    span: Span
    name: str
    qualifiers: tuple[str, ...] = ()
    receiver: str | None = None  # the `x` of `x.name()`; empty if that is no plain name
    count: int | None = None  # of arguments, if known
    is_construction: bool = False  # `Name variable(...)`


@dataclass(frozen=True, eq=False)
class Body:
    file: CppFile
    name: str
    name_span: Span
    span: Span
    function: Function | None = None
    parameters: tuple[Parameter, ...] = ()
    is_macro: bool = False

    @property
    def code(self) -> bytes:
        return self.file.code if self.is_macro else self.file.flat

    def calls(self, skip: list[Span]) -> Iterator[Call]:
        """In order. The caller may add to `skip` as it goes."""
        position = self.span.start
        while word := _CALLED_WORD.search(self.code, position, self.span.end):
            position = max((span.end for span in skip if span.holds(word.start())), default=0)
            if not position:
                position = word.end()
                if word[0] not in _NOT_CALLED and (call := self._call(Span(*word.span()))):
                    yield call

    def _call(self, span: Span) -> Call | None:
        code, name = self.code, self.file.text(span)
        template = _TEMPLATE_ARGUMENTS.match(code, span.end)
        end = template.end() if template else span.end
        arguments = self.file.arguments(end)
        is_construction = arguments is None and _VARIABLE.match(code, end) is not None
        if arguments is None and not is_construction and not lexing.is_macro_name(name):
            return None
        start = lexing.qualified_start(code, span.start)
        before = lexing.skip_space_back(code, start)
        previous = lexing.word_ending_at(code, before)
        is_declared = (
            before > self.span.start and previous and previous not in lexing.KEYWORDS_BEFORE_EXPRESSION
        )
        if is_declared and not is_construction and not lexing.is_macro_name(name) and not previous.isupper():
            return None
        receiver = None
        if code.endswith((b".", b"->"), 0, before):
            receiver = lexing.word_ending_at(code, before - 1 - code.endswith(b">", 0, before)).decode(
                errors="replace"
            )
        qualifiers = tuple(re.findall(r"\w+", self.file.text(Span(start, span.start))))
        if code.endswith(b">", 0, start) and start < span.start:  # Class<T>::name
            owner = lexing.word_ending_at(code, lexing.skip_template_arguments_back(code, start))
            qualifiers = (owner.decode(errors="replace"), *qualifiers)
        return Call(span, name, qualifiers, receiver, self._count(arguments), is_construction)

    def _count(self, arguments: list[Span] | None) -> int | None:
        """None where a macro or a pack may stand for several."""
        if arguments is None:
            return None
        texts = [self.file.text(argument) for argument in arguments]
        return (
            None
            if any(re.fullmatch(r"\W*[A-Z_]{2,}(\(.*\))?|.*\.\.\.", text) for text in texts)
            else len(texts)
        )
