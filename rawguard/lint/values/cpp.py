"""Reads the statements of C++: a function's, a macro's, and those outside any function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import ClassVar

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.api.tables import word_set
from rawguard.lint.model import (
    CONSTANT,
    INTEGER,
    MEMBER,
    MODULE,
    NESTED,
    NO_TRAITS,
    PARAMETER,
    PER_THREAD,
    STATIC,
    TENSOR,
    UNSET,
    Block,
    Function,
    Term,
    Variable,
    operation,
    unknown,
)
from rawguard.lint.syntax.cpp.directives import Macro
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.lexing import is_macro_name, split_commas
from rawguard.lint.syntax.cpp.outline import Definition, Statement, parse_parameters
from rawguard.lint.syntax.cpp.tree import Tree
from rawguard.lint.syntax.words import as_bytes, as_text, has_word, words_in
from rawguard.lint.values.cpp_expressions import Expressions
from rawguard.lint.values.cpp_types import (
    compact,
    holds_one_tensor,
    is_cast_type,
    is_integer_type,
    is_pointer_type,
    plain_type,
    spelled,
)
from rawguard.lint.values.reading import Changes

_LEAVES = ("return_statement", "throw_statement", "continue_statement", "break_statement")
_DO_NOTHING = word_set(
    "break_statement continue_statement goto_statement type_definition alias_declaration using_declaration "
    "namespace_alias_definition static_assert_declaration enum_specifier access_specifier "
    "statement_identifier attribute_declaration template_parameter_list template_instantiation "
    "friend_declaration"
)
_SUFFIXES = {"pointer_declarator": "*", "array_declarator": "*", "reference_declarator": "&"}
_CONSTANT_NAME = re.compile(r"k[A-Z]\w*|[A-Z][A-Z\d_]+")
# Outside functions, code runs in a macro's call, in a value, and in the arguments of a variable.
_MAY_RUN = re.compile(
    rb"\s*+(?:[A-Z][A-Z_\d]+\s*\(|(?!using|template|typedef|enum)[^(]*?(?:=|RegisterOperators))"
)
_LONE_NAME = re.compile(rb"(?<=\})\s*+(\w++)\s*+[;={]")
_MAY_DECLARE = re.compile(rb"(?!\s*+(?:using|template|typedef|friend)\b)[^(]*?[=;{]")
_MOST_ITEMS = 200  # A declaration with more is a table, whose values are of no use.
_CONSTANT = frozenset({CONSTANT})


class Unit:
    """A file's functions as terms and events, and what it declares outside them."""

    def __init__(self, file: CppFile) -> None:
        self.file = file
        self._globals: dict[str, tuple[Term, Variable]] = {}
        self._declared: dict[Statement, dict[str, Variable]] = {}

    def function(self, definition: Definition, *, with_body: bool = True) -> Function:
        body = Span(definition.parameters.end, definition.body.end)
        scope = tuple(filter(None, definition.scope))
        function = Function(
            definition.name, scope, definition.name_span, Block("function", *body, None, body)
        )
        function.recorded_scope = tuple(filter(None, definition.recorded_scope))
        reading = _Statements(self, function)
        function.parameters = reading.parameters(self.file.flat, definition.parameters)
        if definition.initialisers:
            reading.initialisers(definition.initialisers)
        if with_body:
            reading.read_span(self.file.flat, definition.body)
        reading.finish()
        return function

    def macro(self, macro: Macro) -> Function:
        function = Function(macro.name, (), macro.name_span, Block("function", *macro.body, None, macro.body))
        reading = _Statements(self, function)
        for span in split_commas(self.file.code, macro.parameters) if macro.parameters else ():
            name = self.file.text(span)
            function.parameters.append(reading.parameter(name, span, "..." if "..." in name else ""))
        reading.read_span(self.file.code, macro.body)
        reading.finish()
        return function

    def module(self) -> Function:
        """Return the code that runs outside any function and class."""
        flat, whole = self.file.flat, Span(0, len(self.file.flat))
        function = Function(MODULE, (), Span(0, 0), Block("function", *whole, None, whole))
        reading = _Statements(self, function)
        for span, in_class in self.file.outline.statements:
            if not in_class and flat.find(b"(", *span) >= 0 and _MAY_RUN.match(flat, *span):
                reading.read_span(flat, span)
        reading.finish()
        return function

    def declarations(self, name: str) -> list[Variable]:
        """Return the globals and the members of this name."""
        if as_bytes(name) not in self._outside_words:
            return []
        return [variables[name] for variables in self._declaring(as_bytes(name)) if name in variables]

    def _declaring(self, word: bytes) -> Iterator[dict[str, Variable]]:
        for statement, code in self._outside:
            if has_word(code, word):
                if statement not in self._declared:
                    self._declared[statement] = {}  # It may name itself.
                    self._declared[statement] = self._variables_of(statement)
                yield self._declared[statement]

    def _variables_of(self, statement: Statement) -> dict[str, Variable]:
        reading = self._scratch(statement.span)
        reading.read_span(self.file.flat, statement.span)
        # The outline has taken the class of `struct { ... } name;` away.
        if lone := _LONE_NAME.match(self.file.flat, *statement.span):
            reading.scopes[0][as_text(lone[1])] = Variable(as_text(lone[1]), Span(*lone.span(1)))
        for variable in reading.scopes[0].values():
            variable.traits |= {MEMBER if statement.in_class and STATIC not in variable.traits else STATIC}
        return reading.scopes[0]

    def _scratch(self, span: Span) -> _Statements:
        return _Statements(self, Function("", (), span, Block("function", *span, None, span)))

    @cached_property
    def _outside(self) -> list[tuple[Statement, bytes]]:
        flat, statements = self.file.flat, self.file.outline.statements
        short = (each for each in statements if flat.count(b",", *each.span) < _MOST_ITEMS)
        return [(each, flat[slice(*each.span)]) for each in short if _MAY_DECLARE.match(flat, *each.span)]

    @cached_property
    def _outside_words(self) -> set[bytes]:
        return words_in(b" ".join(code for _, code in self._outside))

    def lookup(self, name: str) -> tuple[Term, Variable]:
        """Return what a name means that no function declares: a constant's value, or else a global."""
        if name not in self._globals:
            unknown_global = Term(
                "variable", name, traits=_CONSTANT if _CONSTANT_NAME.fullmatch(name) else NO_TRAITS
            )
            unknown_global.path = name
            self._globals[name] = unknown_global, Variable(name, Span(0, 0))  # It may name itself.
            declared = self.declarations(name)
            variable = declared[0] if len(declared) == 1 else self._globals[name][1]
            if is_pointer_type(variable.type):
                unknown_global.type = variable.type
            if name in self.file.macros or CONSTANT in variable.traits:
                unknown_global.traits = _CONSTANT
            self._globals[name] = self._constant(name, variable) or unknown_global, variable
        return self._globals[name]

    def _constant(self, name: str, variable: Variable) -> Term | None:
        macros = self.file.macros.get(name, [])
        if len({self.file.text(macro.body) for macro in macros}) == 1 and not macros[0].parameters:
            values = [self._scratch(macros[0].body).expression(self.file.code, macros[0].body)]
            # A macro is text, so `4 + 4` has no one value.
            is_whole = (
                not values[0].parts or values[0].start > self.file.code.find(b"(", *macros[0].body) >= 0
            )
            return values[0] if is_whole and _is_arithmetic(values[0]) else None
        values = variable.values if CONSTANT in variable.traits and not macros else []
        return values[0] if values and _is_arithmetic(values[0]) else None


def _is_arithmetic(term: Term) -> bool:
    if term.kind == "operation":
        return all(CONSTANT in part.traits or _is_arithmetic(part) for part in term.parts)
    return term.kind == "number"


class _Statements(Expressions):
    def __init__(self, unit: Unit, function: Function) -> None:
        super().__init__(function, unit.file)
        self._unit = unit

    def outer(self, name: str, start: int) -> tuple[Term, Variable]:
        return self._unit.lookup(name)

    def read_span(self, code: bytes, span: Span) -> None:
        outer, self.tree = getattr(self, "tree", None), Tree(code, span)
        for node in self.tree.root.children:
            self._statements(node)
        if self.tree.root.has_error and self.function.unread is None:
            self.function.unread = self._lost_call()
        self.tree = outer or self.tree

    def _lost_call(self) -> Span | None:
        """Return the first call that a parse error has kept from becoming an event."""
        seen = {event.start for event in self.function.events}
        lost = (name for name in self.tree.calls_near_errors() if name.start not in seen)
        return next((name for name in lost if not is_cast_type(self.file.text(name))), None)

    def is_statement(self, node: Node) -> bool:
        return node.type in self._STATEMENTS or node.type == "expression_statement"

    def expression(self, code: bytes, span: Span) -> Term:
        """Return the value of a stretch of code that is one expression."""
        count = len(self.function.events)
        self.read_span(code, span)
        events = self.function.events[count:]
        del self.function.events[count:]
        return events[-1].term if events and events[-1].kind == "evaluate" else unknown("?", span.start)

    # Variables

    def parameters(self, code: bytes, span: Span) -> list[Variable]:
        variables = []
        for each in parse_parameters(code, span):
            variables.append(self.parameter(each.name, each.span, compact(each.type)))
            if each.default:
                is_empty = self.file.text(each.default).replace(" ", "") == "{}"
                variables[-1].default = Term("list") if is_empty else self.expression(code, each.default)
        return variables

    def parameter(self, name: str, span: Span, kind: str) -> Variable:
        variable = self.scopes[-1][name] = Variable(name, span, kind, frozenset({PARAMETER}))
        self.values[variable] = value = self._opaque(variable, span.start, PARAMETER)
        value.variable = variable
        return variable

    def initialisers(self, span: Span) -> None:
        """Read a constructor's `a(x), b{y}` as calls, each of which also sets the member of its name."""
        count = len(self.function.events)
        self.read_span(self.file.flat, span)
        for event in self.function.events[count:]:
            if (
                event.callee
                and event.holder
                and event.holder.kind == "evaluate"
                and len(event.arguments) == 1
            ):
                self.store(
                    event.callee.written_at(*event.span, self._unit.lookup(event.name)[1]), event.arguments[0]
                )
                store = self.emit("store", event.callee, *event.span, self.mark())
                store.name, store.value = "=", event.arguments[0]

    def _opaque(self, variable: Variable, site: int, *traits: str, options: Sequence[Term] = ()) -> Term:
        """Return a value of which only the declared type is known."""
        typed = ((TENSOR, holds_one_tensor(variable.type)), (INTEGER, is_integer_type(variable.type)))
        term = unknown(
            variable.name, site, options, frozenset([*traits, *(name for name, holds in typed if holds)])
        )
        term.type = variable.type
        return term

    def typed(self, variable: Variable, value: Term) -> Term:
        """Return what a variable of some type holds once it is given a value."""
        kind = plain_type(variable.type)
        if value.kind in ("none", "filled") or STATIC in variable.traits:
            return self._opaque(variable, value.end, options=[value])
        may_be_container = value.is_named or value.kind in ("attribute", "index")
        if kind.startswith("auto") and (kind != "auto" or not may_be_container or value.type or value.traits):
            return value
        is_shared = kind.endswith(("*", "&")) or is_integer_type(kind) or holds_one_tensor(kind)
        if (
            not is_shared
            and value.kind in ("variable", "attribute", "index", "list", "text")
            and not value.event
        ):
            # A container is copied along with its elements. A tensor, a pointer and a reference are not.
            return self._opaque(variable, value.end, options=[value])
        held = self.cast(variable.type, value, value.span)
        if holds_one_tensor(kind):
            held.traits |= {TENSOR}
        return held

    def _declaration(self, node: Node) -> None:
        kind = node.child_by_field_name("type")
        if kind is None:
            return
        if kind.child_by_field_name("body"):
            self._statement(kind)
        words = {
            spelled(each)
            for each in node.children
            if each.type in ("type_qualifier", "storage_class_specifier")
        }
        base = "const " + spelled(kind) if "const" in words else spelled(kind)
        traits = {STATIC} if words & {"static", "thread_local"} else set()
        if "thread_local" in words:
            traits.add(PER_THREAD)
        if words & {"const", "constexpr"}:
            traits.add(CONSTANT)
        for child in node.children:
            if child.is_error:
                self._evaluate(child)
        for declarator in node.children_by_field_name("declarator"):
            self._declare(kind, base, frozenset(traits), declarator, node.child_by_field_name("value"))

    def _declare(self, kind: Node, base: str, traits: frozenset[str], node: Node, value: Node | None) -> None:
        mark, suffix, size = self.mark(), "", None
        value = node.child_by_field_name("value") or value
        while node.type.endswith("_declarator") and node.type != "structured_binding_declarator":
            if node.type == "function_declarator" and node.children[0].type != "parenthesized_declarator":
                return
            suffix += _SUFFIXES.get(node.type, "")
            size = node if node.type == "array_declarator" else size
            node = node.child_by_field_name("declarator") or node.named_children[-1]
        if node.type == "structured_binding_declarator":
            whole = self._evaluate(value) if value else None
            for name in node.named_children:
                variable = self.scopes[-1][spelled(name)] = Variable(spelled(name), self.span(name))
                self.assign(
                    variable, Term("item", "", (whole,) if whole else (), *variable.span, variable.span.start)
                )
            return
        variable = Variable(spelled(node), self.span(node), base + suffix, traits)
        given = self._initial_value(kind, variable, value, "[]" if size else suffix, mark)
        self.scopes[-1][variable.name] = variable
        if size:
            variable.is_array = True
            length = size.child_by_field_name("size")
            count = (
                self.value(length)
                if length
                else unknown(variable.name, variable.span.start, traits=_CONSTANT)
            )
            item_size = Term("sizeof", plain_type(base + suffix[1:]))
            held = Term("array", variable.name, (operation("*", count, item_size),))
            held.site, held.type = variable.span.start, variable.type
            held.options = [given] if given else None
        elif given is None:
            held = self._opaque(variable, variable.span.start, UNSET)
        else:
            held = self.typed(variable, given) if STATIC not in traits or CONSTANT not in traits else given
        self.assign(variable, held)
        event = self.emit("declare", held.written_at(*variable.span, variable), *variable.span, mark)
        event.name, event.value = "=", given
        event.type = self._qualified(kind) if kind.type.endswith(("identifier", "template_type")) else None

    def _initial_value(
        self, kind: Node, variable: Variable, value: Node | None, suffix: str, mark: int
    ) -> Term | None:
        """Return a declaration's value. For an object that is the call of its constructor."""
        is_class = not suffix and kind.type in ("type_identifier", "qualified_identifier", "template_type")
        is_listed = value is None or value.type in ("initializer_list", "argument_list")
        if not is_listed:
            return self.value(value)
        items = self._list(value) if value else None
        callee = self._qualified(kind) if is_class else None
        is_tensor = (
            callee is not None and callee.name == "Tensor" and items is not None and len(items.parts) == 1
        )
        if callee and not is_cast_type(callee.name) and not is_tensor:
            span = Span(callee.start, items.end if items else variable.span.end)
            made = self.call(callee, list(items.parts) if items else [], span, mark).term
            made.keywords = items.keywords if items else ()
            return made if items else None
        is_one = items is not None and len(items.parts) == 1 and not items.keywords and suffix != "[]"
        return items.parts[0] if items and is_one else items

    # Statements

    def _statement(self, node: Node) -> None:
        self.statement = self.span(node)
        self._STATEMENTS.get(node.type, _Statements._evaluate)(self, node)

    def _statements(self, node: Node) -> None:
        is_list = node.type.endswith(
            ("compound_statement", "_list", "labeled_statement", "attributed_statement")
        )
        if is_list or node.is_error:
            self._children(node)
        else:
            self._statement(node)

    def _evaluate(self, node: Node) -> Term:
        mark = self.mark()
        if node.type == "expression_statement":
            terms = [self.value(each) for each in node.named_children]
            term = terms[0] if len(terms) == 1 else Term("other", "", tuple(terms))
        else:
            term = self.value(node)
        if term.variable and term.path and is_macro_name(term.path):  # It is a macro with no arguments.
            term = self.call(term.changed(), [], term.span, mark).term
        self.emit("evaluate", term, term.start, term.end, mark)
        if term.event and not term.is_named and not term.name.isupper():
            self.last_call = term.end
        return term

    def _leave(self, node: Node) -> None:
        mark = self.mark()
        values = [self.value(each) for each in node.named_children]
        kind = "raise" if node.type == "throw_statement" else "return"
        self.emit(kind, values[0] if values else Term("none"), *self.span(node), mark)

    def _block(self, kind: str, nodes: Sequence[Node], span: Span, test: Term | None = None) -> Block:
        block = self.open(kind, *span, test)
        self.scopes.append({})
        for node in nodes:
            self._statements(node)
        self.scopes.pop()
        self.close(block, is_in_expression=kind in ("lambda", "argument"))
        return block

    def _compound(self, node: Node) -> None:
        span = self.span(node)
        if span.end == self.function.body.end and self.block is self.function.body:
            self._statements(node)
        else:
            self._block("scope", [node], span)

    def _condition(self, clause: Node | None) -> Term:
        """Read what stands in the parentheses of an `if`, a `while` or a `switch`."""
        nodes = clause.named_children if clause else []
        last = nodes.pop() if nodes else None
        for node in nodes:
            for inner in node.named_children if node.type == "init_statement" else [node]:
                self._STATEMENTS.get(inner.type, _Statements._evaluate)(self, inner)
        if last is None or last.type != "declaration":
            return self.test(last)
        self._declaration(last)
        return self.function.events[-1].term if self.function.events else Term("other")

    def _if(self, node: Node) -> None:
        choice, end = self.span(node)
        ways: list[Changes] = []
        self.scopes.append({})
        arm: Node | None = node
        while arm:
            is_else = arm.type != "if_statement"
            if not is_else:
                test = self._condition(arm.child_by_field_name("condition"))
            body = arm if is_else else arm.child_by_field_name("consequence") or arm.children[-1]
            count = len(self.function.blocks)
            changes = self.apart(partial(self._block, "arm", [body], self.span(body), test))
            block = self.function.blocks[count]
            last = body.named_children[-1:] if body.type == "compound_statement" else [body]
            block.choice, block.is_negated = choice, is_else
            block.leaves = bool(last) and last[0].type in _LEAVES
            if not block.leaves:
                ways.append(changes)
            alternative = None if is_else else arm.child_by_field_name("alternative")
            arm = alternative and alternative.children[-1]
        self.scopes.pop()
        self.join(ways if is_else else [*ways, {}], end)

    def _switch(self, node: Node) -> None:
        test, body = self._condition(node.child_by_field_name("condition")), node.children[-1]
        ways, span = list[Changes](), self.span(body)
        for case in body.named_children:
            if case.type != "case_statement":
                self._statement(case)
                continue
            statements = [each for each in case.named_children if each != case.child_by_field_name("value")]
            count = len(self.function.blocks)
            ways.append(self.apart(partial(self._case, statements, self.span(case), test)))
            self.function.blocks[count].choice = span.start
        self.join([*ways, {}], span.end)

    def _case(self, statements: list[Node], span: Span, test: Term) -> None:
        block = self.open("case", *span, test)
        for statement in statements:
            self._statement(statement)
        self.close(block)

    def _loop(self, node: Node) -> None:
        field, span = node.child_by_field_name, self.span(node)
        self.scopes.append({})
        if start := field("initializer"):
            self._STATEMENTS.get(start.type, _Statements._evaluate)(self, start)
        source = self._evaluate(right) if (right := field("right")) else None

        def turn() -> None:
            block = self.open("loop", *span, source)
            if source and (kind := field("type")) and (declarator := field("declarator")):
                self._declare(kind, "auto", NO_TRAITS, declarator, None)
                for variable in self.scopes[-1].values():
                    variable.type = spelled(kind)
                    self.assign(variable, self._opaque(variable, variable.span.start))
            elif condition := field("condition"):
                block.test = (
                    self._condition(condition)
                    if condition.type == "condition_clause"
                    else self.test(condition)
                )
            if body := field("body"):
                self._block("scope", [body], self.span(body))
            if step := field("update"):
                self._evaluate(step)
            self.close(block)

        is_once = node.type == "do_statement" and spelled(field("condition")) in ("(0)", "(false)")
        if is_once and (body := field("body")):
            self._block("scope", [body], self.span(body))
        else:
            self.loop(turn, span)
        self.scopes.pop()

    def _try(self, node: Node) -> None:
        for part in node.named_children:
            body = part.children[-1] if part.type == "catch_clause" else part
            read = partial(
                self._block, "handler" if part.type == "catch_clause" else "try", [body], self.span(body)
            )
            if part.type == "catch_clause":
                self.join([self.apart(read), {}], self.tree.end(part))
            else:
                read()

    def nested(self, node: Node) -> Term:
        """Read a lambda, a local class's method, or statements that a macro is given."""
        span, body = self.span(node), node.child_by_field_name("body")
        term = Term("closure", "", (), *span, span.start)
        if node.type not in ("lambda_expression", "function_definition") or body is None:
            self._block("argument", [node], span, term)
            return term
        term.path = f"{NESTED}{span.start} "
        term.at = self.tree.end(node.children[0])  # the end of its captures
        head = node.child_by_field_name("declarator")
        while head and not head.child_by_field_name("parameters"):
            head = head.child_by_field_name("declarator") or next(reversed(head.named_children), None)
        listed = self.span(head.child_by_field_name("parameters") or head) if head else Span(0, 2)
        self.scopes.append({})
        code = self.file.code if self.file.directives.macro_at(span.start) else self.file.flat
        parameters = self.parameters(code, Span(listed.start + 1, listed.end - 1))
        for capture in node.children[0].named_children if node.type == "lambda_expression" else ():
            if capture.type == "lambda_capture_initializer":
                variable = Variable(spelled(capture.named_children[0]), self.span(capture), "auto")
                value = self._evaluate(capture.named_children[-1])
                self.scopes[-1][variable.name] = variable
                self.assign(variable, value)
        count = len(self.function.blocks)
        self.join([self.apart(partial(self._block, "lambda", [body], self.span(body), term)), {}], span.end)
        self.function.blocks[count].parameters = parameters
        self.scopes.pop()
        return term

    def _local_class(self, node: Node) -> None:
        if body := node.child_by_field_name("body"):
            self._block(
                "class", [body], self.span(body), Term("text", spelled(node.child_by_field_name("name")))
            )

    def _definition(self, node: Node) -> None:
        mark = self.mark()
        if node.child_by_field_name("body"):
            self.emit("evaluate", self.nested(node), *self.span(node), mark)

    def _children(self, node: Node) -> None:
        for child in node.named_children:
            self._statement(child)

    def _skip(self, node: Node) -> None:
        pass

    _STATEMENTS: ClassVar[dict[str, Callable[[_Statements, Node], object]]] = {
        "compound_statement": _compound,
        "if_statement": _if,
        "switch_statement": _switch,
        "try_statement": _try,
        "function_definition": _definition,
        **dict.fromkeys(("declaration", "field_declaration"), _declaration),
        **dict.fromkeys(("return_statement", "throw_statement", "co_return_statement"), _leave),
        **dict.fromkeys(("for_statement", "for_range_loop", "while_statement", "do_statement"), _loop),
        **dict.fromkeys(("struct_specifier", "class_specifier", "union_specifier"), _local_class),
        **dict.fromkeys(
            ("ERROR", "labeled_statement", "attributed_statement", "declaration_list"), _statements
        ),
        **dict.fromkeys(
            ("case_statement", "template_declaration", "linkage_specification", "namespace_definition"),
            _children,
        ),
        **dict.fromkeys(_DO_NOTHING, _skip),
    }
