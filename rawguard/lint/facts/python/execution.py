"""Which stretches of a Python function run only sometimes, exclude each other, or end it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node

from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import Region
from rawguard.lint.syntax.python.syntax import field, last_name, literal, text, unwrapped
from rawguard.lint.syntax.trees import descendants, operands

# The nodes that `regions_of` has something to say about.
BRANCHING = [
    "if_statement",
    "conditional_expression",
    "boolean_operator",
    "try_statement",
    "match_statement",
    "generator_expression",
    "return_statement",
    "raise_statement",
]
_EXITS = ("return_statement", "raise_statement")
_LEAVES = (*_EXITS, "continue_statement", "break_statement")
_LAZY = ("iter", "map", "filter", "zip", "enumerate", "chain", "cycle", "islice", "partial")


def regions_of(node: Node, parameters: set[str]) -> Iterator[Region]:
    """Yield the regions that a node makes.

    Code is unsure if it does not run on import, or runs only for some arguments or as a fallback.
    """
    for part in _unsure_parts(node, parameters):
        yield Region(*part.byte_range, Role.UNSURE)
    if _ends_block(node, parameters) and node.parent and node.end_byte < node.parent.end_byte:
        yield Region(node.end_byte, node.parent.end_byte, Role.UNSURE)
    if node.type in _EXITS:
        yield Region(*node.byte_range, leaves=True)
    elif node.type == "if_statement":
        for arm in _arms(node):
            if (block := field(arm, "consequence") or field(arm, "body")) and (statements := operands(block)):
                yield Region(*block.byte_range, choice=node.start_byte, leaves=statements[-1].type in _LEAVES)


def _arms(choice: Node) -> list[Node]:
    return [choice, *choice.children_by_field_name("alternative")]


def _unsure_parts(node: Node, parameters: set[str]) -> list[Node]:
    kind, parts = node.type, operands(node)
    if kind == "if_statement":
        unsure, arms = [], _arms(node)
        for index, arm in enumerate(arms):
            if condition := field(arm, "condition"):
                if_true, if_false = _outcomes(condition, parameters)
                unsure += arm.children_by_field_name("consequence") * (not if_true)
                if not if_false:
                    return unsure + arms[index + 1 :]
        return unsure
    if kind == "conditional_expression" and len(parts) == 3:
        if_true, if_false = _outcomes(parts[1], parameters)
        return parts[:1] * (not if_true) + parts[2:] * (not if_false)
    if kind == "boolean_operator" and len(parts) == 2:
        if_true, if_false = _outcomes(parts[0], parameters)
        return parts[1:] * (not (if_true if text(field(node, "operator")) == "and" else if_false))
    if _tries_to_return(node):
        return [part for part in parts if part.type.startswith("except")]
    if kind == "match_statement" and _mentions(parts[0], parameters):
        return parts[1:]
    if kind == "generator_expression" and not _is_consumed(node):
        return parts[:1] + parts[2:]
    return []


def _outcomes(condition: Node, parameters: set[str]) -> tuple[bool, bool]:
    """Return whether to follow the code for when it is true, and for when it is false."""
    if parameters and _mentions(condition, parameters):
        return False, False
    truth = _truth(condition)
    return truth is not False, truth is not True


def _mentions(node: Node, names: set[str]) -> bool:
    return not names.isdisjoint(re.findall(r"#.*|(?<![\w.])\w+", text(node)))


def _truth(condition: Node) -> bool | None:
    """Return its value during an import by a process that has not started CUDA, if that settles it."""
    condition = unwrapped(condition)
    kind, parts = condition.type, operands(condition)
    if kind == "not_operator" and parts:
        inner = _truth(parts[0])
        return None if inner is None else not inner
    if kind == "boolean_operator":
        values, decisive = [_truth(part) for part in parts], text(field(condition, "operator")) == "or"
        return decisive if decisive in values else None if None in values else not decisive
    if kind == "comparison_operator":
        is_about_main = "__name__" in map(text, parts) and re.search("__(mp_)?main__", text(condition))
        return (
            any(part.type in ("!=", "not in", "is not") for part in condition.children)
            if is_about_main
            else None
        )
    callee = field(condition, "function") or condition
    name = text(last_name(callee))
    if name == "TYPE_CHECKING" or (name == "is_initialized" and "cuda" in text(callee)):
        return False
    return bool(value) if isinstance(value := literal(condition), int) else None


def _ends_block(statement: Node, parameters: set[str]) -> bool:
    if statement.type != "if_statement":
        return statement.type in _EXITS or _tries_to_return(statement)
    condition, body = field(statement, "condition"), field(statement, "consequence")
    if condition is None or body is None or _outcomes(condition, parameters)[1]:
        return False
    if _truth(condition):
        return any(part.type in _EXITS for part in body.named_children)
    returns = descendants(statement, "return_statement", skip=("function_definition", "expression_statement"))
    return b"return" in (statement.text or b"") and any(returns)


def _tries_to_return(statement: Node) -> bool:
    body = field(statement, "body") if statement.type == "try_statement" else None
    return body is not None and any(part.type == "return_statement" for part in body.named_children)


def _is_consumed(generator: Node) -> bool:
    holder = generator.parent
    if holder and holder.type == "argument_list":
        holder = holder.parent
    if holder and holder.type == "call":
        return text(last_name(field(holder, "function") or holder)) not in _LAZY
    if holder and holder.type == "assignment":
        return "pattern" in (field(holder, "left") or holder).type
    return holder is not None and holder.type in ("list_splat", "for_statement", "for_in_clause")
