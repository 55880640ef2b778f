"""Rules out, from the text alone, a file whose CUDA calls all lie in functions that import does not reach.

Nearly every file that uses CUDA is such a file, and this is far cheaper than parsing it. Whatever is
misread here must count as running on import.
"""

from __future__ import annotations

import re

from rawguard.lint.api import array_names
from rawguard.lint.rules.import_time_cuda import TORCH_CUDA
from rawguard.lint.rules.import_time_cuda.initialisers import CUPY_CALLS, FACTORIES
from rawguard.lint.syntax.python.text import COMMENT_OR_STRING

_DEFINITION = re.compile(
    rb"""\n(?P<indent>[ \t]*+)(?:
        class[ ]++(?P<class>\w++)
      | (?:async[ ])?def[ ]++(?P<name>\w++)
        (?P<head>(?:[^)]{0,4000}+\)){1,50}?)\s*+(?:->[^:]{0,1000}+)?:
        (?P<body>[^\n]*+(?:\n(?:(?P=indent)[ \t][^\n]*+|[ \t\r]*+(?=\n)))*+)
    )""",
    re.VERBOSE,
)
# These two search reversed text, where they start with a literal.
_CALLED = re.compile(rb"\( *+(\w++)")
_RENAMED = re.compile(rb" sa (\w++)|\n[ \t\r]*+(\w++)\.[\w.]++ *+=")
_DECORATOR = re.compile(rb"@(\w++)")
_ON_DEVICE = re.compile(rb"device\s*=(?!=)")


def _last_words(*names: str) -> frozenset[bytes]:
    return frozenset(name.rpartition(".")[2].encode() for name in names)


_TORCH_CALLS = _last_words(*TORCH_CUDA.split(), "cuda", "to", "load")
_CUPY_CALLS = _last_words(*CUPY_CALLS, "Device", "Stream")
_FACTORIES = _last_words(*FACTORIES, *array_names.TORCH_NEW_METHODS)


def may_initialise_on_import(data: bytes) -> bool:
    top_level, bodies = _split(b"\n" + COMMENT_OR_STRING.sub(_code_in, data) + b"\n")
    wanted = _TORCH_CALLS | _CUPY_CALLS if b"cupy" in data else _TORCH_CALLS
    renamed = {(imported or assigned)[::-1] for imported, assigned in _RENAMED.findall(top_level[::-1])}
    if (wanted | _FACTORIES) & renamed - {b"cuda"}:
        return True
    pending = [top_level]
    while pending:
        code = pending.pop()
        called = {name[::-1] for name in set(_CALLED.findall(code[::-1]))}
        allocates = called & _FACTORIES or re.search(rb"nn(?: import|\.[A-Z]\w*\()", code)
        if called & wanted or (allocates and _ON_DEVICE.search(code)):
            return True
        for name in called.union(_DECORATOR.findall(code)) & bodies.keys():
            pending += bodies.pop(name)
    return False


def _code_in(match: re.Match[bytes]) -> bytes:
    """The holes of an f-string are code."""
    found, start = match[0], match.start()
    has_holes = (
        b"{" in found and found[:1] != b"#" and b"f" in match.string[max(start - 2, 0) : start].lower()
    )
    return found.replace(b"\n", b" ") if has_holes else b""


def _split(code: bytes) -> tuple[bytes, dict[bytes, list[bytes]]]:
    """The code outside functions, and the functions' bodies by the name that calls them."""
    outside, position, owner = [], 0, b""
    bodies: dict[bytes, list[bytes]] = {}
    for match in _DEFINITION.finditer(code):
        outside += [code[position : match.start()], match["head"] or b""]
        position, owner = match.end(), match["class"] or owner
        if name := match["name"]:
            bodies.setdefault(owner if name == b"__init__" else name, []).append(match["body"])
    return b"\n".join([*outside, code[position:]]), bodies
