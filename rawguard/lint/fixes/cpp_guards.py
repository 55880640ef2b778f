"""Writes the missing guard in C++: below the checks, and in the style of the file's other guards."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.cpp.file import CppFacts, cpp_file
from rawguard.lint.facts.cpp.guards import Guard, guards_of
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.cpp_tensors import asks_where, gpu_tensor, is_check, is_checked_on_gpu
from rawguard.lint.fixes.includes import is_for_pytorch, takes_cpp_include, uses_stable_abi
from rawguard.lint.fixes.statements import on_the_current_device, statement_in
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.search import Path, steps_of
from rawguard.lint.model import Event, Function, Term, Variable
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import skip_space


class _Style(NamedTuple):
    type: str
    argument: str  # with `{}` for the tensor
    headers: tuple[str, ...] = ()


# ATen's does nothing for a tensor on the host, and takes an optional one or a list.
_ATEN = _Style("const at::OptionalDeviceGuard", "(at::device_of({}))", ("<ATen/DeviceGuard.h>",))
_STABLE = _Style(
    "const torch::stable::accelerator::DeviceGuard",
    "({}.get_device_index())",
    ("<torch/csrc/stable/accelerator.h>",),
)
_TVM = _Style(
    "const tvm::ffi::CUDADeviceGuard", "({}.device().device_id)", ("<tvm/ffi/extra/cuda/device_guard.h>",)
)
_TENSOR = r"(?:\w*::)*Tensor(?:View)?"
# How ATen's guard is given each kind of parameter.
_FORMS = {
    _TENSOR: "{}",
    rf"(?:\w*::)*optional<{_TENSOR}>": "{}",
    rf"(?:\w*::)*(?:TensorList|(?:vector|ArrayRef)<{_TENSOR}>)": "at::TensorList({})",
    rf"(?:std::)?vector<(?:std::)?vector<{_TENSOR}>>": "at::TensorList({}.at(0))",
}
_GIVE_A_DEVICE = ("device_of", "device", "get_device", "get_device_index", "index", "device_id")
_OF_A_GPU_LIBRARY = r"^(?:cu|hip|nccl)"


def fresh_names(file: CppFile, within: Span, stem: str) -> Iterator[str]:
    """Yield names for the guards that fixes declare in a function."""
    names = (stem + str(number or "") for number in itertools.count())
    return (name for name in names if not file.words(name, within=within) and name not in file.macros)


def cpp_guard(entry: Function, launches: list[Path], program: Program) -> tuple[str | None, Fix | None]:
    """Return the guard that an entry point needs, if its kind of tensor has one, and the fix for it."""
    file, body = cpp_file(entry).syntax, _braces_of(entry)
    named = (each for each in entry.parameters if each.name and _form_of(each))
    tensors = [each for each in named if file.directives.is_compiled_with(each.span.end - 1, body.start)]
    usual = _usual_style(file, tensors, program)
    if usual is None:
        return None, None
    name = next(fresh_names(file, Span(entry.span.start, body.end), "device_guard"))
    tensor, steps = gpu_tensor(tensors, entry, launches), steps_of(launches)
    work = [*on_the_current_device(entry, program), *(each for each in steps if each.function is entry)]
    offset = _below_checks(entry, work) or body.start + 1
    style = _style_for(tensor, usual, entry, offset, steps) if tensor else None
    if not tensor or not style or not _takes_a_guard(entry, work):
        return _declaration(usual, name, "tensor"), None
    statement = _declaration(style, name, _form_of(tensor).format(tensor.name))
    edit = _inserted(file, offset, statement, is_first=offset == body.start + 1)
    return statement, Fix((edit,), False, style.headers)


def _declaration(style: _Style, name: str, tensor: str) -> str:
    return f"{style.type} {name}{style.argument.replace('{}', tensor)};"


def _bare_type(parameter: Variable) -> str:
    return re.sub(r"\bconst\b|[&\s]", "", parameter.type)


def _form_of(parameter: Variable) -> str:
    return next((form for kind, form in _FORMS.items() if spells(kind, _bare_type(parameter))), "")


# Where the guard goes


def _braces_of(entry: Function) -> Span:
    definition = cpp_file(entry).syntax.function_at(entry.span.start)
    return entry.body.span if entry.is_nested or definition is None else definition.body


def _takes_a_guard(entry: Function, work: list[Event]) -> bool:
    """Tell whether a function is host code, in no macro, whose braces hold its work in every build."""
    file, body = cpp_file(entry).syntax, _braces_of(entry)
    definition = None if entry.is_nested else file.function_at(entry.span.start)
    if (definition and "__device__" in definition.prefix) or file.directives.at(body.start):
        return False
    return takes_cpp_include(file) and all(
        body.holds(each.start) and file.directives.is_compiled_with(body.start, each.start) for each in work
    )


def _below_checks(entry: Function, work: list[Event]) -> int | None:
    """Return the end of the last check that has only checks and plain declarations above it."""
    file = cpp_file(entry).syntax
    if file.words("goto", within=entry.body.span):
        return None  # It may not jump over a declaration.
    first_work = min(statement_in(entry.body, event) for event in work)
    above: dict[Span, list[Event]] = {}
    for event in entry.events:
        if entry.body.start <= event.start < first_work.start:
            above.setdefault(statement_in(entry.body, event), []).append(event)
    end = None
    for statement in sorted(above):
        calls = [event for event in above[statement] if event.kind == "call" and not event.receiver]
        last = statement.end - 1
        if not _only_checks(statement, calls, entry):
            if calls:
                break
        elif file.code[last] in b";}" and all(
            file.directives.is_compiled_with(last, each.start) for each in work
        ):
            end = statement.end
    return end


def _only_checks(statement: Span, calls: list[Event], entry: Function) -> bool:
    """Tell whether a statement only checks, or else leaves the function, as a path for the CPU does."""
    arms = [block for block in entry.blocks if block.kind == "arm" and block.statement == statement]
    if any(holds(_OF_A_GPU_LIBRARY, call.name) for call in calls):
        return False
    if arms and all(arm.leaves for arm in arms):
        return True
    outermost = [call for call in calls if call.is_statement or not any(map(is_check, call.holders()))]
    return bool(outermost) and all(is_check(call) and call.is_statement for call in outermost)


def _inserted(file: CppFile, offset: int, statement: str, *, is_first: bool) -> Edit:
    """Put a statement after an offset: on a line of its own, if nothing but a comment follows on that one."""
    following = skip_space(file.flat, offset)
    line_end = file.code.find(b"\n", offset, following)
    if line_end < 0 or any(comment.start < line_end < comment.end for comment in file.comments):
        return Edit.insert(offset, f" {statement}")
    is_in_branch = not is_first and file.directives.branch_at(offset) != file.directives.branch_at(following)
    indent = file.source.indent_at(offset if is_in_branch else following)
    return Edit.insert(line_end + 1, f"{indent}{statement}\n")


# How it is written


def _usual_style(file: CppFile, tensors: list[Variable], program: Program) -> _Style | None:
    """Return the guard of the library whose tensors these are. Another's class may have the same name."""
    if not tensors:
        return None
    if uses_stable_abi(file):
        return _STABLE
    if file.source.has("TVM_FFI") or any(holds("TensorView|ffi::", each.type) for each in tensors):
        return _TVM
    if all(holds(r"\b(?:at|torch)::Tensor", each.type) for each in tensors):
        return _ATEN
    is_qualified = any(holds(r"(?<!\bat)(?<!\btorch)::Tensor", each.type) for each in tensors)
    return _ATEN if not is_qualified and is_for_pytorch(file, program) else None


def _style_for(
    tensor: Variable, usual: _Style, entry: Function, offset: int, steps: list[Event]
) -> _Style | None:
    """Return how to write a guard at an offset. Only ATen's is right for a tensor that may be on the host."""
    facts = cpp_file(entry)
    above = {event for event in entry.events if event.start < offset}
    below = [call for each in {step.function for step in steps} for call in each.calls if call not in above]
    if ".at(" in _form_of(tensor) and any(_counts(call, tensor) for call in below):
        return None  # The guard would throw for an empty list, which the code below may let pass.
    is_checked = is_checked_on_gpu(tensor, above)
    may_be_on_host = not is_checked and any(map(asks_where, (*above, *below)))
    if may_be_on_host or not spells(_TENSOR, _bare_type(tensor)):
        return usual if usual is _ATEN else None
    if not is_checked and any(step.function.file is not facts for step in steps):
        return usual  # A registry in another file may choose between the GPU and the host.
    return _styles_in(facts).get(_Kind.of(tensor, entry), usual)


def _counts(call: Event, tensors: Variable) -> bool:
    return call.name in ("empty", "size") and call.receiver is not None and call.receiver.variable is tensors


class _Kind(NamedTuple):
    """A guard's style can be copied between parameters of one type, in one branch of the `#if`s."""

    type: str
    branch: tuple[int, ...]

    @staticmethod
    def of(tensor: Variable, function: Function) -> _Kind:
        return _Kind(_bare_type(tensor), cpp_file(function).syntax.directives.branch_at(function.span.start))


@lru_cache(maxsize=2)
def _styles_in(facts: CppFacts) -> dict[_Kind, _Style]:
    """Return how the file writes its first guard on each kind of tensor parameter."""
    styles: dict[_Kind, _Style] = {}
    for function in facts.holding("Guard"):
        for guard in guards_of(function, facts.syntax, ()):
            tensor = _tensor_of(guard)
            if tensor and tensor.parameter and (style := _style_of(guard, tensor)):
                styles.setdefault(_Kind.of(tensor.parameter, function), style)
    return styles


def _tensor_of(guard: Guard) -> Term | None:
    """Return the tensor of a device guard that is given just its device."""
    call = guard.event
    if guard.kind != "device" or guard.name != call.name or len(call.arguments) != 1:
        return None
    *steps, tensor = call.arguments[0].written()
    return tensor if steps and all(step.name in _GIVE_A_DEVICE for step in steps) else None


def _style_of(guard: Guard, tensor: Term) -> _Style | None:
    call, function, file = guard.event, guard.event.function, cpp_file(guard.event.function).syntax
    kind = file.text(Span(call.statement.start, call.end))
    # Its name may rest on an alias, a `using` or an `#if` that only that function has.
    has_aliases = file.words("namespace", "using", within=Span(function.body.start, call.start))
    is_always_compiled = file.directives.is_compiled_with(call.start, function.span.start)
    if not guard.variable or "::" not in kind or has_aliases or not is_always_compiled:
        return None
    before, after = Span(guard.variable.span.end, tensor.start), Span(tensor.end, call.term.end)
    return _Style(kind, file.text(before) + "{}" + file.text(after))
