"""Inserts a check for overlap before a launch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Source
from rawguard.lint.api.tables import holds
from rawguard.lint.api.wrappers import C10, RAWGUARD, Wrappers
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.facts.python.file import python_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import imports, includes
from rawguard.lint.fixes.statements import above_comments
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Event, Variable


class _Assertion(NamedTuple):
    name: str
    include: str


_ATEN = _Assertion("at::assert_no_overlap", "<ATen/MemoryOverlap.h>")
_RAWGUARD = _Assertion("rawguard::assert_no_overlap", "<rawguard/overlap.h>")
_ADVICE = "Call `{}` first. If the function is meant to work in place, use `{}`."


def assertion_before(
    launch: Event, outputs: list[Variable], others: list[Variable], program: Program
) -> tuple[str, Fix | None]:
    """Return the advice and the fix."""
    chosen = program.config(launch.function.path).wrappers
    if not launch.function.is_python:
        return _in_cpp(launch, outputs, others, chosen, program)
    arguments = f"([{', '.join(each.name for each in outputs)}], [{', '.join(each.name for each in others)}])"
    advice = _ADVICE.format(f"rawguard.runtime.check_outputs{arguments}", "elementwise=True")
    file = python_file(launch.function)
    has_lost_a_name = any(imports.is_deleted(file, each.name) for each in (*outputs, *others))
    if chosen is not RAWGUARD or has_lost_a_name or not _is_in_simple_statement(launch):
        return advice, None
    name, needs = imports.spell(launch, imports.RUNTIME, "check_outputs")
    offset, form = _place(file.source, launch.statement.start, "#", "{}; ")
    return advice, Fix((Edit.insert(offset, form.format(name + arguments)),), False, needs)


def _is_in_simple_statement(call: Event) -> bool:
    """Tell whether a call is made by an expression, an assignment or a `return` of its function's own."""
    *_, outermost = call, *call.holders()
    return outermost.kind in ("evaluate", "store", "return") and bool(call.function.plain_name)


def _place(source: Source, statement: int, comment: str, inline: str) -> tuple[int, str]:
    """Return where to insert before a statement, and the form of the new text."""
    indent, line = source.indent_at(statement), source.line_start(statement)
    if line + len(indent) != statement:
        return statement, inline
    return above_comments(source, statement, comment), indent + "{}\n"


def _in_cpp(
    launch: Event, outputs: list[Variable], others: list[Variable], chosen: Wrappers | None, program: Program
) -> tuple[str, Fix | None]:
    function, file = launch.function.outermost, cpp_file(launch.function).syntax
    # Code that is written against PyTorch's stable interface has no `at::Tensor`.
    is_stable = (
        any("stable" in each.type for each in function.parameters if each.is_tensor)
        or b"using torch::stable::Tensor" in file.flat
    )
    assertion = (
        _ATEN
        if (chosen is C10 or (chosen is None and includes.is_for_pytorch(file, program))) and not is_stable
        else _RAWGUARD
    )
    advice = _ADVICE.format(
        f"{assertion.name}({outputs[0].name}, {others[0].name})", assertion.name.replace("no_", "no_partial_")
    )
    if assertion is _RAWGUARD and chosen is not RAWGUARD:
        return advice, None
    # Both assertions need PyTorch's interface, and the names must still mean the parameters.
    has_interface = any(
        holds("data_ptr|accessor", call.name) for each in function.family for call in each.calls
    )
    blocks, names = list(launch.block.outward())[::-1], {each.name for each in (*outputs, *others)}
    if not has_interface or any(
        event.kind == "declare" and event.term.last_name in names and event.block in blocks
        for event in function.events
    ):
        return advice, None
    # It goes before the innermost statement that stands in braces, and in no lambda, switch or macro's
    # arguments.
    closed = (
        each
        for each in blocks[1:]
        if each.kind not in ("loop", "side")
        and (each.kind not in ("arm", "scope", "try", "handler") or file.code[each.start] != ord("{"))
    )
    offset, form = _place(
        file.source, next((each.statement for each in closed), launch.statement).start, "//", "{} "
    )
    # Each is an edit of its own, so that two launches in one statement share those that they have in common.
    return advice, Fix(
        tuple(Edit.insert(offset, form.format(each)) for each in _calls(assertion, outputs, others)),
        False,
        (assertion.include,),
    )


def _calls(assertion: _Assertion, outputs: list[Variable], others: list[Variable]) -> Iterator[str]:
    for position, output in enumerate(outputs, 1):
        for pair in ((output, other) for other in outputs[position:] + others):
            # rawguard's takes an optional or a pointer as it is.
            absent = [each.name for each in pair if assertion is _ATEN and holds(r"optional|\*", each.type)]
            names = ", ".join(f"*{each.name}" if each.name in absent else each.name for each in pair)
            call = f"{assertion.name}({names});"
            yield f"if ({' && '.join(absent)}) {{ {call} }}" if absent else call
