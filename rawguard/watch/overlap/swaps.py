"""Follows a tuple assignment, as in `a[0], a[1] = a[1], a[0]`, which takes all its values first."""

from __future__ import annotations

import dis
import threading
from types import CodeType, FrameType
from typing import NamedTuple

from rawguard.runtime.views import View

_STORES_AN_ITEM = ("STORE_SUBSCR", "STORE_SLICE")
_MOST_FUNCTIONS = 4096


class Store(NamedTuple):
    target: View
    items: tuple[object, ...]  # of its index
    value: int  # its id


class _Statement(threading.local):
    """The tuple assignment that this thread was last in."""

    def __init__(self) -> None:
        self.identity = (0, 0)  # its frame's id, and the offset of its first store
        self.offset = 0
        self.stores: list[Store] = []


_last = _Statement()
_by_code: dict[int, tuple[CodeType, dict[int, int]]] = {}


def earlier_stores(frame: FrameType | None) -> list[Store] | None:
    """The list of the stores so far in a frame's statement, to add to. None if it stores only one item."""
    if frame is None:
        return None
    code, offset = frame.f_code, frame.f_lasti
    known = _by_code.get(id(code))
    if known is None:
        if len(_by_code) > _MOST_FUNCTIONS:
            _by_code.clear()
        known = _by_code[id(code)] = code, _first_stores(code)
    first = known[1].get(offset)
    if first is None:
        return None
    if _last.identity != (id(frame), first) or _last.offset >= offset:
        _last.identity, _last.stores = (id(frame), first), []
    _last.offset = offset
    return _last.stores


def _first_stores(code: CodeType) -> dict[int, int]:
    """Maps the offset of each item's store in a tuple assignment to that of the statement's first.

    Such a statement's values wait on the stack, so each of its stores leaves the stack lower than the last.
    """
    statements: list[list[int]] = [[]]
    depth = 0  # since the last store
    for instruction in dis.get_instructions(code):
        depth += dis.stack_effect(instruction.opcode, instruction.arg)
        is_store = instruction.opname.startswith("STORE_")
        is_branch = instruction.is_jump_target or instruction.opcode in dis.hasjrel
        if is_branch or is_store != (depth < 0):
            statements.append([])
            depth = 0
        if is_store:
            depth = 0
        if instruction.opname in _STORES_AN_ITEM:
            statements[-1].append(instruction.offset)
    return {offset: stores[0] for stores in statements if len(stores) > 1 for offset in stores}
