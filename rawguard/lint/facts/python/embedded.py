"""Finds the CUDA C++ that a Python file holds in strings and passes to a compiler."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.lint.api.python import COMPILERS
from rawguard.lint.model import Event, Term
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.tree import string_pieces
from rawguard.lint.values.names import names_of

# These hand on the text that they are given, or fill holes in it.
_PASS_THROUGH = frozenset(
    {
        "format",
        "replace",
        "strip",
        "lstrip",
        "rstrip",
        "encode",
        "join",
        "substitute",
        "safe_substitute",
        "dedent",
        "Template",
    }
)
_ESCAPES = {b"\\n": b" \n", b"\\\\": b" \\", b'\\"': b' "', b"\\'": b" '"}


def compiled_strings(call: Event) -> Iterator[Term]:
    """Yield the strings that may be a part of what a call compiles."""
    names = [name.rpartition(".")[2] for name in (*names_of(call.callee), call.name)]
    positions, keywords = next((COMPILERS[name] for name in names if name in COMPILERS), ((), ()))
    pending = [*map(call.argument, positions), *(call.argument(None, keyword) for keyword in keywords)]
    seen = set()
    for term in (each.original for each in pending if each):
        if id(term) not in seen:
            seen.add(id(term))
            if term.kind in ("text", "template"):
                yield term
            is_joined = term.kind in ("template", "list", "operation", "splat", "updated", "carried")
            pending += (
                term.parts if is_joined or (term.event and term.name in _PASS_THROUGH) else term.choices
            )


def as_cpp(file: PythonFile, string: Term) -> bytes:
    """Return the C++ in a string, at the same offsets. Escapes are undone, and holes become names."""
    code, data = bytearray(b" " * (string.end - string.start)), file.source.parseable
    for (start, end), kind in string_pieces(file, string.span):
        content = b"_" * (end - start) if kind == "hole" else data[start:end]
        if kind == "escaped":
            content = re.sub(
                rb"(?s)\\\r?.", lambda found: _ESCAPES.get(found[0], b" " * len(found[0])), content
            )
        code[start - string.start : end - string.start] = content
    return bytes(code)
