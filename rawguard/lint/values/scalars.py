"""What CuPy sends for an argument that is a number."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rawguard.lint.model import INTEGER, UNPACKED, Term
from rawguard.lint.values.arrays import array_of, dtype_named
from rawguard.lint.values.names import name_of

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


class Scalar(NamedTuple):
    dtype: str
    python_type: str | None = None  # None for a NumPy scalar
    number: Any = None  # its value, if that is known


def scalar_of(term: Term, siblings: Sequence[Term]) -> Scalar | None:
    """`siblings` are the launch's other arguments: in `(x, x.size)`, `x` is an array."""
    return _merged([_of_one(value, siblings) for value in term.possible()])


def _python(name: str, number: Any = None) -> Scalar:
    return Scalar(PYTHON_DTYPES[name], name, number)


def _of_one(value: Term, siblings: Sequence[Term]) -> Scalar | None:
    kind, parts = value.kind, value.parts
    if kind in ("number", "real"):
        number: complex | None = (
            value.number if kind == "number" else {"True": True, "False": False}.get(value.name)
        )
        if number is None:
            number = complex(value.name) if "j" in value.name else float(value.name)
        return _python(type(number).__name__, number)
    if name_of(value) in _CONSTANTS:
        return _python("float")
    if parameter := value.parameter:
        is_plain = parameter.default is None or parameter.default.kind in ("number", "real")
        return _python(parameter.type) if is_plain and parameter.type in ("int", "float") else None
    if kind == "operation":
        # A choice among the operands is not followed, since a loop may make that endless.
        first, *second = (_of_one(part.sole, siblings) for part in parts)
        if second:
            return first and second[0] and _combined(first, value.name, second[0])
        number = -first.number if first and value.name == "-" and first.number is not None else None
        return first._replace(number=number) if first and first.dtype != "bool" else None
    if value.event:
        return _of_call(value, siblings)
    if kind == "index":
        is_one = UNPACKED in value.traits or parts[-1].kind == "number"
        return (
            _python("int")
            if is_one and parts[0].kind == "attribute" and parts[0].name in ("shape", "strides")
            else None
        )
    is_size = (
        kind == "attribute" and value.name in _ARRAY_SIZES and (parts[0] in siblings or array_of(parts[0]))
    )
    return _python("int") if is_size or (kind == "carried" and INTEGER in value.traits) else None


def _of_call(call: Term, siblings: Sequence[Term]) -> Scalar | None:
    callee, first = call.callee, call.event.argument(0) if call.event else None
    name, inner = name_of(callee), first and _of_one(first.sole, siblings)
    if name in _RESULTS:
        is_kept = (
            name in ("builtins.int", "builtins.float")
            and inner
            and (inner.number == 0 or inner.python_type == _RESULTS[name])
        )
        return _python(_RESULTS[name], inner.number if inner and is_kept else None)
    is_of_dtype = (call.kind, call.name) == ("method", "type")  # as in `x.dtype.type(2)`
    dtype = dtype_named(call.parts[0] if is_of_dtype else callee)
    if (
        dtype is None
        or first is None
        or array_of(first)
        or first.sole.kind == "list"
        or "comprehension" in first.sole.name
    ):
        return None
    return Scalar(dtype, None, inner and inner.number)


def _merged(choices: list[Scalar | None]) -> Scalar | None:
    if len(set(choices)) == 1:
        return choices[0]
    types = {choice and choice._replace(number=None) for choice in choices}
    return types.pop() if len(types) == 1 else None


def _combined(left: Scalar, symbol: str, right: Scalar) -> Scalar | None:
    """Combine two of Python's numbers. NumPy's promotion depends on its version."""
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
