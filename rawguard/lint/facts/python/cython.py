"""A Cython file as rules see it. No parser reads it, so only its raw calls are found, on its tokens."""

from __future__ import annotations

import keyword
from collections.abc import Iterator
from itertools import islice

from rawguard.findings.source import Span
from rawguard.lint.api.cpp import RAW_CALLS
from rawguard.lint.api.python import CUPY_RAW_CALLS
from rawguard.lint.facts.python.file import PythonFacts
from rawguard.lint.model import Block, Function
from rawguard.lint.syntax.cpp.lexing import token_after, tokens_before


class CythonFacts(PythonFacts):
    def functions(self, name: str) -> list[Function]:
        """Return a function with no events, whatever the name."""
        nowhere = Span(0, 0)
        function = Function(name, (), nowhere, Block("function", *nowhere, None, nowhere))
        function.file = self
        return [function]

    def identify(self, span: Span) -> tuple[str, str]:
        rest_of_line = Span(span.start, self.source.next_line_start(span.start))
        return "", "".join(self.text(rest_of_line).split())

    def raw_calls(self, role: int) -> Iterator[Span]:
        """Yield the name in each call that has a role. CuPy's count if they follow `runtime.`."""
        code = self.syntax.code
        names = RAW_CALLS | CUPY_RAW_CALLS if self.source.has("cupy") else RAW_CALLS
        for span in self.syntax.places.of(name for name in names if names[name] == role):
            before = list(islice(tokens_before(code, span.start, self.source.line_start(span.start)), 2))
            is_runtimes = self.text(span) in RAW_CALLS or before == [".", "runtime"]
            if is_runtimes and token_after(code, span.end) == "(" and not any(map(_declares, before[:1])):
                yield span


def _declares(token: str) -> bool:
    """Tell whether a function is declared or defined after a token, which is then a type or `def`."""
    return token == "def" or (token.isidentifier() and not keyword.iskeyword(token))
