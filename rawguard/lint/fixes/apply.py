"""Applies fixes to a source, with the includes or imports that they need."""

from __future__ import annotations

import re
from bisect import bisect_left

from rawguard.findings.errors import FileError
from rawguard.findings.ignores import Directive
from rawguard.findings.source import Source, language_of
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import imports, includes
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.tree import parse
from rawguard.lint.syntax.words import as_bytes


def apply_fixes(source: Source, fixes: list[Fix], directives: list[Directive]) -> tuple[Source, set[Fix]]:
    """Return the fixed source, and the fixes that were applied.

    One that collides with an earlier one is not.
    """
    edits: list[Edit] = []
    admitted = [fix for fix in fixes if _admit(fix, edits)]
    needs = [(need, min(edit.span.start for edit in fix.edits)) for fix in admitted for need in fix.needs]
    by_last_line = {directive.last_line: directive for directive in directives}
    edits = [_above_ignore_comments(edit, source, by_last_line) for edit in edits]
    if language_of(source.path) == "cpp":
        fixed = apply_edits(source, [*includes.add_includes(CppFile(source), needs), *edits])
        is_broken = _open_brackets(fixed) != _open_brackets(source)
    else:
        fixed = apply_edits(
            source, [*(imports.add_imports(PythonFile(source), needs) if needs else ()), *edits]
        )
        is_broken = _parse_errors(fixed) > _parse_errors(source)
    if is_broken:
        raise FileError("a bug in rawguard: a fix would break the syntax, so the file is left as it is")
    return fixed, set(admitted)


def _open_brackets(source: Source) -> list[int]:
    code = CppFile(source).flat
    return [code.count(opening) - code.count(closing) for opening, closing in (b"()", b"{}")]


def _parse_errors(source: Source) -> int:
    file = PythonFile(source)
    return sum(parse(file, definition).has_error for definition in (None, *file.definitions))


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


def _admit(fix: Fix, edits: list[Edit]) -> bool:
    """Add the fix's edits to the sorted `edits`, unless one collides. Fixes may share an edit."""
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


def apply_edits(source: Source, edits: list[Edit]) -> Source:
    pieces, position = [], 0
    for span, text in sorted(edits, key=lambda edit: edit.span):
        if source.newline != "\n":
            text = text.replace("\r\n", "\n").replace("\n", source.newline)
        pieces += [source.data[position : span.start], as_bytes(text)]
        position = span.end
    return source.with_data(b"".join([*pieces, source.data[position:]]))
