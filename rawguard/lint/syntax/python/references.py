"""Dotted names for a file's own functions and classes too, so that calls to them can be followed.

`:Model().step` is the method `step` of an instance of the file's class `Model`, and `:Model^.step` that
of its bases. A function inside another is `#` and its offset.
"""

from __future__ import annotations

from functools import cached_property

from tree_sitter import Node

from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.names import UNKNOWN_NAME, Names
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.surface import BASES, OWN
from rawguard.lint.syntax.python.syntax import field, text
from rawguard.lint.syntax.python.text import Definition, PythonText
from rawguard.lint.syntax.trees import ancestors

NESTED = "#"


class ReferringFile(PythonFile):
    """A parsed file whose `names_of` gives such names."""

    def __init__(self, text: PythonText, only: set[Definition] | None) -> None:
        owners = {definition.owner for definition in only or ()}
        constructors = {each for each in text.definitions if each.name == "__init__" and each.owner in owners}
        super().__init__(text, None if only is None else only | constructors, with_classes=False)

    @cached_property
    def _names(self) -> Names:
        return _References(self.scopes)


class _References(Names):
    def _resolve(self, node: Node) -> frozenset[str] | set[str]:
        if node.type == "lambda":
            return {nested_name(node)}
        if (
            node.type == "call"
            and text(field(node, "function")) == "super"
            and (owner := _class_around(node))
        ):
            return {_name_of(owner) + BASES}
        return super()._resolve(node)

    def _bound(self, binding: Binding) -> frozenset[str]:
        if binding.kind in ("function", "class"):
            return frozenset({_name_of(binding.statement)})
        name = binding.target.text
        if (
            binding.kind == "parameter"
            and name in (b"self", b"cls")
            and (owner := _class_around(binding.target))
        ):
            return frozenset({_name_of(owner) + "()" * (name == b"self")})
        return super()._bound(binding)

    def _assigned_in_class(self, attribute: Node) -> list[Binding]:
        """Return what the constructor assigns. Reading every method would cost ten times as much."""
        owner = _class_around(attribute)
        if owner and text(field(attribute, "attribute")) in self._scopes.of(owner).bindings:
            return []
        constructors = self._scopes.of(owner).bindings.get("__init__", []) if owner else []
        scopes = (self._scopes.of(each.statement) for each in constructors if each.kind == "function")
        return [binding for scope in scopes for binding in scope.bindings.get(text(attribute), ())]


def nested_name(function: Node) -> str:
    return f"{NESTED}{function.start_byte} {text(field(function, 'name'))}"


def _class_around(node: Node) -> Node | None:
    return next((up for up in ancestors(node) if up.type == "class_definition"), None)


def _name_of(definition: Node) -> str:
    names = [text(field(definition, "name"))]
    for up in ancestors(definition):
        if up.type == "function_definition":
            return nested_name(definition) if definition.type == up.type else min(UNKNOWN_NAME)
        if up.type == "class_definition":
            names.append(text(field(up, "name")))
    return OWN + ".".join(reversed(names))
