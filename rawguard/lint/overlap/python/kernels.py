"""Launches of Triton, Numba and CuPy kernels, and what those kernels read and write."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from tree_sitter import Node

from rawguard.lint.facts.python.raw_kernels import RawKernel, RawLaunch, raw_launches
from rawguard.lint.overlap.kernels import (
    Access,
    Argument,
    Kernel,
    KernelCall,
    base_parameter,
    is_flag,
    limit_in,
)
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.overlap.terms import Term, compound, operation
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    arguments_of,
    decorators_of,
    field,
    last_name,
    spelling,
    text,
    unwrapped,
    written,
)
from rawguard.lint.syntax.trees import ancestors, descendants, operands, span_of

_TRITON = re.compile(r"(?:.*\.)?(?:triton\w*|gluon)(?:\.\w+)*\.jit")
_SUBSCRIPTING = re.compile(r"(?:.*\.)?(?:cuda\.jit|jit\.rawkernel)")
_LAUNCHING_MODULES = (b"triton", b"numba", b"cupyx")
_WRAPPERS = ("wrap_triton", "capture_triton")
_BARRIER = re.compile(r"sync(?:threads|warp)|shfl|barrier")
_TRITON_ACCESSES = {"load": ("reads",), "store": ("writes",)}
# These hand a pointer on, and what is done with it then is seen.
_KEEP_A_POINTER = ("make_block_ptr", "advance", "multiple_of", "max_contiguous", "len", "to")
_LANGUAGES = ("tl", "math", "libdevice")
_TAKES_A_POINTER = re.compile(r"atomic|descriptor|inline_asm")


class _Definition(NamedTuple):
    parameters: list[str]
    read: Callable[[], Kernel]


class Kernels:
    def __init__(self, file: PythonFile, terms: Terms) -> None:
        self._file = file
        self._terms = terms
        self._inside = Terms(file, in_kernel=True)
        self._has_cupy = file.text.uses(b"cupy")
        self._read: dict[object, Kernel] = {}

    def launched(self, call: Node) -> KernelCall | None:
        """None unless the call is sure to be a launch."""
        callee = unwrapped(field(call, "function") or call)
        if callee.type == "subscript":
            return self._with_grid(call, callee)
        if raw := self._raw_launches.get(call.id):
            return self._raw(raw)
        # CuPy's kernels take `(grid, block, arguments)`, whatever made them.
        if not self._has_cupy:
            return None
        given = arguments_of(call)
        packed = given.get(2, "args")
        packed = packed and self._file.value_of(packed)
        if packed is None or packed.type != "tuple":
            return None
        kernel = self._defined(callee)
        shapes = [given.get(0, "grid"), given.get(1, "block")]
        is_shaped = all(
            shape
            and (
                self._file.value_of(shape).type == "tuple"
                or re.search("(?i)grid|block|thread", self._file.code_of(shape))
            )
            for shape in shapes
        )
        is_named = re.search("(?i)kern", self._file.code_of(callee)) or self._terms.of(callee).name in (
            "get_function",
            "RawKernel",
        )
        return (
            self._call(callee, kernel, operands(packed), {}) if kernel or (is_shaped and is_named) else None
        )

    @cached_property
    def _raw_launches(self) -> dict[int, RawLaunch]:
        launches = raw_launches(self._file) if self._file.text.mentions(b"RawKernel", b"RawModule") else []
        return {launch.call.id: launch for launch in launches}

    def _raw(self, launch: RawLaunch) -> KernelCall:
        kernel = None
        if launch.kernel:
            parameters = [each.name for each in launch.kernel.function.parameters]
            kernel = _Definition(parameters, partial(self._read_cpp, launch.kernel))
        call = self._call(field(launch.call, "function") or launch.call, kernel, launch.arguments or [], {})
        return call._replace(span=launch.span, name=launch.name or call.name)

    def _read_cpp(self, kernel: RawKernel) -> Kernel:
        from rawguard.lint.overlap.cpp.kernels import Kernels as CppKernels

        if kernel.function not in self._read:
            self._read[kernel.function] = CppKernels(kernel.cpp).of(kernel.function)
        return self._read[kernel.function]

    def _with_grid(self, call: Node, subscript: Node) -> KernelCall | None:
        callee = unwrapped(field(subscript, "value") or subscript)
        if callee.type == "call" and text(last_name(field(callee, "function") or callee)) in _WRAPPERS:
            callee = arguments_of(callee).get(0) or callee
        kernel = self._defined(callee)
        if kernel is None and not self._is_foreign_kernel(callee, subscript):
            return None
        inside = field(call, "arguments") or call
        positional = [
            each for each in operands(inside) if each.type not in ("keyword_argument", "dictionary_splat")
        ]
        return self._call(callee, kernel, positional, arguments_of(call).keywords)

    def _is_foreign_kernel(self, callee: Node, subscript: Node) -> bool:
        """As opposed to a table of functions."""
        grid = subscript.children_by_field_name("subscript")
        if not grid:
            return False
        if self._file.value_of(callee).type in ("dictionary", "list", "tuple", "dictionary_comprehension"):
            return False
        name, value = text(last_name(callee)), self._file.value_of(grid[0])
        is_grid = re.search("(?i)grid|blocks", self._file.code_of(grid[0])) or value.type == "lambda"
        is_shape = value.type == "tuple" or len(grid) > 1
        is_named = re.search(r"kernel(?!s|_?(?:map|table|cache|dict))", name)
        if is_named:
            return bool(is_grid or is_shape)
        is_single = value.type == "tuple" and len(operands(value)) == 1
        return bool(is_grid or is_single) and self._file.text.uses(*_LAUNCHING_MODULES)

    def _call(
        self, callee: Node, kernel: _Definition | None, positional: list[Node], keywords: dict[str, Node]
    ) -> KernelCall:
        names = list(kernel.parameters if kernel else ())
        pairs = []
        for node in positional:
            if node.type == "list_splat":
                names = []
            else:
                pairs.append((names.pop(0) if names else "", node))
        arguments = [
            Argument(name, self._terms.of(node), written(node)) for name, node in (*pairs, *keywords.items())
        ]
        name = last_name(unwrapped(callee))
        return KernelCall(span_of(name), text(name), kernel.read if kernel else None, arguments)

    # Kernels written in Python

    def _defined(self, callee: Node) -> _Definition | None:
        bindings = self._file.bindings(self._file.value_of(callee))
        if len(bindings) != 1 or bindings[0].kind != "function":
            return None
        function, names = bindings[0].statement, []
        for decorator in decorators_of(function):
            value = decorator.named_child(0)
            value = field(value, "function") or value
            names += [*self._file.names_of(value), spelling(value or decorator)]
        is_triton = any(_TRITON.fullmatch(name) for name in names)
        if not is_triton and not any(_SUBSCRIPTING.fullmatch(name) for name in names):
            return None
        declared = [self._file.code_of(each) for each in operands(field(function, "parameters") or function)]
        parameters = [re.split(r"[\s:=]", each)[0] for each in declared if each not in ("*", "/")]
        pointers = {re.split(r"[\s:=]", each)[0] for each in declared if "constexpr" not in each}
        return _Definition(parameters, partial(self._summarise, function, pointers, is_triton=is_triton))

    def _summarise(self, function: Node, pointers: set[str], *, is_triton: bool) -> Kernel:
        if function.id in self._read:
            return self._read[function.id]
        body = field(function, "body") or function
        code = self._file.code_of(body)
        kernel = self._read[function.id] = Kernel(
            has_barrier=_BARRIER.search(code) is not None, limit=limit_in(code, pointers)
        )
        for node in descendants(body, "call", *(() if is_triton else ("subscript",))):
            if node.type == "call":
                self._note_call(kernel, node, pointers)
            else:
                self._note_subscript(kernel, node, pointers)
        unseen = pointers - kernel.reads.keys() - kernel.writes.keys()
        kernel.escaping.update(unseen.intersection(re.findall(r"\w+", code)))
        return kernel

    def _note_call(self, kernel: Kernel, call: Node, pointers: set[str]) -> None:
        callee = spelling(field(call, "function") or call)
        name, given = callee.rpartition(".")[2], arguments_of(call)
        if name in _TRITON_ACCESSES:
            pointer = _plain_pointer(self._inside.of(given.get(0, "pointer")))
            kernel.record(
                pointer, Access(pointer, _is_sure(self._file, call)), pointers, *_TRITON_ACCESSES[name]
            )
        elif _TAKES_A_POINTER.search(callee) or not (
            name in _KEEP_A_POINTER or callee.partition(".")[0] in _LANGUAGES
        ):
            passed = (self._inside.of(node) for node in (*given.positional, *given.keywords.values()))
            kernel.escaping.update(filter(None, (base_parameter(term, pointers) for term in passed)))

    def _note_subscript(self, kernel: Kernel, node: Node, pointers: set[str]) -> None:
        parent = node.parent
        if parent is None or (parent.type == "subscript" and field(parent, "value") == node):
            return
        array, indices = self._inside.of(field(node, "value")), self._inside.indices(node)
        while array.kind == "index":
            array, *indices = (*array.parts, *indices)
        if array.kind == "attribute":  # `x.shape[0]`
            return
        if any(index.kind == "slice" for index in indices):
            kernel.escaping.update(array.owners)
            return
        while parent.type == "pattern_list" and parent.parent:
            node, parent = parent, parent.parent
        is_target = parent.type in ("assignment", "augmented_assignment") and field(parent, "left") == node
        uses = ["writes"] * is_target + ["reads"] * (not is_target or parent.type != "assignment")
        address = operation("+", array, indices[0] if len(indices) == 1 else compound("list", "", indices))
        kernel.record(array, Access(address, _is_sure(self._file, node)), pointers, *uses)


def _plain_pointer(pointer: Term) -> Term:
    """A block pointer, as its base plus an offset."""
    if pointer.parts and (pointer.kind == "carried" or pointer.name == "advance"):
        return pointer._replace(parts=(_plain_pointer(pointer.parts[0]), *pointer.parts[1:]))
    base, offsets = pointer.argument(0, "base"), pointer.argument(3, "offsets")
    return operation("+", base, offsets) if pointer.name == "make_block_ptr" and base and offsets else pointer


def _is_sure(file: PythonFile, node: Node) -> bool:
    for up in ancestors(node):
        condition = field(up, "condition") if up.type in ("if_statement", "elif_clause") else None
        if up.type == "conditional_expression" and len(parts := operands(up)) == 3:
            condition = parts[1]
        if condition and not span_of(condition).holds(node.start_byte) and is_flag(file.code_of(condition)):
            return False
    return True
