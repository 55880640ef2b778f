from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.facts.python.arrays import array_of
from rawguard.lint.finding import Finding, Label
from rawguard.lint.rules.split_reduction.pairs import OPERATIONS, PAIRS
from rawguard.lint.rules.split_reduction.screen import suspects
from rawguard.lint.rules.split_reduction.writes import Writes
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.focus import focused
from rawguard.lint.syntax.python.syntax import (
    COMPREHENSIONS,
    arguments_of,
    call_of,
    field,
    literal,
    text,
    unwrapped,
)
from rawguard.lint.syntax.trees import ancestors, operands, span_of
from rawguard.lint.workspace.project import Context

_KEYWORDS = frozenset(
    {"a", "x", "input", "axis", "dim", "keepdims", "keepdim", "ddof", "correction", "unbiased"}
)
_BLOCKS = ("block", "module", "lambda", "elif_clause", "while_statement", "case_clause", *COMPREHENSIONS)


class _Reduction(NamedTuple):
    operation: str
    call: Node
    span: Span
    subject: str
    axis: str  # "None" for the whole array
    library: str


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    file = focused(file, suspects(file.text)) if context.screens else file
    groups: dict[tuple[int, str, str], list[_Reduction]] = {}
    for word in file.words(*OPERATIONS):
        if reduction := _reduction(file, word):
            key = _block_of(reduction.call).id, reduction.subject, reduction.axis
            groups.setdefault(key, []).append(reduction)
    candidates = [group for group in groups.values() if len(group) > 1]
    if candidates:
        writes = Writes(file, {name for group in candidates for name in _inputs(group[0])})
        for group in candidates:
            yield from _pairs(group, writes)


def _reduction(file: PythonFile, word: Node) -> _Reduction | None:
    callee = word.parent if word.parent and field(word.parent, "attribute") == word else word
    if (call := call_of(callee)) is None:
        return None
    arguments = arguments_of(call)
    is_function = file.name_of(callee) in (f"{module}.{text(word)}" for module in ("cupy", "numpy", "torch"))
    subject = arguments.get(0, "a", "x", "input") if is_function else field(callee, "object")
    if subject is None or arguments.has_splat or not _KEYWORDS.issuperset(arguments.keywords):
        return None
    subject = unwrapped(subject)
    array = array_of(file, subject) if re.fullmatch(r"(self\.)?\w+", text(subject)) else None
    if array is None or not array.on_gpu or (array.dtype or "").startswith("complex"):
        return None
    axis = arguments.get(int(is_function), "axis", "dim")
    if array.library == "torch" and axis in arguments.positional:
        if isinstance(literal(axis), bool):  # `x.var(False)` sets `unbiased`
            axis = None
        elif text(word) in ("min", "max") and not re.fullmatch(r"-?\d+|[\w.]*(dim|axis)\w*", text(axis)):
            return None  # `torch.min(x, y)` is elementwise
    written = file.code_of(axis).replace(" ", "") or "None"
    if re.search(r"\w\(", written):
        return None
    return _Reduction(OPERATIONS[text(word)], call, span_of(word), text(subject), written, array.library)


def _block_of(node: Node) -> Node:
    """The code that runs whenever the node does."""
    for up in ancestors(node):
        if up.type in _BLOCKS:
            return up
        if up.type == "conditional_expression" and node not in operands(up)[1:2]:
            return node
        if up.type == "assert_statement" and node not in operands(up)[:1]:
            return node
        node = up
    return node


def _inputs(reduction: _Reduction) -> list[str]:
    return [reduction.subject.removeprefix("self."), *re.findall(r"[^\W\d]\w*", reduction.axis)]


def _pairs(group: list[_Reduction], writes: Writes) -> Iterator[Finding]:
    earlier: dict[str, _Reduction] = {}
    previous = group[0]
    for reduction in group:
        start, end = previous.call.end_byte, reduction.call.start_byte
        if any(writes.between(name, start, end) for name in _inputs(reduction)):
            earlier.clear()
        previous = reduction
        if reduction.operation in earlier:
            continue
        earlier[reduction.operation] = reduction
        pair = next(
            (pair for pair in PAIRS if reduction.operation in pair and earlier.keys() >= {*pair}), None
        )
        if pair:
            yield _finding(earlier[pair[pair[0] == reduction.operation]], reduction, pair)


def _finding(first: _Reduction, second: _Reduction, pair: tuple[str, str]) -> Finding:
    ours, torchs = PAIRS[pair]
    subject, has_axis = second.subject, second.axis != "None"
    correction = _correction(second if first.operation == "mean" else first) if "mean" in pair else ""
    call = f"rawguard.kernels.{ours}({subject}{f', axis={second.axis}' * has_axis}{correction})"
    advice = f"Use `{call}`, which gives both in one pass"
    if second.library == "torch":
        needs_axis = ours in ("min", "max") and not has_axis
        where = ".flatten(), dim=0" if needs_axis else f", dim={second.axis}" * has_axis
        advice += f", or PyTorch's own `torch.{torchs}({subject}{where}{correction})`"
    elif correction:
        advice += f". Keep `correction`: it defaults to 1, and CuPy's `{pair[1]}` to `ddof=0`"
    message = (
        f"`{first.operation}` and `{second.operation}` each read all of `{subject}`, where one pass would do"
    )
    return Finding(
        "split-reduction", second.span, message, f"{advice}.", labels=(Label(first.span, "first pass"),)
    )


def _correction(spread: _Reduction) -> str:
    """The argument that keeps the result of this `var` or `std`."""
    arguments = arguments_of(spread.call)
    if given := arguments.get(None, "ddof", "correction"):
        return f", correction={text(given)}"
    if spread.library == "cupy":
        return ", correction=0"
    flags = [argument for argument in arguments.positional if isinstance(literal(argument), bool)]
    unbiased = arguments.get(None, "unbiased") or next(iter(flags), None)
    if unbiased is None or literal(unbiased) is True:
        return ""
    return ", correction=0" if literal(unbiased) is False else f", correction=int({text(unbiased)})"
