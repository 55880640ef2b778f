"""The entry points of a PyTorch extension: functions that take a tensor and are bound to Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp import guards
from rawguard.lint.rules.unguarded_launch.bodies import Body, Call
from rawguard.lint.rules.unguarded_launch.resolution import Resolver
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Parameter, parse_parameters
from rawguard.lint.workspace.project import Project

_BINDS = re.compile(rb"\.\s*(?:def|def_static|impl)\s*\((?=\s*(?:\\\s*)?(?:\"|#|[A-Z_]{4,}))")
# `f`, `&ns::f<T>`, and either inside wrappers such as TORCH_FN(...) or a cast.
_BOUND = re.compile(rb"(?:[\w:]+\s*(?:<[^;{}]*>\s*)?\(\s*)*&?\s*((?:\w*::)*)(\w+)\s*(?:<[^;{}]*>)?[\s)]*")
_OTHER_BACKENDS = re.compile(r"\b(?:k|DispatchKey::)?(?:CPU|Meta|XPU|MPS|PrivateUse1)\b")


class Binding(NamedTuple):
    file: CppFile
    span: Span
    entry: Body


def is_tensor(parameter: Parameter) -> bool:
    return re.search(r"\bTensor(List)?\b", parameter.type) is not None


def bindings(project: Project, resolver: Resolver) -> Iterator[Binding]:
    for source in project.cpp_sources.values():
        data = source.data
        may_bind = (b".def" in data or b".impl" in data) and _BINDS.search(data)
        if may_bind and (file := resolver.file_of(source)):
            for match in _BINDS.finditer(file.code):
                own = project.settings.config_for(source.path).guards
                for binding in _bound_by(file, match.end() - 1, resolver, own):
                    if any(map(is_tensor, binding.entry.parameters)):
                        yield binding


def _bound_by(file: CppFile, opening: int, resolver: Resolver, own: tuple[str, ...]) -> Iterator[Binding]:
    macro, function = file.directives.macro_at(opening), file.function_at(opening)
    arguments = file.arguments(opening) or []
    is_live = macro is not None or opening in file.parentheses
    if not is_live or (function and _OTHER_BACKENDS.search(file.text(function.parameter_list))):
        return
    options = [argument for argument in arguments[1:] if not file.text(argument).startswith("[")]
    for option in options:
        # As in `torch::kCPU`, or `py::call_guard<DeviceGuard>()`.
        if _OTHER_BACKENDS.search(file.text(option)) or any(
            guards.guards_in(file, option, own, in_macro=True)
        ):
            return
    binder = Body(
        file, "", Span(opening, opening), Span(opening, opening), function, is_macro=macro is not None
    )
    for argument in arguments[1:]:
        if argument not in options:
            yield from _lambda(file, argument)
        elif bound := _BOUND.fullmatch(file.code, *argument):
            name, qualifiers = Span(*bound.span(2)), tuple(re.findall(r"\w+", bound[1].decode()))
            entries = resolver.callees(binder, Call(name, file.text(name), qualifiers))
            yield from (Binding(file, name, entry) for entry in entries)


def _lambda(file: CppFile, argument: Span) -> Iterator[Binding]:
    captures = Span(argument.start, file.code.find(b"]", *argument) + 1)
    parameters = file.argument_list(captures.end) if captures.end else None
    if parameters and lexing.skip_space(file.flat, argument.start) == argument.start:
        body = Span(parameters.end, argument.end)
        yield Binding(
            file, captures, Body(file, "", captures, body, None, parse_parameters(file.flat, parameters))
        )
