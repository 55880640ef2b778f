"""A parameter's C++ type, with every typedef resolved, in the terms that a launch needs."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, replace

from rawguard.runtime.launch.dwarf import Attribute, Entry, Tag, member_offset
from rawguard.runtime.launch.names import demangle


class Kind(enum.Enum):
    VOID = enum.auto()
    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    ENUM = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    VECTOR = enum.auto()
    STRUCT = enum.auto()
    POINTER = enum.auto()


INTEGER_KINDS = frozenset({Kind.BOOL, Kind.SIGNED, Kind.UNSIGNED, Kind.ENUM})


@dataclass(frozen=True)
class CudaType:
    spelling: str
    kind: Kind
    size: int  # 0 for void, and for a struct that is only declared
    alignment: int = 1  # 1 where it is not known
    dtype: str = ""  # the array dtype that holds it; for a vector, one of its lanes
    const: bool = False
    target: CudaType | None = None  # what a pointer points to; for a pointer to arrays, their element
    unpadded_size: int = 0  # where a struct's last member ends


_QUALIFIERS = {Tag.CONST: "const", Tag.VOLATILE: "volatile"}
_TRANSPARENT = (Tag.CONST, Tag.VOLATILE, Tag.RESTRICT, Tag.TYPEDEF)
_POINTERS = (Tag.POINTER, Tag.REFERENCE, Tag.RVALUE_REFERENCE)
_RECORDS = (Tag.STRUCT, Tag.CLASS, Tag.UNION)
_BASE_ENCODINGS = {
    2: (Kind.BOOL, "bool"),
    4: (Kind.FLOAT, "float{bits}"),
    5: (Kind.SIGNED, "int{bits}"),
    6: (Kind.SIGNED, "int{bits}"),
}
_VECTOR_LANES = {
    "char": ("int8", 1),
    "uchar": ("uint8", 1),
    "short": ("int16", 2),
    "ushort": ("uint16", 2),
    "int": ("int32", 4),
    "uint": ("uint32", 4),
    "long": ("int64", 8),
    "ulong": ("uint64", 8),
    "longlong": ("int64", 8),
    "ulonglong": ("uint64", 8),
    "float": ("float32", 4),
    "double": ("float64", 8),
}


def _library_types() -> dict[str, CudaType]:
    """The structs of CUDA and CuPy that stand for numbers."""
    types = [
        *(CudaType(name, Kind.FLOAT, 2, 2, "float16") for name in ("__half", "float16")),
        *(CudaType(name, Kind.FLOAT, 2, 2, "bfloat16") for name in ("__nv_bfloat16", "bfloat16")),
        CudaType("__nv_fp8_e4m3", Kind.FLOAT, 1, 1, "float8_e4m3fn"),
        CudaType("__nv_fp8_e5m2", Kind.FLOAT, 1, 1, "float8_e5m2"),
        CudaType("__half2", Kind.VECTOR, 4, 4, "float16"),
        CudaType("__nv_bfloat162", Kind.VECTOR, 4, 4, "bfloat16"),
    ]
    for space in ("thrust::", "cuda::std::", ""):
        types.append(CudaType(f"{space}complex<float>", Kind.COMPLEX, 8, 8, "complex64"))
        types.append(CudaType(f"{space}complex<double>", Kind.COMPLEX, 16, 16, "complex128"))
    for lane, (dtype, width) in _VECTOR_LANES.items():
        for count in (1, 2, 3, 4):
            alignment = width if count == 3 else min(width * count, 16)
            types.append(CudaType(f"{lane}{count}", Kind.VECTOR, width * count, alignment, dtype))
        if width == 8:
            types += [CudaType(f"{lane}4_{bound}a", Kind.VECTOR, 32, bound, dtype) for bound in (16, 32)]
    return {each.spelling: each for each in types}


_LIBRARY_TYPES = _library_types()


def strip_qualifiers(entry: Entry | None) -> tuple[Entry | None, set[int]]:
    """The type under any typedefs and qualifiers, and the tags of those."""
    tags = set()
    while entry is not None and entry.tag in _TRANSPARENT:
        tags.add(entry.tag)
        entry = entry.get(Attribute.TYPE)
    return entry, tags


def may_lack_scope(qualified: Entry | None) -> bool:
    """Whether the type ends in a class or enumeration whose namespace the debug information may omit."""
    entry, _ = strip_qualifiers(qualified)
    if entry is None or entry.tag not in (*_RECORDS, Tag.ENUMERATION):
        return entry is not None and may_lack_scope(entry.get(Attribute.TYPE))
    name = entry.get(Attribute.NAME) or ""
    return not name.startswith("_Z") and ("<" in name or name not in _LIBRARY_TYPES)


def type_of(qualified: Entry | None, full_name: str | None = None) -> CudaType:
    """`full_name` is that of the class or enumeration in which the type ends, if it is known.

    The spelling leaves out the outermost qualifiers, which are no part of a signature.
    """
    entry, tags = strip_qualifiers(qualified)
    bare = _bare_type(entry, full_name)
    return replace(bare, const=bare.const or Tag.CONST in tags)


def _bare_type(entry: Entry | None, full_name: str | None) -> CudaType:
    spelling = _spell(entry, full_name)
    if entry is None:
        return CudaType(spelling, Kind.VOID, 0)
    size = entry.get(Attribute.BYTE_SIZE) or 0
    if entry.tag in _POINTERS:
        return CudaType(
            spelling, Kind.POINTER, 8, 8, "uint64", target=type_of(entry.get(Attribute.TYPE), full_name)
        )
    if entry.tag == Tag.ARRAY:
        return type_of(entry.get(Attribute.TYPE), full_name)
    if entry.tag == Tag.ENUMERATION:
        return CudaType(spelling, Kind.ENUM, size, size or 1, f"int{size * 8}")
    if entry.tag == Tag.BASE:
        kind, dtype = _BASE_ENCODINGS.get(entry.get(Attribute.ENCODING), (Kind.UNSIGNED, "uint{bits}"))
        size = min(size, 8) if spelling == "double" else size  # device code makes a long double a double
        return CudaType(spelling, kind, size, size or 1, dtype.format(bits=size * 8))
    if entry.tag in _RECORDS:
        known = _LIBRARY_TYPES.get(spelling)
        if known and size in (0, known.size):
            return known
        ends = (
            offset + _size_of(member.get(Attribute.TYPE))
            for member in entry.children
            if (offset := member_offset(member)) is not None
        )
        return CudaType(spelling, Kind.STRUCT, size, unpadded_size=min(max(ends, default=0), size))
    return CudaType(spelling, Kind.VOID, 0, const=entry.tag == Tag.FUNCTION_TYPE)


def _size_of(qualified: Entry | None) -> int:
    entry, _ = strip_qualifiers(qualified)
    if entry is not None and entry.tag == Tag.ARRAY:
        count: int = math.prod(child.get(Attribute.COUNT) or 0 for child in entry.children)
        return count * _size_of(entry.get(Attribute.TYPE))
    return 0 if entry is None else entry.get(Attribute.BYTE_SIZE) or 8  # a pointer states none


def _spell(qualified: Entry | None, full_name: str | None, declarator: str = "") -> str:
    """The type as C++ writes it around `declarator`, the stars and brackets met on the way to it."""
    entry, tags = strip_qualifiers(qualified)
    if entry is None:
        name = "void"
    elif entry.tag in _POINTERS:
        # A pointer's own `volatile` is left out: it stands in for __restrict__ (see signature.py).
        inner = (
            ("*" if entry.tag == Tag.POINTER else "&") + (" const" if Tag.CONST in tags else "") + declarator
        )
        target, _ = strip_qualifiers(entry.get(Attribute.TYPE))
        binds_tighter = target is not None and target.tag in (Tag.ARRAY, Tag.FUNCTION_TYPE)
        return _spell(entry.get(Attribute.TYPE), full_name, f"({inner})" if binds_tighter else inner)
    elif entry.tag == Tag.ARRAY:
        extents = "".join(f"[{child.get(Attribute.COUNT) or ''}]" for child in entry.children)
        name, declarator = _spell(entry.get(Attribute.TYPE), full_name, declarator + extents), ""
    elif entry.tag == Tag.FUNCTION_TYPE:
        parameters = ", ".join(type_of(child.get(Attribute.TYPE)).spelling for child in entry.children)
        return _spell(entry.get(Attribute.TYPE), full_name, f"{declarator}({parameters})")
    elif full_name and entry.tag in (*_RECORDS, Tag.ENUMERATION):
        name = full_name
    else:
        name = _readable_name(entry.get(Attribute.NAME) or "(unnamed)")
    return "".join(f"{word} " for tag, word in _QUALIFIERS.items() if tag in tags) + name + declarator


def _readable_name(name: str) -> str:
    if name.startswith("**128-BIT"):
        return "unsigned __int128" if "UNSIGNED" in name else "__int128"
    return demangle(name)
