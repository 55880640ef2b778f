"""What the rules need to know about a `cupy.cuda.Device` expression, and about replacing CuPy's calls."""

from __future__ import annotations

import builtins
import re
from functools import lru_cache

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.api.array_names import FLOAT64_BY_DEFAULT
from rawguard.lint.api.tables import word_set
from rawguard.lint.api.wrappers import CUPY_DEVICE
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.syntax import UNKNOWN, arguments_of, field, literal, text, unwrapped
from rawguard.lint.syntax.text import find_words
from rawguard.lint.syntax.trees import ancestors, operands

DEVICE = f"{CUPY_DEVICE}()"
RUNTIME_MODULE = "rawguard.runtime"

_GIVE_INTEGERS = frozenset(
    {
        "builtins.int",
        "builtins.len",
        "cupy.cuda.runtime.getDevice",
        "cupy.cuda.runtime.getDeviceCount",
        "rawguard.runtime.device_count",
        "rawguard.runtime.exchange_device",
        "rawguard.runtime.get_device",
        "torch.cuda.current_device",
        "torch.cuda.device_count",
        "torch.distributed.get_rank",
    }
)
_SELECT_NOTHING = _GIVE_INTEGERS - {"builtins.int"} | {f"cupy.{name}" for name in FLOAT64_BY_DEFAULT}
_RUNS_NOTHING = word_set(
    "argument_list assignment block expression_list expression_statement finally_clause identifier list "
    "parenthesized_expression pass_statement return_statement try_statement tuple"
)
_MAX_STEPS = 6
# CuPy's error is a RuntimeError, and the wrappers' are any of these.
_ERRORS_THAT_DIFFER = ("RuntimeError", "TypeError", "ValueError")
_ROCM = re.compile(rb"(?i)rocm|(?<![a-z])hip(?![a-z])")


def index_given(file: PythonFile, device: Node) -> Node | None:
    """Return the `n`, if the expression is `Device(n)` or a name for that."""
    value = file.value_of(device)
    return arguments_of(value).get(0, "device") if value.type == "call" else None


def index_in_place(device: Node) -> tuple[Node, str] | None:
    """Return the part of the expression that a fix keeps, and what it must add to get the device's index."""
    device = unwrapped(device)
    if device.type in ("identifier", "attribute"):
        return device, ".id"
    index = arguments_of(device).get(0, "device") if device.type == "call" else None
    return (index, "") if index else None


def is_surely_an_index(file: PythonFile, device: Node) -> bool:
    """Tell whether the code shows that the device is given by an integer.

    `Device` converts anything else, while a guard takes an array for the device that it is on.
    """
    kept = index_in_place(device)
    return kept is not None and (bool(kept[1]) or _is_integer(file, kept[0], _MAX_STEPS))


def looks_like_an_array(file: PythonFile, node: Node) -> bool:
    """Tell whether the value comes from an array library, or is an element of what does."""
    value = file.value_of(node)
    if value.type == "subscript":
        value = file.value_of(value.named_children[0])
    callee = file.callee_of(value)
    return callee.startswith(("numpy.", "cupy.", "torch.")) and not re.search(r"(?i)device|rank", callee)


def _is_integer(file: PythonFile, node: Node, steps: int) -> bool:
    node = unwrapped(node)
    if not steps:
        return False
    if node.type == "call":
        return file.callee_of(node) in _GIVE_INTEGERS
    if node.type == "binary_operator" and text(field(node, "operator")) in ("+", "-", "*", "%", "//"):
        return all(_is_integer(file, operand, steps - 1) for operand in operands(node))
    if node.type == "conditional_expression":
        return all(_is_integer(file, choice, steps - 1) for choice in operands(node)[::2])
    if bindings := file.bindings(node):
        return len(bindings) <= 3 and all(_binds_integer(file, binding, steps - 1) for binding in bindings)
    return type(literal(node)) is int or file.name_of(node) == f"{DEVICE}.id"


def _binds_integer(file: PythonFile, binding: Binding, steps: int) -> bool:
    if binding.kind == "parameter":
        has_other_default = binding.value is not None and not _is_integer(file, binding.value, steps)
        return text(binding.annotation) == "int" and not has_other_default
    if binding.kind == "assignment":
        return binding.value is not None and _is_integer(file, binding.value, steps)
    loop = binding.target.parent
    source = field(loop, "right") if loop and loop.type in ("for_statement", "for_in_clause") else None
    return source is not None and file.callee_of(unwrapped(source)) == "builtins.range"


def calls_only(file: PythonFile, within: Span, *also: str) -> bool:
    """Tell whether the code there runs nothing but the calls in `also` and those that select no device.

    CuPy makes raw switches of its own, as in any copy to the host, which even `if array:` is. Its runtime
    returns to the last of those when a wrapper puts back device 0 without a context.
    """

    def is_plain(node: Node) -> bool:
        if node.end_byte <= within.start or node.start_byte >= within.end:
            return True
        if node.start_byte < within.start or node.end_byte > within.end:
            is_loop = node.type in ("for_statement", "while_statement") and node.start_byte >= within.start
            return not is_loop and all(map(is_plain, operands(node)))
        if node.type == "call":
            arguments, callee = arguments_of(node), file.callee_of(node)
            given = [*arguments.positional, *arguments.keywords.values()]
            if callee == "builtins.print":
                return all(isinstance(literal(a), str) or _is_integer(file, a, _MAX_STEPS) for a in given)
            is_known = callee in _SELECT_NOTHING or callee in also
            return is_known and not arguments.has_splat and all(map(is_plain, given))
        if node.type == "attribute":
            return file.name_of(node).startswith(("cupy.", "numpy."))
        if node.type in _RUNS_NOTHING or (
            node.type == "binary_operator" and _is_integer(file, node, _MAX_STEPS)
        ):
            return all(map(is_plain, operands(node)))
        return literal(node) is not UNKNOWN

    return is_plain(file.root)


def names_cupys_error(file: PythonFile) -> bool:
    """Tell whether the file expects CuPy's own error somewhere, which no wrapper raises."""
    return _survey(file)[0]


def wrappers_behave_alike(file: PythonFile, call: Node) -> bool:
    """Tell whether nothing in the file could tell this call of CuPy's from the wrapper."""
    if any(_survey(file)):
        return False
    child = call
    for up in ancestors(call):
        is_tried = up.type == "try_statement" and child == field(up, "body")
        if is_tried and any(clause.type.startswith("except") for clause in up.named_children):
            return False  # The call may be there to find out whether CuPy works.
        if up.type == "interpolation" and any(part.type == "=" for part in up.children):
            return False  # `f"{call=}"` prints the code.
        child = up
    return True


@lru_cache(maxsize=1)
def _survey(file: PythonFile) -> tuple[bool, bool, bool]:
    """Return whether the file names CuPy's error, catches one that the wrappers change, and supports ROCm."""
    code = file.text.code
    catchers = re.findall(rb"\bexcept\b([^:]*):", code)
    caught = {
        name
        for head in catchers
        for name in re.findall(r"\w+", re.split(r"\bas\b", head.decode(errors="replace"))[0])
    }
    return (
        any(find_words(code, "CUDARuntimeError")),
        any(name in _ERRORS_THAT_DIFFER or not hasattr(builtins, name) for name in caught)
        or re.search(rb"(?:[rR]aises\w*|suppress)\s*\(", code) is not None,
        _ROCM.search(code) is not None,
    )
