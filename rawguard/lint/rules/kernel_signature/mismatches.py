"""When copying an argument's bytes into a parameter gives the kernel something else."""

from __future__ import annotations

import re

_BIT_PATTERNS = ("float16", "bfloat16")  # these often travel as shorts


def kind_of(dtype: str) -> str:
    """int, float or complex. A bool is a small integer."""
    return "complex" if "complex" in dtype else "float" if "float" in dtype else "int"


def size_of(dtype: str) -> int:
    return int(re.sub(r"\D", "", dtype) or 8) // 8


def is_address(dtype: str) -> bool:
    return dtype in ("int64", "uint64")


def value_differs(sent: str, declared: str) -> bool:
    """A narrower integer gets the low bytes, which are right whenever the value fits."""
    if kind_of(sent) == kind_of(declared) == "int":
        return size_of(sent) < size_of(declared)
    return sent != declared and not _is_bit_pattern(sent, declared)


def elements_differ(sent: str, declared: str) -> bool:
    """A pointer to bytes suits any array, and a complex array may be read as its parts."""
    if declared in ("int8", "uint8") or _is_bit_pattern(sent, declared):
        return False
    if {kind_of(sent), kind_of(declared)} == {"complex", "float"}:
        whole, part = sorted((sent, declared))
        return size_of(whole) != 2 * size_of(part)
    if kind_of(sent) == kind_of(declared) == "int":
        return size_of(sent) != size_of(declared)
    return sent != declared


def fits(number: int, declared: str) -> bool:
    bits = 8 * size_of(declared)
    # The sign of a plain `char` is not fixed, and C++ too takes -1 for an unsigned type's largest value.
    if bits == 8 or declared.startswith("u"):
        return -128 <= number < 1 << bits
    return -(1 << bits - 1) <= number < 1 << bits - 1


def count_message(kernel: str, given: int, expected: int) -> str:
    outcome = "the kernel reads past the last" if given < expected else "the rest are dropped"
    return f"`{kernel}` takes {expected} argument{'s' * (expected != 1)} but is given {given}, so {outcome}"


def _is_bit_pattern(sent: str, declared: str) -> bool:
    others = [dtype for dtype in (sent, declared) if dtype not in _BIT_PATTERNS]
    return others in (["int16"], ["uint16"])
