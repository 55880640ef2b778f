"""Moves work off the default stream, together with all that the default stream orders it with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.tables import spells
from rawguard.lint.facts.cpp.calls import STREAM_IN_CONFIGURATION
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.includes import is_for_pytorch, takes_cpp_include
from rawguard.lint.graph.entries import works_for_a_caller
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.streams import (
    Stream,
    early_read,
    is_companion,
    kind_of,
    null_streams,
    on_named_streams,
    stays_on_device,
    stream_of,
)
from rawguard.lint.model import Event, Function, Variable, per_function
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_name, skip_space, skip_space_back

_CURRENT, _CURRENT_HEADER = "cuda::getCurrentCUDAStream", "<c10/cuda/CUDAStream.h>"


def stream_fix(faults: Sequence[Event], program: Program) -> Fix | None:
    """Return the fix for some of a function's events, if all that runs with them can move as well."""
    function = faults[0].function
    moves = program.once(_moves, function)
    others = program.once(_moves_around, function) if moves else None
    if not moves or others is None:
        return None
    rest = {event: move for event, move in (moves | others).items() if event not in faults}
    if not all(_is_reported(event, program) for event in rest):
        return None
    fix = Fix.joined([moves[event] for event in faults])
    partners = ((event.function.path, edit.span) for event, move in rest.items() for edit in move.edits)
    return fix and fix._replace(partners=tuple(partners))


def _is_reported(event: Event, program: Program) -> bool:
    """Tell whether an event has a finding, whose fix moves it. Lone companions seldom have one."""
    function = event.function
    if is_companion(event) and all(map(is_companion, function.having(Role.DEFAULT_STREAM))):
        return program.is_library(function.path) and early_read(function) is not None
    return works_for_a_caller(function, program) or any(map(program.bindings_of, program.above([function])))


def _moves_around(function: Function, program: Program) -> dict[Event, Fix] | None:
    """Return the moves of all that one call of the library may run with a function, if each has one."""
    callers = [each for each in program.above([function]) if program.is_library(each.path)]
    together = program.below([function, *callers], lambda call: bool(call.roles & Role.CALL))
    calls = [call for each in together for call in each.calls]
    # A library's handle is on the default stream until it is given another.
    has_handle = any(call.callee and spells(api.HANDLE_LAUNCH, call.callee.path) for call in calls)
    if has_handle and not any(call.roles & Role.READS_HANDLE or "SetStream" in call.name for call in calls):
        return None
    moves: dict[Event, Fix] = {}
    for each in together:
        if (own := program.once(_moves, each)) is None:
            return None
        moves |= own
    return moves


def _moves(function: Function, program: Program) -> dict[Event, Fix] | None:
    """Return a fix for each event of a function that is on the default stream, or None if one has none."""
    positions: dict[Event, int | None] = dict.fromkeys(function.having(Role.DEFAULT_STREAM))
    positions.update(program.once(null_streams, function))
    hides_a_stream = any(len(launch.configuration or ()) == 1 for launch in function.having(Role.LAUNCH))
    if hides_a_stream or (function.unread and positions):
        return None
    moves = {}
    for event, position in positions.items():
        stream = _stream_for(event, program)
        edits = _edits(event, position, stream) if stream else None
        if not stream or not edits:
            return None
        moves[event] = Fix(edits, False, (_CURRENT_HEADER,) if _CURRENT in stream else ())
    return moves


# Which stream it moves to


def _stream_for(call: Event, program: Program) -> str | None:
    """Return the stream of a function's other work, or else its parameter, or else the current one."""
    function, file = call.function, cpp_file(call.function).syntax
    around = file.function_at(call.start)
    if around and "__device__" in around.prefix:
        return None
    in_use = [stream for work in on_named_streams(function) if (stream := stream_of(work))]
    given = [each for each in function.parameters if _is_one_stream(each)]
    if any(kind_of(each) is not Stream.CURRENT for each in in_use) or (given and not in_use):
        only, *others = {each.variable for each in in_use} or given
        return only.name if only and not others and _is_one_stream(only) and _is_usable(only, call) else None
    if any(guard.start > call.start for guard in function.having(Role.GUARD)):
        return None  # The stream would be that of the caller's device.
    if local := next(_holding_current_stream(call), None):
        return local.name
    if not takes_cpp_include(file) or not is_for_pytorch(file, program):
        return None
    return f"at::{_CURRENT}()" if file.source.has("at::cuda::") else f"c10::{_CURRENT}()"


def _is_one_stream(variable: Variable) -> bool:
    """Tell a stream from a list of them, an optional one, or a place to put one."""
    is_output = variable.is_parameter and variable.type.endswith("&") and "const" not in variable.type
    kind = variable.type.removeprefix("const ").removesuffix("&").removesuffix(" const")
    return bool(variable.name) and not is_output and spells(api.PASSES_AS_STREAM, kind)


def _is_usable(variable: Variable, call: Event) -> bool:
    """Tell whether a variable has been given its last value before a call, and can be named there."""
    return all(value.end <= call.start for value in variable.values) and _is_visible(variable, call)


def _holding_current_stream(call: Event) -> Iterator[Variable]:
    """Yield the locals that hold the current stream at a call. A guard after one changes that stream."""
    selections = (each.start for each in call.function.having(Role.ANY_SELECTION) if each.start < call.start)
    selected = max(selections, default=0)
    for declaration in _declarations(call.function):
        variable = declaration.term.variable
        is_current = selected < declaration.start and kind_of(declaration.term) is Stream.CURRENT
        if variable and is_current and len(variable.values) == 1 and _is_usable(variable, call):
            yield variable


def _is_visible(variable: Variable, call: Event) -> bool:
    """Tell whether a name means a variable at a call, and every lambda on the way captures it."""
    function, blocks = call.function, list(call.block.outward())
    directives = cpp_file(function).syntax.directives
    lambdas = [each for each in blocks if each.kind == "lambda" and each.start > variable.span.start]
    declared = (each for each in _declarations(function) if each.start < call.start and each.block in blocks)
    in_scope = [
        *function.parameters,
        *(parameter for block in lambdas for parameter in block.parameters),
        *(each.term.variable for each in declared if each.term.variable),
    ]
    namesakes = [each for each in in_scope if each.name == variable.name]
    if max(namesakes, key=lambda each: each.span, default=None) is not variable:
        return False
    # The model keeps no captures, so these are read as they are written.
    captures = (
        function.file.text(Span(each.test.start + 1, each.test.at - 1)) for each in lambdas if each.test
    )
    items = ({item.strip() for item in each.split(",")} for each in captures)
    is_captured = all(each & {"&", "=", variable.name, f"&{variable.name}"} for each in items)
    return is_captured and directives.is_compiled_with(variable.span.end - 1, call.start)


@per_function
def _declarations(function: Function) -> list[Event]:
    return [event for event in function.events if event.kind == "declare"]


# The edits


def _edits(call: Event, position: int | None, stream: str) -> tuple[Edit, ...] | None:
    """`position` is that of the stream among the arguments, if the callee is the project's."""
    file, given, filler = cpp_file(call.function).syntax, call.arguments, ""
    if call.configuration is not None:
        given, position = call.configuration, STREAM_IN_CONFIGURATION
        filler = ", 0" if len(given) == position - 1 else ""
    elif position is None and (row := api.CALLS.get(call.name)):
        if row.stream is None:
            return _made_asynchronous(call, stream)
        position = row.stream if row.stream or row.is_companion else None  # Or it is in a configuration.
    if not given or position is None or len(given) + bool(filler) < position:
        return None
    if position < len(given):
        return (Edit(given[position].span, stream),)
    return (Edit.insert(_past_parentheses(file, given[-1].span), f"{filler}, {stream}"),)


def _made_asynchronous(copy: Event, stream: str) -> tuple[Edit, ...] | None:
    """Put a blocking copy on a stream. The host must still wait for one that reads or writes its memory."""
    file, row = cpp_file(copy.function).syntax, api.CALLS.get(f"{copy.name}Async")
    if row is None or row.stream != len(copy.arguments):
        return None
    last = _past_parentheses(file, copy.arguments[-1].span)
    edits = Edit.insert(copy.end, "Async"), Edit.insert(last, f", {stream}")
    if "Memset" in copy.name or stays_on_device(copy):
        return edits
    wait = _wait_after(copy, f"{copy.name.partition('Mem')[0]}StreamSynchronize({stream})")
    return wait and (*edits, wait)


def _wait_after(copy: Event, wait: str) -> Edit | None:
    """Return a statement that waits, and whose status is checked as that of the copy is."""
    file, checker, (start, end) = cpp_file(copy.function).syntax, copy.holder, copy.statement
    if not copy.is_statement:
        if not (checker and checker.is_statement and len(checker.arguments) == 1):
            return None
        wait = f"{file.text(Span(checker.term.start, checker.end))}({wait})"
    is_in_braces = copy.block.kind in ("function", "case") or file.code[copy.block.start] == ord("{")
    if not is_in_braces or file.code[end - 1] != ord(";") or file.directives.macro_at(start):
        return None
    following = file.source.next_line_start(end)
    is_last = not file.code[end:following].strip()
    if not is_last or any(comment.start < following < comment.end for comment in file.comments):
        return Edit.insert(end, f" {wait};")
    return Edit.insert(following, f"{file.source.indent_at(start)}{wait};\n")


def _past_parentheses(file: CppFile, span: Span) -> int:
    """Return where an argument ends, with any parentheses that it is written in."""
    start, end = span
    while True:
        opening, closing = skip_space_back(file.code, start) - 1, skip_space(file.code, end)
        if file.parentheses.get(opening) != closing or is_name(next(file.tokens_before(opening), "")):
            return end
        start, end = opening, closing + 1
