"""Puts a C++ guard above the reads that came too early, or in Python gives its device to those reads."""

from __future__ import annotations

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.cpp_tensors import asks_where, is_check
from rawguard.lint.fixes.statements import above_comments, statement_in
from rawguard.lint.model import Event, Function, Variable
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import as_text


def fix_for(reads: list[Event], guard: Event) -> Fix | None:
    function = guard.function
    if function.is_python:
        return _pass_device(reads, guard)
    is_in_macro = not cpp_file(function).syntax.function_at(guard.start)
    if function.is_nested or function.unread or is_in_macro:
        return None
    if guard.block is not function.body or not any(holder.kind == "declare" for holder in guard.holders()):
        return None
    return _reads_down(reads, guard) or _guard_up(reads[0], guard)


def _reads_down(reads: list[Event], guard: Event) -> Fix | None:
    """Return a fix that moves the statements of all the reads below the guard."""
    function = guard.function
    statements = sorted({statement_in(function.body, read) for read in reads})
    movable = (each for each in statements if _can_wait(each, reads, guard))
    moved = [lines for each in movable if (lines := _lines_of(each, guard.statement, function))]
    destination = _lines_of(guard.statement, guard.statement, function)
    if len(moved) < len(statements) or destination is None:
        return None
    text = "".join(as_text(function.file.source.data[lines.start : lines.end]) for lines in moved)
    return Fix((*(Edit(lines, "") for lines in moved), Edit.insert(destination.end, text)), safe=False)


def _can_wait(statement: Span, reads: list[Event], guard: Event) -> bool:
    """Tell whether a statement only declares what it reads, which nothing uses until the guard."""
    function, between = guard.function, Span(statement.end, guard.statement.end)
    events = [event for event in function.events if statement.holds(event.start)]
    declared = {event.term.variable for event in events if event.kind == "declare"}
    only_reads = all(event.kind == "declare" or event in reads or event.receiver for event in events)
    is_used = declared & _variables_in(between, function)
    is_outdated = _variables_in(statement, function) & _changed_in(between, function)
    return bool(declared) and only_reads and not is_used and not is_outdated


def _guard_up(read: Event, guard: Event) -> Fix | None:
    """Return a fix that moves the guard above the first read, if it needs nothing that stands between."""
    function, file = guard.function, cpp_file(guard.function).syntax
    first = statement_in(function.body, read)
    lines, top = _lines_of(guard.statement, first, function), above_comments(file.source, first.start, "//")
    starts_its_line = not file.code[top : first.start].strip() and not _is_in_comment(top, function)
    if not lines or not starts_its_line or _needs(guard, Span(first.start, guard.statement.start)):
        return None
    text = as_text(file.source.data[lines.start : lines.end])
    return Fix((Edit.insert(top, text), Edit(lines, "")), safe=False)


def _needs(guard: Event, above: Span) -> bool:
    """Tell whether some code may declare, change or check what a guard is made of, or may return first."""
    function, file = guard.function, cpp_file(guard.function).syntax
    needed = _variables_in(guard.statement, function)
    for event in (each for each in function.events if above.holds(each.start)):
        if event.kind == "return" or (
            _bears_on_device(event) and needed & _variables_in(event.term.span, function)
        ):
            return True
    # A macro may declare a name that the function seems not to.
    unknown = [each.name for each in needed if each and each.span.start < function.span.start]
    defines = any(above.holds(macro.span.start) for macro in file.directives.macros)
    names = file.words("using", "typedef", "namespace", *unknown, within=above)
    return defines or bool(names) or bool(needed & _changed_in(above, function))


def _bears_on_device(call: Event) -> bool:
    """Tell whether a call may be what makes it right to ask for a tensor's device, or for a list's item."""
    terms = [each for argument in call.arguments for each in argument.written()] if is_check(call) else []
    is_of_holder = any(each.name in ("size", "empty", "has_value") and len(each.parts) == 1 for each in terms)
    return asks_where(call) or is_of_holder or any("device" in each.name for each in terms)


def _variables_in(span: Span, function: Function) -> set[Variable | None]:
    return {use.term.variable for use in function.uses if use.term.variable and span.holds(use.term.start)}


def _changed_in(span: Span, function: Function) -> set[Variable | None]:
    """Return the variables that some code declares, stores to, or gives the address of."""
    stored = (event.term for event in function.events if event.kind == "store")
    lent = (use.term for use in function.uses if use.parent and use.parent.kind == "address")
    declared = (
        each for each in _variables_in(function.body.span, function) if each and span.holds(each.span.start)
    )
    return {*(each.variable for each in (*stored, *lent) if span.holds(each.start)), *declared}


def _lines_of(statement: Span, destination: Span, function: Function) -> Span | None:
    """Return the lines of a statement and of the comments above it, if they can move to where another is."""
    file, source = cpp_file(function).syntax, function.file.source
    top = above_comments(source, statement.start, "//")
    lines = Span(top, source.next_line_start(statement.end))
    if file.text(lines) != file.text(statement) or any(_is_in_comment(each, function) for each in lines):
        return None
    branch_at = file.directives.branch_at
    return lines if branch_at(statement.start) == branch_at(destination.start) else None


def _is_in_comment(offset: int, function: Function) -> bool:
    return any(each.start < offset < each.end for each in cpp_file(function).syntax.comments)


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
