"""Which operands of a write may share memory, judged by their names. Both languages' screens use it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from typing import Self

from rawguard.callees import Takes, lookup
from rawguard.findings.source import Span
from rawguard.lint.overlap import view_names
from rawguard.lint.rules.overlapping_writes import spellings
from rawguard.lint.syntax.cpp.lexing import (
    KEYWORDS_BEFORE_EXPRESSION,
    opening_of,
    skip_space,
    skip_space_back,
    word_ending_at,
)
from rawguard.lint.syntax.python.text import BRACKETS
from rawguard.lint.syntax.text import WORD_BYTES, last_words, lazily_compiled

IN_PLACE = last_words(spellings.TORCH_IN_PLACE)
ELEMENTWISE = frozenset(name for name in IN_PLACE if lookup("torch", name.decode()).takes is Takes.IDENTICAL)
FILLS = frozenset(name for name in IN_PLACE if lookup("torch", name.decode()).takes is Takes.ANY)
SPREADERS = last_words(view_names.SPREADERS)
OPERATORS = b"-+*/%&|^@<>"

# An origin is a variable that an operand may be a view of, such as `self.x`, and how far the view is from
# it: the sum of 1 for each index, _REARRANGED for each slice or change of shape, and _SPREAD for `expand`.
Origin = tuple[bytes, int]
_REARRANGED, _SPREAD = 1 << 10, 1 << 20
_MAX_ORIGINS, _MAX_BRANCHES = 64, 8


def any_of(names: Iterable[str]) -> bytes:
    return "(?:{})".format("|".join(sorted(names))).encode()


_NO_ARRAY = rb"(?:None|True|False|nullptr|NULL|true|false|(?<=\.)(?:shape|dtype|device))\b"
_NAME = rb"(?!%s)[A-Za-z_\x80-\xff][\w\x80-\xff]*+" % _NO_ARRAY
_VIEW = any_of(view_names.CALLS | {"index"})
_VIEW_MEMBER = any_of(view_names.VIEW_ATTRIBUTES | {"ptr", "ctypes"})
_REARRANGERS = view_names.CALLS | view_names.VIEW_ATTRIBUTES - {"data"} | {"index", "None"}
# What may follow an array and leave it a view.
_TAIL = rb"(?:\)|(?=\[)%s|\.(?:%s(?!\()|%s(?=\()%s|%s\(\)))*+" % (
    BRACKETS, _NAME, _VIEW, BRACKETS, any_of(view_names.POINTER_METHODS),
)  # fmt: skip
_LEAD = rb"(?:\d++\+|[&*(])*+"
_OPERAND = lazily_compiled(
    rb"%s(%s(?:\.(?!%s\b)%s(?!\())*+)(%s)(?:\Z|([-+]))" % (_LEAD, _NAME, _VIEW_MEMBER, _NAME, _TAIL)
)
_VIEW_FUNCTION = re.compile(rb"%s(?:(\w++)\.(?:\w++\.)*+)?%s\(" % (_LEAD, _VIEW))
_SPREAD_VIEW = lazily_compiled(rb"%s%s%s(?:\Z|[-+])" % (any_of(view_names.SPREADERS), BRACKETS, _TAIL))
_REARRANGES = re.compile(rb":|\.\.\.|\b%s\b" % any_of(_REARRANGERS - view_names.SAME_ARRAY - {"contiguous"}))
_MEMBER = lazily_compiled(rb"%s|(\.(?!%s\b)\w++(?!\())" % (BRACKETS, _VIEW_MEMBER))
_KEYWORDS = KEYWORDS_BEFORE_EXPRESSION | {b"if", b"in", b"is", b"assert", b"yield", b"await"}
_GROUP = lazily_compiled(BRACKETS)
_ITEM = lazily_compiled(rb"(?:[^,()\[\]{}]++|%s)++" % BRACKETS)
_LABELS = re.compile(rb"(?:[\w.]++=(?!=))*+")
# What follows a name that is being assigned to: any further targets, and the operator.
ASSIGNED = rb"((?:\s*+,\s*+[\w.]++)*+)[\s,)]*+(?::[^=\n]*+)?=(?!=)"


class Operands:
    """Follows operands through the assignments of one function."""

    # Matches after a name that is given a value. Its first group is `ASSIGNED`'s, and its last the value.
    value: re.Pattern[bytes]
    # Stands between an assignment and any later code that is not reached from it.
    parting: re.Pattern[bytes]

    def __init__(
        self, code: bytes, function: Span, is_module: Callable[[bytes], bool], *, spreads: bool
    ) -> None:
        self._code, self._function, self._is_module = code, function, is_module
        self.spreads = spreads
        self._offset = function.end
        self._assignments: dict[bytes, list[tuple[int, bytes]]] = {}

    def at(self, offset: int) -> Self:
        """Go to a write, which only the assignments before it bear on."""
        self._offset = offset
        return self

    def plain(self, code: bytes) -> bytes:
        """Return an expression without its layout."""
        return code.translate(None, b" \t\r\n\\")

    def arguments(self, opening: int) -> list[bytes]:
        """Return the arguments of the call whose `(` is there."""
        group = _GROUP.match(self._code, opening) if self._code.startswith(b"(", opening) else None
        return items_of(self.plain(group[0][1:-1])) if group else []

    def target_of(self, equals: int) -> tuple[bytes, int]:
        """Return what the assignment whose `=` is there writes to, and where that starts."""
        end = equals
        while self._code[end - 1] in OPERATORS:
            end -= 1
        target = operand_before(self._code, end)
        return self.plain(target), skip_space_back(self._code, end) - len(target)

    def is_suspect_in_place(self, name: bytes, arguments: list[bytes]) -> bool:
        inputs = () if name in FILLS else self.unpacked(arguments[1:])
        return bool(arguments) and self.clash(
            _unlabelled(arguments[0]), inputs, is_elementwise=name in ELEMENTWISE
        )

    def pointers_clash(self, opening: int, positions: Container[int]) -> bool:
        pointers = (each for k, each in enumerate(self.arguments(opening)) if k in positions)
        return self.any_clash(self.unpacked(pointers), are_pointers=True)

    def is_spread(self, operand: bytes) -> bool:
        return self.spreads and any(steps >= _SPREAD for _, steps in self.origins(operand))

    def clash(self, output: bytes, inputs: Iterable[bytes], *, is_elementwise: bool = False) -> bool:
        """Whether the output may be spread, or share memory with an input in a way that can do harm."""
        others = (source for source in inputs if not is_elementwise or source != output or b'"' in source)
        read = [origin for source in others for origin in self.origins(source)]
        written = self.origins(output) if read or self.spreads else []
        return any(steps >= _SPREAD for _, steps in written) or any(
            path == other != b"" and (not is_elementwise or self._may_differ(steps, more))
            for other, more in read
            for path, steps in written
        )

    def any_clash(self, operands: Iterable[bytes], *, are_pointers: bool = False) -> bool:
        """Whether any operand may be spread, or share memory with another."""
        origins = [self.origins(each, are_pointers) for each in operands]
        paths = [path for group in origins for path in dict(group) if path]
        return len(set(paths)) < len(paths) or any(
            steps >= _SPREAD for group in origins for _, steps in group
        )

    def unpacked(self, arguments: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the arguments without their keywords, and in place of a sequence or its name, its items."""
        for argument in map(_unlabelled, arguments):
            is_name = argument.replace(b"_", b"").isalnum()
            values = (
                [value for _, value in self._values_of(argument, self._offset)] if is_name else [argument]
            )
            sequences = [value for value in values if b"," in value and _GROUP.fullmatch(value)]
            yield from items_of(sequences[-1][1:-1]) if sequences else [argument]

    def origins(self, operand: bytes, is_pointer: bool = False) -> list[Origin]:
        """Return the variable that the operand is a view of, and all that this may be a view of in turn."""
        found = [(*origin, self._offset) for origin in self._read(operand, is_pointer)]
        for path, steps, offset in found:
            owner, members = path, b""
            while owner and owner != b"self":
                for at, value in self._values_of(owner, offset):
                    found += [
                        (each and each + members, steps + more, at - 1)
                        for each, more in self._read(value, is_pointer)
                    ]
                owner, dot, member = owner.rpartition(b".")
                members = dot + member + members
            if len(found) > _MAX_ORIGINS:
                return [(b"", _SPREAD)]  # It may be anything.
        return [origin[:2] for origin in found]

    def _read(self, operand: bytes, is_pointer: bool) -> list[Origin]:
        spread = _SPREAD if self.spreads and _SPREAD_VIEW.search(operand) else 0
        if (
            b"(" in operand
            and (call := _VIEW_FUNCTION.match(operand))
            and (not call[1] or self._is_module(call[1]))
        ):
            given = items_of(
                operand[call.end() :].translate(None, b"[]") if spread else operand[call.end() :]
            )
            inner = [
                origin for each in given[: None if spread else 1] for origin in self._read(each, is_pointer)
            ]
            return [(path, steps + spread + _REARRANGED) for path, steps in inner or [(b"", 0)]]
        if not (match := _OPERAND.match(operand)) or (match[3] and not is_pointer):
            return [(b"", spread)] if spread else []
        path, tail = match[1], match[2]
        if not tail:
            return [(path, 0)]
        steps = _REARRANGED if _REARRANGES.search(tail) else tail.count(b"[") + tail.count(b",")
        if members := b"." in tail and b"".join(_MEMBER.findall(tail)):
            return [(path + members, steps + spread)]
        return [(path, steps + spread)]

    def _values_of(self, path: bytes, before: int) -> list[tuple[int, bytes]]:
        """Return the values that a variable may be sure to have at an offset, each with its own offset."""
        if (values := self._assignments.get(path)) is None:
            code, (at, end) = self._code, self._function
            values = self._assignments[path] = []
            while (at := code.find(path, at, end)) >= 0:
                start, at = at, at + len(path)
                match = self.value.match(code, at)
                if match and not (start and (code[start - 1] in WORD_BYTES or code[start - 1] == ord("."))):
                    values += [(match.end(), value) for value in self._assigned(start, match)]
        end = first = bisect_left(values, (before + 1,)) if values else 0
        # An earlier value can be sure only where the later ones are in other branches, or other variables'.
        while first and end - first < _MAX_BRANCHES:
            first -= 1
            if not self.parting.search(self._code, values[first][0], before):
                break
        return values[first:end]

    def _assigned(self, start: int, match: re.Match[bytes]) -> list[bytes]:
        code, value = self._code, _unlabelled(self.plain(match[match.lastindex or 0]))
        is_keyword = value.endswith(b",") or code.startswith(b")", skip_space(code, match.end()))
        operator = match[0].lstrip()[:2]
        is_condition = (
            operator[:1] == b":" and code[code.rfind(b"\n", 0, start) + 1 : start].strip()
        )  # `if x: y = 1`
        if (is_keyword or is_condition) and operator != b":=":
            return []
        items = [item for item in items_of(value) if item == _unlabelled(item)]
        if len(items) > 1 and (match[1] or code.endswith(b",", 0, skip_space_back(code, start))):
            return items[::-1][(match[1] or b"").count(b",") :][:1]  # It is one of several targets.
        return [b"(%s)" % b",".join(items)] if len(items) > 1 else items

    def _may_differ(self, steps: int, others: int) -> bool:
        """Whether two views of one array may be neither the same nor apart, as two items of it are."""
        return steps != others or steps >= _REARRANGED or (steps > 0 and self._has_slices)

    @cached_property
    def _has_slices(self) -> bool:
        """Whether an index that looks like an item's may be a slice."""
        return b"slice(" in self._code


def items_of(code: bytes) -> list[bytes]:
    """Split at the commas that are in no brackets."""
    return _ITEM.findall(code) if b"," in code else [code] * bool(code)


def operand_before(code: bytes, end: int) -> bytes:
    """Return the run of names, members, subscripts and calls that ends here."""
    start = end = skip_space_back(code, end)
    while start > 0:
        if code[start - 1] in b")]":
            start = opening_of(code, start - 1, b"()" if code[start - 1] == ord(")") else b"[]")
            before = skip_space_back(code, start)
            word = word_ending_at(code, before) if before < start else code[before - 1 : before]
            is_apart = b"\n" in code[before:start] or word in _KEYWORDS
            if is_apart or not before or not (code[before - 1] in WORD_BYTES or code[before - 1] in b")]"):
                break
            start = before
            continue
        while start and code[start - 1] in WORD_BYTES:
            start -= 1
        before = skip_space_back(code, start)
        if not code.endswith((b".", b"->", b"::"), 0, before):
            break
        start = skip_space_back(code, before - (1 if code[before - 1] == ord(".") else 2))
    return code[start:end]


def _unlabelled(code: bytes) -> bytes:
    """Drop the `x=` of a keyword argument, or of a chain of assignments."""
    return _LABELS.sub(b"", code, count=1) if b"=" in code else code
