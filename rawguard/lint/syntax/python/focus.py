"""Narrows a Python file to the definitions that bear on some places in it, before it is parsed."""

from __future__ import annotations

from collections.abc import Iterable

from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.text import Definition
from rawguard.lint.syntax.text import words_in


def focused(file: PythonFile, offsets: Iterable[int]) -> PythonFile:
    """Return the file with only the functions at these offsets, their classes, and all that those name."""
    text, code = file.text, file.text.code
    wanted = set(filter(None, map(text.definition_at, offsets)))
    others: dict[bytes, list[Definition]] = {}  # by a word that draws them in
    pieces, position = [], 0
    for definition in text.definitions:
        others.setdefault(_group(definition), []).append(definition)
        pieces.append(code[position : definition.span.start])
        position = definition.span.end
    words = words_in(b" ".join([*pieces, code[position:]]))
    pending = [*wanted, *(each for word in words & others.keys() for each in others.pop(word))]
    for definition in pending:
        words = words_in(code[slice(*definition.span)]) | {_group(definition)}
        pending += (each for word in words & others.keys() for each in others.pop(word))
    return PythonFile(text, pending)


def _group(definition: Definition) -> bytes:
    """A function is drawn in by its name, and a method by any other method of its class."""
    return (f"{definition.owner}." if definition.owner else definition.name).encode()
