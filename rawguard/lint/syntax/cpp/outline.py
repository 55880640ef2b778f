"""A file's namespaces, classes and function definitions, found by their brackets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp.directives import Macro
from rawguard.lint.syntax.cpp.lexing import (
    is_macro_name,
    skip_space,
    skip_space_back,
    skip_template_arguments_back,
    split_commas,
    word_ending_at,
)

_PUNCTUATION = re.compile(rb"[;{}(]")
_NAMESPACE = re.compile(rb"\bnamespace\b([\w\s:]*)(?:__attribute__\s*\(.*\)\s*)?$", re.DOTALL)
_LINKAGE = re.compile(rb'\bextern\s*"[^"]*"\s*$')
_CLASS = re.compile(
    rb"\b(?:class|struct|union|enum)\b((?:[\w\s]|::)*)(?:<[^{]*?>\s*)?(?:final\s*)?(:[^:].*)?$", re.DOTALL
)
# Not the end of a macro, such as `while (0)`, which the head of a function may follow.
_CONTROL = re.compile(rb"\s*+(?:if|else|for|while|switch|return|case)\b(?!\s*+\((?:0|false)\)|(?s:.*)\n\w)")
_ARGUMENTS = re.compile(rb"\((?:[^();]++|\((?:[^();]++|\([^();]*+\))*+\))*+\)")
# On reversed code, where it starts with a literal: `name<A<B>>(`.
_CALLED = re.compile(rb"\(\s*+(?:>(?:[^<>;]++|>(?:[^<>;]++|>[^<>;]*+<)*+<)*+<\s*+)?(\w++)")
_CLASS_NAMES = [
    re.compile(rb"%s\s++(?:[A-Z_]++\s++(?=\w))?(\w++)(?!\s*+[>,=])[^;(){}]*+\{" % keyword)
    for keyword in (b"struct", b"class")
]
_OWNER = re.compile(rb"::(?<=\w::)(?:>[^<>]*+<)?(\w++)")  # on reversed code: `Class<T>::name`
_DEFINED = re.compile(rb"#[ \t]*+define[\s\\]++(\w++)")
_TEMPLATE_HEAD = re.compile(rb"\btemplate\s*<")
_QUALIFIERS = re.compile(rb"(?:\w+\s*(?:<[^(){};]*>\s*)?::\s*)*~?$")
_OPERATOR = re.compile(rb"\boperator\b\s*(?:\(\s*\)|[^()]*)\s*$")
_MEMBER_INITIALISERS = re.compile(rb"[\s\w]*:(?!:)")
# These are followed by parentheses in a function's head, and are not its name.
_NOT_NAMES = frozenset(
    b"alignas decltype explicit noexcept requires sizeof throw void bool int float double "
    b"if for while switch catch".split()
)
_TYPE_WORDS = frozenset(
    {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}
)
_CV_WORDS = frozenset({"const", "volatile", "struct", "class", "enum", "typename"})


class Parameter(NamedTuple):
    type: str  # with single spaces, as in `const float* __restrict__`
    name: str  # empty if it has none
    has_default: bool
    span: Span


class Function:
    def __init__(
        self,
        name: str,
        scope: tuple[str, ...],
        in_class: bool,
        prefix: str,
        span: Span,
        name_span: Span,
        parameter_list: Span,
        body: Span,
        flat: bytes,
    ) -> None:
        self.name = name  # empty for a lambda outside any function
        self.scope = scope  # namespaces and classes; an unnamed namespace is ""
        self.in_class = in_class  # written inside a class's braces
        self.prefix = prefix  # what precedes the name: template head, specifiers, return type
        self.span = span  # the whole definition
        self.name_span = name_span
        self.parameter_list = parameter_list  # inside the parentheses
        self.body = body  # with its braces
        self.flat = flat

    def __repr__(self) -> str:
        return f"Function({self.qualified_name})"

    @property
    def qualified_name(self) -> str:
        return "::".join(filter(None, (*self.scope, self.name)))

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.prefix

    @property
    def is_file_local(self) -> bool:
        return "" in self.scope or (not self.in_class and "static" in self.prefix.split())

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return parse_parameters(self.flat, self.parameter_list)


class Class(NamedTuple):
    name: str
    bases: str
    body: Span


def of_macro(code: bytes, macro: Macro) -> Function:
    """Describe a macro as a function, whose parameters have names and no types."""
    start = code.index(macro.name.encode(), macro.span.start)
    name = Span(start, start + len(macro.name))
    inside = Span(name.end + 1, max(macro.body.start - 1, name.end + 1))
    function = Function(macro.name, (), False, "", macro.span, name, inside, macro.body, code)
    words = (
        (code[start:end].decode(errors="replace"), Span(start, end))
        for start, end in split_commas(code, inside)
    )
    function.parameters = tuple(Parameter("..." * ("..." in word), word, False, span) for word, span in words)
    return function


def names_defined(code: bytes) -> str:
    """Return the name of every function, macro and class that the code defines, and a few that it does not.

    This takes a tenth of the time of an outline.
    """
    heads = (piece.rpartition(b";")[2].rpartition(b"}")[2] for piece in code.split(b"{")[:-1])
    wanted = b";".join(head for head in heads if b"(" in head and not _CONTROL.match(head))
    backwards = _ARGUMENTS.sub(b"()", wanted)[::-1]
    names = b" ".join({*_CALLED.findall(backwards), *_OWNER.findall(backwards)})[::-1]
    others = {name for pattern in (_DEFINED, *_CLASS_NAMES) for name in pattern.findall(code)}
    return b" ".join(others.union(names.split())).decode(errors="replace")


def parse_parameters(flat: bytes, parameter_list: Span) -> tuple[Parameter, ...]:
    parameters = []
    for span in split_commas(flat, parameter_list, templates=True):
        declared, equals, _ = " ".join(flat[slice(*span)].decode(errors="replace").split()).partition("=")
        declared = re.sub(r"\[\[.*?\]\]", "", declared).strip()
        last = re.search(r"(?<![\w:])(\w+) ?((?:\[[^\]]*\])*)$", declared)
        if last and _is_name(last[1], declared[: last.start()]):
            kind = declared[: last.start()].strip() + "*" * bool(last[2])
            parameters.append(Parameter(kind, last[1], bool(equals), span))
        elif declared != "void":
            parameters.append(Parameter(declared, "", bool(equals), span))
    return tuple(parameters)


def _is_name(word: str, before: str) -> bool:
    is_keyword = word in _TYPE_WORDS or word in _CV_WORDS or word.strip("_") == "restrict"
    return not is_keyword and not set(before.split()) <= _CV_WORDS


class Outline:
    def __init__(self, flat: bytes, braces: dict[int, int], parentheses: dict[int, int]) -> None:
        self.functions: list[Function] = []  # in order; none lies inside another
        self.classes: list[Class] = []
        self.top_level_blocks: list[Span] = []
        self._flat = flat
        self._braces = braces
        self._parentheses = parentheses
        self._read(Span(0, len(flat)), (), in_class=False)

    def _read(self, span: Span, scope: tuple[str, ...], *, in_class: bool) -> None:
        for head, groups, block in self._blocks(span):
            if span.start == 0:
                self.top_level_blocks.append(Span(head.start, block.end))
            text, inside = self._flat[head.start : head.end], Span(block.start + 1, block.end - 1)
            if b"namespace" in text and (namespace := _NAMESPACE.search(text)):
                names = namespace[1].decode().replace("inline ", "").split("::")
                self._read(inside, (*scope, *(name.strip() for name in names)), in_class=False)
            elif _LINKAGE.search(text):
                self._read(inside, scope, in_class=False)
            elif record := self._class(head, groups, block):
                self.classes.append(record)
                self._read(inside, (*scope, record.name or "?"), in_class=True)
            elif function := self._function(head, groups, block, scope, in_class):
                self.functions.append(function)

    def _blocks(self, span: Span) -> Iterator[tuple[Span, list[Span], Span]]:
        """Each braced block of a scope, with the head before it and the parentheses in that head."""
        flat = self._flat
        start = position = span.start
        groups: list[Span] = []
        while match := _PUNCTUATION.search(flat, position, span.end):
            offset, position = match.span()
            if match[0] == b"(":
                if self._parentheses.get(offset, span.end) < span.end:
                    position = self._parentheses[offset] + 1
                    groups.append(Span(offset, position))
                continue
            if match[0] == b"{":
                position = min(self._braces.get(offset, span.end) + 1, span.end)
                if self._initialises_member(groups, offset):
                    continue
                yield Span(skip_space(flat, start), offset), groups, Span(offset, position)
            start, groups = position, []

    def _initialises_member(self, groups: list[Span], brace: int) -> bool:
        follows_name = self._flat[skip_space_back(self._flat, brace) - 1] not in b")}."
        initialisers = self._initialisers_start(groups) if follows_name else None
        # In a class, `MACRO() public: void f() const {` has such a colon too.
        return (
            initialisers is not None
            and word_ending_at(self._flat, skip_space_back(self._flat, brace)) != b"const"
        )

    def _initialisers_start(self, groups: list[Span]) -> int | None:
        for group in groups:
            colon = _MEMBER_INITIALISERS.match(self._flat, group.end)
            if colon and colon[0][:-1].split() in ([], [b"noexcept"], [b"try"]):
                return colon.end()
        return None

    def _class(self, head: Span, groups: list[Span], block: Span) -> Class | None:
        text = bytearray(self._flat[head.start : head.end])
        if not re.search(rb"class|struct|union|enum", text):
            return None
        for group in groups:
            word = self._word_before(group)
            if _is_attribute(word) or is_macro_name(word.decode(errors="replace")):
                start = skip_space_back(self._flat, group.start) - len(word) - head.start
                text[start : group.end - head.start] = b" " * (group.end - head.start - start)
        match = _CLASS.search(re.sub(rb"\[\[.*?\]\]", b"", _without_template_heads(bytes(text))))
        if not match:
            return None
        names = [name for name in re.findall(r"\w+", match[1].decode()) if name != "final"]
        return Class(names[-1] if names else "", (match[2] or b"").decode(errors="replace"), block)

    def _function(
        self, head: Span, groups: list[Span], body: Span, scope: tuple[str, ...], in_class: bool
    ) -> Function | None:
        flat, limit = self._flat, self._initialisers_start(groups) or head.end
        named = [
            (group, name) for group in groups if group.end <= limit and (name := self._name(head, group))
        ]
        plain = [pair for pair in named if not is_macro_name(flat[slice(*pair[1])].decode(errors="replace"))]
        if not named:
            if not re.search(rb"=\s*\[", flat[head.start : head.end]):
                return None
            named = [(groups[-1] if groups else Span(head.end - 1, head.end + 1), Span(head.end, head.end))]
        group, name = (plain or named)[-1]
        lead = flat[max(head.start, name.start - 200) : name.start]
        qualifiers = _QUALIFIERS.search(lead)[0] if lead.rstrip().endswith((b"::", b"~")) else b""  # type: ignore[index]
        written = re.findall(
            r"(\w+)\s*::", re.sub(r"<.*>", "", qualifiers.decode(errors="replace"), flags=re.DOTALL)
        )
        start = max([head.start, *(g.end for g in groups if g.end <= name.start and self._is_statement(g))])
        return Function(
            name="~" * qualifiers.endswith(b"~")
            + "".join(flat[slice(*name)].decode(errors="replace").split()),
            scope=(*scope, *written),
            in_class=in_class,
            prefix=flat[start : name.start - len(qualifiers)].decode(errors="replace").strip(),
            span=Span(skip_space(flat, start), body.end),
            name_span=name,
            parameter_list=Span(group.start + 1, group.end - 1),
            body=body,
            flat=flat,
        )

    def _name(self, head: Span, group: Span) -> Span | None:
        """The name that these parentheses would be the parameters of."""
        flat, end = self._flat, skip_space_back(self._flat, group.start)
        if operator := _OPERATOR.search(flat, max(head.start, end - 80), end):
            return Span(operator.start(), end)
        end = skip_template_arguments_back(flat, end)  # an explicit specialisation
        word = word_ending_at(flat, end)
        return Span(end - len(word), end) if word and not _is_attribute(word) else None

    def _word_before(self, group: Span) -> bytes:
        return word_ending_at(self._flat, skip_space_back(self._flat, group.start))

    def _is_statement(self, group: Span) -> bool:
        """Whether these are the arguments of a macro that stands alone, with no semicolon."""
        is_followed_by_gap = re.compile(rb"[ \t\r]*\n\s*\n").match(self._flat, group.end)
        return bool(is_followed_by_gap) and is_macro_name(self._word_before(group).decode(errors="replace"))


def _is_attribute(word: bytes) -> bool:
    return word in _NOT_NAMES or (word.startswith(b"__") and word.endswith((b"__", b"declspec")))


def _without_template_heads(text: bytes) -> bytes:
    while match := _TEMPLATE_HEAD.search(text):
        depth, end = 1, len(text)
        for bracket in re.compile(rb"[<>]").finditer(text, match.end()):
            depth += 1 if bracket[0] == b"<" else -1
            if depth == 0:
                end = bracket.end()
                break
        text = text[end:]
    return text
