"""Reads the tree of DWARF debug entries that NVRTC writes at the end of PTX.

The section is assembler data: `.b8`, `.b32` and `.b64` lines of numbers and labels. Each entry starts with
the number of an abbreviation, which gives its tag and the name and encoding ("form") of each attribute.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Any

from rawguard.runtime.errors import CudaCallError


class Tag(enum.IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    PARAMETER = 0x05
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCT = 0x13
    FUNCTION_TYPE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    BASE = 0x24
    CONST = 0x26
    FUNCTION = 0x2E
    VOLATILE = 0x35
    RESTRICT = 0x37
    RVALUE_REFERENCE = 0x42


class Attribute(enum.IntEnum):
    NAME = 0x03
    BYTE_SIZE = 0x0B
    ABSTRACT_ORIGIN = 0x31
    COUNT = 0x37
    MEMBER_LOCATION = 0x38
    ENCODING = 0x3E
    SPECIFICATION = 0x47
    TYPE = 0x49
    LINKAGE_NAME = 0x6E
    MIPS_LINKAGE_NAME = 0x2007


@dataclass(eq=False)
class Entry:
    """References among the attributes are the entries that they refer to."""

    tag: int
    attributes: dict[int, Any] = field(default_factory=dict, repr=False)
    children: list[Entry] = field(default_factory=list, repr=False)

    def get(self, attribute: Attribute) -> Any:
        """The entry's own value, or that of the declaration which it completes."""
        if attribute in self.attributes:
            return self.attributes[attribute]
        origin = self.attributes.get(Attribute.ABSTRACT_ORIGIN) or self.attributes.get(
            Attribute.SPECIFICATION
        )
        return origin.get(attribute) if origin else None


_FIXED_WIDTHS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x17: 4, 0x19: 0}
_REFERENCE_WIDTHS = {0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCK_LENGTH_WIDTHS = {0x03: 2, 0x04: 4, 0x0A: 1}
_VARIABLE_BLOCKS = (0x09, 0x18)
_VARIABLE_NUMBERS = (0x0D, 0x0F)
_STRING = 0x08
_UNIT_HEADER_BYTES = 11
_DATA_LINE = re.compile(r"\.b(8|16|32|64)\s+([^\n/]+)")


class _Cursor:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def fixed(self, width: int) -> int:
        self.position += width
        return int.from_bytes(self.data[self.position - width : self.position], "little")

    def variable(self) -> int:
        value = shift = 0
        while (byte := self.fixed(1)) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        return value | byte << shift

    def value(self, form: int) -> int | str | bytes:
        if form in _FIXED_WIDTHS:
            return self.fixed(_FIXED_WIDTHS[form])
        if form in _VARIABLE_NUMBERS:
            return self.variable()
        if form == _STRING:
            start, self.position = self.position, self.data.index(0, self.position) + 1
            return self.data[start : self.position - 1].decode(errors="replace")
        if form in _BLOCK_LENGTH_WIDTHS or form in _VARIABLE_BLOCKS:
            length = self.variable() if form in _VARIABLE_BLOCKS else self.fixed(_BLOCK_LENGTH_WIDTHS[form])
            self.position += length
            return self.data[self.position - length : self.position]
        raise CudaCallError(
            f"NVRTC's debug information uses DWARF form {form:#x}, which rawguard cannot read"
        )


def member_offset(member: Entry) -> int | None:
    """Where a member or a base starts in its struct. None for a child that takes no room there."""
    location: int | bytes | None = member.get(Attribute.MEMBER_LOCATION)
    # Before DWARF 3 it is a one-step program: an opcode for "add", and a number.
    return _Cursor(location, 1).variable() if isinstance(location, bytes) else location


def read_entries(ptx: str) -> list[Entry]:
    """Every entry of the program's one compilation unit, in order."""
    abbreviations = _read_abbreviations(_section(ptx, ".debug_abbrev"))
    cursor = _Cursor(_section(ptx, ".debug_info"), _UNIT_HEADER_BYTES)
    entries: dict[int, Entry] = {}
    references: list[tuple[Entry, int, int]] = []
    parents: list[Entry] = []
    while cursor.position < len(cursor.data):
        offset, code = cursor.position, cursor.variable()
        if code == 0:
            del parents[-1:]
            continue
        tag, has_children, forms = abbreviations[code]
        entry = entries[offset] = Entry(tag)
        for attribute, form in forms:
            if form in _REFERENCE_WIDTHS:
                references.append((entry, attribute, cursor.fixed(_REFERENCE_WIDTHS[form])))
            else:
                entry.attributes[attribute] = cursor.value(form)
        if parents:
            parents[-1].children.append(entry)
        if has_children:
            parents.append(entry)
    for entry, attribute, offset in references:
        entry.attributes[attribute] = entries[offset]
    return list(entries.values())


def _read_abbreviations(data: bytes) -> dict[int, tuple[int, bool, list[tuple[int, int]]]]:
    cursor = _Cursor(data)
    abbreviations = {}
    while code := cursor.variable():
        tag, has_children, forms = cursor.variable(), bool(cursor.fixed(1)), []
        while (pair := (cursor.variable(), cursor.variable())) != (0, 0):
            forms.append(pair)
        abbreviations[code] = tag, has_children, forms
    return abbreviations


def _section(ptx: str, name: str) -> bytes:
    """Labels count as zeros: they locate code, which a signature does not need."""
    found = re.search(rf"\.section\s+{re.escape(name)}\s*\{{([^}}]*)\}}", ptx)
    data = bytearray()
    for bits, items in _DATA_LINE.findall(found[1] if found else ""):
        for item in items.split(","):
            number = int(item) if item.strip().lstrip("-").isdigit() else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)
