"""A parse of one function alone, or of a module's body, in which the file's own names are known too.

`:Model().step` is the method `step` of an instance of the file's class `Model`, and `:Model^.step` that
of its bases. A function inside another is `#` and its offset.
"""

from __future__ import annotations

from functools import cached_property

from tree_sitter import Node, Parser, Range

from rawguard.lint.syntax.python.file import PythonFile, language
from rawguard.lint.syntax.python.names import UNKNOWN_NAME, Names, imported_name
from rawguard.lint.syntax.python.scopes import Binding, Scopes
from rawguard.lint.syntax.python.surface import BASES, OWN, Surface
from rawguard.lint.syntax.python.syntax import field, text
from rawguard.lint.syntax.python.text import Definition
from rawguard.lint.syntax.trees import admitted, ancestors

NESTED = "#"


class ModuleBody(PythonFile):
    def __init__(self, surface: Surface) -> None:
        super().__init__(surface.text, ())

    @cached_property
    def _names(self) -> Names:
        return _OwnNames(self.scopes)


class LoneFunction(PythonFile):
    """Names from outside the function come from the surface, which costs far less than the module's parse."""

    def __init__(self, surface: Surface, definition: Definition) -> None:
        super().__init__(surface.text)
        self._surface = surface
        self._definition = definition

    @cached_property
    def root(self) -> Node:
        start, end = self._surface.decorators_start(self._definition), self._definition.span.end
        only = Range((start, 0), (end, 0), start, end)  # Rows mean nothing here, but must rise.
        return admitted(Parser(language(), included_ranges=[only]).parse(self._data).root_node)

    @cached_property
    def function(self) -> Node | None:
        word = self.root.descendant_for_byte_range(self._definition.name_end - 1, self._definition.name_end)
        return word.parent if word and word.parent and word.parent.type == "function_definition" else None

    @cached_property
    def _names(self) -> Names:
        return _NamesInFunction(self.scopes, self._surface, self._definition)


class _OwnNames(Names):
    def _resolve(self, node: Node) -> frozenset[str] | set[str]:
        return {nested_name(node)} if node.type == "lambda" else super()._resolve(node)

    def _bound(self, binding: Binding) -> frozenset[str]:
        if binding.kind not in ("function", "class"):
            return super()._bound(binding)
        around = [
            up for up in ancestors(binding.statement) if up.type.endswith("_definition") and field(up, "name")
        ]
        if any(up.type == "function_definition" for up in around):
            return frozenset({nested_name(binding.statement)}) if binding.kind == "function" else UNKNOWN_NAME
        return frozenset(
            {OWN + ".".join(text(field(up, "name")) for up in (*reversed(around), binding.statement))}
        )


class _NamesInFunction(_OwnNames):
    def __init__(self, scopes: Scopes, surface: Surface, definition: Definition) -> None:
        super().__init__(scopes)
        self._surface = surface
        self._owner = definition.owner

    def bindings(self, node: Node) -> list[Binding]:
        """Return those inside the function, which leaves out its own name."""
        return [
            each
            for each in super().bindings(node)
            if each.kind != "function" or next(self._scopes.around(each.statement)).node.parent
        ]

    def _resolve(self, node: Node) -> frozenset[str] | set[str]:
        if node.type == "call" and self._owner and text(field(node, "function")) == "super":
            return {OWN + self._owner + BASES}
        is_member = node.type == "attribute" and self._owner and text(field(node, "object")) == "self"
        if (node.type == "identifier" or is_member) and not self.bindings(node):
            name = text(field(node, "attribute") if is_member else node)
            if (
                known := self._surface.members(self._owner).get(name)
                if is_member
                else self._surface.outer(name)
            ):
                return set(map(imported_name, known))
        return super()._resolve(node)

    def _bound(self, binding: Binding) -> frozenset[str]:
        name = binding.target.text
        if binding.kind == "parameter" and name in (b"self", b"cls") and self._owner:
            return frozenset({OWN + self._owner + "()" * (name == b"self")})
        return super()._bound(binding)


def nested_name(function: Node) -> str:
    return f"{NESTED}{function.start_byte} {text(field(function, 'name'))}"
