from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property

from rawguard.lint.facts.cpp.launches import launches
from rawguard.lint.finding import Finding
from rawguard.lint.overlap.checks import ASSERTIONS, is_address, parameters_of
from rawguard.lint.overlap.cpp.kernels import Kernels
from rawguard.lint.overlap.cpp.terms import TENSOR_TYPE, Terms
from rawguard.lint.rules.unchecked_output.cpp_fixes import Fixer
from rawguard.lint.rules.unchecked_output.exposure import exposure
from rawguard.lint.rules.unchecked_output.names import OUTPUT
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.text import find_words
from rawguard.lint.syntax.trees import descendants, operands
from rawguard.lint.workspace.project import Context

_SEVERAL = re.compile(r"vector|List|ArrayRef|array")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    terms, fixer = Terms(file), Fixer(file, context.config.wrappers)
    kernels, checks = (
        Kernels(file, terms),
        cache(lambda: _checks_in(file, ASSERTIONS | set(context.config.overlap_checks))),
    )
    for function in file.outline.functions:
        if (
            function.is_file_local
            or function.is_kernel
            or file.flat.find(b"Tensor", *function.parameter_list) < 0
        ):
            continue
        entry = _EntryPoint(file, terms, function, checks)
        for launch in launches(file, function.body) if any(map(OUTPUT.fullmatch, entry.tensors)) else ():
            call = kernels.launched(launch)
            if exposed := exposure(call, entry.is_tensor, entry.is_checked):
                assertion = fixer.assertion(entry.tensors)
                yield exposed.finding(
                    call,
                    f"{assertion.name}({exposed.outputs[0]}, {exposed.others[0]})",
                    assertion.name.replace("no_overlap", "no_partial_overlap"),
                    fixer.fix(function, launch.span, exposed, entry.tensors),
                )


def _checks_in(file: CppFile, known: frozenset[str]) -> frozenset[str]:
    """With the file's own macros and functions that call a known one."""
    uses = [span for span in find_words(file.code, *sorted(known)) if file.argument_list(span.end)]
    holders = (file.directives.macro_at(span.start) or file.function_at(span.start) for span in uses)
    return known | {holder.name for holder in holders if holder and holder.name}


class _EntryPoint:
    def __init__(
        self, file: CppFile, terms: Terms, function: Function, checks: Callable[[], frozenset[str]]
    ) -> None:
        self._file = file
        self._terms = terms
        self._function = function
        self._checks = checks
        self.tensors = {
            each.name: each.type
            for each in function.parameters
            if TENSOR_TYPE.search(each.type) and not _SEVERAL.search(each.type)
        }

    def is_tensor(self, name: str, argument: object) -> bool:
        return name in self.tensors

    def is_checked(self, name: str) -> bool:
        return name in self._checked

    @cached_property
    def _checked(self) -> set[str]:
        file, checked = self._file, set[str]()
        for node in descendants(file.tree(self._function), "call_expression", "binary_expression"):
            operator, callee = node.child_by_field_name("operator"), node.child_by_field_name("function")
            if (
                callee
                and re.split(r"::|\.|->", file.text(callee).partition("<")[0])[-1].strip() in self._checks()
            ):
                checked |= parameters_of(self._terms.of(node)) | set(re.findall(r"\w+", file.text(node)))
                continue
            is_compared = operator and operator.type in _COMPARISONS
            inside = node.child_by_field_name("arguments")
            if callee and inside and re.search(r"_(?:NE|EQ|L[TE]|G[TE])$", file.text(callee)):
                is_compared, node = True, inside
            addresses = [
                side
                for side in map(self._terms.of, operands(node) if is_compared else ())
                if is_address(side)
            ]
            checked.update(*map(parameters_of, addresses if len(addresses) > 1 else ()))
        return checked
