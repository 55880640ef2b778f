"""One C, C++, CUDA or HIP file, as rules see it. Each view is made on first use."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from rawguard.findings.source import Source, Span
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.directives import Directives
from rawguard.lint.syntax.cpp.outline import Class, Function, Outline
from rawguard.lint.syntax.limits import is_too_deep, too_deep
from rawguard.lint.syntax.text import Text, find_words

if TYPE_CHECKING:
    from tree_sitter import Node

    from rawguard.lint.syntax.cpp.syntax import Variable

_MEANT = rb"(?:::)?(?P<meant>[\w:]++)\s*+(?:<[^;]*>\s*+)?"
_ALIASES = [
    re.compile(rb"namespace\s++(?P<name>\w++)\s*+=\s*+%s;" % _MEANT),
    re.compile(rb"using\s++(?P<name>\w++)\s*+=\s*+%s;" % _MEANT),
    re.compile(rb"typedef\s++%s(?P<name>\w++)\s*+;" % _MEANT),
]


class CppFile(Text):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._trees: dict[Function, Node] = {}
        self._variables: dict[int, dict[str, list[Variable]]] = {}

    # Text

    @cached_property
    def _lexed(self) -> tuple[bytes, list[Span]]:
        return lexing.blank_text(self.source.parseable)

    @cached_property
    def code(self) -> bytes:
        """The source without comments and the insides of literals."""
        return self._lexed[0]

    @cached_property
    def directives(self) -> Directives:
        return Directives(self.code, self.source.data)

    @cached_property
    def flat(self) -> bytes:
        """`code` without directives, `#if 0` and branches that would unbalance it."""
        flat = self.directives.flatten()
        if is_too_deep(flat):
            raise too_deep()
        return flat

    def text(self, where: Span | Node) -> str:
        """The code there, with single spaces and no comments."""
        start, end = where if isinstance(where, tuple) else where.byte_range
        return " ".join(self.code[start:end].replace(b"\\", b" ").decode(errors="replace").split())

    def words(self, *words: str, within: Span | None = None) -> Iterator[Span]:
        """Where these names stand in live code: not in a macro's body nor under `#if 0`."""
        return find_words(self.flat, *words, within=within)

    def argument_list(self, name_end: int) -> Span | None:
        """Inside the parentheses that follow, if any do. It works in macros and in every branch."""
        opening = lexing.skip_space(self.code, name_end)
        if self.code[opening : opening + 1] != b"(":
            return None
        closing = self.parentheses.get(opening) or self._parentheses_anywhere.get(opening)
        return Span(opening + 1, closing or opening + 1)

    def arguments(self, name_end: int) -> list[Span] | None:
        inside = self.argument_list(name_end)
        return inside and lexing.split_commas(
            self.flat if inside.start - 1 in self.parentheses else self.code, inside
        )

    @cached_property
    def parentheses(self) -> dict[int, int]:
        return lexing.pair_brackets(self.flat, b"()")

    @cached_property
    def braces(self) -> dict[int, int]:
        return lexing.pair_brackets(self.flat, b"{}")

    @cached_property
    def brackets(self) -> dict[int, int]:
        return self.parentheses | self.braces

    @cached_property
    def _parentheses_anywhere(self) -> dict[int, int]:
        return lexing.pair_brackets(self.code, b"()")

    # Structure

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.flat, self.braces, self.parentheses)

    @cached_property
    def _aliases(self) -> dict[str, list[tuple[int, str]]]:
        aliases: dict[str, list[tuple[int, str]]] = {}
        for match in (match for pattern in _ALIASES for match in pattern.finditer(self.code)):
            aliases.setdefault(match["name"].decode(), []).append((match.start(), match["meant"].decode()))
        return aliases

    def unaliased(self, name: str, at: int) -> str:
        """Return a qualified name with what its first part stands for there, less any template arguments."""
        first, colons, rest = name.partition("::")
        for start, meant in reversed(self._aliases.get(first, ())):
            if start < at and next(self.blocks_around(start), Span(start, at + 1)).holds(at):
                return self.unaliased(meant, start) + colons + rest
        return name

    def function_at(self, offset: int) -> Function | None:
        functions = self.outline.functions
        index = bisect_right(functions, offset, key=lambda function: function.span.start)
        return functions[index - 1] if index and functions[index - 1].span.holds(offset) else None

    def functions_named(self, name: str) -> list[Function]:
        return self._functions_by_name.get(name, [])

    @cached_property
    def _functions_by_name(self) -> dict[str, list[Function]]:
        by_name: dict[str, list[Function]] = {}
        for function in self.outline.functions:
            by_name.setdefault(function.name, []).append(function)
        return by_name

    def class_at(self, offset: int) -> Class | None:
        return next((record for record in reversed(self.outline.classes) if record.body.holds(offset)), None)

    def blocks_around(self, offset: int) -> Iterator[Span]:
        """The braced blocks that hold the offset, innermost first."""
        openings, parents = self._block_tree
        index = bisect_right(openings, offset - 1) - 1
        while index >= 0:
            if offset <= (closing := self.braces[openings[index]]):
                yield Span(openings[index], closing + 1)
            index = parents[index]

    @cached_property
    def _block_tree(self) -> tuple[list[int], list[int]]:
        openings, parents = sorted(self.braces), []
        stack: list[int] = []
        for index, opening in enumerate(openings):
            while stack and self.braces[openings[stack[-1]]] < opening:
                stack.pop()
            parents.append(stack[-1] if stack else -1)
            stack.append(index)
        return openings, parents

    # Syntax

    def tree(self, function: Function) -> Node:
        """The function's body. A launch `k<<<a, b>>>(x)` appears as the call `k(a, b)(x)`."""
        if function not in self._trees:
            from rawguard.lint.syntax.cpp.syntax import parse_block

            self._trees[function] = parse_block(self._plain, function.body)
        return self._trees[function]

    @cached_property
    def _plain(self) -> bytes:
        from rawguard.lint.syntax.cpp.syntax import as_plain_cpp

        return as_plain_cpp(self.flat)

    def node_at(self, span: Span) -> Node | None:
        """The smallest node that covers the span, if that is live code in a function's body."""
        function = self.function_at(span.start)
        if function and function.body.holds(span.start) and self.flat[span.start] != ord(" "):
            return self.tree(function).named_descendant_for_byte_range(*span)
        return None

    def variable(self, name: str, at: Span) -> Variable | None:
        """The local variable or parameter that the name means at this place."""
        from rawguard.lint.syntax.cpp.syntax import Variable, enclosing_scopes

        node = self.node_at(at)
        for scope in enclosing_scopes(node) if node else ():
            declared = self._declared_in(scope).get(name, [])
            if index := bisect_right(declared, at.start, key=lambda variable: variable.span.start):
                return declared[index - 1]
        function = self.function_at(at.start)
        for parameter in function.parameters if function else ():
            if parameter.name == name:
                kind = re.sub(r"\s*\b(const|volatile|_*restrict_*)\b|\s+(?=[*&])", "", parameter.type).strip()
                return Variable(name, kind, parameter.span, None, is_parameter=True)
        return None

    def _declared_in(self, scope: Node) -> dict[str, list[Variable]]:
        if scope.id not in self._variables:
            from rawguard.lint.syntax.cpp.syntax import declarations_in, variables_of

            by_name = self._variables[scope.id] = {}
            for declaration in declarations_in(scope):
                for variable in variables_of(declaration, self._plain):
                    by_name.setdefault(variable.name, []).append(variable)
        return self._variables[scope.id]

    # What the engine asks

    def comments(self) -> list[Span]:
        return self._lexed[1]

    def identify(self, span: Span) -> tuple[str, str]:
        macro, function = self.directives.macro_at(span.start), self.function_at(span.start)
        inside = self.argument_list(span.end)
        code = self.text(Span(span.start, inside.end + 1) if inside else span).replace(" ", "")
        return macro.name if macro else function.qualified_name if function else "", code
