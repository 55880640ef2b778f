"""Puts a launch in Python under a guard."""

from __future__ import annotations

import re
from itertools import chain

from rawguard.lint.facts.python.file import python_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.model import Event

_NEXT_LINE = re.compile(rb"\n(?![ \t\r]*\n)")


def python_guard(launches: list[Event]) -> Fix | None:
    """Return a fix that puts each launch's statement under a `with`, if each has a tensor to name."""
    fixes = [_wrap(launch) for launch in launches]
    # Two launches in one statement share a guard.
    return Fix.joined(list({fix.edits[0].span: fix for fix in fixes if fix}.values())) if all(fixes) else None


def is_in_simple_statement(call: Event) -> bool:
    """Tell whether a call is made by an expression, an assignment or a `return` of its function's own."""
    *_, outermost = call, *call.holders()
    return outermost.kind in ("evaluate", "store", "return") and bool(call.function.plain_name)


def _wrap(launch: Event) -> Fix | None:
    file, (start, end) = python_file(launch.function), launch.statement
    source, code, guard = file.source, file.syntax.code, _guard_expression(launch)
    line = source.line_start(start)
    is_alone = not (code[line:start] + code[end : source.next_line_start(end)]).strip()
    if not guard or not is_alone or not is_in_simple_statement(launch) or launch.is_within("generator"):
        return None
    indent = source.indent_at(start)
    step = "\t" if "\t" in indent else "    "
    # The lexed code has no line feeds inside strings, whose text must stay as it is.
    starts = [start, *(match.end() for match in _NEXT_LINE.finditer(code, start, end))]
    return Fix(
        (Edit.insert(line, f"{indent}with {guard}:\n"), *(Edit.insert(at, step) for at in starts)), safe=False
    )


def _guard_expression(launch: Event) -> str | None:
    """Return the guard for one of the launch's tensors, in a library that the function can name."""
    given = [*launch.arguments, *(value for _, value in launch.keywords)]
    given += [item for each in given if each.kind == "list" and not each.is_named for item in each.parts]
    kept = (
        each
        for each in launch.function.parameters
        if not imports.is_deleted(python_file(launch.function), each.name)
    )
    candidates = chain((each.variable for each in given), kept)
    tensor = next((each for each in candidates if each and each.is_tensor and each.default is None), None)
    if tensor and "cupy" in launch.via and imports.name_for(launch, "cupy") and "Tensor" not in tensor.type:
        return f"{tensor.name}.device"
    torch = imports.name_for(launch, "torch")
    return f"{torch}.cuda.device_of({tensor.name})" if tensor and torch else None
