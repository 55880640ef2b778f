"""Which assertion the fix writes in C++, and where."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rawguard.lint.cpp import includes
from rawguard.lint.cpp.file import CppFile
from rawguard.lint.cpp.lexing import skip_space
from rawguard.lint.cpp.outline import Function
from rawguard.lint.findings import Edit, Fix, Span
from rawguard.lint.rules.unchecked_output.exposure import Exposure
from rawguard.lint.wrappers import C10, Wrappers


class Assertion(NamedTuple):
    name: str
    include: str


_ATEN = Assertion("at::assert_no_overlap", "<ATen/MemoryOverlap.h>")
_RAWGUARD = Assertion("rawguard::assert_no_overlap", "<rawguard/overlap.h>")
_PUNCTUATION = re.compile(rb"[;{(]")
_CONTINUES = re.compile(rb"(?:else|catch)\b|[;,.)(]")
_OPENS_STATEMENTS = re.compile(rb"(?:if|else|for|while|do|try)\b(?![^{]*\]\s*\{)|\{")


def assertion_for(file: CppFile, chosen: Wrappers | None, tensors: Mapping[str, str]) -> Assertion:
    wants_aten = chosen is C10 or (chosen is None and includes.uses_pytorch(file))
    is_stable = (
        any("stable" in kind for kind in tensors.values()) or b"using torch::stable::Tensor" in file.flat
    )
    return _ATEN if wants_aten and not is_stable else _RAWGUARD


def fix(
    file: CppFile,
    function: Function,
    launch: Span,
    assertion: Assertion,
    exposed: Exposure,
    tensors: Mapping[str, str],
) -> Fix | None:
    names = exposed.outputs + exposed.others
    # Both assertions need PyTorch's interface, and the names must still mean the parameters.
    has_interface = re.compile(rb"data_ptr|accessor").search(file.flat, *function.body)
    is_visible = all((declared := file.variable(name, launch)) and declared.is_parameter for name in names)
    if not has_interface or not is_visible or not includes.takes_cpp_include(file):
        return None
    start, source = _statement_start(file, function.body, launch.start), file.source
    statements = list(_assertions(assertion, exposed, tensors))
    indent, line = source.indent_at(start), source.line_start(start)
    if line + len(indent) != start:
        edit = Edit.insert(start, "".join(f"{statement} " for statement in statements))
    else:
        while source.line_text(line - 1).startswith(f"{indent}//"):  # A comment stays with the launch.
            line = source.line_start(line - 1)
        edit = Edit.insert(line, "".join(f"{indent}{statement}\n" for statement in statements))
    return Fix((edit,), False, (assertion.include,))


def _assertions(assertion: Assertion, exposed: Exposure, tensors: Mapping[str, str]) -> Iterator[str]:
    for position, output in enumerate(exposed.outputs, 1):
        for other in exposed.outputs[position:] + exposed.others:
            # rawguard's takes an optional or a pointer as it is.
            absent = [
                name
                for name in (output, other)
                if assertion is _ATEN and re.search(r"optional|\*", tensors[name])
            ]
            call = (
                f"{assertion.name}({', '.join('*' * (name in absent) + name for name in (output, other))});"
            )
            yield f"if ({' && '.join(absent)}) {{ {call} }}" if absent else call


def _statement_start(file: CppFile, block: Span, offset: int) -> int:
    """Of the innermost whole statement around the offset that is in no lambda, switch or macro's arguments."""
    flat = file.flat
    start = position = skip_space(flat, block.start + 1)
    while match := _PUNCTUATION.search(flat, position, offset):
        end = {b"(": file.parentheses, b"{": file.braces}.get(match[0], {}).get(
            match.start(), match.start()
        ) + 1
        if end > offset:
            is_block = match[0] == b"{" and _OPENS_STATEMENTS.match(flat, start, match.end())
            if is_block and not any(file.words("switch", within=Span(start, match.start()))):
                return _statement_start(file, Span(match.start(), end), offset)
            break
        position = skip_space(flat, end)
        is_tail_of_do = flat.startswith(b"do", start) and flat.startswith(b"while", position)
        if match[0] != b"(" and not _CONTINUES.match(flat, position) and not is_tail_of_do:
            start = position
    return start
