"""A call's arguments by name, and the arrays nested in them."""

from __future__ import annotations

import copy
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.views import View, describe, is_array, library_of


@dataclass(frozen=True, eq=False)
class Array:
    """One of the caller's arrays. It has one entry however often it is passed."""

    name: str
    value: Any
    view: View
    is_output: bool


class Call:
    """A function with its arguments, which can be made again with other arrays in their places."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        outputs: Iterable[str],
    ) -> None:
        self.function = function
        self.title = getattr(function, "__name__", None) or repr(function)
        self._positional = _positional_names(function, len(args), taken=kwargs)
        self._arguments = dict(zip(self._positional, args, strict=True)) | dict(kwargs)
        self.arrays = self._find_arrays(list(outputs))

    def arguments_with(self, copies: Mapping[Array, Any]) -> dict[str, Any]:
        """The arguments by name, in new lists and dicts, with each array replaced by its copy."""
        by_identity = {id(array.value): replacement for array, replacement in copies.items()}
        return {
            name: _rebuilt(value, name, lambda _, leaf: by_identity.get(id(leaf), leaf))
            for name, value in self._arguments.items()
        }

    def make(self, arguments: Mapping[str, Any]) -> Any:
        keywords = {name: value for name, value in arguments.items() if name not in self._positional}
        return self.function(*(arguments[name] for name in self._positional), **keywords)

    def _find_arrays(self, outputs: list[str]) -> list[Array]:
        found: dict[int, Array] = {}
        matched = set()

        def visit(name: str, value: Any) -> None:
            if is_array(value) and not is_scalar(value):
                named = {output for output in outputs if f"{name}[".startswith(f"{output}[")}
                matched.update(named)
                if named or id(value) not in found:
                    found[id(value)] = Array(name, value, _view_of(value, name), bool(named))

        for name, value in self._arguments.items():
            _rebuilt(value, name, visit)
        names = ", ".join(array.name for array in found.values())
        if not found:
            raise InvalidValueError(f"no argument of {self.title} is an array, so there is nothing to vary")
        for output in outputs:
            if output not in matched:
                raise InvalidValueError(f"outputs names {output!r}, but the array arguments are {names}")
        return list(found.values())


def is_scalar(value: object) -> bool:
    """Whether a value is a number or bytes, which may offer an array's interface but cannot change."""
    is_numpys = type(value).__module__ in ("numpy", "ml_dtypes") and library_of(value) == "other"
    return isinstance(value, (numbers.Number, bytes)) or (is_numpys and is_array(value))


def _view_of(array: Any, name: str) -> View:
    if library_of(array) == "other":
        raise InvalidTypeError(
            f"{name} is of type {type(array).__name__}; check_call copies only PyTorch, CuPy and NumPy arrays"
        )
    view = describe(array, name)
    if view.masked or view.dtype == "object":
        raise InvalidTypeError(f"{name} is masked or holds objects; pass a plain array of numbers")
    return view


def _positional_names(function: Callable[..., Any], count: int, taken: Iterable[str]) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # most compiled functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    if rest is None or set(names) & set(taken):
        return [names[k] if k < len(names) and names[k] not in taken else f"args[{k}]" for k in range(count)]
    return names + [f"{rest}[{k}]" for k in range(count - len(names))]


def _rebuilt(value: Any, name: str, replace: Callable[[str, Any], Any], holders: tuple[int, ...] = ()) -> Any:
    """A copy of nested lists, tuples and dicts, with `replace(name, leaf)` for everything else."""
    if not isinstance(value, (list, tuple, dict)):
        return replace(name, value)
    if id(value) in holders:
        raise InvalidValueError(f"{name} holds itself, so it cannot be copied")
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    items = {key: _rebuilt(item, f"{name}[{key!r}]", replace, (*holders, id(value))) for key, item in pairs}
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(items.values()))
    container = copy.copy(value)
    for key, item in items.items():
        container[key] = item
    return container
