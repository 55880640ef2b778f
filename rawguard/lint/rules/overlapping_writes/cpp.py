"""Finds the writes of a C++ file, and tells what each one calls."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node

from rawguard.callees import lookup
from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.launches import launches
from rawguard.lint.finding import Finding
from rawguard.lint.overlap.cpp.kernels import Kernels
from rawguard.lint.overlap.cpp.terms import Terms, is_tensor
from rawguard.lint.overlap.kernels import Argument
from rawguard.lint.overlap.terms import compound
from rawguard.lint.rules.overlapping_writes import spellings, writes
from rawguard.lint.rules.overlapping_writes.raw_writes import judge_kernel, judge_raw
from rawguard.lint.rules.overlapping_writes.screens.cpp import suspects
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.trees import ancestors, descendants, operands, span_of
from rawguard.lint.workspace.project import Context

_ATEN_FUNCTION = re.compile(
    r"(?:::)?(?:at|torch)::(?:(linalg|fft|special)(?:::|_))?([a-z]\w*?)(_|_out|_outf)"
)
# A test that expects the error, or a mock's expectation, in which nothing is called.
_IS_NO_USE = re.compile(r"(?:ASSERT|EXPECT)_\w*THROW|(?:EXPECT|ON|REQUIRE|ALLOW|FORBID)_CALL")
_WRITES = ("assignment_expression", "call_expression")
_TWO_OUTPUTS = spellings.TORCH_REDUCTIONS | {"aminmax", "sort", "topk", "cummax", "cummin", "frexp"}


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    if context.screens:
        places = (file.node_at(Span(at, at + 1)) for at in suspects(file))
        nodes = [
            next((up for up in (node, *ancestors(node)) if up.type in _WRITES), None)
            for node in places
            if node
        ]
    else:
        nodes = [
            node for function in file.outline.functions for node in descendants(file.tree(function), *_WRITES)
        ]
    search = _Search(file)
    for node in dict.fromkeys(filter(None, nodes)):
        yield from (finding for finding in search.findings(node) if not _is_no_use(file, node))
    functions = map(file.function_at, suspects(file)) if context.screens else file.outline.functions
    for function in dict.fromkeys(filter(None, functions)):
        yield from search.launches(function)


def _is_no_use(file: CppFile, node: Node) -> bool:
    callees = (up.child_by_field_name("function") for up in ancestors(node) if up.type == "call_expression")
    return any(callee and _IS_NO_USE.match(file.text(callee)) for callee in callees)


def _last_name(callee: Node) -> Node:
    """Return the `f` of `a::f`, `x.f` or `f<T>`."""
    while inner := callee.child_by_field_name("name") or callee.child_by_field_name("field"):
        callee = inner
    return callee


def _is_restricting(function: Function) -> bool:
    return sum("restrict" in each.type.lower() for each in function.parameters) > 1


class _Search:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._terms = Terms(file)
        self._kernels = Kernels(file, self._terms)
        self._has_tensors = file.uses(*spellings.ATEN_MARKS)

    def launches(self, function: Function) -> Iterator[Finding]:
        for launch in launches(self._file, function.body):
            yield from judge_kernel(self._kernels.launched(launch), takes_pointers=True)

    def findings(self, node: Node) -> Iterator[Finding]:
        if node.type == "assignment_expression":
            yield from writes.judge(self._store(node) if self._has_tensors else None)
            return
        callee, inside = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        if not callee or not inside or inside.has_error:
            return
        span, nodes = span_of(_last_name(callee)), operands(inside)
        name, is_method = self._file.text(span), callee.type == "field_expression"
        if self._has_tensors:
            yield from writes.judge((self._method if is_method else self._function)(span, callee, nodes))
        if any(map(_is_restricting, self._file.functions_named(name))):
            called = self._kernels.called(span, name, [span_of(each) for each in nodes], is_launch=False)
            yield from judge_kernel(called, takes_pointers=True, is_launch=False)
        is_aten = "blas::" in self._written(callee)
        if not is_method and (
            spelling := spellings.ATEN_BLAS.get(name) if is_aten else spellings.raw_call(name)
        ):
            yield from judge_raw(span, name, spelling, [self._argument("", each) for each in nodes], None)

    def _written(self, callee: Node) -> str:
        return self._file.text(callee).replace(" ", "")

    def _argument(self, parameter: str, node: Node) -> Argument:
        return Argument(parameter, self._terms.of(node), self._file.text(node))

    def _bound(self, names: list[str], nodes: list[Node]) -> list[Argument]:
        names = names + [f"#{k}" for k in range(len(nodes))]
        return [
            self._argument(name, item)
            for name, node in zip(names, nodes, strict=False)
            for item in (operands(node) if node.type == "initializer_list" else [node])
        ]

    def _store(self, node: Node) -> writes.Write | None:
        left, operator, right = (node.child_by_field_name(name) for name in ("left", "operator", "right"))
        if not (left and operator and right):
            return None
        if operator.type == "=" and left.type != "call_expression":  # Only a temporary is copied into.
            return None
        target = self._argument("target", left)
        if not is_tensor(target.term):  # as `t.accessor<float, 2>()[i][j]` is not
            return None
        value = self._argument("other", right)
        return writes.store(span_of(left), operator.type, "torch", target, value, is_subscript=False)

    def _method(self, span: Span, callee: Node, nodes: list[Node]) -> writes.Write | None:
        name, receiver = self._file.text(span), callee.child_by_field_name("argument")
        if receiver is None or name not in spellings.TORCH_IN_PLACE:
            return None
        if name == "index_put_" and len(nodes) == 2 and nodes[0].type == "initializer_list":
            element = compound("index", "", [self._terms.of(receiver), *self._terms.of(nodes[0]).parts])
            target = Argument("target", element, self._file.text(receiver))
            write = writes.store(
                span, "=", "torch", target, self._argument("other", nodes[1]), is_subscript=True
            )
            return write._replace(title=f"`{name}`")
        row = lookup("torch", name)
        return writes.call(
            span, f"`{name}`", "torch", row, self._bound(list(row.parameters), [receiver, *nodes])
        )

    def _function(self, span: Span, callee: Node, nodes: list[Node]) -> writes.Write | None:
        match = _ATEN_FUNCTION.fullmatch(self._written(callee))
        if match is None:
            return None
        name, suffix = ".".join(filter(None, match.groups()[:2])), match[3]
        count = 2 if name in _TWO_OUTPUTS and len(nodes) > 3 - (name in ("aminmax", "sort", "frexp")) else 1
        if name in spellings.TORCH_REDUCTIONS and (count == 2 or len(nodes) == 2):
            name = "amax"
        row = lookup("torch", {"linear": "nn.functional.linear"}.get(name, name) + "_" * (suffix == "_"))
        if suffix == "_":
            if f"{name}_" not in spellings.TORCH_IN_PLACE:
                return None
            arguments = self._bound(list(row.parameters), nodes)
        else:
            outputs, inputs = (
                (nodes[:count], nodes[count:]) if suffix == "_out" else (nodes[-count:], nodes[:-count])
            )
            arguments = self._bound(["out"] * count, outputs) + self._bound(list(row.parameters), inputs)
            row = row._replace(outputs=("out",))
        return writes.call(span, f"`{self._file.text(span)}`", "torch", row, arguments)
