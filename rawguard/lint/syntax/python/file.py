"""One Python file, down to its outline. Each view of it is made on first use."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

from rawguard.findings.source import Source, Span
from rawguard.lint.syntax.damage import Damage, doubtful_backslash, merge_conflict
from rawguard.lint.syntax.python import outline
from rawguard.lint.syntax.python.outline import COMMENT_OR_STRING, Definition
from rawguard.lint.syntax.words import Places, as_bytes, as_text, find_words, words_in

_IMPORT = re.compile(rb"import(?<!\wimport)\b[ \t]*+(?:\([^)]*+\)|[^\n;]*+)")
_AFTER_IMPORTED = re.compile(rb"\s*+(?!\.|import\b)(?:as\s++(\w++))?")
# These two only spare the reading of functions that store to no member, and to no global.
_MAY_STORE_MEMBER = re.compile(
    rb"self[\s)]*+\.\s*+(\w++)(?:[\s)]*+=(?!=)|:|(?:\s*+,\s*+[\w.]++)+[\s)]*+=(?!=))"
)
_MAY_STORE_GLOBALS = re.compile(rb"global[ \t]([\w \t,]++)")


class PythonFile:
    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def _lexed(self) -> tuple[bytes, bool]:
        return outline.blank_text(self.source.parseable)

    @cached_property
    def code(self) -> bytes:
        """The source without comments and the insides of strings."""
        return self._lexed[0]

    @cached_property
    def comments(self) -> list[Span]:
        matches = COMMENT_OR_STRING.finditer(self.source.parseable)
        return [Span(*match.span()) for match in matches if match[0].startswith(b"#")]

    @cached_property
    def places(self) -> Places:
        return Places(self.code)

    @cached_property
    def damage(self) -> Damage | None:
        # Whichever string lost its end, each later one is taken for code, and the code for a string.
        unclosed = Damage(Span(0, len(self.code)), "a string in triple quotes is never closed")
        return doubtful_backslash(self.source) or (merge_conflict(self.code) if self._lexed[1] else unclosed)

    def without_comments(self, span: Span) -> str:
        code = self.source.parseable[span.start : span.end]
        return as_text(COMMENT_OR_STRING.sub(lambda found: b"" if found[0][:1] == b"#" else found[0], code))

    def text(self, span: Span) -> str:
        """Return the code there on one line and without comments, to quote in a message."""
        code = self.without_comments(span)
        if "\n" not in code:
            return code
        return re.sub(r"(?<=[(\[]) | (?=[)\]])", "", " ".join(code.replace("\\\n", " ").split()))

    @cached_property
    def definitions(self) -> list[Definition]:
        return outline.find_definitions(self.code)

    @cached_property
    def functions(self) -> dict[str, list[Definition]]:
        """The definitions by their names, which for a method is `Class.method`."""
        by_name: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            by_name.setdefault(definition.qualified_name, []).append(definition)
        return by_name

    @cached_property
    def _starts(self) -> list[int]:
        return [definition.span.start for definition in self.definitions]

    def function_at(self, offset: int) -> Definition | None:
        index = bisect_right(self._starts, offset)
        return (
            self.definitions[index - 1] if index and offset < self.definitions[index - 1].span.end else None
        )

    def function_decorated_at(self, offset: int) -> Definition | None:
        """Return the next function, if an offset lies outside all functions and after an `@`."""
        index = bisect_right(self._starts, offset)
        follows_sign = self.code.find(b"@", self.outside[index].start, offset) >= 0
        return self.definitions[index] if follows_sign and index < len(self.definitions) else None

    @cached_property
    def _import_spans(self) -> list[Span]:
        """The import statements, those inside functions too."""
        code = self.code
        return [
            Span(code.rfind(b"\n", 0, match.start()) + 1, match.end()) for match in _IMPORT.finditer(code)
        ]

    @cached_property
    def _imports(self) -> bytes:
        return b" ".join([self.code[start:end] for start, end in self._import_spans])

    @cached_property
    def imported_words(self) -> set[str]:
        return set(as_text(b" ".join(words_in(self._imports))).split())

    def imported_as(self, word: str) -> set[str]:
        """Return the names under which a word is imported, where it ends a dotted name."""
        ends = (span.end for span in find_words(self._imports, [as_bytes(word)]))
        return {
            as_text(match[1] or b"") or word
            for end in ends
            if (match := _AFTER_IMPORTED.match(self._imports, end))
        }

    @cached_property
    def outside(self) -> list[Span]:
        """The stretches of the file that lie in no function."""
        ends = [0, *(definition.span.end for definition in self.definitions)]
        return list(map(Span, ends, [*self._starts, len(self.code)]))

    @cached_property
    def global_setters(self) -> dict[str, list[Definition]]:
        """The functions that declare each name `global`."""
        setters: dict[str, list[Definition]] = {}
        for match in _MAY_STORE_GLOBALS.finditer(self.code):
            if definition := self.function_at(match.start()):
                for name in re.findall(r"\w+", as_text(match[1])):
                    setters.setdefault(name, []).append(definition)
        return setters

    @cached_property
    def member_setters(self) -> dict[tuple[str, str], dict[Definition, None]]:
        """The methods that may store to each member, by its class and its name."""
        setters: dict[tuple[str, str], dict[Definition, None]] = {}
        for match in _MAY_STORE_MEMBER.finditer(self.code):
            if definition := self.function_at(match.start()):
                for name in re.findall(r"self[\s)]*\.\s*(\w+)", as_text(match[0])):
                    setters.setdefault((definition.owner, name), {})[definition] = None
        return setters

    def module_may_use(self, word: str) -> bool:
        """Tell whether a word or its alias stands outside the functions, other than in an import."""
        outside = (
            span
            for span in self.places.of({word, *self.imported_as(word)})
            if self.function_at(span.start) is None
        )
        return not all(any(each.holds(span.start) for each in self._import_spans) for span in outside)

    def may_be_kept(self, offset: int) -> bool:
        """Tell whether a method may keep the value at an offset in a member, at once or via a variable."""
        definition = self.function_at(offset)
        if definition is None or not definition.owner:
            return False
        lines = outline.logical_lines(self.code, definition.span)
        line = next((line for line in lines if line.end > offset), Span(offset, offset))
        targets, _, _ = self.code[line.start : offset].partition(b"=")
        if b"self" in targets and _MAY_STORE_MEMBER.search(targets + b"="):
            return True
        variable = re.match(rb"\s*(\w+)\s*(?::.*)?$", targets)
        if variable is None:
            return False
        rest = self.code[offset : definition.span.end]
        return variable[1] in re.findall(rb"self\.\w+[^\n=]*=[\s(]*(\w+)", rest)
