"""Turns C++ expressions into terms, following local variables to their values."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import cached_property

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.overlap import terms
from rawguard.lint.overlap.chains import chain, is_integer
from rawguard.lint.overlap.cpp.constants import Constants, integer_literal
from rawguard.lint.overlap.pointers import owners_of, pointer_of
from rawguard.lint.overlap.terms import NONE, Term, compound, number, operation, variable
from rawguard.lint.overlap.view_names import TORCH_VIEWS
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.mutations import Mutation, call_statement_ends, mutations_in
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.cpp.syntax import Variable
from rawguard.lint.syntax.trees import ancestors, encloses, operands, span_of

TENSOR_TYPE = re.compile(r"\bTensor(?:Base)?\b(?!::)")
_INTEGER_TYPE = re.compile(
    r"(?:(?:unsigned|signed|long|short|u?int\d*(?:_t)?|s?size_t|ptrdiff_t|index_t) ?)+&?"
)
_NOISE = re.compile(r"\b(?:const|volatile|struct|typename|_*restrict_*)\b|\w*::")
_TORCH = re.compile(r"(?:::)?(?:at|torch)::")
_WORDS = {
    **dict.fromkeys(("None", "nullopt", "nullptr", "NULL"), NONE),
    "Ellipsis": Term("ellipsis"),
}
_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
_NAMES = ("identifier", "field_expression", "subscript_expression", "pointer_expression")
_MAX_DEPTH = 80
_MAX_MUTATIONS = 16


def plain_type(written: str) -> str:
    """`const at::Half * __restrict__` is `Half*`."""
    return re.sub(r" ?\* ?", "*", " ".join(_NOISE.sub("", written).split()))


def is_tensor(term: Term) -> bool:
    return any(
        terms.TENSOR in each.traits
        or each.kind == "torch"
        or (each.kind == "method" and each.name in TORCH_VIEWS)
        for each in chain(term)
    )


class Terms:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._mutations: dict[Function, dict[str, list[Mutation]]] = {}
        self._calls: dict[Function, list[int]] = {}
        self._values: dict[int, Term] = {}
        self._depth = 0

    def at(self, span: Span) -> Term:
        node = self._file.node_at(span)
        return self.of(node) if node and span_of(node) == span else variable("?", span.start)

    def of(self, node: Node | None) -> Term:
        if node is None:
            return NONE
        if self._depth > _MAX_DEPTH or node.has_error:
            return _opaque(node)
        self._depth += 1
        try:
            return self._lower(node)
        finally:
            self._depth -= 1

    def _lower(self, node: Node) -> Term:
        kind, field, text = node.type, node.child_by_field_name, self._text
        if kind == "parenthesized_expression" and len(inner := operands(node)) == 1:
            return self.of(inner[0])
        if kind in ("identifier", "qualified_identifier", "null"):
            return _WORDS.get(text(node).rpartition("::")[2]) or self._name(node)
        if kind == "this":
            return variable(kind, 0)
        if kind == "number_literal":
            value = integer_literal(text(node))
            return Term("real", text(node)) if value is None else number(value)
        if kind == "string_literal" and self._file.source.data[slice(*node.byte_range)] == b'"..."':
            return Term("ellipsis")
        if kind in ("binary_expression", "unary_expression"):
            return operation(text(field("operator")), *map(self.of, operands(node)))
        if kind == "call_expression":
            return self._call(node)
        if kind == "field_expression":
            member = compound("attribute", text(field("field")), [self.of(field("argument"))])
            return (
                member
                if member.parts[0].name.endswith(("Idx", "Dim"))
                else member._replace(site=self._version(node))
            )
        if kind == "subscript_expression":
            return compound(
                "index", "", map(self.of, [field("argument"), *operands(field("indices") or node)])
            )
        if kind == "pointer_expression":
            target = self.of(field("argument"))
            if text(field("operator")) == "*":
                return target if is_tensor(target) else compound("index", "", [target, number(0)])
            target = self._place(field("argument")) or target
            is_element = target.kind == "index" and len(target.parts) == 2
            return operation("+", *target.parts) if is_element else compound("address", "", [target])
        if kind == "cast_expression":
            return _cast(plain_type(text(field("type"))), self.of(field("value")))
        if kind == "sizeof_expression":
            return self._sizeof(node)
        if kind == "initializer_list":
            return compound("list", "", map(self.of, operands(node)))
        if kind == "conditional_expression":
            choices = map(self.of, (field("consequence"), field("alternative")))
            return compound("choice", "", choices, site=node.start_byte)
        return _opaque(node)

    def _text(self, node: Node | None) -> str:
        return self._file.text(node) if node else ""

    def _place(self, node: Node | None) -> Term | None:
        """Return where a variable lies, which no assignment to it changes."""
        declared = node and node.type == "identifier" and self._file.variable(self._text(node), span_of(node))
        if not declared:
            return None
        is_reference = declared.type.endswith("&")
        return self._initial(declared) if is_reference else variable(declared.name, declared.span.start)

    def _sizeof(self, node: Node) -> Term:
        written = plain_type(self._text(node).removeprefix("sizeof").strip("() "))
        value = node.child_by_field_name("value")
        if value and (element := self.of(value)).kind == "index":
            pointer = pointer_of(element.parts[0])
            return compound("sizeof", pointer.pointee or f"*{pointer.owner.name}", ())
        if value and (whole := pointer_of(element).owner).kind == "array":
            return whole.parts[0]
        return compound("sizeof", written, ())

    def _call(self, call: Node) -> Term:
        callee, inside = call.child_by_field_name("function") or call, call.child_by_field_name("arguments")
        parts = [self.of(argument) for argument in operands(inside)] if inside else []
        is_method = callee.type == "field_expression"
        written = self._text(callee.child_by_field_name("field") if is_method else callee)
        head, _, template = written.removeprefix("template ").partition("<")
        name, template = head.rpartition("::")[2].strip(), plain_type(template.removesuffix(">"))
        if is_method:
            parts.insert(0, self.of(callee.child_by_field_name("argument")))
            if name == "index" and len(parts) == 2 and parts[1].kind == "list":
                return compound("index", "", [parts[0], *parts[1].parts])
            term = compound("method", name, parts, site=call.start_byte)
            return _cast(f"{template or 'void'}*", term) if name.endswith("data_ptr") else term
        if name.endswith("_cast") and len(parts) == 1:
            return _cast(template, parts[0])
        if name == "Slice" and len(parts) <= 3:
            return compound("slice", "", [*parts, NONE, NONE, NONE][:3])
        return compound("torch" if _TORCH.match(written) else "function", name, parts, site=call.start_byte)

    # Variables

    @cached_property
    def _constants(self) -> Constants:
        return Constants(self._file)

    def _changes(self, use: Node) -> list[Mutation]:
        function = self._file.function_at(use.start_byte)
        if function is None:
            return []
        if function not in self._mutations:
            self._mutations[function] = mutations_in(self._file, function)
        return self._mutations[function].get(self._text(use), [])

    def _version(self, use: Node) -> int:
        """Of a member or a global: the same for two uses unless something between may change it."""
        function = self._file.function_at(use.start_byte)
        if function and function not in self._calls:
            self._calls[function] = call_statement_ends(self._file, function)
        changes, calls = self._changes(use), self._calls[function] if function else []
        last_change = bisect_left(changes, use.start_byte, key=lambda change: change.span.start)
        last_call = bisect_left(calls, use.start_byte)
        return max(
            changes[last_change - 1].span.start if last_change else 0,
            calls[last_call - 1] if last_call else 0,
        )

    def _name(self, use: Node) -> Term:
        name = self._text(use)
        declared = self._file.variable(name, span_of(use))
        if declared is None:
            if constant := self._constants.term(name, use.start_byte):
                return constant
            kind, unknown = self._constants.pointer_type(name), variable(name, self._version(use))
            return _cast(plain_type(kind), unknown) if kind else unknown
        changes = self._changes(use)
        first, now, last = (
            bisect_right(changes, offset, key=lambda change: change.span.start)
            for offset in (declared.span.start, use.start_byte - 1, _end_of_turn(use, declared.span))
        )
        site = changes[now - 1].span.start if now > first else declared.span.start
        if last - first > _MAX_MUTATIONS:
            return self._unknown(declared, site, terms.CHANGING)
        value = self._initial(declared)
        for position, change in enumerate(changes[first:last], first):
            value = self._changed(value, declared, change, use, site, is_earlier=position < now)
        return value

    def _changed(
        self, value: Term, declared: Variable, change: Mutation, use: Node, site: int, *, is_earlier: bool
    ) -> Term:
        target = self._file.node_at(change.span)
        assignment = target and target.parent
        right = (
            assignment
            and assignment.type == "assignment_expression"
            and assignment.child_by_field_name("right")
        )
        if assignment and encloses(assignment, use) and assignment.type == "assignment_expression":
            if not any(up.type in _LOOPS and not _declares(up, declared.span) for up in ancestors(use)):
                return value
            is_earlier = False
        if right and assignment and is_earlier and _dominates(assignment, use):
            operand = self._remembered(right, declared)
            if change.operator == "=":
                return self._typed(declared, operand, right)
            return _bounded(compound("updated", change.operator[:-1], [value, operand]), declared, site)
        if change.operator in ("=", "&"):
            others = owners_of(self._remembered(right, declared)) if right and is_earlier else frozenset()
            return self._unknown(declared, site, terms.CHANGING, owners=owners_of(value) | others)
        if value.kind == "carried":
            return value._replace(name=declared.name)
        return compound("carried", "++" if change.operator == "++" else declared.name, [value], site=site)

    def _initial(self, declared: Variable) -> Term:
        if declared.is_parameter:
            return self._unknown(
                declared, declared.span.start, terms.PARAMETER, owners=frozenset([declared.name])
            )
        name = self._file.node_at(declared.span)
        if name and name.parent and name.parent.type == "array_declarator":
            return self._array(declared, name.parent)
        value = declared.value
        if value and value.type in ("argument_list", "initializer_list") and len(operands(value)) == 1:
            is_converted = declared.type.endswith("*") or _INTEGER_TYPE.fullmatch(plain_type(declared.type))
            value = operands(value)[0] if is_converted else None
        if value is None or value.type in ("initializer_list", "string_literal"):
            return self._unknown(declared, declared.span.start)
        return self._typed(declared, self._remembered(value, declared), value)

    def _array(self, declared: Variable, declarator: Node) -> Term:
        kind, length = plain_type(declared.type), declarator.child_by_field_name("size")
        count = self.of(length) if length else variable(declared.name, declared.span.start, terms.CONSTANT)
        size = operation("*", count, compound("sizeof", kind[:-1], ()))
        return _cast(kind, compound("array", declared.name, [size], site=declared.span.start))

    def _remembered(self, node: Node, declared: Variable) -> Term:
        if node.id not in self._values:
            self._values[node.id] = variable(declared.name, node.start_byte)
            self._values[node.id] = _bounded(self.of(node), declared, node.start_byte)
        return self._values[node.id]

    def _typed(self, declared: Variable, value: Term, node: Node) -> Term:
        kind = plain_type(declared.type)
        if value.kind == "none":
            return self._unknown(declared, node.start_byte)
        if kind.endswith("*") or _INTEGER_TYPE.fullmatch(kind):
            return value if kind == "auto*" else _cast(kind, value)
        # A container is copied along with its elements. A tensor, a pointer and a reference are not.
        is_shared = kind.endswith("&") or TENSOR_TYPE.search(kind) or is_tensor(value) or is_integer(value)
        if is_shared or value.kind == "cast" or (kind == "auto" and node.type not in _NAMES):
            is_new_tensor = TENSOR_TYPE.search(kind) and not is_tensor(value)
            return value._replace(traits=value.traits | {terms.TENSOR}) if is_new_tensor else value
        return value if node.type == "binary_expression" else self._unknown(declared, node.start_byte)

    def _unknown(
        self, declared: Variable, site: int, *traits: str, owners: frozenset[str] = frozenset()
    ) -> Term:
        kind = plain_type(declared.type)
        traits += (terms.TENSOR,) * bool(TENSOR_TYPE.search(kind))
        traits += (terms.INTEGER,) * bool(_INTEGER_TYPE.fullmatch(kind))
        term = variable(declared.name, site, *traits, owners=owners)
        return _cast(kind, term) if kind.endswith("*") and kind != "auto*" else term


def _opaque(node: Node) -> Term:
    return variable(node.type, node.start_byte)


def _bounded(term: Term, declared: Variable, site: int) -> Term:
    return term if term.size <= terms.MAX_SIZE else variable(declared.name, site, owners=owners_of(term))


def _cast(kind: str, value: Term) -> Term:
    if _INTEGER_TYPE.fullmatch(kind):
        return value if is_integer(value) else compound("cast", "int", [value])
    return value if (value.kind, value.name) == ("cast", kind) else compound("cast", kind, [value])


def _declares(loop: Node, declaration: Span) -> bool:
    """Whether each turn of the loop makes the variable anew."""
    body = loop.child_by_field_name("body")
    return body is not None and span_of(body).holds(declaration.start)


def _end_of_turn(use: Node, declaration: Span) -> int:
    """Changes up to here may come before the use, by way of a loop."""
    loops = [up for up in ancestors(use) if up.type in _LOOPS and not _declares(up, declaration)]
    return loops[-1].end_byte if loops else use.start_byte - 1


def _dominates(assignment: Node, use: Node) -> bool:
    """Whether the assignment has run exactly once, as far as the use can tell."""
    statement = assignment.parent
    block = statement.parent if statement and statement.type == "expression_statement" else None
    if block is None or block.type != "compound_statement" or not encloses(block, use):
        return False
    is_stepped = assignment.children[1].type != "="
    return not (is_stepped and block.parent is not None and block.parent.type in _LOOPS)
