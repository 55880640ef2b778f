"""How a fix spells a name from another module, and where its import goes."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span, suffix_of
from rawguard.lint.facts.python.file import PythonFacts, python_file
from rawguard.lint.finding import Edit
from rawguard.lint.model import IMPORTED, MODULE, Event, Function, Variable
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.tree import operands, parse, text
from rawguard.lint.syntax.words import as_bytes, find_words

RUNTIME = "rawguard.runtime"
_IMPORTS = ("import_statement", "import_from_statement", "future_import_statement")


class Spelling(NamedTuple):
    text: str
    needs: tuple[str, ...]  # for `Fix.needs`: `module:name`, `module:name:alias` or nothing


def spell(user: Event, module: str, name: str) -> Spelling:
    """Return the name itself, or an alias if the file uses that for something else or a `*` import may."""
    file, prefix = python_file(user.function), f"{module.partition('.')[0]}_"
    alias = prefix + name if any(starred != module for starred in file.module.star_imports) else name
    while _is_taken(file, alias):
        variable = file.module.variables.get(alias)
        is_ours = variable and [each.path for each in variable.values] == [f"{module}.{name}"]
        if (
            variable
            and is_ours
            and variable.span.start < user.start
            and _reaches(variable, user, is_sure=True)
        ):
            return Spelling(alias, ())
        alias = prefix + alias
    return Spelling(alias, (f"{module}:{name}" if alias == name else f"{module}:{name}:{alias}",))


def name_for(user: Event, module: str) -> str | None:
    """Return the name by which the code at an event can reach a module, if the file imports that."""
    for name, variable in python_file(user.function).module.variables.items():
        values = variable.values
        if (
            values
            and values[0].path == module
            and IMPORTED in values[0].traits
            and _reaches(variable, user, is_sure=False)
        ):
            return name
    return None


@lru_cache(maxsize=4)
def _is_taken(file: PythonFacts, name: str) -> bool:
    """Tell whether any variable of the file has a name. An attribute is none."""
    code = file.syntax.code
    return any(not code[: span.start].rstrip().endswith(b".") for span in find_words(code, [as_bytes(name)]))


def _reaches(imported: Variable, user: Event, *, is_sure: bool) -> bool:
    """Tell whether a module's import is made at run time, and is neither shadowed at an event nor deleted."""
    file = python_file(user.function)
    if _is_shadowed(imported.name, user):
        return False
    blocks = [block for block in file.module.body.blocks if block.span.holds(imported.span.start)]
    is_for_types = any(
        each.last_name == "TYPE_CHECKING" for block in blocks if block.test for each in block.test.written()
    )
    return not (blocks and is_sure) and not is_for_types and not is_deleted(file, imported.name)


def _is_shadowed(name: str, user: Event) -> bool:
    """A class's names are hidden from the functions in it, but a comprehension's are not."""
    if any(name in block.names for block in user.block.outward()):
        return True
    function: Function | None = user.function
    while function:
        around = (
            each for each in function.blocks if each.kind == "generator" and each.span.holds(user.start)
        )
        is_local = function.name != MODULE and name in function.variables
        if is_local or (function is not user.function and any(name in each.names for each in around)):
            return True
        function = function.outer
    return False


@lru_cache(maxsize=4)
def is_deleted(file: PythonFacts, name: str) -> bool:
    """Tell whether any `del` in the file names this variable."""
    uses = (
        use
        for outer in file.mentioning("del")
        for each in outer.family
        for use in each.uses
        if use.event.kind == "delete"
    )
    return any(
        term.is_named and term.last_name == name and (parent is None or parent.kind == "list")
        for term, parent, _ in uses
    )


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
                Edit(
                    Span(*existing.byte_range),
                    render(statement.with_changes(names=[*statement.names, *aliases])),
                )
            )
        else:
            dotted = libcst.parse_expression(module)
            assert isinstance(dotted, libcst.Name | libcst.Attribute)
            edits.append(_new_import(file, render(libcst.ImportFrom(dotted, aliases)), first_use))
    return edits


def _extendable_import(file: PythonFile, module: str, before: int) -> Node | None:
    """Return a one-line `from module import ...` at the top level."""
    for statement in parse(file, None).named_children:
        is_same_module = (
            statement.end_byte < before and text(statement.child_by_field_name("module_name")) == module
        )
        is_plain = not statement.has_error and not set("*\n") & set(text(statement))
        if is_same_module and is_plain and "." not in text(statement).partition(" import")[2]:
            return statement
    return None


def _new_import(file: PythonFile, line: str, first_use: int) -> Edit:
    """Put a line after the first run of imports, else after the docstring, else above the first statement."""
    source, statements = file.source, operands(parse(file, None))
    anchor = None
    for index, statement in enumerate(statements):
        if statement.end_byte > first_use:
            break
        is_docstring = index == 0 and not file.code[statement.start_byte : statement.end_byte].strip(
            b'rRuU()" \r\n\\'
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


@lru_cache(maxsize=2)
def takes_fixes(file: PythonFile) -> bool:
    """Tell whether the file is neither a notebook nor so broken that an import has no place in it."""
    root = parse(file, None)
    is_broken = file.damage or any(node.is_error for node in (root, *root.children))
    return suffix_of(file.source.path) != "ipynb" and not is_broken
