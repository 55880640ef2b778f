"""The shapes of tree-sitter's Python nodes: calls, attributes, literals."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.lint.syntax.trees import descendants, operands

COMPREHENSIONS = (
    "list_comprehension",
    "set_comprehension",
    "dictionary_comprehension",
    "generator_expression",
)
SEQUENCES = ("tuple", "list", "expression_list", "pattern_list", "tuple_pattern", "list_pattern")
UNKNOWN = object()  # what `literal` returns for anything else

_LITERALS = ("integer", "float", "string", "concatenated_string", "true", "false", "none", "unary_operator")


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def written(node: Node) -> str:
    """Return a node's code on one line and without comments, to quote in a message."""
    code = text(node)
    if "\n" in code:
        for comment in descendants(node, "comment"):
            code = code.replace(text(comment), "", 1)
        code = re.sub(r"(?<=[(\[]) | (?=[)\]])", "", " ".join(code.replace("\\\n", " ").split()))
    return code


def spelling(node: Node) -> str:
    """Return a name, an attribute or a subscript with no layout, so that two can be compared."""
    return text(node) if node.type == "identifier" else written(node).replace(" ", "")


def field(node: Node | None, name: str) -> Node | None:
    return node and node.child_by_field_name(name)


def unwrapped(node: Node) -> Node:
    """Inside any parentheses."""
    while node.type == "parenthesized_expression" and len(inner := operands(node)) == 1:
        node = inner[0]
    return node


def outermost(node: Node) -> Node:
    """With the parentheses around it."""
    while (parent := node.parent) and parent.type == "parenthesized_expression":
        node = parent
    return node


def last_name(node: Node) -> Node:
    """The `c` of `a.b.c`, or the node itself."""
    return (node.type == "attribute" and field(node, "attribute")) or node


def call_of(callee: Node) -> Node | None:
    """The call whose callee this is."""
    callee = outermost(callee)
    parent = callee.parent
    return parent if parent and parent.type == "call" and field(parent, "function") == callee else None


def is_statement(expression: Node) -> bool:
    """Whether its value is thrown away."""
    parent = outermost(expression).parent
    return parent is not None and parent.type == "expression_statement" and len(operands(parent)) == 1


class Arguments(NamedTuple):
    positional: list[Node]  # those before any `*rest`
    keywords: dict[str, Node]
    has_splat: bool

    def get(self, position: int | None, *names: str) -> Node | None:
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    @property
    def is_empty(self) -> bool:
        return not (self.positional or self.keywords or self.has_splat)


def arguments_of(call: Node) -> Arguments:
    inside = field(call, "arguments")
    if inside is None or inside.type != "argument_list":
        return Arguments([inside] if inside else [], {}, False)
    positional, keywords, has_splat = [], {}, False
    for argument in operands(inside):
        if argument.type == "keyword_argument":
            if value := field(argument, "value"):
                keywords[text(field(argument, "name"))] = unwrapped(value)
        elif argument.type in ("list_splat", "dictionary_splat"):
            has_splat = True
        elif not has_splat:
            positional.append(unwrapped(argument))
    return Arguments(positional, keywords, has_splat)


def literal(node: Node | None) -> object:
    """The value of a number, a plain string, True, False or None; else UNKNOWN."""
    if node is None or unwrapped(node).type not in _LITERALS:
        return UNKNOWN
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(f"({text(node)})")
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return UNKNOWN


def decorators_of(function: Node) -> list[Node]:
    holder = function.parent
    return operands(holder)[:-1] if holder and holder.type == "decorated_definition" else []


class WithItem(NamedTuple):
    value: Node
    target: Node | None
    statement: Node


def items_of(statement: Node) -> Iterator[WithItem]:
    """Those of a `with` statement, or of what is left of one after a syntax error."""
    for clause in statement.named_children:
        for item in operands(clause) if clause.type == "with_clause" else ():
            whole = unwrapped(field(item, "value") or item)
            for value in operands(whole) if whole.type == "tuple" else [whole]:
                if value.type == "as_pattern":
                    yield WithItem(unwrapped(value.children[0]), field(value, "alias"), statement)
                else:
                    yield WithItem(unwrapped(value), None, statement)
