"""Writes the missing guard in C++, in the style of the file's other guards."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp import guards
from rawguard.lint.facts.model import Function, Parameter
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.includes import takes_cpp_include, uses_pytorch, uses_stable_abi
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.body import Body
from rawguard.lint.syntax.cpp.file import CppFile


class _Style(NamedTuple):
    type: str
    argument: str  # with `{}` for the tensor
    headers: tuple[str, ...] = ()


class Guard(NamedTuple):
    statement: str
    fix: Fix | None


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


def cpp_guard(file: CppFile, entry: Function) -> Guard:
    block = _block_of(file, entry)
    tensors = [each for each in entry.parameters if each.is_tensor and each.name]
    tensors = [each for each in tensors if not block or _is_in_every_build(file, each.name, entry, block)]
    plain = [each for each in tensors if _PLAIN.fullmatch(_bare_type(each))]
    style = _usual_style(file, plain)
    if plain:
        tensor = min(plain, key=lambda each: not _is_said_to_be_on_gpu(file, block, each.name))
        here = file.directives.branch_at(entry.start)
        own = (
            each
            for each, kind, at in _styles_in(file)
            if kind == _bare_type(tensor) and file.directives.branch_at(at) == here
        )
        style = next(own, style)
        argument = tensor.name if style is not _ATEN or _is_atens(file, _bare_type(tensor)) else ""
    else:
        held = (
            form.format(each.name)
            for kind, form in _HOLDERS
            for each in tensors
            if kind.fullmatch(_bare_type(each))
        )
        argument = next(held, "") if style is _ATEN else ""
    name = next(
        guards.fresh_names(file, Span(entry.start, block.end) if block else entry.span, "device_guard")
    )
    statement = f"{style.type} {name}{style.argument.replace('{}', argument or 'tensor')};"
    if not (block and argument and takes_cpp_include(file)) or any(
        file.words("__device__", within=_head(file, entry))
    ):
        return Guard(statement, None)
    first = lexing.skip_space(file.flat, block.start + 1)
    line_end = file.code.find(b"\n", block.start, first)
    is_in_comment = any(comment.start < line_end < comment.end for comment in file.comments())
    if line_end < 0 or is_in_comment:
        return Guard(statement, Fix((Edit.insert(block.start + 1, f" {statement}"),), False, style.headers))
    line = f"{file.source.indent_at(first)}{statement}\n"
    return Guard(statement, Fix((Edit.insert(line_end + 1, line),), False, style.headers))


def _bare_type(parameter: Parameter) -> str:
    return re.sub(r"\bconst\b|[&\s]", "", parameter.type)


def _is_in_every_build(file: CppFile, parameter: str, entry: Function, block: Span) -> bool:
    branch_at, head = file.directives.branch_at, Span(entry.start, block.start)
    return any(
        {*branch_at(word.start)} <= {*branch_at(block.start)} for word in file.words(parameter, within=head)
    )


def _is_atens(file: CppFile, kind: str) -> bool:
    """Tell PyTorch's tensor from another library's class of that name."""
    if kind == "Tensor":
        return (
            uses_pytorch(file) or re.search(rb"\b(?:namespace|using)\s+(?:at|torch)\b", file.code) is not None
        )
    return kind.removeprefix("::").startswith(("at::", "torch::"))


def _head(file: CppFile, entry: Function) -> Span:
    function = file.function_at(entry.start)
    return Span(function.span.start if function and not entry.is_nested else entry.start, entry.start)


def _block_of(file: CppFile, entry: Function) -> Span | None:
    if not entry.is_nested:
        function = file.function_at(entry.start)
        return function.body if function else None
    lambdas = Body(file, Span(entry.start, min(entry.start + 2000, len(file.flat)))).lambdas
    return lambdas[0].body if lambdas and lambdas[0].span.start == entry.start else None


def _usual_style(file: CppFile, tensors: list[Parameter]) -> _Style:
    if uses_stable_abi(file):
        return _STABLE
    is_tvm = (
        any("TensorView" in each.type or "ffi::" in each.type for each in tensors) or b"TVM_FFI" in file.code
    )
    return _TVM if is_tvm else _ATEN


def _is_said_to_be_on_gpu(file: CppFile, block: Span | None, name: str) -> bool:
    check = rf"(?<![\w.!]){name}(?:\.\w+\(\))?\.is_cuda|CHECK_(?:CUDA|INPUT|DEVICE)\w*\s*\(\s*{name}\b"
    return block is not None and re.compile(check.encode()).search(file.flat, *block) is not None


@lru_cache(maxsize=2)
def _styles_in(file: CppFile) -> list[tuple[_Style, str, int]]:
    """Return each guard that is made from a tensor parameter, with that one's type and its place."""
    found = []
    for guard in guards.guards_in(file, Span(0, len(file.flat)), ()):
        function = file.function_at(guard.span.start)
        given = guard.variable and guards.initialiser_after(file, guard.variable.end)
        written = given and _DEVICE_OF_ONE_TENSOR.fullmatch(file.text(given))
        # Its name may rest on an alias or a `using` that only that function has.
        is_local = function and any(
            file.words("namespace", "using", within=Span(function.body.start, guard.span.start))
        )
        if function and written and guard.kind == "device" and not is_local:
            start = lexing.qualified_start(file.flat, guard.span.start)
            is_const = lexing.word_ending_at(file.flat, lexing.skip_space_back(file.flat, start)) == b"const"
            name = written[1] or written[2]
            style = _Style(
                "const " * is_const + file.text(Span(start, guard.span.end)),
                re.sub(rf"\b{name}\b", "{}", written[0], count=1),
            )
            kinds = (
                _bare_type(Parameter(name, each.type)) for each in function.parameters if each.name == name
            )
            found += [(style, kind, guard.span.start) for kind in kinds if "::" in style.type]
    return found
