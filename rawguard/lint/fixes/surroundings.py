"""What the macros and names around a call in C++ allow a fix to do."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from itertools import islice, takewhile

from rawguard.findings.source import Span
from rawguard.lint.api.wrappers import STATUS_MACROS
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.directives import Macro
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.words import as_bytes, find_words

# Macros from other files that are named so take a status, though they may quote the call too.
_CHECKS = re.compile(
    r"(?i)check|chk|err|try|assert|expect|require|verify|throw|safe|stringi[fz]|(cuda|hip|gpu|rt)_?call"
)
_NO_NAME = re.compile(rb"[\s\\:]*")
_AFTER_A_TYPE = r"::|<|\*|&|&&|\w+"
_SCOPES = ("namespace", "struct", "class", "union", "enum")


class Safety(IntEnum):
    NO_FIX = 0  # It might not compile.
    UNSAFE = 1
    SAFE = 2


class Surroundings:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._macros = file.macros
        self._verdicts: dict[tuple[str, int], Safety] = {}
        self._arguments: dict[int, list[Span]] = {}

    def macros_named(self, name: str) -> list[Macro]:
        return self._macros.get(name, [])

    def of_call(self, name: Span) -> Safety:
        """Return how safe it is to put a qualified name here, given the macros that see this token."""
        file = self._file
        before = next((token for token in islice(file.tokens_before(name.start), 2) if token != "::"), "")
        if lexing.is_name(before):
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
            uses = (
                use for use in find_words(self._file.code, [as_bytes(macro.name)]) if self._is_expanded(use)
            )
            self._verdicts[macro.name, -1] = min(map(self._of_expansion, uses), default=Safety.SAFE)
        return self._verdicts[macro.name, -1]

    def _is_expanded(self, word: Span) -> bool:
        macro = self._file.directives.macro_at(word.start)
        return macro.body.holds(word.start) if macro else not self._file.directives.at(word.start)

    def _of_expansion(self, word: Span) -> Safety:
        """Judge a macro's name or parameter that stands for the call."""
        before = next(self._file.tokens_before(word.start), "")
        if before in ("::", ".", "->", "##") or lexing.token_after(self._file.code, word.end) == "##":
            return Safety.NO_FIX
        return Safety.UNSAFE if before == "#" else self.of_call(word)

    def _as_argument(self, opening: int, offset: int) -> Safety:
        file = self._file
        end = lexing.skip_space_back(file.code, opening)
        callee = lexing.word_ending_at(file.code, end).decode(errors="replace")
        arguments = self._arguments_at(opening)
        position = max(bisect_left(arguments, offset + 1, key=lambda argument: argument.start) - 1, 0)
        if callee in self._macros:
            return self._as_parameter(callee, position)
        if callee in STATUS_MACROS or callee in file.functions:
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
        uses = find_words(file.code, [re.sub(r"\W", "", parameter).encode()], macro.body)
        if uses and all(next(file.tokens_before(use.start), "") in ("#", "##") for use in uses):
            return Safety.NO_FIX  # It is only text.
        return min(map(self._of_expansion, uses), default=Safety.SAFE)

    @cached_property
    def _parentheses(self) -> lexing.Nesting:
        return lexing.Nesting(lexing.pair_brackets(self._file.code, b"()"))

    def _parentheses_around(self, offset: int) -> Iterator[int]:
        return (span.start for span in self._parentheses.around(offset))

    def _arguments_at(self, opening: int) -> list[Span]:
        if opening not in self._arguments:
            inside = Span(opening + 1, next(self._parentheses.around(opening + 1)).end - 1)
            self._arguments[opening] = lexing.split_commas(self._file.code, inside)
        return self._arguments[opening]

    def declares_globally(self, names: Iterable[str]) -> bool:
        """Tell whether the file declares any of these names outside every namespace, class and function."""
        flat = self._file.flat
        for word in self._file.words(*names):
            before = next(lexing.tokens_before(flat, word.start), "")
            is_new = before != "namespace" and re.fullmatch(r"\w+|[*&,>{}]", before)
            if (
                is_new
                and not re.fullmatch(_AFTER_A_TYPE, lexing.token_after(flat, word.end))
                and self._is_global(word.start)
            ):
                return True
        return False

    def _is_global(self, offset: int) -> bool:
        is_open = all(self._is_open(block) for block in self._file.blocks.around(offset))
        return is_open and next(self._parentheses_around(offset), None) is None

    def _is_open(self, block: Span) -> bool:
        """Tell whether a block's names are seen outside it: an unnamed namespace, `extern "C"`, or a plain
        enum.
        """
        head = list(
            takewhile(
                lambda token: token not in (";", "{", "}", ")"),
                lexing.tokens_before(self._file.flat, block.start),
            )
        )
        is_plain_enum = "enum" in head and "class" not in head and "struct" not in head
        return head[:1] == ["namespace"] or head[:3] == ['"', '"', "extern"] or is_plain_enum

    def hides_namespace(self, name: str) -> bool:
        """Tell whether an inner scope has a namespace or type of this name, so the global one needs `::`."""
        for word in self._file.words(name):
            tokens = lexing.tokens_before(self._file.flat, word.start)
            keyword, is_inner = next(tokens, ""), False
            while keyword == "::":  # as in `namespace app::at`
                keyword, is_inner = [*islice(tokens, 2), "", ""][1], True
            if (
                keyword in _SCOPES
                and next(tokens, "") != "using"
                and (keyword == "namespace" if is_inner else not self._is_global(word.start))
            ):
                return True
        return False
