"""Tells the library of an array that is written to: from how it was made, how it is used, or its callers."""

from __future__ import annotations

import re
from functools import cache, cached_property

from tree_sitter import Node

from rawguard.callees import is_in_place_name
from rawguard.lint.api import array_names
from rawguard.lint.api.python import KERNEL_DECORATOR
from rawguard.lint.facts.python.array_options import agreed
from rawguard.lint.facts.python.arrays import functions_called, library_of
from rawguard.lint.overlap.chains import chain, root
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.overlap.terms import LIBRARIES, PARAMETER, Term
from rawguard.lint.overlap.view_names import BROADCASTERS, TORCH_VIEWS
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    arguments_of,
    decorators_of,
    field,
    last_name,
    literal,
    text,
    unwrapped,
)
from rawguard.lint.syntax.trees import descendants, operands

_TENSOR_METHODS = array_names.TORCH_ONLY_METHODS | {"clone", "detach", "dim"}
_TAKE_LISTS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack"}
_TENSOR_FUNCTIONS = {
    f"torch.{name}" for name in array_names.TORCH_LIKE_FACTORIES | array_names.TORCH_COMPUTERS - _TAKE_LISTS
}
_LOOK_ALIKES = (b"paddle", b"oneflow", b"mindspore", b"jittor")


class Libraries:
    def __init__(self, file: PythonFile, terms: Terms) -> None:
        self._file = file
        self._terms = terms
        self._tensors = cache(self._used_as_tensors)
        self._by_callers = cache(self._given_by_callers)
        self._in_layer = cache(self._is_layer_pass)

    @cached_property
    def is_foreign(self) -> bool:
        """Whether the file uses another library, whose methods are named as PyTorch's are."""
        return self._file.text.uses(*_LOOK_ALIKES) and not self._file.text.uses(b"torch")

    def of_target(self, target: Node, *others: Term) -> str | None:
        """Return the library of what an assignment writes into. `others` are views of the same array."""
        if target.type != "subscript":
            return self.of(target, *others)
        has_axes = len(target.children_by_field_name("subscript")) > 1
        library = self.of(unwrapped(field(target, "value") or target), *others)
        function = self._file.function_around(target) if has_axes and not library else None
        return "torch" if function and self._in_layer(function) else library

    def of(self, node: Node, *others: Term) -> str | None:
        if library := library_of(self._file, node):
            return library
        views = list(chain(self._terms.of(node)))
        for view in views:
            made = view.parts[0] if view.kind == "index" and view.parts[0].name in BROADCASTERS else view
            if made.kind in LIBRARIES:
                return made.kind
            if view.kind == "method" and view.name in ("numpy", "clone", *TORCH_VIEWS):
                return "numpy" if view.name == "numpy" else None if self.is_foreign else "torch"
        # A method of `x[i]` says nothing about `x`, which may be a list.
        if any(
            view.kind == "method" and view.name in TORCH_VIEWS and not any(map(_is_item, chain(view)))
            for other in others
            for view in chain(other)
        ):
            return None if self.is_foreign else "torch"
        function = self._file.function_around(node)
        if function and not self.is_foreign and not self._tensors(function).isdisjoint(views):
            return "torch"
        return (
            self._by_callers(function, views[-1].name) if function and PARAMETER in views[-1].traits else None
        )

    def _used_as_tensors(self, function: Node) -> set[Term]:
        """Return the values that meet a function or a method of PyTorch's, and whose type is never asked."""
        used, asked = set(), set()
        for call in descendants(function, "call"):
            callee, name = field(call, "function"), self._file.callee_of(call)
            method = text(field(callee, "attribute"))
            if method in _TENSOR_METHODS or is_in_place_name(method) or self._names_a_dimension(call):
                used.add(self._terms.of(field(callee, "object")))
            elif name in _TENSOR_FUNCTIONS:
                used.add(self._terms.of(arguments_of(call).get(0)))
            elif name in ("builtins.isinstance", "torch.is_tensor"):
                asked.add(root(self._terms.of(arguments_of(call).get(0))))
        flags = (node for node in descendants(function, "attribute") if text(last_name(node)) == "is_cuda")
        used.update(self._terms.of(field(flag, "object")) for flag in flags)
        return {_unstepped(term) for term in used if root(term) not in asked}

    def _names_a_dimension(self, call: Node) -> bool:
        """Tell whether a method is called as only PyTorch's are: `x.size(0)`, or with a numbered `dim=`."""
        given, callee = arguments_of(call), field(call, "function")
        is_size = text(field(callee, "attribute")) == "size"
        dimension = given.get(0 if is_size else None, "dim", "dim0")
        return isinstance(literal(dimension), int) and self._file.text.uses(b"torch")

    def _given_by_callers(self, function: Node, name: str) -> str | None:
        """Return the library of what the file's own calls pass for a parameter, where they show one."""
        declared = operands(field(function, "parameters") or function)
        names = [
            re.split(r"[\s:=]", text(each))[0] for each in declared if text(each) not in ("self", "cls", "/")
        ]
        is_kernel = any(KERNEL_DECORATOR.match(each.text or b"") for each in decorators_of(function))
        if name not in names or function.type == "lambda" or is_kernel:
            return None
        position = (
            None if any(each.startswith("*") for each in names[: names.index(name)]) else names.index(name)
        )
        calls = self._file.calls(text(field(function, "name")))
        own = (
            call
            for call in calls
            if functions_called(self._file, field(call, "function") or call) == [function]
        )
        return agreed(
            filter(None, (library_of(self._file, arguments_of(call).get(position, name)) for call in own))
        )

    def _is_layer_pass(self, function: Node) -> bool:
        """Whether it is a `forward` or a `backward` that calls no library but PyTorch."""
        if text(field(function, "name")) not in ("forward", "backward") or not self._file.text.uses(b"torch"):
            return False
        callees = (self._file.callee_of(call) for call in descendants(function, "call"))
        return not any(
            callee.startswith(("numpy.", "cupy.")) or callee.endswith(".numpy") for callee in callees
        )


def _is_item(term: Term) -> bool:
    return term.kind == "index" and len(term.parts) == 2 and term.parts[1].kind != "slice"


def _unstepped(term: Term) -> Term:
    """Return the array as it was before any `+=`, which keeps the object."""
    return _unstepped(term.parts[0]) if term.kind in ("updated", "carried") else term
