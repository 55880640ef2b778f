from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from rawguard.lint.api.array_names import TORCH_CASTS
from rawguard.lint.facts.python.arrays import is_on_gpu
from rawguard.lint.finding import Finding, Label
from rawguard.lint.overlap import view_names
from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.layouts import Layout
from rawguard.lint.overlap.python.terms import Terms
from rawguard.lint.overlap.terms import Term
from rawguard.lint.overlap.views import Views
from rawguard.lint.overlap.worlds import Invalid, Unproved, World, always
from rawguard.lint.rules.mismatched_outputs import REDUCTIONS
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.focus import focused
from rawguard.lint.syntax.python.syntax import SEQUENCES, arguments_of, field, last_name, text
from rawguard.lint.syntax.trees import operands, span_of
from rawguard.lint.workspace.project import Context

_CONVERSIONS = frozenset({"cuda", "to", *TORCH_CASTS})
_RESTRIDED = re.compile(rb"(\w+)\.(?:t|transpose|swapaxes|resize|resize_as|as_strided|set)_\(")


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    file = focused(file, file.text.calls_with_out) if context.screens else file
    terms = Terms(file)
    restrided = {name.decode() for name in _RESTRIDED.findall(file.text.code)}
    for call in file.calls(*REDUCTIONS):
        name, arguments = file.callee_of(call), arguments_of(call)
        ours = REDUCTIONS.get(name.removeprefix("torch."))
        out = arguments.get(None, "out") if name.startswith("torch.") and ours else None
        pair = operands(out) if out and (out := file.value_of(out)).type in SEQUENCES else []
        if len(pair) != 2 or not restrided.isdisjoint(map(text, pair)):
            continue
        if any(is_on_gpu(file, node) for node in (*pair, arguments.get(0, "input"))) and always(
            partial(_strides_differ, terms.of(pair[0]), terms.of(pair[1]))
        ):
            yield Finding(
                "mismatched-outputs",
                span_of(last_name(field(call, "function") or call)),
                f"the two outputs of `{name}` have different strides, which PyTorch refuses on a GPU",
                f"Use `rawguard.kernels.{ours}(..., out=...)`, which takes any strides, "
                "or give both outputs the same layout.",
                labels=(Label(span_of(pair[0]), "one layout"), Label(span_of(pair[1]), "another")),
            )


def _strides_differ(first: Term, second: Term, world: World) -> bool:
    views = Views(world)
    a, b = _exact_layout(views, first), _exact_layout(views, second)
    if a.shape != b.shape:
        raise Invalid
    return any(one.size > 1 and one.stride != other.stride for one, other in zip(a.axes, b.axes, strict=True))


def _exact_layout(views: Views, term: Term) -> Layout:
    """`Views` takes every new array to be contiguous. Here the source must prove it."""
    term = _without_conversions(views, term)
    for step in chain(term):
        if step.name == "as_strided" or step.keyword("memory_format", "out", "**"):
            raise Unproved
        if step.name == "contiguous":
            return views.layout(term)
    name, model = step.name.removeprefix("new_"), step.argument(0)
    if step.is_array_call and model and (name.endswith("_like") or name == "clone"):
        # These keep the strides of a dense model, so only a vector is sure to be contiguous.
        if len(views.layout(model).axes) > 1 and not _exact_layout(views, model).is_contiguous:
            raise Unproved
    elif not (step.is_array_call and name in view_names.FROM_SHAPE | view_names.VECTORS):
        raise Unproved
    return views.layout(term)


def _without_conversions(views: Views, term: Term) -> Term:
    """A contiguous tensor has the same strides after `.cuda()` or a cast, whether or not that copies."""
    if term.kind not in ("method", "index", "attribute") or not term.parts:
        return term
    if term.kind == "method" and term.name in _CONVERSIONS and not term.keyword("memory_format"):
        inner = _without_conversions(views, term.parts[0])
        if not _exact_layout(views, inner).is_contiguous:
            raise Unproved
        return inner
    is_new = term.name.startswith("new_") or term.name == "contiguous"
    return (
        term if is_new else term._replace(parts=(_without_conversions(views, term.parts[0]), *term.parts[1:]))
    )
