"""Which extension a Python call or a C++ function belongs to. Only the build knows, so this goes by words."""

from __future__ import annotations

import os
import re

from rawguard.lint.model import Function
from rawguard.lint.values.names import OWN

_LOOKS_NATIVE = re.compile(r"\b_?C\b|\bops\b|(?i:ext|cuda|native|lib|kernel|module(?:\(\))?$)")
_COMMON_WORDS = frozenset({"cuda", "csrc", "src", "cpp", "cu", "ops", "fused", "get", "torch"})


def likeliest(holder: str, name: str, binding_files: dict[Function, str]) -> list[Function]:
    """Return those of the functions exported as `name` that `holder.name` may mean."""
    last = holder.rpartition(".")[2]
    if holder.startswith(OWN) and "()." in holder and last.endswith("()") and not _LOOKS_NATIVE.search(last):
        return []  # It is whatever a method of the same file gives.
    words = _words(last)
    shared = {function: len(words & _words(path)) for function, path in binding_files.items()}
    if most := max(shared.values(), default=0):
        if last.endswith("()") and "_" not in name and most < len(words - {"module"}):
            return []  # `get_batch_decode_module().run` is not the `run` of `single_decode.cu`.
        return [function for function, count in shared.items() if count == most]
    if "_" in name.strip("_"):
        return list(shared)
    # A name such as `forward` is any object's.
    return list(shared) if len(set(binding_files.values())) == 1 and _LOOKS_NATIVE.search(holder) else []


def likeness(path: str, other: str) -> int:
    """Return how strongly the names of two files suggest that they are built together."""
    return len(_words(os.path.basename(path)) & _words(os.path.basename(other)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z\d]{2,}", text.lower())) - _COMMON_WORDS
