"""Finds the tensors whose strides a function checks, passes on, or makes contiguous."""

from __future__ import annotations

from rawguard.findings.source import Span
from rawguard.lint.api import cpp, habits, python
from rawguard.lint.api.tables import holds
from rawguard.lint.model import Event, Function, Term, Trait, Use, Variable
from rawguard.lint.roles import Role
from rawguard.lint.values.origins import BESIDE, SAME, origin_of, origins_given

# It stands for any of the parameters, as the `t` of `t.contiguous() for t in tensors` may.
ANY_TENSOR = Variable("*", Span(0, 0))
_STEPS = python.SAME_MEMORY | python.MAY_COPY | {"view"}


def looks_in(function: Function) -> dict[Variable, list[Event]]:
    """Return, for each tensor, the events that check, read or reset its strides."""
    found: dict[Variable, list[Event]] = {}
    methods = python.STRIDE_WORDS if function.is_python else cpp.STRIDE_METHODS
    tensor_of = _in_python if function.is_python else _in_cpp
    for use in (use for each in function.family for use in each.uses):
        is_look = use.parent and use.parent.kind == "attribute" and use.parent.name in methods
        if is_look and (tensor := tensor_of(use)):
            found.setdefault(tensor, []).append(use.event)
    for call in function.having(Role.CALL | Role.DECORATES):
        if holds("(?i)contig" if function.is_python else cpp.CHECKS_STRIDES, call.name):
            given = (origin.parameter for origin in origins_given(call))
            for tensor in [ANY_TENSOR] if call.roles & Role.DECORATES else given:
                found.setdefault(tensor, []).append(call)
    return found


def refuses(look: Event) -> bool:
    """Tell whether a look at a tensor's strides raises an error unless they are dense."""
    function, events = look.function, [look, *look.holders()]
    if look.name in cpp.DENSE_COPIES or look.block is not function.body:
        return False
    whole = events[-1]
    if whole.kind == "evaluate":
        return any(holds(habits.ASSERTS, event.name) for event in events)
    # An `assert` opens no block for the case that its condition holds.
    branches = (block for block in function.blocks if block.test is whole.term and not block.is_negated)
    raising = {event.block for event in function.events if event.kind == "raise"}
    return whole.kind == "test" and all(block in raising for block in branches)


def steps_to(value: Term) -> list[Term]:
    """Return the views and dense copies by which a tensor became a value, the last one first."""
    steps = []
    while (value := value.sole).parts and (value.is_array_call or value.kind == "attribute"):
        if value.name not in _STEPS:
            break
        steps.append(value)
        value = value.parts[0]
    return steps


def _in_cpp(use: Use) -> Variable | None:
    tensor, event = use.term, use.event
    origin = origin_of(tensor, event)
    parameter = (
        tensor.variable
        if tensor.variable and tensor.variable.is_parameter
        else origin and origin.how == SAME and origin.parameter
    )
    if not parameter or event.name not in cpp.DENSE_COPIES or event.function.traits & Trait.MACRO:
        return parameter or None
    # A contiguous copy counts only if it takes the tensor's place.
    is_replaced = any(
        holder.kind == "store" and holder.term.variable is tensor.variable for holder in event.holders()
    )
    return parameter if is_replaced else None


def _in_python(use: Use) -> Variable | None:
    tensor, member, event = use
    assert member
    holder = (
        event.holder if event.callee is member and member.name == "contiguous" and tensor.is_named else None
    )
    is_dropped = holder is not None and event.is_statement
    if is_dropped or (
        holder
        and holder.value is event.term
        and holder.term.is_named
        and holder.term.variable is not tensor.variable
    ):
        return None  # A copy under another name does nothing for the original.
    origin = origin_of(tensor, event)
    if origin is None or (event.is_within("generator") and tensor.kind == "item"):
        return ANY_TENSOR if tensor.is_named else None
    return None if origin.how == BESIDE and member.name == "view" else origin.parameter
