"""Finds the writes of a Python file, and tells what each one calls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import combinations

from tree_sitter import Node

from rawguard.callees import Callee, Takes, lookup
from rawguard.findings.source import Span
from rawguard.lint.facts.python.arrays import is_on_gpu
from rawguard.lint.finding import Finding
from rawguard.lint.overlap.kernels import Argument
from rawguard.lint.overlap.python.kernels import Kernels
from rawguard.lint.overlap.python.libraries import Libraries
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.overlap.terms import LIBRARIES
from rawguard.lint.rules.embedded import check_embedded, compiles_host_code
from rawguard.lint.rules.overlapping_writes import messages, spellings, writes
from rawguard.lint.rules.overlapping_writes.raw_writes import judge_kernel, judge_raw
from rawguard.lint.rules.overlapping_writes.screens.python import suspects
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    SEQUENCES,
    arguments_of,
    field,
    last_name,
    literal,
    text,
    unwrapped,
    written,
)
from rawguard.lint.syntax.python.text import PythonText
from rawguard.lint.syntax.text import words_in
from rawguard.lint.syntax.trees import ancestors, descendants, operands, span_of
from rawguard.lint.workspace.project import Context

_TORCH_FUNCTION = re.compile(
    r"(?:ops\.aten\.|Tensor\.|nn\.init\.)?((?:linalg\.|fft\.|special\.|nn\.functional\.)?[a-z]\w*?)(?:\.out|\.default)?"
)
_EXPECTS_AN_ERROR = re.compile(r"(?i)raises|assertWarns|\bwarns\(")
_WRITES = ("assignment", "augmented_assignment", "call")


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    if compiles_host_code(file.text):
        from rawguard.lint.rules.overlapping_writes import cpp

        yield from check_embedded(file, context, cpp.check)
    if not context.screens:
        yield from _Search(file).among(descendants(file.root, *_WRITES))
    elif offsets := _confirmed(file.text):
        yield from _Search(file).among(_writes_at(file, offsets))


def _confirmed(text: PythonText) -> list[int]:
    """Return the suspects that would be faults if all arrays were tensors, which tolerate the least.

    That takes only their own functions. Telling their libraries takes the whole file.
    """
    offsets = suspects(text)
    if not offsets or not text.vocabulary.isdisjoint(spellings.RAW_KERNELS + spellings.GENERATED_KERNELS):
        return offsets
    wanted = set(filter(None, map(text.definition_at, offsets)))
    if b"jit" in text.vocabulary:
        words = words_in(b" ".join(text.code[slice(*each.span)] for each in wanted))
        is_global = not all(map(text.definition_at, offsets))
        wanted.update(each for each in text.definitions if is_global or each.name.encode() in words)
    part = PythonFile(text, wanted, with_classes=False)
    search = _Search(part, assumed="torch")
    return [at for at in offsets if any(search.among(_writes_at(part, [at])))]


def _writes_at(file: PythonFile, offsets: list[int]) -> list[Node]:
    tokens = filter(None, (file.root.descendant_for_byte_range(at, at + 1) for at in offsets))
    nodes = (next((up for up in ancestors(token) if up.type in _WRITES), None) for token in tokens)
    return list(dict.fromkeys(filter(None, nodes)))


def _expects_an_error(file: PythonFile, node: Node) -> bool:
    heads = (up.named_child(0) for up in ancestors(node) if up.type in ("with_statement", "call"))
    return any(_EXPECTS_AN_ERROR.search(file.code_of(head)) for head in heads)


class _Search:
    def __init__(self, file: PythonFile, assumed: str | None = None) -> None:
        self._file = file
        self._assumed = assumed
        self._terms = Terms(file)
        self._kernels = Kernels(file, self._terms)
        self._libraries = Libraries(file, self._terms)

    def among(self, nodes: Iterable[Node]) -> Iterator[Finding]:
        for node in nodes:
            for finding in () if node.has_error else self._findings(node):
                if not _expects_an_error(self._file, node):
                    yield finding

    def _findings(self, node: Node) -> Iterator[Finding]:
        left, right = (side and unwrapped(side) for side in (field(node, "left"), field(node, "right")))
        if node.type == "call":
            if launch := self._kernels.launched(node):
                yield from judge_kernel(launch, takes_pointers=False)
            else:
                yield from self._raw(node)
                yield from writes.judge(self._call(node))
        elif left and right and left.type in SEQUENCES:
            yield from self._swap(operands(left), operands(right) if right.type in SEQUENCES else [])
        elif left and right:
            yield from writes.judge(self._store(left, text(field(node, "operator")) or "=", right))

    def _argument(self, parameter: str, node: Node) -> Argument:
        return Argument(parameter, self._terms.of(node), written(node))

    def _target(self, node: Node) -> Argument:
        term = self._terms.element(node) if node.type == "subscript" else self._terms.of(node)
        return Argument("target", term, written(node))

    def _store(self, left: Node, operator: str, right: Node) -> writes.Write | None:
        is_subscript = left.type == "subscript"
        # What takes a string for an index is a table, whose item is replaced and not written into.
        is_keyed = any("string" in index.type for index in left.children_by_field_name("subscript"))
        if operator == "=" and (is_keyed or not is_subscript):
            return None
        target, value = self._target(left), self._argument("other", right)
        is_related = writes.have_one_root(target.term, value.term)
        if not is_related and not writes.spreader_of(target.term):
            return None
        library = self._assumed or self._libraries.of_target(left, *[value.term] * is_related)
        if library is None:
            return None
        return writes.store(span_of(left), operator, library, target, value, is_subscript=is_subscript)

    def _swap(self, targets: list[Node], values: list[Node]) -> Iterator[Finding]:
        """Yield the fault of `a[0], a[1] = a[1], a[0]`, whose second value is a view of its first target."""
        if len(targets) != len(values) or any(target.type != "subscript" for target in targets):
            return
        for earlier, later in combinations(range(len(targets)), 2):
            target, value = self._target(targets[earlier]), self._argument("other", values[later])
            if writes.have_one_root(target.term, value.term) and target.term != self._terms.of(
                values[earlier]
            ):
                library = self._assumed or self._libraries.of_target(targets[earlier])
                if library and writes.is_overwritten_view(value.term, target.term, library):
                    yield messages.swap(span_of(targets[earlier]), target.text, value.text, library)
                    return

    def _raw(self, call: Node) -> Iterator[Finding]:
        dotted = self._file.callee_of(call)
        name = dotted.rpartition(".")[2]
        if dotted.partition(".")[0].encode() in spellings.RAW_MODULES and (
            spelling := spellings.raw_call(name)
        ):
            arguments = [self._argument("", node) for node in arguments_of(call).positional]
            yield from judge_raw(_name_span(call), name, spelling, arguments, "char")

    def _call(self, call: Node) -> writes.Write | None:
        function, given = unwrapped(field(call, "function") or call), arguments_of(call)
        positional, dotted = given.positional, self._file.name_of(function)
        module, _, name = dotted.replace("cupyx.scipy.", "cupy.", 1).partition(".")
        library: str | None = module
        if callee := self._generated_kernel(function):
            library = "cupy"
        elif module == "torch" and "(" not in name:
            match = _TORCH_FUNCTION.fullmatch(name.replace("_C._nn.", "nn.functional."))
            callee = match and self._torch_callee(match[1], call)
        elif module in LIBRARIES and "(" not in name:
            callee = _array_callee(module, name)
        elif receiver := field(function, "object"):
            name, positional = text(last_name(function)), [receiver, *positional]
            if name in spellings.TORCH_IN_PLACE:
                library = "torch"
            else:  # Only CuPy has other methods that can go wrong.
                library = "cupy" if self._assumed else self._libraries.of(receiver)
            callee = lookup(library, name) if library else None
            if library == "torch" and (name not in spellings.TORCH_IN_PLACE or self._libraries.is_foreign):
                return None
        if not callee or library is None or given.has_splat:
            return None
        names = [*callee.parameters, *(f"#{k}" for k in range(len(positional)))]
        pairs = [*zip(names, positional, strict=False), *given.keywords.items()]
        arguments = [
            self._argument(parameter, item) for parameter, node in pairs for item in self._items(node)
        ]
        write = writes.call(_name_span(call), f"`{text(last_name(function))}`", library, callee, arguments)
        return write._replace(
            is_on_gpu=bool(self._assumed) or any(is_on_gpu(self._file, node) for node in positional[:1])
        )

    def _items(self, node: Node) -> list[Node]:
        value = self._file.value_of(node)
        return operands(value) if value.type in SEQUENCES else [node]

    def _torch_callee(self, name: str, call: Node) -> Callee | None:
        given = arguments_of(call)
        if literal(given.keywords.get("inplace")) is True:
            name += "_"
        elif name.endswith("_") and name.rpartition(".")[2] not in spellings.TORCH_IN_PLACE:
            return None
        second = given.get(1, "dim", "other")
        if name in spellings.TORCH_REDUCTIONS and (
            second is None or "dim" in given.keywords or isinstance(literal(second), int)
        ):
            name = "amax"
        return lookup("torch", name)

    def _generated_kernel(self, function: Node) -> Callee | None:
        """For an `ElementwiseKernel` or a `ReductionKernel` whose parameters are in sight."""
        maker = self._file.value_of(function)
        dotted = self._file.callee_of(maker)
        kind = dotted.rpartition(".")[2]
        if not dotted.startswith("cupy.") or kind.encode() not in spellings.GENERATED_KERNELS:
            return None
        given = arguments_of(maker)
        nodes = (given.get(0, "in_params"), given.get(1, "out_params"), given.get(2, "operation", "map_expr"))
        inputs, outputs, code = (literal(node and self._file.value_of(node)) for node in nodes)
        if not (isinstance(inputs, str) and isinstance(outputs, str) and isinstance(code, str)):
            return None
        read, stored = (_indices_used(side, code) for side in (inputs, outputs))
        places = set().union(*stored.values())
        moved = {name: Takes.NOTHING for name, indices in read.items() if not indices <= places}
        callee = lookup("cupy", kind)._replace(parameters=(*read, *stored), outputs=(*stored, "out"))
        return callee._replace(exceptions=moved)


def _indices_used(declared: str, code: str) -> dict[str, set[str]]:
    """By parameter. One that is not `raw` stands for its element at `i`."""
    used = {}
    for words in filter(None, map(str.split, declared.split(","))):
        indices = re.findall(rf"\b{re.escape(words[-1])}\s*\[([^]]*)\]", code) if "raw" in words else ["i"]
        used[words[-1]] = {"".join(index.split()) for index in indices}
    return used


def _array_callee(library: str, name: str) -> Callee:
    callee = lookup(library, name)
    if name in spellings.INPUT_COUNTS and not callee.parameters:
        return callee._replace(parameters=("x",) * spellings.INPUT_COUNTS[name] + ("out", "out"))
    return callee._replace(outputs=("output",)) if name.startswith("ndimage.") else callee


def _name_span(call: Node) -> Span:
    return span_of(last_name(unwrapped(field(call, "function") or call)))
