"""Applies fixes to a source until none is left, and puts the result in the file's place."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from rawguard.findings.atomic import write_atomically
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError, describe_os_error
from rawguard.findings.source import Source, read_bytes
from rawguard.lint.engine import Engine, as_file_error
from rawguard.lint.finding import Edit, Fix, ParsedFile
from rawguard.lint.fixes import imports, includes
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.text import PythonText

# Fixes that collide wait for the next round. Real code needs two or three.
_MAX_ROUNDS = 20

Sieve = Callable[[list[Diagnostic]], list[Diagnostic]]


class Fixed(NamedTuple):
    source: Source
    fixed: list[Diagnostic]


def fix_source(engine: Engine, source: Source, *, unsafe: bool, sieve: Sieve) -> Fixed:
    """`sieve` drops the findings that are not to be fixed. Raises FileError."""
    fixed: list[Diagnostic] = []
    for _ in range(_MAX_ROUNDS):
        file, findings = engine.check(source)
        wanted = set(sieve([diagnostic for _, diagnostic in findings]))
        edits: list[Edit] = []
        needs: list[tuple[str, int]] = []
        for finding, diagnostic in findings:
            fix = finding.fix
            is_wanted = diagnostic in wanted and diagnostic.place.path == source.path
            if fix and is_wanted and (fix.safe or unsafe) and _admit(fix, edits):
                needs += [(need, min(edit.span.start for edit in fix.edits)) for need in fix.needs]
                fixed.append(diagnostic)
        if file is None or not edits:
            return Fixed(source, fixed)
        with as_file_error():
            source = _apply(source, [*_provide(file, needs), *edits])
        if not _is_well_formed(file, source):
            raise FileError("a bug in rawguard: a fix would break the syntax, so the file is left as it is")
    raise FileError("a bug in rawguard: the fixes do not settle, so the file is left as it is")


def _provide(file: ParsedFile, needs: list[tuple[str, int]]) -> list[Edit]:
    """Return the edits that add the includes or imports needed at these offsets, each once."""
    if isinstance(file, CppFile):
        return includes.add_includes(file, needs)
    assert isinstance(file, PythonFile)
    return imports.add_imports(file, needs) if needs else []


def _is_well_formed(before: ParsedFile, fixed: Source) -> bool:
    if isinstance(before, PythonFile):
        return before.root.has_error or not PythonFile(PythonText(fixed)).root.has_error
    old, new = CppFile(before.source).flat, CppFile(fixed).flat
    return all(old.count(a) - old.count(b) == new.count(a) - new.count(b) for a, b in (b"()", b"{}"))


def _admit(fix: Fix, edits: list[Edit]) -> bool:
    """Adds the fix's edits to the sorted `edits`, unless one collides. Fixes may share an edit."""
    fresh = []
    for edit in fix.edits:
        index = bisect_left(edits, edit)
        neighbours = edits[max(index - 1, 0) : index + 1]
        if edit in neighbours:
            continue
        if any(other.span.start < edit.span.end and edit.span.start < other.span.end for other in neighbours):
            return False
        fresh.append(edit)
    for edit in fresh:
        edits.insert(bisect_left(edits, edit), edit)
    return True


def _apply(source: Source, edits: list[Edit]) -> Source:
    pieces, position = [], 0
    for span, text in sorted(edits, key=lambda edit: edit.span):
        if source.newline != "\n":
            text = text.replace("\r\n", "\n").replace("\n", source.newline)
        pieces += [source.data[position : span.start], text.encode()]
        position = span.end
    return source.with_data(b"".join([*pieces, source.data[position:]]))


def replace_file(before: Source, after: Source) -> None:
    if read_bytes(before.path) != before.encoded():
        raise FileError("not fixed: the file changed while it was being checked")
    try:
        write_atomically(before.path, after.encoded())
    except OSError as error:
        raise FileError(f"not fixed: {describe_os_error(error)}") from error
