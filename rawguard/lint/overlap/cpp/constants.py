"""What a file declares outside its functions: integer constants, and the types of pointers and arrays."""

from __future__ import annotations

import ast
import re

from rawguard.findings.source import Span
from rawguard.lint.overlap.terms import CONSTANT, Term, number, operation, variable
from rawguard.lint.syntax.cpp.file import CppFile

_DEFINITION = re.compile(rb"\bconst(?:expr)?\s[\w\s:]{1,60}?\b(\w+)\s*=([^;{}]{1,200});")
_ONE_OPERAND = re.compile(r"[\w']*|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_BEFORE_TYPE = (b";", b"{", b"}", b":")
_DECLARED = re.compile(
    r"(?:(?:static|mutable|inline|extern) )*([\w ]+?)(?: ?(\*) ?| )\w+ ?(\[[^]]*\])? ?(?:[={].*)?"
)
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
        self._file = file
        self._loose: set[str] = set()
        self._types: dict[str, str | None] = {}
        self._written: dict[str, set[str]] = {}
        for macro in file.directives.macros:
            self._written.setdefault(macro.name, set()).add(file.text(macro.body)[:200])
            if not _ONE_OPERAND.fullmatch(file.text(macro.body)):
                self._loose.add(macro.name)
        for match in _DEFINITION.finditer(file.flat):
            if file.function_at(match.start()) is None:
                self._written.setdefault(match[1].decode(), set()).add(match[2].decode(errors="replace"))

    def pointer_type(self, name: str) -> str | None:
        """Return the type of a member or a global that is an array or a pointer, if it is declared once."""
        if name not in self._types:
            self._types[name] = self._declared_type(name)
        return self._types[name]

    def _declared_type(self, name: str) -> str | None:
        file = self._file
        places = [span for span in file.words(name) if file.function_at(span.start) is None]
        if len(places) != 1:
            return None
        start = max(file.flat.rfind(mark, 0, places[0].start) for mark in _BEFORE_TYPE) + 1
        declared = _DECLARED.fullmatch(file.text(Span(start, file.flat.find(b";", places[0].end))))
        return f"{declared[1]}*" if declared and bool(declared[2]) != bool(declared[3]) else None

    def term(self, name: str, site: int, depth: int = 0) -> Term | None:
        """Return None unless the name is defined here, or is spelled as constants are."""
        if name in self._loose:  # A macro is text, so `4 + 4` has no one value.
            return variable(name, site, CONSTANT)
        written = self._written.get(name, ())
        if len(written) == 1 and depth < _MAX_DEPTH:
            try:
                code = re.sub(r"\b\d[\w']*", lambda digits: str(integer_literal(digits[0])), min(written))
                return self._lower(ast.parse(code.strip(), mode="eval").body, site, depth + 1)
            except (SyntaxError, ValueError):
                pass
        return (
            variable(name, 0, CONSTANT)
            if written or re.fullmatch(r"k[A-Z]\w*|[A-Z][A-Z\d_]+", name)
            else None
        )

    def _lower(self, node: ast.expr, site: int, depth: int) -> Term:
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return number(node.value)
        if isinstance(node, ast.Name):
            return self.term(node.id, site, depth) or variable(node.id, 0, CONSTANT)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return operation(
                _OPERATORS[type(node.op)],
                self._lower(node.left, site, depth),
                self._lower(node.right, site, depth),
            )
        raise ValueError("not an integer")
