"""Runs a rule's C++ check on the C++ that a Python file holds in strings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rawguard.lint.syntax.text import Text

if TYPE_CHECKING:
    from rawguard.lint.finding import Finding
    from rawguard.lint.syntax.cpp.file import CppFile
    from rawguard.lint.syntax.python.file import PythonFile
    from rawguard.lint.workspace.project import Context


def compiles_host_code(text: Text) -> bool:
    """Whether a Python file builds an extension from strings, as opposed to kernels alone."""
    return b"load_inline" in text.vocabulary and text.uses(b"load_inline")


def check_embedded(
    file: PythonFile, context: Context, check: Callable[[CppFile, Context], Iterator[Finding]]
) -> Iterator[Finding]:
    """Yield what `check` finds there, with no fix: the compiler would need our headers."""
    from rawguard.lint.syntax.python.embedded import compiled_strings

    for part in compiled_strings(file):
        for finding in check(part.file, context):
            labels = tuple(label._replace(span=part.outside(label.span)) for label in finding.labels)
            yield finding._replace(span=part.outside(finding.span), labels=labels, fix=None)
