"""Tells what each candidate write of a Python file calls, and in which library."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tree_sitter import Node

from rawguard.callees import Callee, Takes, lookup
from rawguard.findings.source import Span
from rawguard.lint.api import array_names
from rawguard.lint.facts.python.arrays import is_on_gpu, library_of
from rawguard.lint.finding import Finding
from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.kernels import Argument
from rawguard.lint.overlap.python.kernels import Kernels
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.overlap.terms import LIBRARIES, Term
from rawguard.lint.overlap.view_names import BROADCASTERS, TORCH_VIEWS
from rawguard.lint.rules.embedded import check_embedded
from rawguard.lint.rules.overlapping_writes import holds_cpp, spellings, writes
from rawguard.lint.rules.overlapping_writes.python_candidates import candidates
from rawguard.lint.rules.overlapping_writes.raw_writes import judge_kernel, judge_raw
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import (
    SEQUENCES,
    arguments_of,
    field,
    last_name,
    literal,
    text,
    unwrapped,
)
from rawguard.lint.syntax.trees import ancestors, operands, span_of
from rawguard.lint.workspace.project import Context

_TORCH_FUNCTION = re.compile(
    r"(?:ops\.aten\.|Tensor\.|nn\.init\.)?((?:linalg\.|fft\.|special\.|nn\.functional\.)?[a-z]\w*?)(?:\.out|\.default)?"
)
_RAW_MODULES = re.compile(r"(?:cupy|cupy_backends|cuda|nvmath)\..*")
_EXPECTS_AN_ERROR = re.compile(r"(?i)raises|assertWarns|\bwarns\(")
_TENSOR_USE = rb"(?<![\w.])%s\.(?:(?:%s)\(|is_cuda\b)|torch\.(?:%s)\(%s[,)]"
_LOOKS_AROUND = 4000


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    search = _Search(file)
    for offset in sorted(set(candidates(file.source.parseable))):
        token = file.root.descendant_for_byte_range(offset, offset + 1)
        node = token and token.parent
        if node and node.type == "argument_list":
            node = node.parent
        if node and token and not token.is_named and not node.has_error:
            yield from (finding for finding in search.findings(node) if not _expects_an_error(node))
    if holds_cpp(file.source.data):
        from rawguard.lint.rules.overlapping_writes import cpp

        yield from check_embedded(file, context, cpp.check)


def _expects_an_error(node: Node) -> bool:
    heads = (
        up.named_child(0)
        for up in ancestors(node)
        if up.type in ("with_statement", "call") and up.named_child_count
    )
    return any(_EXPECTS_AN_ERROR.search(text(head)) for head in heads)


class _Search:
    def __init__(self, file: PythonFile) -> None:
        self._file = file
        self._terms = Terms(file)
        self._kernels = Kernels(file, self._terms)

    def findings(self, node: Node) -> Iterator[Finding]:
        if node.type in ("assignment", "augmented_assignment"):
            write = self._store(node)
        elif node.type != "call":
            return
        elif launch := self._kernels.launched(node):
            yield from judge_kernel(launch, takes_pointers=False)
            return
        else:
            yield from self._raw(node)
            write = self._call(node)
        if write:
            yield from writes.judge(write)

    def _argument(self, parameter: str, node: Node) -> Argument:
        return Argument(parameter, self._terms.of(node), text(node))

    def _library(self, node: Node, *others: Term) -> str | None:
        """`others` are views of the same array."""
        if library := library_of(self._file, node):
            return library
        views = list(chain(self._terms.of(node)))
        for view in views:
            made = view.parts[0] if view.kind == "index" and view.parts[0].name in BROADCASTERS else view
            if made.kind in LIBRARIES:
                return made.kind
            if view.kind == "method" and view.name in ("numpy", "clone", *TORCH_VIEWS):
                return "numpy" if view.name == "numpy" else None if self._is_of_another_library else "torch"
        # A method of `x[i]` says nothing about `x`, which may be a list.
        is_torch = any(
            view.kind == "method" and view.name in TORCH_VIEWS and not any(map(_is_item, chain(view)))
            for other in others
            for view in chain(other)
        )
        return "torch" if is_torch or self._is_used_as_tensor(views[-1], node) else None

    def _is_used_as_tensor(self, base: Term, node: Node) -> bool:
        """Whether a parameter that is never rebound meets a function or a method of PyTorch's."""
        function = self._file.function_around(node)
        if base.kind != "variable" or function is None:
            return False
        bindings = self._file.scopes.of(function).bindings.get(base.name, [])
        if [binding.kind for binding in bindings if binding.kind != "augmented"] != ["parameter"]:
            return False
        start = max(function.start_byte, node.start_byte - _LOOKS_AROUND)
        body = self._file.source.data[start : min(function.end_byte, node.end_byte + _LOOKS_AROUND)]
        name = re.escape(base.name).encode()
        methods = "|".join(
            array_names.TORCH_ONLY_METHODS | spellings.TORCH_IN_PLACE | {"clone", "detach", "dim"}
        )
        functions = "|".join(array_names.TORCH_COMPUTERS | array_names.TORCH_LIKE_FACTORIES)
        pattern = _TENSOR_USE % (name, methods.encode(), functions.encode(), name)
        return b"isinstance(" + name not in body and re.search(pattern, body) is not None

    def _store(self, node: Node) -> writes.Write | None:
        left, right = field(node, "left"), field(node, "right")
        operator = text(field(node, "operator")) or "="
        if left is None or right is None or (operator == "=" and left.type != "subscript"):
            return None
        target, value = self._argument("target", left), self._argument("other", right)
        if left.type == "subscript":
            target = target._replace(term=self._terms.element(left))
        is_related = writes.have_one_root(target.term, value.term)
        if not is_related and not writes.spreader_of(target.term):
            return None
        array = unwrapped(field(left, "value") or left) if left.type == "subscript" else left
        library = self._library(array, *[value.term] * is_related)
        if library is None:
            return None
        return writes.store(
            span_of(left), operator, library, target, value, is_subscript=left.type == "subscript"
        )

    def _raw(self, call: Node) -> Iterator[Finding]:
        dotted = self._file.callee_of(call)
        name = dotted.rpartition(".")[2]
        if _RAW_MODULES.fullmatch(dotted) and (spelling := spellings.raw_call(name)):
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
            library = "torch" if name in spellings.TORCH_IN_PLACE else self._library(receiver)
            callee = lookup(library, name) if library else None
            if library == "torch" and (name not in spellings.TORCH_IN_PLACE or self._is_of_another_library):
                return None
        if not callee or library is None or given.has_splat:
            return None
        names = [*callee.parameters, *(f"#{k}" for k in range(len(positional)))]
        pairs = [*zip(names, positional, strict=False), *given.keywords.items()]
        arguments = [
            self._argument(parameter, item) for parameter, node in pairs for item in self._items(node)
        ]
        write = writes.call(_name_span(call), f"`{text(last_name(function))}`", library, callee, arguments)
        return write._replace(is_on_gpu=any(is_on_gpu(self._file, node) for node in positional[:1]))

    @cached_property
    def _is_of_another_library(self) -> bool:
        data = self._file.source.data
        return b"torch" not in data and any(
            name in data for name in (b"paddle", b"oneflow", b"mindspore", b"jittor")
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
        if not dotted.startswith("cupy.") or kind not in ("ElementwiseKernel", "ReductionKernel"):
            return None
        given = arguments_of(maker)
        nodes = (given.get(0, "in_params"), given.get(1, "out_params"), given.get(2, "operation", "map_expr"))
        inputs, outputs, code = (literal(node and self._file.value_of(node)) for node in nodes)
        if not (isinstance(inputs, str) and isinstance(outputs, str) and isinstance(code, str)):
            return None
        read, written = (_indices_used(side, code) for side in (inputs, outputs))
        places = set().union(*written.values())
        moved = {name: Takes.NOTHING for name, indices in read.items() if not indices <= places}
        callee = replace(lookup("cupy", kind), parameters=(*read, *written), outputs=(*written, "out"))
        return replace(callee, exceptions=moved)


def _is_item(term: Term) -> bool:
    return term.kind == "index" and len(term.parts) == 2 and term.parts[1].kind != "slice"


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
        return replace(callee, parameters=("x",) * spellings.INPUT_COUNTS[name] + ("out", "out"))
    return replace(callee, outputs=("output",)) if name.startswith("ndimage.") else callee


def _name_span(call: Node) -> Span:
    return span_of(last_name(unwrapped(field(call, "function") or call)))
