"""Tells the library of an array that Python writes to, from its making, its uses or its callers."""

from __future__ import annotations

from rawguard.callees import is_in_place_name
from rawguard.lint.api import arrays
from rawguard.lint.api.views import BROADCASTERS, TORCH_VIEWS
from rawguard.lint.facts.python.file import python_file
from rawguard.lint.model import LIBRARIES, Event, Function, Term, passed, per_function
from rawguard.lint.overlap.chains import chain, root
from rawguard.lint.syntax.words import has_word
from rawguard.lint.values.arrays import agreed, library_of
from rawguard.lint.values.names import name_of

_TENSOR_METHODS = arrays.TORCH_ONLY_METHODS | {"clone", "detach", "dim"}
_TAKE_LISTS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack"}
_TENSOR_FUNCTIONS = {
    f"torch.{name}" for name in arrays.TORCH_LIKE_FACTORIES | arrays.TORCH_COMPUTERS - _TAKE_LISTS
}
_LOOK_ALIKES = ("paddle", "oneflow", "mindspore", "jittor")


def _names(function: Function, library: str) -> bool:
    return function.file.source.has(library) and has_word(python_file(function).syntax.code, library.encode())


def is_foreign(function: Function) -> bool:
    """Tell whether a function's file uses another library, whose methods are named as PyTorch's are."""
    return any(_names(function, library) for library in _LOOK_ALIKES) and not _names(function, "torch")


def library_stored_to(store: Event, *others: Term) -> str | None:
    """Return the library of what an assignment writes into. `others` are views of the same array."""
    target, function = store.term, store.function
    if target.kind != "index" or target.is_named:
        return library_in(function, target, *others)
    library = library_in(function, target.parts[0], *others)
    return "torch" if not library and len(target.parts) > 2 and _is_layer_pass(function) else library


def library_in(function: Function, array: Term, *others: Term) -> str | None:
    if library := library_of(array):
        return library
    views, torch = list(chain(array)), None if is_foreign(function) else "torch"
    for view in views:
        made = view.parts[0] if view.kind == "index" and view.parts[0].name in BROADCASTERS else view
        if made.kind in LIBRARIES:
            return made.kind
        if view.kind == "method" and view.name in ("numpy", "clone", *TORCH_VIEWS):
            return "numpy" if view.name == "numpy" else torch
    # A method of `x[i]` says nothing about `x`, which may be a list.
    methods = (
        view
        for other in others
        for view in chain(other)
        if view.kind == "method" and view.name in TORCH_VIEWS
    )
    if any(not any(map(_is_item, chain(view))) for view in methods):
        return torch
    if torch and function.name != "<module>" and not _used_as_tensors(function).isdisjoint(views):
        return torch
    return _given_by_callers(function, views[-1].name) if views[-1].parameter in function.parameters else None


@per_function
def _used_as_tensors(function: Function) -> set[Term]:
    """Return the values that meet a function or a method of PyTorch's, and whose type is never asked."""
    used, asked = set(), set()
    for call in (call for each in function.family for call in each.calls):
        name, first = name_of(call.callee), call.argument(0)
        if call.receiver and (
            call.name in _TENSOR_METHODS or is_in_place_name(call.name) or _names_a_dimension(call)
        ):
            used.add(call.receiver)
        elif first and name in _TENSOR_FUNCTIONS:
            used.add(first)
        elif first and name in ("builtins.isinstance", "torch.is_tensor"):
            asked.add(root(first))
    used.update(use.term for use in function.uses if use.parent and use.parent.name == "is_cuda")
    return {_unstepped(term) for term in used if root(term) not in asked}


def _names_a_dimension(call: Event) -> bool:
    """Tell whether a method is called as only PyTorch's are: `x.size(0)`, or with a numbered `dim=`."""
    dimension = call.argument(0 if call.name == "size" else None, "dim", "dim0")
    return dimension is not None and dimension.kind == "number" and _names(call.function, "torch")


def _given_by_callers(function: Function, name: str) -> str | None:
    """Return the library of what the file's own calls pass for a parameter, where they show one."""
    file = function.file
    callers = (each for outer in file.mentioning(function.plain_name) for each in outer.family)
    calls = (call for each in callers for call in each.calls if call.name == function.plain_name)
    given = (passed(call, function).get(name) for call in calls if file.own_callees(call) == [function])
    return agreed(filter(None, map(library_of, given)))


def _is_layer_pass(function: Function) -> bool:
    """Tell whether a function is a `forward` or a `backward` that calls no library but PyTorch."""
    if function.name not in ("forward", "backward") or not _names(function, "torch"):
        return False
    return not any(
        call.name == "numpy" or name_of(call.callee).startswith(("numpy.", "cupy."))
        for call in function.calls
    )


def _is_item(term: Term) -> bool:
    return term.kind == "index" and len(term.parts) == 2 and term.parts[1].kind != "slice"


def _unstepped(term: Term) -> Term:
    """Return the array as it was before any `+=`, which keeps the object."""
    return _unstepped(term.parts[0]) if term.kind in ("updated", "carried") else term
