"""The screen for C++."""

from __future__ import annotations

import re
import sys
from bisect import bisect_right
from collections.abc import Container, Iterator
from functools import cached_property, lru_cache

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.launches import LAUNCHERS
from rawguard.lint.rules.overlapping_writes import spellings
from rawguard.lint.rules.overlapping_writes.screens.operands import (
    ASSIGNED,
    IN_PLACE,
    OPERATORS,
    SPREADERS,
    Operands,
    items_of,
    operand_before,
)
from rawguard.lint.syntax.cpp.lexing import (
    opening_of,
    skip_space_back,
    skip_template_arguments_back,
    word_ending_at,
)
from rawguard.lint.syntax.python.text import BRACKETS
from rawguard.lint.syntax.text import Text, find_parts, find_words, lazily_compiled

_REST = rb"(?:[^;()\[\]{}]++|%s)*+" % BRACKETS
_CASTS = re.compile(
    rb"\b\w+_cast\s*+<[^()]*>|<[\w\s:,*&]*+(?:<[^<>();]*+>[\s*&]*+)?>(?=\s*+\()|\btemplate\b"
    rb"|\((?<![\w>)]\()[\w\s:*&]++\)(?=\s*+[\w(&*])"
)
_CALLED = re.compile(rb"\s*+(?:<[^;()]*?>\s*+)?(?:<<\s?<[^;]*?>>\s?>\s*+)?\(")
_IN_PLACE = re.compile(rb"\((?:(?<=_\()|(?<=[_tf\s]\s\()|(?<=_out\()|(?<=_outf\())")
_STORE = lazily_compiled(rb"=(?:(?<=[-+*/%%&|^)]=)|(?<=[)\s]\s=)|(?<=[<>]{2}=))(?!=)(?=(%s))" % _REST)
_SPREADING = [name for name in SPREADERS if not any(other in name for other in SPREADERS - {name})]
_NAMESPACES = (b"at::", b"torch::", b"linalg::", b"fft::", b"special::")
_RESTRICTED = re.compile(rb"(?i)restrict")
# A brace in the first column ends a function if another's head follows. Where none is found, two are one.
_NEXT_FUNCTION = re.compile(rb"\n\}(?=[^;{}=(]*\w[\s&*:>]++(?!if|for|while|switch)\w++\([^;{}]*+\{)")
_KERNEL_HEAD = lazily_compiled(
    rb"__global__(?:[^;{}()]++|__\w++\s*+%s|\(\s*+[\w\s,*+/]*+\)(?!\s*+\{))*+\(" % BRACKETS
)
_POINTER = re.compile(rb"[*\[]|Accessor")
_TEMPLATE_ARGUMENTS = re.compile(rb"<(?:[^<>]++|<[^<>]*+>)*+>")
_PARAMETERS = lazily_compiled(BRACKETS)


@lru_cache(maxsize=1)
def suspects(text: Text) -> list[int]:
    """Return the offset of the `=` or the `(` of each write that may overlap."""
    return sorted(set(_Screen(text).suspects()))


class _Operands(Operands):
    value = lazily_compiled(
        rb"%s(%s)|[({]([^;,(){}]*+)[)}];|\s*+\[\w*+\][\s=]*+(\{%s\})" % (ASSIGNED, _REST, _REST)
    )

    parting = re.compile(b"")  # `*p = 0` looks like a declaration, so no assignment is sure to be the last

    def plain(self, code: bytes) -> bytes:
        bare = super().plain(_CASTS.sub(b"", code) if b"(" in code else code)
        return bare.replace(b"->", b".").replace(b"::", b".")


class _Screen:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._functions: dict[int, Operands] = {}
        self._has_tensors = text.mentions(*spellings.ATEN_MARKS)

    def suspects(self) -> Iterator[int]:
        text = self._text
        for opening, positions in (*spellings.raw_calls_in(text), *self._own_calls()):
            if self._operands(opening).pointers_clash(opening, positions):
                yield opening
        if self._has_tensors:
            yield from filter(
                self._is_suspect_call, [match.start() for match in _IN_PLACE.finditer(text.code)]
            )
            yield from (
                match.start() for match in _STORE.finditer(text.code) if self._is_suspect_store(match)
            )

    def _is_suspect_store(self, match: re.Match[bytes]) -> bool:
        operands, equals = self._operands(match.start()), match.start()
        if not operands.spreads and not operands.origins(operands.plain(match[1])):
            return False
        target, _ = operands.target_of(equals)
        is_store = self._text.code[equals - 1] in OPERATORS or target.endswith(b")")
        return is_store and operands.clash(target, [operands.plain(match[1])], is_elementwise=True)

    def _is_suspect_call(self, opening: int) -> bool:
        code = self._text.code
        end = skip_space_back(code, opening)
        name = word_ending_at(code, end)
        if not name.endswith((b"_", b"_out", b"_outf")):
            return False
        before = skip_space_back(code, end - len(name))
        if code.endswith(b"::", 0, before):
            if not code.endswith(_NAMESPACES, 0, before) or (name.endswith(b"_") and name not in IN_PLACE):
                return False
            operands = self._operands(opening)
            return operands.any_clash(operands.unpacked(operands.arguments(opening)))
        if name not in IN_PLACE or not code.endswith((b".", b"->"), 0, before):
            return False
        operands = self._operands(opening)
        receiver = operands.plain(operand_before(code, before - 1 - code.endswith(b"->", 0, before)))
        return operands.is_suspect_in_place(name, [receiver, *operands.arguments(opening)])

    def _own_calls(self) -> Iterator[tuple[int, Container[int]]]:
        """Yield the calls of kernels and `__restrict__` functions, each with its pointers' positions."""
        text, own, declared = self._text, dict[bytes, set[int]](), set[int]()
        for name, end, positions in self._heads():
            own.setdefault(name, set()).update(positions)
            declared.add(end)
        pointers: dict[bytes, Container[int]] = {**own}
        if text.mentions(b"__global__") and text.mentions(b"Launch"):
            pointers |= {name.encode(): range(each.first, sys.maxsize) for name, each in LAUNCHERS.items()}
        for start, end in find_words(text.code, *(name.decode(errors="replace") for name in pointers)):
            if end not in declared and (call := _CALLED.match(text.code, end)):
                yield call.end() - 1, pointers.get(text.code[start:end], ())

    def _heads(self) -> Iterator[tuple[bytes, int, set[int]]]:
        """Yield the name of each such function, where that ends, and the positions of its pointers."""
        text, code, end = self._text, self._text.code, 0
        kernels = _KERNEL_HEAD.finditer(code) if text.mentions(b"__global__") else ()
        marks = {head.end() - 1: _POINTER for head in kernels}
        for at in sorted(find_parts(code, filter(text.mentions, spellings.RESTRICT_MARKS))):
            if at >= end:
                marks.setdefault(opening_of(code, at, start=code.rfind(b";", 0, at) + 1), _RESTRICTED)
                end = code.find(b")", at)
        for opening, mark in marks.items():
            group, end = _PARAMETERS.match(code, opening), skip_template_arguments_back(code, opening)
            parameters = items_of(_TEMPLATE_ARGUMENTS.sub(b"", group[0][1:-1])) if group else []
            positions = {k for k, each in enumerate(parameters) if mark.search(each)}
            if len(positions) > (mark is _RESTRICTED) and (name := word_ending_at(code, end)):
                yield name, end, positions

    @cached_property
    def _starts(self) -> list[int]:
        code = self._text.code
        return [0, *(match.start() for match in _NEXT_FUNCTION.finditer(code)), len(code) + 1]

    def _operands(self, offset: int) -> Operands:
        index = bisect_right(self._starts, offset)
        if index not in self._functions:
            code, function = self._text.code, Span(*self._starts[index - 1 : index + 1])
            spreads = self._has_tensors and any(code.find(name, *function) >= 0 for name in _SPREADING)
            self._functions[index] = _Operands(
                code, function, (b"at", b"torch").__contains__, spreads=spreads
            )
        return self._functions[index].at(offset)
