"""Fits any rule's C++ fix to its file, so that the file compiles wherever it did."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes.includes import CUDA_HEADER, Placer
from rawguard.lint.fixes.surroundings import Surroundings
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import tokens_before

_OUTERMOST_NAMESPACE = re.compile(r"(?<![\w:])(\w+)::")


def fitted(file: CppFile, fix: Fix) -> Fix | None:
    """Return the fix with its namespaces made visible, or None if its header would break a build."""
    return _fitter(file).fit(fix) if fix.needs else fix


class _Fitter:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._placer = Placer(file)
        self._is_hidden = cache(Surroundings(file).hides_namespace)

    def fit(self, fix: Fix) -> Fix | None:
        use = min(edit.span.start for edit in fix.edits)
        needs_cuda = (header for header in fix.needs if CUDA_HEADER.match(header[1:-1]))
        if not all(self._placer.spares_cpu_builds(header, use) for header in needs_cuda):
            return None
        return fix._replace(edits=tuple(map(self._qualified, fix.edits)))

    def _qualified(self, edit: Edit) -> Edit:
        before = next(tokens_before(self._file.code, edit.span.start), "")
        if before == "::":
            return edit
        text = _OUTERMOST_NAMESPACE.sub(
            lambda name: f"::{name[0]}" if self._is_hidden(name[1]) else name[0], edit.text
        )
        return Edit(edit.span, f" {text}" if before == ":" and text.startswith(":") else text)


_fitter = lru_cache(maxsize=2)(_Fitter)
