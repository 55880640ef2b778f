"""What keeps a file from being read: nesting that no real code has, and the traces of a broken edit."""

from __future__ import annotations

import re
from itertools import accumulate
from typing import NamedTuple

from rawguard.findings.errors import FileError
from rawguard.findings.source import Source, Span

MAX_NESTING = 1000
_STEPS = bytes.maketrans(b"([{)]}", b"\x01\x01\x01\xff\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{)]}"))


class Damage(NamedTuple):
    span: Span  # the code that may be misread
    cause: str


def refuse_deep_nesting(code: bytes) -> None:
    steps = memoryview(code.translate(_STEPS, _NOT_BRACKETS)).cast("b")
    if len(steps) > MAX_NESTING and max(accumulate(steps)) > MAX_NESTING:
        raise too_deep()


def too_deep() -> FileError:
    return FileError(f"nested deeper than the limit of {MAX_NESTING} levels; add it to `exclude`")


def merge_conflict(code: bytes) -> Damage | None:
    """Return the first conflict in lexed code. Its markers may derail the reading of all that follows."""
    marker = re.search(rb"(?m)^<{7}[ \r\n]", code) if b"<<<<<<<" in code else None
    return marker and Damage(Span(marker.start(), len(code)), "it holds a merge conflict")


def doubtful_backslash(source: Source) -> Damage | None:
    """Return the first backslash that may be half of a character, as it may in Shift-JIS, Big5 and GBK."""
    found = (
        None if source.data.isascii() or source.is_utf8 else re.search(rb"\\(?<=[\x80-\xff]\\)", source.data)
    )
    cause = "it is not UTF-8, and a backslash may be part of a character"
    return (
        Damage(Span(found.start(), len(source.data)), cause) if found and source.encoding == "utf-8" else None
    )
