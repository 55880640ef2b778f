from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node

from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.finding import Finding
from rawguard.lint.rules.discarded_guard import cpp
from rawguard.lint.rules.embedded import check_embedded
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, is_statement, last_name, text
from rawguard.lint.syntax.trees import ancestors, operands, span_of
from rawguard.lint.workspace.notebook import Notebook
from rawguard.lint.workspace.project import Context

_GUARDS = api.names_with(Role.GUARD | Role.STREAM_GUARD)


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    yield from check_embedded(file, context, cpp.check)
    own = context.config.guards
    for call in file.calls(*(name.rpartition(".")[2] for name in _GUARDS), *own):
        callee = field(call, "function")
        # A name from the config may be a function that selects, which a bare call does use.
        name = text(callee and last_name(callee))
        is_guard = file.callee_of(call) in _GUARDS or (
            name in own and re.search("(?i)guard|context|ctx", name)
        )
        if not callee or not is_statement(call) or not is_guard:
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
