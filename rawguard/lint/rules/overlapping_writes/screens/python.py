"""The screen for Python."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from rawguard.callees import CALLEES
from rawguard.findings.source import Span
from rawguard.lint.overlap import view_names
from rawguard.lint.rules.overlapping_writes import spellings
from rawguard.lint.rules.overlapping_writes.screens.operands import (
    ASSIGNED,
    ELEMENTWISE,
    FILLS,
    IN_PLACE,
    OPERATORS,
    SPREADERS,
    Operands,
    any_of,
    items_of,
    operand_before,
)
from rawguard.lint.syntax.cpp.lexing import opening_of, skip_space, skip_space_back, word_ending_at
from rawguard.lint.syntax.python.text import BRACKETS, REST, PythonText
from rawguard.lint.syntax.text import find_parts, find_words, last_words, lazily_compiled

# The `=` of a store to a subscript or of an in-place operator. After a wider gap it may be either.
_EQUALS = rb"""=(?:(?<=[-+*/%&|^@\])]=)|(?<=[\])\s]\s=)|(?<=[<>]{2}=))(?<!"\] =)(?!=)"""
# The first of its values has no operator, no literal, and no call but those that give views.
_PART = rb"[ \t.]++|\\\r?\n|(?!None|True|False)[^\W\d]\w*+(?!\()|%s?%s" % (any_of(view_names.CALLS), BRACKETS)
_STORE_OF_VIEW = lazily_compiled(
    rb"%s(?=[ \t]*+(?![\[{])(?:%s)++(?:[,;\r\n]|\Z))(?=(%s))" % (_EQUALS, _PART, REST)
)
_STORE = lazily_compiled(rb"%s(?=(%s))" % (_EQUALS, REST))
_IN_PLACE_OR_LAUNCH = re.compile(rb"\((?:(?<=[^_]_\()|(?<=\]\()|(?<=[_\]\s]\s\())")
# These go wrong only if their output is spread.
_SAFE_WRITE = re.compile(rb"inplace(?=\s*+=\s*+True)|\b%s\b" % any_of({"fill", *spellings.INPUT_COUNTS}))
_ANY_CALL, _CALL_OF_RESULT = re.compile(rb"\((?<=[\w) ]\()"), re.compile(rb"\((?<=\)\()")
_GENERATED = re.compile(rb"(\w++)\s*+(?::[^=\n]*+)?=[\s\w.(]*?(?:Elementwise|Reduction)Kernel\b")

# The functions that may take an output by position, each with how many arguments that needs.
_WRITERS = {
    library: {name.encode(): 3 for name in spellings.WITH_TWO_OUTPUTS}
    | {
        name.rpartition(".")[2].encode(): max(callee.parameters.index(callee.outputs[0]) + 1, 2)
        for name, callee in CALLEES[library].items()
        if name[0].islower() and callee.outputs[0] in callee.parameters
    }
    for library in ("numpy", "cupy")
}
_TABLE_WORDS = last_words(view_names.CALLS - {"numpy"}) | SPREADERS | IN_PLACE | _WRITERS["cupy"].keys()


@lru_cache(maxsize=1)
def suspects(text: PythonText) -> list[int]:
    """Return the offset of the `=` or the `(` of each write that may overlap."""
    code = text.code
    renamed = _TABLE_WORDS.intersection(word_ending_at(code, at) for at in find_parts(code, [b" as "]))
    if renamed and not renamed.isdisjoint(text.imported_words):
        return [match.start() for match in re.finditer(rb"[=(]", code)]  # Its names are not the tables'.
    return sorted(set(_Screen(text).suspects()))


class _Operands(Operands):
    value = lazily_compiled(rb"%s(%s)" % (ASSIGNED, REST))
    parting = re.compile(rb"el(?:se|if)\b")


class _Call(NamedTuple):
    operands: Operands
    name: bytes
    arguments: list[bytes]  # a method's receiver is the first


class _Screen:
    def __init__(self, text: PythonText) -> None:
        self._text, self._code, self._words = text, text.code, text.vocabulary
        self._functions: dict[Span, Operands] = {}
        self._has_cupy = not self._words.isdisjoint((b"cupy", b"cupyx"))
        self._writers = (
            _WRITERS["cupy"] if self._has_cupy else _WRITERS["numpy"] if b"numpy" in self._words else {}
        )
        self._spreading = {self._function_at(span.start) for span in self._places(SPREADERS)}

    def suspects(self) -> Iterator[int]:
        code = self._code
        stores = list(_STORE_OF_VIEW.finditer(code))
        for function in self._spreading:
            stores += _STORE.finditer(code, *function)
            for match in _SAFE_WRITE.finditer(code, *function):
                opening = (
                    opening_of(code, match.start())
                    if match[0] == b"inplace"
                    else skip_space(code, match.end())
                )
                operands, _, arguments = self._call(opening)
                if any(map(operands.is_spread, operands.unpacked(arguments))):
                    yield opening
        yield from (match.start() for match in stores if self._is_suspect_store(match.start(), match[1]))
        if b"jit" in self._words or not self._words.isdisjoint(IN_PLACE):
            yield from filter(self._is_suspect_in_place_or_launch, self._openings(_IN_PLACE_OR_LAUNCH))
        yield from filter(self._has_suspect_keyword, self._text.calls_with_out)
        for start, end in self._places(self._writers):
            if self._has_suspect_output(opening := skip_space(code, end), self._writers[code[start:end]]):
                yield opening
        if self._has_cupy:
            yield from self._cupy_launches()
        if self._has_cupy or not self._words.isdisjoint((b"bindings", b"cudart", b"cupy_backends")):
            for opening, positions in spellings.raw_calls_in(self._text):
                if self._operands(opening).pointers_clash(opening, positions):
                    yield opening

    def _is_suspect_store(self, equals: int, written: bytes) -> bool:
        code, operands = self._code, self._operands(equals)
        target, start = operands.target_of(equals)
        if not target or not (code[equals - 1] in OPERATORS or target.endswith((b"]", b")"))):
            return False
        value = operands.plain(written)
        if code.endswith(b",", 0, skip_space_back(code, start)):  # Its targets are several, as in a swap.
            values = items_of(value[1:-1] if value.startswith(b"(") and value.endswith(b")") else value)
            targets = items_of(operands.plain(code[code.rfind(b"\n", 0, start) + 1 : equals]).strip(b"()"))
            return operands.any_clash(values) or any(operands.clash(each, values[1:]) for each in targets)
        return operands.clash(target, [value], is_elementwise=True)

    def _is_suspect_in_place_or_launch(self, opening: int) -> bool:
        end = skip_space_back(self._code, opening)
        if self._code[end - 1] == ord("]"):
            operands = self._operands(opening)
            given = (each.rpartition(b"=")[2] for each in operands.arguments(opening))
            return b"jit" in self._words and operands.any_clash(given)
        name = word_ending_at(self._code, end)
        if name not in IN_PLACE or (name in FILLS and not self._spreading):
            return False
        operands, _, arguments = self._call(opening)
        return operands.is_suspect_in_place(name, arguments)

    def _has_suspect_keyword(self, opening: int) -> bool:
        operands, name, arguments = self._call(opening)
        outputs = list(operands.unpacked(each for each in arguments if each.startswith(b"out=")))
        inputs = list(operands.unpacked(each for each in arguments if not each.startswith(b"out=")))
        return (len(outputs) > 1 and operands.any_clash(outputs)) or any(
            operands.clash(output, inputs, is_elementwise=name + b"_" in ELEMENTWISE) for output in outputs
        )

    def _has_suspect_output(self, opening: int, position: int) -> bool:
        """For a call that has an output if it is given this many arguments, or some by keyword."""
        operands, _, arguments = self._call(opening)
        has_output = len(arguments) >= position or any(b"=" in each for each in arguments)
        return has_output and operands.any_clash(operands.unpacked(arguments))

    def _cupy_launches(self) -> Iterator[int]:
        code = self._code
        if not self._words.isdisjoint(spellings.GENERATED_KERNELS):
            openings = [skip_space(code, end) for _, end in self._places(_GENERATED.findall(code))]
            yield from (
                at for at in openings + self._openings(_CALL_OF_RESULT) if self._has_suspect_output(at, 2)
            )
        for opening in () if self._words.isdisjoint(spellings.RAW_KERNELS) else self._openings(_ANY_CALL):
            operands = self._operands(opening)
            arguments = operands.arguments(opening)
            packed = [each for each in arguments if each.startswith(b"args=")] or arguments[2:3]
            if operands.any_clash(operands.unpacked(packed), are_pointers=True):
                yield opening

    def _places(self, names: Iterable[bytes]) -> Iterator[Span]:
        return find_words(self._code, *map(bytes.decode, self._words.intersection(names)))

    def _openings(self, pattern: re.Pattern[bytes]) -> list[int]:
        return [match.start() for match in pattern.finditer(self._code)]

    def _call(self, opening: int) -> _Call:
        operands = self._operands(opening)
        if not self._code.startswith(b"(", opening):
            return _Call(operands, b"", [])
        receiver, _, name = operands.plain(operand_before(self._code, opening)).rpartition(b".")
        is_method = receiver and (b"(" in receiver or not self._is_module(receiver.partition(b".")[0]))
        return _Call(operands, name, [receiver] * bool(is_method) + operands.arguments(opening))

    def _is_module(self, name: bytes) -> bool:
        return name in self._text.imported_words

    def _function_at(self, offset: int) -> Span:
        definition = self._text.definition_at(offset)
        return definition.span if definition else Span(0, len(self._code))

    def _operands(self, offset: int) -> Operands:
        span = self._function_at(offset)
        if span not in self._functions:
            spreads = span in self._spreading
            self._functions[span] = _Operands(self._code, span, self._is_module, spreads=spreads)
        return self._functions[span].at(offset)
