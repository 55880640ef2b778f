"""Finds, in the bytes of a Python file, the writes that are worth a parse.

Each is given by the offset of its `=`, or of its call's `(`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import product

from rawguard.findings.source import Span
from rawguard.lint.overlap import view_names
from rawguard.lint.rules import mentions
from rawguard.lint.rules.overlapping_writes.aliases import (
    SPREAD,
    Aliases,
    closing,
    is_commented,
    is_spreading,
    occurrences,
    opening_around,
)
from rawguard.lint.rules.overlapping_writes.spellings import INPUT_COUNTS, TORCH_IN_PLACE
from rawguard.lint.syntax.cpp.lexing import word_ending_at

_VIEWS = "|".join(sorted(view_names.CALLS)).encode()
_INSIDE = rb"(?:[^()\[\]]++|[(\[](?:[^()\[\]]++|[(\[](?:[^()\[\]]++|[(\[][^()\[\]]*+[)\]])*+[)\]])*+[)\]])*+"
# A function that gives a view of its first argument.
_WRAPPER = (
    rb"(?=[\w.]++\()(?:(?:torch|np|numpy|cp|cupy|stride_tricks)\.[\w.]*?|\w+\.(?=from_|as))?(?:%s)\(\s*+"
    % _VIEWS
)
# A name and its attributes, short of a method and of an attribute that is a view.
_PATH = rb"([A-Za-z_]\w*+(?:\.(?!(?:m?[TH]|data|real|imag|ctypes)\b)\w++(?!\())*+)"
_HEAD = rb"(?:%s)*+%s" % (_WRAPPER, _PATH)
_TAIL = rb"(?:\[%s\]|\s*+\.(?:\w++(?!\()|(?:%s|data_ptr)\(%s\)))*+" % (_INSIDE, _VIEWS, _INSIDE)
_VIEW = rb"%s%s(?=[ \t]*+(?:[,)\]\r\n;#]|\Z)|(?<=ptr|r\(\)) ?[-+])" % (_HEAD, _TAIL)
_NO_ARRAY = re.compile(rb"(?:None|True|False|.*\.(?:shape|size|dtype|device|ndim|strides))$")
_SCALAR = re.compile(rb"^[A-Z_]{4,}$|stride|_size$|^num(?:_|el$)")

_FUNCTION = re.compile(rb"\n(?=def |class |    def \w+\(\s*(?:self|cls)\b)")
_TARGETS = rb"\n[ \t]*+\(?([\w.]++(?:, ?[\w.]++)*+)\)?(?:: [^=\n]++)? ?=(?!=)"
_ASSIGNMENT = re.compile(_TARGETS)
_ASSIGNMENT_OF_VIEW = re.compile(rb"%s[(\[\s]*+%s(,[^\n]*+)?" % (_TARGETS, _VIEW))
_OPERAND = re.compile(rb"(?<=[(\[,=])\s*+%s|(?<=[\w)\]])[(\[]%s[)\]]" % (_VIEW, _INSIDE))
_RECEIVER = re.compile(rb"%s|\[%s\]" % (_HEAD, _INSIDE))
_TARGET = re.compile(rb"\s*+(?:(?:if|for|else|elif|while|with|try)\b[^\n]*?: +)?%s(?![:,])" % _HEAD)
_STORE = rb"=(?:(?<=\] =)|(?<=[-+*/%&|^\]]=)|(?<=<<=)|(?<=>>=))(?!=)"
_ANY_STORE = re.compile(_STORE)
_STORE_OF_VIEW = re.compile(rb"%s[(\s]*+%s" % (_STORE, _VIEW))
# Most such targets are items of a list or a dict, or several at once.
_ITEM = re.compile(rb"[^:,]*\[[^:,.]*\] ?[-+*/|&]?$|\s*+[\w.]++\[[^][]*+\], |.*[\"']\] ?.?$")
_FIRST_INDEX = re.compile(rb"[^[]*+\[[^]:,]*+\]")
_IMPORT = re.compile(
    rb"(?:import|from) (?:torch|numpy|cupyx?)\b[\w.]*+(?: as \w+| import (?:\([^)]*+\)|[^\n]*+))?"
)
_IN_PLACE = re.compile(rb"_\((?<=[a-z0-9]_\()")
_OUT = re.compile(rb"out(?<!\wout)(?:put)?\s?=(?!=)\s?(?=[\w(\[])(?!None)")
_ANY_CALL = re.compile(rb"\((?<=[\w)\]]\()")
_DEFINITION = re.compile(rb"def (\w++)\(")
_GENERATED_KERNEL = re.compile(rb"(?:Elementwise|Reduction)Kernel\(")
_PACKED = re.compile(rb"[,=]\s*+[(\[]")
_CALLEE = re.compile(rb"(?<![\w.])(\w++)[\w.]*+$")
_NUMPY_WRITERS = (b"copyto(", b"divmod(", b"modf(", b"frexp(")
_CUPY_WRITER = re.compile(
    rb"copyto|take|compress|put(?:mask)?|place|divmod|modf|frexp|shift|zoom|rotate|map_coordinates"
    rb"|affine_transform|\w*(?:emcpy(?:2D|Peer)?(?:Async)?|[gG]emm(?:[SBE]\w*)?|gemv|geam)"
)
# How the names of those end, which is far quicker to search for.
_LIKELY_WRITER = re.compile(
    rb"\((?<=(?:to|ke|ss|ut|sk|ce|od|df|xp|ft|om|te|es|rm|py|2D|er|nc|mm|ed|Ex|mv|am)\()"
)
_CUPY_WRITER_OR_UFUNC = re.compile(b"|".join([_CUPY_WRITER.pattern, *map(str.encode, INPUT_COUNTS)]))
_LONGEST_LINE = 600


def candidates(data: bytes) -> Iterator[int]:
    """An offset may come twice."""
    return (offset for offset in _Scan(data).writes() if not is_commented(data, offset, b"#", b">>>"))


class _Scan:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._aliases = Aliases(data, _FUNCTION, _links)
        self._has_cupy = b" cupy" in data

    def writes(self) -> Iterator[int]:
        data, aliases, whole = self._data, self._aliases, Span(0, len(self._data))
        for opening in self._in_place_calls(whole):
            sources = _operands(data, opening)
            if sources and aliases.meet(opening, _receivers(data, opening), sources):
                yield opening
        if not self._has_cupy and not mentions(data, b"torch", b"numpy", b"triton", b"numba", b".expand("):
            return
        for match in _STORE_OF_VIEW.finditer(data):
            line = _line_before(data, match.start())
            target = _target(line)
            if _ITEM.match(line):  # In an array, it can clash only with the whole or with a slice.
                if target == [match[1]] and not _FIRST_INDEX.match(match[0]):
                    yield match.start()
            elif aliases.meet(match.start(), target, _arrays([match[1]])):
                yield match.start()
        for opening, output in self._calls_with_out(whole):
            outputs = _arrays(_OPERAND.findall(data, output, closing(data, opening) + 1))
            inputs = _arrays(_OPERAND.findall(data, opening + 1, output))
            inputs += _receivers(data, opening)[-2:-1] * self._has_cupy
            if aliases.meet(opening, outputs, inputs) or aliases.any_two_meet(opening, outputs):
                yield opening
        for opening, operands in self._calls(whole, _CUPY_WRITER):
            if aliases.any_two_meet(opening, operands):
                yield opening
        for function in aliases.spreading_functions():
            yield from self._into_spread(function)

    def _into_spread(self, function: Span) -> Iterator[int]:
        data = self._data

        def is_spread(offset: int, names: list[bytes], text: bytes) -> bool:
            return is_spreading(text) or SPREAD in self._aliases.origins(offset, names)

        for match in _ANY_STORE.finditer(data, *function):
            line = _line_before(data, match.start())
            if is_spread(match.start(), _target(line), line):
                yield match.start()
        for opening in self._in_place_calls(function):
            line = _line_before(data, opening)
            is_function = re.search(rb"(?:torch|init|F|functional)\.\w+$", line)
            if is_spread(opening, (_operands if is_function else _receivers)(data, opening), line):
                yield opening
        flagged = (
            function.start + at for at in occurrences(data[function.start : function.end], b"inplace=True")
        )
        openings = [found for at in flagged if (found := opening_around(data, at)) is not None]
        openings += [opening for opening, _ in self._calls_with_out(function)]
        for opening, operands in [
            *self._calls(function, _CUPY_WRITER_OR_UFUNC),
            *((at, _operands(data, at)) for at in openings),
        ]:
            if is_spread(opening, operands, data[opening : closing(data, opening)]):
                yield opening

    def _in_place_calls(self, within: Span) -> Iterator[int]:
        for match in _IN_PLACE.finditer(self._data, *within):
            if word_ending_at(self._data, match.end() - 1).decode(errors="replace") in TORCH_IN_PLACE:
                yield match.end() - 1

    def _calls_with_out(self, within: Span) -> Iterator[tuple[int, int]]:
        """Each with where its `out=` is."""
        data = self._data
        for match in _OUT.finditer(data, *within):
            is_argument = data[max(match.start() - 80, 0) : match.start()].rstrip().endswith((b",", b"("))
            if is_argument and (opening := opening_around(data, match.start())) is not None:
                callee = _CALLEE.search(data, max(opening - 80, 0), opening)
                if self._has_cupy or (callee and callee[1] in self._imported):
                    yield opening, match.start()

    def _calls(self, within: Span, writer: re.Pattern[bytes]) -> Iterator[tuple[int, list[bytes]]]:
        """Those that may take an output by position, each with the names of its arrays."""
        data = self._data
        text = data[within.start : within.end]
        for at in occurrences(text, b"](") if self._kernel_names else ():
            at += within.start
            callee = word_ending_at(data, max(_opening_of_subscript(data, at), 0))
            if callee in self._kernel_names or not callee:
                yield at + 1, [name for name in _operands(data, at + 1) if not _SCALAR.search(name)]
        if self._calls_cuda:
            is_any_call = self._has_raw_kernels or self._generated_kernels or writer is not _CUPY_WRITER
            for match in (_ANY_CALL if is_any_call else _LIKELY_WRITER).finditer(data, *within):
                if operands := self._cupy_operands(match.start(), writer):
                    yield match.start(), operands
        else:
            for word in _NUMPY_WRITERS if self._has_numpy else ():
                for opening in (within.start + at + len(word) - 1 for at in occurrences(text, word)):
                    yield opening, _operands(data, opening)

    def _cupy_operands(self, opening: int, writer: re.Pattern[bytes]) -> list[bytes]:
        data = self._data
        name = word_ending_at(data, opening)
        if writer.fullmatch(name):
            return _operands(data, opening) + _receivers(data, opening)[-2:-1]
        if name in self._generated_kernels or (not name and self._generated_kernels):
            return _operands(data, opening)
        if not self._has_raw_kernels:
            return []
        # A launch's arrays are in its third argument, which may have a name.
        inside = data[opening + 1 : closing(data, opening)]
        if inside.count(b",") < 2:
            return []
        name = inside.rstrip(b", \r\n").rpartition(b",")[2].rpartition(b"=")[2].strip()
        made = data.rfind(b" %s = (" % name, max(opening - 4 * _LONGEST_LINE, 0), opening)
        if made >= 0:
            return _operands(data, made + len(name) + 4)
        return _operands(data, opening) if _PACKED.search(inside) else []

    @cached_property
    def _imported(self) -> set[bytes]:
        """The words of the array libraries' imports."""
        return set(re.findall(rb"\w+", b" ".join(_IMPORT.findall(self._data)))) | {b"torch", b"np", b"cp"}

    @cached_property
    def _has_numpy(self) -> bool:
        return b"numpy" in self._data

    @cached_property
    def _calls_cuda(self) -> bool:
        return self._has_cupy or mentions(self._data, b"cuda.bindings", b"import cudart", b"nvmath.bindings")

    @cached_property
    def _has_raw_kernels(self) -> bool:
        return mentions(self._data, b"RawKernel", b"RawModule", b"rawkernel")

    @cached_property
    def _kernel_names(self) -> set[bytes]:
        """A kernel that is not defined here cannot be judged."""
        data = self._data
        has_kernels = (
            b"](" in data and mentions(data, b"jit") and mentions(data, b"triton", b"numba", b"cupyx")
        )
        return set(_DEFINITION.findall(data)) if has_kernels else set()

    @cached_property
    def _generated_kernels(self) -> set[bytes]:
        lines = (_line_before(self._data, match.start()) for match in _GENERATED_KERNEL.finditer(self._data))
        return {line.partition(b"=")[0].strip().rpartition(b".")[2] for line in lines}


def _opening_of_subscript(data: bytes, end: int) -> int:
    start, depth = max(end - _LONGEST_LINE, 0), 1
    while depth and (at := data.rfind(b"[", start, end)) >= 0:
        depth += data.count(b"]", at, end) - 1
        end = at
    return end


def _links(text: bytes) -> Iterator[tuple[bytes, bytes, int]]:
    for match in _ASSIGNMENT_OF_VIEW.finditer(text):
        targets, source, rest = match.groups(b"")
        names = [name.strip() for name in targets.split(b",")]
        if rest:
            sources = _arrays([source, *_OPERAND.findall(rest[:_LONGEST_LINE])])
            is_paired = len(names) == len(sources)
            pairs = zip(names, sources, strict=True) if is_paired else product(names, sources)
            yield from ((name, each, match.end()) for name, each in pairs)
        elif len(names) > 1:  # Unless they come from a call such as `chunk`, these are a tuple's items.
            yield from ((name, source, match.end()) for name in names if match[0].endswith(b")"))
        elif not _NO_ARRAY.match(source):
            yield targets, source, match.end()
    if is_spreading(text):
        matches = list(_ASSIGNMENT.finditer(text))
        for match, limit in zip(matches, [*(each.start() for each in matches[1:]), len(text)], strict=False):
            if is_spreading(text[match.end() : (end := _end_of_statement(text, match.end(), limit))]):
                yield from ((name.strip(), SPREAD, end) for name in match[1].split(b","))


def _end_of_statement(data: bytes, start: int, limit: int) -> int:
    end = start
    for _ in range(20):
        end = data.find(b"\n", end + 1, limit)
        if end < 0 or data.count(b"(", start, end) <= data.count(b")", start, end):
            break
    return limit if end < 0 else end


def _line_before(data: bytes, offset: int) -> bytes:
    """With the lines above, for as long as it continues them."""
    limit, start = max(offset - _LONGEST_LINE, 0), offset
    while (start := data.rfind(b"\n", limit, start)) >= 0:
        line = data[start + 1 : offset]
        is_closed = line.count(b")") + line.count(b"]") <= line.count(b"(") + line.count(b"[")
        if is_closed and not line.lstrip().startswith(b"."):
            return line
    return data[limit:offset]


def _arrays(names: list[bytes]) -> list[bytes]:
    return [name for name in names if name and not _NO_ARRAY.match(name)]


def _target(line: bytes) -> list[bytes]:
    match = _TARGET.match(line.rpartition(b";")[2])
    return [match[1]] if match else []


def _receivers(data: bytes, opening: int) -> list[bytes]:
    return _arrays(_RECEIVER.findall(_line_before(data, opening + 1)))


def _operands(data: bytes, opening: int) -> list[bytes]:
    return _arrays(_OPERAND.findall(data, opening + 1, closing(data, opening) + 1))
