"""What a term is, whatever the sizes are: an integer, a shape, or a view of which other term."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence

from rawguard.lint.api import views as names
from rawguard.lint.api.tables import holds
from rawguard.lint.model import INTEGER, Term
from rawguard.lint.values.arrays import library_of
from rawguard.lint.values.cpp_types import is_integer_type

_DTYPE = r"(?i)dtype|^k?(?:b?float|u?int|complex|bool|half|double|long)(?:\d|$|_)"
ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "/": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


def chain(term: Term) -> Iterator[Term]:
    """Yield the term, then each one that it may be a view of, down to its root."""
    current: Term | None = term
    while current is not None:
        yield current
        current = viewed(current)


def root(term: Term) -> Term:
    *_, last = chain(term)
    return last


def viewed(term: Term) -> Term | None:
    if term.kind == "index":
        if len(term.parts) < 2:  # broken code
            return None
        whole, position = term.parts[0], term.parts[-1].number
        if term.site and len(term.parts) == 2 and term.parts[1].kind != "slice" and library_of(whole) is None:
            return None  # The item of a list or a dict has been replaced.
        if whole.is_array_call and whole.name in names.BROADCASTERS:
            return _item(arrays_given(whole), position)
        if whole.kind == "list" and term.parts[-1].kind == "number":
            return _item(whole.parts, position)
    is_view = (
        term.kind in ("index", "updated", "carried")
        or (term.kind == "attribute" and term.name in names.VIEW_ATTRIBUTES)
        or (term.is_array_call and _gives_view(term))
    )
    return term.parts[0] if is_view and term.parts else None


def _gives_view(call: Term) -> bool:
    name = call.name
    if name in names.SAME_ARRAY:
        return len(call.parts) == 1 and not call.keywords
    if name in names.NUMPY_FLIPS:
        return call.kind in ("numpy", "cupy")
    if name == "view":
        is_typed = any(holds(_DTYPE, part.name) or part.kind == "text" for part in call.parts[1:2])
        return not is_typed and not call.keyword("dtype")
    if name in ("reshape", "ravel"):
        return not call.keyword("order", "copy")
    if name == "flatten" and call.kind == "method" and call.event and call.event.function.is_python:
        source, library = call.event.function.file.source, library_of(call.parts[0])
        return (
            library == "torch" if library else source.has("import torch") and not source.has("import numpy")
        )
    return name in names.VIEWS or name in names.SYNONYMS or name in names.SPLITTERS


def _item(items: Sequence[Term], position: int) -> Term | None:
    is_sure = -len(items) <= position < len(items) and all(item.kind != "splat" for item in items)
    return items[position] if is_sure else None


def arrays_given(call: Term) -> Sequence[Term]:
    if call.parts and call.parts[0].kind == "list":
        return call.parts[0].parts
    return [part for part in call.parts if part.kind != "text"]


def is_integer(term: Term) -> bool:
    if term.type and is_integer_type(term.type):
        return True
    if term.kind in ("operation", "updated"):
        return term.name in ARITHMETIC and all(map(is_integer, term.parts))
    if term.kind == "index":
        return is_shape(term.parts[0])
    if term.kind == "carried" and is_integer(term.parts[0]):
        return True
    is_count = term.kind in ("method", "function") and term.name in ("len", "int", "size", "numel", "item")
    return term.kind == "number" or INTEGER in term.traits or is_count


def is_basic_index(term: Term) -> bool:
    """Tell whether indexing by it gives a view."""
    return term.kind in ("slice", "none", "ellipsis") or is_integer(term)


def is_shape(term: Term) -> bool:
    if term.kind == "method":
        return term.name in ("size", "sizes", "stride", "strides") and len(term.parts) == 1
    return term.kind == "attribute" and term.name in ("shape", "strides")
