"""The little that can be said of a C++ type with no compiler, from how it is spelled."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from rawguard.lint.syntax.words import as_text

if TYPE_CHECKING:
    from tree_sitter import Node

_NEEDLESS_SPACE = re.compile(r" (?!\w)|(?<!\w) ")
_NOISE = re.compile(r"\b(?:const|constexpr|static|volatile|struct|typename|_*restrict_*)\b|\w*::")
_INTEGER = re.compile(r"(?:(?:unsigned|signed|long|short|u?int\d*(?:_t)?|s?size_t|ptrdiff_t|index_t) ?)+&?")
_CAST = re.compile(r"bool|char|short|int|long|unsigned|float|double|\w+_t|CUstream|DeviceIndex")
_TENSOR = re.compile(r"\bTensor(?:Base)?\b(?!::)")


def compact(written: str) -> str:
    """Return a type or a name with no spaces but those between two words."""
    return _NEEDLESS_SPACE.sub("", " ".join(written.split()))


def spelled(node: Node | None) -> str:
    written = as_text(node.text or b"") if node else ""
    return compact(written) if " " in written else written


@cache
def plain_type(written: str) -> str:
    """Return a type without its qualifiers: `const at::Half * __restrict__` is `Half*`."""
    return compact(_NOISE.sub("", compact(written)))


@cache
def is_integer_type(written: str) -> bool:
    return _INTEGER.fullmatch(plain_type(written)) is not None


def is_pointer_type(written: str) -> bool:
    return written != "" and plain_type(written).endswith("*")


@cache
def is_cast_type(name: str) -> bool:
    """Tell whether `name(x)` is sure to be a cast, and no call."""
    return _CAST.fullmatch(name) is not None


@cache
def holds_one_tensor(written: str) -> bool:
    return _TENSOR.search(written) is not None
