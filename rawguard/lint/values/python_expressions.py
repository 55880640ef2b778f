"""Turns Python expressions into terms, and their calls into events."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.model import (
    CHANGING,
    CONSTANT,
    IMPORTED,
    LIBRARIES,
    MEMBER,
    NESTED,
    NONE,
    UNPACKED,
    Function,
    Term,
    Variable,
    number,
    operation,
    unknown,
)
from rawguard.lint.syntax.python.tree import operands, text
from rawguard.lint.syntax.words import as_text
from rawguard.lint.values.names import imported_name
from rawguard.lint.values.reading import Reading

SEQUENCES = ("tuple", "list", "expression_list", "pattern_list", "tuple_pattern", "list_pattern")
OF_MODULE = frozenset({IMPORTED, CONSTANT})
_COMPREHENSIONS = (
    "list_comprehension",
    "set_comprehension",
    "dictionary_comprehension",
    "generator_expression",
)
_ARRAY_FUNCTION = re.compile(
    r"\w+\.(?:(?:linalg|fft|special|random|lib\.stride_tricks|utils\.dlpack)\.)?(?!load)\w+"
)
_IMPORTERS = ("importlib.import_module", "pytest.importorskip")
_MEASURES = ("shape", "dtype", "device")
_LONGEST_PATH = 400
_MEMBER, _UNPACKED = frozenset({MEMBER}), frozenset({UNPACKED})


class Expressions(Reading):
    """Reads expressions. Its subclass says what a name means if the function does not bind it."""

    def __init__(self, function: Function, data: bytes) -> None:
        super().__init__(function)
        self.data = data
        self.variables: dict[str, Variable] = {}  # A member that is stored to has an entry too, as `self.x`.
        self.later: list[tuple[Node, str]] = []  # the functions inside this one, with their names
        self.last_own_call = 0  # After a method of `self` has run, any member may be another object.
        self._stored_members: set[str] = set()
        self._stored_items: dict[object, int] = {}

    def outer(self, name: str) -> tuple[Term, Variable]:
        raise NotImplementedError

    def member_options(self, owner: Term, name: str) -> Callable[[], list[Term]] | None:
        raise NotImplementedError

    def value(self, node: Node | None) -> Term:
        if node is None:
            return NONE
        return self._READERS.get(node.type, Expressions._other)(self, node)

    def declare(self, name: str, span: Span) -> Variable:
        if name not in self.variables:
            self.variables[name] = Variable(name, span)
        return self.variables[name]

    def bind(self, target: Node, value: Term, mark: int, operator: str = "=") -> None:
        """Assign a value to a name, a member, an item or several of those."""
        kind, (start, end) = target.type, target.byte_range
        if kind in SEQUENCES or kind in ("parenthesized_expression", "as_pattern_target"):
            self._unpack(target, value, mark)
            return
        if kind == "identifier":
            variable = self.declare(text(target), Span(start, end))
            self.assign(variable, value)
            written = value.written_at(start, end, variable)
        elif kind in ("list_splat_pattern", "list_splat"):
            self.bind(operands(target)[0], unknown("rest", start), mark)
            return
        else:
            written = self._element(target) if kind == "subscript" else self.value(target)
            if kind == "subscript" and operator == "=":
                self._stored_items[_item_key(written)] = self.statement.end
            elif kind == "attribute" and (spelling := _spelling(written)):
                member = self.declare(spelling, Span(start, end))
                member.traits = _MEMBER
                self._stored_members.add(written.last_name)
                self.assign(member, value)
        event = self.emit("store", written, start, end, mark)
        event.name, event.value = operator, value

    def _unpack(self, target: Node, value: Term, mark: int) -> None:
        targets = operands(target)
        has_comma = any(child.type == "," for child in target.children)
        if len(targets) == 1 and not has_comma and "list" not in target.type:
            self.bind(targets[0], value, mark)
            return
        is_counted = not any("splat" in each.type for each in targets)
        is_paired = (
            is_counted and value.kind == "list" and not value.is_named and len(value.parts) == len(targets)
        )
        for position, each in enumerate(targets):
            if is_paired and all(part.kind != "splat" for part in value.parts):
                self.bind(each, value.parts[position], mark)
            else:
                place = number(position) if is_counted else unknown("position", each.start_byte)
                self.bind(each, Term("index", "", (value, place), value.start, value.end, 0, _UNPACKED), mark)

    # Names

    def _identifier(self, node: Node) -> Term:
        start, end = node.byte_range
        name = self.data[start:end].decode(errors="surrogateescape")
        variable = self.variables.get(name)
        value = self.values.get(variable) if variable else None
        if value is None:
            value, variable = self.outer(name)
        return self.copy(value, start, end, variable)

    def _attribute(self, node: Node) -> Term:
        (start, end), children = node.byte_range, node.children
        owner, at = self.value(children[0]), children[-1].start_byte
        name = self.data[at:end].decode(errors="surrogateescape")
        if name == "newaxis":
            return Term("none", "", (), start, end)
        term = Term("attribute", name, (owner,), start, end)
        term.at = at
        if owner.variable:
            owner.variable.members.add(name)
            if owner.variable.name == "self":
                term.options = self.member_options(owner, name)
                term.site = 0 if name in _MEASURES else self.last_own_call
        if name in self._stored_members and name not in _MEASURES:
            member = self.variables.get(_spelling(term))
            if member and (value := self.values.get(member)):
                term = self.copy(value, start, end, member)
                term.at = at
                return term
        if owner.path and term.options is None:
            term.path, term.traits = f"{owner.path}.{name}", owner.traits & OF_MODULE
        return term

    def _subscript(self, node: Node) -> Term:
        term = self._element(node)
        if self._stored_items:  # The item of a list or a dict is another object once it has been assigned to.
            term.site = self._stored_items.get(_item_key(term), 0)
        return term

    def _element(self, node: Node) -> Term:
        whole, *indices = [self.value(each) for each in node.named_children if not each.is_extra]
        is_packed = len(indices) == 1 and indices[0].kind == "list" and indices[0].name == "tuple"
        if is_packed:
            # What a name holds stays where it is written.
            packed = indices[0]
            indices = [
                self.copy(each, *packed.span, packed.variable) if packed.variable else each
                for each in packed.parts
            ]
        term = Term("index", "", (whole, *indices), *node.byte_range)
        term.number = len(indices) == 1 and (is_packed or node.children[-2].type == ",")
        return term

    def _slice(self, node: Node) -> Term:
        ends, position = [NONE, NONE, NONE], 0
        for child in node.children:
            if child.type == ":":
                position += 1
            elif not child.is_extra and position < 3:
                ends[position] = self.value(child)
        return Term("slice", "", tuple(ends), *node.byte_range)

    # Calls

    def _call(self, node: Node) -> Term:
        mark, (start, end), children = self.mark(), node.byte_range, node.children
        callee, inside = self.value(children[0]), children[-1]
        arguments, keywords = [], []
        for child in inside.named_children if inside.type == "argument_list" else [inside]:
            kind = child.type
            if kind == "keyword_argument":
                pair = child.children
                keywords.append((text(pair[0]), self.value(pair[-1])))
            elif kind == "dictionary_splat":
                keywords.append(("**", self._splat(child)))
            elif not child.is_extra:
                arguments.append(self.value(child))
        path = callee.path
        if IMPORTED in callee.traits:
            library, name = path.partition(".")[0], path.rpartition(".")[2]
            kind = library if library in LIBRARIES and _ARRAY_FUNCTION.fullmatch(path) else "function"
        elif callee.kind == "attribute" and not callee.variable:
            kind, name = "method", callee.name
            arguments.insert(0, callee.parts[0])
        else:
            kind, name = "function", callee.last_name
        term = Term(kind, name, tuple(arguments), start, end, start)
        if keywords:
            term.keywords = tuple(keywords)
            term.size += sum(value.size for _, value in keywords)
        if path and len(path) < _LONGEST_PATH:
            term.path = f"{path}()"
        term.event = event = self.emit("call", term, *callee.name_span, mark)
        event.callee, event.name = callee, callee.last_name
        if path == "builtins.slice" and 1 <= len(arguments) <= 3:
            ends = [NONE, *arguments, NONE] if len(arguments) == 1 else [*arguments, NONE][:3]
            return Term("slice", "", tuple(ends), start, end)
        if path in _IMPORTERS and arguments and arguments[0].kind == "text":
            term.path, term.traits = imported_name(arguments[0].name), OF_MODULE
        elif path == "builtins.super":
            term.path = self.outer("super()")[0].path
        return term

    def _lambda(self, node: Node) -> Term:
        start, end = node.byte_range
        term = Term("closure", "", (), start, end, start)
        term.path = f"{NESTED}{start} "
        self.later.append((node, term.path))
        self.emit("mention", term, start, start + len("lambda"), self.mark())
        return term

    # Operators and displays

    def _inner(self, node: Node) -> Term:
        inner = operands(node)
        return self.value(inner[0]) if len(inner) == 1 else self._other(node)

    def _operation(self, node: Node) -> Term:
        operator = node.child_by_field_name("operator")
        parts = [self.value(each) for each in node.named_children if not each.is_extra]
        return operation(operator.type if operator else "", *parts, start=node.start_byte, end=node.end_byte)

    def _comparison(self, node: Node) -> Term:
        operators = " ".join(each.type for each in node.children_by_field_name("operators"))
        parts = tuple([self.value(each) for each in operands(node)])
        return Term("comparison", operators, parts, *node.byte_range, node.start_byte)

    def _logic(self, node: Node) -> Term:
        first, *rest = operands(node)
        operator = node.child_by_field_name("operator")
        name, parts = operator.type if operator else "not", [self.value(first)]
        parts += (self._side(each, parts[0], -1, is_negated=name == "or") for each in rest)
        return Term("logic", name, tuple(parts), *node.byte_range, node.start_byte)

    def _conditional(self, node: Node) -> Term:
        parts = operands(node)
        if len(parts) != 3:
            return self._other(node)
        test = self.test(parts[1])
        sides = [
            self._side(parts[0], test, node.start_byte, is_negated=False),
            self._side(parts[2], test, node.start_byte, is_negated=True),
        ]
        term = Term("choice", "", tuple(sides), *node.byte_range, node.start_byte)
        term.options = sides
        return term

    def _side(self, node: Node, test: Term, choice: int, *, is_negated: bool) -> Term:
        block = self.open("side", *node.byte_range, test)
        block.choice, block.is_negated = choice, is_negated
        value = self.value(node)
        self.close(block)
        return value

    def _sequence(self, node: Node) -> Term:
        parts = tuple([self.value(each) for each in node.named_children if not each.is_extra])
        return Term("list", "list" if node.type == "list" else "tuple", parts, *node.byte_range)

    def _splat(self, node: Node) -> Term:
        return Term("splat", "", (self._inner(node),), *node.byte_range)

    def _walrus(self, node: Node) -> Term:
        mark, parts = self.mark(), operands(node)
        self.bind(parts[0], self.value(parts[-1]), mark)
        named = self.value(parts[0])
        named.end = node.end_byte
        return named

    def _yield(self, node: Node) -> Term:
        mark = self.mark()
        term = self._other(node)
        self.emit("yield", term, *node.byte_range, mark)
        return Term("other", "yield", (), *node.byte_range, node.start_byte)

    def _comprehension(self, node: Node) -> Term:
        element, *clauses = operands(node)
        parts: list[Term] = []
        outer_variables, self.variables = self.variables, dict(self.variables)
        block = None
        for clause in clauses:
            target, mark = clause.child_by_field_name("left"), self.mark()
            source = (
                self.value(clause.child_by_field_name("right") or operands(clause)[-1])
                if operands(clause)
                else NONE
            )
            parts.append(source)
            # The first thing to loop over is worked out at once, and the rest only when it is asked for.
            block = block or self.open("generator", *node.byte_range)
            if target:
                names = re.findall(r"\w+", text(target))
                block.names = [*block.names, *names]
                for name in names:
                    self.variables.pop(name, None)
                self.bind(target, item_of(source, target.start_byte), mark)
        parts.append(self.value(element))
        self.variables = outer_variables
        term = Term("other", node.type, tuple(parts), *node.byte_range, node.start_byte)
        if block:
            block.test = term
            self.close(block)
        return term

    def _other(self, node: Node) -> Term:
        parts = tuple([self.value(each) for each in node.named_children if not each.is_extra])
        return Term("other", node.type, parts, *node.byte_range, node.start_byte)

    # Literals

    def _literal(self, node: Node) -> Term:
        start, end = node.byte_range
        written = self.data[start:end]
        if written.isdigit() and len(written) < 30:
            return number(int(written), start, end)
        value = literal(written)
        if type(value) is int and value.bit_length() < 1000:
            return number(value, start, end)
        return Term(
            "real", str(value) if isinstance(value, float | complex) else as_text(written), (), start, end
        )

    def _word(self, node: Node) -> Term:
        kind = node.type
        return (
            Term("real", kind.title(), (), *node.byte_range)
            if kind in ("true", "false")
            else Term(kind, "", (), *node.byte_range)
        )

    def _string(self, node: Node) -> Term:
        start, end = node.byte_range
        written = self.data[start:end]
        if b"{" in written:
            pieces = operands(node) if node.type == "concatenated_string" else [node]
            holes = [
                hole for piece in pieces for hole in piece.named_children if hole.type == "interpolation"
            ]
            if holes:
                parts = tuple([self.value(hole.child_by_field_name("expression")) for hole in holes])
                lead = self.data[start : holes[0].start_byte].lstrip(b"fFrR").lstrip(b"\"'")
                return Term("template", as_text(lead), parts, start, end, start)
        if written[:1] == written[-1:] != written[1:2] and b"\\" not in written and node.type == "string":
            return Term("text", as_text(written[1:-1]), (), start, end)
        value = literal(written)
        return Term("text", value if isinstance(value, str) else repr(value), (), start, end)

    _READERS: ClassVar[dict[str, Callable[[Expressions, Node], Term]]] = {
        "identifier": _identifier,
        "attribute": _attribute,
        "subscript": _subscript,
        "slice": _slice,
        "call": _call,
        "lambda": _lambda,
        "parenthesized_expression": _inner,
        "comparison_operator": _comparison,
        "conditional_expression": _conditional,
        "list_splat": _splat,
        "named_expression": _walrus,
        "yield": _yield,
        **dict.fromkeys(("binary_operator", "unary_operator"), _operation),
        **dict.fromkeys(("boolean_operator", "not_operator"), _logic),
        **dict.fromkeys(SEQUENCES, _sequence),
        **dict.fromkeys(_COMPREHENSIONS, _comprehension),
        **dict.fromkeys(("integer", "float"), _literal),
        **dict.fromkeys(("true", "false", "none", "ellipsis"), _word),
        **dict.fromkeys(("string", "concatenated_string"), _string),
    }


def item_of(source: Term, site: int) -> Term:
    """Return what a loop over something gives its variable."""
    return Term("item", "", (source,), source.start, source.end, site, frozenset({CHANGING}))


def literal(written: bytes) -> Any:
    """Return the value of a number or a string, or None if it is not valid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(f"({written.decode(errors='replace')})")
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return None


def _spelling(term: Term) -> str:
    """Return `a.b.c`, or nothing if the term is no chain of names."""
    if term.variable:
        return term.variable.name
    owner = _spelling(term.parts[0]) if term.kind == "attribute" else ""
    return owner and f"{owner}.{term.name}"


def _item_key(item: Term) -> object:
    return tuple((part.kind, part.name, part.number, part.site) for part in item.parts)
