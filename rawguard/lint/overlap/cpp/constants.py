"""The integer constants that a file defines outside its functions."""

from __future__ import annotations

import ast
import re

from rawguard.lint.overlap.terms import CONSTANT, Term, number, operation, variable
from rawguard.lint.syntax.cpp.file import CppFile

_DEFINITION = re.compile(rb"\bconst(?:expr)?\s[\w\s:]{1,60}?\b(\w+)\s*=([^;{}]{1,200});")
_SUFFIX = re.compile(r"(?<=[\da-fA-F])[uUlLzZ]+\b|'")
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.LShift: "<<", ast.RShift: ">>"}
_MAX_DEPTH = 4


def integer_literal(written: str) -> int | None:
    digits = _SUFFIX.sub("", written)
    try:
        return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
    except ValueError:
        return None


class Constants:
    def __init__(self, file: CppFile) -> None:
        self._written: dict[str, set[str]] = {}
        for macro in file.directives.macros:
            self._written.setdefault(macro.name, set()).add(file.text(macro.body)[:200])
        for match in _DEFINITION.finditer(file.flat):
            if file.function_at(match.start()) is None:
                self._written.setdefault(match[1].decode(), set()).add(match[2].decode(errors="replace"))

    def term(self, name: str, depth: int = 0) -> Term | None:
        """None unless it is defined here, or named as constants are."""
        written = self._written.get(name, ())
        if len(written) == 1 and depth < _MAX_DEPTH:
            try:
                code = re.sub(r"\b\d[\w']*", lambda digits: str(integer_literal(digits[0])), min(written))
                return self._lower(ast.parse(code.strip(), mode="eval").body, depth + 1)
            except (SyntaxError, ValueError):
                pass
        return (
            variable(name, 0, CONSTANT)
            if written or re.fullmatch(r"k[A-Z]\w*|[A-Z][A-Z\d_]+", name)
            else None
        )

    def _lower(self, node: ast.expr, depth: int) -> Term:
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return number(node.value)
        if isinstance(node, ast.Name):
            return self.term(node.id, depth) or variable(node.id, 0, CONSTANT)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return operation(
                _OPERATORS[type(node.op)], self._lower(node.left, depth), self._lower(node.right, depth)
            )
        raise ValueError("not an integer")
