"""What the macros and names around a call in C++ allow a fix to do."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import STATUS_MACROS
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.directives import Macro
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import find_words

# Macros from other files that are named so take a status, though they may quote the call too.
_CHECKS = re.compile(
    r"(?i)check|chk|err|try|assert|expect|require|verify|throw|safe|stringi[fz]|(cuda|hip|gpu|rt)_?call"
)
_NO_NAME = re.compile(rb"[\s\\:]*")
# What stands before a lambda's body: the start of its statement, its captures and the rest of its head.
LAMBDA_HEAD = re.compile(rb"([^;{}]*?)(?<![\w\]])\[([^\[\]]*)\] ?(?:\([^;{}]*\))?[\w :<>*&-]*$")
_AFTER_A_TYPE = re.compile(rb"::|[<\w*&]")
_BEFORE_A_NEW_NAME = re.compile(rb"(?<!namespace)(?<=[\w*&,>{}])$")
# The head of a block whose names are seen outside it.
_OPEN_BLOCK = re.compile(rb'\b(?:namespace|extern ?" ?"|enum(?! (?:class|struct)\b)[\w :]*)$')
_DECLARES_A_SCOPE = re.compile(rb"(?<!using )\b(?:namespace(?: ([\w: ]+::))?|struct|class|union|enum)$")
_LEAD_LENGTH = 200


class Safety(IntEnum):
    NO_FIX = 0  # It might not compile.
    UNSAFE = 1
    SAFE = 2


def lead(code: bytes, end: int, floor: int = 0) -> bytes:
    """Return the last tokens before `end`, with single spaces, however long the comments among them were."""
    reach = 2 * _LEAD_LENGTH
    while True:
        start = max(floor, end - reach)
        text = b" ".join(code[start:end].replace(b"\\", b" ").split())
        if start == floor or len(text) >= _LEAD_LENGTH:
            return text[-_LEAD_LENGTH:]
        reach *= 4


def code_before(file: CppFile, offset: int) -> bytes:
    """Return the `lead` of a token, within its macro or else outside any directive."""
    if macro := file.directives.macro_at(offset):
        return lead(file.code, offset, min(macro.body.start, offset))
    # Under `#if 0` only `code` has the token.
    return lead(file.code if file.flat[offset] == ord(" ") else file.flat, offset)


class Surroundings:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._macros: dict[str, list[Macro]] = {}
        for macro in file.directives.macros:
            self._macros.setdefault(macro.name, []).append(macro)
        self._verdicts: dict[tuple[str, int], Safety] = {}
        self._arguments: dict[int, list[Span]] = {}

    def macros_named(self, name: str) -> list[Macro]:
        return self._macros.get(name, [])

    def of_call(self, name: Span) -> Safety:
        """Return how safe it is to put a qualified name here, given the macros that see this token."""
        file, before = self._file, code_before(self._file, name.start).removesuffix(b"::").rstrip()
        word = lexing.word_ending_at(before, len(before))
        if word and word not in lexing.KEYWORDS_BEFORE_EXPRESSION:
            return Safety.NO_FIX  # A macro stands before it, perhaps for `table->`.
        verdicts = [
            self._as_argument(opening, name.start) for opening in self._parentheses_around(name.start)
        ]
        if not before and (macro := file.directives.macro_at(name.start)):
            verdicts.append(self._at_start_of(macro))
        return min(verdicts, default=Safety.SAFE)

    def _at_start_of(self, macro: Macro) -> Safety:
        """Judge the first token of a macro's body, which follows whatever the macro's name does."""
        if (macro.name, -1) not in self._verdicts:
            self._verdicts[macro.name, -1] = Safety.SAFE  # in case it names itself
            uses = (use for use in find_words(self._file.code, macro.name) if self._is_expanded(use))
            self._verdicts[macro.name, -1] = min(map(self._of_expansion, uses), default=Safety.SAFE)
        return self._verdicts[macro.name, -1]

    def _is_expanded(self, word: Span) -> bool:
        macro = self._file.directives.macro_at(word.start)
        return macro.body.holds(word.start) if macro else not self._file.directives.at(word.start)

    def _of_expansion(self, word: Span) -> Safety:
        """Judge a macro's name or parameter that stands for the call."""
        before = code_before(self._file, word.start)
        after = lexing.skip_space(self._file.code, word.end)
        if before.endswith((b"::", b".", b"->", b"##")) or self._file.code.startswith(b"##", after):
            return Safety.NO_FIX
        return Safety.UNSAFE if before.endswith(b"#") else self.of_call(word)

    def _as_argument(self, opening: int, offset: int) -> Safety:
        file = self._file
        end = lexing.skip_space_back(file.code, opening)
        callee = lexing.word_ending_at(file.code, end).decode(errors="replace")
        arguments = self._arguments_at(opening)
        position = max(bisect_left(arguments, offset + 1, key=lambda argument: argument.start) - 1, 0)
        if callee in self._macros:
            return self._as_parameter(callee, position)
        if callee in STATUS_MACROS or file.functions_named(callee):
            return Safety.SAFE
        if _CHECKS.search(callee):
            return Safety.UNSAFE
        if not lexing.is_macro_name(callee):
            return Safety.SAFE
        # An unknown macro may paste or qualify the first token of an argument.
        is_first_token = arguments and _NO_NAME.fullmatch(file.code, arguments[position].start, offset)
        return Safety.NO_FIX if is_first_token else Safety.UNSAFE

    def _as_parameter(self, name: str, position: int) -> Safety:
        if (name, position) not in self._verdicts:
            self._verdicts[name, position] = Safety.SAFE  # in case it names itself
            self._verdicts[name, position] = min(
                self._in_body(macro, position) for macro in self._macros[name]
            )
        return self._verdicts[name, position]

    def _in_body(self, macro: Macro, position: int) -> Safety:
        file = self._file
        head = file.text(Span(macro.span.start, macro.body.start))
        if not head.endswith(")"):  # It is another name for a macro or a function.
            target = file.text(macro.body)
            return self._as_parameter(target, position) if target in self._macros else Safety.UNSAFE
        parameters = head[head.index("(") + 1 : -1].split(",")
        parameter = parameters[min(position, len(parameters) - 1)].strip(". ") or "__VA_ARGS__"
        uses = list(find_words(file.code, re.sub(r"\W", "", parameter) or "_", within=macro.body))
        if uses and all(code_before(file, use.start).endswith(b"#") for use in uses):
            return Safety.NO_FIX  # It is only text.
        return min(map(self._of_expansion, uses), default=Safety.SAFE)

    @cached_property
    def _parentheses(self) -> tuple[list[int], dict[int, int], dict[int, int]]:
        """Where parentheses open, where each closes, and the one that each is in."""
        closings = lexing.pair_brackets(self._file.code, b"()")
        openings, parents, stack = sorted(closings), {}, [-1]
        for opening in openings:
            while stack[-1] >= 0 and closings[stack[-1]] < opening:
                stack.pop()
            parents[opening] = stack[-1]
            stack.append(opening)
        return openings, closings, parents

    def _parentheses_around(self, offset: int) -> Iterator[int]:
        openings, closings, parents = self._parentheses
        index = bisect_left(openings, offset)
        opening = openings[index - 1] if index else -1
        while opening >= 0:
            if closings[opening] > offset:
                yield opening
            opening = parents[opening]

    def _arguments_at(self, opening: int) -> list[Span]:
        if opening not in self._arguments:
            inside = Span(opening + 1, self._parentheses[1][opening])
            self._arguments[opening] = lexing.split_commas(self._file.code, inside)
        return self._arguments[opening]

    def declares_globally(self, names: Iterable[str]) -> bool:
        """Tell whether the file declares any of these names outside every namespace, class and function."""
        file = self._file
        for word in file.words(*names):
            before = lead(file.flat, word.start)
            is_type = _AFTER_A_TYPE.match(file.flat, lexing.skip_space(file.flat, word.end))
            if not is_type and _BEFORE_A_NEW_NAME.search(before) and self._is_global(word.start):
                return True
        return False

    def _is_global(self, offset: int) -> bool:
        heads = (lead(self._file.flat, block.start) for block in self._file.blocks_around(offset))
        return all(map(_OPEN_BLOCK.search, heads)) and next(self._parentheses_around(offset), None) is None

    def hides_namespace(self, name: str) -> bool:
        """Tell whether an inner scope has a namespace or type of this name, so the global one needs `::`."""
        file = self._file
        for word in file.words(name):
            declared = _DECLARES_A_SCOPE.search(lead(file.flat, word.start))
            if declared and (declared[1] or not self._is_global(word.start)):
                return True
        return False
