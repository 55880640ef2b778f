"""Which statements bind a name, and which of those bindings can reach a use of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tree_sitter import Node

from rawguard.lint.syntax.python.syntax import COMPREHENSIONS, SEQUENCES, field, spelling, text, unwrapped
from rawguard.lint.syntax.trees import ancestors, descendants, encloses, operands

_FUNCTIONS = ("function_definition", "lambda")
_SCOPES = (*_FUNCTIONS, "class_definition", *COMPREHENSIONS)
_LOOPS = ("for_statement", "while_statement")
_HOLDS_STATEMENTS = frozenset(
    [
        "module",
        "block",
        "ERROR",
        "expression_statement",
        "decorated_definition",
        "if_statement",
        "elif_clause",
        "else_clause",
        "while_statement",
        "for_statement",
        "try_statement",
        "except_clause",
        "except_group_clause",
        "finally_clause",
        "with_statement",
        "with_clause",
        "with_item",
        "match_statement",
        "case_clause",
        "parenthesized_expression",
    ]
)
_NAMED_STATEMENTS = {"function_definition": "function", "class_definition": "class"}
# Past this many candidates a name is as good as unknown, and a search would grow with the file.
_MAX_CANDIDATES = 32


@dataclass(frozen=True, slots=True)
class Binding:
    # import, assignment, augmented (`x += ...`), with, parameter, function, class or other
    kind: str
    target: Node  # the name that is bound
    statement: Node
    value: Node | None = None  # assigned, entered by `with`, or a parameter's default
    annotation: Node | None = None
    imported: str = ""  # dotted

    @property
    def start(self) -> int:
        """Where it takes effect: in `x = f(x)` the argument is still the old `x`."""
        late = self.kind in ("assignment", "augmented", "function", "class")
        return self.statement.end_byte if late else self.target.end_byte


class Scope:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.bindings: dict[str, list[Binding]] = {}  # `self.x` has entries too
        self.outer_names: set[str] = set()  # declared global or nonlocal
        self.star_imports: list[str] = []
        for binding in self._find():
            self.bindings.setdefault(spelling(binding.target), []).append(binding)
        for bindings in self.bindings.values():
            bindings.sort(key=lambda binding: binding.start)

    def _find(self) -> Iterator[Binding]:
        node = self.node
        if node.type in COMPREHENSIONS:
            for clause in node.named_children:
                if clause.type == "for_in_clause":
                    yield from _targets("other", field(clause, "left"), node)
            return
        if parameters := field(node, "parameters"):
            yield from filter(None, map(_parameter, operands(parameters)))
        body = node if node.parent is None else field(node, "body")
        if body is None:
            return
        stack = [body]
        while stack:
            statement = stack.pop()
            yield from self._bound_by(statement)
            if statement.type in _HOLDS_STATEMENTS:
                stack += statement.named_children
        if b":=" in (body.text or b""):
            for walrus in descendants(body, "named_expression", skip=(*_FUNCTIONS, "class_definition")):
                yield from _targets("assignment", field(walrus, "name"), walrus, field(walrus, "value"))

    def _bound_by(self, node: Node) -> Iterator[Binding]:
        kind = node.type
        if kind == "assignment":
            targets, value = [field(node, "left")], field(node, "right")
            while value and value.type == "assignment":
                targets.append(field(value, "left"))
                value = field(value, "right")
            for target in targets if value else ():
                yield from _targets("assignment", target, node, value, field(node, "type"))
        elif kind == "augmented_assignment":
            yield from _targets("augmented", field(node, "left"), node, field(node, "right"))
        elif kind in _NAMED_STATEMENTS:
            yield from _targets(_NAMED_STATEMENTS[kind], field(node, "name"), node)
        elif kind in ("import_statement", "import_from_statement"):
            yield from self._imports(node)
        elif kind == "for_statement":
            yield from _targets("other", field(node, "left"), field(node, "body") or node)
        elif kind == "as_pattern" and (alias := field(node, "alias")):
            is_with = node.parent is not None and not node.parent.type.startswith("except")
            target = alias.named_child(0) if alias.named_child_count else alias
            yield from _targets(
                "with" if is_with else "other", target, node, node.child(0) if is_with else None
            )
        elif kind == "case_pattern":
            for name in descendants(node, "identifier"):
                if name.parent and name.parent.named_child_count == 1 and name.parent.next_sibling is None:
                    yield Binding("other", name, node)
        elif kind in ("global_statement", "nonlocal_statement"):
            self.outer_names.update(map(text, node.named_children))

    def _imports(self, statement: Node) -> Iterator[Binding]:
        module = "".join(text(field(statement, "module_name")).split())
        if any(child.type == "wildcard_import" for child in statement.named_children):
            self.star_imports.append(module)
        for item in statement.children_by_field_name("name"):
            name, alias = field(item, "name") or item, field(item, "alias")
            if target := alias or name.named_child(0):
                dotted = "".join(text(name if alias else target).split())
                prefix = module + "." * (not module.endswith(".")) if module else ""
                yield Binding("import", target, statement, imported=prefix + dotted)


def _targets(
    kind: str, target: Node | None, statement: Node, value: Node | None = None, annotation: Node | None = None
) -> Iterator[Binding]:
    if target is None:
        return
    target, value = unwrapped(target), value and unwrapped(value)
    if target.type in ("identifier", "attribute"):
        yield Binding(kind, target, statement, value, annotation)
    elif target.type in (*SEQUENCES, "list_splat_pattern", "list_splat"):
        names, values = operands(target), operands(value) if value and value.type in SEQUENCES else []
        is_paired = len(names) == len(values) and not any("splat" in part.type for part in names + values)
        for index, name in enumerate(names):
            if kind == "assignment" and is_paired:
                yield from _targets(kind, name, statement, values[index])
            else:
                yield from _targets(kind if kind == "assignment" else "other", name, statement)


def _parameter(node: Node) -> Binding | None:
    name: Node | None = node
    while name and name.type != "identifier":
        name = field(name, "name") or (name.named_child(0) if name.named_child_count else None)
    is_plain = name is not None and name.parent is not None and "splat" not in name.parent.type
    return name and Binding(
        "parameter", name, node, field(node, "value"), field(node, "type") if is_plain else None
    )


class Scopes:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._scopes: dict[int, Scope] = {}
        self._held_by: dict[int, tuple[Node, ...]] = {}
        self._globals: dict[str, list[Binding]] | None = None

    @property
    def module(self) -> Scope:
        return self.of(self._root)

    def of(self, node: Node) -> Scope:
        """The scope that a module, function, class or comprehension opens."""
        if node.id not in self._scopes:
            self._scopes[node.id] = Scope(node)
        return self._scopes[node.id]

    def around(self, node: Node) -> Iterator[Scope]:
        """The scopes in which a name there is looked up, innermost first."""
        for position, opener in enumerate(self._openers(node)):
            if not position or opener.type != "class_definition":
                yield self.of(opener)
        yield self.module

    def _openers(self, node: Node) -> tuple[Node, ...]:
        """Return the functions, classes and comprehensions whose scopes hold the node, innermost first."""
        path, known = [node], self._held_by
        for up in ancestors(node) if node.id not in known else ():
            path.append(up)
            if up.id in known:
                break
        found = known.get(path[-1].id, ())
        for child, up in reversed(list(pairwise(path))):
            # Defaults, annotations and base classes belong to the scope outside.
            if up.type in _SCOPES and (up.type in COMPREHENSIONS or child == field(up, "body")):
                found = (up, *found)
            known[child.id] = found
        return found

    def reaching(self, use: Node) -> list[Binding]:
        """The bindings that a name, or an attribute such as `self.x`, may have at this use."""
        name, runs_later = spelling(use), False
        for scope in self.around(use):
            if bindings := scope.bindings.get(name):
                found = bindings if runs_later else _reaching(bindings, use)
                if found and name not in scope.outer_names:
                    return found[-_MAX_CANDIDATES:] + self._set_elsewhere(name, scope)
                if (
                    scope.node.type in _FUNCTIONS
                    and name not in scope.outer_names
                    and use.type == "identifier"
                ):
                    return []
            runs_later = runs_later or scope.node.type in _FUNCTIONS
        return self._set_elsewhere(name, self.module)

    def _set_elsewhere(self, name: str, scope: Scope) -> list[Binding]:
        return self._globals_set_in_functions().get(name, []) if scope.node == self._root else []

    def _globals_set_in_functions(self) -> dict[str, list[Binding]]:
        if self._globals is None:
            self._globals = {}
            data, start = self._root.text or b"", self._root.start_byte
            for match in re.finditer(rb"global[ \t]", data):
                keyword = self._root.descendant_for_byte_range(start + match.start(), start + match.end() - 1)
                if keyword and keyword.type == "global" and keyword.parent:
                    scope = next(self.around(keyword))
                    for name in map(text, keyword.parent.named_children) if scope is not self.module else ():
                        self._globals.setdefault(name, []).extend(
                            scope.bindings.get(name, ())[:_MAX_CANDIDATES]
                        )
        return self._globals


def _reaching(bindings: list[Binding], use: Node) -> list[Binding]:
    if bindings[0].statement.type in COMPREHENSIONS:
        return bindings
    if len(bindings) == 1 and bindings[0].kind == "parameter" and bindings[0].start <= use.start_byte:
        return bindings
    count = bisect_right(bindings, use.start_byte, key=lambda binding: binding.start)
    found, sure = [], None
    for binding in reversed(bindings[max(count - _MAX_CANDIDATES, 0) : count]):
        if not is_in_other_branch(binding.statement, use):
            found.append(binding)
            if _always_runs_before(binding, use):
                sure = binding
                break
    # A later binding comes round again, unless each pass of the loop first makes a sure one.
    for loop in ancestors(use) if count < len(bindings) else ():
        if loop.type in _SCOPES and loop.type not in COMPREHENSIONS:
            break
        if loop.type in _LOOPS and not (sure and encloses(loop, sure.target)):
            later = bindings[count : count + _MAX_CANDIDATES]
            found += [binding for binding in later if encloses(loop, binding.target) and binding not in found]
    return sorted(found, key=lambda binding: binding.start)


def _always_runs_before(binding: Binding, use: Node) -> bool:
    if binding.kind == "parameter":
        return True
    if binding.statement.type == "block":  # a loop's variable
        return encloses(binding.statement, use)
    for up in ancestors(binding.statement):
        is_with_body = up.parent is not None and up.parent.type == "with_statement"
        if encloses(up, use):
            return True
        if (up.type == "block" and not is_with_body) or up.type in ("except_clause", "case_clause"):
            return False
    return True


def is_in_other_branch(statement: Node, use: Node) -> bool:
    """Whether the two are in different arms of one `if`, outside any loop that could join them."""
    child = statement
    for up in ancestors(statement):
        if encloses(up, use):
            is_arm = up.type == "if_statement" and child != field(up, "condition")
            return is_arm and not any(outer.type in _LOOPS for outer in ancestors(up))
        child = up
    return False
