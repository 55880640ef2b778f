"""Finds the launches of CuPy's raw kernels, with each kernel's C++ where the file holds it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.source import language_of
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.python.file import decorator_names, python_file
from rawguard.lint.finding import Label
from rawguard.lint.model import Event, Function, Term
from rawguard.lint.values.names import callee_name

if TYPE_CHECKING:
    from rawguard.lint.facts.cpp.file import CppFacts

_KEEP_TEXT = ("strip", "lstrip", "rstrip", "dedent", "cleandoc")
_READ_TEXT = ("read", "read_text")
_MOST_PIECES = 64


class RawLaunch(NamedTuple):
    place: Label  # the callee's name
    arguments: Sequence[Term] | None  # None unless the tuple is in sight
    name: str  # as it is given to `RawKernel` or `get_function`
    maker: Term  # the call of `RawKernel` or `RawModule`
    pieces: Sequence[CppFacts]  # the known strings that are compiled together
    kernel: Function | None
    read_from: Sequence[str]  # the names of the files whose text is compiled with those strings

    @property
    def plain_name(self) -> str:
        return _plain(self.name)


def raw_launch(call: Event) -> RawLaunch | None:
    """The kernel may be called at once, or through names, `self.x` and functions that return it."""
    callee = call.callee
    handle = _behind(callee)
    is_direct = callee_name(handle) == "cupy.RawKernel"
    is_from_module = handle is not None and (handle.kind, handle.name) == ("method", "get_function")
    maker = _behind(handle.parts[0]) if handle and is_from_module else handle
    is_raw = is_direct or (is_from_module and callee_name(maker) == "cupy.RawModule")
    if not (is_raw and callee and handle and handle.event and maker):
        return None
    given = _behind(handle.event.argument(int(is_direct), "name"))
    name, file = given.name if given and given.kind == "text" else "", python_file(call.function)
    parts = _joined(maker.argument(0, "code"))
    pieces = [file.embedded(part.original) for part in parts if part.kind in ("text", "template")]
    plain = _plain(name)
    kernels = [kernel for piece in pieces for kernel in piece.kernels(plain)] if plain else []
    packed = call.argument(2, "args")
    # A list that has a name may have grown since.
    is_fixed = packed and packed.sole.kind == "list" and (packed.sole.name == "tuple" or not packed.is_named)
    place = Label(file, callee.event.span if callee.event and not callee.is_named else call.span)
    return RawLaunch(
        place,
        packed.sole.parts if packed and is_fixed else None,
        name,
        maker,
        pieces,
        kernels[0] if len(kernels) == 1 else None,
        [name for part in parts if part.event and part.name in _READ_TEXT for name in _sources_named(part)],
    )


def _plain(name: str) -> str:
    return name.partition("<")[0].rpartition("::")[2].strip()


def _sources_named(read: Term) -> set[str]:
    """Return the names of C++ files that stand in the expression of a path."""
    terms = [read]
    for term in terms:
        if len(terms) < _MOST_PIECES:
            terms += term.sole.parts
    names = (os.path.basename(term.sole.name) for term in terms if term.sole.kind == "text")
    return {name for name in names if language_of(name) == "cpp"}


def _behind(term: Term | None) -> Term | None:
    """Return the one value behind a term, through variables and through functions that have one result."""
    for _ in range(_MOST_PIECES):
        values = [each for each in term.possible() if each.kind != "none"] if term else []
        if len(values) != 1:
            return None
        term = values[0]
        callees = term.event.function.file.own_callees(term.event) if term.event else []
        if len(callees) != 1:
            return term
        returns = [event.term for event in callees[0].events if event.kind == "return"]
        only_caches = all(holds("cache|memoize", name) for name in decorator_names(callees[0]))
        term = returns[0] if len(returns) == 1 and only_caches else None
    return None


def _joined(code: Term | None) -> list[Term]:
    """Return the values that are joined to make a source."""
    parts, pending = list[Term](), [code]
    for _ in range(_MOST_PIECES):
        if not pending:
            return parts
        term = _behind(pending.pop())
        if term and term.kind == "operation" and term.name == "+":
            pending += reversed(term.parts)
        elif term and term.event and term.name in _KEEP_TEXT:
            pending += term.parts[:1]
        elif term:
            parts.append(term)
    return []
