"""Moves a C++ guard above the reads, or gives its device to the reads in Python."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from rawguard.findings.source import Span
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import Event
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import find_words

if TYPE_CHECKING:
    from rawguard.lint.syntax.python.file import PythonFile


def fix_for(file: CppFile | PythonFile, reads: list[Event], guard: Event) -> Fix | None:
    return _move(file, reads[0], guard) if isinstance(file, CppFile) else _pass_device(file, reads, guard)


def _move(file: CppFile, read: Event, guard: Event) -> Fix | None:
    """Return a fix that moves a guard which depends on parameters alone above the read's statement."""
    from rawguard.lint.syntax.trees import ancestors, descendants, span_of

    source, function = file.source, file.function_at(guard.start)
    read_node, guard_node = file.node_at(read.span), file.node_at(guard.span)
    if function is None or read_node is None or guard_node is None:
        return None
    declaration = next((up for up in ancestors(guard_node) if up.type == "declaration"), None)
    statement = next((up for up in ancestors(read_node) if up.parent == file.tree(function)), None)
    if declaration is None or statement is None or declaration.parent != statement.parent:
        return None
    between = Span(statement.start_byte, declaration.start_byte)
    for name in descendants(declaration, "identifier", "type_identifier"):
        variable = file.variable(file.text(name), span_of(name))
        is_later = (
            variable and not variable.is_parameter and between.start < variable.span.start < between.end
        )
        # A macro or a structured binding is no variable to the parser.
        is_unknown = variable is None and any(find_words(file.code, file.text(name), within=between))
        if (
            is_later
            or (is_unknown and name.type == "identifier")
            or re.search(rf"\b{re.escape(file.text(name))} ?=(?!=)", file.text(between))
        ):
            return None
    lines = Span(source.line_start(declaration.start_byte), source.next_line_start(declaration.end_byte))
    top, branch_at = source.line_start(statement.start_byte), file.directives.branch_at
    is_alone = (
        file.text(lines) == file.text(declaration) and lexing.skip_space(file.code, top) == between.start
    )
    cuts_comment = any(each.start < at < each.end for each in file.comments() for at in (top, *lines))
    if (
        not is_alone
        or cuts_comment
        or branch_at(top) != branch_at(lines.start)
        or any(file.words("return", "using", "typedef", "namespace", within=between))
    ):
        return None
    return Fix((Edit.insert(top, source.data[slice(*lines)].decode()), Edit(lines, "")), safe=False)


def _pass_device(file: PythonFile, reads: list[Event], guard: Event) -> Fix | None:
    """Return a fix that passes the guard's device, if that is a parameter or an attribute of one."""
    code = file.text.code
    given = re.compile(rb"\s*\(\s*((\w+)(?:\.\w+)*)\s*\)").match(code, guard.end)
    base = given and file.root.descendant_for_byte_range(*given.span(2))
    if (
        not given
        or not base
        or guard.via != "torch.cuda.device"
        or [b.kind for b in file.bindings(base)] != ["parameter"]
    ):
        return None
    calls = [re.compile(rb"\s*\(()\s*\)").match(code, read.end) for read in reads]
    takes_one = all(
        read.via.startswith("torch.cuda.") and not read.roles & Role.READS_HANDLE for read in reads
    )
    edits = tuple(Edit.insert(call.start(1), given[1].decode()) for call in calls if call)
    return Fix(edits, safe=False) if takes_one and all(calls) else None
