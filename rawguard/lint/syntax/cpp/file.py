"""One C, C++, CUDA or HIP file, down to its outline. Each view of it is made on first use."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from rawguard.findings.source import Source, Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.directives import Directives, Macro
from rawguard.lint.syntax.cpp.outline import Class, Definition, Outline
from rawguard.lint.syntax.damage import Damage, doubtful_backslash, merge_conflict, refuse_deep_nesting
from rawguard.lint.syntax.words import Places, as_bytes, as_text, find_words

_ALIASES = [
    re.compile(rb"namespace\s++(?P<name>\w++)\s*+=(?P<meant>[^;{}]*+);"),
    re.compile(rb"using\s++(?P<name>\w++)\s*+=(?P<meant>[^;{}]*+);"),
    re.compile(rb"typedef\s(?P<meant>[^;{}()]*)\b(?P<name>\w++)\s*+;"),
]
_PLAIN_TYPE = re.compile(r"(?:::)?([\w:]+)(?:<.*>)?")


class CppFile:
    def __init__(self, source: Source) -> None:
        self.source = source

    # Text

    @cached_property
    def _lexed(self) -> tuple[bytes, list[Span]]:
        return lexing.blank_text(self.source.parseable)

    @cached_property
    def code(self) -> bytes:
        """The source without comments and the insides of literals."""
        return self._lexed[0]

    @property
    def comments(self) -> list[Span]:
        return self._lexed[1]

    @cached_property
    def directives(self) -> Directives:
        return Directives(self.code, self.source.data)

    @cached_property
    def flat(self) -> bytes:
        """`code` without directives, `#if 0` and the brackets of branches that would unbalance it."""
        flat = self.directives.flatten()
        refuse_deep_nesting(flat)
        return flat

    def text(self, span: Span) -> str:
        """Return the code there, with single spaces and no comments."""
        return " ".join(as_text(self.code[span.start : span.end].replace(b"\\", b" ")).split())

    def words(self, *words: str, within: Span | None = None) -> list[Span]:
        """Return where these names stand in live code: not in a macro's body, nor under `#if 0`."""
        return find_words(self.flat, map(as_bytes, words), within)

    def tokens_before(self, offset: int) -> Iterator[str]:
        """Yield the tokens before one, back to the start of its macro or else outside any directive."""
        if macro := self.directives.macro_at(offset):
            return lexing.tokens_before(self.code, offset, min(macro.body.start, offset))
        # Under `#if 0` only `code` has the token.
        return lexing.tokens_before(self.code if self.flat[offset] == ord(" ") else self.flat, offset)

    # Brackets

    @cached_property
    def parentheses(self) -> dict[int, int]:
        """Their partners in macros and in every branch too, where live code does not settle them."""
        return lexing.pair_brackets(self.code, b"()") | self._live_parentheses

    @cached_property
    def _live_parentheses(self) -> dict[int, int]:
        return lexing.pair_brackets(self.flat, b"()")

    @cached_property
    def _braces(self) -> dict[int, int]:
        return lexing.pair_brackets(self.flat, b"{}")

    @cached_property
    def blocks(self) -> lexing.Nesting:
        return lexing.Nesting(self._braces)

    def argument_list(self, name_end: int) -> Span | None:
        """Return the inside of the parentheses that follow, if any do."""
        opening = lexing.skip_space(self.code, name_end)
        if not self.code.startswith(b"(", opening):
            return None
        return Span(opening + 1, self.parentheses.get(opening, opening + 1))

    # Structure

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.flat, self._braces, self._live_parentheses)

    @cached_property
    def places(self) -> Places:
        return Places(self.code)

    @cached_property
    def damage(self) -> Damage | None:
        bodies = self.outline.unclosed if self.code.count(b"{") != self.code.count(b"}") else []
        unclosed = (Damage(body, "a brace is never closed") for body in bodies)
        return merge_conflict(self.code) or doubtful_backslash(self.source) or next(unclosed, None)

    def function_at(self, offset: int) -> Definition | None:
        functions = self.outline.functions
        index = bisect_right(functions, offset, key=lambda function: function.span.start)
        return functions[index - 1] if index and functions[index - 1].span.holds(offset) else None

    def class_at(self, offset: int) -> Class | None:
        return next((record for record in reversed(self.outline.classes) if record.body.holds(offset)), None)

    @cached_property
    def functions(self) -> dict[str, list[Definition]]:
        by_name: dict[str, list[Definition]] = {}
        for function in self.outline.functions:
            by_name.setdefault(function.name, []).append(function)
        return by_name

    @cached_property
    def macros(self) -> dict[str, list[Macro]]:
        by_name: dict[str, list[Macro]] = {}
        for macro in self.directives.macros:
            by_name.setdefault(macro.name, []).append(macro)
        return by_name

    @cached_property
    def aliases(self) -> dict[str, list[tuple[int, str]]]:
        """Where each alias of a type or a namespace is declared, and what it is written to mean."""
        aliases: dict[str, list[tuple[int, str]]] = {}
        for match in (match for pattern in _ALIASES for match in pattern.finditer(self.code)):
            meant = re.sub(r" ?([:<>*&]) ?", r"\1", self.text(Span(*match.span("meant"))))
            aliases.setdefault(as_text(match["name"]), []).append((match.start(), meant))
        return aliases

    def unaliased(self, name: str, at: int) -> str:
        """Return a qualified name with what its first part stands for there, less any template arguments."""
        first, colons, rest = name.partition("::")
        for start, meant in reversed(self.aliases.get(first, ())):
            if start < at and next(self.blocks.around(start), Span(start, at + 1)).holds(at):
                plain = _PLAIN_TYPE.fullmatch(meant)
                return self.unaliased(plain[1], start) + colons + rest if plain else name
        return name

    def identify(self, span: Span) -> tuple[str, str]:
        """Return the enclosing function's name and the code at a span, as a baseline knows them."""
        macro, function = self.directives.macro_at(span.start), self.function_at(span.start)
        inside = self.argument_list(span.end)
        code = self.text(Span(span.start, inside.end + 1) if inside else span).replace(" ", "")
        name = "::".join(filter(None, (*function.recorded_scope, function.name))) if function else ""
        return macro.name if macro else name, code
