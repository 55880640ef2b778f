"""Which arguments a PyTorch function, method or operator writes, and which callee of the table it is."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch

from rawguard.callees import (
    CALLEES,
    DEFAULTS,
    TORCH_TOLERANT_NAMESPACES,
    Callee,
    Takes,
    is_in_place_name,
    lookup,
)
from rawguard.runtime.aliasing.checks import all_plainly_apart
from rawguard.watch.overlap.assignments import TITLE, judge_assignment, strided_view
from rawguard.watch.overlap.indexing import is_part_of_expanded
from rawguard.watch.overlap.verdict import (
    Argument,
    Fault,
    are_apart,
    arrays_in,
    judge_call,
    part_of_expanded,
    report,
)

Check = Callable[[Sequence[Any], dict[str, Any], Any], None]  # takes a call's arguments, and its result

# The other operators, such as +=, arrive as their methods.
_IN_PLACE_OPERATORS = frozenset({"__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__", "__ipow__"})
# At run time `linalg.cross` is called "linalg_cross", and `nn.functional.linear` is "linear".
_SOURCE_NAMES = {name.removeprefix("nn.functional.").replace(".", "_"): name for name in CALLEES["torch"]}
_NUMBERS = frozenset({bool, int, float})
_LIST_PREFIXES = ("_foreach_", "_fused_")
_PARTS = frozenset({"__getitem__", "select", "narrow", "unbind", "split", "chunk"})

# Nothing in such a view shows that it is one row of many in the same memory, so they are remembered, by id.
_parts_of_expanded: set[int] = set()


def check_for(function: Any) -> Check | None:
    """The check for a function that always needs one; None for one that writes only on request, or never."""
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return _operator_check(function)
    name = getattr(function, "__name__", "")
    if name == "__setitem__":
        return _check_assignment
    if name in _PARTS:
        return _note_parts
    if is_in_place_name(name) or name in _IN_PLACE_OPERATORS:
        callee = _callee(name if is_in_place_name(name) else "operator_")
        return None if callee.writes_nothing else partial(_check_in_place, name, callee)
    return None


@cache
def requested_write_check(function: Any) -> Check:
    """The check for a call with `out=` or `inplace=True`."""
    name = getattr(function, "__name__", "function")
    in_place, callee = _callee(f"{name}_"), _callee(name)

    def check(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        out = kwargs.get("out")
        if out is None:
            return _check_in_place(name, in_place, args, kwargs, result)
        inputs = [argument for argument in _bind(callee.parameters, args, kwargs) if argument[0] != "out"]
        tensors = sum(isinstance(value, torch.Tensor) for _, value in inputs)
        actual = _callee("amin") if name in ("min", "max") and tensors == 1 else callee  # then they reduce
        fault = _in_expanded("out", out) or judge_call(actual, [("out", out)], inputs)
        return report(f"torch.{_SOURCE_NAMES.get(name, name)}", fault)

    return check


def _callee(name: str) -> Callee:
    name = name.removeprefix("_foreach_")
    return lookup("torch", _SOURCE_NAMES.get(name, name))


def _bind(parameters: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Argument]:
    arguments = list(zip(parameters, args, strict=False))
    if len(args) > len(parameters):
        arguments += [(f"argument{k + 1}", args[k]) for k in range(len(parameters), len(args))]
    arguments += kwargs.items()
    return arguments


def _note_parts(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    try:
        is_noted = id(args[0]) in _parts_of_expanded
        if not is_noted and 0 not in args[0].stride():
            return
    except (AttributeError, IndexError, RuntimeError):  # It came by keyword, or has no strides.
        return
    if whole := strided_view(args[0]):
        for part in arrays_in(result):
            view = part._is_view() and strided_view(part)
            if view and 0 not in view.shape and (is_noted or is_part_of_expanded(view, whole)):
                _parts_of_expanded.add(id(part))
                weakref.finalize(part, _parts_of_expanded.discard, id(part)).atexit = False


def _in_expanded(name: str, written: object) -> Fault | None:
    is_part = bool(_parts_of_expanded) and any(id(each) in _parts_of_expanded for each in arrays_in(written))
    return part_of_expanded(name) if is_part else None


def _check_assignment(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    report(TITLE, _in_expanded("target", args[0]) or judge_assignment("torch", *args))


def _check_in_place(name: str, callee: Callee, args: Sequence[Any], kwargs: dict[str, Any], _: Any) -> None:
    if args and (fault := _in_expanded("self", args[0])):
        report(name, fault)
        return
    others = [value for value in (*args[1:], *kwargs.values()) if type(value) not in _NUMBERS]
    if args and all_plainly_apart(args[:1], others):
        return
    arguments = _bind(callee.parameters, args, kwargs)
    judge = _judge_lists if name.startswith(_LIST_PREFIXES) else judge_call
    report(name, judge(callee, arguments[:1], arguments[1:]))


def _judge_lists(callee: Callee, outputs: list[Argument], inputs: list[Argument]) -> Fault | None:
    """A GPU works on all the positions of the lists at once, and a CPU on one after another."""
    written = arrays_in(outputs[0][1])

    def apart_from_own(value: Any) -> Any:
        if not isinstance(value, (list, tuple)) or len(value) != len(written):
            return value
        return [None if _is_same_view(*pair) else pair[0] for pair in zip(value, written, strict=True)]

    def at(position: int, arguments: list[Argument]) -> list[Argument]:
        return [
            (f"{name}[{position}]", value[position]) if isinstance(value, (list, tuple)) else (name, value)
            for name, value in arguments
            if arrays_in(value)
        ]

    if are_apart(outputs, inputs):
        return None
    # The identical view is harmless only at its own position.
    strict = callee._replace(takes=Takes.NOTHING, only_stores=False)
    fault = judge_call(strict, outputs, [(name, apart_from_own(value)) for name, value in inputs])
    if fault and fault.kind == "broadcast-output":  # which a callee that only stores may tolerate
        return judge_call(callee, outputs, inputs)
    if fault is None or written[0].is_cuda:
        return fault
    # A list of copies is meant as a tuple assignment is, so none may overwrite the source of a later one.
    pairs = itertools.combinations(range(len(written)), 2) if callee.only_stores else ()
    faults = itertools.chain(
        (judge_call(callee, at(k, outputs), at(k, inputs)) for k in range(len(written))),
        (judge_call(strict, at(earlier, outputs), at(later, inputs)) for earlier, later in pairs),
    )
    return next(filter(None, faults), None)


def _is_same_view(value: Any, tensor: Any) -> bool:
    views = [strided_view(each) for each in (value, tensor) if isinstance(each, torch.Tensor)]
    layouts = {view and (view.pointer, view.shape, view.strides) for view in views}
    return len(views) == 2 and len(layouts) == 1


# torch.ops, where a schema says what is written


def _operator_check(operator: Any) -> Check | None:
    schemas = {schema.overload_name or "default": schema for schema in _schemas(operator)}
    checks = {overload: _schema_check(schema) for overload, schema in schemas.items()}
    if len(checks) == 1 or not any(checks.values()):
        return next(iter(checks.values()), None)

    def check_overload(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        overload = torch._C._jit_resolve_packet(operator._qualified_op_name, *args, **kwargs)
        if check := checks.get(overload):
            check(args, kwargs, result)

    return check_overload


def _schemas(operator: Any) -> Iterator[Any]:
    if isinstance(operator, torch._ops.OpOverload):
        yield operator._schema
    else:
        yield from torch._C._jit_get_schemas_for_operator(operator._qualified_op_name)


def _schema_check(schema: Any) -> Check | None:
    namespace, _, name = schema.name.partition("::")
    written = {p.name for p in schema.arguments if p.alias_info is not None and p.alias_info.is_write}
    if not written or namespace in TORCH_TOLERANT_NAMESPACES:
        return None
    names = [p.name for p in schema.arguments if not p.kwarg_only]
    # A custom kernel may well be elementwise, so the identical view proves nothing.
    callee = Callee(DEFAULTS["torch"].takes)
    if namespace == "aten":
        callee = _callee(name)
        renamed = dict(zip(names, callee.parameters, strict=False))
        names, written = [renamed.get(p, p) for p in names], {renamed.get(p, p) for p in written}
    judge = _judge_lists if namespace == "aten" and name.startswith(_LIST_PREFIXES) else judge_call

    def check(args: Sequence[Any], kwargs: dict[str, Any], _: Any) -> None:
        arguments = _bind(names, args, kwargs)
        outputs = [argument for argument in arguments if argument[0] in written]
        inputs = [argument for argument in arguments if argument[0] not in written]
        expanded = next(filter(None, (_in_expanded(*output) for output in outputs)), None)
        report(f"torch.ops.{namespace}.{name}", expanded or judge(callee, outputs, inputs))

    return check
