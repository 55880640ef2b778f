"""From a file and a line number to a finding: the statement there, its scope, and its ignore comments."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import io
import linecache
import os
import sys
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rawguard.findings.diagnostics import Diagnostic, Place, locate
from rawguard.findings.ignores import Ignores, directives_in, may_hold_directives
from rawguard.findings.source import Source, Span
from rawguard.watch.session import frames, rules

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def diagnose(
    rule: str, text: str, line: frames.Line | None, related: Sequence[tuple[frames.Line, str]]
) -> Diagnostic | None:
    """Describe a fault, or return None if a comment hides it. `text` is the message, and then the cure."""
    message, *rest = text.splitlines()
    filename, number = line or (sys.argv[0], 0)
    file = _read(filename)
    if is_excused(rule, (filename, number)):
        return None
    _, scope, code = file.statement_at(number)
    others = tuple(_read(other[0]).place_of(other[1], caption) for other, caption in related)
    # What follows a line that ends in a colon is code, which keeps its lines.
    prose = next((k + 1 for k, part in enumerate(rest) if part.endswith(":")), len(rest))
    sentences = [part.strip() if part.endswith((".", ":")) else f"{part.strip()}." for part in rest[:prose]]
    cure = "\n".join([" ".join(sentences), *rest[prose:]]) or rules.TEXTS[rule][1]
    return Diagnostic(file.place_of(number), rule, "error", message, cure, scope, code, others)


def is_excused(rule: str, line: frames.Line) -> bool:
    """Tell whether an ignore comment names a rule at a line, or at the first line of its statement."""
    file, number = _read(line[0]), line[1]
    if not may_hold_directives(file.source.data):
        return False
    first = file.source.line_of(file.statement_at(number)[0].start) if number else 0
    return file.hides(rule, {number, first})


def tree_of(filename: str) -> ast.Module:
    return _read(filename).tree


def _read(filename: str) -> _File:
    # linecache also knows a notebook's cells, and files in a zip.
    path = filename if filename.startswith("<") else os.path.abspath(filename)
    return _parsed(path, "".join(linecache.getlines(filename)))


class _File:
    def __init__(self, path: str, text: str) -> None:
        self.source = Source(path, text.encode(errors="replace"))
        self._lines = self.source.data.splitlines(keepends=True)
        self._starts = [0, *accumulate(map(len, self._lines), initial=0)]  # by line number
        self.tree = ast.Module([], [])
        with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(text)

    def place_of(self, number: int, caption: str = "") -> Place:
        if 0 < number <= len(self._lines):
            return locate(self.source, self._span_of_line(number), caption)
        number = max(number, 1)
        return Place(self.source.path, None, number, 1, number, 1, number, "", caption=caption)

    def statement_at(self, number: int) -> tuple[Span, str, str]:
        """Return the span of the statement on a line, the function around it, and its code free of layout."""
        path = list(_statements_around(self.tree, number))
        if not path:
            span = self._span_of_line(number)
            return span, "", self.source.data[span.start : span.end].decode()
        head = copy.copy(path[-1])
        for block in _BLOCKS:
            if hasattr(head, block):
                setattr(head, block, [])
        scope = ".".join(node.name for node in path[:-1] if isinstance(node, _SCOPES))
        return self._span_of_line(head.lineno), scope, " ".join(ast.unparse(head).split())

    def hides(self, rule: str, numbers: set[int]) -> bool:
        ignores = Ignores(directives_in(self.source, self._comments()), rules.CATALOG)
        return bool(ignores.hidden((rule, number) for number in numbers))

    def _span_of_line(self, number: int) -> Span:
        if not 0 < number <= len(self._lines):
            return Span(0, 0)
        start, line = self._starts[number], self._lines[number - 1].rstrip()
        return Span(start + len(line) - len(line.lstrip()), start + len(line))

    def _comments(self) -> Iterator[Span]:
        with contextlib.suppress(SyntaxError, tokenize.TokenError):
            for token in tokenize.generate_tokens(io.StringIO(self.source.data.decode()).readline):
                if token.type == tokenize.COMMENT:
                    end = self._starts[token.start[0]] + len(self._lines[token.start[0] - 1].rstrip(b"\r\n"))
                    yield Span(end - len(token.string.encode()), end)


_parsed = functools.lru_cache(32)(_File)


def _statements_around(parent: ast.AST, number: int) -> Iterator[ast.stmt]:
    """Yield the statements that cover a line, outermost first."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, (ast.ExceptHandler, ast.match_case)):
            yield from _statements_around(node, number)
        elif isinstance(node, ast.stmt) and node.lineno <= number <= (node.end_lineno or 0):
            yield node
            yield from _statements_around(node, number)
            return
