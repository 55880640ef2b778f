"""What the tables are written with: lists of words as prose, and patterns that are compiled on first use."""

import re
from functools import lru_cache


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


@lru_cache(maxsize=1 << 16)
def holds(pattern: str, name: str) -> bool:
    """Tell whether a pattern matches anywhere in a name."""
    return re.search(pattern, name) is not None


@lru_cache(maxsize=1 << 16)
def spells(pattern: str, name: str) -> bool:
    """Tell whether a pattern matches the whole of a name."""
    return re.fullmatch(pattern, name) is not None
