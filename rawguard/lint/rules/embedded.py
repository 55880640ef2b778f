"""Runs a rule's C++ check on the C++ that a Python file holds in strings."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rawguard.lint.finding import Finding
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.python.embedded import compiled_strings
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.workspace.project import Context


def check_embedded(
    file: PythonFile, context: Context, check: Callable[[CppFile, Context], Iterator[Finding]]
) -> Iterator[Finding]:
    """Yield what `check` finds there, with no fix: the compiler would need our headers."""
    for part in compiled_strings(file):
        for finding in check(part.file, context):
            labels = tuple(label._replace(span=part.outside(label.span)) for label in finding.labels)
            yield finding._replace(span=part.outside(finding.span), labels=labels, fix=None)
