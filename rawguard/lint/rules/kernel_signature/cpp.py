from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.launches import LAUNCHERS
from rawguard.lint.finding import Finding, Label
from rawguard.lint.rules.kernel_signature import mismatches
from rawguard.lint.rules.kernel_signature.c_types import CType, TypeReader, has_fixed_parameters
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import skip_space, split_commas
from rawguard.lint.syntax.cpp.outline import Function, Parameter
from rawguard.lint.syntax.cpp.syntax import Variable
from rawguard.lint.syntax.trees import span_of
from rawguard.lint.workspace.project import Context

_LAUNCHERS = [name for name, launcher in LAUNCHERS.items() if launcher.takes_array]
_CAST = re.compile(r"\((?:const)?void(?:const)?\*+\)|(?:reinterpret|static|const)_cast<[\w:*]+>")
_KERNEL = re.compile(r"&?(?:\w*::)*(\w+)(?:<.*>)?")
_ARRAY = re.compile(r"(\w+)(?:\.data)?|&(\w+)\[0\]")
_NULLS = ("nullptr", "NULL", "0")
_HELP = (
    "Copy each argument into a variable of the parameter's type, or launch with `<<<...>>>`, which converts."
)


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    launches = _Launches(file)
    for span in file.words(*_LAUNCHERS):
        if finding := launches.check(span):
            yield finding


class _Launches:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._mentions: dict[Function, Counter[bytes]] = {}

    @cached_property
    def _types(self) -> TypeReader:
        return TypeReader([self._file])

    def check(self, span: Span) -> Finding | None:
        if (parts := self._parts(span)) is None:
            return None
        kernel, array = self._kernel(parts[0]), self._variable(_ARRAY, parts[1])
        if not kernel or not array or not array.value or array.value.type != "initializer_list":
            return None
        inside = Span(array.value.start_byte + 1, array.value.end_byte - 1)
        if b"#" in self._file.code[slice(*inside)] or not (launches := self._launches_alone_use(array)):
            return None
        items, parameters = split_commas(self._file.flat, inside), kernel.parameters
        while len(items) > len(parameters) and self._file.text(items[-1]) in _NULLS:
            items.pop()
        if any(re.search(r"\.\.\.|^[A-Z_\d]+(\(.*\))?$", self._file.text(item)) for item in items):
            return None  # a pack or a macro may stand for several
        # One array may serve several kernels, each of which takes what it needs.
        if len(items) < len(parameters) or (len(items) > len(parameters) and launches == 1):
            message = mismatches.count_message(kernel.name, len(items), len(parameters))
            labels = [Label(kernel.name_span, "defined here"), Label(array.span, "the arguments")]
            advice = "List the address of one argument for each parameter."
            return Finding("kernel-signature", span, message, advice, labels=tuple(labels))
        faults, labels = [], []
        for item, parameter in zip(items, parameters, strict=False):
            if given := self._problem(item, parameter):
                faults.append(f"{given} for `{self._file.text(parameter.span)}`")
                labels += [Label(item, given), Label(parameter.span, "declared here")]
        message = f"`{kernel.name}` is given {', and '.join(faults)}; the launch converts nothing"
        return Finding("kernel-signature", span, message, _HELP, labels=tuple(labels)) if faults else None

    def _parts(self, launcher: Span) -> tuple[Span, Span] | None:
        kernel, array, _ = LAUNCHERS[self._file.text(launcher)]
        arguments = self._file.arguments(launcher.end) or []
        return (arguments[kernel], arguments[array]) if len(arguments) > array else None

    def _bare(self, span: Span) -> str:
        """Without casts and parentheses."""
        code = _CAST.sub("", self._file.text(span).replace(" ", ""))
        return "" if re.search(r"\w\((?!\))", code) else re.sub(r"[()]", "", code)

    def _variable(self, pattern: re.Pattern[str], span: Span) -> Variable | None:
        """The local variable or parameter that is named there, if it is declared in every build."""
        match = pattern.fullmatch(self._bare(span))
        variable = match and self._file.variable(match[match.lastindex or 0], span)
        if not variable:
            return None
        branch = self._file.directives.branch_at(variable.span.start)
        return variable if self._file.directives.branch_at(span.start)[: len(branch)] == branch else None

    def _kernel(self, span: Span, *, may_follow: bool = True) -> Function | None:
        match = _KERNEL.fullmatch(self._bare(span))
        if match and (pointer := self._file.variable(match[1], span)):
            is_constant = may_follow and self._variable(_KERNEL, span) and self._launches_alone_use(pointer)
            value = pointer.value if is_constant and not pointer.is_parameter else None
            return value and self._kernel(span_of(value), may_follow=False)
        found = self._file.functions_named(match[1]) if match else []
        is_known = len(found) == 1 and found[0].is_kernel and has_fixed_parameters(self._file, found[0])
        return found[0] if is_known else None

    def _launches_alone_use(self, variable: Variable) -> int:
        """How many launches use it, or 0 if anything else does, which might write to it."""
        function = self._file.function_at(variable.span.start)
        if function is None:
            return 0
        if function not in self._mentions:
            self._mentions[function] = self._count_mentions(function)
        mentions, name = self._mentions[function], variable.name.encode()
        return 0 if mentions[name] else mentions[b"launch " + name]

    def _count_mentions(self, function: Function) -> Counter[bytes]:
        """By name, leaving out declarations. Those in launches are counted apart."""
        code = self._file.code
        mentions: Counter[bytes] = Counter()
        for word in re.compile(rb"(\*\s*(?:const\s+)?|auto\s+|>\s*)?\b(\w+)").finditer(code, *function.body):
            lead = code[max(word.start() - 6, 0) : word.start()].rstrip()
            mentions[word[2]] += not (word[1] and (word[1][:1] != b"*" or lead.endswith((b"void", b"auto"))))
        for launcher in self._file.words(*_LAUNCHERS, within=function.body):
            for part in self._parts(launcher) or ():
                for name in re.findall(rb"\w+", code[slice(*part)]):
                    mentions[name] = max(mentions[name] - 1, 0)
                    mentions[b"launch " + name] += 1
        return mentions

    def _problem(self, item: Span, parameter: Parameter) -> str | None:
        variable = self._variable(re.compile(r"&?(\w+)"), item)
        if variable is None:
            return None
        after = skip_space(self._file.flat, variable.span.end)
        if not variable.is_parameter and self._file.flat[after : after + 1] == b"[":
            return None  # an array, whose address is that of its elements
        sent, declared = self._types.read(variable.type), self._types.parameter(parameter.type)
        if self._bare(item).startswith("&"):
            return f"`{variable.type} {variable.name}`" if _differs(sent, declared) else None
        lacks_ampersand = (
            sent == declared and sent.pointers == 1 and sent.dtype not in (None, "int8", "uint8")
        )
        return f"`{variable.name}` in place of `&{variable.name}`" if lacks_ampersand else None


def _differs(sent: CType, declared: CType) -> bool:
    if bool(sent.pointers) != bool(declared.pointers):
        number = declared.dtype if sent.pointers else sent.dtype
        return number is not None and not mismatches.is_address(number)
    if sent.dtype is None or declared.dtype is None or max(sent.pointers, declared.pointers) > 1:
        return False
    if sent.pointers:
        return sent.dtype not in ("int8", "uint8") and mismatches.elements_differ(sent.dtype, declared.dtype)
    return mismatches.value_differs(sent.dtype, declared.dtype)
