"""C++ names out of the compiler's mangled symbols."""

from __future__ import annotations

import ctypes
import functools
import re

# Namespaces that nobody writes: the unnamed one, and inline ones that carry a library's version.
_UNWRITTEN = re.compile(r"\(anonymous namespace\)::|(?<=::)(__\d+|(THRUST_|CUB_)?_?V?_?\d{6}_\w+)::")
_AFTER_NAME = re.compile(r"[*&]| const\b| volatile\b| [(\[]")


@functools.cache
def demangle(symbol: str) -> str:
    """A symbol that is not mangled comes back as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]  # CuPy has loaded it already
    function.restype = ctypes.c_void_p
    text = function(symbol.encode(), None, None, None)
    if not text:
        return symbol
    readable = ctypes.string_at(text).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return _UNWRITTEN.sub("", readable).replace(" >", ">")


def split_function(text: str) -> tuple[str, list[str]]:
    """`"void f<int>(a::B const*, int)"` gives `"f<int>"` and the types' bare names, `["a::B", "int"]`."""
    masked = _mask_nested(text)
    start = masked.rfind("(")
    if start < 0:
        return text, []
    listed, names, position = text[start + 1 : masked.rindex(")")], [], 0
    for part in _mask_nested(listed).split(", "):
        end = _AFTER_NAME.search(part)
        names.append(listed[position : position + (end.start() if end else len(part))])
        position += len(part) + len(", ")
    return text[:start].removeprefix("void "), names


def _mask_nested(text: str) -> str:
    """Blanks out whatever stands between brackets."""
    masked, depth = [], 0
    for character in text:
        depth -= character in ">)"
        masked.append("_" if depth else character)
        depth += character in "<("
    return "".join(masked)
