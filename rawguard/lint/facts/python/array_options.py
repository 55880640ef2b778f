"""The dtype or the device that an argument stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from tree_sitter import Node

from rawguard.lint.api import array_names as names
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, literal, text, unwrapped
from rawguard.lint.syntax.trees import operands

T = TypeVar("T")

_MAX_DEPTH = 60


class Array(NamedTuple):
    library: str  # torch, cupy or numpy
    on_gpu: bool | None = None  # None if it may be either
    dtype: str | None = None  # as NumPy names it
    may_be_scalar: bool = False  # NumPy gives a scalar for a single element


def agreed(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


class Options:
    def __init__(self, file: PythonFile, array_of: Callable[[Node | None], Array | None]) -> None:
        self._file = file
        self._array_of = array_of  # for `x.dtype` and `x.device`

    def dtype_of(self, node: Node | None) -> str | None:
        array = self._array_of(node)
        return array.dtype if array else None

    def dtype_of_numbers(self, nodes: list[Node | None]) -> str | None:
        """Of an array made from these literals, sizes and lists of them."""
        kinds: set[str | None] = set()
        while nodes and None not in kinds:
            node = nodes.pop()
            value = node and self._file.value_of(node)
            if value and value.type in ("list", "tuple") and node and value == unwrapped(node):
                nodes += operands(value) or [None]
            elif value and (self._file.callee_of(value) in ("builtins.len", "builtins.int")):
                kinds.add("int64")
            elif value and value.type == "attribute" and text(field(value, "attribute")) == "size":
                kinds.add("int64" if self._array_of(field(value, "object")) else None)
            else:
                number = literal(value)
                is_huge = isinstance(number, int) and abs(number) >= 2**63
                by_type = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
                kinds.add(None if is_huge else by_type.get(type(number)))
        return next(
            (kind for kind in (None, "complex128", "float64", "int64", "bool") if kind in kinds), None
        )

    def dtype(self, node: Node | None) -> str | None:
        if node is None:
            return None
        node = self._file.value_of(node)
        if node.type == "call" and self._file.callee_of(node) in ("numpy.dtype", "cupy.dtype"):
            node = self._file.value_of(arguments_of(node).get(0) or node)
        if node.type == "attribute" and text(field(node, "attribute")) == "dtype":
            return self.dtype_of(field(node, "object"))
        if isinstance(written := literal(node), str):
            module, name = "numpy", names.NUMPY_DTYPE_CODES.get(written.lstrip("<=|"), written)
        else:
            # CuPy's dtypes are NumPy's, so `xp.float32` may be either.
            spellings = (re.sub(r"^cupy\.", "numpy.", name) for name in self._file.names_of(node))
            module, _, name = (agreed(spellings) or "?").partition(".")
        if module == "torch":
            name = names.TORCH_DTYPE_ALIASES.get(name, name)
        elif module == "numpy" or (module == "builtins" and name in ("int", "float", "complex")):
            name = names.NUMPY_DTYPE_ALIASES.get(name, name)
        elif (module, name) != ("builtins", "bool"):
            return None
        return name if name in names.DTYPES else None

    def device(self, node: Node | None) -> bool | None:
        for _ in range(_MAX_DEPTH):
            if node is None:
                return None
            node = self._file.value_of(node)
            if self._file.callee_of(node) != "torch.device":
                break
            node = arguments_of(node).get(0, "type", "device")
        if node is None:
            return None
        if node.type == "attribute" and text(field(node, "attribute")) == "device":
            array = self._array_of(field(node, "object"))
            return array.on_gpu if array else None
        if self._file.callee_of(node) == "torch.cuda.current_device" or node.type == "integer":
            return True
        # Also an f-string, or the start of `"cuda:%d" % n` or of `"cuda:{}".format(n)`.
        is_text = node.type in ("string", "binary_operator", "call")
        kind = re.match(r"""[fFrRuU]*['"](cuda|cpu|meta)[:'"]""", text(node)) if is_text else None
        return kind[1] == "cuda" if kind else None
