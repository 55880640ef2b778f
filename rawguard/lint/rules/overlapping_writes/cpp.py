"""Tells what each candidate write of a C++ file calls."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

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
from rawguard.lint.rules.overlapping_writes.cpp_candidates import Candidate, candidates
from rawguard.lint.rules.overlapping_writes.raw_writes import judge_kernel, judge_raw
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.trees import ancestors, operands, span_of
from rawguard.lint.workspace.project import Context

_ATEN_FUNCTION = re.compile(
    r"(?:::)?(?:at|torch)::(?:(linalg|fft|special)(?:::|_))?([a-z]\w*?)(_|_out|_outf)"
)
_EXPECTS_AN_ERROR = re.compile(r"(?:ASSERT|EXPECT)_\w*THROW")
_TWO_OUTPUTS = spellings.TORCH_REDUCTIONS | {"aminmax", "sort", "topk", "cummax", "cummin", "frexp"}


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    found = sorted(set(candidates(file.source.parseable)), key=lambda candidate: candidate.span)
    search = _Search(file)
    for candidate in found:
        if candidate.kind != "launch" and (node := file.node_at(candidate.span)):
            yield from (
                finding for finding in search.findings(candidate, node) if not _expects_an_error(file, node)
            )
    functions = (file.function_at(candidate.span.start) for candidate in found if candidate.kind == "launch")
    for function in dict.fromkeys(filter(None, functions)):
        for launch in launches(file, function.body):
            yield from judge_kernel(search.kernels.launched(launch), takes_pointers=True)


def _expects_an_error(file: CppFile, node: Node) -> bool:
    callees = (up.child_by_field_name("function") for up in ancestors(node) if up.type == "call_expression")
    return any(callee and _EXPECTS_AN_ERROR.match(file.text(callee)) for callee in callees)


class _Search:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._terms = Terms(file)
        self.kernels = Kernels(file, self._terms)

    def findings(self, candidate: Candidate, node: Node) -> Iterator[Finding]:
        if candidate.kind == "store":
            if write := self._store(node):
                yield from writes.judge(write)
            return
        call = next((up for up in ancestors(node) if up.type in ("call_expression", "argument_list")), None)
        callee, inside = (call and call.child_by_field_name(name) for name in ("function", "arguments"))
        if not callee or not inside or not span_of(callee).holds(candidate.span.start) or inside.has_error:
            return
        name, nodes = self._file.text(candidate.span), operands(inside)
        is_method = callee.type == "field_expression"
        if candidate.kind == "tensor":
            if (
                write := self._method(candidate.span, callee, nodes)
                if is_method
                else self._function(candidate.span, callee, nodes)
            ):
                yield from writes.judge(write)
        elif candidate.kind == "restricted":
            called = self.kernels.called(
                candidate.span, name, [span_of(each) for each in nodes], is_launch=False
            )
            yield from judge_kernel(called, takes_pointers=True, is_launch=False)
        elif not is_method:
            spelling = spellings.ATEN_BLAS.get(name) or spellings.raw_call(name)
            assert spelling
            yield from judge_raw(
                candidate.span, name, spelling, [self._argument("", each) for each in nodes], None
            )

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
        if node.type != "assignment_expression" or not (left and operator and right):
            return None
        target = self._argument("target", left)
        # Assigning to a temporary tensor copies into it. `t.accessor<float, 2>()[i][j]` is no tensor.
        if not is_tensor(target.term) or (operator.type == "=" and left.type != "call_expression"):
            return None
        value = self._argument("other", right)
        return writes.store(span_of(left), operator.type, "torch", target, value, is_subscript=False)

    def _method(self, span: Span, callee: Node, nodes: list[Node]) -> writes.Write | None:
        name, receiver = self._file.text(span), callee.child_by_field_name("argument")
        if receiver is None:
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
        match = _ATEN_FUNCTION.fullmatch(self._file.text(callee))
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
            row = replace(row, outputs=("out",))
        return writes.call(span, f"`{self._file.text(span)}`", "torch", row, arguments)
