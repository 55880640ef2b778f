"""Refuses nesting that no real code has, before a parser or a rule can spend long on it."""

from itertools import accumulate

from rawguard.findings.errors import FileError

MAX_NESTING = 1000
MAX_INDENTATION = 200  # CPython stops at 100

_STEPS = bytes.maketrans(b"([{)]}", b"\x01\x01\x01\xff\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{)]}"))


def is_too_deep(code: bytes) -> bool:
    steps = memoryview(code.translate(_STEPS, _NOT_BRACKETS)).cast("b")
    return len(steps) > MAX_NESTING and max(accumulate(steps)) > MAX_NESTING


def too_deep() -> FileError:
    return FileError(f"nested deeper than the limit of {MAX_NESTING} levels; add it to `exclude`")
