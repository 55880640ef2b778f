"""Parses the statements of one body, after repairing what the grammar does not know.

The parser is given the tokens with one space between them. So comments and line breaks cannot change a
tree, not even in how it recovers from an error.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from rawguard.findings.source import Span

_TOKEN = re.compile(
    rb"""(?:u8|[uUL])?(?:"[ ]*+"\w*|'0*+') | [A-Za-z_$\x80-\xff][\w$\x80-\xff]*+ | \.?\d(?:[eEpP][+-]|[\w.'])*
    | <<< | >>> | <<=? | >>=? | :: | ->\*? | \.\* | \#\# | \.\.\. | <=> | [-+*/%&|^<>=!]=
    | && | \|\| | \+\+ | -- | [^\s\\]""",
    re.VERBOSE,
)
_QUALIFIERS = frozenset(
    b"__%s__" % word
    for word in b"global device host shared constant managed forceinline noinline grid_constant".split()
)
# These go with their parentheses. Inline assembly is among them, since it calls nothing.
_ATTRIBUTES = frozenset(
    b"__launch_bounds__ __align__ __cluster_dims__ __maxnreg__ _Pragma __pragma __attribute__ __declspec "
    b"asm __asm __asm__".split()
)
# The word after one of these is no variable that is being declared.
_NO_TYPES = frozenset(
    b"return else do case throw new delete template operator if void and or not sizeof "
    b"co_return co_await".split()
)
_BUILT_IN_TYPES = frozenset(b"void bool char short int long float double half unsigned signed const".split())
_ENDS_A_TYPE = _BUILT_IN_TYPES - {b"half"} | {b"*", b"&"}
_NOT_CALLED = _NO_TYPES | frozenset(
    b"for while switch catch constexpr decltype alignof alignas noexcept static_assert".split()
)
_LONGEST_TYPE = 200  # tokens
_STATEMENT_ENDS = (b";", b"{", b"}", b")", b"else")


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cpp.language()))


class Tree:
    """The statements in a span, as the children of `root`. A launch `k<<<a, b>>>(x)` is `k(a, b)(x)`."""

    def __init__(self, code: bytes, span: Span) -> None:
        matches = list(_TOKEN.finditer(code, *span))
        self._starts = [span.start, *map(re.Match.start, matches), span.end]
        self._ends = [span.start, *map(re.Match.end, matches), span.end]
        repair = _Repair([b"{", *map(re.Match.group, matches), b"; }"], self._ends)
        self._offsets = [0, *accumulate(len(token) + 1 for token in repair.tokens)]
        self._launches = {self._offsets[index] for index in repair.launches}
        self._tokens = repair.tokens
        self.root = _parser().parse(b" ".join(repair.tokens)).root_node

    def span(self, node: Node) -> Span:
        """Return where a node lies in the source."""
        start, end = node.byte_range
        offsets, count = self._offsets, len(self._starts)
        first = bisect_right(offsets, start, 1, count)
        last = first if end <= offsets[first] else bisect_right(offsets, end - 1, first, count)
        return Span(self._starts[first - 1], self._ends[last - 1])

    def start(self, node: Node) -> int:
        """Return where a node starts in the source."""
        return self._starts[bisect_right(self._offsets, node.start_byte, hi=len(self._starts)) - 1]

    def end(self, node: Node) -> int:
        return self._ends[bisect_right(self._offsets, node.end_byte - 1, 1, len(self._ends)) - 1]

    def calls_near_errors(self) -> Iterator[Span]:
        """Yield each name that `(` or `<<<` follows, in the statements that could not be parsed."""
        pending = [(self.root, self.root)]
        for node, statement in pending:
            if not node.is_error:
                faulty = (child for child in node.children if child.has_error)
                pending += (
                    (each, each if node.type == "compound_statement" else statement) for each in faulty
                )
                continue
            first, last = (bisect_right(self._offsets, at) - 1 for at in statement.byte_range)
            for index in range(max(first, 1), min(last, len(self._tokens) - 1)):
                name = self._tokens[index]
                if self._tokens[index + 1][:1] == b"(" and _is_word(name) and name not in _NOT_CALLED:
                    yield Span(self._starts[index], self._ends[index])

    def is_configuration(self, arguments: Node) -> bool:
        """Tell whether an argument list is written between `<<<` and `>>>`."""
        return arguments.start_byte in self._launches


class _Repair:
    """Rewrites tokens in place, so that each keeps its number. One that is dropped becomes empty."""

    def __init__(self, tokens: list[bytes], ends: list[int]) -> None:
        self.tokens = tokens
        self.launches: list[int] = []
        self._ends = ends
        self._open = [0]  # the brackets that are open
        self._commas: dict[int, int] = {}  # for an open bracket, where its latest item starts
        self._wrapped: set[int] = set()  # the brackets whose latest item has been given braces
        repairs = {
            **dict.fromkeys(_QUALIFIERS, self._drop),
            **dict.fromkeys((b"(", b"{", b"["), self._open.append),
            b"}": self._close_brace,
            b"]": self._close_bracket,
            **dict.fromkeys((b"<<<", b"<<"), self._open_launch),
            **dict.fromkeys((b">>>", b">>", b">"), self._close_launch),
            b")": self._close_parenthesis,
            b",": self._end_item,
            b";": self._wrap_statements,
            b"##": self._paste,
            b"#": self._quote,
        }
        for index in range(1, len(tokens) - 1):
            if repair := repairs.get(tokens[index]):
                repair(index)

    def _drop(self, index: int) -> None:
        self.tokens[index] = b""

    def _close(self, index: int) -> int:
        return self._open.pop() if len(self._open) > 1 else 0

    def _close_brace(self, index: int) -> None:
        """End a macro that is a block's last statement, and brings its own semicolon."""
        tokens = self.tokens
        is_block = self._close(index) < index - 2 and tokens[index - 2] in (b";", b"}")
        if is_block and _is_macro(tokens[index - 1]):
            tokens[index - 1] += b" ;"

    def _close_bracket(self, index: int) -> None:
        """Drop an `[[attribute]]`."""
        opening = self._close(index)
        if self.tokens[opening + 1] == b"[" and self.tokens[index - 1] == b"]":
            self.tokens[opening : index + 1] = [b""] * (index + 1 - opening)

    def _open_launch(self, index: int) -> None:
        tokens = self.tokens
        is_split = tokens[index] == b"<<" and tokens[index + 1] == b"<"
        if (is_split or tokens[index] == b"<<<") and tokens[index - 1] != b"operator":
            tokens[index : index + 1 + is_split] = [b"(", b""][: 1 + is_split]
            self.launches.append(index)
            self._open.append(index)

    def _close_launch(self, index: int) -> None:
        if self.launches and self._open[-1] == self.launches[-1]:
            for end in range(index + 1, min(index + 4, len(self.tokens))):
                if b"".join(self.tokens[index:end]) == b">>>" and self.tokens[end] == b"(":
                    self.tokens[index:end] = [b")", b"", b""][: end - index]
                    self._open.pop()
                    return

    def _paste(self, index: int) -> None:
        """Join `a##b` into one name that nothing defines."""
        tokens, first = self.tokens, index - 1
        while not tokens[first]:
            first -= 1
        tokens[index] = b""
        if _is_word(tokens[first]) and tokens[index + 1].replace(b"_", b"0").isalnum():
            tokens[first], tokens[index + 1] = tokens[first] + b"__" + tokens[index + 1], b""
            self._ends[first] = self._ends[index + 1]

    def _quote(self, index: int) -> None:
        if _is_word(self.tokens[index + 1]):
            self.tokens[index : index + 2] = b'""', b""

    def _wrap_statements(self, index: int) -> None:
        """Put braces around statements that are a macro's argument."""
        opening = self._open[-1]
        is_argument = self.tokens[opening][:1] == b"(" and self.tokens[opening - 1].isupper()
        if is_argument and opening not in self._wrapped:
            self._wrapped.add(opening)
            self.tokens[self._commas.get(opening, opening)] += b" {"

    def _name_type(self, index: int) -> None:
        """Make one name of a macro's argument that ends here, if it is a type such as `const float*`."""
        tokens, opening = self.tokens, self._open[-1]
        first = self._commas.get(opening, opening) + 1
        if (
            tokens[index - 1] not in _ENDS_A_TYPE
            or tokens[opening] != b"("
            or not _is_macro(tokens[opening - 1])
        ):
            return
        is_type = all(
            token in _ENDS_A_TYPE or token == b"::" or _is_word(token) for token in tokens[first:index]
        )
        if is_type and _is_word(tokens[first]):
            tokens[first:index] = [tokens[first] + b"_", *[b""] * (index - first - 1)]

    def _end_item(self, index: int) -> None:
        self._name_type(index)
        # A comma among wrapped statements is theirs, unless it follows the end of one.
        if self._open[-1] in self._wrapped and self.tokens[index - 1] in (b";", b"}"):
            self._wrapped.remove(self._open[-1])
            self.tokens[index] = b"} ,"
        opening = self._open[-1]
        if opening not in self._wrapped and self.tokens[opening - 1].isupper():
            item = b" ".join(
                self.tokens[max(self._commas.get(opening, opening), index - _LONGEST_TYPE) : index]
            )
            is_in_template = item.count(b" < ") > item.count(b">") - item.count(b"->")
            if not is_in_template:
                self._commas[opening] = index

    def _close_parenthesis(self, index: int) -> None:
        self._name_type(index)
        tokens, opening = self.tokens, self._close(index)
        if not opening:
            return
        name, before, after = tokens[opening - 1], tokens[max(opening - 2, 0)], tokens[index + 1]
        if opening in self._wrapped:
            tokens[index] = b"; } )"
        if name in _ATTRIBUTES or (b"volatile" in name and before in _ATTRIBUTES):
            first = opening - (1 if name in _ATTRIBUTES else 2)
            tokens[first : index + 1] = [b""] * (index + 1 - first)
        elif not _is_word(name) or name in _NO_TYPES:
            if index == opening + 2 and name not in (b")", b"]", b">", b"", b"if", b"sizeof", b"operator"):
                self._drop_around_variable(opening, index)
        elif _is_macro(name) and before.startswith(b'"'):  # The grammar would join the two as strings.
            tokens[opening - 2] += b" ,"
        elif _is_macro(name) and before == b"]":  # It stands for `__device__` in a lambda.
            tokens[opening - 1] = b""
        elif _is_macro(name) and before.endswith(_STATEMENT_ENDS) and tokens[self._open[-1]].endswith(b"{"):
            if _is_word(after) or after == b"{":  # It brings its own semicolon.
                tokens[index] += b" ;"
        elif (
            after in (b";", b"; }") and before not in _NO_TYPES and tokens[opening + 1] not in _BUILT_IN_TYPES
        ):
            if _is_macro(before) and b"_" in before:
                tokens[opening - 2] += b" ;"
            elif _is_word(before) or before in (b">", b">>", b">>>"):
                # `Guard guard(device);` would be taken for the declaration of a function.
                tokens[opening], tokens[index] = b"{", b"}"
                self._wrap_lone_declaration(opening - 2, index + 1)

    def _wrap_lone_declaration(self, last_of_type: int, semicolon: int) -> None:
        """Put braces around the declaration in `if (a) Type b(c);`, where the grammar takes none."""
        tokens, first = self.tokens, last_of_type
        while tokens[first - 1] in (b"::", b"const") or (
            tokens[first] == b"::" and _is_word(tokens[first - 1])
        ):
            first -= 1
        if tokens[first - 1] in (b")", b"else") and _is_word(tokens[first]):
            tokens[first - 1] += b" {"
            tokens[semicolon] += b" }"

    def _drop_around_variable(self, opening: int, closing: int) -> None:
        """Keep `(a) - b` and `(f)(x)` from being read as casts."""
        word, after = self.tokens[opening + 1], self.tokens[closing + 1]
        may_be_type = word in _BUILT_IN_TYPES or word.endswith((b"_t", b"type")) or word[:1].isupper()
        if _is_word(word) and not may_be_type and after in (b"-", b"+", b"*", b"&", b"(", b"&&"):
            self.tokens[opening] = self.tokens[closing] = b""


def _is_word(token: bytes) -> bool:
    return (token[:1].isalpha() or token[:1] == b"_") and token[-1:] not in b";{\"'"


def _is_macro(token: bytes) -> bool:
    return token.isupper() and len(token) > 1 and _is_word(token)
