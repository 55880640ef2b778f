from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span, suffix_of
from rawguard.lint.facts.python.cupy_devices import RUNTIME_MODULE
from rawguard.lint.finding import Edit, Finding, Fix, Label
from rawguard.lint.fixes import imports
from rawguard.lint.rules.import_time_cuda.execution import callee_of, calls_run_by, function_run_by
from rawguard.lint.rules.import_time_cuda.initialisers import initialiser_name
from rawguard.lint.rules.import_time_cuda.screening import may_initialise_on_import
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, last_name, text
from rawguard.lint.syntax.trees import encloses, span_of
from rawguard.lint.workspace.project import Context

_SCRIPT_FILE = re.compile(r"(tests?|test_.*|.*_test|conftest|setup|__main__)\.py(\.in)?")
_SCRIPT_FOLDER = re.compile(r"tests?|testing|.*_tests|bench|benchmarks?|examples?|demos?|docs?|tools|scripts")
_COMMAND_LINE = re.compile(r"parse_(known_|intermixed_)?args\w*|docopt|Fire|getopt|gnu_getopt")
_COMMAND_RUNNERS = ("typer.run", "tyro.cli", "absl.app.run")
_ARGV = re.compile(rb"argv\[(?!0\])|len\((?:sys\.)?argv\)")
_NVML_CHECK = re.compile(rb"""PYTORCH_NVML_BASED_CUDA_CHECK['"]\s*(?:\]\s*=|[,:])\s*['"]1['"]""")
_TORCH_PROBE = "torch.cuda.is_available"
_CUPY_PROBES = ("cupy.is_available", "cupy.cuda.is_available")
# In these, a comparison needs no parentheses.
_LOOSE_HOLDERS = frozenset(
    {"assignment", "expression_statement", "parenthesized_expression", "argument_list", "keyword_argument"}
    | {"if_statement", "elif_clause", "assert_statement", "conditional_expression", "boolean_operator"}
    | {"default_parameter", "typed_default_parameter", "pair", "list", "tuple"}
)
_MAX_CALL_DEPTH = 40


class _Reached(NamedTuple):
    name: str
    call: Node


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    data = file.source.parseable
    if not _is_importable(file, context.project.root) or not may_initialise_on_import(data):
        return
    calls = list(calls_run_by(file, file.root))
    harmless = _TORCH_PROBE if _NVML_CHECK.search(data) else None
    search = _Search(file, lambda call: name if (name := initialiser_name(file, call)) != harmless else None)
    found = [(call, reached) for call in calls if (reached := search.from_call(call))]
    if not found or _reads_command_line(file, calls):
        return
    outer: Node | None = None
    for call, reached in found:
        # One finding is enough for `cupy.asarray(cupy.ones(3))`.
        is_repeat = outer and encloses(outer, call) and _line(file, outer) == _line(file, call)
        if not is_repeat:
            outer = call
            yield _finding(file, call, reached)


def _is_importable(file: PythonFile, root: str) -> bool:
    *folders, name = os.path.relpath(file.source.path, root).split(os.sep)
    is_script = _SCRIPT_FILE.fullmatch(name) or any(map(_SCRIPT_FOLDER.fullmatch, folders))
    return suffix_of(name) == "py" and not is_script and not file.source.data.startswith(b"#!")


def _reads_command_line(file: PythonFile, calls: list[Node]) -> bool:
    def parser_name(call: Node) -> str | None:
        name = text(last_name(callee_of(call)))
        return name if _COMMAND_LINE.fullmatch(name) or file.callee_of(call) in _COMMAND_RUNNERS else None

    for match in _ARGV.finditer(file.source.parseable):
        statement = file.root.first_named_child_for_byte(match.start())
        node = file.root.descendant_for_byte_range(match.start(), match.start() + 3)
        is_code = node is not None and node.type == "identifier" and not file.function_around(node)
        if is_code and "__main__" not in text(field(statement, "condition")):
            return True
    return any(map(_Search(file, parser_name).from_call, calls))


class _Search:
    """Finds a call of some kind, through the file's own functions."""

    def __init__(self, file: PythonFile, name_of: Callable[[Node], str | None]) -> None:
        self._file = file
        self._name_of = name_of
        self._by_function: dict[int, _Reached | None] = {}

    def from_call(self, call: Node, depth: int = 0) -> _Reached | None:
        if name := self._name_of(call):
            return _Reached(name, call)
        function = function_run_by(self._file, call) if depth < _MAX_CALL_DEPTH else None
        if function is None:
            return None
        if function.id not in self._by_function:
            self._by_function[function.id] = None  # in case it calls itself
            inner = (self.from_call(each, depth + 1) for each in calls_run_by(self._file, function))
            self._by_function[function.id] = next(filter(None, inner), None)
        return self._by_function[function.id]


def _name_span(call: Node) -> Span:
    return span_of(last_name(callee_of(call)))


def _line(file: PythonFile, call: Node) -> int:
    return file.source.line_of(_name_span(call).start)


def _finding(file: PythonFile, call: Node, reached: _Reached) -> Finding:
    if reached.name == _TORCH_PROBE:
        advice = "Use `torch.cuda.device_count() > 0`, which asks NVML and leaves CUDA alone."
    elif reached.name in _CUPY_PROBES or reached.name.endswith("getDeviceCount"):
        advice = "Use `rawguard.runtime.device_count()`, which asks NVML and leaves CUDA alone."
    else:
        advice = "Move the call into a function that runs on first use, such as one under `@functools.cache`."
    outcome = "initialises CUDA on import, so a process forked later cannot use a GPU"
    if reached.call == call:
        message = f"`{reached.name}` {outcome}"
        return Finding("import-time-cuda", _name_span(call), message, advice, _fix(file, call, reached.name))
    message = f"`{text(last_name(callee_of(call)))}` reaches `{reached.name}`, which {outcome}"
    label = Label(_name_span(reached.call), "initialises CUDA")
    return Finding("import-time-cuda", _name_span(call), message, advice, labels=(label,))


def _fix(file: PythonFile, call: Node, name: str) -> Fix | None:
    callee = callee_of(call)
    if name not in (_TORCH_PROBE, *_CUPY_PROBES) or not arguments_of(call).is_empty:
        return None
    module = field(callee, "object")
    if name == _TORCH_PROBE and file.name_of(module) == "torch.cuda":
        count = imports.Spelling(f"{text(module)}.device_count", ())
    elif name == _TORCH_PROBE:
        return None  # An import of ours might leave the `try` that guards PyTorch's.
    else:
        count = imports.spell(file, RUNTIME_MODULE, "device_count", call.start_byte)
    code, holder = f"{count.text}() > 0", call.parent
    if holder and holder.type == "not_operator":
        return Fix((Edit(span_of(call), f"{count.text}()"),), False, count.needs)
    is_loose = holder is not None and holder.type in _LOOSE_HOLDERS
    return Fix((Edit(span_of(call), code if is_loose else f"({code})"),), False, count.needs)
