"""What a C++ function reads and writes through its pointer parameters, and the calls that reach it."""

from __future__ import annotations

import re
from functools import partial

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.launches import Launch
from rawguard.lint.overlap.cpp.terms import Terms
from rawguard.lint.overlap.kernels import (
    Access,
    Argument,
    Kernel,
    KernelCall,
    base_parameter,
    is_flag,
    limit_in,
)
from rawguard.lint.overlap.terms import Term, compound, operation
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import split_commas
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.trees import ancestors, descendants, operands

_POINTER = re.compile(r"\*|Accessor")
_CONSTANT = re.compile(r"\bconst\b[^*]*\*")
_RESTRICT = re.compile(r"(?i)restrict")
_BARRIER = re.compile(r"__sync|\bsync\(|__shfl|[rR]educe|BlockLoad|BlockScan")
_THREAD = re.compile(r"Idx|\b(?!for|if|while|sizeof)\w+ ?\(")  # a call or a macro may hide the index
_LOADS = re.compile(r"__ld(?:g|c[agsv]|lu)|\w*_LDG")
_AROUND_A_TARGET = ("parenthesized_expression", "field_expression")


class Kernels:
    def __init__(self, file: CppFile, terms: Terms | None = None) -> None:
        self._file = file
        self._terms = terms or Terms(file)
        self._read: dict[Function, Kernel] = {}

    def launched(self, launch: Launch) -> KernelCall:
        arguments = launch.arguments if launch.arguments is not None else self._packed(launch)
        return self.called(launch.span, launch.kernel, arguments, is_launch=True)

    def called(self, span: Span, name: str, arguments: list[Span], *, is_launch: bool) -> KernelCall:
        file = self._file
        fitting = [
            function
            for function in file.functions_named(name)
            if function.is_kernel == is_launch
            and sum(not each.has_default for each in function.parameters)
            <= len(arguments)
            <= len(function.parameters)
        ]
        read = partial(self.of, fitting[0]) if len(fitting) == 1 else None
        names = [each.name for each in fitting[0].parameters] if read else [""] * len(arguments)
        bound = [
            Argument(n, self._terms.at(at), file.text(at)) for n, at in zip(names, arguments, strict=False)
        ]
        return KernelCall(span, name or file.text(span), read, bound)

    def _packed(self, launch: Launch) -> list[Span]:
        """The variables in the `void* args[] = {&a, &b}` that `cudaLaunchKernel` is given."""
        file = self._file
        given = file.arguments(launch.span.end) or []
        at = given[2 if launch.launcher.endswith("ExC") else 3 :][:1]
        declared = at and file.variable(file.text(at[0]).rpartition(")")[2].strip(), at[0])
        if not declared or declared.value is None or declared.value.type != "initializer_list":
            return []
        items = split_commas(file.flat, Span(declared.value.start_byte + 1, declared.value.end_byte - 1))
        names = [re.compile(rb"&\s*(\w+)").search(file.flat, *item) for item in items]
        return [Span(*name.span(1)) if name else item for name, item in zip(names, items, strict=True)]

    def of(self, function: Function) -> Kernel:
        if function not in self._read:
            self._read[function] = self._summarise(function)
        return self._read[function]

    def _summarise(self, function: Function) -> Kernel:
        file, parameters = self._file, function.parameters
        body = file.text(function.body)
        pointers = {each.name for each in parameters if _POINTER.search(each.type)}
        kernel = Kernel(
            constant=frozenset(each.name for each in parameters if _CONSTANT.search(each.type)),
            restricted=frozenset(each.name for each in parameters if _RESTRICT.search(each.type)),
            is_serial=_THREAD.search(body) is None,
            has_barrier=_BARRIER.search(body) is not None,
            limit=limit_in(body, {each.name for each in parameters} - pointers),
        )
        kinds = ("subscript_expression", "pointer_expression", "field_expression", "call_expression")
        for node in descendants(file.tree(function), *kinds):
            if node.type == "call_expression":
                self._note_call(kernel, node, pointers)
            else:
                self._note_access(kernel, node, pointers)
        unseen = pointers - kernel.reads.keys() - kernel.writes.keys()
        kernel.escaping.update(
            name for name in unseen if name and any(file.words(name, within=function.body))
        )
        return kernel

    def _note_call(self, kernel: Kernel, call: Node, pointers: set[str]) -> None:
        name = self._file.text(call.child_by_field_name("function") or call)
        inside = call.child_by_field_name("arguments")
        for argument in operands(inside) if inside and "_cast" not in name else ():
            pointer = self._terms.of(argument)
            if _LOADS.fullmatch(name):
                kernel.record(
                    pointer, Access(pointer, self._is_sure(call), _unit(pointer)), pointers, "reads"
                )
            elif parameter := base_parameter(pointer, pointers):
                kernel.escaping.add(parameter)

    def _note_access(self, kernel: Kernel, node: Node, pointers: set[str]) -> None:
        operator = node.child_by_field_name("operator")
        if (operator and operator.type in ("&", ".")) or _is_subscripted(node):
            return
        indices: list[Term] = []
        inner = node
        while inner.type == "subscript_expression" and (array := inner.child_by_field_name("argument")):
            indices[:0] = map(self._terms.of, operands(inner.child_by_field_name("indices") or inner))
            inner = array
        pointer = self._terms.of(inner if indices else node.child_by_field_name("argument"))
        offset = indices[0] if len(indices) == 1 else compound("list", "", indices)
        address = operation("+", pointer, offset) if indices else pointer
        kernel.record(pointer, Access(address, self._is_sure(node), _unit(pointer)), pointers, *_uses(node))

    def _is_sure(self, node: Node) -> bool:
        conditions = (
            up.child_by_field_name("condition")
            for up in ancestors(node)
            if up.type in ("if_statement", "conditional_expression", "switch_statement")
        )
        return not any(
            condition and node.start_byte >= condition.end_byte and is_flag(self._file.text(condition))
            for condition in conditions
        )


def _is_subscripted(node: Node) -> bool:
    parent = node.parent
    is_inner = node.type == "subscript_expression" and parent is not None and parent.type == node.type
    return is_inner and parent is not None and parent.child_by_field_name("argument") == node


def _uses(element: Node) -> tuple[str, ...]:
    while element.parent and element.parent.type in _AROUND_A_TARGET:
        element = element.parent
    parent = element.parent
    operator = parent and parent.child_by_field_name("operator")
    if parent is None or operator is None:
        return ("reads",)
    if parent.type == "assignment_expression" and parent.child_by_field_name("left") == element:
        return ("writes",) if operator.type == "=" else ("reads", "writes")
    if parent.type == "pointer_expression" and operator.type == "&":
        return ()
    return ("reads", "writes") if parent.type == "update_expression" else ("reads",)


def _unit(pointer: Term) -> str:
    """The type that it was cast to, if that is not the parameter's own."""
    casts = []
    while pointer.parts:
        casts += [pointer.name] * (pointer.kind == "cast")
        pointer = pointer.parts[0]
    return casts[0] if len(set(casts)) > 1 else ""
