from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.finding import Finding
from rawguard.lint.overlap.chains import root
from rawguard.lint.overlap.checks import ASSERTIONS
from rawguard.lint.overlap.cpp.terms import Terms
from rawguard.lint.overlap.pointers import owners_of
from rawguard.lint.overlap.terms import TENSOR, Term
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.workspace.project import Context

_MESSAGE = (
    "the overlap check is turned off and nothing takes its place: an output that overlaps itself or an input "
    "gives wrong numbers and no error"
)
_HELP = (
    "Leave it on, call `at::assert_no_overlap` on the output, "
    "or say in a comment here why overlap does no harm."
)
# An argument's name, or a directive to a linter.
_NO_REASON = re.compile(
    rb"/\*\s*(?:\w+\s*=|\w+_\w+)\s*\*/|/[/*]\s*(?:rawguard:|NOLINT|clang-format|(?:\*/)?$)"
)
_ADD_OUTPUT = ("add_output", "add_owned_output", "add_borrowed_output")
_ALLOCATES = re.compile(r"(?i)empty|zeros|ones|full|clone|alloc|create|^make|^new|^Tensor$")
_MAY_KEEP_MEMORY = ("to", "get", "at", "front", "back", "output", "tensor", "type_as", "maybe_get_output")


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    checks = sorted(ASSERTIONS | set(context.config.overlap_checks))
    checked = {file.function_at(word.start) for word in file.words(*checks) if file.argument_list(word.end)}
    terms, explained = Terms(file), _lines_with_reasons(file)
    for span in file.words("set_check_mem_overlap"):
        inside, function = file.argument_list(span.end), file.function_at(span.start)
        if not inside or not function or file.text(inside) not in ("false", "0"):
            continue
        lines = range(file.source.line_of(span.start) - 1, file.source.line_of(inside.end) + 1)
        if (
            explained.isdisjoint(lines)
            and function not in checked
            and not _has_own_outputs(file, terms, function, span)
        ):
            yield Finding("overlap-check-disabled", span, _MESSAGE, _HELP)


def _lines_with_reasons(file: CppFile) -> set[int]:
    source = file.source
    reasons = (comment for comment in file.comments() if not _NO_REASON.match(source.data, *comment))
    return {source.line_of(offset) for comment in reasons for offset in (comment.start, comment.end - 1)}


def _has_own_outputs(file: CppFile, terms: Terms, function: Function, call: Span) -> bool:
    """Those of the same statement, or else, for a config that is built in steps, of the whole function."""
    start = max(file.flat.rfind(b";", function.body.start, call.start), function.body.start)
    statement = Span(start, file.flat.find(b";", call.end) % (len(file.flat) + 1))
    adders = list(file.words(*_ADD_OUTPUT, within=statement)) or list(
        file.words(*_ADD_OUTPUT, within=function.body)
    )
    outputs = [output for adder in adders for output in file.arguments(adder.end) or ()]
    if not outputs:  # An iterator that is built with none only reads.
        return any(file.words("build", within=function.body))
    return all(_is_allocated(terms.at(output)) for output in outputs)


def _is_allocated(term: Term) -> bool:
    base = root(term)
    if owners_of(term):
        return False
    if base.kind == "choice":
        return all(map(_is_allocated, base.parts))
    if base.is_array_call and base.parts and (base.name.endswith("_") or base.name in _MAY_KEEP_MEMORY):
        return _is_allocated(base.parts[0])
    if base.kind == "function":
        return _ALLOCATES.search(base.name) is not None
    # A local tensor that is left undefined is allocated by the iterator.
    return (
        base.is_array_call or base.kind == "operation" or (base.kind == "variable" and TENSOR in base.traits)
    )
