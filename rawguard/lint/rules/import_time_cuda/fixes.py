"""Replaces a probe for a GPU with a count of them, which asks NVML."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rawguard.lint.api import python as api
from rawguard.lint.facts.model import Event
from rawguard.lint.finding import Edit, Fix

if TYPE_CHECKING:
    from rawguard.lint.syntax.python.file import PythonFile

# In these, a comparison needs no parentheses.
_LOOSE_HOLDERS = frozenset(
    {"assignment", "expression_statement", "parenthesized_expression", "argument_list", "keyword_argument"}
    | {"if_statement", "elif_clause", "assert_statement", "conditional_expression", "boolean_operator"}
    | {"default_parameter", "typed_default_parameter", "pair", "list", "tuple"}
)


def fix_for(file: PythonFile, calls: list[Event]) -> Fix | None:
    """Return a fix for those of the calls that are probes, if the first is one."""
    fixes = [_fix(file, call) if call.via in (api.TORCH_PROBE, *api.CUPY_PROBES) else None for call in calls]
    return Fix.joined(fixes)


def _fix(file: PythonFile, probe: Event) -> Fix | None:
    from rawguard.lint.facts.python.cupy_devices import RUNTIME_MODULE
    from rawguard.lint.fixes import imports
    from rawguard.lint.syntax.python.syntax import arguments_of, field, text
    from rawguard.lint.syntax.trees import ancestors, span_of

    around = ancestors(file.root.descendant_for_byte_range(*probe.span) or file.root)
    call = next((up for up in around if up.type == "call"), None)
    if call is None or not arguments_of(call).is_empty:
        return None
    module = field(field(call, "function"), "object")
    if probe.via != api.TORCH_PROBE:
        count = imports.spell(file, RUNTIME_MODULE, "device_count", call.start_byte)
    elif file.name_of(module) == "torch.cuda":
        count = imports.Spelling(f"{text(module)}.device_count", ())
    else:
        return None  # An import of ours might leave the `try` that guards PyTorch's.
    holder, code = call.parent.type if call.parent else "", f"{count.text}() > 0"
    code = (
        f"{count.text}()" if holder == "not_operator" else code if holder in _LOOSE_HOLDERS else f"({code})"
    )
    return Fix((Edit(span_of(call), code),), False, count.needs)
