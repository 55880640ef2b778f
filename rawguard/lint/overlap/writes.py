"""Finds what a function writes, and holds each write against what its callee can take."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby

from rawguard.callees import Callee, Takes, lookup
from rawguard.lint.api import writes as api
from rawguard.lint.api.cpp import TENSOR_PARTS
from rawguard.lint.api.tables import holds
from rawguard.lint.api.views import TORCH_VIEWS
from rawguard.lint.finding import Finding, at
from rawguard.lint.model import LIBRARIES, TENSOR, Event, Function, Term, per_function
from rawguard.lint.overlap import library_writes, messages
from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.launches import Argument, called, launched
from rawguard.lint.overlap.libraries import is_foreign, library_in, library_stored_to
from rawguard.lint.overlap.library_writes import Write, have_one_root, judge, spreader_of
from rawguard.lint.overlap.pointer_writes import judge_kernel, judge_raw
from rawguard.lint.values.arrays import is_on_gpu
from rawguard.lint.values.names import callee_name, name_of

_ATEN_FUNCTION = re.compile(r"(?:at|torch)::(?:(linalg|fft|special)(?:::|_))?([a-z]\w*?)(_|_out|_outf)")
_TORCH_FUNCTION = re.compile(
    r"(?:ops\.aten\.|Tensor\.|nn\.init\.)?((?:linalg\.|fft\.|special\.|nn\.functional\.)?[a-z]\w*?)(?:\.out|\.default)?"
)
# A test that expects the error is left alone, and so is a mock's expectation, in which nothing is called.
_IS_NO_USE = (
    r"(?:ASSERT|EXPECT)_\w*THROW|(?:EXPECT|ON|REQUIRE|ALLOW|FORBID)_CALL|(?i:raises)|assertWarns|^warns$"
)
_TWO_OUTPUTS = api.TORCH_REDUCTIONS | {"aminmax", "sort", "topk", "cummax", "cummin", "frexp"}


@per_function
def faults_in(function: Function) -> list[Finding]:
    """Return the findings of both rules about writes, so that one search serves the two."""
    found = [(call, finding) for call in function.calls for finding in _of_call(call)]
    stores = (event for event in function.events if event.kind == "store")
    for _, group in groupby(stores, lambda store: store.statement):
        together = list(group)
        if together[0].name == "=" and together[0].term.is_named and len(together) == 1:
            continue
        is_swap = function.is_python and len({id(store.value) for store in together}) > 1
        judged = [_swap(together)] if is_swap else [judge(_store(store)) for store in together]
        found += ((together[0], finding) for findings in judged for finding in findings)
    return [finding for event, finding in found if not expects_an_error(event)]


def expects_an_error(event: Event) -> bool:
    entered = (
        item
        for block in event.block.outward()
        if block.kind == "with" and block.test
        for item in block.test.parts
    )
    return any(holds(_IS_NO_USE, each.name) for each in event.holders()) or any(
        holds(_IS_NO_USE, each.name) for each in entered
    )


def _argument(event: Event, parameter: str, term: Term) -> Argument:
    return Argument(parameter, term, event.function.file)


def _bound(call: Event, names: Sequence[str], terms: Sequence[Term]) -> list[Argument]:
    """Name each argument after its parameter. Each item of a sequence counts as one."""
    pairs = [*zip([*names, *(f"#{k}" for k in range(len(terms)))], terms, strict=False)]
    return [_argument(call, name, item) for name, term in pairs for item in _items(term)]


def _items(term: Term) -> Sequence[Term]:
    return term.sole.parts if term.sole.kind == "list" else [term]


# Assignments


def _store(store: Event) -> Write | None:
    target, value = store.term, store.value
    is_subscript = store.function.is_python and target.kind == "index" and not target.is_named
    if value is None or (
        store.name == "="
        and (target.is_named or not (is_subscript or target.event or target.kind == "index"))
    ):
        return None
    # What takes a string for an index is a table, whose item is replaced and not written into.
    if store.name == "=" and any(index.kind in ("text", "template") for index in target.parts[1:]):
        return None
    is_related = have_one_root(target, value)
    if not is_related and not spreader_of(target):
        return None
    if store.function.is_python:
        library = library_stored_to(store, *([value] if is_related else []))
    else:  # In C++ only a temporary is copied into, and `t.accessor<float, 2>()[i][j]` is no tensor.
        is_temporary = target.event is not None or store.function.file.text(target.span).endswith(")")
        library = "torch" if _is_tensor(target) and (store.name != "=" or is_temporary) else None
    arguments = _argument(store, "target", target), _argument(store, "other", value)
    return (
        library_writes.store(at(store), store.name, library, *arguments, is_subscript=is_subscript)
        if library
        else None
    )


def _is_tensor(term: Term) -> bool:
    return any(
        TENSOR in each.traits or each.kind == "torch" or (each.kind == "method" and each.name in TORCH_VIEWS)
        for each in chain(term)
    )


def _swap(stores: list[Event]) -> Iterator[Finding]:
    """Yield the fault of `a[0], a[1] = a[1], a[0]`, whose second value is a view of its first target."""
    if any(store.term.kind != "index" or store.term.is_named for store in stores):
        return
    for earlier, later in combinations(stores, 2):
        target, value, text = earlier.term, later.value, earlier.function.file.text
        if value and have_one_root(target, value) and target != earlier.value:
            library = library_stored_to(earlier)
            if library and library_writes.is_overwritten_view(value, target, library):
                yield messages.swap(at(earlier), text(target.span), text(value.span), library)
                return


# Calls


def _of_call(call: Event) -> Iterator[Finding]:
    is_python = call.function.is_python
    if launch := launched(call):
        yield from judge_kernel(launch, takes_pointers=not is_python)
        return
    path = name_of(call.callee) if is_python else call.callee.path if call.callee else ""
    name = path.rpartition(".")[2] if is_python else call.name
    may_be_raw = path.partition(".")[0] in api.RAW_MODULES if is_python else not call.receiver
    if may_be_raw and (spelling := api.ATEN_BLAS.get(name) if "blas::" in path else api.raw_call(name)):
        arguments = [_argument(call, "", each) for each in call.arguments]
        yield from judge_raw(at(call), name, spelling, arguments, "char" if is_python else None)
    elif is_python:
        yield from judge(_python_call(call, path))
    else:
        if any(map(call.function.file.source.has, TENSOR_PARTS)):
            yield from judge(_aten_method(call) if call.receiver else _aten_function(call, path))
        yield from _of_restricting_call(call)


def _of_restricting_call(call: Event) -> Iterator[Finding]:
    file = call.function.file
    if len(call.arguments) > 1 and any(
        have_one_root(a, b) or a.kind in ("operation", "method") for a, b in combinations(call.arguments, 2)
    ):
        callees = file.own_callees(call) if file.source.has("estrict") or file.source.has("RESTRICT") else []
        if len(callees) == 1 and sum("restrict" in each.type.lower() for each in callees[0].parameters) > 1:
            yield from judge_kernel(
                called(call, call.name, callees[0], call.arguments), takes_pointers=True, is_launch=False
            )


def _aten_method(call: Event) -> Write | None:
    receiver, arguments = call.term.parts[0], call.arguments
    if call.name not in api.TORCH_IN_PLACE:
        return None
    if call.name == "index_put_" and len(arguments) == 2 and arguments[0].kind == "list":
        element = Term("index", "", (receiver, *arguments[0].parts), *receiver.span)
        given = _argument(call, "target", element), _argument(call, "other", arguments[1])
        return library_writes.store(at(call), "=", "torch", *given, is_subscript=True)._replace(
            title=f"`{call.name}`"
        )
    row = lookup("torch", call.name)
    return library_writes.call(
        at(call), f"`{call.name}`", "torch", row, _bound(call, row.parameters, call.term.parts)
    )


def _aten_function(call: Event, path: str) -> Write | None:
    if (match := _ATEN_FUNCTION.fullmatch(path)) is None:
        return None
    name, suffix, given = ".".join(filter(None, match.groups()[:2])), match[3], call.arguments
    count = (
        2 if name in _TWO_OUTPUTS and len(given) > (2 if name in ("aminmax", "sort", "frexp") else 3) else 1
    )
    if name in api.TORCH_REDUCTIONS and (count == 2 or len(given) == 2):
        name = "amax"
    if suffix == "_":
        if f"{name}_" not in api.TORCH_IN_PLACE:
            return None
        row = lookup("torch", f"{name}_")
        arguments = _bound(call, row.parameters, given)
    else:
        row = lookup("torch", "nn.functional.linear" if name == "linear" else name)._replace(outputs=("out",))
        outputs, inputs = (
            (given[:count], given[count:]) if suffix == "_out" else (given[-count:], given[:-count])
        )
        arguments = _bound(call, ["out"] * count, outputs) + _bound(call, row.parameters, inputs)
    return library_writes.call(at(call), f"`{call.name}`", "torch", row, arguments)


def _python_call(call: Event, dotted: str) -> Write | None:
    module, _, name = dotted.replace("cupyx.scipy.", "cupy.", 1).partition(".")
    library, given = module, call.arguments
    if callee := _generated_kernel(call):
        library = "cupy"
    elif module == "torch" and "(" not in name:
        match = _TORCH_FUNCTION.fullmatch(name.replace("_C._nn.", "nn.functional."))
        callee = match and _torch_callee(match[1], call)
    elif module in LIBRARIES and "(" not in name:
        callee = _array_callee(module, name)
    elif call.receiver and call.name in api.TORCH_IN_PLACE:
        library, given = "torch", call.term.parts
        callee = None if is_foreign(call.function) else lookup("torch", call.name)
    elif call.receiver and (call.argument(None, "out") or call.name in api.WRITING_METHODS):
        library, given = library_in(call.function, call.receiver) or "torch", call.term.parts
        callee = None if library == "torch" else lookup(library, call.name)
    if not callee or call.has_splat:
        return None
    if not {*callee.parameters[: len(given)], *dict(call.keywords)}.intersection(callee.outputs):
        return None
    arguments = _bound(call, callee.parameters, given)
    arguments += (_argument(call, keyword, item) for keyword, term in call.keywords for item in _items(term))
    write = library_writes.call(at(call), f"`{call.name}`", library, callee, arguments)
    return write._replace(is_on_gpu=bool(write.outputs) and any(map(is_on_gpu, given[:1])))


def _torch_callee(name: str, call: Event) -> Callee | None:
    if (in_place := call.argument(None, "inplace")) and in_place.name == "True":
        name += "_"
    elif name.endswith("_") and name.rpartition(".")[2] not in api.TORCH_IN_PLACE:
        return None
    second = call.argument(1, "dim", "other")
    if name in api.TORCH_REDUCTIONS and (
        second is None or second.kind == "number" or call.argument(None, "dim")
    ):
        name = "amax"
    return lookup("torch", name)


def _array_callee(library: str, name: str) -> Callee:
    callee = lookup(library, name)
    if name in api.INPUT_COUNTS and not callee.parameters:
        return callee._replace(parameters=("x",) * api.INPUT_COUNTS[name] + ("out", "out"))
    return callee._replace(outputs=("output",)) if name.startswith("ndimage.") else callee


def _generated_kernel(call: Event) -> Callee | None:
    """Return the row for an `ElementwiseKernel` or a `ReductionKernel` whose parameters are in sight."""
    maker = call.callee.sole if call.callee else None
    if (
        not maker
        or not maker.event
        or maker.name not in api.GENERATED_KERNELS
        or not callee_name(maker).startswith("cupy.")
    ):
        return None
    given = [
        maker.event.argument(*each)
        for each in ((0, "in_params"), (1, "out_params"), (2, "operation", "map_expr"))
    ]
    texts = [each.sole.name for each in given if each and each.sole.kind == "text"]
    if len(texts) < len(given):
        return None
    read, stored = (_indices_used(side, texts[2]) for side in texts[:2])
    places = set().union(*stored.values())
    moved = {name: Takes.NOTHING for name, indices in read.items() if not indices <= places}
    return lookup("cupy", maker.name)._replace(
        parameters=(*read, *stored), outputs=(*stored, "out"), exceptions=moved
    )


def _indices_used(declared: str, code: str) -> dict[str, set[str]]:
    """Return the indices of each parameter. One that is not `raw` stands for its element at `i`."""
    used = {}
    for words in filter(None, map(str.split, declared.split(","))):
        indices = re.findall(rf"\b{re.escape(words[-1])}\s*\[([^]]*)\]", code) if "raw" in words else ["i"]
        used[words[-1]] = {"".join(index.split()) for index in indices}
    return used
