"""Which of the project's headers a C++ file includes. With no build system, that goes by their names."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.errors import FileError
from rawguard.lint.facts.cpp.file import CppFacts
from rawguard.lint.graph.program import Program
from rawguard.lint.syntax.cpp.file import CppFile

_MOST_HEADERS = 24


def with_its_headers(file: CppFile, program: Program) -> Iterator[CppFile]:
    """Yield a file, and then the nearest of the project's headers that it includes, directly or not."""
    found = [file]
    for each in found:
        yield each
        for include in each.directives.includes if len(found) < _MOST_HEADERS else ():
            is_quoted = b'"' in each.code[include.span.start : include.span.end]
            header = _header(include.header, each.source.path, program) if is_quoted else None
            if header and header not in found:
                found.append(header)


def _header(name: str, includer: str, program: Program) -> CppFile | None:
    path = program.file_named(name, includer)
    try:
        header = program.files.use(path) if path else None
    except FileError:
        return None
    return header.syntax if isinstance(header, CppFacts) else None
