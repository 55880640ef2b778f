"""Walking tree-sitter trees, in either language.

Rules find a word in the bytes and ask for the node there, which is far cheaper than a walk.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import lru_cache

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.syntax.limits import MAX_NESTING, too_deep

# A bracket may be two levels of a tree, as a call and its argument list are.
_MAX_DEPTH = 2 * MAX_NESTING + 100


def span_of(node: Node) -> Span:
    return Span(node.start_byte, node.end_byte)


def encloses(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


@lru_cache(maxsize=4096)
def _parent(node: Node) -> Node | None:
    """tree-sitter finds a parent by descending from the root, so an uncached climb is quadratic."""
    return node.parent


def ancestors(node: Node) -> Iterator[Node]:
    """Innermost first, without the node itself."""
    parent = _parent(node)
    while parent is not None:
        yield parent
        parent = _parent(parent)


def admitted(root: Node) -> Node:
    """A newly parsed tree, unless it is too deep, as a long chain of operators is without any bracket."""
    _parent.cache_clear()  # Its nodes keep their trees alive.
    stack = [(root, _MAX_DEPTH)]
    while stack:
        node, levels_left = stack.pop()
        if not levels_left:
            raise too_deep()
        if node.descendant_count >= levels_left:
            stack += [(child, levels_left - 1) for child in node.children]
    return root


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
