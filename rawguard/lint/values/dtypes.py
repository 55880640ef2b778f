"""The C++ types that can be read without a compiler, and when one's bytes are wrong for another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.model import Function
from rawguard.lint.syntax.cpp.file import CppFile

_NAMED = {
    "bool": "bool",
    "float": "float32",
    "double": "float64",
    **dict.fromkeys(("half", "__half"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), "bfloat16"),
    **dict.fromkeys(("complex<float>", "cuComplex", "cuFloatComplex"), "complex64"),
    **dict.fromkeys(("complex<double>", "cuDoubleComplex"), "complex128"),
    **dict.fromkeys(("size_t", "uintptr_t"), "uint64"),
    **dict.fromkeys(("ptrdiff_t", "ssize_t", "intptr_t"), "int64"),
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_INTEGER_WORDS = frozenset({"signed", "unsigned", "char", "short", "int", "long"})
_NOISE = re.compile(
    r"\b(?:const|constexpr|static|volatile|struct|typename|_*restrict_*|__grid_constant__)\b"
    r"|\b(?:cuda::std|std|thrust) ?:: ?|&"
)
_BIT_PATTERNS = ("float16", "bfloat16")  # These often travel as shorts.
_MAX_ALIASES = 8


class CType(NamedTuple):
    dtype: str | None  # as NumPy names it; None for a struct, a vector, `void` or anything unknown
    pointers: int = 0


class TypeReader:
    """Knows the plain typedefs of the sources that are compiled together, and which names are macros."""

    def __init__(self, files: Iterable[CppFile], options: str = "") -> None:
        self._aliases: dict[str, str] = {}
        self._unsure = set(re.findall(r"(?:-D|--define-macro[= ])\s*(\w+)", options))
        counts: Counter[str] = Counter()
        for file in files:
            self._unsure.update(macro.name for macro in file.directives.macros)
            parameters = re.findall(rb"(?:typename|class)\s+(\w+)\s*[,=>]", file.flat)
            self._unsure.update(name.decode() for name in parameters)
            for name, meanings in file.aliases.items():
                at, self._aliases[name] = meanings[0]
                counts[name] += len(meanings)
                if counts[name] > 1 or any(file.blocks.around(at)) or file.directives.branch_at(at):
                    self._unsure.add(name)

    def parameter(self, written: str) -> CType:
        """Return what a kernel receives for a parameter of this type. For a reference, that is an address."""
        declared = self.read(written)
        return declared._replace(pointers=declared.pointers + ("&" in re.sub(r"<.*>", "", written)))

    def read(self, written: str) -> CType:
        pointers = 0
        for _ in range(_MAX_ALIASES):
            base = _NOISE.sub(" ", written)
            pointers += re.sub(r"<.*>", "", base).count("*")
            words = re.sub(r"\s*([<>])\s*", r"\1", base.replace("*", " ")).split()
            if not self._unsure.isdisjoint(re.findall(r"\w+", base)):
                break
            if words and _INTEGER_WORDS.issuperset(words):
                return CType(_integer(words), pointers)
            if len(words) != 1 or words[0] not in self._aliases:
                return CType(_NAMED.get(" ".join(words)), pointers)
            written = self._aliases[words[0]]
        return CType(None, pointers)


reader_of = lru_cache(maxsize=4)(TypeReader)


def _integer(words: list[str]) -> str:
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return f"uint{bits}" if "unsigned" in words else f"int{bits}"


def has_fixed_parameters(kernel: Function) -> bool:
    """Tell whether the number of a kernel's parameters is sure, whatever macros and templates hold."""
    written = kernel.file.text(Span(kernel.span.end, kernel.body.start))
    # `___` is what is left of a hole in an f-string.
    if "#" in written or "..." in written:
        return False
    for parameter in kernel.parameters:
        words = re.findall(r"[\w:]+", re.sub(r"<.*>", "", _NOISE.sub(" ", parameter.type)))
        is_builtin = _INTEGER_WORDS.issuperset(words) or words[0] in _NAMED or words[0] == "void"
        is_one_type = len(words) == 1 or _INTEGER_WORDS.issuperset(words)
        may_expand = "___" in parameter.name or not (parameter.name or is_builtin or "*" in parameter.type)
        if may_expand or "(" in parameter.type or not is_one_type:
            return False
    return True


def kind_of(dtype: str) -> str:
    """Return int, float or complex. A bool is a small integer."""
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


def _is_bit_pattern(sent: str, declared: str) -> bool:
    others = [dtype for dtype in (sent, declared) if dtype not in _BIT_PATTERNS]
    return others in (["int16"], ["uint16"])


def types_differ(sent: CType, declared: CType) -> bool:
    if bool(sent.pointers) != bool(declared.pointers):
        number = declared.dtype if sent.pointers else sent.dtype
        return number is not None and not is_address(number)
    if sent.dtype is None or declared.dtype is None or max(sent.pointers, declared.pointers) > 1:
        return False
    if sent.pointers:
        return sent.dtype not in ("int8", "uint8") and elements_differ(sent.dtype, declared.dtype)
    return value_differs(sent.dtype, declared.dtype)
