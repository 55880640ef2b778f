"""Puts a launch in Python under a guard."""

from __future__ import annotations

import re
from itertools import chain

from tree_sitter import Node

from rawguard.lint.facts.model import Event
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import COMPREHENSIONS, arguments_of, text
from rawguard.lint.syntax.trees import ancestors

_NEXT_LINE = re.compile(rb"\n(?![ \t\r]*\n)")


def python_guard(file: PythonFile, launches: list[Event]) -> Fix | None:
    """Return a fix that puts each launch's statement under a `with`, if each has a tensor to name."""
    # Two launches in one statement share a guard.
    fixes = [_wrap(file, launch) for launch in launches]
    return Fix.joined(list({fix.edits[0].span: fix for fix in fixes if fix}.values())) if all(fixes) else None


def _wrap(file: PythonFile, launch: Event) -> Fix | None:
    around = list(ancestors(file.root.descendant_for_byte_range(*launch.span) or file.root))
    statement = next((up for up in around if up.parent and up.parent.type == "block"), None)
    if statement is None or statement.type not in ("expression_statement", "return_statement"):
        return None
    inside = around[: around.index(statement)]
    call = next(
        (
            up
            for up in inside
            if up.type == "call" and up.start_byte <= launch.start and _is_callee(launch, up)
        ),
        None,
    )
    guard = call and _guard_expression(file, call, launch)
    source, code, (start, end) = file.source, file.text.code, statement.byte_range
    line = source.line_start(start)
    is_alone = not (code[line:start] + code[end : source.next_line_start(end)]).strip()
    if not guard or not is_alone or any(up.type in ("lambda", *COMPREHENSIONS) for up in inside):
        return None
    indent = source.indent_at(start)
    step = "\t" if "\t" in indent else "    "
    # The blanked code has no line feeds inside strings, whose text must stay as it is.
    starts = [start, *(match.end() for match in _NEXT_LINE.finditer(code, start, end))]
    return Fix(
        (Edit.insert(line, f"{indent}with {guard}:\n"), *(Edit.insert(at, step) for at in starts)), safe=False
    )


def _is_callee(launch: Event, call: Node) -> bool:
    return call.children[0].end_byte >= launch.end


def _guard_expression(file: PythonFile, call: Node, launch: Event) -> str | None:
    """Return the guard for one of the launch's tensors, in a library that the function can name."""
    parameters = [each for part in launch.function.unit for each in part.parameters]
    tensors = {each.name for each in parameters if each.is_tensor and each.default is None}
    arguments = arguments_of(call)
    given = [*arguments.positional, *arguments.keywords.values()]
    given += [each for node in given if node.type == "tuple" for each in node.named_children]
    own = (each.name for each in launch.function.parameters if each.name in tensors)
    kept = (name for name in own if not imports.is_deleted(file, name))
    tensor = next((name for name in chain(map(text, given), kept) if name in tensors), None)
    imported = {
        binding.imported: name
        for name, (binding, *_) in file.scopes.module.bindings.items()
        if binding.imported in ("torch", "cupy") and imports.reaches(file, binding, launch.start)
    }
    if tensor and "cupy" in imported and "cupy" in launch.via:
        return f"{tensor}.device"
    return f"{imported['torch']}.cuda.device_of({tensor})" if tensor and "torch" in imported else None
