"""Where a fix's #include goes.

It goes in the preamble, before any code, since a macro or another header may open a namespace or a
declaration unseen. It keeps the `#if` conditions of the code that needs it, so that a build without
CUDA does not meet the header.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import cache, lru_cache
from typing import NamedTuple

from rawguard.findings.source import suffix_of
from rawguard.lint.finding import Edit
from rawguard.lint.graph.headers import with_its_headers
from rawguard.lint.graph.program import Program
from rawguard.lint.syntax.cpp.directives import Branch, Directive
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_macro_name, skip_space

_FRAGMENT_SUFFIXES = ("inc", "inl", "ipp", "tpp", "tcc")
_CPP_ONLY = re.compile(
    rb"::|\b(?:namespace|template|class|constexpr|nullptr|static_cast|using)\b|<<<|\bauto\s+\w+\s*[=(]"
)
_PYTORCH_HEADER = re.compile(r"(ATen|c10|torch)/(?!csrc/stable/|csrc/inductor/aoti_torch/|headeronly/)")
_PYTORCH_NAME = re.compile(rb"\b(?:at|torch|c10)\s*::|\bnamespace\s+(?:at|torch)\b|AT_DISPATCH_")
# For a header that a fix needs, these are others that are sure to include it.
_INCLUDED_BY = {
    "ATen/DeviceGuard.h": (
        "ATen/ATen.h",
        "torch/extension.h",
        "torch/all.h",
        "torch/torch.h",
        "torch/script.h",
    ),
    "c10/cuda/CUDAStream.h": ("ATen/cuda/CUDAContext.h", "c10/cuda/CUDAGuard.h"),
}
_CPP_HEADER = re.compile(rf"{_PYTORCH_HEADER.pattern}|[^.]+$|.*\.(hh|hpp|hxx|cuh)$")
CUDA_HEADER = re.compile(r"(ATen|c10)/cuda/|cuda(_\w+)?\.h$")
_OPENS_SOMETHING = re.compile(r"(?i)(^|[\W_])(begin|open|push|start|enter|prefix|prolog(ue)?)\.|\.(inc|def)$")
_PRECOMPILED = re.compile(r"(?i)pch|stdafx|precomp")
_MODULE_FRAGMENT = re.compile(rb"\s*module\s*;")


class _Condition(NamedTuple):
    """What one `#if`, `#elif` or `#else` asks."""

    test: str  # as the operand of an #if
    # The line's offset if the file changes a macro in the test, which then differs by place; else -1.
    line: int


class _Spot(NamedTuple):
    offset: int  # a line's start
    conditions: frozenset[_Condition]
    follows_include: bool = False


@lru_cache(maxsize=2)
def uses_pytorch(file: CppFile) -> bool:
    """Tell whether the file includes PyTorch, and so may include c10."""
    headers = (include.header for include in file.directives.includes)
    return any(map(_PYTORCH_HEADER.match, headers)) and not uses_stable_abi(file)


def is_for_pytorch(file: CppFile, program: Program) -> bool:
    """Tell whether a file has PyTorch's interface. Many get it through a header of the project's."""
    if uses_stable_abi(file):
        return False
    if _names_pytorch(file):
        return True
    first = next((each for each in with_its_headers(file, program) if _is_built_with_pytorch(each)), None)
    return first is not None and not uses_stable_abi(first)


def _is_built_with_pytorch(file: CppFile) -> bool:
    return uses_pytorch(file) or uses_stable_abi(file)


@lru_cache(maxsize=2)
def _names_pytorch(file: CppFile) -> bool:
    return _PYTORCH_NAME.search(file.code) is not None


@lru_cache(maxsize=2)
def uses_stable_abi(file: CppFile) -> bool:
    """Tell whether the file keeps to PyTorch's stable interface, where c10's headers are an error."""
    return any(
        include.header.startswith("torch/csrc/stable/") for include in file.directives.includes
    ) or bool(
        re.search(
            rb"\b(?:TORCH_STABLE_ONLY|TORCH_TARGET_VERSION|STABLE_TORCH_LIBRARY|torch::stable)", file.code
        )
    )


@lru_cache(maxsize=2)
def takes_cpp_include(file: CppFile) -> bool:
    """Tell whether the file is neither C, nor a header that C may include, nor a fragment of another file."""
    suffix, includes = suffix_of(file.source.path), file.directives.includes
    if suffix == "c":
        return file.source.path.endswith(".C") and _CPP_ONLY.search(file.code) is not None
    if suffix in _FRAGMENT_SUFFIXES and not includes:
        return False
    if suffix in ("h", "inc"):
        serves_c = re.search(rb"(?:def|defined)[\s(]+__cplusplus", file.code)
        is_cpp = _CPP_ONLY.search(file.code) or any(_CPP_HEADER.match(include.header) for include in includes)
        return not serves_c and bool(is_cpp)
    return True


def add_includes(file: CppFile, needs: list[tuple[str, int]]) -> list[Edit]:
    """Return the edits that make each header visible at its offset."""
    placer = Placer(file)
    lines: dict[int, str] = {}
    for header in sorted({header for header, _ in needs}):
        uses = sorted(
            (at for need, at in needs if need == header), key=lambda at: (len(placer.asked(at)), at)
        )
        for use in uses:
            if not placer.is_included(header, use):
                offset, text = placer.add(header, use)
                lines[offset] = lines.get(offset, "") + text
    return [Edit.insert(offset, text) for offset, text in lines.items()]


class Placer:
    """Plans the includes of one file."""

    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._directives = file.directives.all
        self._lines: dict[str, list[int]] = {}  # by keyword
        for directive in self._directives:
            self._lines.setdefault(directive.keyword, []).append(directive.span.start)
        self._changed = {self._macro_name(d) for d in self._directives if d.keyword in ("define", "undef")}
        self._tests = self._read_conditions()
        self._conditions = cache(lambda branch: frozenset(c for line in branch for c in self._tests[line]))
        self._included: dict[str, list[_Spot]] = {}
        for include in file.directives.includes:
            spot = _Spot(include.span.start, self._conditions(include.branch))
            self._included.setdefault(include.header, []).append(spot)
        self._spots = self._find_spots()
        self._plans: dict[tuple[Branch, int], tuple[_Spot, list[_Condition]]] = {}

    def asked(self, use: int) -> frozenset[_Condition]:
        """Return the conditions under which the code at this offset is compiled."""
        return self._conditions(self._branch_of(use))

    def _branch_of(self, use: int) -> Branch:
        return self._file.directives.branch_at(use - 1)  # A line inserted at an `#if` goes above it.

    def is_included(self, header: str, use: int) -> bool:
        names = (header[1:-1], *_INCLUDED_BY.get(header[1:-1], ()))
        spots = (spot for name in names for spot in self._included.get(name, ()))
        return any(spot.offset <= use and spot.conditions <= self.asked(use) for spot in spots)

    def keeps_conditions(self, header: str, use: int) -> bool:
        """Tell whether the header would be met only by the builds that compile the code at `use`."""
        if self.is_included(header, use):
            return True
        spot, repeated = self._plan(use)
        return spot.conditions.union(repeated) == self.asked(use)

    def spares_cpu_builds(self, header: str, use: int) -> bool:
        """Tell whether every build that would meet this header of CUDA's has CUDA's headers."""
        file = self._file
        if suffix_of(file.source.path) in ("cu", "cuh"):
            return True
        spot, repeated = self._plan(use)
        held = spot.conditions.union(repeated)
        cuda = [
            s.conditions for name, spots in self._included.items() if CUDA_HEADER.match(name) for s in spots
        ]
        if any(conditions <= held for conditions in cuda):
            return True
        # A macro needs nothing until it is used, nor does code outside the `#if` of CUDA's own headers.
        may_do_without = file.directives.macro_at(use) or any(held < conditions for conditions in cuda)
        return not may_do_without and self.keeps_conditions(header, use)

    def add(self, header: str, use: int) -> tuple[int, str]:
        """Return where the header's lines go, and the lines."""
        spot, repeated = self._plan(use)
        self._included.setdefault(header[1:-1], []).append(
            _Spot(spot.offset, spot.conditions.union(repeated))
        )
        opening = "".join(f"{_as_directive(condition.test)}\n" for condition in repeated)
        return spot.offset, f"{opening}{self._keyword_at(spot)} {header}\n" + "#endif\n" * len(repeated)

    def _keyword_at(self, spot: _Spot) -> str:
        """Return `#include`, indented as the include above is."""
        source = self._file.source
        above = source.data[source.line_start(spot.offset - 1) : spot.offset] if spot.follows_include else b""
        written = re.match(rb"[ \t]*#[ \t]*include\b", above)
        return written[0].decode() if written else "#include"

    def _plan(self, use: int) -> tuple[_Spot, list[_Condition]]:
        """Return the best spot, and the conditions that must be written out again there."""
        above = bisect_right(self._spots, use, key=lambda spot: spot.offset)
        key = self._branch_of(use), max(above, 1)
        if key not in self._plans:
            self._plans[key] = self._plan_for(*key)
        return self._plans[key]

    def _plan_for(self, branch: Branch, spots_above: int) -> tuple[_Spot, list[_Condition]]:
        asked = self._conditions(branch)
        spots = [spot for spot in self._spots[:spots_above] if spot.conditions <= asked]
        spot = max(spots, key=lambda spot: (len(spot.conditions), spot.follows_include, spot.offset))
        if spot.conditions == asked:
            return spot, []
        spot = max(spots, key=lambda spot: (len(spot.conditions), spot.offset))
        repeated: list[_Condition] = []
        for line in branch:
            for condition in self._tests[line]:
                if condition in spot.conditions:
                    continue
                if not self._is_settled(condition, spot.offset, line):
                    return spot, repeated  # An inner test may make no sense without this one.
                repeated.append(condition)
        return spot, repeated

    def _is_settled(self, condition: _Condition, start: int, end: int) -> bool:
        """Tell whether the test gives the same at `start` as at `end`, and in all of nvcc's passes."""
        words = set(re.findall(r"\w+", condition.test))
        for keyword in ("include", "define", "undef") if condition.line >= 0 else ("include",):
            lines = self._lines.get(keyword, [])
            if bisect_left(lines, start) < bisect_left(lines, end):
                return False
        return not words & {"__CUDA_ARCH__", "__HIP_DEVICE_COMPILE__", "__LINE__", "__COUNTER__"}

    def _read_conditions(self) -> dict[int, list[_Condition]]:
        """Return what each #if, #elif and #else asks, which includes that no earlier arm was chosen."""
        tests: dict[int, list[_Condition]] = {}
        before: Branch = ()
        passed: dict[int, list[str]] = {}  # the tests of a line and of its earlier arms
        for directive in self._directives:
            line, keyword = directive.span.start, directive.keyword
            if directive.branch[-1:] == (line,):
                earlier = passed[before[-1]] if keyword.startswith("el") and before else []
                own = [] if keyword == "else" else [self._test_of(directive)]
                passed[line] = earlier + own
                tests[line] = [
                    _Condition(test, -1 if self._changed.isdisjoint(re.findall(r"\w+", test)) else line)
                    for test in (*map(_negated, earlier), *own)
                ]
            before = directive.branch
        return tests

    def _test_of(self, directive: Directive) -> str:
        data, code = self._file.source.data, self._file.code
        test = self._file.text(directive.operand)
        if b'"' in code[slice(*directive.operand)] or b"'" in code[slice(*directive.operand)]:
            written = data[slice(*directive.operand)].decode(errors="replace")
            test = " ".join(re.sub(r"(?s)/\*.*?\*/|//.*|\\\r?\n", " ", written).split())
        if directive.keyword.endswith("def"):
            negation = "!" if directive.keyword.endswith("ndef") else ""
            return f"{negation}defined({test.partition(' ')[0]})"
        return re.sub(r"\bdefined ?(?:\( ?(\w+) ?\)|\b(\w+))", r"defined(\1\2)", test)

    def _macro_name(self, directive: Directive) -> str:
        return re.split(r"\W", self._file.text(directive.operand), maxsplit=1)[0]

    def _find_spots(self) -> list[_Spot]:
        file, source = self._file, self._file.source
        fragment = _MODULE_FRAGMENT.match(file.flat)
        top = source.next_line_start(fragment.end()) if fragment else _above_first_code(file)
        spots, end = [_Spot(top, frozenset())], self._end_of_preamble(skip_space(file.flat, top))
        for directive in self._directives:
            if directive.span.start >= end:
                break
            offset, is_include = source.next_line_start(directive.span.end), directive.keyword == "include"
            spots.append(_Spot(offset, self._conditions(directive.branch), is_include))
        return spots

    def _end_of_preamble(self, code_start: int) -> int:
        """Return where the code starts, or else the first line that may harm a header below it."""
        file, includes = self._file, self._file.directives.includes
        quoted = [include for include in includes if b'"' in file.code[slice(*include.span)]]
        # A header that comes last may close what a header at the top has opened.
        is_closed_late = any(include.span.start > code_start for include in quoted)
        is_wrapped = is_closed_late or file.flat.count(b"{") != file.flat.count(b"}")
        return min(
            [
                code_start,
                *(i.span.start for i in includes if _OPENS_SOMETHING.search(i.header)),
                *(i.span.start for i in quoted if is_wrapped and not _PRECOMPILED.search(i.header)),
                *(m.span.start for m in file.directives.macros if _may_clash(m.name, file.text(m.body))),
            ]
        )


def _may_clash(macro: str, body: str) -> bool:
    """Tell whether a header may use this name for something else. An include guard has no body."""
    return bool(body) and not is_macro_name(macro) and not macro.startswith("_")


def _negated(test: str) -> str:
    if re.fullmatch(r"!?(\w+|defined\(\w+\))", test):
        return test[1:] if test.startswith("!") else f"!{test}"
    return f"!({test})"


def _as_directive(test: str) -> str:
    plain = re.fullmatch(r"(!?)defined\((\w+)\)", test)
    return f"#{'ifndef' if plain[1] else 'ifdef'} {plain[2]}" if plain else f"#if {test}"


def _above_first_code(file: CppFile) -> int:
    """Return the start of the first code or directive, or of the comments that are attached to it."""
    source, code_start = file.source, skip_space(file.code, 0)
    offset = source.line_start(code_start)
    for comment in reversed([comment for comment in file.comments if comment.start < code_start]):
        if source.line_of(comment.end) < source.line_of(offset) - 1:
            break
        offset = source.line_start(comment.start)
    return offset
