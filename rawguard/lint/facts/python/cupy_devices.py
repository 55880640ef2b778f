"""What the rules need to know about a `cupy.cuda.Device` expression."""

from __future__ import annotations

import re

from tree_sitter import Node

from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, text, unwrapped
from rawguard.lint.syntax.trees import ancestors

DEVICE = "cupy.cuda.Device()"
RUNTIME_MODULE = "rawguard.runtime"


def index_given(file: PythonFile, device: Node) -> Node | None:
    """The `n`, if the expression is `Device(n)` or a name for that."""
    value = file.value_of(device)
    return arguments_of(value).get(0, "device") if value.type == "call" else None


def index_text(device: Node) -> str | None:
    """Code for the device's index, to stand in the expression's place."""
    device = unwrapped(device)
    if device.type in ("identifier", "attribute"):
        return f"{text(device)}.id"
    index = arguments_of(device).get(0, "device") if device.type == "call" else None
    return text(index) if index and "#" not in text(device) and index.type != "yield" else None


def is_surely_an_index(file: PythonFile, device: Node) -> bool:
    """`Device(x)` calls `int(x)` and takes None. The wrappers do neither, so look for signs of those."""
    index = index_given(file, device) if unwrapped(device).type == "call" else None
    if index is None:
        return True
    value = text(file.value_of(index))
    may_be_text = re.search(r"^[rbf]*['\"]|environ|getenv|argv|\.split\(", value) and not value.startswith(
        "int("
    )
    defaults = [text(binding.value) for binding in file.bindings(index)]
    return not may_be_text and "None" not in (value, *defaults)


def error_is_handled(node: Node) -> bool:
    """Whether code around it expects an error by its class. The wrappers raise their own."""
    child = node
    for up in ancestors(node):
        if up.type in ("function_definition", "lambda"):
            break
        if up.type == "try_statement" and child == field(up, "body"):
            handlers = [clause for clause in up.named_children if clause.type.startswith("except")]
            if any(not re.match(r"except\s*(:|(Base)?Exception\b)", text(handler)) for handler in handlers):
                return True
        if up.type == "with_statement" and re.search(r"[rR]aises|suppress", text(up.named_child(0))):
            return True
        child = up
    return False
