"""Where a file may change what a name holds."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable

from tree_sitter import Node

from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import SEQUENCES, arguments_of, field, is_statement, last_name, text

_GROUPS = (*SEQUENCES, "parenthesized_expression", "list_splat", "list_splat_pattern", "as_pattern_target")
_ASSIGNMENTS = ("assignment", "augmented_assignment", "for_statement")
_IN_PLACE_METHOD = re.compile(r"\w*[^_]_|fill|sort|partition|put|set|scatter_\w+|__setitem__|__i\w+__")
_VIEW_METHOD = re.compile(
    r"view\w*|reshape|ravel|flatten|t|transpose|permute|(un)?squeeze|detach|narrow|select"
)
_READERS = re.compile(r"print|debug|info|warn\w*|log|append|assert\w*")
_VIEW_LEVELS = 3


class Writes:
    """Names are told apart by their last word alone, which errs towards seeing a write."""

    def __init__(self, file: PythonFile, names: Iterable[str]) -> None:
        self._offsets: dict[str, list[int]] = {name: [] for name in names}
        uses: dict[str, tuple[list[int], set[str]]] = {}
        for name, offsets in self._offsets.items():
            seen, fresh = {name}, {name}
            for _ in range(_VIEW_LEVELS):
                for each in fresh - uses.keys():
                    uses[each] = _writes_and_views(file, each)
                offsets += (offset for each in fresh for offset in uses[each][0])
                fresh = {view for each in fresh for view in uses[each][1]} - seen
                seen |= fresh
            offsets.sort()

    def between(self, name: str, start: int, end: int) -> bool:
        offsets = self._offsets[name]
        index = bisect_left(offsets, start)
        return index < len(offsets) and offsets[index] <= end


def _writes_and_views(file: PythonFile, name: str) -> tuple[list[int], set[str]]:
    """Where each write takes effect, and the names that are given a view."""
    writes, views = [], set()
    for word in file.words(name):
        view = _widest_view(word.parent if word.parent and field(word.parent, "attribute") == word else word)
        holder = view.parent
        if holder and holder.type == "assignment" and field(holder, "right") == view:
            views.add(text(last_name(field(holder, "left") or view)))
        elif (write := _write_to(view)) is not None:
            writes.append(write)
    return writes, views


def _widest_view(node: Node) -> Node:
    while parent := node.parent:
        name, call = text(field(parent, "attribute")), parent.parent
        if (parent.type == "subscript" and field(parent, "value") == node) or (
            name in ("T", "mT", "real", "imag", "data", "flat")
        ):
            node = parent
        elif _VIEW_METHOD.fullmatch(name) and call and call.type == "call":
            node = call
        else:
            break
    return node


def _write_to(view: Node) -> int | None:
    while (holder := view.parent) and holder.type in _GROUPS:
        view = holder
    if holder is None:
        return None
    if holder.type in _ASSIGNMENTS and field(holder, "left") == view:
        return view.end_byte if holder.type == "for_statement" else holder.end_byte
    if holder.type in ("named_expression", "as_pattern", "delete_statement"):
        return holder.end_byte
    if holder.type == "attribute" and (outer := holder.parent):
        is_set = outer.type == "assignment" and field(outer, "left") == holder
        return outer.end_byte if is_set or _IN_PLACE_METHOD.fullmatch(text(last_name(holder))) else None
    keyword = text(field(holder, "name"))
    if holder.type == "keyword_argument":
        holder = holder.parent
    call = holder.parent if holder and holder.type == "argument_list" else None
    if call is None or call.type != "call":
        return None
    callee = text(last_name(field(call, "function") or call))
    # A call made for its effect alone, such as a kernel's launch, may write to any array it is given.
    has_effect = is_statement(call) and not _READERS.fullmatch(callee)
    is_in_place = callee.endswith("_") or "inplace" in arguments_of(call).keywords
    return call.end_byte if keyword in ("out", "output") or has_effect or is_in_place else None
