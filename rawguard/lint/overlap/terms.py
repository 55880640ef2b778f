"""Expressions of either language, with local variables replaced by their values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

LIBRARIES = ("torch", "numpy", "cupy")
# A variable stands for its value only up to this many nodes, since `a = a + a` doubles them.
MAX_SIZE = 500

# Traits of a variable.
PARAMETER = "parameter"
INTEGER = "integer"  # so indexing by it gives a view
CHANGING = "changing"  # a loop changes it
SCALAR = "scalar"
TENSOR = "tensor"  # declared so, in C++
CONSTANT = "constant"  # fixed elsewhere, and so not to be taken as large


class Term(NamedTuple):
    """Equal terms have equal values. The kinds are:

    number, text, none, ellipsis, real    literals
    variable                              one that has no single value; `site` tells its versions apart
    operation, list, splat, choice        `a + b`, `(a, b)`, `*a`, `a if c else b`
    index, slice, attribute               `a[i, j]`, `i:j:k`, `a.b`
    method, function, or a library        a call; a method's receiver is its first part
    updated, carried                      after `a += b`, and after any number of those; `++` if each adds 1
    array                                 `T a[n]`, whose one part is its size in bytes
    cast, address, sizeof                 `(T*)a`, `&a`, `sizeof(T)`
    """

    kind: str
    name: str = ""
    parts: tuple[Term, ...] = ()
    keywords: tuple[tuple[str, Term], ...] = ()
    number: int = 0
    site: int = 0  # two calls may give two arrays, however alike they look
    traits: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()  # for a variable: the parameters whose memory it may be
    size: int = 1

    @property
    def is_array_call(self) -> bool:
        """`x.f(a)` and `torch.f(x, a)` have the same parts."""
        return self.kind == "method" or self.kind in LIBRARIES

    def argument(self, position: int, *names: str) -> Term | None:
        """None if it is absent, or is None."""
        given = (
            self.parts[position]
            if position < len(self.parts)
            else next((value for name, value in self.keywords if name in names), None)
        )
        return None if given is None or given.kind == "none" else given

    def keyword(self, *names: str) -> Term | None:
        return self.argument(len(self.parts), *names)


NONE = Term("none")
WHOLE = Term("slice", parts=(NONE, NONE, NONE), size=4)


def number(value: int) -> Term:
    return Term("number", number=value)


def compound(
    kind: str, name: str, parts: Iterable[Term], keywords: Iterable[tuple[str, Term]] = (), site: int = 0
) -> Term:
    parts, keywords = tuple(parts), tuple(keywords)
    if kind == "operation" and name == "-" and len(parts) == 1 and parts[0].kind == "number":
        return number(-parts[0].number)
    size = 1 + sum(part.size for part in parts) + sum(value.size for _, value in keywords)
    return Term(kind, name, parts, keywords, site=site, size=size)


def variable(name: str, site: int, *traits: str, owners: Iterable[str] = ()) -> Term:
    return Term("variable", name, site=site, traits=frozenset(traits), owners=frozenset(owners))


def operation(operator: str, *parts: Term) -> Term:
    return compound("operation", operator, parts)
