"""Finds parameters that are named as outputs, in a file's bytes."""

from __future__ import annotations

import re
from collections.abc import Iterator

_OUTPUT = r"(?:(?:out|output)(?:_\w*)?|dst|result|\w+_out)"
OUTPUT = re.compile(_OUTPUT)
TENSOR_OUTPUT = re.compile(rb"Tensor\w*+(?:[\s>&*]|const\b)++%s\s*[,)=/]" % _OUTPUT.encode())

_PUBLIC_HEAD = re.compile(
    rb"def +([A-Za-z]\w*+)(?:\[[^\]]*\])? *(\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\))"
)
_PARAMETER = re.compile(rb"[(,\n]\s*+%s\s*+[,:=)]" % _OUTPUT.encode())
_WITH_GRID = re.compile(rb"\]\s*\(")
_WITH_TUPLE = re.compile(rb",\s*+(?:\(|\w*args\b)")


def launching_functions(data: bytes) -> Iterator[int]:
    """The offsets of the names of the public Python functions that take an output, and may launch."""
    has_cupy = b" cupy" in data
    for head in _PUBLIC_HEAD.finditer(data):
        if _PARAMETER.search(data, *head.span(2)):
            indent = min(head.start() - data.rfind(b"\n", 0, head.start()) - 1, 200)
            following = re.compile(rb"\n[ \t]{0,%d}(?:def |class |@)" % indent).search(data, head.end())
            body = head.end(), following.start() if following else len(data)
            if _WITH_GRID.search(data, *body) or (has_cupy and _WITH_TUPLE.search(data, *body)):
                yield head.start(1)
