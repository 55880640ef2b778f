"""Turns Python expressions into terms, following local variables to their values."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

from tree_sitter import Node

from rawguard.lint.facts.python.arrays import library_of
from rawguard.lint.overlap import terms
from rawguard.lint.overlap.chains import is_integer, viewed
from rawguard.lint.overlap.kernels import parameters_in
from rawguard.lint.overlap.pointers import owners_of
from rawguard.lint.overlap.terms import NONE, Term, compound, number, variable
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.syntax import SEQUENCES, field, last_name, literal, spelling, text, unwrapped
from rawguard.lint.syntax.trees import ancestors, descendants, encloses, operands

_MAX_DEPTH = 80
_RANGES = ("range", "static_range", "prange")
_MEASURES = ("shape", "dtype", "device")
_OWN_CALL = "self.method()"
_NO_STATEMENTS_INSIDE = (
    "expression_statement",
    "return_statement",
    "function_definition",
    "parameters",
    "call",
)
_ARRAY_FUNCTION = re.compile(
    r"(?:torch|numpy|cupy)\.(?:(?:linalg|fft|special|random|lib\.stride_tricks|utils\.dlpack)\.)?(?!load)\w+"
)
_INTEGER_ANNOTATION = re.compile(r"int|Optional\[int\]|int \| None")
_SCALAR_ANNOTATION = re.compile(r"(?:Optional\[)?(?:float|bool|str)(?:\]| \| None)?")


class Terms:
    def __init__(self, file: PythonFile, *, in_kernel: bool = False) -> None:
        self._file = file
        # In a kernel `a + b` may be a pointer; elsewhere it is a new array.
        self._owners = parameters_in if in_kernel else owners_of
        self._in_kernel = in_kernel
        self._bound: dict[int, Term] = {}
        self._effects: dict[int, dict[str, list[int]]] = {}
        self._depth = 0

    def of(self, node: Node | None) -> Term:
        if node is None:
            return NONE
        node = unwrapped(node)
        if self._depth > _MAX_DEPTH or node.has_error:
            return _opaque(node)
        self._depth += 1
        try:
            return self._lower(node)
        finally:
            self._depth -= 1

    def indices(self, subscript: Node) -> list[Term]:
        indices = [self.of(index) for index in subscript.children_by_field_name("subscript")]
        is_tuple = len(indices) == 1 and (indices[0].kind, indices[0].name) == ("list", "tuple")
        return list(indices[0].parts) if is_tuple else indices

    def element(self, subscript: Node) -> Term:
        """A subscript as it is written to."""
        return compound("index", "", [self.of(field(subscript, "value")), *self.indices(subscript)])

    def _lower(self, node: Node) -> Term:
        kind = node.type
        if kind == "identifier":
            return self._variable(node, self._file.bindings(node))
        if kind == "attribute":
            return self._attribute(node)
        if kind == "call":
            return self._call(node)
        if kind == "subscript":
            return self._subscript(node)
        if kind == "slice":
            ends, position = [NONE] * 3, 0
            for child in node.children:
                position += child.type == ":"
                if child.is_named and not child.is_extra and position < 3:
                    ends[position] = self.of(child)
            return compound("slice", "", ends)
        if kind in ("binary_operator", "unary_operator"):
            return terms.operation(text(field(node, "operator")), *map(self.of, operands(node)))
        if kind in SEQUENCES:
            return compound("list", "list" if kind == "list" else "tuple", map(self.of, operands(node)))
        if kind == "list_splat":
            return compound("splat", "", map(self.of, operands(node)))
        if kind == "conditional_expression":
            return compound("choice", "", map(self.of, operands(node)[::2]), site=node.start_byte)
        if kind in ("none", "ellipsis"):
            return Term(kind)
        value = int(digits) if kind == "integer" and (digits := text(node)).isdecimal() else literal(node)
        if isinstance(value, int):
            return Term("real", str(value)) if isinstance(value, bool) else number(value)
        if isinstance(value, float | str):
            return Term("text" if isinstance(value, str) else "real", str(value))
        return _opaque(node)

    def _attribute(self, node: Node) -> Term:
        name = text(field(node, "attribute"))
        if name == "newaxis":
            return NONE
        if name in _MEASURES:
            return compound("attribute", name, [self.of(field(node, "object"))])
        function = self._file.function_around(node)
        bindings = self._file.scopes.reaching(node)
        if bindings and all(function is None or encloses(function, each.target) for each in bindings):
            # Unlike a name, it may have had a value before the function bound it.
            is_sure = len(bindings) == 1 and _dominates(bindings[0], node)
            return (
                self._variable(node, bindings)
                if is_sure
                else variable(spelling(node), _version(node, bindings))
            )
        owner, site = field(node, "object"), 0
        if function and text(owner) == "self":  # One of its methods may have replaced it.
            site = self._last_effect(node, _OWN_CALL)
        return compound("attribute", name, [self.of(owner)], site=site)

    def _subscript(self, node: Node) -> Term:
        indices = node.children_by_field_name("subscript")
        # The item of a list or a dict is another object once it has been assigned to.
        if len(indices) == 1 and indices[0].type != "slice" and not self._in_kernel:
            stored = self._last_effect(node, spelling(node))
            if stored and library_of(self._file, field(node, "value")) is None:
                return variable(spelling(node), stored)
        return self.element(node)

    def _last_effect(self, use: Node, effect: str) -> int:
        """Return the end of the last statement before the use that sets that item, or is `_OWN_CALL`."""
        scope = self._file.function_around(use) or self._file.root
        if scope.id not in self._effects:
            effects = self._effects[scope.id] = {}
            for statement in descendants(scope, "expression_statement", skip=_NO_STATEMENTS_INSIDE):
                inner = statement.named_child(0)
                if (
                    (target := field(inner, "left"))
                    and target.type == "subscript"
                    and inner
                    and inner.type == "assignment"
                ):
                    effects.setdefault(spelling(target), []).append(statement.end_byte)
                elif text(field(field(inner, "function"), "object")) == "self":
                    effects.setdefault(_OWN_CALL, []).append(statement.end_byte)
        ends = self._effects[scope.id].get(effect, [])
        index = bisect_right(ends, use.start_byte)
        return ends[index - 1] if index else 0

    def _call(self, call: Node) -> Term:
        callee, inside = unwrapped(field(call, "function") or call), field(call, "arguments")
        if inside is None or inside.type != "argument_list":
            return _opaque(call)
        if self._in_kernel and text(last_name(callee)) == "load":  # Its mask has no bearing on an address.
            return compound("function", "load", map(self.of, operands(inside)[:1]))
        parts, keywords = [], []
        for argument in operands(inside):
            if argument.type == "keyword_argument":
                keywords.append((text(field(argument, "name")), self.of(field(argument, "value"))))
            elif argument.type == "dictionary_splat":
                keywords.append(("**", _opaque(argument)))
            else:
                parts.append(self.of(argument))
        # A method of a subscript or of a call's result needs no looking up.
        is_chained = (owner := field(callee, "object")) is not None and owner.type in ("call", "subscript")
        dotted = "?" if is_chained else self._file.name_of(callee)
        module, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
        if dotted == "builtins.slice" and 1 <= len(parts) <= 3:
            return compound("slice", "", [NONE, *parts, NONE] if len(parts) == 1 else [*parts, NONE][:3])
        if _ARRAY_FUNCTION.fullmatch(dotted):
            kind = module
        elif callee.type == "attribute" and (
            module in ("?", "builtins") or "(" in dotted or self._is_object(callee)
        ):
            kind, name, receiver = "method", text(last_name(callee)), field(callee, "object")
            parts.insert(0, self.of(receiver))
            if name == "flatten" and not self._may_be_tensor(receiver):
                name = "flattened copy"
        else:
            kind, name = "function", name if module != "?" else text(last_name(callee))
        return compound(kind, name, parts, keywords, site=call.start_byte)

    def _is_object(self, callee: Node) -> bool:
        """As opposed to a module. What is imported is taken as one, unless a local variable holds it."""
        while owner := field(callee, "object"):
            callee = owner
        return not any(binding.kind == "import" for binding in self._file.bindings(callee))

    def _may_be_tensor(self, node: Node | None) -> bool:
        return library_of(self._file, node) in ("torch", None if self._mentions_only_torch else "torch")

    @cached_property
    def _mentions_only_torch(self) -> bool:
        return self._file.text.uses(b"torch") and not self._file.text.uses(b"numpy", b"cupy")

    # Variables

    def _variable(self, use: Node, bindings: list[Binding]) -> Term:
        name = spelling(use)
        if len(bindings) == 1 and _dominates(bindings[0], use):
            value = self._value(bindings[0])
            # A global may be bound anew by the time that a function runs, so views are followed only locally.
            return variable(name, -1) if self._is_global_view(value, bindings[0], use) else value
        site = _version(use, bindings)
        steps = bindings[1:]
        if steps and all(step.kind == "augmented" for step in steps) and _dominates(bindings[0], use):
            return compound("carried", name, [self._value(bindings[0])], site=site)
        owners = {owner for binding in bindings for owner in self._owners(self._value(binding))}
        changes = any(binding.kind == "augmented" or binding.start > use.start_byte for binding in bindings)
        return variable(name, site, *[terms.CHANGING] * changes, owners=owners)

    def _is_global_view(self, value: Term, binding: Binding, use: Node) -> bool:
        around = self._file.function_around
        is_view = value.kind in ("variable", "attribute") or viewed(value) is not None
        return (
            is_view
            and not is_integer(value)
            and binding.kind == "assignment"
            and around(binding.target) is None
            and around(use) is not None
        )

    def _value(self, binding: Binding) -> Term:
        key, name = binding.target.id, text(binding.target)
        if key not in self._bound:
            self._bound[key] = unknown = variable(name, binding.target.start_byte, terms.CHANGING)
            value = self._evaluate(binding)
            is_small = value.size <= terms.MAX_SIZE
            self._bound[key] = value if is_small else unknown._replace(owners=frozenset(self._owners(value)))
        return self._bound[key]

    def _evaluate(self, binding: Binding) -> Term:
        target, statement = binding.target, binding.statement
        name, site = text(target), target.start_byte
        if binding.kind == "parameter":
            is_count = _INTEGER_ANNOTATION.fullmatch(text(binding.annotation)) or (
                binding.value is not None and binding.value.type == "integer"
            )
            if is_count:
                return variable(name, site, terms.PARAMETER, terms.INTEGER, terms.SCALAR)
            if _SCALAR_ANNOTATION.fullmatch(text(binding.annotation)) or isinstance(
                literal(binding.value), float | int | str
            ):
                return variable(name, site, terms.PARAMETER, terms.SCALAR)
            return variable(name, site, terms.PARAMETER, owners=[name])
        if binding.kind == "augmented":
            operator = text(field(statement, "operator")).removesuffix("=")
            return compound("updated", operator, [self.of(target), self.of(binding.value)])
        if binding.kind == "assignment" and binding.value:
            value = self.of(binding.value)
            is_placeholder = value.kind == "none" and self._file.function_around(target) is None
            return variable(name, site) if is_placeholder else value
        if binding.kind == "assignment" and (names := target.parent) and names == field(statement, "left"):
            siblings = operands(names)
            if all(sibling.type == "identifier" for sibling in siblings):
                whole = self.of(field(statement, "right"))
                return compound("index", "", [whole, number(siblings.index(target))])
        if statement.parent and statement.parent.type == "for_statement":
            return self._loop_variable(target, statement.parent)
        return variable(name, site, *[terms.CONSTANT] * (binding.kind == "import"))

    def _loop_variable(self, target: Node, loop: Node) -> Term:
        over, site = self.of(field(loop, "right")), target.start_byte
        if over.kind == "function" and over.name in _RANGES and target == field(loop, "left"):
            first = over.parts[0] if len(over.parts) > 1 else number(0)
            counter = compound("carried", text(target) if over.parts[2:] else "++", [first], site=site)
            return counter._replace(traits=frozenset({terms.INTEGER}))
        is_counter = over.name == "enumerate" and target.prev_named_sibling is None
        return variable(text(target), site, terms.CHANGING, *[terms.INTEGER] * is_counter)


def _opaque(node: Node) -> Term:
    return variable(node.type, node.start_byte)


def _version(use: Node, bindings: list[Binding]) -> int:
    """The same for two uses with no binding between them."""
    return max((binding.start for binding in bindings if binding.start <= use.start_byte), default=-1)


def _dominates(binding: Binding, use: Node) -> bool:
    """Whether the binding has surely run, in this turn of any loop."""
    if binding.kind == "parameter" or binding.statement.type == "block":
        return True
    for up in ancestors(binding.statement):
        if up.type == "module":
            return True
        if up.type == "block" and (encloses(up, use) or not up.parent or up.parent.type != "with_statement"):
            return encloses(up, use) and binding.start <= use.start_byte
    return False
