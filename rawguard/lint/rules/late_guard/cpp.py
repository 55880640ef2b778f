from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.guards import Guard, guards_in
from rawguard.lint.finding import Edit, Finding, Fix, Label
from rawguard.lint.rules import mentions
from rawguard.lint.rules.late_guard import CPP_READS, GUARDED_HERE, HELP, STREAM, message
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.trees import ancestors, descendants, encloses, operands, span_of
from rawguard.lint.workspace.project import Context

_CALL = re.compile(rb"(?<![\w.>])(\w++)\s*(?:<[^;(){}]*>\s*)?\(")
_ASKS_FOR_DEVICE = re.compile(rb"\s*(?:\.|->)\s*(?:device(?:_index|_type)?|synchronize|query|wait\w*)\s*\(")
_ORDERS_STREAMS = re.compile(r"(?i)record|block|wait|synchroni[sz]e|event|setCurrent\w*Stream|Guard")
_LEAVES = ("return_statement", "throw_statement", "continue_statement", "break_statement")


class _Read(NamedTuple):
    span: Span
    what: str
    helper: str | None


def check(file: CppFile, context: Context) -> Iterator[Finding]:
    if not mentions(file.source.data, b"Guard", b"_GUARD", *map(str.encode, context.config.guards)):
        return
    reader = _Reader(file, context.config.guards)
    for function in file.outline.functions:
        guard = reader.first_guard(function)
        if guard is None or guard.kind not in ("device", "own"):
            continue
        for read in reader.reads(function, guard.span.start):
            node, guard_node = file.node_at(read.span), file.node_at(guard.span)
            if node and guard_node and _leads_to(node, guard_node):
                fix = _fix(file, function, node, guard_node)
                labels = (Label(guard.span, GUARDED_HERE),)
                yield Finding("late-guard", read.span, message(read.what, read.helper), HELP, fix, labels)


class _Reader:
    def __init__(self, file: CppFile, own: tuple[str, ...]) -> None:
        self._file = file
        holds_guard = (m for m in file.directives.macros if any(guards_in(file, m.body, own, in_macro=True)))
        self._own = (*own, *(macro.name for macro in holds_guard))
        self._helpers: dict[Function, str | None] = {}

    def first_guard(self, function: Function) -> Guard | None:
        """Of any kind, since after a stream guard or a selection a read may be right."""
        guards = guards_in(self._file, function.body, self._own)
        return next((guard for guard in guards if guard.is_held and not self._runs_later(guard.span)), None)

    def reads(self, function: Function, end: int) -> Iterator[_Read]:
        file = self._file
        for match in _CALL.finditer(file.flat, function.body.start, end):
            span, name = Span(*match.span(1)), match[1].decode()
            inside = file.argument_list(match.end() - 1)
            if name in CPP_READS:
                read = (
                    _Read(span, CPP_READS[name], None) if inside and file.text(inside) in ("", "-1") else None
                )
            else:
                read = _Read(span, what, name) if (what := self._read_by(name)) else None
            if read is None or inside is None or self._runs_later(span):
                continue
            if read.what != STREAM or not self._only_orders(function, Span(span.start, inside.end + 1)):
                yield read

    def _read_by(self, name: str) -> str | None:
        helpers = self._file.functions_named(name)
        if len(helpers) != 1:
            return None
        helper = helpers[0]
        if helper not in self._helpers:
            self._helpers[helper] = None  # in case it calls itself
            guard = self.first_guard(helper)
            # With a guard of its own, it is reported itself.
            read = None if guard else next(self.reads(helper, helper.body.end), None)
            self._helpers[helper] = read.what if read else None
        return self._helpers[helper]

    def _runs_later(self, span: Span) -> bool:
        function = self._file.function_at(span.start)
        if function is None or next(self._file.blocks_around(span.start), None) == function.body:
            return False
        node = self._file.node_at(span)
        return node is None or any(map(_is_deferred, ancestors(node)))

    def _only_orders(self, function: Function, read: Span) -> bool:
        """Whether the stream is only waited on, given to an event or asked for its device."""
        file = self._file
        node = file.node_at(read)
        if node is None or self._orders(node):
            return True
        holder = next(
            (up for up in ancestors(node) if up.type in ("init_declarator", "assignment_expression")), None
        )
        target = re.search(r"\w+$", file.text(holder.children[0])) if holder else None
        if target is None:
            return False
        uses = [
            file.node_at(span) for span in file.words(target[0], within=Span(read.end, function.body.end))
        ]
        return bool(uses) and all(use is None or self._orders(use) for use in uses)

    def _orders(self, stream: Node) -> bool:
        if _ASKS_FOR_DEVICE.match(self._file.flat, stream.end_byte):
            return True
        arguments = next(
            (up for up in ancestors(stream) if up.type in ("argument_list", "initializer_list")), None
        )
        call = arguments and arguments.parent
        if call and call.type == "init_declarator":
            call = call.parent
        if arguments is None or call is None:
            return False
        callee = self._file.text(Span(call.start_byte, arguments.start_byte))
        return "(" not in callee.rpartition(".")[2] and _ORDERS_STREAMS.search(callee) is not None


def _is_deferred(node: Node) -> bool:
    """A local class's method, or a lambda that is not called on the spot."""
    is_called = node.parent is not None and node.parent.child_by_field_name("function") == node
    return node.type == "function_definition" or (node.type == "lambda_expression" and not is_called)


def _leads_to(read: Node, guard: Node) -> bool:
    """False if the read is in a branch that leaves the function, or in the other arm of an `if`."""
    child, leaves = read, False
    for up in ancestors(read):
        if encloses(up, guard):
            is_arm = up.type == "if_statement" and child.type != "condition_clause"
            return not (leaves or is_arm or child.type == "case_statement")
        if up.type == "lambda_expression":
            leaves = False  # Its `return` comes back here.
        elif up.type in _LEAVES or (up.type == "compound_statement" and operands(up)[-1].type in _LEAVES):
            leaves = True
        child = up
    return False


def _fix(file: CppFile, function: Function, read: Node, guard: Node) -> Fix | None:
    """Moves a guard that depends on parameters alone above the statement that holds the read."""
    source = file.source
    declaration = next((up for up in ancestors(guard) if up.type == "declaration"), None)
    if declaration is None or declaration.parent != file.tree(function):
        return None
    statement = next((up for up in ancestors(read) if up.parent == declaration.parent), None)
    if statement is None:
        return None
    between = Span(statement.start_byte, declaration.start_byte)
    for name in descendants(declaration, "identifier", "type_identifier"):
        variable = file.variable(file.text(name), span_of(name))
        is_local = variable and not variable.is_parameter and variable.span.start < declaration.start_byte
        is_changed = re.search(rf"\b{re.escape(file.text(name))} ?=(?!=)", file.text(between))
        if (is_local and variable and variable.span.start > between.start) or is_changed:
            return None
    lines = Span(source.line_start(declaration.start_byte), source.next_line_start(declaration.end_byte))
    top = source.line_start(statement.start_byte)
    branch_at = file.directives.branch_at
    is_alone = (
        file.text(lines) == file.text(declaration) and lexing.skip_space(file.code, top) == between.start
    )
    if not is_alone or branch_at(top) != branch_at(lines.start) or any(file.words("return", within=between)):
        return None
    return Fix((Edit.insert(top, source.data[slice(*lines)].decode()), Edit(lines, "")), safe=False)
