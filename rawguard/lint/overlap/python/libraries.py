"""Tells the library of an array that is written to: from how it was made, how it is used, or its callers."""

from __future__ import annotations

from functools import cached_property

from tree_sitter import Node

from rawguard.lint.api import array_names
from rawguard.lint.facts.python.array_options import agreed
from rawguard.lint.facts.python.arrays import functions_called, library_of
from rawguard.lint.overlap.chains import chain, root
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.overlap.terms import LIBRARIES, PARAMETER, Term
from rawguard.lint.overlap.view_names import BROADCASTERS, TORCH_VIEWS
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, text, unwrapped
from rawguard.lint.syntax.trees import ancestors, descendants, operands

_TENSOR_MEMBERS = array_names.TORCH_ONLY_METHODS | {"clone", "detach", "dim", "is_cuda"}
_TENSOR_FUNCTIONS = {
    f"torch.{name}" for name in array_names.TORCH_COMPUTERS | array_names.TORCH_LIKE_FACTORIES
}
_LAYERS = frozenset({"torch.nn.Module", "torch.autograd.Function"})
_LOOK_ALIKES = (b"paddle", b"oneflow", b"mindspore", b"jittor")


class Libraries:
    def __init__(self, file: PythonFile, terms: Terms) -> None:
        self._file = file
        self._terms = terms
        self._tensors: dict[int, set[Term]] = {}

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
        return library or ("torch" if has_axes and self._is_in_forward(target) else None)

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
        if function and not self.is_foreign and not self._used_as_tensors(function).isdisjoint(views):
            return "torch"
        return self._given_by_callers(function, views[-1]) if function else None

    def _used_as_tensors(self, function: Node) -> set[Term]:
        """Return the values that meet a function or a method of PyTorch's, and whose type is never asked."""
        if function.id not in self._tensors:
            used, asked = set(), set()
            for node in descendants(function, "attribute", "call"):
                callee = self._file.callee_of(node)
                if text(field(node, "attribute")) in _TENSOR_MEMBERS:
                    used.add(self._terms.of(field(node, "object")))
                elif callee in _TENSOR_FUNCTIONS and not callee.endswith(("cat", "concatenate", "stack")):
                    used.add(self._terms.of(arguments_of(node).get(0)))
                elif callee in ("builtins.isinstance", "torch.is_tensor"):
                    asked.add(root(self._terms.of(arguments_of(node).get(0))))
            self._tensors[function.id] = {_unstepped(term) for term in used if root(term) not in asked}
        return self._tensors[function.id]

    def _given_by_callers(self, function: Node, base: Term) -> str | None:
        """Return the library of what the file's own calls pass for a parameter, where they show one."""
        parameters = [
            each.target
            for each, *_ in self._file.scopes.of(function).bindings.values()
            if each.kind == "parameter"
        ]
        names = [text(each) for each in sorted(parameters, key=lambda each: each.start_byte)]
        if PARAMETER not in base.traits or base.name not in names or function.type == "lambda":
            return None
        libraries = set()
        for call in self._file.calls(text(field(function, "name"))):
            callee = field(call, "function") or call
            if functions_called(self._file, callee) == [function]:
                position = names.index(base.name) - (names[0] in ("self", "cls"))
                libraries.add(
                    library_of(
                        self._file, arguments_of(call).get(position if position >= 0 else None, base.name)
                    )
                )
        return agreed(libraries - {None})

    def _is_in_forward(self, node: Node) -> bool:
        """Whether it is in a layer's pass that names no other library, where what has axes is a tensor."""
        function = self._file.function_around(node)
        if function is None or text(field(function, "name")) not in ("forward", "backward"):
            return False
        owner = next((up for up in ancestors(function) if up.type == "class_definition"), None)
        bases = field(owner, "superclasses")
        callees = (self._file.callee_of(call) for call in descendants(function, "call"))
        return (
            bases is not None
            and not _LAYERS.isdisjoint(map(self._file.name_of, operands(bases)))
            and not any(
                callee.startswith(("numpy.", "cupy.")) or callee.endswith(".numpy") for callee in callees
            )
        )


def _is_item(term: Term) -> bool:
    return term.kind == "index" and len(term.parts) == 2 and term.parts[1].kind != "slice"


def _unstepped(term: Term) -> Term:
    """Return the array as it was before any `+=`, which keeps the object."""
    return _unstepped(term.parts[0]) if term.kind in ("updated", "carried") else term
