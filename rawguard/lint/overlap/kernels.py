"""Tells whether a kernel reads only the indices that it writes.

Two indices are compared by their values modulo a large prime, with every unknown replaced by its hash.
So `n * row + i` equals `i + row * n`, however the two were put together.
"""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from rawguard.lint.api.views import INTEGER_TYPES
from rawguard.lint.model import CONSTANT, PARAMETER, Term
from rawguard.lint.overlap.pointers import is_loaded, parameters_in
from rawguard.lint.syntax.words import as_bytes

_PRIME = 2**61 - 1
_STRIDE = re.compile(r"(?i)stride|pitch|^ld")
# These change an index's type or shape, or promise something about it.
_TRANSPARENT = INTEGER_TYPES | {"to", "cast", "multiple_of", "max_contiguous", "advance"}
_LANES = ("threadIdx", "arange")
_BLOCKS = ("blockIdx", "program_id", "grid")
_BUILT_IN = ("threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize")
_MAX_ACCESSES = 200


class Access(NamedTuple):
    address: Term  # the parameter, plus an offset
    is_sure: bool  # under no flag, so a launch cannot pass a dummy for the parameter
    unit: str = ""  # the type that the pointer was cast to


@dataclass(frozen=True)
class Kernel:
    """A kernel, or any function that takes pointers."""

    reads: dict[str, list[Access]] = field(default_factory=dict)
    writes: dict[str, list[Access]] = field(default_factory=dict)
    # Parameters that go where they cannot be followed, so that they may be read or written there.
    escaping: set[str] = field(default_factory=set)
    constant: frozenset[str] = frozenset()
    restricted: frozenset[str] = frozenset()
    has_barrier: bool = False
    is_serial: bool = False  # it never asks which thread it is
    limit: str | None = None  # the parameter `n` of its `if (i < n)`

    def record(self, pointer: Term, access: Access, pointers: Container[str], *how: str) -> None:
        """Note an access while the kernel is being read. `how` holds "reads", "writes" or both."""
        name = base_parameter(pointer, pointers)
        if name is None:
            self.escaping.update(
                each for each in parameters_in(pointer, through_loads=False) if each in pointers
            )
            return
        for table in how:
            (self.reads if table == "reads" else self.writes).setdefault(name, []).append(access)

    def surely_writes(self, name: str) -> bool:
        return any(access.is_sure for access in self.writes.get(name, ()))

    def surely_reads(self, name: str) -> bool:
        return any(access.is_sure for access in self.reads.get(name, ()))

    def may_write(self, name: str) -> bool:
        return name in self.writes or (name in self.escaping and name not in self.constant)

    def is_elementwise(self, output: str, source: str) -> bool:
        """Tell whether the kernel reads `source` only where it writes `output`, given equal strides."""
        if source in self.escaping or (source in self.reads and output not in self.writes):
            return False
        setting = _Setting((output, source))
        written = {setting.value(access.address) for access in self.writes.get(output, ())}
        return all(setting.value(access.address) in written for access in self.reads.get(source, ()))

    def reads_elsewhere(self, output: str, source: str, arguments: Mapping[str, Term]) -> bool:
        """Tell whether a thread surely reads an element of `source` that another writes in `output`."""
        writes = self.writes.get(output, [])
        if self.is_serial:
            return False
        if output in self.escaping or not self.surely_writes(output) or len(writes) > _MAX_ACCESSES:
            return False
        literals = {name: term.number for name, term in arguments.items() if term.kind == "number"}
        plain = _Setting((output, source), literals)
        alike = plain._replace(has_one_scalar=True)
        first_turn = alike._replace(turn=0, unit_turn=0)
        # A thread that writes one of a run of elements, and counts on from there, reads its neighbours'.
        counting = alike._replace(turn=0) if self.writes_consecutively(output) else first_turn
        settings = [(plain, plain), (alike, alike), (counting, first_turn)]
        if self.has_barrier:
            # The threads of a block may wait for each other, so only a move between blocks is sure to race.
            settings.append((alike._replace(moves_block=True),) * 2)
        written = [(reading, {writing.value(w.address) for w in writes}) for reading, writing in settings]
        forms = {(write.unit, _untraced(write.address)) for write in writes}
        return any(
            read.is_sure
            and forms == {(read.unit, _untraced(read.address))}
            and not any(reading.value(read.address) in addresses for reading, addresses in written)
            for read in self.reads.get(source, [])[:_MAX_ACCESSES]
        )

    def writes_alike(self, first: str, second: str) -> bool:
        setting = _Setting((first, second))
        one, other = (
            {setting.value(w.address) for w in self.writes.get(name, ())} for name in (first, second)
        )
        return one == other

    def writes_consecutively(self, output: str) -> bool:
        """Tell whether neighbouring threads write neighbouring elements."""
        setting = _Setting((output,))
        return any(
            setting._replace(lane=1).value(write.address) - setting.value(write.address) == 1
            for write in self.writes.get(output, ())
        )


class _Setting(NamedTuple):
    pointers: tuple[str, ...]  # these are 0
    literals: Mapping[str, int] = {}
    has_one_scalar: bool = False  # all scalar parameters are equal, as strides always are
    turn: int = 1_000_003  # how far every loop has advanced
    unit_turn: int = 1_000_003  # the same, for loops that count by one
    lane: int = 0
    block: int = 0
    moves_block: bool = False  # the value is the change from one block to the next

    def value(self, term: Term) -> int:
        if self.moves_block:
            still = self._replace(moves_block=False)
            return (still._replace(block=1).value(term) - still.value(term)) % _PRIME
        kind, name, parts = term.kind, term.name, term.parts
        if kind == "number":
            return term.number % _PRIME
        if kind == "variable":
            return self._variable(term)
        if kind == "carried":
            return (self.value(parts[0]) + (self.unit_turn if name == "++" else self.turn)) % _PRIME
        if _is_transparent(term):
            return self.value(parts[0])
        # The mask of a load has no bearing on its address.
        values = [self.value(part) for part in (parts[:1] if name == "load" else parts)]
        if kind in ("operation", "updated") and name in ("+", "-", "*") and 1 <= len(values) <= 2:
            left, right = [0, *values][-2:]
            return (left + right if name == "+" else left - right if name == "-" else left * right) % _PRIME
        if kind == "operation" and name == "<<" and len(parts) == 2 and values[1] < 64:
            return (values[0] << values[1]) % _PRIME
        values += [self.value(value) for key, value in term.keywords if key == "axis"]
        source = parts[0].name if kind == "attribute" else name
        if source in _LANES or source in _BLOCKS:
            own = _hashed(name, source, *(values if kind != "attribute" else ()))
            is_fastest = source in ("arange", "grid") or (source, name) == ("threadIdx", "x")
            return own + self.lane * is_fastest + self.block * own * (source in _BLOCKS)
        return _hashed(name, kind, *values)

    def _variable(self, term: Term) -> int:
        if PARAMETER not in term.traits:
            return _hashed(term.name, "")
        if term.name in self.pointers:
            return 0
        if self.has_one_scalar or _STRIDE.search(term.name):
            return _hashed("", "scalar")
        return self.literals.get(term.name, _hashed(term.name, "")) % _PRIME


def _hashed(name: str, kind: str, *values: int) -> int:
    result = crc32(as_bytes(f"{kind} {name}"))
    for value in (*values, 1):
        result = pow(result + value, 17, _PRIME)
    return result


def _is_transparent(term: Term) -> bool:
    if term.kind == "index":
        return all(part.kind in ("slice", "none") for part in term.parts[1:])
    return bool(term.parts) and term.name in _TRANSPARENT


def _untraced(term: Term) -> frozenset[str]:
    """Return the variables of an index that could not be followed, and so may equal anything."""
    if term.kind in ("item", "other", "comparison", "logic"):
        return frozenset([term.kind])
    if term.kind == "variable":
        is_known = PARAMETER in term.traits or CONSTANT in term.traits or term.name in _BUILT_IN
        return frozenset(() if is_known else [term.name])
    return frozenset().union(*map(_untraced, () if is_loaded(term) else term.parts))


def base_parameter(address: Term, pointers: Container[str]) -> str | None:
    """Return the one of `pointers` that an address is an offset from."""
    if address.kind == "variable":
        return address.name if PARAMETER in address.traits and address.name in pointers else None
    if address.kind == "operation" and address.name == "+":
        return next(filter(None, (base_parameter(part, pointers) for part in address.parts)), None)
    is_offset = address.kind in ("operation", "updated") and address.name in ("+", "-")
    is_same = address.kind == "carried" or _is_transparent(address)
    return base_parameter(address.parts[0], pointers) if is_offset or is_same else None
