"""One Python file, as rules see it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property

import tree_sitter_python
from tree_sitter import Language, Node, Parser

from rawguard.lint.cpp.lexing import find_words
from rawguard.lint.errors import FileError
from rawguard.lint.findings import Edit, Span
from rawguard.lint.limits import MAX_INDENTATION, is_too_deep, too_deep
from rawguard.lint.python import imports
from rawguard.lint.python.embedded import Embedded, compiled_strings
from rawguard.lint.python.names import Names
from rawguard.lint.python.scopes import Binding, Scopes
from rawguard.lint.python.syntax import (
    WithItem,
    call_of,
    field,
    items_of,
    last_name,
    outermost,
    text,
    unwrapped,
)
from rawguard.lint.source import Source, suffix_of
from rawguard.lint.trees import admitted, ancestors, span_of

COMMENT_OR_STRING = re.compile(
    rb"""\#[^\n]*+
    | \"\"\"(?:[^"\\]++|\\.|"(?!""))*+(?:\"\"\")? | '''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?
    | "(?:[^"\\\n]++|\\\r?.)*+"? | '(?:[^'\\\n]++|\\\r?.)*+'?""",
    re.VERBOSE | re.DOTALL,
)
_MAX_HOPS = 32


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_python.language()))


class PythonFile:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._data = source.parseable
        self._used_names: dict[str, bool] = {}
        _refuse_deep_nesting(self._data)

    @cached_property
    def root(self) -> Node:
        return admitted(_parser().parse(self._data).root_node)

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.root)

    @cached_property
    def _names(self) -> Names:
        return Names(self.scopes)

    # Finding nodes

    def words(self, *words: str) -> Iterator[Node]:
        """The identifiers spelled so, in order."""
        for span in find_words(self._data, *words):
            node = self.root.descendant_for_byte_range(*span)
            if node and node.type == "identifier" and span_of(node) == span:
                yield node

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

    @cached_property
    def embedded(self) -> list[Embedded]:
        """The C++ in strings that are passed to a compiler."""
        return compiled_strings(self)

    # What the engine asks

    @cached_property
    def takes_fixes(self) -> bool:
        """Not a notebook, nor a file so broken that its top level is lost and an import has no place."""
        if suffix_of(self.source.path) == "ipynb":
            return False
        return not any(node.is_error for node in (self.root, *self.root.children))

    def comments(self) -> list[Span]:
        matches = COMMENT_OR_STRING.finditer(self._data)
        own = [Span(*match.span()) for match in matches if match[0].startswith(b"#")]
        return own + [part.outside(comment) for part in self.embedded for comment in part.file.comments()]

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

    def provide(self, needs: list[tuple[str, int]]) -> list[Edit]:
        return imports.add_imports(self, needs)

    def accepts(self, fixed: Source) -> bool:
        return self.root.has_error or not PythonFile(fixed).root.has_error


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
