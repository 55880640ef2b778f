"""Which parameters are named as outputs, and the screens that look for them."""

from __future__ import annotations

import re
from functools import lru_cache

from rawguard.lint.facts.cpp.launches import LAUNCHERS
from rawguard.lint.syntax.python.text import BRACKETS, Definition, PythonText
from rawguard.lint.syntax.text import Text, last_words

OUTPUT = re.compile(r"(?:(?:out|output)(?:_\w*)?|dst|result|\w+_out)")

_TENSOR_OUTPUT = re.compile(rb"Tensor\w*+(?:[\s>&*]|const\b)++%s\s*+[,)=]" % OUTPUT.pattern.encode())
_PUBLIC_HEAD = re.compile(rb"def[ \t]++[^\W_][^(]*+(%s)" % BRACKETS)
_OUTPUT_PARAMETER = re.compile(rb"[(,]\s*+%s\s*+[,:=)]" % OUTPUT.pattern.encode())
_WITH_GRID = re.compile(rb"\][ \t]*+\(")
_LAUNCH_MARKS = (b"kernel", b"triton", b"jit", b"numba", b"cupy")
_KERNEL_MAKERS = (b"RawKernel", b"RawModule", b"rawkernel", b"get_function")


def may_expose_tensor(text: Text) -> bool:
    """Whether a C++ file has a launch, and a tensor that is named as an output."""
    return (
        text.mentions(b"Tensor")
        and text.mentions(b"<<<", b"<< <", b"Launch")
        and _TENSOR_OUTPUT.search(text.code) is not None
        and (text.uses(b"<<<", b"<< <") or text.uses(*last_words(LAUNCHERS)))
    )


@lru_cache(maxsize=1)
def entry_points(text: PythonText) -> list[Definition]:
    """Return the functions that may launch, and are or hold a public one with an output."""
    code = text.code
    words = text.vocabulary
    launching = {text.definition_at(match.start()) for match in _WITH_GRID.finditer(code)}
    if b"cupy" in words:
        has_raw_kernels = not words.isdisjoint(_KERNEL_MAKERS)
        launching.update(
            text.definitions if has_raw_kernels else text.definitions_with([b"kern", b"Kern", b"KERN"])
        )
    if not launching or not text.mentions(*_LAUNCH_MARKS):
        return []
    return [
        each
        for each in text.definitions
        if each in launching
        and any(_OUTPUT_PARAMETER.search(head[1]) for head in _PUBLIC_HEAD.finditer(code, *each.span))
    ]
