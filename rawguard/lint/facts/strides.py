"""Finds the tensors whose strides a function checks, passes on, or makes contiguous."""

from __future__ import annotations

from rawguard.findings.source import Span
from rawguard.lint.api import cpp, python
from rawguard.lint.api.tables import holds
from rawguard.lint.model import Function, Trait, Use, Variable
from rawguard.lint.roles import Role
from rawguard.lint.values.origins import BESIDE, SAME, origin_of, origins_given

# It stands for any of the parameters, as the `t` of `t.contiguous() for t in tensors` may.
ANY_TENSOR = Variable("*", Span(0, 0))


def strides_read_in(function: Function) -> set[Variable]:
    found: set[Variable] = set()
    methods = python.STRIDE_WORDS if function.is_python else cpp.STRIDE_METHODS
    for each in function.family:
        looks = (
            use
            for use in each.uses
            if use.parent and use.parent.kind == "attribute" and use.parent.name in methods
        )
        found.update(filter(None, map(_in_python if function.is_python else _in_cpp, looks)))
    for call in function.having(Role.CALL | Role.DECORATES):
        if holds("(?i)contig" if function.is_python else cpp.CHECKS_STRIDES, call.name):
            found.update(
                [ANY_TENSOR]
                if call.roles & Role.DECORATES
                else (origin.parameter for origin in origins_given(call))
            )
    return found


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
