"""CUDA C++ that a Python file holds in strings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Node

from rawguard.findings.source import Source, Span
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.python.compilers import COMPILERS, names_a_compiler
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, last_name, text, unwrapped
from rawguard.lint.syntax.trees import operands

# These hand on the text they are given, or fill holes in it.
_PASS_THROUGH = frozenset(
    {"format", "replace", "strip", "lstrip", "rstrip", "encode", "join", "substitute", "safe_substitute"}
    | {"dedent", "Template"}
)
_ESCAPES = {b"\\n": b" \n", b"\\\\": b" \\", b'\\"': b' "', b"\\'": b" '"}


@dataclass(frozen=True)
class Embedded:
    """`file` has the layout of the Python text, with escapes undone and `{holes}` turned into names."""

    file: CppFile
    start: int

    def outside(self, span: Span) -> Span:
        return Span(self.start + span.start, self.start + span.end)


def embed(file: PythonFile, string: Node) -> Embedded:
    """For a `string` or `concatenated_string` node."""
    start, data = string.start_byte, file.source.parseable
    code = bytearray(b" " * (string.end_byte - start))
    for part in operands(string) if string.type == "concatenated_string" else [string]:
        prefix = text(part.child(0)).lower() if part.child_count else ""
        for piece in part.named_children:
            content = data[piece.start_byte : piece.end_byte]
            if piece.type == "interpolation":
                content = b"_" * len(content)
            elif piece.type != "string_content":
                continue
            elif "r" not in prefix:
                content = re.sub(
                    rb"\\\r?.", lambda m: _ESCAPES.get(m[0], b" " * len(m[0])), content, flags=re.DOTALL
                )
            code[piece.start_byte - start : piece.end_byte - start] = content
    return Embedded(CppFile(Source(f"{file.source.path}.cu", bytes(code))), start)


@lru_cache(maxsize=1)
def compiled_strings(file: PythonFile) -> list[Embedded]:
    """Return the C++ in the strings that the file passes to a compiler."""
    if not names_a_compiler(file.text):
        return []
    strings: dict[int, Node] = {}
    seen: set[int] = set()
    for call in file.calls(*COMPILERS):
        callee = field(call, "function")
        names = [name.rpartition(".")[2] for name in file.names_of(callee)] + [
            text(callee and last_name(callee))
        ]
        positions, keywords = next((COMPILERS[name] for name in names if name in COMPILERS), ((), ()))
        arguments = arguments_of(call)
        for argument in [*map(arguments.get, positions), *map(arguments.keywords.get, keywords)]:
            strings.update((string.start_byte, string) for string in _strings_in(file, argument, seen))
    return [embed(file, strings[start]) for start in sorted(strings)]


def _strings_in(file: PythonFile, value: Node | None, seen: set[int]) -> Iterator[Node]:
    if value is None or value.id in seen:
        return
    seen.add(value.id)
    value = unwrapped(value)
    parts: list[Node | None] = []
    if value.type in ("string", "concatenated_string"):
        yield value
        holes = [hole for part in (value, *value.named_children) for hole in part.named_children]
        parts += [field(hole, "expression") for hole in holes if hole.type == "interpolation"]
    elif value.type in ("list", "tuple", "binary_operator", "list_splat"):
        parts += operands(value)
    elif value.type == "conditional_expression":
        parts += operands(value)[::2]
    elif value.type == "call" and (callee := field(value, "function")):
        if text(last_name(callee)) in _PASS_THROUGH:
            parts += [field(callee, "object"), *arguments_of(value).positional[-1:]]
    else:
        for binding in file.bindings(value):
            if binding.kind in ("assignment", "augmented"):
                parts += [binding.value, binding.target if binding.kind == "augmented" else None]
    for part in parts:
        yield from _strings_in(file, part, seen)
