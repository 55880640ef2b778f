"""Launches of CuPy's raw kernels, with each kernel's C++ where the file holds it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Function
from rawguard.lint.syntax.python.embedded import Embedded, embed
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    arguments_of,
    call_of,
    decorators_of,
    field,
    last_name,
    literal,
    outermost,
    text,
    unwrapped,
)
from rawguard.lint.syntax.trees import descendants, operands, span_of

_KEEP_TEXT = ("strip", "lstrip", "rstrip")
_MAX_PIECES = 64


@dataclass(frozen=True)
class RawKernel:
    """A kernel whose definition is in the file."""

    embedded: Embedded  # `embedded.outside` turns a span of the C++ into one of the Python file
    function: Function
    maker: Node  # the call of `RawKernel` or `RawModule`
    pieces: tuple[Embedded, ...]  # all the known strings that are compiled together, this one included
    is_whole: bool  # nothing unknown is joined to them

    @property
    def cpp(self) -> CppFile:
        return self.embedded.file


@dataclass(frozen=True)
class RawLaunch:
    call: Node
    arguments: list[Node] | None  # None unless the tuple is in sight; a `*rest` is a `list_splat`
    name: str | None  # as given to `RawKernel` or `get_function`
    kernel: RawKernel | None

    @property
    def span(self) -> Span:
        """The callee's name, to report on."""
        callee = unwrapped(field(self.call, "function") or self.call)
        if callee.type == "call":
            callee = field(callee, "function") or callee
        return span_of(last_name(callee))

    @property
    def has_splat(self) -> bool:
        return any("splat" in argument.type for argument in self.arguments or ())


def raw_launches(file: PythonFile) -> list[RawLaunch]:
    """In order. The kernel may be called at once, or through names, `self.x` and functions that return it."""
    finder = _Finder(file)
    calls: dict[int, Node] = {}
    seen: set[str] = set()
    handles = [call for call in file.calls("RawKernel", "get_function") if finder.handle(call) == call]
    while handles:
        calls.update((call.id, call) for handle in handles if (call := call_of(handle)))
        holders = {name for handle in handles for name in _holders(file, handle)} - seen
        seen |= holders
        references = file.references(*sorted(holders))
        handles = [
            node
            for reference in references
            for node in (reference, call_of(reference))
            if node and finder.handle(node)
        ]
    launches = map(finder.launch, sorted(calls.values(), key=lambda call: call.start_byte))
    return [launch for launch in launches if launch]


def _holders(file: PythonFile, handle: Node) -> Iterator[str]:
    """The names that it is assigned to, or the function that returns it."""
    parent = outermost(handle).parent
    if parent and parent.type == "return_statement" and (function := file.function_around(parent)):
        yield text(field(function, "name"))
    if parent and parent.type in ("expression_list", "tuple"):
        parent = parent.parent
    while parent and parent.type == "assignment" and (target := field(parent, "left")):
        for name in operands(target) if "pattern" in target.type else [target]:
            if last_name(name).type == "identifier":
                yield text(last_name(name))
        parent = parent.parent


class _Finder:
    def __init__(self, file: PythonFile) -> None:
        self._file = file
        self._embedded: dict[int, Embedded] = {}
        self._results: dict[int, Node | None] = {}

    def launch(self, call: Node) -> RawLaunch | None:
        handle = self.handle(field(call, "function"))
        if handle is None:
            return None
        is_direct = self._file.callee_of(handle) == "cupy.RawKernel"
        maker = handle if is_direct else self._value(field(field(handle, "function"), "object"))
        name_node = self._value(arguments_of(handle).get(int(is_direct), "name"))
        name = value if isinstance(value := literal(name_node), str) else None
        kernel = self._kernel(maker, name) if maker and name else None
        return RawLaunch(call, self._tuple(arguments_of(call).get(2, "args")), name, kernel)

    def handle(self, node: Node | None) -> Node | None:
        """The call of `RawKernel` or `get_function` that the expression stands for."""
        value = self._value(node)
        if value is None or value.type != "call" or (callee := field(value, "function")) is None:
            return None
        if self._file.name_of(callee) == "cupy.RawKernel":
            return value
        if callee.type != "attribute" or text(last_name(callee)) != "get_function":
            return None
        module = self._value(field(callee, "object"))
        return value if module and self._file.callee_of(module) == "cupy.RawModule" else None

    def _value(self, node: Node | None) -> Node | None:
        """Through names that have one value besides None, and the file's functions that have one result."""
        for _ in range(_MAX_PIECES):
            if node is None:
                return None
            node = unwrapped(node)
            is_call = node.type == "call"
            bindings = [
                binding
                for binding in self._file.bindings((field(node, "function") or node) if is_call else node)
                if not (binding.kind == "assignment" and binding.value and binding.value.type == "none")
            ]
            if not bindings and not is_call:
                return self._class_constant(node) or node
            if len(bindings) != 1 or bindings[0].kind != ("function" if is_call else "assignment"):
                return node
            node = self._result(bindings[0].statement) if is_call else bindings[0].value
        return None

    def _class_constant(self, node: Node) -> Node | None:
        """The value of `self.x` or `cls.x`, where `x` is set in the body of the class."""
        method = self._file.function_around(node) if text(field(node, "object")) in ("self", "cls") else None
        owner = method and next(self._file.scopes.around(method))
        if owner is None or owner.node.type != "class_definition":
            return None
        bindings = owner.bindings.get(text(last_name(node)), [])
        is_constant = len(bindings) == 1 and bindings[0].kind == "assignment" and bindings[0].value
        return self._file.value_of(is_constant) if is_constant else None

    def _result(self, function: Node) -> Node | None:
        if function.id not in self._results:
            returns = list(descendants(function, "return_statement", skip=("function_definition",)))
            only_caches = all(re.search("cache|memoize", text(each)) for each in decorators_of(function))
            is_plain = len(returns) == 1 and only_caches
            self._results[function.id] = next(iter(operands(returns[0])), None) if is_plain else None
        return self._results[function.id]

    def _tuple(self, node: Node | None) -> list[Node] | None:
        if node is None:
            return None
        value = self._file.value_of(node)
        # A list that has a name may have grown since.
        is_fixed = value.type in ("tuple", "expression_list") or (value.type == "list" and value == node)
        return [unwrapped(item) for item in operands(value)] if is_fixed else None

    def _kernel(self, maker: Node, name: str) -> RawKernel | None:
        strings = self._strings(arguments_of(maker).get(0, "code"))
        for string in strings:
            if string and string.id not in self._embedded:
                self._embedded[string.id] = embed(self._file, string)
        pieces = tuple(self._embedded[string.id] for string in strings if string)
        plain_name = name.partition("<")[0].rpartition("::")[2].strip()
        found = [
            (piece, function)
            for piece in pieces
            for function in piece.file.functions_named(plain_name)
            if function.is_kernel
        ]
        return RawKernel(*found[0], maker, pieces, None not in strings) if len(found) == 1 else None

    def _strings(self, code: Node | None) -> list[Node | None]:
        """The literals that are joined to make the source, with None for each part that is unknown."""
        strings: list[Node | None] = []
        pending = [code]
        for _ in range(_MAX_PIECES):
            if not pending:
                return strings
            node = self._value(pending.pop())
            callee = field(node, "function")
            if node and node.type in ("string", "concatenated_string"):
                strings.append(node)
            elif node and node.type == "binary_operator" and text(field(node, "operator")) == "+":
                pending += [field(node, "right"), field(node, "left")]
            elif node and self._file.callee_of(node) in ("textwrap.dedent", "inspect.cleandoc"):
                pending.append(arguments_of(node).get(0))
            elif callee and callee.type == "attribute" and text(last_name(callee)) in _KEEP_TEXT:
                pending.append(field(callee, "object"))
            else:
                strings.append(None)
        return [None]
