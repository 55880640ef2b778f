"""Which calls run when a module is imported, or when one of its functions is called."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node

from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import field, last_name, literal, text, unwrapped
from rawguard.lint.syntax.trees import descendants, operands

_LEAVES = ("identifier", "integer", "float", "comment", "import_statement", "import_from_statement", "type")
_FUNCTIONS = ("function_definition", "lambda")
_EXITS = ("return_statement", "raise_statement")
# After one of these decorators, calling the name still runs the function.
_TRANSPARENT = re.compile(
    r"cache|memoize|once|staticmethod|classmethod|no_grad|inference_mode", re.IGNORECASE
)
_LAZY = ("iter", "map", "filter", "zip", "enumerate", "chain", "cycle", "islice", "partial")


def calls_run_by(file: PythonFile, code: Node) -> Iterator[Node]:
    """The calls and bare decorators that run with a module, or with a function whatever its arguments."""
    parameters = field(code, "parameters")
    names = file.scopes.of(code).bindings.items() if parameters else ()
    unknown = {name for name, bindings in names if bindings[0].kind == "parameter"}
    stack = [field(code, "body") or code]
    while stack:
        node = stack.pop()
        if node.type == "call" or (node.type == "decorator" and b"(" not in (node.text or b"")):
            yield node
        if node.type not in _LEAVES:
            stack += reversed(_parts_that_run(node, unknown))


def _parts_that_run(node: Node, unknown: set[str]) -> list[Node]:
    parts = operands(node)
    if node.type in _FUNCTIONS:
        return [part for part in parts if part == field(node, "parameters")]
    if node.type in ("module", "block"):
        ends = (index for index, part in enumerate(parts) if _ends_block(part, unknown))
        return parts[: next(ends, len(parts)) + 1]
    if node.type == "if_statement":
        running: list[Node] = []
        for arm in (node, *node.children_by_field_name("alternative")):
            condition = field(arm, "condition")
            if condition is None:
                return [*running, arm]
            if_true, if_false = _outcomes(condition, unknown)
            running += [condition, *arm.children_by_field_name("consequence") * if_true]
            if not if_false:
                break
        return running
    if node.type == "conditional_expression" and len(parts) == 3:
        if_true, if_false = _outcomes(parts[1], unknown)
        return parts[:1] * if_true + parts[1:2] + parts[2:] * if_false
    if node.type == "boolean_operator" and len(parts) == 2:
        if_true, if_false = _outcomes(parts[0], unknown)
        return parts if (if_true if text(field(node, "operator")) == "and" else if_false) else parts[:1]
    if _tries_to_return(node):
        return [part for part in parts if not part.type.startswith("except")]
    if node.type == "match_statement" and _mentions(parts[0], unknown):
        return parts[:1]
    if node.type == "generator_expression" and not _is_consumed(node):
        return [iterable for clause in parts[1:2] if (iterable := field(clause, "right"))]
    return parts


def _outcomes(condition: Node, unknown: set[str]) -> tuple[bool, bool]:
    """Whether to follow the code for when it is true, and for when it is false."""
    if unknown and _mentions(condition, unknown):
        return False, False
    truth = _truth(condition)
    return truth is not False, truth is not True


def _mentions(node: Node, names: set[str]) -> bool:
    return not names.isdisjoint(re.findall(r"(?<![\w.])\w+", text(node)))


def _truth(condition: Node) -> bool | None:
    """Its value during an import by a process that has not started CUDA, if that settles it."""
    condition = unwrapped(condition)
    parts = operands(condition)
    if condition.type == "not_operator" and parts:
        inner = _truth(parts[0])
        return None if inner is None else not inner
    if condition.type == "boolean_operator":
        values, decisive = [_truth(part) for part in parts], text(field(condition, "operator")) == "or"
        return decisive if decisive in values else None if None in values else not decisive
    if condition.type == "comparison_operator" and "__name__" in map(text, parts):
        is_negated = re.search(r"!=|\bnot\b", text(condition)) is not None
        return is_negated if re.search("__(mp_)?main__", text(condition)) else None
    name = text(last_name(field(condition, "function") or condition))
    if name == "TYPE_CHECKING" or (name == "is_initialized" and "cuda" in text(condition)):
        return False
    return bool(value) if isinstance(value := literal(condition), int) else None


def _ends_block(statement: Node, unknown: set[str]) -> bool:
    """Whether what follows it never runs on import, or only for some arguments, or only as a fallback."""
    if statement.type != "if_statement":
        return statement.type in _EXITS or _tries_to_return(statement)
    condition, body = field(statement, "condition"), field(statement, "consequence")
    if condition is None or body is None or _outcomes(condition, unknown)[1]:
        return False
    if _truth(condition):
        return any(part.type in _EXITS for part in body.named_children)
    return any(descendants(statement, "return_statement", skip=_FUNCTIONS))


def _tries_to_return(statement: Node) -> bool:
    body = field(statement, "body") if statement.type == "try_statement" else None
    return body is not None and any(part.type == "return_statement" for part in body.named_children)


def _is_consumed(generator: Node) -> bool:
    holder = generator.parent
    if holder and holder.type == "argument_list":
        holder = holder.parent
    if holder and holder.type == "call":
        return text(last_name(field(holder, "function") or holder)) not in _LAZY
    if holder and holder.type == "assignment":
        return "pattern" in (field(holder, "left") or holder).type
    return holder is not None and holder.type in ("list_splat", "for_statement", "for_in_clause")


def callee_of(call: Node) -> Node:
    """Of a call or a bare decorator."""
    return unwrapped(field(call, "function") or next(iter(operands(call)), call))


def function_run_by(file: PythonFile, call: Node) -> Node | None:
    """The file's own function, lambda, method or constructor whose body the call runs."""
    callee = file.value_of(callee_of(call))
    if callee.type == "lambda":
        return callee
    owner = field(callee, "object")
    if owner is None:
        definition = _definition(file, callee)
        is_class = definition is not None and definition.type == "class_definition"
        definition = _method(file, definition, "__init__") if is_class else definition
    else:
        definition = _method(file, _class_of(file, owner), text(last_name(callee)))
    return definition if definition and _runs_when_called(definition) else None


def _definition(file: PythonFile, name: Node) -> Node | None:
    bindings = file.bindings(name)
    return bindings[0].statement if len(bindings) == 1 and bindings[0].kind in ("function", "class") else None


def _class_of(file: PythonFile, owner: Node) -> Node | None:
    if text(owner) in ("self", "cls") and (method := file.function_around(owner)):
        return next(file.scopes.around(method)).node
    value = file.value_of(owner)
    return _definition(file, field(value, "function") or value)


def _method(file: PythonFile, record: Node | None, name: str) -> Node | None:
    if record is None or record.type != "class_definition":
        return None
    bindings = file.scopes.of(record).bindings.get(name, [])
    return bindings[0].statement if len(bindings) == 1 and bindings[0].kind == "function" else None


def _runs_when_called(function: Node) -> bool:
    holder, code = function.parent, function.text or b""
    decorators = operands(holder)[:-1] if holder and holder.type == "decorated_definition" else []
    is_generator = b"yield" in code and any(descendants(function, "yield", skip=_FUNCTIONS))
    is_plain = all(_TRANSPARENT.search(text(decorator)) for decorator in decorators)
    return is_plain and not is_generator and not code.startswith(b"async")
