"""TensorIterator's overlap check is turned off, and nothing makes up for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from rawguard.lint.api.tables import holds
from rawguard.lint.api.views import ASSERTIONS
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.finding import Finding, at
from rawguard.lint.graph.program import Program
from rawguard.lint.model import TENSOR, Event, Function, Term
from rawguard.lint.overlap.chains import root
from rawguard.lint.overlap.pointers import owners_of
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.syntax.cpp.file import CppFile

PAGE = """
`set_check_mem_overlap(false)` on a `TensorIteratorConfig`, with nothing to make up for it. Any of these
does: an overlap assertion in the function, a comment on the line or the one above, or outputs that the
function allocated. An argument's name, as in `/*check_mem_overlap=*/false`, is no such comment. C++ in a
string that goes to `load_inline` counts too.

## Why it is bad

That check is all that stops an operator from writing into an expanded tensor, or into one that overlaps
its input. Without it the caller gets wrong numbers and no error.

## Example

```cpp
at::TensorIterator unary(at::Tensor& result, const at::Tensor& self) {
  return at::TensorIteratorConfig().set_check_mem_overlap(false).add_output(result).add_input(self).build();
}
```

## Use instead

```cpp
at::TensorIterator unary(at::Tensor& result, const at::Tensor& self) {
  return at::TensorIteratorConfig().add_output(result).add_input(self).build();
}

at::TensorIterator fill(at::Tensor& result) {
  // Every element gets the same value, so overlap does no harm.
  return at::TensorIteratorConfig().set_check_mem_overlap(false).add_output(result).build();
}
```
"""

_MESSAGE = (
    "the overlap check is turned off and nothing takes its place: an output that overlaps itself or an input "
    "gives wrong numbers and no error"
)
_HELP = (
    "Leave it on, call `at::assert_no_overlap` on the output, "
    "or say in a comment here why overlap does no harm."
)
# An argument's name is no reason, and nor is a directive to a linter.
_NO_REASON = re.compile(
    rb"/\*\s*(?:\w+\s*=|\w+_\w+)\s*\*/|/[/*]\s*(?:rawguard:|NOLINT|clang-format|(?:\*/)?$)"
)
_ADD_OUTPUT = ("add_output", "add_owned_output", "add_borrowed_output")
_ALLOCATES = r"(?i)empty|zeros|ones|full|clone|alloc|create|^make|^new|^Tensor$"
_MAY_KEEP_MEMORY = ("to", "get", "at", "front", "back", "output", "tensor", "type_as", "maybe_get_output")


def check(function: Function, program: Program) -> Iterator[Finding]:
    checks = ASSERTIONS.union(program.config(function.path).overlap_checks)
    for call in function.having(Role.UNCHECKS):
        value, source = call.argument(0), function.file.source
        if (
            value is None
            or value.is_named
            or not (value.name == "False" or (value.kind, value.number) == ("number", 0))
        ):
            continue
        calls = [other for each in function.outermost.family for other in each.calls]
        lines = range(source.line_of(call.start) - 1, source.line_of(call.term.end) + 1)
        is_explained = not _lines_with_reasons(cpp_file(function).syntax).isdisjoint(lines)
        if (
            not is_explained
            and not any(other.name in checks for other in calls)
            and not _has_own_outputs(call, calls)
        ):
            yield Finding(at(call), _MESSAGE, _HELP)


@lru_cache(maxsize=1)
def _lines_with_reasons(file: CppFile) -> set[int]:
    source = file.source
    reasons = (comment for comment in file.comments if not _NO_REASON.match(source.data, *comment))
    return {source.line_of(offset) for comment in reasons for offset in (comment.start, comment.end - 1)}


def _has_own_outputs(switch: Event, calls: list[Event]) -> bool:
    """Look at those of the same statement, or else, for a config that is built in steps, of the whole
    function.
    """
    adders = [call for call in calls if call.name in _ADD_OUTPUT]
    adders = [call for call in adders if call.statement == switch.statement] or adders
    if not adders:  # An iterator that is built with none only reads.
        return any(call.name == "build" for call in calls)
    return all(_is_allocated(output) for call in adders for output in call.arguments)


def _is_allocated(term: Term) -> bool:
    base = root(term)
    if owners_of(term):
        return False
    if base.kind == "choice":
        return all(map(_is_allocated, base.parts))
    if base.is_array_call and base.parts and (base.name.endswith("_") or base.name in _MAY_KEEP_MEMORY):
        return _is_allocated(base.parts[0])
    if base.kind == "function":
        return holds(_ALLOCATES, base.name)
    # A local tensor that is left undefined is allocated by the iterator.
    return (
        base.is_array_call or base.kind == "operation" or (base.kind == "variable" and TENSOR in base.traits)
    )


RULE = Rule(
    "overlap-check-disabled",
    "overlap",
    "warning",
    "TensorIterator's overlap check turned off, with neither a check nor a reason",
    PAGE,
    needs=[[Role.UNCHECKS]],
    check=check,
)
