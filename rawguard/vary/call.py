"""A function with its arguments as they are now, which can be called again with other arrays among them."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from rawguard.runtime.aliasing.relations import collision
from rawguard.runtime.devices import DeviceGuard
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError
from rawguard.runtime.views import View, describe, library_of
from rawguard.vary import libraries, randomness
from rawguard.vary.libraries import is_a
from rawguard.vary.objects import MOST_OBJECTS, Snapshot, Walk, attributes_of, replaced

_ALWAYS_FITS = 1 << 28  # bytes
_COPIES_AT_ONCE = 8
_OUTPUT_NAME = re.compile(r"(\w+_)?(out|output|dst|dest|destination|result)s?\d*(_\w+)?")
_GRADIENT_NAME = re.compile(r"(^|_)(grad|d)(_|$)")


@dataclass(frozen=True, eq=False)
class Array:
    """One of the caller's arrays, or an incoming gradient. It has one entry however often it is passed."""

    name: str
    original: Any
    values: Any  # a contiguous copy, from before the call
    view: View
    is_given: bool = True  # The caller chooses its layout, which is not so of an object's own buffers.
    is_output: bool = False  # The caller has named it as one.
    is_pytorchs: bool = False  # It belongs to one of PyTorch's own layers.
    # What autograd knew of it before the call.
    needs_gradient: bool = False
    is_leaf: bool = True
    gradient: Any = None

    @property
    def is_inexact(self) -> bool:
        return libraries.is_inexact(self.view.dtype)

    @property
    def size(self) -> int:
        return prod(self.view.shape)

    @property
    def is_parameter(self) -> bool:
        return is_a(self.original, "torch.nn", "Parameter")

    @property
    def is_named_as_output(self) -> bool:
        last = re.findall(r"[A-Za-z_]\w*", self.name)[-1].lower()
        return self.is_output or bool(_OUTPUT_NAME.fullmatch(last) and not _GRADIENT_NAME.search(last))


class Call:
    """Raises InvalidTypeError or InvalidValueError if the arguments cannot be copied, or hold no array."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        title: str,
        outputs: Collection[str] = (),
        spares_memory: bool = False,
    ) -> None:
        self.function, self.title = function, title
        self._positional = _positional_names(function, len(args), taken=kwargs)
        self.arguments = dict(zip(self._positional, args, strict=True)) | dict(kwargs)
        receiver = getattr(function, "__self__", function)
        roots = self.arguments | ({} if "self" in self.arguments else {"self": receiver})
        walk = Walk(roots)
        if not walk.is_whole:
            raise InvalidValueError(f"the arguments hold more than {MOST_OBJECTS:,} objects")
        for name, value in walk.unreadable.items():
            raise InvalidTypeError(
                f"{name} is of type {type(value).__name__}, whose state cannot be put back"
            )
        if spares_memory:
            _require_room([_view_of(value, name) for name, value in walk.arrays.items()])
        self.arrays = _arrays_of(walk, outputs, title)
        self.scalars = walk.scalars
        self.shared = _sharing_memory(self.arrays)
        sharing = {array for group in self.shared for array in group}
        self.movable = [each for each in self.arrays if each.is_given and each not in sharing]
        self.home = next((each.view.device for each in self.arrays if each.view.device is not None), None)
        self.gradients: dict[str, Array] = {}  # the incoming ones, which the first trial makes
        self._holders, self._generators = walk.holders, walk.generators
        self._contents, self.random_states = Snapshot(walk.holders), randomness.States(walk.generators)

    @contextlib.contextmanager
    def with_arrays(self, copies: Mapping[Array, Any]) -> Iterator[Callable[[], Any]]:
        """Put the arguments as they were, with copies for their arrays, and give what makes the call."""
        by_identity = {id(array.original): copy for array, copy in copies.items()}
        for array, copy in copies.items():
            for name, value in attributes_of(array.original).items():
                setattr(copy, name, replaced(value, by_identity))
        arguments = {name: replaced(value, by_identity) for name, value in self.arguments.items()}
        args = [arguments.pop(name) for name in self._positional]
        contents, random_states = Snapshot(self._holders), randomness.States(self._generators)
        try:
            self._contents.restore(by_identity)
            self.random_states.restore()
            yield lambda: self.function(*args, **arguments)
        finally:
            contents.restore()
            random_states.restore()


def _arrays_of(walk: Walk, outputs: Collection[str], title: str) -> list[Array]:
    def is_within(name: str, argument: str) -> bool:
        return f"{name}.".startswith((f"{argument}[", f"{argument}."))

    if not walk.arrays:
        raise InvalidValueError(f"no argument of {title} is an array, so there is nothing to vary")
    for output in outputs:
        if not any(is_within(name, output) for name in [*walk.arrays, *walk.repeats]):
            listed = ", ".join(walk.arrays)
            raise InvalidValueError(f"outputs names {output!r}, but the array arguments are {listed}")
    views = {name: _view_of(value, name) for name, value in walk.arrays.items()}
    arrays = []
    for name, value in walk.arrays.items():
        names = [name, *(other for other, same in walk.repeats.items() if same is value)]
        is_output = any(is_within(each, output) for each in names for output in outputs)
        module = walk.modules[name]
        is_held = module is not None or is_within(name, "self")
        is_given = not is_held or is_a(value, "torch.nn", "Parameter")
        roles = is_given, is_output, type(module).__module__.startswith("torch.nn.")
        values = libraries.snapshot(value)
        arrays.append(Array(name, value, values, views[name], *roles, *_in_autograd(value)))
    return arrays


def _require_room(views: Sequence[View]) -> None:
    """Refuse arguments whose copies might leave the program itself short of memory."""
    for device in {view.device for view in views}:
        size = sum(prod(view.shape) * view.itemsize for view in views if view.device == device)
        if size > _ALWAYS_FITS:
            with DeviceGuard(device):
                if device is None or size > libraries.free_memory() // _COPIES_AT_ONCE:
                    raise InvalidValueError("its arguments are too large to copy")


def _in_autograd(array: Any) -> tuple[bool, bool, Any]:
    if library_of(array) != "torch":
        return False, True, None
    has_gradient = array.is_leaf and array.grad is not None
    return array.requires_grad, array.is_leaf, libraries.snapshot(array.grad) if has_gradient else None


def _view_of(array: Any, name: str) -> View:
    is_subclass = library_of(array) == "torch" and type(array).__name__ not in ("Tensor", "Parameter")
    if library_of(array) == "other" or is_subclass or getattr(array, "is_quantized", False):
        raise InvalidTypeError(
            f"{name} is of type {type(array).__name__}, and no plain PyTorch, CuPy or NumPy array"
        )
    view = describe(array, name)
    if view.masked or view.dtype == "object":
        raise InvalidTypeError(f"{name} is masked or holds objects; pass a plain array of numbers")
    return view


def _sharing_memory(arrays: Sequence[Array]) -> list[list[Array]]:
    """Return the groups of arrays that overlap. Their copies must overlap in the same way."""
    groups: list[list[Array]] = []
    for array in arrays:
        met = [group for group in groups if any(collision(array.view, other.view) for other in group)]
        groups = [group for group in groups if group not in met]
        groups.append([*(other for group in met for other in group), array])
    return [group for group in groups if len(group) > 1]


def _positional_names(function: Callable[..., Any], count: int, taken: Collection[str]) -> list[str]:
    names, rest = _parameters_of(function)
    names = names[:count]
    if rest is None or set(names) & set(taken):
        return [names[k] if k < len(names) and names[k] not in taken else f"args[{k}]" for k in range(count)]
    return names + [f"{rest}[{k}]" for k in range(count - len(names))]


def _parameters_of(function: Any) -> tuple[list[str], str | None]:
    """Return the names of a function's positional parameters, and that of its `*args`."""
    if is_a(function, "torch._ops", "OpOverloadPacket"):
        function = getattr(function, function.overloads()[0])
    if is_a(function, "torch._ops", "OpOverload"):
        return [argument.name for argument in function._schema.arguments], None
    owner = getattr(function, "__self__", None)
    if is_a(owner, "torch.autograd.function", "FunctionMeta"):
        names, rest = _parameters_of(owner.forward)  # type: ignore[union-attr]
        return names[1:] if names[:1] in (["ctx"], ["context"], ["self"], ["_"]) else names, rest
    try:
        is_module = is_a(function, "torch.nn", "Module")
        parameters = inspect.signature(function.forward if is_module else function).parameters.values()
    except (TypeError, ValueError):  # Most compiled functions have no signature.
        return [], None
    names = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    return names, next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
