"""Which assertion the fix writes in C++, and where."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import C10, Wrappers
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import includes
from rawguard.lint.rules.unchecked_output.exposure import Exposure
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import skip_space
from rawguard.lint.syntax.cpp.outline import Function


class Assertion(NamedTuple):
    name: str
    include: str


_ATEN = Assertion("at::assert_no_overlap", "<ATen/MemoryOverlap.h>")
_RAWGUARD = Assertion("rawguard::assert_no_overlap", "<rawguard/overlap.h>")
_PUNCTUATION = re.compile(rb"[;{(]")
_CONTINUES = re.compile(rb"(?:else|catch)\b|[;,.)(]")
_OPENS_STATEMENTS = re.compile(rb"(?:if|else|for|while|do|try)\b(?![^{]*\]\s*\{)|\{")


class Fixer:
    """Launches must be given in order."""

    def __init__(self, file: CppFile, chosen: Wrappers | None) -> None:
        self._file = file
        self._chosen = chosen
        self._reached: dict[Span, int] = {}  # by block, the last statement that was found in it

    def assertion(self, tensors: Mapping[str, str]) -> Assertion:
        is_stable = any("stable" in kind for kind in tensors.values())
        return _ATEN if self._wants_aten and not is_stable else _RAWGUARD

    @cached_property
    def _wants_aten(self) -> bool:
        """Code that is written against PyTorch's stable interface has no `at::Tensor`."""
        is_wanted = self._chosen is C10 or (self._chosen is None and includes.uses_pytorch(self._file))
        return is_wanted and b"using torch::stable::Tensor" not in self._file.flat

    def fix(
        self, function: Function, launch: Span, exposed: Exposure, tensors: Mapping[str, str]
    ) -> Fix | None:
        file, source, assertion = self._file, self._file.source, self.assertion(tensors)
        names = exposed.outputs + exposed.others
        # Both assertions need PyTorch's interface, and the names must still mean the parameters.
        has_interface = re.compile(rb"data_ptr|accessor").search(file.flat, *function.body)
        is_visible = all(
            (declared := file.variable(name, launch)) and declared.is_parameter for name in names
        )
        if not has_interface or not is_visible:
            return None
        start = self._statement_start(function.body, launch.start)
        indent, line = source.indent_at(start), source.line_start(start)
        form = "{} "
        if line + len(indent) == start:
            while source.line_text(line - 1).startswith(f"{indent}//"):  # A comment stays with the launch.
                line = source.line_start(line - 1)
            start, form = line, indent + "{}\n"
        # One edit each, so that two launches in one statement share those that they have in common.
        edits = (Edit.insert(start, form.format(each)) for each in _assertions(assertion, exposed, tensors))
        return Fix(tuple(edits), False, (assertion.include,))

    def _statement_start(self, block: Span, offset: int) -> int:
        """Of the innermost statement there that is in no lambda, switch or macro's arguments."""
        file, flat = self._file, self._file.flat
        start = position = self._reached.get(block) or skip_space(flat, block.start + 1)
        while match := _PUNCTUATION.search(flat, position, offset):
            end = {b"(": file.parentheses, b"{": file.braces}.get(match[0], {}).get(
                match.start(), match.start()
            ) + 1
            if end > offset:
                is_block = match[0] == b"{" and _OPENS_STATEMENTS.match(flat, start, match.end())
                if is_block and not any(file.words("switch", within=Span(start, match.start()))):
                    return self._statement_start(Span(match.start(), end), offset)
                break
            position = skip_space(flat, end)
            is_tail_of_do = flat.startswith(b"do", start) and flat.startswith(b"while", position)
            if match[0] != b"(" and not _CONTINUES.match(flat, position) and not is_tail_of_do:
                start = self._reached[block] = position
        return start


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
