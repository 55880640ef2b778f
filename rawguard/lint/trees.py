"""Walking tree-sitter trees, in either language.

Rules find a word in the bytes and ask for the node there, which is far cheaper than a walk.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from tree_sitter import Node

from rawguard.lint.findings import Span


def span_of(node: Node) -> Span:
    return Span(node.start_byte, node.end_byte)


def encloses(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def ancestors(node: Node) -> Iterator[Node]:
    """Innermost first, without the node itself."""
    parent = node.parent
    while parent is not None:
        yield parent
        parent = parent.parent


def descendants(node: Node, *kinds: str, skip: Container[str] = ()) -> Iterator[Node]:
    """The named nodes of these kinds, in order and the node included, but none inside a `skip`."""
    stack = [node]
    while stack:
        current = stack.pop()
        if current.type in kinds:
            yield current
        if current is node or current.type not in skip:
            stack += reversed(current.named_children)


def operands(node: Node) -> list[Node]:
    """The named children, less comments."""
    return [child for child in node.named_children if not child.is_extra]
