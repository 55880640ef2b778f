"""Writes the missing guard in C++, in the style of the file's other guards."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api.tables import spells
from rawguard.lint.facts.cpp.file import CppFacts, cpp_file
from rawguard.lint.facts.cpp.guards import guards_of
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.includes import takes_cpp_include, uses_pytorch, uses_stable_abi
from rawguard.lint.model import Function, Variable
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
_PLAIN = re.compile(_TENSOR)
_HOLDERS = (
    (re.compile(rf"(?:\w*::)*optional<{_TENSOR}>"), "{}"),
    (re.compile(rf"(?:\w*::)*(?:TensorList|(?:vector|ArrayRef)<{_TENSOR}>)"), "at::TensorList({})"),
    (re.compile(rf"(?:std::)?vector<(?:std::)?vector<{_TENSOR}>>"), "at::TensorList({}.at(0))"),
)
_DEVICE_OF_ONE_TENSOR = re.compile(
    r"[({] ?(?:(?:\w*::)*device_of\((\w+)\)"
    r"|(?:\([\w: ]+\) ?)?(\w+)\.(?:get_)?device(?:_index)?\(\)(?:\.index\(\)|\.device_id)?) ?[)}]"
)


def fresh_names(file: CppFile, within: Span, stem: str) -> Iterator[str]:
    """Yield names for the guards that fixes declare in a function."""
    names = (stem + str(number or "") for number in itertools.count())
    return (name for name in names if not file.words(name, within=within) and name not in file.macros)


def cpp_guard(entry: Function) -> tuple[str, Fix | None]:
    """Return the statement that an entry point should start with, and the fix that puts it there."""
    facts = cpp_file(entry)
    file, definition = facts.syntax, facts.syntax.function_at(entry.span.start)
    block = entry.body.span if entry.is_nested or definition is None else definition.body
    style, tensor = _style_for(entry, facts, block)
    name = next(fresh_names(file, Span(entry.span.start, block.end), "device_guard"))
    statement = f"{style.type} {name}{style.argument.replace('{}', tensor or 'tensor')};"
    is_device_code = definition is not None and not entry.is_nested and "__device__" in definition.prefix
    if not tensor or is_device_code or not takes_cpp_include(file) or file.directives.at(block.start):
        return statement, None
    first = skip_space(file.flat, block.start + 1)
    line_end = file.code.find(b"\n", block.start, first)
    if line_end < 0 or any(comment.start < line_end < comment.end for comment in file.comments):
        return statement, Fix((Edit.insert(block.start + 1, f" {statement}"),), False, style.headers)
    return statement, Fix(
        (Edit.insert(line_end + 1, f"{file.source.indent_at(first)}{statement}\n"),), False, style.headers
    )


def _style_for(entry: Function, facts: CppFacts, block: Span) -> tuple[_Style, str]:
    """Return how to write the guard, and the expression for its tensor if there is a fitting one."""
    file, branch_at = facts.syntax, facts.syntax.directives.branch_at
    tensors = [each for each in entry.parameters if each.is_tensor and each.name]
    tensors = [each for each in tensors if {*branch_at(each.span.end - 1)} <= {*branch_at(block.start)}]
    plain = [each for each in tensors if _PLAIN.fullmatch(_bare_type(each))]
    style = _usual_style(file, plain)
    if not plain:
        held = (
            form.format(each.name)
            for kind, form in _HOLDERS
            for each in tensors
            if kind.fullmatch(_bare_type(each))
        )
        return style, next(held, "") if style is _ATEN else ""
    said_on_gpu = _said_to_be_on_gpu(entry)
    tensor = min(plain, key=lambda each: each not in said_on_gpu)
    style = _styles_in(facts).get((_bare_type(tensor), branch_at(entry.span.start)), style)
    return style, tensor.name if style is not _ATEN or _is_atens(file, _bare_type(tensor)) else ""


def _bare_type(parameter: Variable) -> str:
    return re.sub(r"\bconst\b|[&\s]", "", parameter.type)


@lru_cache(maxsize=8)
def _is_atens(file: CppFile, kind: str) -> bool:
    """Tell PyTorch's tensor from another library's class of that name."""
    if kind == "Tensor":
        return (
            uses_pytorch(file) or re.search(rb"\b(?:namespace|using)\s+(?:at|torch)\b", file.code) is not None
        )
    return kind.removeprefix("::").startswith(("at::", "torch::"))


def _usual_style(file: CppFile, tensors: list[Variable]) -> _Style:
    if uses_stable_abi(file):
        return _STABLE
    is_tvm = any("TensorView" in each.type or "ffi::" in each.type for each in tensors) or file.source.has(
        "TVM_FFI"
    )
    return _TVM if is_tvm else _ATEN


def _said_to_be_on_gpu(entry: Function) -> set[Variable | None]:
    negated = {id(use.term) for use in entry.uses if use.parent and use.parent.name == "not"}
    checks = [
        call
        for call in entry.calls
        if call.name == "is_cuda" or spells(r"\w*CHECK_(?:CUDA|INPUT|DEVICE)\w*", call.name)
    ]
    subjects = (call.term.parts[0] for call in checks if call.term.parts and id(call.term) not in negated)
    return {
        next((each.variable for each in subject.written() if each.variable), None) for subject in subjects
    }


@lru_cache(maxsize=2)
def _styles_in(facts: CppFacts) -> dict[tuple[str, tuple[int, ...]], _Style]:
    """Return the first guard that the file makes from a tensor parameter, by that one's type and its `#if`
    branch.
    """
    file, styles = facts.syntax, dict[tuple[str, tuple[int, ...]], _Style]()
    for function in facts.holding("Guard"):
        for guard in guards_of(function, file, ()):
            call, variable = guard.event, guard.variable
            written = variable and _DEVICE_OF_ONE_TENSOR.fullmatch(
                file.text(Span(variable.span.end, call.term.end))
            )
            # Its name may rest on an alias or a `using` that only that function has.
            is_local = file.words("namespace", "using", within=Span(function.body.start, call.start))
            kind = file.text(Span(call.statement.start, call.end))
            if (
                written
                and guard.kind == "device"
                and guard.name == call.name
                and "::" in kind
                and not is_local
            ):
                name = written[1] or written[2]
                style = _Style(kind, re.sub(rf"\b{name}\b", "{}", written[0], count=1))
                for parameter in (each for each in function.parameters if each.name == name):
                    styles.setdefault((_bare_type(parameter), file.directives.branch_at(call.start)), style)
    return styles
