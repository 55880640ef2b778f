"""A tensor reaches a kernel as a bare pointer, and nothing looks at its strides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from rawguard.findings.catalog import Severity
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.strides import steps_to
from rawguard.lint.finding import Finding, at, few
from rawguard.lint.graph.entries import Way, entry_leads, ways_in
from rawguard.lint.graph.program import Binding, Program, Question
from rawguard.lint.graph.search import Path, Search, steps_of
from rawguard.lint.graph.strides import Held, looks_at, own_looks, receivers, way_to_refusal
from rawguard.lint.model import Event, Function, Trait, Variable, passed
from rawguard.lint.overlap.launches import launched
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.origins import BESIDE, POINTER, SAME, STRIDED, Origin, origin_of, origins_given

PAGE = """
A caller's tensor that reaches a kernel as a bare pointer, with nothing on the way that makes it
contiguous, checks it or reads its strides. The way is followed through Python and into C++,
from an entry point, a `backward`, or a caller that transposes or expands the tensor. A contiguous copy
under another name does nothing for the original.

It is a warning if the tensor is likely not to be contiguous:

- It is the gradient that a `backward` is given, which after `.sum().backward()` has stride 0.
  A `backward` that hands its gradient to a function which refuses such a tensor is reported too.
- It is the first input of an autograd function or a custom operator.
- It is transposed or permuted on the way.
- The code counts on `flatten()`, or on `reshape()` of the first parameter. Both may return a strided view.

Any other is a hint, as is a tensor of which the kernel reads one element: source cannot tell whether callers
only ever pass contiguous tensors. `rawguard run --vary` can, and what it sees is an error.

## Why it is bad

A transposed, sliced or expanded tensor has the same pointer and shape as a contiguous one. The kernel
reads the wrong elements, and nothing raises.

## Example

```cpp
void negate(torch::Tensor x) {
  negate_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("negate", &negate); }
```

```python
import triton


@triton.jit
def _negate(x, count): ...


def negate(x):
    _negate[(1,)](x, x.numel())
```

## Use instead

```cpp
void negate(torch::Tensor x) {
  TORCH_CHECK(x.is_contiguous());
  negate_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("negate", &negate); }
```

```python
import triton


@triton.jit
def _negate(x, count, step): ...


def negate(x):
    _negate[(1,)](x, x.numel(), x.stride(0))
```
"""

_LAUNCHES = Question(Role.LAUNCH)
_MOST_WAYS = 4

# Why a tensor is likely not to be contiguous, in the words of a message.
_GRADIENT = "a gradient, which after `.sum().backward()` has stride 0"
_TRANSPOSED = "transposed on the way"
_FLATTENED = "only reshaped, which keeps a step between elements"
_INPUT = "an operator's input, which may be transposed or sliced"


class _Bare(NamedTuple):
    uses: list[Event]
    reason: str  # one of those above, or nothing


def check(function: Function, program: Program) -> Iterator[Finding]:
    if function.is_python and program.is_library(function.path):
        yield from _in_python(function, program)
        yield from _refused_gradients(function, program)
    for binding in program.bindings_of(function):
        yield from _in_cpp(binding, program)


# From a binding, down to the launches


def _in_cpp(binding: Binding, program: Program) -> Iterator[Finding]:
    bare: dict[Variable, _Bare] = {}
    paths: list[Path] = []
    for tensor in (each for each in binding.function.parameters if each.is_tensor and each.name):
        own = list(_bare_uses_from(binding.function, tensor, program))
        if own and (reason := _reason_in_python(binding, tensor, program)) is not None:
            bare[tensor] = _Bare([path.event for path in own], reason)
            paths += own
    if bare:
        yield _finding(binding.function, bare, steps_of(path.before for path in paths))


def _bare_uses_from(entry: Function, tensor: Variable, program: Program) -> Iterator[Path]:
    def onward(state: Held, _: Path | None) -> Iterator[tuple[Event, Held]]:
        return ((call, held) for call, held in receivers(*state, program) if not looks_at(*held, program))

    starts = [] if looks_at(entry, tensor, program) else [(entry, tensor)]
    for (function, followed), path in Search(starts, onward):
        yield from (Path(event, path) for event in program.once(_pointer_uses, function).get(followed, ()))


def _pointer_uses(function: Function, program: Program) -> dict[Variable, list[Event]]:
    """Return where each tensor's address goes to a launch, or into the parameters of one."""
    uses: dict[Variable, list[Event]] = {}
    for event in function.events:
        if event.kind == "store" and event.term.kind == "attribute" and event.value:
            named = (
                each
                for each in event.value.written()
                if each.kind == "method" and each.name.endswith("data_ptr")
            )
            stored = [(origin_of(each, event), each.parts[0]) for each in named if not each.is_named]
            for origin, tensor in stored:
                if origin and origin.how == POINTER and program.summary_of(_LAUNCHES, function):
                    uses.setdefault(origin.parameter, []).append(
                        event.beside("mention", tensor, tensor.span, 0)
                    )
        elif event.roles and (
            given := {each.parameter for each in origins_given(event) if each.how == POINTER}
        ):
            for parameter in given if program.summary(_LAUNCHES, event) else ():
                uses.setdefault(parameter, []).append(event)
    return {parameter: sorted(events, key=lambda event: event.start) for parameter, events in uses.items()}


def _reason_in_python(binding: Binding, tensor: Variable, program: Program) -> str | None:
    """Return the `_reason` of a binding's callers, or None if each of them minds the tensor's strides."""
    calls, reasons = list(program.python_callers(binding)), []
    for call in calls:
        origin = origin_of(passed(call, binding.function).get(tensor.name), call)
        bare = _still_bare(call, [origin] if origin else [], program)
        if origin and bare and any(_ways_in(call.function, bare, program)):
            reasons.append(_reason(call, origin, program))
    return next(filter(None, reasons), "") if reasons or not calls else None


# From a launch in Python, up to an entry point


def _ways_in(function: Function, tensors: set[Variable], program: Program) -> Iterator[Way]:
    """A gradient is often an expanded or transposed view, so `backward` is a way in too."""

    def passes(call: Event, origins: list[Origin]) -> set[Variable] | None:
        # A view that the caller makes is not contiguous, whatever the caller was given.
        views = {origin.parameter for origin in origins if origin.how == STRIDED and origin.name != "ctx"}
        is_view = not views <= own_looks(call.function, program).keys()
        return None if is_view else _still_bare(call, origins, program)

    return ways_in(function, tensors, passes, program, from_backward=True)


def _still_bare(call: Event, origins: Iterable[Origin], program: Program) -> set[Variable]:
    tensors = {origin.parameter for origin in origins if origin.how != BESIDE}
    return {tensor for tensor in tensors if not looks_at(call.function, tensor, program)}


def _reason(call: Event, origin: Origin, program: Program) -> str:
    """Say why what a call is given is likely not to be contiguous, if anything shows that."""
    steps, function = _steps_of(call, origin.parameter), call.function
    if origin.how == STRIDED:
        return _TRANSPOSED if steps & api.SWAPS_AXES else ""
    for start, calls, given in islice(_ways_in(function, {origin.parameter}, program), _MOST_WAYS):
        if any(each.has_splat for each in calls) and origin.parameter not in function.parameters[:1]:
            continue  # A `*rest` may stand for any parameter, and mostly starts with the first.
        if given is None:
            if any(_steps_of(calls[0], each) & api.SWAPS_AXES for each in start.parameters):
                return _TRANSPOSED
        elif start.traits & Trait.BACKWARD and not given.isdisjoint(start.parameters):
            return _GRADIENT
        elif start.traits & Trait.OPERATOR and not given.isdisjoint(start.parameters[:1]):
            return _INPUT
    # Later parameters that are reshaped are mostly weights and tables.
    is_flattened = "flatten" in steps or ("reshape" in steps and origin.parameter in function.parameters[:1])
    return _FLATTENED if is_flattened and not _is_cupys(function) else ""


def _steps_of(call: Event, tensor: Variable) -> set[str]:
    """Return the names of the views that are taken of a tensor on its way into a call."""
    given = (*call.arguments, *(value for _, value in call.keywords))
    own = (each for each in given if (origin := origin_of(each, call)) and origin.parameter is tensor)
    pointed_at = (
        each.sole.parts[0] if each.sole.name in api.POINTERS and each.sole.parts else each for each in own
    )
    return {step.name for each in pointed_at for step in steps_to(each)}


def _is_cupys(function: Function) -> bool:
    return function.file.source.has("cupy") and not function.file.source.has("torch")


def _is_one_number(call: Event, tensor: Variable, program: Program) -> bool:
    """Tell whether a kernel only ever reads the first element of a tensor, as of a loss's gradient."""
    launch = launched(call, program.python_callees(call))
    if launch is None or (kernel := launch.kernel) is None:
        return False
    names = [each.parameter for each in launch.arguments if origin_of(each.term, call) == (tensor, SAME)]
    accesses = [
        each for name in names for each in (*kernel.reads.get(name, ()), *kernel.writes.get(name, ()))
    ]
    is_seen = bool(names) and all(names) and kernel.escaping.isdisjoint(names)
    return is_seen and all(access.address.kind == "variable" for access in accesses)


def _in_python(function: Function, program: Program) -> Iterator[Finding]:
    given: dict[Variable, dict[Event, Origin]] = {}
    for call in sorted(function.calls, key=lambda call: call.start):
        for origin in sorted(_as_pointers(call, program), key=lambda each: each.name):
            if _still_bare(call, [origin], program):
                given.setdefault(origin.parameter, {})[call] = origin
    bare: dict[Variable, _Bare] = {}
    steps: list[Event] = []
    for tensor, origins in given.items():
        if ways := list(islice(_ways_in(function, {tensor}, program), _MOST_WAYS)):
            reasons = ((call, _reason(call, origin, program)) for call, origin in origins.items())
            sure = (why for call, why in reasons if why and not _is_one_number(call, tensor, program))
            bare[tensor] = _Bare(list(origins), next(sure, ""))
            steps += (call for way in ways for call in way.calls)
    if bare:
        yield _finding(bare[_likeliest(bare)].uses[0], bare, steps)


def _as_pointers(call: Event, program: Program) -> list[Origin]:
    """Return the tensors of which a call hands native code the address alone."""
    if _drops_strides(call, program):
        return list(origins_given(call))
    if holds(api.HOLDS_POINTER, call.name) or call.name in api.DULL_METHODS:
        return []
    pointers = [origin for origin in origins_given(call) if origin.how == POINTER]
    return [] if pointers and any(callee.is_python for callee in program.callees(call)) else pointers


def _drops_strides(call: Event, program: Program) -> bool:
    """Triton's and CuPy's kernels get a tensor's pointer alone. CuTe's and cuTile's get its strides too."""
    if not call.roles & (Role.LAUNCH | Role.INDEXED):
        return False
    is_compiled = call.roles & (Role.COMPILED | Role.HANDS_ON_STREAM) or call.function.having(Role.COMPILES)
    return "cupy" in call.via or (not call.via and not is_compiled and program.has(call, Role.LAUNCH))


def _likeliest(bare: dict[Variable, _Bare]) -> Variable:
    return max(bare, key=lambda tensor: bool(bare[tensor].reason))


def _finding(seat: Event | Function, bare: dict[Variable, _Bare], calls: list[Event]) -> Finding:
    function = seat.function if isinstance(seat, Event) else seat
    labels = [at(call, f"{call.function.title} passes it on here") for call in dict.fromkeys(calls)]
    for tensor, (uses, _) in bare.items():
        labels += [at(use, f"`{tensor.name}` is a bare pointer here", is_fault=True) for use in few(uses)]
    first = _likeliest(bare)
    if reason := bare[first].reason:
        message = f"`{first.name}` is {reason}, and reaches a kernel with no look at its strides"
    else:
        names = ", ".join(f"`{tensor.name}`" for tensor in bare)
        message = (
            f"nothing looks at the strides of {names} on the way to a kernel, "
            "so a transposed or sliced array gives wrong results"
        )
    if _is_cupys(function):
        advice = (
            "Call `cupy.ascontiguousarray`, check `flags.c_contiguous`, or pass the strides to the kernel."
        )
    else:
        advice = "Call `.contiguous()`, check `is_contiguous()`, or pass the strides to the kernel."
    severity: Severity = "warning" if reason else "hint"
    subject = function.qualified_name, "strides"
    return Finding(at(seat), message, advice, labels=labels, severity=severity, subject=subject)


# From a `backward`, down to a check that its gradient fails


def _refused_gradients(backward: Function, program: Program) -> Iterator[Finding]:
    for gradient in backward.parameters if backward.traits & Trait.BACKWARD else ():
        if path := way_to_refusal(backward, gradient, program):
            yield Finding(
                at(next(iter(path))),
                f"{path.event.function.title} refuses a tensor that is not contiguous, "
                f"and `{gradient.name}` is {_GRADIENT}",
                "Call `.contiguous()` on the gradient first.",
                subject=(backward.qualified_name, f"strides of {gradient.name}"),
            )


RULE = Rule(
    "unchecked-strides",
    "kernel",
    "warning",
    "A tensor reaches a kernel with no look at its strides",
    PAGE,
    needs=[[Role.BINDS], [Role.BACKWARD], [Role.LAUNCH | Role.TAKES_POINTERS, Role.IN_PYTHON]],
    check=check,
    leads=entry_leads,
    is_for_libraries=True,
)
