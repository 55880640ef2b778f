"""Reads the events of one Python function, or of a module's body, and of the functions inside it."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from functools import cache

from tree_sitter import Node, Query, QueryCursor

from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import BESIDE, POINTER_OF, Event, Region, origin
from rawguard.lint.facts.python import execution
from rawguard.lint.facts.python.library_calls import library_roles
from rawguard.lint.facts.python.origins import Origins
from rawguard.lint.syntax.python.file import PythonFile, language
from rawguard.lint.syntax.python.references import nested_name
from rawguard.lint.syntax.python.syntax import (
    arguments_of,
    call_of,
    field,
    items_of,
    last_name,
    literal,
    outermost,
    text,
    unwrapped,
)
from rawguard.lint.syntax.text import last_words
from rawguard.lint.syntax.trees import ancestors, operands

FUNCTIONS = ("function_definition", "lambda")
_OF_NOTE = ("call", "with_statement", "decorator", "global_statement", *FUNCTIONS, *execution.BRANCHING)
_LOOKS_AT_STRIDES = re.compile(rb"\.\s*+(%s)\b" % "|".join(sorted(api.STRIDE_WORDS)).encode())
_DULL_METHODS = last_words(api.DULL_METHODS)
_DULL_FUNCTIONS = last_words(set(dir(builtins)) - {"compile", "open"})
_MAY_TAKE_POINTER = re.compile(rb"ptr|pointer|\(\s*\*")
_COMMAND_LINE = re.compile(rb"argv(?:\s*\[(?!0\])|\s*\))")


@cache
def _query() -> Query:
    return Query(language(), "[{}] @node".format(" ".join(f"({kind})" for kind in _OF_NOTE)))


def nodes_of_note(node: Node) -> list[Node]:
    """Return the nodes in a tree that make events or regions, each before those that it holds."""
    nodes = QueryCursor(_query()).captures(node).get("node", [])
    return sorted(nodes, key=lambda each: (each.start_byte, -each.end_byte))


class EventReader:
    def __init__(
        self,
        file: PythonFile,
        origins: Origins | None,
        own_guards: tuple[str, ...],
    ) -> None:
        self._file = file
        self._origins = origins  # None outside functions, where there are no parameters
        self._own_guards = own_guards
        self._entered: dict[int, int] = {}  # from the id of a `with` item to the end of its statement

    def events_of(self, node: Node) -> Iterator[Event]:
        if node.type == "call":
            callee = unwrapped(field(node, "function") or node)
            if not self._is_dull(node, callee):
                yield from self._call(node, callee)
        elif node.type == "with_statement":
            for item in items_of(node):
                self._entered[item.value.id] = node.end_byte
                if event := self._entering(item.value, node.end_byte):
                    yield event
        elif node.type == "lambda" and self._origins:
            yield Event(
                Role.CALL | Role.DEFERRED | Role.UNSURE,
                node.start_byte,
                node.start_byte + 6,
                nested_name(node),
            )

    def of_decorator(self, decorator: Node, roles: int) -> Iterator[Event]:
        """Yield the event of applying a decorator, whose own call, if it is one, has another."""
        value = unwrapped(next(iter(operands(decorator)), decorator))
        callee = field(value, "function") or value
        if roles & Role.DECORATES or callee == value:
            names = self._followable(self._names(callee))
            roles |= Role.READS_STRIDES * ("contig" in text(callee).lower())
            roles |= Role.GUARD * (text(last_name(callee)) in self._own_guards)
            yield Event(roles | Role.CALL * bool(names), *last_name(callee).byte_range, "|".join(names))

    def _names(self, node: Node) -> list[str]:
        return sorted(self._file.names_of(node))

    def _is_dull(self, call: Node, callee: Node) -> bool:
        """Tell the commonest calls, of builtins and of tensors' methods, before any name is looked up."""
        last = (callee.text or b"").rpartition(b".")
        return last[2] in (_DULL_METHODS if last[1] else _DULL_FUNCTIONS) and call.id not in self._entered

    def _call(self, call: Node, callee: Node) -> Iterator[Event]:
        is_indexed = callee.type == "subscript"
        if is_indexed:
            has_grid = bool(api.GRID.search(self._file.code_of(field(callee, "subscript"))))
            callee = _kernel_in(unwrapped(field(callee, "value") or callee))
        names, span = self._names(callee), last_name(callee).byte_range
        if is_indexed:
            roles, name = (
                Role.INDEXED | Role.LAUNCH * (has_grid or any(map(api.MADE_KERNEL.fullmatch, names))),
                "",
            )
            names = self._followable(names)
        else:
            yield from self._thread(call, names)
            roles, name = library_roles(self._file, call, callee, names)
            names = [] if roles and not name.startswith(".") else self._followable(names)
            is_given = (
                names == []
                and callee.type == "identifier"
                and self._origins
                and self._origins.of(callee) == text(callee)
            )
            if (
                names
                and api.SELECTOR.fullmatch(text(last_name(callee)))
                and literal(arguments_of(call).get(0)) == 0
            ):
                roles |= Role.SELECTS | Role.DEVICE_ZERO
            roles |= Role.READS_STRIDES * bool(names and "contig" in text(last_name(callee)).lower())
            roles |= Role.CALLS_BACK * bool(is_given) | Role.LAUNCH * _is_given_a_grid(call)
            roles |= Role.CALL * bool(names) | self._as_context(call, callee, roles)
        until = self._entered.get(call.id, 0)
        if roles & Role.GUARD and _is_in_loop(call):
            roles ^= (
                Role.GUARD | Role.STREAM_GUARD
            )  # It visits devices, and the function is about no one of them.
        if roles & (Role.GUARD | Role.STREAM_GUARD) and not until:
            until = 0 if _is_put_on_a_stack(call) else span[1]
        wants_arguments = roles & (Role.CALL | Role.INDEXED | Role.LAUNCH) or _MAY_TAKE_POINTER.search(
            call.text or b""
        )
        arguments = self._origins.of_arguments(call) if self._origins and wants_arguments else []
        if any(each.rpartition("=")[2].startswith(POINTER_OF) for each in arguments) and not _is_pointer(
            callee
        ):
            roles |= Role.TAKES_POINTERS | Role.HANDS_ON_STREAM * self._hands_on_stream(call, callee)
        if roles:
            roles |= Role.ENTERS * (call.id in self._entered)
            via = "" if roles & Role.CALL and name.startswith(".") and not roles & Role.STARTS_CUDA else name
            yield Event(roles, *span, "|".join(names), arguments, via, until)

    def _hands_on_stream(self, call: Node, callee: Node) -> bool:
        given = arguments_of(call)
        values = map(self._file.value_of, (*given.positional, *given.keywords.values()))
        is_handed = any(api.RAW_STREAM in self._file.text.code[slice(*each.byte_range)] for each in values)
        return is_handed and not api.ONLY_ORDERS.search(text(callee))

    def _as_context(self, call: Node, callee: Node, roles: int) -> int:
        """Return the role of a context manager that is the config's, or a look-alike of PyTorch's."""
        name = text(last_name(callee))
        if name in self._own_guards:
            return Role.GUARD
        may_select = name in api.GUARD_METHODS or (call.id in self._entered and api.GUARD_LIKE.search(name))
        if roles or not may_select or self._file.name_of(callee).startswith(("torch.", "cupy.")):
            return 0
        return Role.STREAM_GUARD * (not arguments_of(call).is_empty)

    def _entering(self, value: Node, until: int) -> Event | None:
        """Return the event of a `with` item that is no call, such as a variable or `array.device`."""
        if value.type == "conditional_expression":
            self._entered.update((unwrapped(choice).id, until) for choice in operands(value)[::2])
        if value.type in ("call", "conditional_expression"):
            return None
        makers = [name.removesuffix("()") for name in self._names(value) if name.endswith("()")]
        made = self._file.value_of(value)
        is_near = made.type == "call" and self._file.function_around(made) == self._file.function_around(
            value
        )
        roles = library_roles(self._file, made, field(made, "function") or made, makers)[0] if is_near else 0
        if not roles & Role.GUARD:
            is_guard = any(api.CALLS.get(name, 0) & Role.ANY_SELECTION for name in makers)
            roles = Role.STREAM_GUARD * bool(is_guard or api.GUARD_LIKE.search(text(last_name(value))))
        names = [] if roles else self._followable(makers)
        roles = roles & Role.ANY_SELECTION | Role.CALL * bool(names)
        return Event(roles | Role.ENTERS, *value.byte_range, "|".join(names), until=until) if roles else None

    def _thread(self, call: Node, names: list[str]) -> Iterator[Event]:
        for name in api.THREAD_STARTERS.keys() & names:
            target = arguments_of(call).get(*api.THREAD_STARTERS[name])
            is_prepared = "Pool" in name and b"initializer" in self._file.text.code
            if target and not is_prepared:
                if self._file.callee_of(target) == "functools.partial":
                    target = arguments_of(target).get(0) or target
                start, end = last_name(target).byte_range
                end = start + len("lambda") if target.type == "lambda" else end
                yield Event(Role.SPAWNS, start, end, "|".join(self._followable(self._names(target))))

    @staticmethod
    def _followable(names: list[str]) -> list[str]:
        """Return the names that may be the project's, or a function that its C++ exports."""
        kept = []
        for name in names:
            root, _, rest = name.partition(".")
            is_unknown = root.startswith("?") and "_" not in name.rpartition(".")[2][1:-1]
            # A global that no statement in sight sets is often an extension that was loaded late.
            is_late = (
                root == "builtins" and "." in rest and rest.partition(".")[0].encode() not in _DULL_FUNCTIONS
            )
            if is_late or not (
                root in api.NOT_THE_PROJECTS or is_unknown or (root == "torch" and "." not in rest)
            ):
                kept.append(name)
        return kept

    def looks_at_strides(self, function: Node) -> Iterator[Event]:
        """Yield an event for the first look at each parameter's strides."""
        seen = {""}
        for match in _LOOKS_AT_STRIDES.finditer(self._file.text.code, *function.byte_range):
            word = function.descendant_for_byte_range(*match.span(1))
            holder = field(word and word.parent, "object")
            source = self._origins.of(holder) if self._origins and holder else ""
            # `t.contiguous() for t in (q, k)` may be about any of them.
            name = origin(source) or ("*" if holder and holder.type == "identifier" else "")
            is_of_another = source.startswith(BESIDE) and match[1] == b"view"
            if name not in seen and not is_of_another and not (holder and _is_copied_elsewhere(holder)):
                seen.add(name)
                yield Event(Role.READS_STRIDES, *match.span(1), arguments=[name])

    def reads_of_the_command_line(self, root: Node) -> Iterator[Event]:
        for match in _COMMAND_LINE.finditer(self._file.text.code):
            word = root.descendant_for_byte_range(match.start(), match.start() + 3)
            if word and word.type == "identifier" and not self._file.function_around(word):
                yield Event(Role.SCRIPT, *word.byte_range)


def once_regions(statement: Node, function: Node, code: bytes) -> Iterator[Region]:
    """Yield the blocks that set a `global` variable only for as long as it is unset."""
    for name in map(text, operands(statement)):
        test = rf"if\s[\s(]*(?:not\s+{name}|{name}\s+is\s+None)[\s)]*:".encode()
        for match in re.compile(test).finditer(code, *function.byte_range):
            keyword = function.descendant_for_byte_range(match.start(), match.start() + 2)
            block = field(keyword and keyword.parent, "consequence")
            if block and re.compile(rf"\b{name}\s*=(?!=)".encode()).search(code, *block.byte_range):
                yield Region(*block.byte_range, Role.ONCE | Role.KEPT)


def _kernel_in(callee: Node) -> Node:
    is_wrapped = (
        callee.type == "call" and text(last_name(field(callee, "function") or callee)) in api.KERNEL_WRAPPERS
    )
    return (is_wrapped and arguments_of(callee).get(0)) or callee


def _is_copied_elsewhere(tensor: Node) -> bool:
    """Tell whether this is the `x` of `y = x.contiguous()`, or of one whose result is dropped."""
    method = tensor.parent
    call = call_of(method) if method and text(field(method, "attribute")) == "contiguous" else None
    holder = call.parent if call and tensor.type == "identifier" else None
    target = field(holder, "left") if holder and holder.type == "assignment" else None
    if target and target.type == "identifier":
        return text(target) != text(tensor)
    return holder is not None and holder.type == "expression_statement"


def _is_given_a_grid(call: Node) -> bool:
    keywords = arguments_of(call).keywords if b"grid" in (call.text or b"") else {}
    return "grid" in keywords and not api.LAUNCH_KEYWORDS.isdisjoint(keywords)


def _is_in_loop(node: Node) -> bool:
    return any(up.type == "for_statement" for up in ancestors(node))


def _is_pointer(callee: Node) -> bool:
    return api.HOLDS_POINTER.search(text(last_name(callee))) is not None


def _is_put_on_a_stack(call: Node) -> bool:
    holder = outermost(call).parent
    if holder is None:
        return False
    callee = field(holder.parent, "function") if holder.type == "argument_list" else holder
    return callee is not None and text(last_name(callee)) in ("enter_context", "__enter__")
