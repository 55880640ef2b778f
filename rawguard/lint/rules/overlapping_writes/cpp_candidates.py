"""Finds, in the bytes of a C++ file, the writes that are worth a parse."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.lint.cpp.lexing import (
    skip_space_back,
    skip_template_arguments_back,
    split_commas,
    word_around,
    word_ending_at,
)
from rawguard.lint.findings import Span
from rawguard.lint.rules.overlapping_writes.aliases import (
    SPREAD,
    Aliases,
    closing,
    is_spreading,
    occurrences,
    opening_around,
)
from rawguard.lint.rules.overlapping_writes.spellings import ATEN_BLAS, RAW_STEMS, TORCH_IN_PLACE, raw_call

# The first name of an expression, past casts, and with its members.
_HEAD = (
    rb"(?:\([\w\s:]++\*[\s*]*+\)|\w+_cast\s*<[^()]*>|(?:at|torch)::\w++(?=\()|/\*.*?\*/|[&*({\s]|\d++\s*+\+)*+"
    rb"([A-Za-z_]\w*+(?:(?:\.|->)\w++(?![(<]))*+)(?!\s*+(?:::|\w|\())"
)
_OPERAND = re.compile(_HEAD)
_FUNCTION = re.compile(rb"\n\}")
_ASSIGNMENT = re.compile(rb"=(?<![=!<>]=)(?!=)(?:%s)?" % _HEAD)
_TENSOR_CALL = re.compile(rb"_(?:(?<=[a-z0-9]_)|outf?)\(")
_STORE = re.compile(rb"=(?:(?<=[-+*/]=)|(?<=\) =))(?!=)")
_CHEVRONS = re.compile(rb">>\s?>\s*\(")
_CALLED = re.compile(rb"\s*(?:<[^;()]{0,200}>\s*)?\(")
_NOT_ARRAYS = (b"nullptr", b"NULL", b"true", b"false")


class Candidate(NamedTuple):
    kind: str  # raw, tensor, store, launch or restricted
    span: Span  # the callee's name, the `=`, or the end of the launch's `>>>(`


def candidates(data: bytes) -> Iterator[Candidate]:
    aliases = Aliases(data, _FUNCTION, _links)
    for name, opening in _raw_calls(data):
        if aliases.any_two_meet(opening, _operands(data, opening)):
            yield Candidate("raw", name)
    if b"__global__" in data:
        for match in _CHEVRONS.finditer(data):
            if _is_suspect(data, aliases, match.end() - 1):
                yield Candidate("launch", Span(match.end() - 1, match.end()))
        for at in (*occurrences(data, b"LaunchKernel"), *occurrences(data, b"LaunchCooperativeKernel")):
            yield Candidate("launch", word_around(data, at))
    for function in _restricting_functions(data):
        for at in occurrences(data, function):
            name, call = word_around(data, at), _CALLED.match(data, at + len(function))
            if call and name.start == at and aliases.any_two_meet(at, _operands(data, call.end() - 1)):
                yield Candidate("restricted", name)
    if b"Tensor" in data or b"torch::" in data:
        yield from _tensor_writes(data, aliases)


def _raw_calls(data: bytes) -> Iterator[tuple[Span, int]]:
    for stem in RAW_STEMS if b"blas" in data else RAW_STEMS[:1]:
        for at in occurrences(data, stem):
            name = word_around(data, at)
            if call := _CALLED.match(data, name.end):
                word = data[slice(*name)].decode(errors="replace")
                if raw_call(word) or (word in ATEN_BLAS and data.endswith(b"blas::", 0, name.start)):
                    yield name, call.end() - 1


def _restricting_functions(data: bytes) -> set[bytes]:
    """The names of those with two such parameters."""
    names, end = set(), 0
    for at in sorted((*occurrences(data, b"restrict"), *occurrences(data, b"RESTRICT"))):
        if at >= end and (opening := opening_around(data, at)) is not None:
            end = closing(data, opening)
            if data[opening:end].lower().count(b"restrict") > 1:
                names.add(word_ending_at(data, skip_template_arguments_back(data, opening)))
    return names - {b""}


def _tensor_writes(data: bytes, aliases: Aliases) -> Iterator[Candidate]:
    for match in _TENSOR_CALL.finditer(data):
        opening = match.end() - 1
        word = word_ending_at(data, opening)
        name = Span(opening - len(word), opening)
        is_function = data.endswith(b"::", 0, name.start)
        if len(match[0]) > 2 or is_function:
            if is_function and _is_suspect(data, aliases, opening):
                yield Candidate("tensor", name)
        elif data[name.start - 1] in b".>" and word.decode(errors="replace") in TORCH_IN_PLACE:
            if _is_suspect_target(data, aliases, name.start, _operands(data, opening)):
                yield Candidate("tensor", name)
    if b"Tensor " in data or b"Tensor& " in data or b"torch::" in data:
        for match in _STORE.finditer(data):
            source = _OPERAND.match(data, match.end())
            if _is_suspect_target(data, aliases, match.start(), [source[1]] if source else []):
                yield Candidate("store", Span(*match.span()))


def _is_suspect(data: bytes, aliases: Aliases, opening: int) -> bool:
    operands = _operands(data, opening)
    return bool(operands) and (
        aliases.any_two_meet(opening, [*operands, SPREAD])
        or is_spreading(data[opening : closing(data, opening)])
    )


def _is_suspect_target(data: bytes, aliases: Aliases, end: int, sources: list[bytes]) -> bool:
    limit = max(end - 400, 0)
    start = max(
        data.rfind(b";", limit, end), data.rfind(b"{\n", limit, end), data.rfind(b"{\r", limit, end), limit
    )
    before = data[start:end]
    names = re.findall(
        rb"(?<![\w.>])[A-Za-z_]\w*+(?:(?:\.|->)\w++(?![(<]))*+", re.sub(rb"\[[^]]*\]", b"", before)
    )
    return is_spreading(before) or aliases.meet(end, names, [*sources, SPREAD])


def _operands(data: bytes, opening: int) -> list[bytes]:
    names = []
    for item in split_commas(data, Span(opening + 1, closing(data, opening))):
        is_list = data[item.start] == ord("{")
        for part in split_commas(data, Span(item.start + 1, item.end - 1)) if is_list else [item]:
            if (match := _OPERAND.match(data, *part)) and not _is_measure(data, match.end()):
                names.append(match[1])
    return [name for name in names if (name not in _NOT_ARRAYS and not name.isupper()) or len(name) < 3]


def _is_measure(data: bytes, end: int) -> bool:
    return data.startswith((b".size", b".stride", b".numel", b".dim(", b".options", b".scalar_type"), end)


def _links(data: bytes, function: Span) -> Iterator[list[bytes]]:
    spreads = is_spreading(data[function.start : function.end])
    for match in _ASSIGNMENT.finditer(data, *function):
        names = (
            [match[1]]
            if match[1] and match[1] not in _NOT_ARRAYS and not _is_measure(data, match.end())
            else []
        )
        if spreads and is_spreading(data[match.start() : match.start() + 400].partition(b";")[0]):
            names.append(SPREAD)
        if names:
            yield [word_ending_at(data, skip_space_back(data, match.start())), *names]
