"""The screen for Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from rawguard.callees import CALLEES
from rawguard.findings.source import Span
from rawguard.lint.overlap import view_names
from rawguard.lint.rules.overlapping_writes import spellings
from rawguard.lint.rules.overlapping_writes.screens.operands import (
    ASSIGNED,
    ELEMENTWISE,
    FILLS,
    IN_PLACE,
    SPREADERS,
    Operands,
    any_of,
    items_of,
    operand_before,
)
from rawguard.lint.syntax.cpp.lexing import opening_of, skip_space, skip_space_back, word_ending_at
from rawguard.lint.syntax.python.text import BRACKETS, REST, PythonText
from rawguard.lint.syntax.text import find_words

# The `=` of a store to a subscript or of an in-place operator. After a wider gap it may be either.
_EQUALS = rb"""=(?:(?<=[-+*/%&|^@\])]=)|(?<=[\])\s]\s=)|(?<=[<>]{2}=))(?!=)"""
# A value with no operator, no literal and no call but those that give views. Or one of several.
_ONLY_VIEWS = rb"(?:[ \t.]++|\\\r?\n|(?!None|True|False)[^\W\d]\w*+(?!\()|%s?%s)++(?=[,;\r\n]|\Z)" % (
    any_of(view_names.CALLS), BRACKETS,
)  # fmt: skip
_STORE, _STORE_OF_VIEW = (
    re.compile(rb"%s(?=%s)(?=(%s))" % (_EQUALS, value, REST))
    for value in (b"", rb"[ \t]*+(?![\[{])" + _ONLY_VIEWS)
)
_IN_PLACE_OR_LAUNCH = re.compile(rb"\((?:(?<=[^_]_\()|(?<=\]\()|(?<=[_\]] \())")
_OTHER_WRITE = re.compile(rb"inplace(?=\s*+=\s*+True)|\.(?:fill|%s)\b" % any_of(spellings.INPUT_COUNTS))
_ANY_CALL = re.compile(rb"\((?<=[\w)]\()")
_GENERATED = re.compile(rb"(\w++)\s*+(?::[^=\n]*+)?=[\s\w.(]*?(?:Elementwise|Reduction)Kernel\b")

# The functions that may take an output by position, each with how many arguments that needs.
_TWO_OUTPUTS = {name.encode(): 3 for name in spellings.WITH_TWO_OUTPUTS}
_WRITERS = {
    library: _TWO_OUTPUTS
    | {
        name.rpartition(".")[2].encode(): max(callee.parameters.index(callee.outputs[0]) + 1, 2)
        for name, callee in CALLEES[library].items()
        if name[0].islower() and callee.outputs[0] in callee.parameters
    }
    for library in ("numpy", "cupy")
}
# A pattern that starts with a literal is ten times faster to search for.
_DOTTED = {
    library: re.compile(rb"\.\s*+(%s)\b" % b"|".join(sorted(SPREADERS.union(names))))
    for library, names in _WRITERS.items()
}


@lru_cache(maxsize=1)
def suspects(text: PythonText) -> list[int]:
    """Return the offset of the `=` or the `(` of each write that may overlap."""
    return sorted(set(_Screen(text).suspects()))


class _Operands(Operands):
    value = re.compile(rb"%s(%s)" % (ASSIGNED, REST))


class _Screen:
    def __init__(self, text: PythonText) -> None:
        self._text, self._code = text, text.code
        self._functions: dict[Span, Operands] = {}
        self._library = "cupy" if text.mentions(b"cupy") else "numpy"
        self._writers = _WRITERS[self._library]
        imported = text.imported_words & SPREADERS.union(self._writers)
        self._named = [match.span(1) for match in _DOTTED[self._library].finditer(self._code)]
        self._named += find_words(self._code, *map(bytes.decode, imported))
        self._spreading = {
            self._function_at(start) for start, end in self._named if self._code[start:end] in SPREADERS
        }

    def suspects(self) -> Iterator[int]:
        code, text = self._code, self._text
        stores = [
            *_STORE_OF_VIEW.finditer(code),
            *(match for span in self._spreading for match in _STORE.finditer(code, *span)),
        ]
        yield from (match.start() for match in stores if self._is_suspect_store(match.start(), match[1]))
        yield from filter(
            self._is_suspect_call, [match.start() for match in _IN_PLACE_OR_LAUNCH.finditer(code)]
        )
        yield from filter(self._has_suspect_keyword, text.calls_with_out)
        for start, end in self._named:
            if count := self._writers.get(code[start:end]):
                yield from self._if_any_clash(skip_space(code, end), count)
        for match in (match for span in self._spreading for match in _OTHER_WRITE.finditer(code, *span)):
            opening = (
                opening_of(code, match.start()) if match[0] == b"inplace" else skip_space(code, match.end())
            )
            operands = self._operands(opening)
            if any(
                map(
                    operands.is_spread,
                    operands.unpacked([self._receiver(opening), *operands.arguments(opening)]),
                )
            ):
                yield opening
        if self._library == "cupy":
            yield from self._cupy_launches()
        if self._library == "cupy" or text.mentions(b"bindings", b"cudart"):
            for opening, positions in spellings.raw_calls_in(text):
                operands = self._operands(opening)
                pointers = [each for k, each in enumerate(operands.arguments(opening)) if k in positions]
                if operands.any_clash(pointers, are_pointers=True):
                    yield opening

    def _is_suspect_store(self, equals: int, written: bytes) -> bool:
        code = self._code
        end = before = skip_space_back(code, equals)
        while code[end - 1] in b"-+*/%&|^@<>":
            end -= 1
        if end == before and code[end - 1] not in b"])":
            return False
        operands = self._operands(equals)
        value = operands.plain(written)
        target = operand_before(code, end)
        if code.endswith(b",", 0, skip_space_back(code, skip_space_back(code, end) - len(target))):
            values = items_of(value[1:-1] if value.startswith(b"(") and value.endswith(b")") else value)
            return (
                operands.any_clash(values)
                or operands.clash(operands.plain(target), values[:-1])
                or operands.clash(
                    operands.plain(operand_before(code, code.rfind(b",", 0, end - len(target)))), values[-1:]
                )
            )
        return operands.clash(operands.plain(target), [value], is_elementwise=True)

    def _is_suspect_call(self, opening: int) -> bool:
        end = skip_space_back(self._code, opening)
        if self._code[end - 1] == ord("]"):
            return self._is_suspect_launch(opening, opening_of(self._code, end - 1, b"[]"))
        name = word_ending_at(self._code, end)
        if name not in IN_PLACE or (name in FILLS and not self._spreading):
            return False
        operands = self._operands(opening)
        arguments = list(operands.unpacked(operands.arguments(opening))) * (name not in FILLS)
        receiver = self._receiver(opening) or (arguments.pop(0) if arguments else b"")
        return operands.clash(receiver, arguments, is_elementwise=name in ELEMENTWISE)

    def _is_suspect_launch(self, opening: int, grid: int) -> bool:
        operands = self._operands(opening)
        return self._text.mentions(b"jit") and operands.any_clash(
            each.rpartition(b"=")[2] for each in operands.arguments(opening) if not each.isupper()
        )

    def _has_suspect_keyword(self, opening: int) -> bool:
        operands = self._operands(opening)
        arguments = operands.arguments(opening)
        outputs = list(operands.unpacked(each for each in arguments if each.startswith(b"out=")))
        inputs = [
            self._receiver(opening),
            *operands.unpacked(each for each in arguments if not each.startswith(b"out=")),
        ]
        is_elementwise = (
            word_ending_at(self._code, skip_space_back(self._code, opening)) + b"_" in ELEMENTWISE
        )
        return operands.any_clash(outputs) or any(
            operands.clash(each, inputs, is_elementwise=is_elementwise) for each in outputs
        )

    def _cupy_launches(self) -> Iterator[int]:
        code, text = self._code, self._text
        if text.mentions(b"ElementwiseKernel", b"ReductionKernel"):
            names = {name.decode() for name in _GENERATED.findall(code)}
            openings = [skip_space(code, end) for _, end in find_words(code, *names)]
            for opening in openings + [match.end() - 1 for match in re.finditer(rb"\)\(", code)]:
                yield from self._if_any_clash(opening, 2)
        if text.mentions(b"RawKernel", b"RawModule", b"rawkernel"):
            for opening in (match.start() for match in _ANY_CALL.finditer(code)):
                operands = self._operands(opening)
                arguments = operands.arguments(opening)
                packed = [each for each in arguments if each.startswith(b"args=")] or arguments[2:3]
                if operands.any_clash(operands.unpacked(packed), are_pointers=True):
                    yield opening

    def _if_any_clash(self, opening: int, count: int) -> Iterator[int]:
        operands = self._operands(opening)
        given = [*filter(None, [self._receiver(opening)]), *operands.arguments(opening)]
        has_output = len([each for each in given if b"=" not in each]) >= count or any(
            each.startswith((b"output=", b"dst=", b"y=")) for each in given
        )
        if has_output and operands.any_clash(operands.unpacked(given)):
            yield opening

    def _receiver(self, opening: int) -> bytes:
        """Return the object whose method is called there, unless that is a module."""
        receiver = operand_before(self._code, opening).translate(None, b" \t\r\n\\").rpartition(b".")[0]
        is_module = b"(" not in receiver and receiver.partition(b".")[0] in self._text.imported_words
        return b"" if is_module else receiver

    def _function_at(self, offset: int) -> Span:
        definition = self._text.definition_at(offset)
        return definition.span if definition else Span(0, len(self._code))

    def _operands(self, offset: int) -> Operands:
        span = self._function_at(offset)
        if span not in self._functions:
            self._functions[span] = _Operands(
                self._code, span, self._text.imported_words, spreads=span in self._spreading
            )
        return self._functions[span].at(offset)
