"""Git's path patterns as regular expressions.

`exclude` is matched on every run, and importing pathspec takes longer than checking a file does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_PARTS = r"(?<![^/])\*\*(?:/|\Z)|\*+|\?|\[[!^]?[^\]/!^][^\]/]*\]|\\.|."
_WILDCARDS = {"**/": "(?:.*/)?", "?": "[^/]"}


def compile_globs(patterns: Iterable[str]) -> re.Pattern[str]:
    """For `match` on a relative path with forward slashes. A folder's match covers all below it."""
    alternatives = []
    for pattern in patterns:
        pattern = pattern.replace("\\", "/").rstrip("/")
        anywhere = "" if "/" in pattern else "(?:.*/)?"
        alternatives.append(anywhere + translate(pattern.removeprefix("./")) + r"(?:/|\Z)")
    return re.compile("|".join(alternatives) or "(?!)", re.DOTALL)


def translate(pattern: str) -> str:
    parts = re.findall(_PARTS, pattern.removeprefix("/"))
    if parts[-2:] == ["/", "**"]:
        return "".join(map(_translate_part, parts[:-1])) + ".*"
    return "".join(map(_translate_part, parts))


def _translate_part(part: str) -> str:
    if part in _WILDCARDS:
        return _WILDCARDS[part]
    if part.startswith("*"):
        return "[^/]*"
    if len(part) == 1 or part.startswith("\\"):
        return re.escape(part[-1])
    is_negated = part[1] in "!^"
    ranges = re.findall(r"(.)(?:-(.))?", part[1 + is_negated : -1])
    members = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in ranges)
    return f"[^/{members}]" if is_negated else f"[{members}]"
