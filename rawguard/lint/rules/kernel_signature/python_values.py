"""What CuPy sends for an argument that is a number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tree_sitter import Node

from rawguard.lint.facts.python.arrays import array_of, dtype_named
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.syntax import arguments_of, field, literal, text, unwrapped
from rawguard.lint.syntax.trees import operands

PYTHON_DTYPES = {"bool": "bool", "int": "int64", "float": "float64", "complex": "complex128"}
_RESULTS = {
    **{f"builtins.{name}": name for name in PYTHON_DTYPES},
    **dict.fromkeys(("builtins.len", "builtins.ord", "math.ceil", "math.floor", "math.isqrt"), "int"),
    **dict.fromkeys(("time.time", "random.random", "random.uniform"), "float"),
    **{
        f"math.{name}": "float"
        for name in ("sqrt", "exp", "log", "log2", "log10", "pow", "sin", "cos", "tan", "atan2", "radians")
    },
}
_CONSTANTS = frozenset(
    f"{module}.{name}" for module in ("math", "numpy", "cupy") for name in ("pi", "e", "tau", "inf", "nan")
)
_ARRAY_SIZES = ("size", "ndim", "nbytes", "itemsize")
_FOLDED: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
_LARGEST_FOLDED = 2**128
_MAX_STEPS = 200


class Scalar(NamedTuple):
    dtype: str
    python_type: str | None = None  # None for a NumPy scalar
    number: Any = None  # its value, if that is known


def scalar_of(file: PythonFile, node: Node, siblings: list[Node]) -> Scalar | None:
    """`siblings` are the launch's other arguments: in `(x, x.size)`, `x` is an array."""
    return _Evaluation(file, {text(sibling) for sibling in siblings}).of(node)


def _python(name: str, number: Any = None) -> Scalar:
    return Scalar(PYTHON_DTYPES[name], name, number)


class _Evaluation:
    def __init__(self, file: PythonFile, passed: set[str]) -> None:
        self._file = file
        self._passed = passed
        self._steps = 0

    def of(self, node: Node | None) -> Scalar | None:
        self._steps += 1
        if node is None or self._steps > _MAX_STEPS:
            return None
        node = unwrapped(node)
        if type(number := literal(node)).__name__ in PYTHON_DTYPES:
            return _python(type(number).__name__, number)
        if self._file.name_of(node) in _CONSTANTS:
            return _python("float")
        if bindings := self._file.bindings(node):
            return _merged([self._bound(binding) for binding in bindings])
        if node.type == "conditional_expression":
            return _merged([self.of(choice) for choice in operands(node)[::2]])
        if node.type == "unary_operator" and (inner := self.of(field(node, "argument"))):
            is_negated = text(field(node, "operator")) == "-" and inner.number is not None
            number = -inner.number if is_negated else None
            return inner._replace(number=number) if inner.dtype != "bool" else None
        if node.type == "binary_operator":
            left, right = self.of(field(node, "left")), self.of(field(node, "right"))
            return left and right and _combined(left, text(field(node, "operator")), right)
        if node.type == "call":
            return self._call(node)
        return _python("int") if self._is_size(node) else None

    def _bound(self, binding: Binding) -> Scalar | None:
        if binding.kind == "assignment" and binding.value:
            return self.of(binding.value)
        if binding.kind == "parameter" and text(binding.annotation) in ("int", "float"):
            default = self.of(binding.value) if binding.value else _python("int")
            return _python(text(binding.annotation)) if default and default.python_type else None
        holder = binding.target.parent
        if binding.kind == "assignment" and holder and "splat" not in holder.type:
            return _python("int") if _attribute_name(field(binding.statement, "right")) == "shape" else None
        counted = field(holder, "right") if holder and holder.type == "for_statement" else None
        return _python("int") if counted and self._file.callee_of(counted) == "builtins.range" else None

    def _call(self, call: Node) -> Scalar | None:
        callee, first = field(call, "function"), arguments_of(call).get(0)
        name = self._file.name_of(callee)
        if name in _RESULTS:
            inner = self.of(first) if name in ("builtins.int", "builtins.float") else None
            is_kept = inner is not None and (inner.number == 0 or inner.python_type == _RESULTS[name])
            return _python(_RESULTS[name], inner.number if inner and is_kept else None)
        if _attribute_name(callee) == "type":  # as in `x.dtype.type(2)`
            callee = field(callee, "object")
        dtype = dtype_named(self._file, callee)
        if dtype is None or first is None or array_of(self._file, first):
            return None
        inner = self.of(first)
        is_listed = self._file.value_of(first).type in ("list", "tuple", "list_comprehension")
        return None if is_listed else Scalar(dtype, None, inner and inner.number)

    def _is_size(self, node: Node) -> bool:
        if node.type == "subscript":
            index = literal(field(node, "subscript"))
            return isinstance(index, int) and _attribute_name(field(node, "value")) in ("shape", "strides")
        owner = field(node, "object")
        return _attribute_name(node) in _ARRAY_SIZES and (
            text(owner) in self._passed or array_of(self._file, owner) is not None
        )


def _attribute_name(node: Node | None) -> str:
    return text(field(node, "attribute"))


def _merged(choices: list[Scalar | None]) -> Scalar | None:
    if len(set(choices)) == 1:
        return choices[0]
    types = {choice and choice._replace(number=None) for choice in choices}
    return types.pop() if len(types) == 1 else None


def _combined(left: Scalar, symbol: str, right: Scalar) -> Scalar | None:
    """Only for Python's numbers: NumPy's promotion depends on its version."""
    types = {left.python_type, right.python_type}
    if not types <= {"int", "float"} or symbol not in _FOLDED:
        return None
    if left.number is not None and right.number is not None:
        limit = 128 if symbol in ("**", "<<") else _LARGEST_FOLDED
        if abs(left.number) > _LARGEST_FOLDED or abs(right.number) > limit:
            return None
        try:
            number = _FOLDED[symbol](left.number, right.number)
        except (ArithmeticError, TypeError, ValueError):
            return None
        return _python(type(number).__name__, number)
    if "float" in types or symbol == "/":
        return _python("float")
    is_sure = symbol != "**" or (right.number is not None and right.number >= 0)
    return _python("int") if is_sure else None
