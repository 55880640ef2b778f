"""Finds, in the bytes of a Python file, the writes that are worth a parse.

Each is given by the offset of its `=`, or of its call's `(`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.lint.cpp.lexing import word_ending_at
from rawguard.lint.findings import Span
from rawguard.lint.memory import view_names
from rawguard.lint.rules import mentions
from rawguard.lint.rules.overlapping_writes.aliases import (
    SPREAD,
    Aliases,
    closing,
    is_spreading,
    opening_around,
)
from rawguard.lint.rules.overlapping_writes.spellings import INPUT_COUNTS, TORCH_IN_PLACE

_VIEWS = "|".join(sorted(view_names.CALLS)).encode()
_INSIDE = rb"(?:[^()\[\]]++|[(\[](?:[^()\[\]]++|[(\[](?:[^()\[\]]++|[(\[][^()\[\]]*+[)\]])*+[)\]])*+[)\]])*+"
_WRAPPER = rb"(?:(?:torch|np|numpy|cp|cupy|stride_tricks)\.[\w.]*?|\w+\.(?=from_|as))?(?:%s)\(\s*+" % _VIEWS
# A name and its attributes, short of a method and of what views or measures an array.
_PATH = rb"([A-Za-z_]\w*+(?:\.(?!(?:m?[TH]|data|real|imag|ctypes)\b)\w++(?!\())*+)"
_HEAD = rb"(?:%s)*+%s" % (_WRAPPER, _PATH)
_TAIL = rb"(?:\[%s\]|\s*+\.(?:(?:%s|data_ptr)\(%s\)|\w++(?!\()))*+" % (_INSIDE, _VIEWS, _INSIDE)
_VIEW = rb"%s%s(?=[ \t]*+(?:[,)\]\r\n;#]|\Z)|(?<=ptr|tr\(|r\(\)) ?[-+])" % (_HEAD, _TAIL)
_NO_ARRAY = re.compile(rb"(?:None|True|False)$|.*\.(?:shape|size|dtype|device|ndim|strides)$")

_FUNCTION = re.compile(rb"\n(?=def |class |    def \w+\(\s*(?:self|cls)\b)")
_ASSIGNMENT = re.compile(
    rb"\n[ \t]*+\(?([\w.]++(?:, ?[\w.]++)*+)\)?(?:: [^=\n]++)? ?=(?!=) ?(?:[(\s]*+%s)?" % _VIEW
)
_OPERAND = re.compile(rb"(?<=[(\[,=])\s*+%s|(?<=[\w)\]])\[%s\]" % (_VIEW, _INSIDE))
_RECEIVER = re.compile(rb"%s|\[%s\]" % (_HEAD, _INSIDE))
_TARGET = re.compile(rb"\s*+(?:(?:if|for|else|elif|while|with|try)\b[^\n]*?: +)?%s" % _HEAD)
_STORE = rb"=(?:(?<=[-+*/%&|^\]]=)|(?<=\] =)|(?<=<<=)|(?<=>>=))(?!=)"
_ANY_STORE = re.compile(_STORE)
_STORE_OF_VIEW = re.compile(rb"%s[(\s]*+%s" % (_STORE, _VIEW))
_IN_PLACE = re.compile(rb"_\((?<=[a-z0-9]_\()")
_OUT = re.compile(rb"out(?<!\wout)(?:put)?\s?=(?!=)\s?(?=[\w(\[])(?!None)")
_WITH_GRID = re.compile(rb"\]\(")
_ANY_CALL = re.compile(rb"\((?<=[\w)\]]\()")
_WRITERS = "copyto take compress concat(?:enate)? stack put(?:mask)? place shift zoom rotate map_coordinates"
_BY_POSITION = re.compile(
    rb"\((?<=\w\()(?:%s)"
    % b"|".join(
        rb"(?<=%s\()" % name.encode() for name in ("copyto", "concatenate", "divmod", "modf", "frexp")
    )
)
_CUPY_WRITER = re.compile(
    rb"(?:%s|affine_transform|%s|\w*(?:emcpy|gemm|gemv|geam)\w*)"
    % (_WRITERS.replace(" ", "|").encode(), "|".join(INPUT_COUNTS).encode())
)
_CUPY_KERNELS = (b"RawKernel", b"RawModule", b"ElementwiseKernel", b"ReductionKernel", b"rawkernel")
_LONGEST_LINE = 600


def candidates(data: bytes) -> Iterator[int]:
    """An offset may come twice."""
    aliases = Aliases(data, _FUNCTION, _links)
    for match in _IN_PLACE.finditer(data):
        if _is_in_place(data, opening := match.end() - 1):
            sources = _operands(data, opening)
            if sources and aliases.meet(opening, _receivers(data, opening), sources):
                yield opening
    has_cupy = b"cupy" in data
    if not (b"torch" in data or has_cupy or mentions(data, b"numpy", b"triton", b"numba", b".expand(")):
        return
    for match in _STORE_OF_VIEW.finditer(data):
        if aliases.meet(match.start(), _target(data, match.start()), _arrays([match[1]])):
            yield match.start()
    for opening in _calls(data, has_cupy):
        if aliases.any_two_meet(
            opening, _operands(data, opening) + _receivers(data, opening)[-1:] * has_cupy
        ):
            yield opening
    for function in aliases.spreading_functions():
        yield from _into_spread(data, aliases, function, has_cupy)


def _calls(data: bytes, has_cupy: bool) -> Iterator[int]:
    """Those that may take an output among their arguments."""
    if has_cupy or b"cuda.bindings" in data or b"cudart" in data:
        is_any = mentions(data, *_CUPY_KERNELS)
        for match in _ANY_CALL.finditer(data):
            if is_any or _CUPY_WRITER.fullmatch(word_ending_at(data, match.start())):
                yield match.start()
    elif b"numpy" in data:
        yield from (match.start() for match in _BY_POSITION.finditer(data))
    yield from _with_outputs(data, Span(0, len(data)), is_launching=b"jit" in data)


def _with_outputs(data: bytes, within: Span, *, is_launching: bool) -> Iterator[int]:
    for match in _OUT.finditer(data, *within):
        is_argument = data[max(match.start() - 80, 0) : match.start()].rstrip().endswith((b",", b"("))
        if is_argument and (opening := opening_around(data, match.start())) is not None:
            yield opening
    if is_launching and mentions(data, b"triton", b"numba", b"cupyx"):
        yield from (match.end() - 1 for match in _WITH_GRID.finditer(data, *within))


def _into_spread(data: bytes, aliases: Aliases, function: Span, has_cupy: bool) -> Iterator[int]:
    def is_spread(offset: int, names: list[bytes], text: bytes) -> bool:
        return is_spreading(text) or aliases.meet(offset, names, [SPREAD])

    for match in _ANY_STORE.finditer(data, *function):
        if is_spread(match.start(), _target(data, match.start()), _line_before(data, match.start())):
            yield match.start()
    for match in _IN_PLACE.finditer(data, *function):
        if _is_in_place(data, opening := match.end() - 1):
            before = _line_before(data, opening)
            is_function = re.search(rb"(?:torch|init|F|functional)\.\w+$", before)
            if is_spread(
                opening, _operands(data, opening) if is_function else _receivers(data, opening), before
            ):
                yield opening
    calls = list(_with_outputs(data, function, is_launching=True))
    if has_cupy or data.find(b"inplace=True", *function) >= 0 or data.find(b"copyto", *function) >= 0:
        calls = [match.start() for match in _ANY_CALL.finditer(data, *function)]
    for opening in calls:
        if is_spread(opening, _operands(data, opening), data[opening : closing(data, opening)]):
            yield opening


def _links(data: bytes, function: Span) -> Iterator[list[bytes]]:
    matches = list(_ASSIGNMENT.finditer(data, max(function.start - 1, 0), function.end))
    spreads = is_spreading(data[function.start : function.end])
    for match, end in zip(matches, [*(match.start() for match in matches[1:]), function.end], strict=False):
        if not match[2] and not spreads:
            continue
        names = match[1].replace(b" ", b"").split(b",")
        if match[2] and len(names) > 1:
            value = data.index(b"=", match.end(1))
            names += _arrays(_OPERAND.findall(data, value + 1, min(end + 1, value + _LONGEST_LINE)))
        elif match[2]:
            names += _arrays([match[2]])
        if spreads and is_spreading(data[match.start() : _end_of_statement(data, match.start() + 1, end)]):
            names.append(SPREAD)
        yield names


def _end_of_statement(data: bytes, start: int, limit: int) -> int:
    end = start
    for _ in range(20):
        end = data.find(b"\n", end + 1, limit)
        if end < 0 or data.count(b"(", start, end) <= data.count(b")", start, end):
            break
    return limit if end < 0 else end


def _is_in_place(data: bytes, opening: int) -> bool:
    return word_ending_at(data, opening).decode(errors="replace") in TORCH_IN_PLACE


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


def _target(data: bytes, offset: int) -> list[bytes]:
    match = _TARGET.match(_line_before(data, offset))
    return [match[1]] if match else []


def _receivers(data: bytes, opening: int) -> list[bytes]:
    return _arrays(_RECEIVER.findall(_line_before(data, opening + 1)))


def _operands(data: bytes, opening: int) -> list[bytes]:
    return _arrays(_OPERAND.findall(data, opening + 1, closing(data, opening) + 1))
