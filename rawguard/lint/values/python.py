"""Reads Python's statements: a module's body, each of its functions, and those inside them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.model import (
    CHANGING,
    IMPORTED,
    INTEGER,
    MODULE,
    NESTED,
    NONE,
    PARAMETER,
    SCALAR,
    STATIC,
    Block,
    File,
    Function,
    Term,
    Trait,
    Variable,
    number,
    unknown,
)
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.outline import Definition
from rawguard.lint.syntax.python.tree import operands, parse, text
from rawguard.lint.syntax.words import as_bytes, as_text
from rawguard.lint.values.names import BASES, OWN, imported_name
from rawguard.lint.values.python_expressions import OF_MODULE, Expressions, item_of
from rawguard.lint.values.reading import Changes, either

_LEAVES = ("return_statement", "raise_statement", "continue_statement", "break_statement")
_RANGES = ("range", "static_range", "prange")
_PARAMETER = frozenset({PARAMETER})
_INTEGER_TYPES = ("int", "Optional[int]", "int|None")
_SCALAR_TYPE = re.compile(r"(?:Optional\[)?(?:float|bool|str)(?:\]|\|None)?")


class Class(NamedTuple):
    bases: Sequence[Term]
    variables: dict[str, Variable]


class Module:
    """A file's functions as terms and events. Each is read once, when it is first asked for."""

    def __init__(self, file: PythonFile, facts: File) -> None:
        self.file = file
        self.facts = facts
        self.classes: dict[str, Class] = {}
        self.decorators: dict[int, list[Term]] = {}  # by where their function starts
        self.star_imports: list[str] = []
        self.read: dict[Definition, Function] = {}
        self._globals: dict[str, tuple[Term, Variable]] = {}
        whole = Span(0, len(file.code))
        self.body = Function(MODULE, (), Span(0, 0), Block("function", *whole, None, whole))
        reading = _Statements(self, self.body, "", None)
        self.variables = reading.variables
        reading.read(parse(file, None))
        for definition in file.definitions:  # A syntax error may have swallowed some.
            if not definition.owner and definition.name not in self.variables:
                reading.define(definition.name, definition.span, OWN + definition.name)
        self._globals.clear()
        reading.finish()
        self.body.unread = _first_error(parse(file, None))

    def head(self, definition: Definition) -> Function:
        """Return a function with its name and its decorators, and nothing of its own read."""
        name = Span(definition.name_end - len(as_bytes(definition.name)), definition.name_end)
        body = Block("function", *definition.span, None, definition.span)
        function = Function(definition.name, tuple(filter(None, definition.owner.split("."))), name, body)
        function.file, function.decorators = self.facts, self.decorators.get(definition.span.start, ())
        return function

    def function(self, definition: Definition) -> Function:
        if definition not in self.read:
            function = self.read[definition] = self.head(definition)
            root = parse(self.file, definition)
            node = next((each for each in root.named_children if each.type == "function_definition"), root)
            _Statements(self, function, definition.owner, None).read_function(node)
            function.unread = _first_error(root)
        return self.read[definition]

    def lookup(self, name: str) -> tuple[Term, Variable]:
        """Return what a name that no function around it binds may be, once the module has run."""
        if name not in self._globals:
            variable = self.variables.get(name) or Variable(name, Span(0, 0))
            self._globals[name] = self._global(variable), variable
        return self._globals[name]

    def _global(self, variable: Variable) -> Term:
        name, values = variable.name, variable.values
        if name in self.file.global_setters and not (
            values and all(IMPORTED in value.traits for value in values)
        ):
            term = unknown(name, -1)
            term.options = lambda: values + _stored(map(self.function, self.file.global_setters[name]), name)
            return term
        if len(values) == 1 and values[0].kind not in ("index", "attribute", "method", "none"):
            return values[0]
        if values:  # It may be bound anew by the time that a function runs, so no view is followed from here.
            return values[0] if len(values) == 1 and values[0].path else either(name, values, -1)
        places = [f"{module}.{name}" if module[-1] != "." else module + name for module in self.star_imports]
        meanings = [_named(name, path) for path in (*places, f"builtins.{name}")]
        return meanings[0] if len(meanings) == 1 else unknown(name, -1, meanings)

    def member_options(self, owner: str, name: str) -> Callable[[], list[Term]] | None:
        """Return a function that lists the values of `self.name`, if the class sets that anywhere."""
        if setters := self.file.member_setters.get((owner, name)):
            return lambda: _stored(map(self.function, setters), f"self.{name}")
        variable = self.classes[owner].variables.get(name) if owner in self.classes else None
        is_constant = variable and not any(value.path == f"{OWN}{owner}.{name}" for value in variable.values)
        return variable.values.copy if variable and is_constant else None


def _stored(functions: Iterable[Function], name: str) -> list[Term]:
    return [
        value
        for function in functions
        for each in function.family
        if name in each.variables
        for value in each.variables[name].values
    ]


def _named(name: str, path: str) -> Term:
    term = Term("variable", name)
    term.path = path
    return term


def _first_error(node: Node) -> Span | None:
    while node.has_error and not node.is_error:
        if not (faulty := next((child for child in node.children if child.has_error), None)):
            break
        node = faulty
    return Span(*node.byte_range) if node.has_error else None


class _Statements(Expressions):
    def __init__(self, module: Module, function: Function, owner: str, around: _Statements | None) -> None:
        super().__init__(function, module.file.source.parseable)
        function.variables, function.file = self.variables, module.facts
        self._module = module
        self._owner = owner  # the class whose method or body is being read
        self._around = around
        self._class_scopes: list[dict[str, Variable]] = []

    # Names from outside

    def outer(self, name: str) -> tuple[Term, Variable]:
        if name == "super()":
            return _named(name, OWN + self._owner + BASES if self._owner else ""), Variable(name, Span(0, 0))
        for variables in self._class_scopes[:1]:
            if (variable := variables.get(name)) and variable in self.values:
                return self.values[variable], variable
        around = self._around
        while around and around.function.name != MODULE:
            if (variable := around.variables.get(name)) and variable.values:
                values = variable.values
                return values[0] if len(values) == 1 else either(name, values, -1), variable
            around = around._around
        return self._module.lookup(name)

    def member_options(self, owner: Term, name: str) -> Callable[[], list[Term]] | None:
        return self._module.member_options(self._owner, name) if self._owner else None

    # Functions and classes

    def read_function(self, node: Node) -> None:
        for each in operands(node.child_by_field_name("parameters") or node) if not node.is_error else ():
            self._parameter(each)
        self.function.events.clear()  # Defaults are worked out where the function is defined.
        self.function.blocks.clear()
        self.later.clear()
        self.function.returns = _annotation(self._module.file, node.child_by_field_name("return_type"))
        if node.child_count and node.children[0].type == "async":
            self.function.traits |= Trait.ASYNC
        body = node.child_by_field_name("body") or node
        if node.type == "lambda":
            self.statement = Span(*body.byte_range)
            self._leave("return", body, *body.byte_range)
        else:
            self.read(body)
        self.finish()

    def _parameter(self, node: Node) -> None:
        name: Node | None = node
        while name and name.type != "identifier":
            name = name.child_by_field_name("name") or next(iter(operands(name)), None)
        if name is None or not node.type.endswith(("parameter", "identifier", "pattern")):
            return
        default = node.child_by_field_name("value")
        is_plain = not self.data.startswith(b"*", node.start_byte)
        variable = Variable(text(name), Span(*name.byte_range), traits=_PARAMETER)
        variable.type = _annotation(self._module.file, node.child_by_field_name("type")) if is_plain else ""
        variable.default = default and self.value(default)
        given = variable.default.kind if variable.default and not variable.default.is_named else ""
        if variable.type in _INTEGER_TYPES or given == "number":
            variable.traits |= {INTEGER, SCALAR}
        elif given in ("real", "text") or (variable.type and _SCALAR_TYPE.fullmatch(variable.type)):
            variable.traits |= {SCALAR}
        value = Term("variable", variable.name, (), *variable.span, variable.span.start, variable.traits)
        value.variable, value.type, value.owner = variable, variable.type, self.function
        if variable.name in ("self", "cls") and self._owner:
            value.path = OWN + self._owner + ("()" if variable.name == "self" else "")
        if not is_plain:
            self.function.traits |= Trait.VARIADIC
        self.variables[variable.name] = variable
        self.function.parameters.append(variable)
        self.assign(variable, value)

    def finish(self) -> None:
        """Read the functions inside this one, which see all that its variables are ever given."""
        super().finish()
        outer = self.function
        for node, name in self.later:
            head = node.child_by_field_name("name") or node.children[0]
            scope = (*outer.scope, outer.plain_name) if outer.name != MODULE else ()
            whole = Span(*node.byte_range)
            inner = Function(name, scope, Span(*head.byte_range), Block("function", *whole, None, whole))
            inner.outer, inner.decorators = outer, self._module.decorators.get(whole.start, ())
            outer.inner.append(inner)
            _Statements(self._module, inner, self._owner, self).read_function(node)

    def define(self, name: str, span: Span, path: str) -> None:
        self.assign(self.declare(name, span), _named(name, path))

    def _decorated(self, node: Node) -> None:
        *decorators, definition = operands(node)
        terms = self._module.decorators[definition.start_byte] = []
        for decorator in decorators:
            mark = self.mark()
            terms.append(self.value(next(iter(operands(decorator)), None)))
            self.emit("decorate", terms[-1], *terms[-1].name_span, mark)
        self._statement(definition)

    def _function(self, node: Node) -> None:
        head, parameters = node.child_by_field_name("name") or node, node.child_by_field_name("parameters")
        name = text(head)
        for each in parameters.named_children if parameters and parameters.child_count > 2 else ():
            if default := each.child_by_field_name("value"):
                self._evaluate(default)
            self._evaluate_annotation(each.child_by_field_name("type"))
        self._evaluate_annotation(node.child_by_field_name("return_type"))
        if self.function.name == MODULE:
            path = f"{OWN}{self._owner}.{name}" if self._owner else OWN + name
        else:
            path = f"{NESTED}{node.start_byte} {name}"
            self.later.append((node, path))
        self.define(name, Span(*head.byte_range), path)

    def _evaluate_annotation(self, node: Node | None) -> None:
        has_call = node is not None and self.data.find(b"(", *node.byte_range) >= 0
        if node and has_call and "__future__" not in self._module.file.imported_words:
            self._evaluate(node)

    def _class(self, node: Node) -> None:
        head, listed = node.child_by_field_name("name") or node, node.child_by_field_name("superclasses")
        name, owner, variables = text(head), self._owner, self.variables
        bases = (
            [self._evaluate(each) for each in operands(listed) if each.type != "keyword_argument"]
            if listed
            else []
        )
        is_global = self.function.name == MODULE
        dotted = f"{owner}.{name}" if owner else name
        self._class_scopes.append(variables)
        self.variables, self._owner = {}, dotted if is_global else owner
        block = self.open("class", *node.byte_range)
        self.read(node.child_by_field_name("body") or node)
        block.names = list(self.variables)
        self.close(block)
        if is_global:
            self._module.classes[dotted] = Class(
                [base.parts[0] if base.kind == "index" else base for base in bases], self.variables
            )
        self.variables, self._owner = self._class_scopes.pop(), owner
        self.define(name, Span(*head.byte_range), OWN + dotted if is_global else "")

    def _import(self, node: Node) -> None:
        source = node.child_by_field_name("module_name")
        module = "".join(as_text(self._module.file.code[slice(*source.byte_range)]).split()) if source else ""
        prefix = f"{module}." if module and not module.endswith(".") else module
        for item in operands(node)[1:] if source else operands(node):
            if item.type == "wildcard_import":
                self._module.star_imports.append(module)
            elif item.type in ("dotted_name", "aliased_import"):
                start, end = item.byte_range
                written = " ".join(as_text(self._module.file.code[start:end]).split())
                dotted, _, name = written.partition(" as ")
                if not name:
                    dotted = name = dotted.partition(".")[0].strip()
                value = Term("variable", name, (), start, end, 0, OF_MODULE)
                value.path = imported_name(prefix + dotted.replace(" ", ""))
                self.assign(self.declare(name, Span(start, end)), value)
        self.emit("import", NONE, *node.byte_range, self.mark())

    def _global(self, node: Node) -> None:
        for name in operands(node):
            value, _ = self.outer(text(name))
            variable = self.declare(text(name), Span(*name.byte_range))
            self.values[variable] = value
            if node.type == "global_statement":
                variable.traits = frozenset({STATIC})

    # Simple statements

    def read(self, block: Node) -> None:
        for statement in block.named_children:
            self.statement = Span(*statement.byte_range)
            self._STATEMENTS.get(statement.type, _Statements._evaluate)(self, statement)

    def _statement(self, node: Node) -> None:
        self._STATEMENTS.get(node.type, _Statements._evaluate)(self, node)

    def _evaluate(self, node: Node) -> Term:
        mark = self.mark()
        term = self.value(node)
        self.emit("evaluate", term, term.start, term.end, mark)
        if term.kind == "method" and term.parts[0].last_name == "self":
            self.last_own_call = term.end
        return term

    def _expressions(self, node: Node) -> None:
        for child in node.named_children:
            is_docstring = child.type == "string" and self.data[child.start_byte] in b"\"'"
            if not is_docstring:
                self._statement(child)

    def _assignment(self, node: Node) -> None:
        mark, annotation = self.mark(), node.child_by_field_name("type")
        targets, right = [node.children[0]], node.child_by_field_name("right")
        while right and right.type == "assignment":
            targets.append(right.children[0])
            right = right.child_by_field_name("right")
        if right is None:
            return
        value = self.value(right)
        if annotation and not value.is_named:
            value.type, value.owner = _annotation(self._module.file, annotation), self.function
        for target in targets:
            self.bind(target, value, mark)

    def _augmented(self, node: Node) -> None:
        mark, (left, *_, right) = self.mark(), operands(node)
        operator = text(node.child_by_field_name("operator"))
        target, value = self.value(left), self.value(right)
        event = self.emit("store", target, *left.byte_range, mark)
        event.name, event.value = operator, value
        if left.type == "identifier" or (target.variable and target.variable in self.values):
            name = target.variable.name if target.variable else text(left)
            updated = Term("updated", operator[:-1], (target, value), *node.byte_range)
            self.assign(self.declare(name, target.span), updated)

    def _leave(self, kind: str, value: Node | None, start: int, end: int) -> None:
        mark, first = self.mark(), len(self.function.events)
        self.emit(kind, self.value(value), start, end, mark)
        for event in self.function.events[first:]:
            event.until = end

    def _return(self, node: Node) -> None:
        self._leave(node.type.removesuffix("_statement"), next(iter(operands(node)), None), *node.byte_range)

    def _assert(self, node: Node) -> None:
        first, *messages = operands(node)
        test = self.test(first)
        for message in messages:
            block = self.open("side", *message.byte_range, test)
            block.choice, block.is_negated = node.start_byte, True
            self._evaluate(message)
            self.close(block)

    def _delete(self, node: Node) -> None:
        mark = self.mark()
        self.emit("delete", self._inner(node), *node.byte_range, mark)

    def _skip(self, node: Node) -> None:
        pass

    # Compound statements

    def _block(self, kind: str, body: Node | None, test: Term | None = None, choice: int = -1) -> Block:
        block = self.open(kind, *(body.byte_range if body else self.statement), test)
        if body:
            self.read(body)
            last = next((each for each in reversed(body.named_children) if not each.is_extra), None)
            block.leaves = kind in ("arm", "case") and last is not None and last.type in _LEAVES
        block.choice = choice
        self.close(block)
        return block

    def _way(self, ways: list[Changes], read: Callable[[], Block]) -> Block:
        """Read a branch, and note its changes unless the code after it is not reached from there."""
        count = len(self.function.blocks)
        changes = self.apart(read)
        block = self.function.blocks[count]
        if not block.leaves:
            ways.append(changes)
        return block

    def _if(self, node: Node) -> None:
        ways: list[Changes] = []
        test, has_else = None, False
        for arm in (node, *node.children_by_field_name("alternative")):
            has_else = arm.type == "else_clause"
            if arm is node:
                test = self.test(arm.child_by_field_name("condition"))
            elif not has_else:
                test = self._later_test(arm.child_by_field_name("condition") or arm)
            body = arm.child_by_field_name("body" if has_else else "consequence")
            self._way(ways, partial(self._block, "arm", body, test, node.start_byte)).is_negated = has_else
        self.join(ways if has_else else [*ways, {}], node.end_byte)

    def _later_test(self, node: Node) -> Term:
        """Read the condition of an `elif`, which may not run."""
        block = self.open("side", *node.byte_range)
        block.choice = node.start_byte
        test = self.test(node)
        self.close(block)
        return test

    def _match(self, node: Node) -> None:
        subject, ways = self.test(node.child_by_field_name("subject")), list[Changes]()
        for case in operands(node.child_by_field_name("body") or node):
            for pattern in (each for each in operands(case) if each.type == "case_pattern"):
                for name in re.findall(r"(?<![\w.])[a-z]\w*(?![\w.(=])", text(pattern)):
                    self.assign(
                        self.declare(name, Span(*pattern.byte_range)), unknown(name, pattern.start_byte)
                    )
            self._way(ways, partial(self._block, "case", case.child_by_field_name("consequence"), subject))
        self.join([*ways, {}], node.end_byte)

    def _loop(self, node: Node) -> None:
        target, body, mark = node.child_by_field_name("left"), node.child_by_field_name("body"), self.mark()
        source = self.test(node.child_by_field_name("right")) if target else NONE

        def turn() -> None:
            block = self.open("loop", *node.byte_range, source)
            if target:
                self.bind(target, _loop_value(source, target), mark)
            else:
                self.test(node.child_by_field_name("condition"))
            self._block("scope", body)
            self.close(block)

        self.loop(turn, Span(*node.byte_range))
        if otherwise := node.child_by_field_name("alternative"):
            self.join([self.apart(partial(self._block, "scope", operands(otherwise)[-1])), {}], node.end_byte)

    def _try(self, node: Node) -> None:
        clauses = {clause.type: clause for clause in operands(node)}

        def succeed() -> None:
            self._block("try", node.child_by_field_name("body"))
            if otherwise := clauses.get("else_clause"):
                self._block("scope", operands(otherwise)[-1])

        ways = [self.apart(succeed)]

        def handle(clause: Node) -> None:
            self.join([ways[0], {}], clause.start_byte)
            *heads, body = operands(clause)
            caught = [self._caught(each) for each in heads]
            self._block("handler", body, caught[0] if caught else None)

        for clause in (each for each in operands(node) if each.type.startswith("except") and operands(each)):
            changes = self.apart(partial(handle, clause))
            last = operands(operands(clause)[-1])[-1:]
            if not (last and last[0].type in _LEAVES):
                ways.append(changes)
        self.join(ways, node.end_byte)
        if final := clauses.get("finally_clause"):
            self._block("scope", operands(final)[-1])

    def _caught(self, node: Node) -> Term:
        if node.type != "as_pattern":
            return self._evaluate(node)
        error, *_, name = operands(node)
        self.bind(
            name if not operands(name) else operands(name)[0], unknown("error", name.start_byte), self.mark()
        )
        return self._evaluate(error)

    def _with(self, node: Node) -> None:
        items = [
            item for clause in operands(node) if clause.type == "with_clause" for item in operands(clause)
        ]
        entered = [self._enter(value, node.end_byte) for item in items for value in _with_values(item)]
        self._block("with", node.child_by_field_name("body"), Term("list", "tuple", tuple(entered)))

    def _enter(self, node: Node, until: int) -> Term:
        mark, (value, *targets) = self.mark(), operands(node) if node.type == "as_pattern" else [node]
        term = self.value(value)
        event = self.emit("enter", term, term.start, term.end, mark)
        event.until = until
        for target in targets[-1:]:
            event.value = Term("entered", "", (term,), term.start, term.end, term.start)
            self.bind(target if not operands(target) else operands(target)[0], event.value, mark)
        return term

    _STATEMENTS: ClassVar[dict[str, Callable[[_Statements, Node], object]]] = {
        "expression_statement": _expressions,
        "assignment": _assignment,
        "augmented_assignment": _augmented,
        "if_statement": _if,
        "match_statement": _match,
        "try_statement": _try,
        "with_statement": _with,
        "assert_statement": _assert,
        "delete_statement": _delete,
        "function_definition": _function,
        "class_definition": _class,
        "decorated_definition": _decorated,
        **dict.fromkeys(("for_statement", "while_statement"), _loop),
        **dict.fromkeys(("return_statement", "raise_statement"), _return),
        **dict.fromkeys(("import_statement", "import_from_statement"), _import),
        **dict.fromkeys(("global_statement", "nonlocal_statement"), _global),
        **dict.fromkeys(("ERROR", "block"), read),
        **dict.fromkeys(("comment", "pass_statement", "break_statement", "continue_statement"), _skip),
        **dict.fromkeys(("future_import_statement", "type_alias_statement", "line_continuation"), _skip),
    }


def _with_values(item: Node) -> list[Node]:
    """Return what one item enters. The grammar takes `with (a, b as c):` for a tuple."""
    value = item.child_by_field_name("value") or item
    while value.type == "parenthesized_expression" and len(operands(value)) == 1:
        value = operands(value)[0]
    return operands(value) if value.type == "tuple" else [value]


def _loop_value(source: Term, target: Node) -> Term:
    site = target.start_byte
    if source.kind == "function" and source.name in _RANGES and target.type == "identifier":
        first = source.parts[0] if len(source.parts) > 1 else number(0)
        name = text(target) if source.parts[2:] else "++"
        return Term("carried", name, (first,), source.start, source.end, site, frozenset({INTEGER}))
    item = item_of(source, site)
    if source.name == "enumerate" and len(operands(target)) == 2:
        counter = unknown("count", site, traits=frozenset({CHANGING, INTEGER}))
        return Term("list", "tuple", (counter, item), source.start, source.end)
    return item


def _annotation(file: PythonFile, node: Node | None) -> str:
    """Return an annotation with no spaces and no quotes."""
    if node is None:
        return ""
    written = file.source.parseable[node.start_byte : node.end_byte]
    if b"#" in written:
        written = as_bytes(file.without_comments(Span(*node.byte_range)))
    return as_text(written.translate(None, b" \t\r\n\\\"'()"))
