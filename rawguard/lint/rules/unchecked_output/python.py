from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property, partial

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.finding import Edit, Finding, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.checks import ASSERTIONS, is_address, parameters_of
from rawguard.lint.overlap.kernels import Argument, KernelCall
from rawguard.lint.overlap.python.kernels import Kernels
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.rules.embedded import check_embedded, compiles_host_code
from rawguard.lint.rules.unchecked_output.exposure import Exposure, exposure
from rawguard.lint.rules.unchecked_output.names import OUTPUT, entry_points
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.focus import focused
from rawguard.lint.syntax.python.syntax import decorators_of, field, last_name, text
from rawguard.lint.syntax.text import find_words
from rawguard.lint.syntax.trees import ancestors, descendants, operands
from rawguard.lint.workspace.project import Context

_ARRAY_TYPE = re.compile(r"Tensor|(?i:array)")
_ARRAY_USE = re.compile(
    r"(?<![\w.])(\w+)\.(?:shape|strides?|size|dtype|device|ndim|dim|numel|data|data_ptr|view|reshape|is_cuda"
    r"|contiguous|is_contiguous|flags|element_size)\b|_like\((\w+) ?[,)]"
)
_SURE_OUTPUTS = ("out", "output", "dst", "result")
_SIMPLE_STATEMENTS = ("expression_statement", "return_statement")


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    if compiles_host_code(file.text):
        from rawguard.lint.rules.unchecked_output import cpp

        yield from check_embedded(file, context, cpp.check)
    definitions = entry_points(file.text) if context.screens else file.text.definitions
    file = focused(file, (each.span.start for each in definitions)) if context.screens else file
    terms, known = Terms(file), (*ASSERTIONS, *context.config.overlap_checks)
    kernels = Kernels(file, terms)
    checks = frozenset(name for name in known if name.encode() in file.text.vocabulary)
    for function in (function for each in definitions for function in _public_functions(file, each.span)):
        yield from _EntryPoint(file, terms, function, checks).findings(kernels)


def _public_functions(file: PythonFile, within: Span) -> Iterator[Node]:
    for keyword in find_words(file.text.code, "def", within=within):
        token = file.root.descendant_for_byte_range(*keyword)
        name = field(token and token.parent, "name")
        if (
            name
            and name.parent
            and name.parent.type == "function_definition"
            and not text(name).startswith("_")
        ):
            yield name.parent


class _EntryPoint:
    def __init__(self, file: PythonFile, terms: Terms, function: Node, checks: frozenset[str]) -> None:
        self._file = file
        self._terms = terms
        self._function = function
        self._checks = checks

    def findings(self, kernels: Kernels) -> Iterator[Finding]:
        if not any(map(OUTPUT.fullmatch, self._annotations)):
            return
        for call in descendants(self._function, "call", skip=("function_definition",)):
            launch = None if call.has_error else kernels.launched(call)
            if launch and (
                found := exposure(launch, partial(self._is_array, launch), self._checked.__contains__)
            ):
                arguments = f"([{', '.join(found.outputs)}], [{', '.join(found.others)}])"
                fix = self._fix(call, arguments, found)
                yield found.finding(
                    launch, f"rawguard.runtime.check_outputs{arguments}", "elementwise=True", fix
                )

    @cached_property
    def _code(self) -> str:
        return self._file.code_of(self._function)

    # Which parameters are arrays

    @cached_property
    def _annotations(self) -> dict[str, str]:
        bindings = self._file.scopes.of(self._function).bindings
        return {
            name: text(each[0].annotation) for name, each in bindings.items() if each[0].kind == "parameter"
        }

    @cached_property
    def _used_as_arrays(self) -> set[str]:
        return {
            match[1] or match[2] for match in _ARRAY_USE.finditer(re.sub(r" ?([.(]) ?", r"\1", self._code))
        }

    def _is_array(self, launch: KernelCall, name: str, argument: Argument) -> bool:
        annotation, kernel = self._annotations.get(name), launch.kernel
        if annotation is None or any(
            view.kind == "index" and view.parts[-1].kind == "text" for view in chain(argument.term)
        ):
            return False
        if kernel and (argument.parameter in kernel.reads or argument.parameter in kernel.writes):
            return True
        if annotation:
            return _ARRAY_TYPE.search(annotation) is not None
        if name in self._used_as_arrays or name in _SURE_OUTPUTS:
            return True
        # Kernels take their arrays before their sizes.
        later = launch.arguments[launch.arguments.index(argument) + 1 :]
        return (
            kernel is None
            and not argument.parameter
            and any(each.text in _SURE_OUTPUTS for each in later[:1])
        )

    # Which are checked

    @cached_property
    def _checked(self) -> set[str]:
        checked: set[str] = set()
        for decorator in decorators_of(self._function):
            value = operands(decorator)[0]
            if self._is_check(field(value, "function") or value):
                checked.update(
                    [text(name) for name in descendants(value, "string_content")] or self._annotations
                )
        for node in descendants(self._function, *["call"] * bool(self._checks), "comparison_operator"):
            if node.type == "call" and self._is_check(field(node, "function") or node):
                checked |= parameters_of(self._terms.of(node)) | set(
                    re.findall(r"\w+", self._file.code_of(node))
                )
            elif node.type == "comparison_operator":
                sides = [self._terms.of(side) for side in operands(node)]
                is_identity = any(child.type in ("is", "is not") for child in node.children)
                compared = [
                    side for side in sides if is_address(side) or (is_identity and parameters_of(side))
                ]
                checked.update(*map(parameters_of, compared if len(compared) > 1 else ()))
        return checked

    def _is_check(self, callee: Node) -> bool:
        """One that is known, or a function of the file's that calls one."""
        if {text(last_name(callee)), self._file.name_of(callee).rpartition(".")[2]} & self._checks:
            return True
        bindings = self._file.bindings(callee) if callee.type == "identifier" else []
        return any(
            binding.kind == "function"
            and self._checks.intersection(re.findall(r"(\w+) ?\(", self._file.code_of(binding.statement)))
            for binding in bindings
        )

    @cached_property
    def _deleted(self) -> set[str]:
        statements = descendants(self._function, "delete_statement") if "del " in self._code else ()
        return {text(name) for statement in statements for name in descendants(statement, "identifier")}

    def _fix(self, call: Node, arguments: str, found: Exposure) -> Fix | None:
        file, source = self._file, self._file.source
        statement = next((up for up in ancestors(call) if up.type.endswith("_statement")), None)
        if statement is None or statement.type not in _SIMPLE_STATEMENTS:
            return None
        if self._deleted.intersection(found.outputs + found.others):
            return None
        start = statement.start_byte
        name, needs = imports.spell(file, "rawguard.runtime", "check_outputs", start)
        indent, line = source.indent_at(start), source.line_start(start)
        if line + len(indent) != start:
            return Fix((Edit.insert(start, f"{name}{arguments}; "),), False, needs)
        while source.line_text(line - 1).startswith(f"{indent}#"):  # A comment stays with the launch.
            line = source.line_start(line - 1)
        return Fix((Edit.insert(line, f"{indent}{name}{arguments}\n"),), False, needs)
