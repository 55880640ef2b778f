"""Which parameter each expression of a Python function comes from, in the terms of the model."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tree_sitter import Node

from rawguard.lint.api import python as api
from rawguard.lint.facts.model import BESIDE, POINTER_OF, SPLAT, STRIDED, origin
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.syntax import SEQUENCES, arguments_of, field, last_name, text, unwrapped
from rawguard.lint.syntax.trees import operands

# On reversed code, where it starts with a literal: `x.shape`.
_USED_AS_TENSOR = re.compile(
    rb"\b(?:%s)\s*+\.\s*+(\w++)(?!\s*\.)" % "|".join(sorted(api.TENSOR_ATTRIBUTES)).encode()[::-1]
)
_COPIED_IN_SHAPE = re.compile(rb"_like\s*+\(\s*+(\w++)")
_INSIDE = "[]"  # as a keyword, a further element of a tuple among the arguments
TENSOR_ANNOTATION = re.compile(r"\b(?:\w*Tensor|ndarray)\b")


def used_as_tensors(code: bytes) -> set[str]:
    """Return the names that this code treats as only a tensor can be treated."""
    names = {name[::-1] for name in _USED_AS_TENSOR.findall(code[::-1])}.union(_COPIED_IN_SHAPE.findall(code))
    return {name.decode(errors="replace") for name in names} - {"self", "cls", "ctx"}


class Origins:
    def __init__(self, file: PythonFile, function: Node, tensors: set[str]) -> None:
        self._own = file.scopes.of(function).bindings
        self._file = file
        self._tensors = tensors
        self._known: dict[int, str] = {}

    def of_arguments(self, call: Node) -> list[str]:
        """Describe a call's arguments, less the keywords and last ones that come from no parameter."""
        positional, named, is_past_splat = [], [], False
        for argument in operands(field(call, "arguments") or call):
            if argument.type == "keyword_argument":
                named.append((text(field(argument, "name")), self.of(field(argument, "value"))))
            elif argument.type.endswith("splat") or is_past_splat:
                is_past_splat = True
                named.append((SPLAT, self.of(argument)))
            else:
                positional.append(self.of(argument))
            named += [(_INSIDE, self.of(each)) for each in self._elements(argument)[1:]]
        return [*positional, *(f"{name}={value}" for name, value in named if value or name == SPLAT)]

    def _elements(self, argument: Node) -> list[Node]:
        """Return those of a tuple that is given as it is, or is unpacked from a variable."""
        value = operands(argument)[-1] if argument.type in ("list_splat", "keyword_argument") else argument
        value = self._file.value_of(value) if argument.type == "list_splat" else value
        return operands(value) if value.type in SEQUENCES else []

    def of(self, node: Node | None) -> str:
        if node is None or node.type in ("integer", "string", "true", "false", "none", "float"):
            return ""
        if node.id not in self._known:
            self._known[node.id] = ""  # in case it depends on itself
            self._known[node.id] = self._describe(unwrapped(node))
        return self._known[node.id]

    def _describe(self, node: Node) -> str:
        kind = node.type
        if kind == "identifier":
            own = self._own.get(text(node), ())
            return _closest(map(self._bound, own if len(own) == 1 else self._file.bindings(node)))
        if kind == "attribute":
            return self._member(field(node, "object"), text(field(node, "attribute")))
        if kind == "subscript":
            return self.of(field(node, "value"))
        if kind == "call":
            return self._result(node)
        if kind == "conditional_expression":
            return _closest(map(self.of, operands(node)[::2]))
        if kind in SEQUENCES or kind.endswith("splat"):
            return _closest(map(self.of, operands(node)))
        return self._beside_a_tensor(operands(node)) if kind in ("binary_operator", "unary_operator") else ""

    def _bound(self, binding: Binding) -> str:
        name = text(binding.target)
        if binding.kind == "parameter":
            return name
        if binding.kind == "assignment" and binding.value:
            return self.of(binding.value)
        loop = binding.statement.parent
        if binding.kind == "other" and loop and loop.type == "for_statement":
            return self._beside_a_tensor(loop.children_by_field_name("right"))
        if binding.kind not in ("assignment", "augmented"):
            return ""
        # One of several that are unpacked, as in `q, k = map(prepare, (q, k))`.
        source = origin(self.of(field(binding.statement, "right")))
        return BESIDE + name if name in self._tensors else source and BESIDE + source

    def _member(self, holder: Node | None, name: str) -> str:
        base = "" if name in api.NOT_TENSORS else self.of(holder)
        if name in api.POINTERS:
            return base and (base if base.startswith(BESIDE) else POINTER_OF + origin(base))
        if name in api.REORDERS and base:
            # A second transpose may undo the first.
            return (BESIDE if base.startswith(STRIDED) else STRIDED) + origin(base)
        return base if name in api.SAME_MEMORY or not base else BESIDE + origin(base)

    def _result(self, call: Node) -> str:
        callee, arguments = unwrapped(field(call, "function") or call), arguments_of(call)
        method = text(last_name(callee))
        if method in api.NOT_TENSORS:
            return ""
        if device := arguments.keywords.get("device"):
            return (source := origin(self.of(device))) and BESIDE + source
        if callee.type == "attribute" and (own := self._member(field(callee, "object"), method)):
            return own
        first = self.of(arguments.get(0))
        if api.GETS_POINTER.fullmatch(method) and first in self._tensors:
            return POINTER_OF + first
        return first if first.startswith(POINTER_OF) else self._beside_a_tensor(arguments.positional)

    def _beside_a_tensor(self, parts: list[Node]) -> str:
        return next((BESIDE + name for part in parts if (name := origin(self.of(part))) in self._tensors), "")


def _closest(descriptions: Iterable[str]) -> str:
    """Of what a value may be, prefer the parameter itself to what was made from it."""
    return min(filter(None, descriptions), key=lambda each: each.startswith(BESIDE), default="")
