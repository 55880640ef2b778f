"""Turns C++ expressions into terms, and their calls into events."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import ClassVar

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.model import (
    MEMBER,
    NONE,
    TENSOR,
    Event,
    Function,
    Term,
    Variable,
    number,
    operation,
    unknown,
)
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.tree import Tree
from rawguard.lint.syntax.words import as_text
from rawguard.lint.values.cpp_types import is_cast_type, spelled
from rawguard.lint.values.reading import Reading

_NOTHING = ("None", "nullopt", "nullptr", "NULL")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LOGIC = {"&&": "and", "||": "or", "!": "not", "and": "and", "or": "or", "not": "not"}
_CHANGE_THEIR_ARGUMENTS = ("swap", "tie", "exchange")
_NUMBER_NOISE = re.compile(r"(?<=[\da-fA-F])[uUlLzZ]+$|'")
_MEMBER = frozenset({MEMBER})


class Expressions(Reading):
    """Reads expressions. Its subclass reads the statements in them, such as a lambda's."""

    keeps_new_variables = False
    tree: Tree

    def __init__(self, function: Function, file: CppFile) -> None:
        super().__init__(function)
        self.file = file
        self.scopes: list[dict[str, Variable]] = [{}]
        self.last_call = 0  # After a call that is a statement, any member or global may have another value.
        self._members: dict[tuple[Variable | None, str], Variable] = {}

    def outer(self, name: str, start: int) -> tuple[Term, Variable]:
        raise NotImplementedError

    def is_statement(self, node: Node) -> bool:
        raise NotImplementedError

    def nested(self, node: Node) -> Term:
        raise NotImplementedError

    def value(self, node: Node | None) -> Term:
        if node is None:
            return NONE
        return self._READERS.get(node.type, Expressions._other)(self, node)

    def span(self, node: Node) -> Span:
        return self.tree.span(node)

    def local(self, name: str) -> Variable | None:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return None

    def cast(self, kind: str, value: Term, span: Span) -> Term:
        term = self.copy(value, *span, value.variable)
        term.type, term.at = kind, value.at
        return term

    # Names

    def _identifier(self, node: Node) -> Term:
        name, (start, end) = as_text(node.text or b""), self.span(node)
        variable = self.local(name)
        if variable and variable in self.values:
            return self.copy(self.values[variable], start, end, variable)
        if name in _NOTHING:
            return Term("none", "", (), start, end)
        value, variable = self.outer(name, start)
        term = self.copy(value, start, end, variable)
        if term.kind == "variable" and not term.site and not term.traits:
            self._with_stores(term, None)
        return term

    def _qualified(self, node: Node) -> Term:
        """Read `a::b<T>::c<U>` as the global `a::b::c`, whose type is its template arguments."""
        span, names, arguments = self.span(node), [], ""
        while True:
            if node.type in ("qualified_identifier", "dependent_name"):
                if scope := node.child_by_field_name("scope"):
                    names.append(spelled(scope.child_by_field_name("name") or scope))
            elif node.type in ("template_function", "template_type", "template_method"):
                arguments = spelled(node.child_by_field_name("arguments"))[1:-1]
            else:
                break
            node = node.child_by_field_name("name") or node.named_children[-1]
        name = spelled(node)
        if name in _NOTHING or name == "Ellipsis":
            return Term("none" if name in _NOTHING else "ellipsis", "", (), *span)
        term = Term("variable", name, (), *span)
        term.path = self.file.unaliased("::".join([*names, name]), span.start)
        term.at, term.type = self.tree.start(node), arguments
        if name.startswith("k") or name.isupper():
            term.traits = self.outer(name, span.start)[0].traits
        return term

    def _this(self, node: Node) -> Term:
        return Term("variable", "this", (), *self.span(node))

    def _field(self, node: Node) -> Term:
        owner, field = self.value(node.children[0]), node.children[-1]
        named = self._qualified(field) if field.named_child_count else None
        term = Term("attribute", named.name if named else spelled(field), (owner,), *self.span(node))
        term.at, term.type = (named.at, named.type) if named else (self.tree.start(field), "")
        if node.children[1].type == "->":
            term.number = 0 if owner.name == "this" or TENSOR in owner.traits else 1
        if owner.variable:
            owner.variable.members.add(term.name)
        if owner.name.endswith(("Idx", "Dim")):  # These are CUDA's, and nothing changes them.
            return term
        return self._with_stores(term, owner)

    def _with_stores(self, term: Term, owner: Term | None) -> Term:
        """Tell two reads of a member or a global apart if anything between may have changed it."""
        term.site = self.last_call
        member = self._members.get(_place(owner, term.name)) if self._members else None
        if member and (value := self.values.get(member)):
            term.site, term.options = max(value.end, self.last_call), [value]
        return term

    # Stores

    def store(self, target: Term, value: Term) -> None:
        """Note that a variable, a member or a global now has this value."""
        variable = target.variable
        if variable and variable in self.values:
            self.assign(variable, self.typed(variable, value))
        elif variable or target.kind == "attribute":
            owner = None if variable else target.parts[0]
            key = _place(owner, target.last_name)
            if key not in self._members:
                self._members[key] = Variable(key[1], target.span, traits=_MEMBER)
                self.values[self._members[key]] = unknown(key[1], 0)
            self.assign(self._members[key], value)
            holders = (each.variable for each in owner.written() if each.variable) if owner else ()
            if holder := next(iter(holders), variable):
                holder.fields.append((target.last_name, value))

    def typed(self, variable: Variable, value: Term) -> Term:
        raise NotImplementedError

    def _assignment(self, node: Node) -> Term:
        mark, (left, operator, *_, right) = self.mark(), node.children
        value, target, span = self.value(right), self.value(left), self.span(node)
        event = self.emit("store", target, target.start, target.end, mark)
        event.name, event.value = operator.type, value
        if operator.type != "=":
            value = Term("updated", operator.type[:-1], (target, value), *span)
        self.store(target, value)
        return self.copy(value, *span, target.variable or Variable("", span))

    def _update(self, node: Node) -> Term:
        mark, target = self.mark(), self.value(node.child_by_field_name("argument"))
        operator = spelled(node.child_by_field_name("operator"))
        event = self.emit("store", target, target.start, target.end, mark)
        event.name, event.value = f"{operator[0]}=", number(1)
        stepped = Term("updated", operator[0], (target, event.value), *self.span(node))
        stepped.number = operator == "++"
        self.store(target, stepped)
        return unknown("stepped", stepped.start)

    def _fill(self, call: Term) -> None:
        """A call may store to what it is given the address of."""
        for argument in call.parts:
            is_address = argument.kind == "address" and not argument.is_named
            if is_address or call.name in _CHANGE_THEIR_ARGUMENTS:
                target = argument.parts[0] if is_address else argument
                self.store(
                    target, Term("filled", target.last_name, (call,), call.start, call.end, target.start)
                )

    # Calls

    def _call(self, node: Node) -> Term:
        mark, span, (head, *_, inside) = self.mark(), self.span(node), node.children
        configuration = None
        if head.type == "call_expression" and self.tree.is_configuration(head.children[-1]):
            configuration = [self.value(each) for each in head.children[-1].named_children]
            head = head.children[0]
        callee = self._callee(head)
        arguments = [self.value(each) for each in inside.named_children]
        name, is_plain = callee.last_name, callee.kind == "variable" and len(arguments) == 1
        if is_plain and name.endswith("_cast") and callee.type:
            return self.cast(callee.type, arguments[0], span)
        if is_plain and callee.path in ("std::move", "std::forward"):
            return self.cast(arguments[0].type, arguments[0], span)
        if callee.kind == "variable" and len(arguments) < 2 and configuration is None and is_cast_type(name):
            return self.cast(name, arguments[0] if arguments else number(0), span)
        event = self.call(callee, arguments, span, mark)
        event.configuration = configuration
        term = event.term
        if name == "index" and term.kind == "method" and len(arguments) == 1 and arguments[0].kind == "list":
            return Term("index", "", (term.parts[0], *arguments[0].parts), *span)
        if name == "Slice" and len(arguments) <= 3:
            return Term("slice", "", (*arguments, NONE, NONE, NONE)[:3], *span)
        if name.endswith("data_ptr"):
            term.type = f"{callee.type or 'void'}*"
        return term

    def _callee(self, node: Node) -> Term:
        if node.type in ("identifier", "primitive_type", "type_identifier") and not self.local(spelled(node)):
            return self._qualified(node)
        return self.value(node)

    def call(self, callee: Term, arguments: list[Term], span: Span, mark: int) -> Event:
        if callee.kind == "attribute" and not callee.variable:
            kind, arguments = "method", [callee.parts[0], *arguments]
        else:
            kind = "torch" if callee.path.startswith(("at::", "torch::")) else "function"
        term = Term(kind, callee.last_name, tuple(arguments), *span, span.start)
        term.event = event = self.emit("call", term, *callee.name_span, mark)
        event.callee, event.name = callee, term.name
        self._fill(term)
        return event

    def _construction(self, node: Node) -> Term:
        """Read `T{a}` and `new T(a)` as `T(a)`."""
        mark, span, kind = self.mark(), self.span(node), node.child_by_field_name("type")
        inside = node.child_by_field_name("value") or node.child_by_field_name("arguments")
        if kind is None:
            return self._other(node)
        if kind.type == "type_descriptor":  # `(T){a}`
            return self.cast(spelled(kind), self.value(inside), span)
        arguments = [self.value(each) for each in inside.named_children] if inside else []
        callee = self._qualified(kind)
        if len(arguments) < 2 and is_cast_type(callee.name) and node.type != "new_expression":
            return self.cast(callee.name, arguments[0] if arguments else number(0), span)
        return self.call(callee, arguments, span, mark).term

    # Operators

    def _inner(self, node: Node) -> Term:
        return self.value(node.named_children[0]) if node.named_child_count == 1 else self._other(node)

    def _operation(self, node: Node) -> Term:
        operator, (start, end) = spelled(node.child_by_field_name("operator")), self.span(node)
        parts = [self.value(each) for each in node.named_children]
        if operator in _COMPARISONS:
            return Term("comparison", operator, tuple(parts), start, end)
        if operator in _LOGIC:
            return Term("logic", _LOGIC[operator], tuple(parts), start, end)
        return operation(operator, *parts, start=start, end=end)

    def _pointer(self, node: Node) -> Term:
        target, span = self.value(node.children[-1]), self.span(node)
        if node.children[0].type == "*":
            return (
                self.cast("", target, span)
                if TENSOR in target.traits
                else Term("index", "", (target, number(0)), *span)
            )
        named = target.variable
        is_element = named is None or (
            named.type.endswith("&") and len(named.values) == 1 and not named.is_parameter
        )
        if target.kind == "index" and len(target.parts) == 2 and is_element:
            address = Term("operation", "+", target.parts, *span)
            address.at = -1  # It is written as the address of an element, and reads none.
            return address
        return Term("address", "", (target,), *span)

    def _subscript(self, node: Node) -> Term:
        parts = [self.value(each) for each in (node.children[0], *node.children[-1].named_children)]
        return Term("index", "", tuple(parts), *self.span(node))

    def _cast(self, node: Node) -> Term:
        return self.cast(
            spelled(node.child_by_field_name("type")), self.value(node.children[-1]), self.span(node)
        )

    def _sizeof(self, node: Node) -> Term:
        measured, count = node.child_by_field_name("value"), len(self.function.events)
        value = self.value(measured)
        del self.function.events[count:]  # It is not evaluated.
        written = spelled(node).removeprefix("sizeof").strip("() ")
        is_value = measured and (value.kind != "variable" or (value.variable in self.values))
        term = Term("sizeof", written, (), *self.span(node))
        term.keywords = (("of", value),) if is_value else ()
        return term

    def _conditional(self, node: Node) -> Term:
        test, sides = self.test(node.child_by_field_name("condition")), []
        for field in ("consequence", "alternative"):
            side = node.child_by_field_name(field) or node.children[0]
            block = self.open("side", *self.span(side), test)
            block.is_negated = field == "alternative"
            sides.append(self.value(side) if side != node.children[0] else test)
            self.close(block)
        term = Term("choice", "", tuple(sides), *self.span(node), self.tree.start(node))
        term.options = sides
        return term

    def _list(self, node: Node) -> Term:
        items, keywords = [], []
        for child in node.named_children:
            items.append(self.value(child.children[-1] if child.type == "initializer_pair" else child))
            if child.type == "initializer_pair":
                keywords.append((spelled(child.children[0]).lstrip("."), items[-1]))
        term = Term("list", "", tuple(items), *self.span(node))
        term.keywords = tuple(keywords)
        return term

    def _pack(self, node: Node) -> Term:
        return Term("splat", "", (self.value(node.children[0]),), *self.span(node))

    def _other(self, node: Node) -> Term:
        span = self.span(node)
        if self.is_statement(node) and not node.is_error:
            return self.nested(node)
        return Term(
            "other", node.type, tuple([self.value(each) for each in node.named_children]), *span, span.start
        )

    # Literals

    def _number(self, node: Node) -> Term:
        written = spelled(node)
        digits = _NUMBER_NOISE.sub("", written)
        try:
            return number(int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0), *self.span(node))
        except ValueError:
            return Term("real", written, (), *self.span(node))

    def _word(self, node: Node) -> Term:
        kind, name = ("none", "") if node.type == "null" else ("real", node.type.title())
        return Term(kind, name, (), *self.span(node))

    def _string(self, node: Node) -> Term:
        span = self.span(node)
        written = as_text(self.file.source.data[span.start : span.end])
        content = written.partition('"')[2].partition('"')[0]
        return Term("ellipsis" if content == "..." else "text", content, (), *span)

    _READERS: ClassVar[dict[str, Callable[[Expressions, Node], Term]]] = {
        "identifier": _identifier,
        "this": _this,
        "field_expression": _field,
        "assignment_expression": _assignment,
        "update_expression": _update,
        "call_expression": _call,
        "parenthesized_expression": _inner,
        "pointer_expression": _pointer,
        "subscript_expression": _subscript,
        "cast_expression": _cast,
        "sizeof_expression": _sizeof,
        "conditional_expression": _conditional,
        "initializer_list": _list,
        "parameter_pack_expansion": _pack,
        "number_literal": _number,
        "lambda_expression": lambda self, node: self.nested(node),
        **dict.fromkeys(("qualified_identifier", "template_function"), _qualified),
        **dict.fromkeys(("compound_literal_expression", "new_expression"), _construction),
        **dict.fromkeys(("binary_expression", "unary_expression"), _operation),
        **dict.fromkeys(("true", "false", "null"), _word),
        **dict.fromkeys(("string_literal", "concatenated_string", "user_defined_literal"), _string),
    }


def _place(owner: Term | None, name: str) -> tuple[Variable | None, str]:
    """Return what tells a member from all others: the variable that it is reached from, and the way there."""
    while owner and not owner.variable and owner.kind == "attribute":
        owner, name = owner.parts[0], f"{owner.name}.{name}"
    return (owner.variable if owner else None), name
