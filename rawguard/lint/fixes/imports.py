"""How a fix spells a name from another module, and where its import goes."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import suffix_of
from rawguard.lint.finding import Edit
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.syntax import field, text, unwrapped
from rawguard.lint.syntax.trees import ancestors, operands, span_of

_IMPORTS = ("import_statement", "import_from_statement", "future_import_statement")


class Spelling(NamedTuple):
    text: str
    needs: tuple[str, ...]  # for `Fix.needs`: `module:name`, `module:name:alias` or nothing


def spell(file: PythonFile, module: str, name: str, at: int) -> Spelling:
    """Return the name itself, or an alias if the file uses that for something else or a `*` import may."""
    prefix = f"{module.partition('.')[0]}_"
    alias = prefix * any(starred != module for starred in file.scopes.module.star_imports) + name
    while True:
        if not file.uses_name(alias):
            return Spelling(alias, (f"{module}:{name}" + f":{alias}" * (alias != name),))
        bindings = file.scopes.module.bindings.get(alias, [])
        is_ours = len(bindings) == 1 and bindings[0].imported == f"{module}.{name}" and bindings[0].start < at
        if is_ours and bindings[0].statement.parent == file.root and reaches(file, bindings[0], at):
            return Spelling(alias, ())
        alias = prefix + alias


def reaches(file: PythonFile, binding: Binding, at: int) -> bool:
    """Tell whether a module's import is made at run time, and is neither shadowed at `at` nor deleted."""
    name, place = text(binding.target), file.root.descendant_for_byte_range(at, at) or file.root
    is_shadowed = any(name in scope.bindings for scope in list(file.scopes.around(place))[:-1])
    is_for_types = any("TYPE_CHECKING" in text(field(up, "condition")) for up in ancestors(binding.statement))
    return not is_shadowed and not is_for_types and not is_deleted(file, name)


@lru_cache(maxsize=16)
def is_deleted(file: PythonFile, name: str) -> bool:
    """Tell whether any `del` in the file names this variable."""
    return re.search(rb"\bdel\b[^\n;]*\b%s\b(?![.[])" % name.encode(), file.text.code) is not None


def add_imports(file: PythonFile, needs: list[tuple[str, int]]) -> list[Edit]:
    # Importing libcst takes longer than checking most files, so only a fix does.
    import libcst

    first_use = min(offset for _, offset in needs)
    by_module: dict[str, list[libcst.ImportAlias]] = {}
    for need in sorted({need for need, _ in needs}):
        module, name, *alias = need.split(":")
        asname = libcst.AsName(libcst.Name(alias[0])) if alias else None
        by_module.setdefault(module, []).append(libcst.ImportAlias(libcst.Name(name), asname))

    edits = []
    render = libcst.Module([]).code_for_node
    for module, aliases in by_module.items():
        if existing := _extendable_import(file, module, first_use):
            statement = libcst.ensure_type(
                libcst.parse_statement(text(existing)), libcst.SimpleStatementLine
            ).body[0]
            assert isinstance(statement, libcst.ImportFrom) and not isinstance(
                statement.names, libcst.ImportStar
            )
            edits.append(
                Edit(span_of(existing), render(statement.with_changes(names=[*statement.names, *aliases])))
            )
        else:
            dotted = libcst.parse_expression(module)
            assert isinstance(dotted, libcst.Name | libcst.Attribute)
            edits.append(_new_import(file, render(libcst.ImportFrom(dotted, aliases)), first_use))
    return edits


def _extendable_import(file: PythonFile, module: str, before: int) -> Node | None:
    """Return a one-line `from module import ...` at the top level."""
    for statement in file.root.named_children:
        is_same_module = statement.end_byte < before and text(field(statement, "module_name")) == module
        if is_same_module and not statement.has_error and not set("*\n") & set(text(statement)):
            return statement
    return None


def _new_import(file: PythonFile, line: str, first_use: int) -> Edit:
    """Put a line after the first run of imports, else after the docstring, else above the first statement."""
    source, statements = file.source, operands(file.root)
    anchor = None
    for index, statement in enumerate(statements):
        if statement.end_byte > first_use:
            break
        is_docstring = index == 0 and [unwrapped(child).type for child in operands(statement)] in (
            ["string"],
            ["concatenated_string"],
        )
        if statement.type in _IMPORTS or is_docstring:
            anchor = index
        elif anchor is not None and statements[anchor].type in _IMPORTS[:2]:
            break
    if anchor is None:
        return Edit.insert(_above_attached_comments(file, statements[0]), f"{line}\n")
    end = statements[anchor].end_byte
    if (following := statements[anchor].next_sibling) and following.type == ";":
        return Edit.insert(end, f"; {line}")
    return Edit.insert(source.next_line_start(end), f"{line}\n")


def _above_attached_comments(file: PythonFile, statement: Node) -> int:
    source = file.source
    offset = source.line_start(statement.start_byte)
    while offset and (above := source.line_text(offset - 1)).startswith("#"):
        if source.line_of(offset) <= 3 and (above.startswith("#!") or "coding" in above):
            break
        offset = source.line_start(offset - 1)
    return offset


def takes_fixes(file: PythonFile) -> bool:
    """Tell whether the file is neither a notebook nor so broken that an import has no place in it."""
    return suffix_of(file.source.path) != "ipynb" and not any(
        node.is_error for node in (file.root, *file.root.children)
    )
