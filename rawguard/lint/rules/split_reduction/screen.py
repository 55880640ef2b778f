"""Picks the functions that seem to reduce one name twice, in a file that may have arrays on a GPU."""

from __future__ import annotations

import re
from functools import lru_cache

from rawguard.lint.rules.split_reduction.pairs import OPERATIONS, PAIRS
from rawguard.lint.syntax.cpp.lexing import skip_space_back, word_ending_at
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.syntax.text import last_words

_CALL = rb"(%s)\s*+\((?=[\s(]*+(?:\w++\s*+=[\s(]*+)?(?:self\.)?(\w*+))" % "|".join(OPERATIONS).encode()
_DOTTED, _ANY = re.compile(rb"\.\s*+" + _CALL), re.compile(rb"\b" + _CALL)
_WORDS = last_words(OPERATIONS)
_GPU = re.compile(rb"""cuda(?:['":]|\s*+\(|\.current_device|\.\w+Tensor)""")
_NUMBERED_DEVICE = re.compile(rb"device\W++\d")


@lru_cache(maxsize=1)
def suspects(text: PythonText) -> list[int]:
    """Return the offsets of the reductions that may be one of a pair."""
    code, found = text.code, dict[bytes, list[tuple[str, int]]]()
    words = text.vocabulary
    if len(words & _WORDS) < 2 or not (
        b"cupy" in words or _GPU.search(text.source.data) or _NUMBERED_DEVICE.search(code)
    ):
        return []
    is_imported = not _WORDS.isdisjoint(text.imported_words)
    for call in (_ANY if is_imported else _DOTTED).finditer(code):
        end = skip_space_back(code, call.start(1)) - 1
        while code[(end := skip_space_back(code, end)) - 1] == ord(")"):
            end -= 1
        for subject in {word_ending_at(code, end), call[2]} - text.imported_words - {b"", b"axis", b"dim"}:
            found.setdefault(subject, []).append((OPERATIONS[call[1].decode()], call.start()))
    offsets: list[int] = []
    for subject, calls in found.items():
        places = {
            (name, text.definition_at(at)): at
            for name, at in calls
            if len(calls) > 1 and not subject.isdigit()
        }
        offsets += (
            at
            for (name, where), at in places.items()
            for first, second in PAIRS
            if name == first and (second, where) in places
        )
    return offsets
