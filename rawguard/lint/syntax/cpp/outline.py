"""Finds a file's namespaces, classes, function definitions and other statements by their brackets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp.lexing import (
    is_macro_name,
    skip_space,
    skip_space_back,
    skip_template_arguments_back,
    split_commas,
    word_ending_at,
)
from rawguard.lint.syntax.words import as_text

_PUNCTUATION = re.compile(rb"[;{}(]")
_NAMESPACE = re.compile(rb"\bnamespace\b([\w\s:]*)(?:__attribute__\s*\(.*\)\s*)?$", re.DOTALL)
_LINKAGE = re.compile(rb'\bextern\s*"[^"]*"\s*$')
_CLASS = re.compile(
    rb"\b(?:class|struct|union|enum)\b((?:[\w\s]|::)*)(?:<[^{]*?>\s*)?(?:final\s*)?(:[^:].*)?$", re.DOTALL
)
# The end of a macro, such as `while (0)`, is no such head, since the head of a function may follow it.
_CONTROL = re.compile(
    rb"\s*+(?:if|else|for|while|switch|return|case)\b(?!\s*+\((?:0|false)\)|(?s:.*)\)\s*+\w[^(]*\()"
)
_ARGUMENTS = re.compile(rb"\((?>(?:[^();]++|\((?>(?:[^();]++|\([^();]*+\))*)\))*)\)")
# These two are for reversed code, where they start with a literal: `name<A<B>>(` and `Class<T>::name`.
_CALLED = re.compile(rb"\(\s*+(?:>(?>(?:[^<>;]++|>(?>(?:[^<>;]++|>[^<>;]*+<)*)<)*)<\s*+)?(\w++)")
_OWNER = re.compile(rb"::\s*+(?:>[^<>]*+<\s*+)?(\w++)")
_CLASS_NAMES = [
    re.compile(rb"%s\s++(?:[A-Z_]++\s++(?=\w))?(\w++)(?!\s*+[>,=])[^;(){}]*+\{" % keyword)
    for keyword in (b"struct", b"class")
]
_DEFINED = re.compile(rb"#[ \t]*+define[\s\\]++(\w++)")
_TEMPLATE_HEAD = re.compile(rb"\btemplate\s*<")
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
    span: Span
    default: Span | None


class Definition(NamedTuple):
    name: str  # empty for a lambda outside any function
    scope: tuple[str, ...]  # its namespaces and classes; an unnamed namespace is ""
    recorded_scope: tuple[str, ...]  # the same, as baselines have it
    in_class: bool  # It is written inside a class's braces.
    prefix: str  # what precedes the name: template head, specifiers, return type
    span: Span  # the whole definition
    name_span: Span
    parameters: Span  # inside the parentheses
    initialisers: Span | None  # of a constructor, after the colon
    body: Span  # with its braces

    @property
    def qualified_name(self) -> str:
        return "::".join(filter(None, (*self.scope, self.name)))

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.prefix

    @property
    def is_file_local(self) -> bool:
        return "" in self.scope or (not self.in_class and "static" in self.prefix.split())


class Statement(NamedTuple):
    """A declaration or a macro call outside any function."""

    span: Span
    in_class: bool


class Class(NamedTuple):
    name: str
    bases: str
    body: Span


def names_defined(code: bytes) -> set[bytes]:
    """Return the name of every function, macro and class that the code defines, and a few that it does not.

    This takes a tenth of the time of an outline.
    """
    heads = (piece.rpartition(b";")[2].rpartition(b"}")[2] for piece in code.split(b"{")[:-1])
    wanted = b";".join(head for head in heads if b"(" in head and not _CONTROL.match(head))
    backwards = _ARGUMENTS.sub(b"()", wanted)[::-1]
    names = b" ".join({*_CALLED.findall(backwards), *_OWNER.findall(backwards)})[::-1]
    others = {name for pattern in (_DEFINED, *_CLASS_NAMES) for name in pattern.findall(code)}
    return others.union(names.split())


def parse_parameters(flat: bytes, parameter_list: Span) -> list[Parameter]:
    parameters = []
    for span in split_commas(flat, parameter_list, templates=True):
        equals = flat.find(b"=", *span)
        default = Span(equals + 1, span.end) if equals >= 0 else None
        declared = " ".join(as_text(flat[span.start : equals if default else span.end]).split())
        declared = re.sub(r"\[ ?\[.*?\] ?\]", "", declared).strip()
        last = re.search(r"(?<![\w:])(?<!: )(\w+) ?((?:\[[^\]]*\] ?)*)$", declared)
        if last and _is_name(last[1], declared[: last.start()]):
            kind = declared[: last.start()].strip()
            parameters.append(Parameter(f"{kind}*" if last[2] else kind, last[1], span, default))
        elif declared != "void":
            parameters.append(Parameter(declared, "", span, default))
    return parameters


def _is_name(word: str, before: str) -> bool:
    is_keyword = word in _TYPE_WORDS or word in _CV_WORDS or word.strip("_") == "restrict"
    return not is_keyword and not set(before.split()) <= _CV_WORDS


class Outline:
    def __init__(self, flat: bytes, braces: dict[int, int], parentheses: dict[int, int]) -> None:
        self.functions: list[Definition] = []  # in order; none lies inside another
        self.statements: list[Statement] = []  # in order
        self.classes: list[Class] = []
        self.unclosed: list[Span] = []  # the bodies that run to the end of their scope
        self._flat = flat
        self._braces = braces
        self._parentheses = parentheses
        self._read(Span(0, len(flat)), (), in_class=False)

    def _read(self, span: Span, scope: tuple[str, ...], *, in_class: bool) -> None:
        start = span.start
        for head, groups, block in self._parts(span):
            if block is None:
                self.statements.append(Statement(Span(start, head.end), in_class))
                start = head.end
                continue
            text, inside = self._flat[head.start : head.end], Span(block.start + 1, block.end - 1)
            if b"namespace" in text and (namespace := _NAMESPACE.search(text)):
                names = as_text(namespace[1]).replace("inline ", "").split("::")
                self._read(inside, (*scope, *(name.strip() for name in names)), in_class=False)
            elif _LINKAGE.search(text):
                self._read(inside, scope, in_class=False)
            elif record := self._class(head, groups, block):
                self.classes.append(record)
                self._read(inside, (*scope, record.name or "?"), in_class=True)
            elif function := self._function(head, groups, block, scope, in_class):
                self.functions.append(function)
                if block.start not in self._braces:
                    self.unclosed.append(block)
                head = Span(head.start, function.span.start)
            else:
                continue  # The braces are a value, and their statement goes on.
            if self._flat.find(b")", start, head.end) >= 0:  # Macros stand before the head.
                self.statements.append(
                    Statement(Span(start, self._flat.rfind(b")", start, head.end) + 1), in_class)
                )
            start = block.end

    def _parts(self, span: Span) -> Iterator[tuple[Span, list[Span], Span | None]]:
        """Yield the code up to each brace or semicolon of a scope, its parentheses, and any braced block."""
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
            else:
                yield Span(start, position), groups, None
            start, groups = position, []
        if groups:
            yield Span(start, span.end), groups, None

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
            if _is_attribute(word) or is_macro_name(as_text(word)):
                start = skip_space_back(self._flat, group.start) - len(word) - head.start
                text[start : group.end - head.start] = b" " * (group.end - head.start - start)
        match = _CLASS.search(re.sub(rb"\[\[.*?\]\]", b"", _without_template_heads(bytes(text))))
        if not match:
            return None
        names = [name for name in re.findall(r"\w+", as_text(match[1])) if name != "final"]
        return Class(names[-1] if names else "", as_text(match[2] or b""), block)

    def _function(
        self, head: Span, groups: list[Span], body: Span, scope: tuple[str, ...], in_class: bool
    ) -> Definition | None:
        flat, colon = self._flat, self._initialisers_start(groups)
        limit = colon or head.end
        named = [
            (group, name) for group in groups if group.end <= limit and (name := self._name(head, group))
        ]
        plain = [pair for pair in named if not is_macro_name(as_text(flat[slice(*pair[1])]))]
        if not named:
            if not re.search(rb"=\s*\[", flat[head.start : head.end]):
                return None
            named = [(groups[-1] if groups else Span(head.end - 1, head.end + 1), Span(head.end, head.end))]
        group, name = (plain or named)[-1]
        is_destructor = flat.endswith(b"~", 0, skip_space_back(flat, name.start))
        qualified, owners = self._owners(skip_space_back(flat, name.start) - is_destructor, head.start)
        macros = (each for each in groups if each.end <= name.start and self._is_statement(each))
        start = max([head.start, *(each.end for each in macros)])
        is_of_template = owners and b"<" in flat[qualified : name.start]
        recorded = _recorded(flat[max(start, name.start - 200) : name.start]) if is_of_template else owners
        return Definition(
            name=("~" if is_destructor else "") + "".join(as_text(flat[slice(*name)]).split()),
            scope=(*scope, *owners),
            recorded_scope=(*scope, *recorded),
            in_class=in_class,
            prefix=as_text(flat[start:qualified]).strip(),
            span=Span(skip_space(flat, start), body.end),
            name_span=name,
            parameters=Span(group.start + 1, group.end - 1),
            initialisers=Span(colon, head.end) if colon else None,
            body=body,
        )

    def _owners(self, end: int, floor: int) -> tuple[int, list[str]]:
        """Return where the `a::b<T>::` that ends here begins, and its names."""
        flat, owners = self._flat, list[str]()
        while flat.endswith(b"::", floor, end := skip_space_back(flat, end)):
            before = skip_template_arguments_back(flat, end - 2)
            if not (word := word_ending_at(flat, before)):
                break
            owners.insert(0, as_text(word))
            end = before - len(word)
        return end, owners

    def _name(self, head: Span, group: Span) -> Span | None:
        """Return the name that these parentheses would be the parameters of."""
        flat, end = self._flat, skip_space_back(self._flat, group.start)
        keyword = flat.rfind(b"operator", head.start, end)
        if keyword >= 0 and _OPERATOR.match(flat, keyword, end):
            return Span(keyword, end)
        end = skip_template_arguments_back(flat, end)  # It may be an explicit specialisation.
        word = word_ending_at(flat, end)
        return Span(end - len(word), end) if word and not _is_attribute(word) else None

    def _word_before(self, group: Span) -> bytes:
        return word_ending_at(self._flat, skip_space_back(self._flat, group.start))

    def _is_statement(self, group: Span) -> bool:
        """Tell whether these are the arguments of a macro that stands alone, with no semicolon."""
        is_followed_by_gap = re.compile(rb"[ \t\r]*\n\s*\n").match(self._flat, group.end)
        return bool(is_followed_by_gap) and is_macro_name(as_text(self._word_before(group)))


def _recorded(lead: bytes) -> list[str]:
    """Return the owners of a class template's method as stored baselines name them, often just `template`."""
    written = re.search(r"(?:\w+\s*(?:<[^(){};]*>\s*)?::\s*)*~?$", as_text(lead))
    return re.findall(r"(\w+)\s*::", re.sub(r"(?s)<.*>", "", written[0] if written else ""))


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
