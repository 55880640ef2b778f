"""Applies fixes to a source until none is left, and puts the result in the file's place."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from rawguard.findings.atomic import write_atomically
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError, describe_os_error
from rawguard.findings.ignores import Directive
from rawguard.findings.source import Source, read_bytes
from rawguard.lint.engine import Engine
from rawguard.lint.finding import Edit, Fix, ParsedFile
from rawguard.lint.fixes import imports, includes
from rawguard.lint.scan import as_file_error, directives_of, parsed, text_of
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.workspace.discovery import Failure
from rawguard.lint.workspace.record import Found

# Fixes that collide wait for the next round. Real code needs two or three.
_MAX_ROUNDS = 20

Sieve = Callable[[list[Diagnostic]], list[Diagnostic]]


class Fixed(NamedTuple):
    source: Source
    fixed: list[Diagnostic]


def fix_sources(
    engine: Engine,
    sources: dict[str, Source],
    sieve: Sieve,
    on_failure: Callable[[Failure], None],
    *,
    unsafe: bool,
) -> dict[str, Fixed]:
    """Fix these sources together, as one's fix may settle another's. `sieve` keeps what is to be fixed."""
    results = {path: Fixed(source, []) for path, source in sources.items()}
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        found = engine.check({path: result.source.encoded() for path, result in results.items()}).found
        wanted, by_file = set(sieve([each.diagnostic for each in found])), dict[str, list[Found]]()
        for each in sorted(found, key=lambda each: each.diagnostic.order()):
            if each.fix and (each.fix.safe or unsafe) and each.diagnostic in wanted:
                by_file.setdefault(each.diagnostic.place.path, []).append(each)
        if not (paths := sorted(by_file.keys() & results.keys())):
            break
        for path in paths:
            try:
                if not rounds_left:
                    raise FileError(
                        "a bug in rawguard: the fixes do not settle, so the file is left as it is"
                    )
                with as_file_error():
                    results[path] = _fix_once(results[path], by_file[path])
            except FileError as error:
                on_failure(Failure(path, str(error)))
                del results[path]
    return results


def _fix_once(before: Fixed, found: list[Found]) -> Fixed:
    edits: list[Edit] = []
    admitted = [(each.fix, each.diagnostic) for each in found if each.fix and _admit(each.fix, edits)]
    needs = [(need, min(edit.span.start for edit in fix.edits)) for fix, _ in admitted for need in fix.needs]
    text = text_of(before.source)
    file, directives = parsed(text), {each.last_line: each for each in directives_of(text)}
    edits = [_above_ignore_comments(edit, before.source, directives) for edit in edits]
    source = _apply(before.source, [*_provide(file, needs), *edits])
    if not _is_well_formed(file, source):
        raise FileError("a bug in rawguard: a fix would break the syntax, so the file is left as it is")
    return Fixed(source, [*before.fixed, *(diagnostic for _, diagnostic in admitted)])


def _above_ignore_comments(edit: Edit, source: Source, by_last_line: dict[int, Directive]) -> Edit:
    """Move a new line that would come between an ignore comment and the line that it is about."""
    start, end = edit.span
    is_new_line = start == end == source.line_start(start) and edit.text.endswith("\n")
    directive = by_last_line.get(source.line_of(start) - 1) if is_new_line else None
    if directive is None or directive.whole_file:
        return edit
    line = source.line_start(directive.span.start)
    lead = source.data[line : directive.span.start]
    if directive.is_alone and lead.lstrip().startswith((b"#", b"/")):
        return Edit.insert(line, edit.text)
    brace = re.search(rb"\{(?=\s*/[/*]\s*$)", lead)
    return Edit.insert(line + brace.end(), " " + " ".join(edit.text.split())) if brace else edit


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
