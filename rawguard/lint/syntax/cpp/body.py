"""The statements, lambdas and variables of a function or a macro, found by brackets alone.

A tree is more exact, but costs five times as much, and a macro has none.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Parameter
from rawguard.lint.syntax.text import WORD_BYTES, find_words

_IF = re.compile(rb"if(?<!\wif)[\s\\]*+(?:constexpr[\s\\]*+)?\(")
_ELSE = re.compile(rb"[\s\\]*+else\b[\s\\]*+")
_CASE = re.compile(rb"case(?<!\wcase)\s|default(?<!\wdefault)\s*:")
_LEAVES = re.compile(rb"[\s\\]*+(?:return|throw|continue|break)\b")
_STATEMENT_MARKS = re.compile(rb"[;({}]")
_CAPTURES = re.compile(rb"\[[\w\s\\&=,*.:()]*+\][\s\\\w]*+(?=[({<])")
_LAMBDA_TAIL = re.compile(rb"[\s\\\w:&*<>,-]*+\{")
_ASSIGNED = re.compile(rb"(?:\.\w+|->\w+)*+[\s\\]*=(?!=)[\s\\]*")
_AFTER_DECLARED = re.compile(rb"[\s\\]*[;=({\[,:)]")
_QUALIFIERS = (b"const", b"volatile", b"__restrict__")


class Arm(NamedTuple):
    span: Span
    choice: int  # the offset of the first `if` of its chain
    condition: Span  # of an `else`, that of the arm before
    leaves: bool


class Lambda(NamedTuple):
    span: Span
    captures: Span
    parameters: Span  # inside the parentheses
    body: Span


class Body:
    def __init__(
        self, file: CppFile, span: Span, parameters: Sequence[Parameter] = (), *, is_macro: bool = False
    ) -> None:
        self.file = file
        self.span = span
        self.is_macro = is_macro
        self.code = file.code if is_macro else file.flat
        self.parameters = {parameter.name: parameter.type for parameter in parameters}
        self._uses: dict[str, list[Span]] = {}
        self._types: dict[str, str | None] = {}

    @cached_property
    def closing(self) -> dict[int, int]:
        """For each opening parenthesis or brace, the offset of its partner."""
        if not self.is_macro:
            return self.file.brackets
        return lexing.pair_brackets(self.code, b"()", self.span) | lexing.pair_brackets(
            self.code, b"{}", self.span
        )

    def holds(self, *parts: bytes) -> bool:
        return any(self.code.find(part, *self.span) >= 0 for part in parts)

    def uses(self, name: str) -> list[Span]:
        """Return where a variable of this name is used or declared."""
        if name not in self._uses:
            words = find_words(self.code, name, within=self.span)
            self._uses[name] = [
                word for word in words if not self.code.endswith((b".", b"->"), 0, word.start)
            ]
        return self._uses[name]

    def type_of(self, name: str) -> str | None:
        """Return the declared type of a local variable or a parameter."""
        if name not in self._types:
            declared = (self.type_before(use) for use in self.uses(name)[:1])
            self._types[name] = self.parameters.get(name) or next(declared, None)
        return self._types[name]

    def type_before(self, name: Span) -> str | None:
        """Return the type, if this is where a variable is declared."""
        code, end = self.code, name.start
        if not self.span.start and code.startswith(b"(", lexing.skip_space(code, name.end)):
            return None  # Where the body is the whole file, this declares a function.
        while end > self.span.start:
            end = lexing.skip_space_back(code, end)
            word = lexing.word_ending_at(code, end)
            if word not in _QUALIFIERS and (code[end - 1] not in b"*&" or code.endswith(b"&&", 0, end)):
                break
            end -= len(word) or 1
        name_end = end if code.endswith(b"->", 0, end) else lexing.skip_template_arguments_back(code, end)
        word = lexing.word_ending_at(code, name_end)
        if not word or word in lexing.KEYWORDS_BEFORE_EXPRESSION or not _AFTER_DECLARED.match(code, name.end):
            return None
        return self.file.text(Span(lexing.qualified_start(code, name_end - len(word)), end))

    def values_of(self, name: str) -> Iterator[Span]:
        """Yield what is assigned to a variable, or to a member of it, and what it is constructed from."""
        for index, use in enumerate(self.uses(name)):
            if assigned := _ASSIGNED.match(self.code, use.end):
                yield Span(assigned.end(), self.statement_end(assigned.end()) - 1)
            elif not index and name not in self.parameters and self.type_of(name):
                opening = lexing.skip_space(self.code, use.end)
                if opening in self.closing:
                    yield Span(opening + 1, self.closing[opening])

    def statement_end(self, start: int) -> int:
        """Return the offset past the `;` of a statement, or past the `}` of a block that starts there."""
        if self.code.startswith(b"{", start):
            return self.closing.get(start, self.span.end - 1) + 1
        while mark := _STATEMENT_MARKS.search(self.code, start, self.span.end):
            if mark[0] in b";}":
                return mark.end()
            start = self.closing.get(mark.start(), mark.start()) + 1
        return self.span.end

    def callee_around(self, offset: int) -> str | None:
        """Return the text before the innermost bracket that is open at an offset, within its statement."""
        depth = 0
        for position in range(offset - 1, max(offset - 2000, self.span.start) - 1, -1):
            byte = self.code[position]
            if byte == ord(";") or (byte == ord("{") and self.code[position - 1] not in WORD_BYTES):
                return None
            depth += (byte in b")}") - (byte in b"({")
            if depth < 0:
                lead = self.file.text(Span(max(position - 100, self.span.start), position))
                return re.split(r"[;{}(),.=]", lead)[-1].strip()
        return None

    @cached_property
    def arms(self) -> list[Arm]:
        """The arms of every `if`, and the cases of every `switch`."""
        code, arms = self.code, list(self._cases())
        chained: dict[int, int] = {}  # from an `if` after an `else` to the first of its chain
        for match in _IF.finditer(code, *self.span):
            if (closing := self.closing.get(match.end() - 1)) is None:
                continue
            choice, condition = chained.get(match.start(), match.start()), Span(match.end(), closing)
            arms.append(self._arm(lexing.skip_space(code, closing + 1), choice, condition))
            if otherwise := _ELSE.match(code, arms[-1].span.end, self.span.end):
                if _IF.match(code, otherwise.end()):
                    chained[otherwise.end()] = choice
                else:
                    arms.append(self._arm(otherwise.end(), choice, condition))
        return arms

    def _arm(self, start: int, choice: int, condition: Span) -> Arm:
        code, end = self.code, self.statement_end(start)
        last = start
        if code.startswith(b"{", start):
            final = code.rfind(b";", start, end)
            is_last = final >= 0 and lexing.skip_space(code, final + 1) == end - 1
            last = (
                max(code.rfind(mark, start, final) for mark in (b";", b"{", b"}")) + 1 if is_last else end - 1
            )
        return Arm(Span(start, end), choice, condition, _LEAVES.match(code, last) is not None)

    def _cases(self) -> Iterator[Arm]:
        by_block: dict[Span, list[int]] = {}
        for match in () if self.is_macro else _CASE.finditer(self.code, *self.span):
            by_block.setdefault(next(self.file.blocks_around(match.start()), self.span), []).append(
                match.start()
            )
        for block, starts in by_block.items():
            for start, end in zip(starts, [*starts[1:], block.end], strict=True):
                yield Arm(Span(start, end), block.start, Span(start, start), leaves=False)

    @cached_property
    def lambdas(self) -> list[Lambda]:
        return self._find_lambdas(self.span)

    def lambdas_in(self, span: Span) -> list[Lambda]:
        return self.lambdas if span == self.span else self._find_lambdas(span)

    def _find_lambdas(self, span: Span) -> list[Lambda]:
        code, found = self.code, []
        for match in _CAPTURES.finditer(code, *span):
            before = lexing.skip_space_back(code, match.start())
            if code[before - 1] in b")][" or lexing.word_ending_at(code, before) not in (b"", b"return"):
                continue
            opening = code.find(b"(", match.end()) if code[match.end()] == ord("<") else match.end()
            closing = self.closing.get(opening, opening) if code[opening] == ord("(") else opening - 1
            tail = _LAMBDA_TAIL.match(code, closing + 1)
            if tail and (end := self.closing.get(tail.end() - 1)):
                captures = Span(match.start(), code.find(b"]", match.start()) + 1)
                parameters = Span(opening + 1, max(closing, opening + 1))
                found.append(
                    Lambda(Span(match.start(), end + 1), captures, parameters, Span(tail.end() - 1, end + 1))
                )
        return found
