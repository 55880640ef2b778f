"""The stretches of a C++ function that run once for the process, because a static variable says so."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.findings.source import Span, suffix_of
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import Region
from rawguard.lint.syntax.cpp.body import Body
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import words_in

STATIC_VARIABLES = [
    re.compile(rb"%s\s++(?!constexpr|inline)(?P<type>[^;(){}=\[]{0,200}?)(?P<name>\w++)\s*+[=({;]" % keyword)
    for keyword in (b"static", b"thread_local")
]
_GLOBAL_VARIABLE = re.compile(rb"(?P<type>[^;(){}=]*[\s*])(?P<name>\w++)\s*+(?:=[^;]*+|\{[^;]*+)?;")
_KEEPS = re.compile(rb"\b(?:static|thread_local)\b|\n\w[^=]*=|(?:(?<=[;{})])|else)\s*[\w.>-]+\s*=")
_FILLS = re.compile(rb"(?:alloc|Alloc|Create|Get|Load)\w*\s*\([^;]*$")
_CREATES_MEMBER = re.compile(rb"Create\w*\s*\(\s*&")
_SETS_ATTRIBUTE = re.compile(rb"(?:cuda|hip)FuncSetAttribute\s*\(([^,;]*+)")
_LOOKUP = re.compile(
    rb"(?<![\w.>])(\w++)(?:\.(?:find|count|contains|insert)\s*\(|\[)((?:[^()\]]|\([^()]*\))*+)"
)
_CAST = re.compile(rb"\w+_cast\s*<[^()]*>|\([\w\s]*\*\s*\)")
_KEYED = re.compile(rb"(?i)map|vector|array|deque|list|per_?device|mutex|using|typedef")
_WRITE = re.compile(rb"(?:\.\w+)*?\s*(?:=(?!=)|\.(?:store|exchange|reset|emplace)\s*\()\s*(\w*)")
_COMPARES_DEVICES = re.compile(rb"(?i)dev[\w.()]*\s*[!=]=\s*+(?!null|-?\d|cudaSuccess)|[!=]=\s*[\w.:]*dev")
# Code that visits every device, or gives back what it made.
_IS_DELIBERATE = re.compile(
    rb"\b(?:for|while)\s*\(|[sS]et_?[dD]evice|Guard|(?:Malloc|Create).*(?:Free|Destroy)", re.DOTALL
)


def is_about_gpus(file: CppFile) -> bool:
    is_cuda = suffix_of(file.source.path) in ("cu", "cuh", "hip")
    return is_cuda or any(part in file.code for part in (b"cuda", b"CUDA", b"hip_runtime"))


def may_be_kept(code: bytes, call: int) -> bool:
    """Tell whether a call's result may go into a variable that outlives the function: any but a new local."""
    start = max(code.rfind(mark, max(call - 400, 0), call) for mark in (b";", b"{", b"}")) + 1
    return _KEEPS.search(code, start, call) is not None


def global_variables(outside: list[bytes]) -> set[str]:
    """Return the variables that these stretches of code outside functions declare, less the containers."""
    declared = (_GLOBAL_VARIABLE.fullmatch(part + b";") for code in outside for part in code.split(b";"))
    after_class = (re.fullmatch(rb"\s*(\w+)\s*", code.partition(b";")[0]) for code in outside)
    names = {match["name"] for match in declared if match and not _KEYED.search(match["type"])}
    return {name.decode() for name in names | {match[1] for match in after_class if match}}


def once_regions(body: Body, global_names: set[str]) -> Iterator[Region]:
    """Yield the initialisers of static variables, and the code that a test of one lets run only once."""
    code = body.code
    names = {name for name in global_names if body.uses(name) and not body.type_of(name)}
    for pattern in STATIC_VARIABLES:
        for match in pattern.finditer(code, *body.span):
            if not _KEYED.search(match["type"]):
                names.add(match["name"].decode())
                yield from _once(body, Span(match.start(), body.statement_end(match.start())), is_kept=True)
    writes = [(name, *write) for name in sorted(names) for write in _writes(body, name)]
    for name, offset, _ in writes:
        if span := _span_run_once(body, name, offset):
            is_kept = any(span.holds(at) and not is_flag for _, at, is_flag in writes)
            yield from _once(body, span, is_kept=is_kept or bool(_CREATES_MEMBER.search(code, *span)))
    yield from _once_for_each_kernel(body)


def _once_for_each_kernel(body: Body) -> Iterator[Region]:
    """Yield the code that sets a kernel's attribute unless a set that serves all devices has that kernel."""
    for call in _SETS_ATTRIBUTE.finditer(body.code, *body.span):
        kernel = _names_in(body, call[1])
        for arm in body.arms:
            lookup = _LOOKUP.search(body.code, *arm.condition)
            is_governed = arm.span.holds(call.start()) or (arm.leaves and arm.span.end <= call.start())
            if (
                lookup
                and is_governed
                and _names_in(body, lookup[2]) == kernel
                and _is_shared(body, lookup[1])
            ):
                yield Region(call.start(), body.statement_end(call.start()), Role.ONCE)


def _names_in(body: Body, expression: bytes) -> set[bytes]:
    """Return the names in an expression, less its casts. A variable stands for its only value."""
    names = words_in(_CAST.sub(b"", expression))
    values = list(body.values_of(min(names).decode())) if len(names) == 1 else []
    return words_in(_CAST.sub(b"", body.code[slice(*values[0])])) if len(values) == 1 else names


def _is_shared(body: Body, name: bytes) -> bool:
    """Tell whether a container is static or global, as opposed to a local, a reference or a member."""
    declared = re.search(
        rb"(?:\n|\b(static|thread_local)\s)\w[^;(){}&]*>\s*%s\s*[;{=]" % name, body.file.flat
    )
    return declared is not None and (declared[1] is not None or not body.file.class_at(declared.end()))


def _once(body: Body, span: Span, *, is_kept: bool) -> Iterator[Region]:
    if not _IS_DELIBERATE.search(body.code[slice(*span)].replace(b"while (0)", b"")):
        yield Region(*span, Role.ONCE | Role.KEPT * is_kept)


def _writes(body: Body, name: str) -> Iterator[tuple[int, bool]]:
    """Yield where a variable is written, and whether only as a flag."""
    for use in body.uses(name)[body.type_of(name) is not None :]:
        if write := _WRITE.match(body.code, use.end):
            yield use.start, write[1] in (b"true", b"false", b"1")
        elif body.code[use.start - 1] == ord("&") and body.code[use.start - 2] != ord("&"):
            if _FILLS.search(body.code, max(use.start - 80, 0), use.start):
                yield use.start, False
        elif (body.callee_around(use.start) or "").endswith("call_once"):
            yield use.start, True


def _span_run_once(body: Body, name: str, write: int) -> Span | None:
    if (body.callee_around(write) or "").endswith("call_once"):
        opening = body.code.rfind(b"(", 0, write)
        return Span(opening, body.closing.get(opening, opening))
    copies = re.findall(rb"(\w+)\s*=\s*%s\b" % name.encode(), body.code[slice(*body.span)])
    for arm in body.arms:
        condition = body.code[slice(*arm.condition)]
        if not words_in(condition).isdisjoint((name.encode(), *copies)):
            if _COMPARES_DEVICES.search(condition):
                return None
            if arm.span.holds(write):
                return arm.span
            if arm.leaves and arm.span.end <= write:
                return Span(arm.span.end, body.statement_end(write))
    return None
