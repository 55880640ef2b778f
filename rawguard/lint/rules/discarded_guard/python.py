from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node

from rawguard.lint.api.guards import DEVICE_GUARDS, STREAM_GUARDS, last_parts
from rawguard.lint.finding import Finding
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, is_statement, last_name, text
from rawguard.lint.syntax.trees import ancestors, operands, span_of
from rawguard.lint.workspace.notebook import Notebook
from rawguard.lint.workspace.project import Context

_GUARDS = DEVICE_GUARDS | STREAM_GUARDS


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    for call in file.calls(*last_parts(_GUARDS)):
        callee = field(call, "function")
        if not callee or not is_statement(call) or file.callee_of(call) not in _GUARDS:
            continue
        if arguments_of(call).is_empty or _expects_an_error(call) or _is_shown_by_notebook(file, call):
            continue
        yield Finding(
            "discarded-guard",
            span_of(last_name(callee)),
            f"this `{text(callee)}` is never entered, so it selects nothing",
            f"Put the work under `with {text(callee)}(...):`.",
        )


def _expects_an_error(call: Node) -> bool:
    for up in ancestors(call):
        if up.type == "with_statement" and re.search(r"[rR]aises|[wW]arns", text(up.named_child(0))):
            return True
        if up.type == "block" and up.parent and up.parent.type == "try_statement":
            # Alone in a `try`, or with only a verdict after it, it tests whether the device exists.
            return not any("(" in text(other) for other in operands(up) if other != call.parent)
    return False


def _is_shown_by_notebook(file: PythonFile, call: Node) -> bool:
    source, statement = file.source, call.parent
    if not isinstance(source, Notebook) or statement is None or statement.parent != file.root:
        return False
    following = next((node for node in operands(file.root) if node.start_byte >= statement.end_byte), None)
    cells = [source.cell_of(source.line_of(node.start_byte))[0] for node in (statement, following) if node]
    return following is None or cells[0] != cells[1]
