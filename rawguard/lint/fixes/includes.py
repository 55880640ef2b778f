"""Where a fix's #include goes."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import NamedTuple

from rawguard.findings.source import suffix_of
from rawguard.lint.finding import Edit
from rawguard.lint.syntax.cpp.directives import Branch
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import skip_space

_FRAGMENT_SUFFIXES = ("inc", "inl", "ipp", "tpp", "tcc")
_CPP_ONLY = re.compile(
    rb"::|\b(?:namespace|template|class|constexpr|nullptr|static_cast|using)\b|<<<|\bauto \w+ ?[=(]"
)


class Spot(NamedTuple):
    offset: int  # a line's start
    branch: Branch


def uses_pytorch(file: CppFile) -> bool:
    """Its stable interface does not count: code written against that may not link c10."""
    headers = [include.header for include in file.directives.includes]
    return any(re.match(r"(ATen|c10|torch)/(?!csrc/stable/|headeronly/)", header) for header in headers)


def takes_cpp_include(file: CppFile) -> bool:
    """False for C, for a header that C may include, and for a fragment pasted into another file."""
    suffix = suffix_of(file.source.path)
    if suffix == "c":
        return file.source.path.endswith(".C") and _CPP_ONLY.search(file.code) is not None
    if suffix in _FRAGMENT_SUFFIXES and not file.directives.includes:
        return False
    if suffix in ("h", "inc"):
        serves_c = re.search(rb"(?:def|defined)[\s(]+__cplusplus", file.code)
        return not serves_c and _CPP_ONLY.search(file.code) is not None
    return True


def add_includes(file: CppFile, needs: list[tuple[str, int]]) -> list[Edit]:
    edits = []
    for header in sorted({header for header, _ in needs}):
        uses = [offset for need, offset in needs if need == header and not is_included(file, header, offset)]
        if uses:
            edits.append(Edit.insert(_spot_for(file, uses).offset, f"#include {header}\n"))
    return edits


def is_included(file: CppFile, header: str, use: int) -> bool:
    branch = file.directives.branch_at(use)
    return any(
        include.header == header[1:-1] and include.span.start < use and _covers(include.branch, branch)
        for include in file.directives.includes
    )


def _spot_for(file: CppFile, uses: list[int]) -> Spot:
    """Outside every bracket, before the first use, and under as many of the uses' conditions as can be,
    so that a build without CUDA does not meet the header. There, after the first run of includes."""
    first, source, directives = min(uses), file.source, file.directives
    branches = [set(directives.branch_at(use)) for use in uses]
    shared: Branch = tuple(sorted(set.intersection(*branches)))
    includes: list[Spot] = []
    openers: list[Spot] = []
    for directive in directives.all:
        if directive.span.end >= first:
            break
        is_opener = directive.span.start in shared
        is_wanted = is_opener or directive.keyword in ("include", "pragma", "define")
        if (
            is_wanted
            and _covers(directive.branch, shared)
            and is_between_declarations(file, directive.span.start)
        ):
            spot = Spot(source.next_line_start(directive.span.end), directive.branch)
            if directive.keyword == "include":
                includes.append(spot)
            elif is_opener or _ends_preamble(file, directive.span.start, openers):
                openers.append(spot)
    depth = max((len(spot.branch) for spot in includes + openers), default=0)
    if run := [spot for spot in includes if len(spot.branch) == depth]:
        code = skip_space(file.flat, run[0].offset)
        return [spot for spot in run if spot.offset <= code][-1]
    if openers:
        return openers[-1]
    # The line where code starts may hold the end of a comment, or follow the comment that explains it.
    return Spot(_before_attached_comments(file, skip_space(file.code, 0)), ())


def _covers(outer: Branch, inner: Branch) -> bool:
    return inner[: len(outer)] == outer


def is_between_declarations(file: CppFile, offset: int) -> bool:
    blocks = file.outline.top_level_blocks
    index = bisect_right(blocks, offset, key=lambda block: block.start)
    return not (index and blocks[index - 1].holds(offset))


def _ends_preamble(file: CppFile, offset: int, openers: list[Spot]) -> bool:
    """Whether the directive is `#pragma once`, or the #define of an include guard."""
    if re.compile(rb"#\s*pragma\s+once\b").match(file.code, offset):
        return True
    is_first_inside = bool(openers) and skip_space(file.code, openers[-1].offset) == offset
    return (
        is_first_inside and re.compile(rb"#\s*define\s+\w+[ \t1\r]*\n").match(file.code, offset) is not None
    )


def _before_attached_comments(file: CppFile, code_start: int) -> int:
    source = file.source
    offset = source.line_start(code_start)
    for comment in reversed([comment for comment in file.comments() if comment.start < code_start]):
        if source.line_of(comment.end) < source.line_of(offset) - 1:
            break
        offset = source.line_start(comment.start)
    return offset
