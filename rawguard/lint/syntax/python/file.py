"""One Python file, as rules see it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

import tree_sitter_python
from tree_sitter import Language, Node, Parser, Range

from rawguard.findings.errors import FileError
from rawguard.findings.source import Span
from rawguard.lint.syntax.limits import MAX_INDENTATION, is_too_deep, too_deep
from rawguard.lint.syntax.python.names import Names
from rawguard.lint.syntax.python.scopes import Binding, Scopes
from rawguard.lint.syntax.python.syntax import (
    WithItem,
    call_of,
    field,
    items_of,
    last_name,
    outermost,
    text,
    unwrapped,
)
from rawguard.lint.syntax.python.text import BRACKETS, COMMENT_OR_STRING, Definition, PythonText
from rawguard.lint.syntax.text import find_words
from rawguard.lint.syntax.trees import admitted, ancestors, descendants, span_of

_MAX_HOPS = 32
_LINE_BREAK = re.compile(rb"(?<! ) *+\\?\r?\n")  # with the comment before it, which is blank in `code`
_EMPTY_FUNCTION = b"():0"
_PLAIN_PARAMETERS = re.compile(rb"\s*+\([^()]*+\)[^\n]*?:")  # with no call among the default values


@cache
def language() -> Language:
    return Language(tree_sitter_python.language())


class PythonFile:
    """A parsed file. With `only`, other functions are parsed as if they were empty, which is far faster.

    That changes the meaning of no name in the functions that are kept, or outside any function.
    Without `with_classes`, other methods are left out too, and so is what they assign to `self.x`.
    """

    def __init__(
        self, text: PythonText, only: Iterable[Definition] | None = None, *, with_classes: bool = True
    ) -> None:
        self.text = text
        self.source = text.source
        self._data = self.source.parseable
        self._used_names: dict[str, bool] = {}
        self._identifiers: dict[int, dict[str, list[Node]]] = {}
        if not text.is_admitted:
            _refuse_deep_nesting(self._data)
            text.is_admitted = True
        self._skipped = [] if only is None else _not_needed(text, set(only), with_classes)

    @cached_property
    def root(self) -> Node:
        root = self._parse()
        if root.has_error and (joined := _without_breaks_in_brackets(self.text)) != self.source.parseable:
            data, self._data = self._data, joined
            if not (mended := self._parse()).has_error:
                return mended
            self._data = data
        return root

    def _parse(self) -> Node:
        if not self._skipped:
            return admitted(Parser(language()).parse(self._data).root_node)
        data, bounds = bytearray(self._data), [0]
        for definition in self._skipped:
            start, end = definition.name_end, definition.span.end
            data[start:end] = _EMPTY_FUNCTION.ljust(end - start)
            bounds += [start + len(_EMPTY_FUNCTION), end]
        bounds.append(len(data))
        # Rows mean nothing here, but must rise.
        ranges = [
            Range((a, 0), (b, 0), a, b) for a, b in zip(bounds[::2], bounds[1::2], strict=True) if a < b
        ]
        self._data = bytes(data)
        return admitted(Parser(language(), included_ranges=ranges).parse(self._data).root_node)

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.root)

    @cached_property
    def _names(self) -> Names:
        return Names(self.scopes)

    # Finding nodes

    def words(self, *words: str) -> Iterator[Node]:
        """The identifiers spelled so, in order."""
        root = self.root
        for span in find_words(self._data, *words):
            node = root.descendant_for_byte_range(*span)
            if node and node.type == "identifier" and span_of(node) == span:
                yield node

    def identifiers_in(self, function: Node) -> dict[str, list[Node]]:
        """Return a function's identifiers by their spelling."""
        if function.id not in self._identifiers:
            by_name = self._identifiers[function.id] = {}
            for identifier in descendants(function, "identifier"):
                by_name.setdefault(text(identifier), []).append(identifier)
        return self._identifiers[function.id]

    def uses_name(self, name: str) -> bool:
        """Whether any variable of the file is called so. An attribute is none."""
        if name not in self._used_names:
            self._used_names[name] = any(field(word.parent, "attribute") != word for word in self.words(name))
        return self._used_names[name]

    def references(self, *words: str) -> list[Node]:
        """The names and attributes that end in one of these words, or in an alias made for one by an
        import or an assignment. They are candidates: `names_of` tells what each really is."""
        found: list[Node] = []
        seen, fresh = set(words), list(words)
        while fresh:
            nodes, fresh = list(self.words(*fresh)), []
            for word in nodes:
                reference = _as_reference(word)
                if reference:
                    found.append(reference)
                for alias in _aliases(reference or word):
                    if alias not in seen:
                        seen.add(alias)
                        fresh.append(alias)
        return sorted(found, key=lambda node: node.end_byte)

    def calls(self, *words: str) -> list[Node]:
        """The calls whose callee is among `references`."""
        return [call for reference in self.references(*words) if (call := call_of(reference))]

    def with_items(self) -> Iterator[WithItem]:
        for span in find_words(self._data, "with"):
            keyword = self.root.descendant_for_byte_range(*span)
            if keyword and keyword.type == "with" and keyword.parent:
                yield from items_of(keyword.parent)

    def code_of(self, node: Node | None) -> str:
        """The code there with single spaces, and without comments or the insides of strings."""
        code = self.text.code[node.start_byte : node.end_byte] if node else b""
        return " ".join(code.replace(b"\\", b" ").decode(errors="replace").split())

    # What they mean

    def names_of(self, node: Node | None) -> frozenset[str]:
        """Every dotted name that the expression may have; see `names`."""
        return self._names.of(node) if node else frozenset()

    def name_of(self, node: Node | None) -> str:
        """Its dotted name, if it can have only one; else `?`."""
        names = self.names_of(node)
        return next(iter(names)) if len(names) == 1 else "?"

    def callee_of(self, call: Node) -> str:
        return self.name_of(field(call, "function")) if call.type == "call" else "?"

    def bindings(self, node: Node) -> list[Binding]:
        """Those that a name, or `self.x`, may have there."""
        return self._names.bindings(node)

    def value_of(self, node: Node) -> Node:
        """The expression behind a name, for as long as each name has one plain assignment."""
        for _ in range(_MAX_HOPS):
            node = unwrapped(node)
            bindings = self.bindings(node)
            if len(bindings) != 1 or bindings[0].kind != "assignment" or not bindings[0].value:
                break
            node = bindings[0].value
        return node

    def function_around(self, node: Node) -> Node | None:
        """The `def` or `lambda` whose body holds the node."""
        scopes = (scope.node for scope in self.scopes.around(node))
        return next((scope for scope in scopes if scope.type in ("function_definition", "lambda")), None)

    # What the engine asks

    def identify(self, span: Span) -> tuple[str, str]:
        node = self.root.descendant_for_byte_range(*span) or self.root
        scope = [
            text(field(up, "name"))
            for up in ancestors(node)
            if up.type in ("function_definition", "class_definition")
        ]
        if node.type == "identifier":
            reference = _as_reference(node) or node
            span = span_of(call_of(reference) or reference)
        code = COMMENT_OR_STRING.sub(
            lambda m: b"" if m[0].startswith(b"#") else m[0], self._data[slice(*span)]
        )
        return ".".join(reversed(scope)), _without_layout(code.decode(errors="replace"))


def _without_breaks_in_brackets(text: PythonText) -> bytes:
    """The grammar can take a line inside brackets for the end of a block, if it is indented less."""
    data, code = bytearray(text.source.parseable), text.code
    for group in re.finditer(BRACKETS, code):
        for gap in _LINE_BREAK.finditer(code, *group.span()):
            data[slice(*gap.span())] = b" " * len(gap[0])
    return bytes(data)


def _not_needed(text: PythonText, wanted: set[Definition], with_classes: bool) -> list[Definition]:
    """Return the functions that bear on no name in the wanted ones, and run no code when defined."""
    code, owners = text.code, {definition.owner for definition in wanted if definition.owner and with_classes}
    return [
        definition
        for definition in text.definitions
        if definition not in wanted
        and definition.owner not in owners  # It may set `self.x`.
        and code.find(b"global", *definition.span) < 0
        and _PLAIN_PARAMETERS.match(code, definition.name_end, definition.span.end - 1)
    ]


def _refuse_deep_nesting(data: bytes) -> None:
    if is_too_deep(data) and is_too_deep(COMMENT_OR_STRING.sub(b"", data)):
        raise too_deep()
    # The grammar's scanner has a fixed amount of room for open blocks.
    if re.search(rb"\n[ \t]{%d}" % MAX_INDENTATION, data):
        openers = re.findall(rb"\n([ \t]*+)[^\n]*:[ \t\r]*(?=\n)", COMMENT_OR_STRING.sub(b"", data))
        if len(set(openers)) > MAX_INDENTATION:
            raise FileError(
                f"indented deeper than the limit of {MAX_INDENTATION} levels; add it to `exclude`"
            )


def _as_reference(word: Node) -> Node | None:
    """The expression that the identifier ends, unless it is being defined, imported or assigned to."""
    parent = word.parent
    if parent and parent.type == "attribute" and field(parent, "attribute") == word:
        word, parent = parent, parent.parent
    if parent is None or parent.type in ("dotted_name", "aliased_import", "parameters", "lambda_parameters"):
        return None
    is_target = parent.type == "assignment" and field(parent, "left") == word
    return None if is_target or field(parent, "name") == word else word


def _aliases(node: Node) -> Iterator[str]:
    holder = outermost(node).parent
    if holder and holder.type == "dotted_name" and (alias := field(holder.parent, "alias")):
        yield text(alias)
    while holder and holder.type in ("expression_list", "tuple", "conditional_expression"):
        node, holder = holder, holder.parent
    while holder and holder.type == "assignment" and (target := field(holder, "left")):
        targets = target.named_children if target.type.endswith(("pattern", "pattern_list")) else [target]
        yield from (text(last_name(name)) for name in targets if name.type in ("identifier", "attribute"))
        holder = holder.parent


def _without_layout(code: str) -> str:
    """Drops what formatters change: spaces, quotes, trailing commas, and parentheses that only group."""
    code = re.sub(r"[\s\\]+", "", code).replace('"', "'")
    kept: list[str] = []
    is_call: list[bool] = []
    for character in code:
        if character in ")]}" and kept[-1:] == [","]:
            kept.pop()
        if character == "(":
            is_call.append(bool(kept) and (kept[-1].isalnum() or kept[-1] in "_)]"))
            if not is_call[-1]:
                continue
        elif character == ")" and is_call and not is_call.pop():
            continue
        kept.append(character)
    return "".join(kept)
