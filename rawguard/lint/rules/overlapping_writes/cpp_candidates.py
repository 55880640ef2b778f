"""Finds, in the bytes of a C++ file, the writes that are worth a parse."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.callees import lookup
from rawguard.findings.source import Span
from rawguard.lint.rules import mentions
from rawguard.lint.rules.overlapping_writes.aliases import (
    SPREAD,
    TENSOR,
    Aliases,
    closing,
    is_commented,
    is_spreading,
    occurrences,
    opening_around,
)
from rawguard.lint.rules.overlapping_writes.spellings import (
    ATEN_BLAS,
    RAW_OPERANDS,
    RAW_STEMS,
    SPREADING,
    TORCH_IN_PLACE,
    raw_call,
)
from rawguard.lint.syntax.cpp.lexing import (
    skip_space_back,
    skip_template_arguments_back,
    split_commas,
    word_around,
    word_ending_at,
)

_PATH = rb"[A-Za-z_]\w*+(?:(?:\.|->)\w++(?![(<]))*+"
# The first name of an expression, past casts, unless it is only measured or multiplied.
_HEAD = (
    rb"(?:[&*{\s]|\([\w\s:]++\*[\s*]*+\)|\(|\w+_cast\s*<[^()]*>|(?:at|torch)::\w++(?=\()|/\*.*?\*/|\d++\s*+\+)*+"
    rb"(?!nullptr|NULL|true|false)(%s)(?!\s*+(?:::|[\w(*/%%])|\.(?:size|stride|numel|dim|options|scalar_type))"
    % _PATH
)
_OPERAND = re.compile(_HEAD)
_NAMES = re.compile(rb"\[[^]]*+\]|(%s)" % _PATH)
_FUNCTION = re.compile(rb"\n\}")
_ASSIGNMENT = re.compile(rb"=(?<=[\w\s]=)(?!=)\s*+(?=([^;]{0,400}+))(?:%s)?" % _HEAD)
_TENSOR_DECLARATION = re.compile(rb"Tensor\b(?:[\s&>*]|const\b)*+(\w++)")
_TENSOR_CALL = re.compile(rb"_(?:(?<=[a-z0-9]_)|outf?)\(")
_NAMESPACES = (b"at::", b"torch::", b"linalg::", b"fft::", b"special::")
_STORE = re.compile(rb"=(?:(?<=[-+*/]=)|(?<=\) =))(?!=)")
_HAS_TENSOR_VALUES = re.compile(rb"Tensor(?:&| &| [a-z])|torch::")
_CHEVRONS = re.compile(rb">>\s?>\s*\(")
_CALLED = re.compile(rb"\s*(?:<[^;()]{0,200}>\s*)?\(")


class Candidate(NamedTuple):
    kind: str  # raw, tensor, store, launch or restricted
    span: Span  # the callee's name, the `=`, or a place in the launch


def candidates(data: bytes) -> Iterator[Candidate]:
    return (each for each in _writes(data) if not is_commented(data, each.span.start, b"//", b"* "))


def _writes(data: bytes) -> Iterator[Candidate]:
    aliases = Aliases(data, _FUNCTION, _links)
    for name, operands in _raw_calls(data):
        if aliases.any_two_meet(name.start, operands):
            yield Candidate("raw", name)
    if b"__global__" in data:
        for match in _CHEVRONS.finditer(data):
            if _is_suspect(data, aliases, match.end() - 1):
                yield Candidate("launch", Span(match.end() - 1, match.end()))
        for at in (*occurrences(data, b"LaunchKernel"), *occurrences(data, b"LaunchCooperativeKernel")):
            name = word_around(data, at)
            is_packed = aliases.mentions(at, b"{&", b"{ &", b"void*)&", b"void *)&")
            if data.startswith(b"(", name.end) and (is_packed or _is_suspect(data, aliases, name.end)):
                yield Candidate("launch", name)
    for function, positions in _restricting_functions(data).items():
        for at in occurrences(data, function):
            name, call = word_around(data, at), _CALLED.match(data, at + len(function))
            if call and name.start == at and _passes_one_twice(data, aliases, call.end() - 1, positions):
                yield Candidate("restricted", name)
    if _HAS_TENSOR_VALUES.search(data):
        yield from _tensor_writes(data, aliases)


def _raw_calls(data: bytes) -> Iterator[tuple[Span, list[bytes]]]:
    for stem in RAW_STEMS if b"blas" in data else RAW_STEMS[:1]:
        for at in occurrences(data, stem):
            name = word_around(data, at)
            if call := _CALLED.match(data, name.end):
                word = data[slice(*name)].decode(errors="replace")
                is_aten = data.endswith(b"blas::", 0, name.start)
                if spelling := ATEN_BLAS.get(word) if is_aten else raw_call(word):
                    parameters = spelling.parameters.split() or lookup("c", spelling.row).parameters
                    given = zip(parameters, _items(data, call.end() - 1), strict=False)
                    yield name, _heads(data, [item for parameter, item in given if parameter in RAW_OPERANDS])


def _restricting_functions(data: bytes) -> dict[bytes, set[int]]:
    """By name, the positions of the `__restrict__` parameters of those that have several."""
    functions: dict[bytes, set[int]] = {}
    end = 0
    for at in sorted((*occurrences(data, b"restrict"), *occurrences(data, b"RESTRICT"))):
        if at >= end and (opening := opening_around(data, at)) is not None:
            end = closing(data, opening)
            name = word_ending_at(data, skip_template_arguments_back(data, opening))
            if name and data[opening:end].lower().count(b"restrict") > 1:
                items = enumerate(_items(data, opening))
                restricted = (k for k, item in items if b"restrict" in data[slice(*item)].lower())
                functions.setdefault(name, set()).update(restricted)
    return functions


def _passes_one_twice(data: bytes, aliases: Aliases, opening: int, positions: set[int]) -> bool:
    items = [item for k, item in enumerate(_items(data, opening)) if k in positions]
    return aliases.any_two_meet(opening, _heads(data, items))


def _tensor_writes(data: bytes, aliases: Aliases) -> Iterator[Candidate]:
    for match in _TENSOR_CALL.finditer(data):
        opening = match.end() - 1
        word = word_ending_at(data, opening)
        name = Span(opening - len(word), opening)
        if len(match[0]) == 2 and word.decode(errors="replace") not in TORCH_IN_PLACE:
            continue
        if data.endswith(_NAMESPACES, 0, name.start):
            if _is_suspect(data, aliases, opening):
                yield Candidate("tensor", name)
        elif len(match[0]) == 2 and data[name.start - 1] in b".>":
            target = _statement_before(data, name.start)
            if _is_suspect_target(aliases, name.start, target, _operands(data, opening)):
                yield Candidate("tensor", name)
    for match in _STORE.finditer(data) if mentions(data, b"ATen", b"torch", b"at::Tensor") else ():
        at, source = match.start(), _OPERAND.match(data, match.end())
        if not aliases.mentions(at, b"Tensor ", b"Tensor&", b"torch::", b" at::"):
            continue
        if not source and not aliases.mentions(at, *SPREADING):
            continue
        target = _statement_before(data, at)
        is_tensor = TENSOR in aliases.origins(at, _names(target)[:1])
        if is_tensor and _is_suspect_target(aliases, at, target, [source[1]] if source else []):
            yield Candidate("store", Span(*match.span()))


def _is_suspect(data: bytes, aliases: Aliases, opening: int) -> bool:
    operands = _operands(data, opening)
    return bool(operands) and (
        aliases.any_two_meet(opening, operands)
        or SPREAD in aliases.origins(opening, operands)
        or is_spreading(data[opening : closing(data, opening)])
    )


def _is_suspect_target(aliases: Aliases, at: int, target: bytes, sources: list[bytes]) -> bool:
    names = _names(target)
    return is_spreading(target) or SPREAD in aliases.origins(at, names) or aliases.meet(at, names, sources)


def _statement_before(data: bytes, end: int) -> bytes:
    limit = max(end - 400, 0)
    start = max(limit, *(data.rfind(mark, limit, end) for mark in (b";", b"{\n", b"{\r", b") {", b"}\n")))
    return re.sub(rb"//[^\n]*|\b(?:if|for|while) ?\([^\n]*\)\s|\breturn\b|\belse\b", b"", data[start:end])


def _names(code: bytes) -> list[bytes]:
    return [name for name in _NAMES.findall(code) if name]


def _items(data: bytes, opening: int) -> list[Span]:
    return split_commas(data, Span(opening + 1, closing(data, opening)))


def _heads(data: bytes, items: list[Span]) -> list[bytes]:
    return [match[1] for item in items if (match := _OPERAND.match(data, *item))]


def _operands(data: bytes, opening: int) -> list[bytes]:
    parts = []
    for item in _items(data, opening):
        is_list = data[item.start] == ord("{")
        parts += split_commas(data, Span(item.start + 1, item.end - 1)) if is_list else [item]
    return _heads(data, parts)


def _links(text: bytes) -> Iterator[tuple[bytes, bytes, int]]:
    spreads = is_spreading(text)
    yield from ((match[1], TENSOR, match.end()) for match in _TENSOR_DECLARATION.finditer(text))
    for match in _ASSIGNMENT.finditer(text):
        name, at = word_ending_at(text, skip_space_back(text, match.start())), match.end()
        if match[2]:
            yield name, match[2], at
        if spreads and is_spreading(match[1]):
            yield name, SPREAD, at
        if match[1].startswith((b"at::", b"torch::")):
            yield name, TENSOR, at
