"""Finds the uses of the runtime's own calls to set, get and count devices, in either language."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import python as api
from rawguard.lint.api.cpp import RAW_CALLS
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.cpp.file import CppFacts
from rawguard.lint.facts.cpp.raw_names import raw_names
from rawguard.lint.model import Event, Function, Term
from rawguard.lint.values.names import names_of

if TYPE_CHECKING:
    from rawguard.lint.facts.python.file import PythonFacts

_ONLY_INSPECTS = r"(?i)assert|^(callable|print|cast|.etattr)$"


class RawUse(NamedTuple):
    file: CppFacts | PythonFacts
    span: Span
    name: str
    role: int
    kind: str = ""  # of its owner in Python, as `RAW_OWNERS` has it
    event: Event | None = None  # its call in Python

    @property
    def title(self) -> str:
        return f"Device.{self.name}" if self.name == api.CUPY_SELECT else self.name

    @property
    def call(self) -> Event | None:
        """The call, if it is one and could be parsed."""
        return self.file.event_at(self.span) if isinstance(self.file, CppFacts) else self.event


def raw_uses(file: CppFacts | PythonFacts, functions: Iterable[Function], role: int) -> Iterator[RawUse]:
    if isinstance(file, CppFacts):
        names = ((span, file.text(span)) for span in raw_names(file).uses)
        yield from (RawUse(file, span, name, role) for span, name in names if RAW_CALLS[name] == role)
        return
    from rawguard.lint.facts.python.cython import CythonFacts

    if isinstance(file, CythonFacts):
        yield from (RawUse(file, span, file.text(span), role) for span in file.raw_calls(role))
    for call in (call for function in functions for call in function.calls):
        # Making an alias is no use, since its calls are reported. Nor is `lib.cudaSetDevice.restype`.
        passed = (
            ()
            if holds(_ONLY_INSPECTS, call.name)
            else (*call.arguments, *(value for _, value in call.keywords))
        )
        for term in filter(None, (call.callee, *passed)):
            if (found := raw_spelling(term, call.function)) and found[2] == role:
                yield RawUse(
                    file, term.name_span, found[1], role, found[0], call if term is call.callee else None
                )


def raw_spelling(term: Term, function: Function) -> tuple[str, str, int] | None:
    """Return the kind of owner, the name and the role, if a value in Python is a raw call's function."""
    for dotted in names_of(term) if term.last_name else ():
        owner, _, name = dotted.rpartition(".")
        for kind, pattern, roles in api.RAW_OWNERS:
            if name in roles and spells(pattern, owner):
                return (
                    None
                    if kind == "cupy tail" and _hides_an_import(term, function)
                    else (kind, name, roles[name])
                )
    return None


def _hides_an_import(term: Term, function: Function) -> bool:
    root = next((each for each in term.written() if each.is_named), term)
    return not root.path and function.file.lookup(root.last_name).path.partition(".")[0] not in (
        "builtins",
        "",
    )
