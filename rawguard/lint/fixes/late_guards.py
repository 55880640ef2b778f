"""Moves a C++ guard above the reads that came too early, or in Python gives its device to those reads."""

from __future__ import annotations

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.model import Event
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.lexing import skip_space
from rawguard.lint.syntax.words import as_bytes, as_text, find_words


def fix_for(reads: list[Event], guard: Event) -> Fix | None:
    return _pass_device(reads, guard) if guard.function.is_python else _move(reads[0], guard)


def _move(read: Event, guard: Event) -> Fix | None:
    """Return a fix that moves a guard which depends on parameters alone above the read's statement."""
    function = guard.function
    file, source = cpp_file(function).syntax, function.file.source
    *inner, _ = read.block.outward()
    between = Span((inner[-1].statement if inner else read.statement).start, guard.statement.start)
    is_declared = any(holder.kind == "declare" for holder in guard.holders())
    if (
        function.is_nested
        or guard.block is not function.body
        or not is_declared
        or not file.function_at(guard.start)
    ):
        return None
    needed = [
        term for term, _, event in function.uses if event.statement == guard.statement and term.variable
    ]
    changes = [
        event.term
        for event in function.events
        if event.kind in ("store", "declare") and between.holds(event.start)
    ]
    is_changed = any(
        between.holds(term.variable.span.start) or term.variable in (each.variable for each in changes)
        for term in needed
        if term.variable
    )
    # A macro may declare a name that the function seems not to.
    unknown = [as_bytes(term.last_name) for term in needed if term.path]
    lines = Span(source.line_start(guard.statement.start), source.next_line_start(guard.statement.end))
    top, branch_at = source.line_start(between.start), file.directives.branch_at
    is_alone = file.text(lines) == file.text(guard.statement) and skip_space(file.code, top) == between.start
    cuts_comment = any(each.start < offset < each.end for each in file.comments for offset in (top, *lines))
    is_in_the_way = find_words(file.code, [b"return", b"using", b"typedef", b"namespace", *unknown], between)
    if (
        is_changed
        or is_in_the_way
        or not is_alone
        or cuts_comment
        or branch_at(top) != branch_at(lines.start)
    ):
        return None
    return Fix((Edit.insert(top, as_text(source.data[lines.start : lines.end])), Edit(lines, "")), safe=False)


def _pass_device(reads: list[Event], guard: Event) -> Fix | None:
    """Return a fix that passes the guard's device, if that is a parameter or an attribute of one."""
    device = guard.argument(0) if guard.via == "torch.cuda.device" else None
    parts = list(device.written()) if device else []
    is_plain = (
        parts
        and all(each.kind == "attribute" for each in parts[:-1])
        and parts[-1].parameter is parts[-1].variable is not None
    )
    take_one = all(
        read.via.startswith("torch.cuda.") and read.is_empty and not read.roles & Role.READS_HANDLE
        for read in reads
    )
    if not (device and is_plain and take_one):
        return None
    return Fix(
        tuple(Edit.insert(read.term.end - 1, guard.function.file.text(device.span)) for read in reads),
        safe=False,
    )
