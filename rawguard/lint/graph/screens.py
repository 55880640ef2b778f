"""Picks the files and functions that hold the signs which a rule needs. It only skips work."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache

from rawguard.findings.source import Span
from rawguard.lint.api.signs import OF_THE_FILE, Sign, of_cpp, of_python
from rawguard.lint.facts.either import Facts
from rawguard.lint.model import MODULE
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import as_bytes, as_text, find_words, words_in

# A rule needs any one of these alternatives. Each lists masks, and needs one role of every mask.
Needs = Sequence[Sequence[int]]
_FEW_SIGNS = 50  # More than this have little in common.
_LINE = 160  # bytes before a sign, in which its `unless` is looked for
_ASSIGNED = re.compile(rb"[^=]*+(?<![=!<>])=(?!=)")


def is_met(needs: Needs, roles: int) -> bool:
    return any(all(map(roles.__and__, masks)) for masks in needs)


@cache
def table(is_python: bool, roles: int, own_guards: tuple[str, ...]) -> Table:
    every = of_python(own_guards) if is_python else of_cpp(own_guards)
    # The signs are sorted because every process must number them alike.
    return Table(sorted(sign for sign in every if sign.roles & roles))


class Table:
    """The signs of some roles in one language. A set of them is an integer, with a bit for each."""

    def __init__(self, wanted: list[Sign]) -> None:
        self._signs = wanted
        self._by_word: dict[bytes, int] = {}
        self._by_part: dict[bytes, int] = {}
        self._by_neighbour: dict[bytes, int] = {}
        for position, sign in enumerate(wanted):
            bit, text = 1 << position, sign.text.encode()
            by_text = self._by_part if sign.is_part else self._by_word
            by_text[text] = by_text.get(text, 0) | bit
            for text in map(str.encode, sign.beside):
                self._by_neighbour[text] = self._by_neighbour.get(text, 0) | bit
        self._are_in_words = {part: words_in(part) == {part} for part in self._by_part}
        self._to_confirm = [
            (1 << position, sign.in_file) for position, sign in enumerate(wanted) if sign.in_file
        ]
        self._are_few = len(wanted) < _FEW_SIGNS
        self._stems = _stems_of(wanted) if self._are_few else {b""}
        self.listed = cache(self._listed)
        self.roles_of = cache(lambda signs: roles_of(self.listed(signs)))

    def may_match(self, data: bytes) -> bool:
        """Rule a file out in a search or two, if the signs have as much in common as the raw calls do."""
        return any(map(data.__contains__, self._stems))

    def signs_in(self, data: bytes, words: set[bytes] | None = None) -> int:
        """Return the signs that a file may hold, given its bytes and its words.

        A comment can only add some.
        """
        if words is None and self._are_few:  # A few searches are faster than listing all words.
            words = {text for text in (*self._by_word, *self._by_part, *self._by_neighbour) if text in data}
        words = words_in(data) if words is None else words
        joined, found = b" ".join(words), 0
        for word in self._by_word.keys() & words:
            found |= self._by_word[word]
        for part, signs in self._by_part.items():
            if part in (joined if self._are_in_words[part] else data):
                found |= signs
        for part, signs in self._by_neighbour.items():
            if found & signs and part not in joined:
                found &= ~signs
        for sign, pattern in self._to_confirm:
            if found & sign and not _compiled(pattern).search(data):
                found ^= sign
        return found

    def _listed(self, signs: int) -> list[Sign]:
        return [self._signs[bit.start()] for bit in re.finditer("1", bin(signs)[::-1])]


def _stems_of(signs: list[Sign]) -> set[bytes]:
    """Return some texts, of which a file with any of these signs holds one."""
    lone = [sign.text.encode() for sign in signs if not sign.beside]
    return {sign.beside[0].encode() for sign in signs if sign.beside} | (
        {_common_part(lone)} if lone else set()
    )


def _common_part(words: list[bytes]) -> bytes:
    shortest = min(words, key=len, default=b"")
    parts = (
        shortest[at : at + size]
        for size in range(len(shortest), 0, -1)
        for at in range(len(shortest) - size + 1)
    )
    return next((part for part in parts if all(part in word for word in words)), b"")


def roles_of(found: list[Sign]) -> int:
    roles = 0
    for sign in found:
        roles |= sign.roles
    return roles


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


class Screen:
    """Finds where in one file its signs stand."""

    def __init__(self, file: Facts, found: list[Sign]) -> None:
        self._file = file
        self._found = found
        self.roles = roles_of(found)
        self._holders: dict[Sign, set[str]] = {}
        self._lines: dict[Span, list[Span]] = {}

    def roots(self, needs: Needs) -> list[str]:
        """Return the names of the functions that meet a rule's needs.

        Each alternative starts with its rarest mask.
        """
        names: set[str] = set()
        for first, *others in (masks for masks in needs if is_met([masks], self.roles)):
            candidates = (
                {MODULE}
                if first == Role.ON_IMPORT
                else set[str]().union(*map(self._holding, self._signs(first)))
            )
            for mask in (mask for mask in others if not mask & OF_THE_FILE and candidates):
                wanted = list(self._signs(mask))
                candidates = {
                    name for name in candidates - names if any(self._holds(name, sign) for sign in wanted)
                }
            names |= candidates
        return sorted(names)

    def _signs(self, mask: int) -> Iterator[Sign]:
        """Yield the signs of some roles.

        One that Python imports counts wherever its name, or its alias, stands.
        """
        file = self._file
        for sign in self._found:
            if sign.roles & mask:
                yield sign._replace(roles=sign.roles & Role.KEEPS, beside=())
                if file.is_python and not sign.is_part and sign.text in file.syntax.imported_words:
                    yield from (_as_word(sign, name) for name in file.syntax.imported_as(sign.text))

    def _offsets(self, sign: Sign, span: Span) -> Iterator[int]:
        code = self._file.source.data if sign.in_strings else self._file.syntax.code
        if not sign.pattern and not sign.is_part:
            return (each.start for each in find_words(code, [as_bytes(sign.text)], span))
        ends = (
            match.end() for match in _compiled(sign.pattern or re.escape(sign.text)).finditer(code, *span)
        )
        return (
            end - 1
            for end in ends
            if not sign.unless or not _compiled(sign.unless).search(code, max(end - _LINE, 0), end)
        )

    def _holds(self, name: str, sign: Sign) -> bool:
        offsets = (offset for span in self._file.spans_of(name) for offset in self._offsets(sign, span))
        return next(offsets, None) is not None

    def _holding(self, sign: Sign) -> set[str]:
        """Return the names of the functions that hold a sign, or a name that stands for it."""
        if sign not in self._holders:
            file, pending, seen = self._file, [sign], {sign.text}
            names = self._holders[sign] = set()
            for each in pending:
                for offset in self._offsets(each, Span(0, len(file.source.data))):
                    names.update(file.names_for(offset))
                    heirs = self._heirs(each, offset) - seen
                    seen |= heirs
                    pending += (_as_word(each, word) for word in heirs)
        return self._holders[sign]

    def _heirs(self, sign: Sign, offset: int) -> set[str]:
        """Return the names through which other functions may reach what stands at an offset."""
        file = self._file
        heirs = set(file.heirs_of(offset) if sign.is_inherited else ())
        if not file.is_python or sign.is_part or sign.roles & Role.KEEPS:
            return heirs
        code, span = file.syntax.code, file.span_around(offset)
        outlives = file.name_at(offset) == MODULE or code.find(b"global", *span) >= 0
        if not outlives and code.find(b"self", span.start, offset) < 0:
            return heirs
        if span not in self._lines:
            self._lines[span] = file.lines_of(span)
        lines = self._lines[span]
        line = lines[bisect_right(lines, (offset, len(code))) - 1] if lines else span
        targets = _ASSIGNED.match(code, line.start, offset)
        if targets and b"(" not in targets[0] and (outlives or b"self" in targets[0]):
            heirs.update(map(as_text, words_in(targets[0].partition(b":")[0]) - {b"self"}))
        return heirs


def _as_word(sign: Sign, word: str) -> Sign:
    return Sign(0, word, is_inherited=sign.is_inherited)
