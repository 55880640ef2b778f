"""What a call returned and left in its arguments, and how two such outcomes differ."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from rawguard.runtime.errors import InvalidTypeError
from rawguard.runtime.views import is_array, library_of
from rawguard.testing.calls import libraries
from rawguard.testing.calls.arguments import is_scalar
from rawguard.testing.calls.ways import is_inexact

Outcome = dict[str, Any]  # host arrays and plain values, by the expression that reaches each

# The defaults of `torch.testing.assert_close`, as rtol and atol. Other types must match exactly.
_TOLERANCES = {
    **dict.fromkeys(("float16", "complex32"), (1e-3, 1e-5)),
    "bfloat16": (1.6e-2, 1e-5),
    **dict.fromkeys(("float32", "complex64"), (1.3e-6, 1e-5)),
    **dict.fromkeys(("float64", "complex128"), (1e-7, 1e-7)),
}


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None

    def for_dtype(self, dtype: str) -> tuple[float, float]:
        rtol, atol = _TOLERANCES.get(dtype, (0.0, 0.0))
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


def outcome_of(values: Mapping[str, Any], leaving_out: object = None) -> Outcome:
    """A copy of what `values` holds now, but for one array."""
    return {
        name: leaf
        for root, value in values.items()
        for name, leaf in _leaves(root, value, (id(leaving_out),))
    }


def difference(expected: Outcome, found: Outcome, tolerance: Tolerance) -> str | None:
    """The first difference, in words."""
    for name in expected.keys() | found.keys():
        if (name in expected) != (name in found):
            return f"{name} is {'missing' if name in expected else 'new'}"
    for name, value in expected.items():
        if type(value) is not type(found[name]):
            return f"{name} is of type {type(found[name]).__name__}, not {type(value).__name__}"
        compare = _values_differ if library_of(value) == "other" else _arrays_differ
        if words := compare(name, value, found[name], tolerance):
            return words
    return None


def _leaves(name: str, value: Any, holders: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if value is not None and id(value) in holders:
        return
    if members := _members(value):
        for suffix, member in members:
            yield from _leaves(name + suffix, member, (*holders, id(value)))
    elif value is None or type(value) in (str, bytes) or isinstance(value, numbers.Number):
        yield name, libraries.on_host(value) if hasattr(value, "dtype") else value
    elif library_of(value) != "other" or is_scalar(value):
        yield name, libraries.on_host(value)
        if (gradient := libraries.gradient_of(value)) is not None:
            yield f"{name}.grad", libraries.on_host(gradient)
    elif is_array(value):
        raise InvalidTypeError(
            f"{name} is of type {type(value).__name__}; check_call compares PyTorch, CuPy and NumPy arrays"
        )
    # Anything else, such as the compiled kernel that a Triton launch returns, is no result.


def _members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [(f"[{position}]", item) for position, item in enumerate(value)]
    if isinstance(value, SimpleNamespace):
        return [(f".{key}", item) for key, item in vars(value).items()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return []


def _values_differ(name: str, expected: Any, found: Any, tolerance: Tolerance) -> str | None:
    same = expected == found
    if not same and isinstance(expected, (float, complex)):
        same = _close(expected, found, *tolerance.for_dtype("float64"))
    return None if same else f"{name} is {found!r}, not {expected!r}"


def _close(expected: Any, found: Any, rtol: float, atol: float) -> Any:
    """For numbers or arrays. NaN matches NaN, and an infinity only itself."""
    gap = abs(found - expected)
    is_near = (gap <= atol + rtol * abs(expected)) & (gap < math.inf)
    return is_near | (found == expected) | ((found != found) & (expected != expected))


def _arrays_differ(name: str, expected: Any, found: Any, tolerance: Tolerance) -> str | None:
    kinds = [(str(array.dtype).removeprefix("torch."), tuple(array.shape)) for array in (expected, found)]
    if kinds[0] != kinds[1]:
        return "{} is {} of shape {}, not {} of shape {}".format(name, *kinds[1], *kinds[0])
    dtype, shape = kinds[0]
    rtol, atol = tolerance.for_dtype(dtype)
    expected, found = expected.reshape(-1), found.reshape(-1)
    if is_inexact(dtype) or ("int" in dtype and (rtol or atol)):
        with libraries.quiet_arithmetic():
            wrong = ~_close(libraries.widened(expected), libraries.widened(found), rtol, atol)
    else:
        wrong = expected != found
    count = int(wrong.sum())
    if not count:
        return None
    first = int((wrong * 1).argmax())
    index = ", ".join(str(first // math.prod(shape[k + 1 :]) % size) for k, size in enumerate(shape))
    return (
        f"{name} differs in {count} of {math.prod(shape)} elements: {name}[{index or '()'}] is "
        f"{found[first].item()!r}, not {expected[first].item()!r} (rtol={rtol:g}, atol={atol:g})"
    )
