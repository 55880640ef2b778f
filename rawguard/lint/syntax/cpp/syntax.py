"""tree-sitter trees of single functions, and the questions that rules ask of their nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser, Range

from rawguard.findings.source import Span
from rawguard.lint.syntax.trees import admitted, ancestors, span_of

_CUDA_WORDS = re.compile(
    rb"__(?:global|device|host|shared|constant|managed|forceinline|noinline|grid_constant)__"
    rb"|(?:__(?:launch_bounds|align|cluster_dims|maxnreg)__|_Pragma)\s*\((?:[^()]|\([^()]*\))*\)"
    rb"|(?<=\] )[A-Z][A-Z_]{3,}(?= ?\()"  # a macro for __device__ in a lambda
    rb"|<<\s?<|>>\s?>(?=\s*\()"
)
_DECLARATOR_WRAPPERS = ("init_declarator", "pointer_declarator", "reference_declarator", "array_declarator")


@cache
def _language() -> Language:
    return Language(tree_sitter_cpp.language())


def as_plain_cpp(flat: bytes) -> bytes:
    """Blanks CUDA's keywords, and turns `k<<<a, b>>>(x)` into `k(  a, b  )(x)`."""
    is_in_launch = False

    def replace(match: re.Match[bytes]) -> bytes:
        nonlocal is_in_launch
        text = match[0]
        if text.startswith(b"<"):
            is_in_launch = not flat.endswith(b"operator", 0, match.start())
            return b"(".ljust(len(text)) if is_in_launch else text
        if text.startswith(b">"):
            # `static_cast<A<B<C>>>(x)` ends the same way.
            was_in_launch, is_in_launch = is_in_launch, False
            return b")".rjust(len(text)) if was_in_launch else text
        return b" " * len(text)

    return _CUDA_WORDS.sub(replace, flat)


def parse_block(plain: bytes, block: Span) -> Node:
    """The `compound_statement` of a function's body. Its offsets are the file's; its rows mean nothing."""
    only = Range((0, block.start), (0, block.end), block.start, block.end)
    root = admitted(Parser(_language(), included_ranges=[only]).parse(plain).root_node)
    return root.children[0] if root.child_count == 1 else root


@dataclass(frozen=True)
class Variable:
    name: str
    type: str  # with a `*` for each pointer or array level, and without `const`
    span: Span  # of the name where it is declared
    value: Node | None  # its initialiser
    is_parameter: bool = False


def variables_of(declaration: Node, plain: bytes) -> Iterator[Variable]:
    kind = declaration.child_by_field_name("type")
    if kind is None:
        return
    base = " ".join(plain[kind.start_byte : kind.end_byte].decode(errors="replace").split())
    for declarator in declaration.children_by_field_name("declarator"):
        node: Node | None = declarator
        suffix, value = "", declarator.child_by_field_name("value")
        while node and node.type in (*_DECLARATOR_WRAPPERS, "function_declarator"):
            suffix += {"pointer_declarator": "*", "array_declarator": "*", "reference_declarator": "&"}.get(
                node.type, ""
            )
            # In a body, `Guard g(device);` declares a variable, although it parses as a function.
            value = value or node.child_by_field_name("parameters")
            node = node.child_by_field_name("declarator") or node.named_child(0)
        if node and node.type == "identifier":
            name = plain[node.start_byte : node.end_byte].decode(errors="replace")
            is_parameter = declaration.type.endswith("parameter_declaration")
            yield Variable(name, base + suffix, span_of(node), value, is_parameter)


def declarations_in(scope: Node) -> Iterator[Node]:
    """Those that a block, a loop, a condition or a lambda makes for the code inside it."""
    if scope.type == "for_range_loop":
        yield scope
    elif scope.type == "lambda_expression":
        head = scope.child_by_field_name("declarator")
        if parameters := head and head.child_by_field_name("parameters"):
            yield from parameters.named_children
    else:
        for child in scope.named_children:
            if child.type == "declaration":
                yield child
            elif child.type in ("condition_clause", "init_statement"):
                yield from declarations_in(child)


def enclosing_scopes(node: Node) -> Iterator[Node]:
    kinds = ("compound_statement", "for_range_loop", "lambda_expression", "ERROR")
    return (up for up in ancestors(node) if up.type in kinds or up.type.endswith("_statement"))
