"""The C++ types that can be read without a compiler: numbers, and pointers to anything."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function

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
_ALIAS = re.compile(rb"typedef\s+([\w\s:<>*]{1,80}?)\s*\b(\w+)\s*;|using\s+(\w+)\s*=([^;]{1,200});")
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
            for match in _ALIAS.finditer(file.flat):
                name, at = (match[2] or match[3]).decode(), match.start()
                self._aliases[name] = (match[1] or match[4]).decode(errors="replace")
                counts[name] += 1
                is_local = next(file.blocks_around(at), None) is not None
                if counts[name] > 1 or is_local or file.directives.branch_at(at):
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


def _integer(words: list[str]) -> str:
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return f"{'u' * ('unsigned' in words)}int{bits}"


def has_fixed_parameters(file: CppFile, kernel: Function) -> bool:
    """Whether each item of the parameter list is one parameter, whatever the macros and templates hold."""
    start, end = kernel.parameter_list
    written = file.code[start:end]
    # `___` is what is left of a hole in an f-string.
    if b"#" in written or b"..." in written or written != file.flat[start:end]:
        return False
    for parameter in kernel.parameters:
        words = re.findall(r"[\w:]+", re.sub(r"<.*>", "", _NOISE.sub(" ", parameter.type)))
        is_builtin = _INTEGER_WORDS.issuperset(words) or words[0] in _NAMED or words[0] == "void"
        is_one_type = len(words) == 1 or _INTEGER_WORDS.issuperset(words)
        may_expand = "___" in parameter.name or not (parameter.name or is_builtin or "*" in parameter.type)
        if may_expand or "(" in parameter.type or not is_one_type:
            return False
    return True
