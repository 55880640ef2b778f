"""What an expression refers to, as a dotted name, through imports and plain assignments.

`cp.cuda.Device(1).use` is `cupy.cuda.Device().use`: `()` stands for a call's result, and a leading
`?` for something unknown, so that `xp.cuda.runtime` is `?.cuda.runtime`.
"""

from __future__ import annotations

import re

from tree_sitter import Node

from rawguard.lint.syntax.python.scopes import Binding, Scopes
from rawguard.lint.syntax.python.syntax import arguments_of, field, literal, spelling, text, unwrapped
from rawguard.lint.syntax.trees import ancestors, descendants, operands

UNKNOWN_NAME = frozenset({"?"})

_SPELLINGS = {
    "cupy_backends.cuda.api.runtime": "cupy.cuda.runtime",
    "cupy.cuda.device.Device": "cupy.cuda.Device",
    "cuda.cudart": "cuda.bindings.runtime",
}
# Projects pass these on from a module of their own, as in `from .compat import cupy`.
# Not NumPy or PyTorch: `jax.numpy` and `safetensors.torch` are other things.
_RE_EXPORTED = re.compile(r".*\.(cupyx?)$")
_IMPORTERS = frozenset({"importlib.import_module", "pytest.importorskip"})
_MAX_NAMES = 16
_MAX_LENGTH = 400


class Names:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._known: dict[int, frozenset[str]] = {}
        self._members: dict[int, dict[str, list[Binding]]] = {}

    def of(self, node: Node) -> frozenset[str]:
        """Everything that it may be. None is left out, as in `except ImportError: cupy = None`."""
        node = unwrapped(node)
        if node.id not in self._known:
            self._known[node.id] = UNKNOWN_NAME  # in case it depends on itself
            names = frozenset(_SPELLINGS.get(name, name) for name in self._resolve(node))
            if len(names) <= _MAX_NAMES and all(len(name) <= _MAX_LENGTH for name in names):
                self._known[node.id] = names
        return self._known[node.id]

    def bindings(self, node: Node) -> list[Binding]:
        """Those that reach a name. For `self.x`, the method's own, or else all in the class."""
        if node.type == "identifier":
            return self._scopes.reaching(node)
        if node.type != "attribute" or text(field(node, "object")) != "self":
            return []
        return self._scopes.reaching(node) or self._assigned_in_class(node)

    def _resolve(self, node: Node) -> frozenset[str] | set[str]:
        if bindings := self.bindings(node):
            return {name for binding in bindings for name in self._bound(binding)}
        if node.type == "identifier":
            starred = {f"{module}.{text(node)}" for module in self._scopes.module.star_imports}
            return starred | {f"builtins.{text(node)}"}
        if node.type == "attribute" and (base := field(node, "object")):
            return {f"{name}.{text(field(node, 'attribute'))}" for name in self.of(base) or UNKNOWN_NAME}
        if node.type == "call" and (callee := field(node, "function")):
            if self.of(callee) & _IMPORTERS and isinstance(module := literal(arguments_of(node).get(0)), str):
                return {module}
            return {f"{name}()" for name in self.of(callee) or UNKNOWN_NAME}
        if node.type == "conditional_expression":
            return {name for choice in operands(node)[::2] for name in self.of(choice)}
        return set() if node.type == "none" else UNKNOWN_NAME

    def _bound(self, binding: Binding) -> frozenset[str]:
        if binding.kind == "import":
            return frozenset({imported_name(binding.imported)})
        if binding.kind == "assignment" and binding.value:
            return self.of(binding.value)
        if binding.kind == "with" and binding.value:
            return frozenset(f"{name}.__enter__()" for name in self.of(binding.value))
        return UNKNOWN_NAME

    def _assigned_in_class(self, attribute: Node) -> list[Binding]:
        owner = next((up for up in ancestors(attribute) if up.type == "class_definition"), None)
        if owner is None:
            return []
        if owner.id not in self._members:
            members = self._members[owner.id] = {}
            for method in descendants(
                owner, "function_definition", skip=("function_definition", "class_definition")
            ):
                for name, bindings in self._scopes.of(method).bindings.items():
                    members.setdefault(name, []).extend(bindings)
        found = self._members[owner.id].get(spelling(attribute), [])
        return found if len(found) <= _MAX_NAMES else []


def imported_name(name: str) -> str:
    """Return the usual spelling of an imported name."""
    name = _RE_EXPORTED.sub(r"\1", name)
    for written, usual in _SPELLINGS.items():
        if name.startswith(f"{written}."):
            return usual + name.removeprefix(written)
    return name
