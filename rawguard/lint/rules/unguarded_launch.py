"""An entry point launches a kernel with no device guard."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from rawguard.lint.api.tables import holds
from rawguard.lint.finding import Finding, Gap, at, few
from rawguard.lint.fixes.cpp_guards import cpp_guard
from rawguard.lint.fixes.cpp_tensors import takes_only_host_tensors
from rawguard.lint.fixes.python_guards import is_for_another_library, is_for_cupy, python_guard
from rawguard.lint.graph.entries import Way, entry_leads, takes_own_tensors, ways_in
from rawguard.lint.graph.processes import has_one_gpu_per_process
from rawguard.lint.graph.program import Binding, Program, Question
from rawguard.lint.graph.search import Path, Search, step_labels
from rawguard.lint.model import Event, Function, Trait, Variable
from rawguard.lint.paths import is_library_path
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.origins import Origin, origins_given

PAGE = """
An entry point that reaches a kernel launch with no device guard on the way. One unguarded path is
enough. Calls are followed across the project's files, with no build system, and the finding labels the
path and each launch. It is an error in C++, and a warning in Python.

- In C++ an entry point takes a tensor and is bound: by pybind11, nanobind, `TORCH_LIBRARY`,
  `RegisterOperators`, TVM-FFI, or a macro around one of those. A launch is also a call of CUB, Thrust,
  CUTLASS or cuBLAS, or any library call that is handed a stream or a handle. It is not reported if all its
  callers in the project's Python guard it or serve a `backward`.
- In Python a launch is that of a Triton, CuTe DSL or raw kernel on a caller's tensor, or a call of native
  code with its pointer and a stream. An entry point is a `forward`, a custom operator, or a public function
  that the library does not call itself. `backward` is spared, since autograd runs it on the right device.

A guard is one of c10's, PyTorch's, CuPy's or rawguard's, a call that selects a device, a check that the
tensor is on the current device, a name under `guards` in the config, or a macro, class, decorator or
context manager of the project's that holds one of those. An optional guard that is never set, or a guard
on the current device, is none.

## Why it is bad

PyTorch selects the tensors' device for its built-in operators, but not for an extension's. Given a
tensor on GPU 1 while GPU 0 is current, the kernel runs on GPU 0: it creates a context there, is not
ordered with the tensor's stream, and either faults or reads across the bus.

## Example

```cpp
void scale(torch::Tensor x, double by) {
  scale_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
```

```python
import torch
import triton


@triton.jit
def _scale(x, by): ...


def scale(x, by):
    _scale[(x.numel(),)](x, by)
```

## Use instead

```cpp
void scale(torch::Tensor x, double by) {
  const c10::cuda::CUDAGuard guard(x.device());
  scale_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
```

```python
import torch
import triton


@triton.jit
def _scale(x, by): ...


def scale(x, by):
    with torch.cuda.device(x.device):
        _scale[(x.numel(),)](x, by)
```

## Fix

It [writes the guard](../fixes.md#guards): in C++ below the entry point's checks, and in Python as a `with`
around the launches and all else that needs their device. Both are unsafe, because the tensor that they name
may not be the one whose device matters.

## Which findings are hints

A finding is a hint where the callers are likely to select the device:

- The project's library calls `set_device` and never undoes it, which suggests one GPU for each process. A
  C++ finding stays an error if at least one file has guards for every four files with kernels.
- The entry point is named for a backward pass, and no Python is seen to call it from anywhere else.
- In C++ it serves a collective, lies among tests or examples, or takes only tensors that are on the host or
  of the project's own class.
- In Python the launch is CuPy's, Numba's or PyCUDA's, which do all their work on the current device.

## Which calls are followed

Where a name could mean several functions, it is followed if they all launch. Between functions of one name
in different folders, it takes the one nearest to the caller. A launch with no guard that no entry point is
seen to reach, as behind a virtual call or an excluded file, is listed as a [gap](../linter.md#gaps).
"""

_LAUNCHES = Question(Role.LAUNCH, among=lambda function, program: [*program.unguarded(function, False)])
_OTHER_HARDWARE = r"(?i)(?<![a-z])(?:ascend|npu|xpu|hpu|tpu|mlu|mps|cpu)(?![a-z])"
_BACKWARD = r"(?i)backward|(?<![a-z])bwd?(?![a-z])"
_USUAL_GUARDS = ("CUDAGuard", "OptionalCUDAGuard", "CUDADeviceGuard", "DeviceGuard", "OptionalDeviceGuard")
_KERNEL_FILES_PER_GUARD = 4
_COLLECTIVE = r"(?i)nccl|nvshmem|world_size|ranks|per_rank|all_?(?:reduce|gather|to_?all)|reduce_?scatter"
_MOST_CALLERS = 6
_MOST_WAYS = 4
_MOST_CALLS_UP = 2
_OUTCOME = "with no device guard, so the work runs on the current device even if the {} are on another"


def check(function: Function, program: Program) -> Iterator[Finding | Gap]:
    if function.is_python:
        yield from _in_python(function, program)
        return
    if (gap := program.once(_gap, function)) and program.is_library(function.path):
        yield gap
    if bindings := program.bindings_of(function):
        reached = program.below([function], lambda call: bool(call.roles & Role.CALL))
        yield from (gap._replace(is_closed=True) for each in reached if (gap := program.once(_gap, each)))
        if launches := list(_launches_from(function, program)):
            yield from (_of_entry(binding, launches, program) for binding in bindings)


def _gap(function: Function, program: Program) -> Gap | None:
    """Return the gap that a function's open launches are, unless an entry point turns out to reach them."""
    launches = (
        event
        for event in program.unguarded(function, False)
        if event.roles & Role.LAUNCH and event.roles & Role.NEEDS_CONTEXT
    )
    return _unreached(next(launches, None))


def _unreached(launch: Event | None) -> Gap | None:
    if launch is None:
        return None
    return Gap.at(launch, f"no entry point is seen to reach the launch in {launch.function.title}")


def _open_launches(function: Function, program: Program) -> list[Event]:
    return [event for event in program.unguarded(function) if program.has(event, Role.LAUNCH)]


def _onward(function: Function, program: Program) -> list[tuple[Event, Function]]:
    """Return the open calls that lead to a launch.

    A name that may mean several functions does if they all do.
    """
    groups = (
        (call, group)
        for call in program.unguarded(function)
        if call.roles & Role.CALL
        for group in program.targets(call)
    )
    return [
        (call, callee)
        for call, group in groups
        if all(program.reaches(_LAUNCHES, each) for each in group)
        for callee in group
    ]


def _launches_from(entry: Function, program: Program) -> Iterator[Path]:
    starts = [entry] if program.reaches(_LAUNCHES, entry) else []
    for function, path in Search(starts, lambda function, _: program.once(_onward, function)):
        yield from (Path(event, path) for event in few(program.once(_open_launches, function)))


def _of_entry(binding: Binding, launches: list[Path], program: Program) -> Finding:
    entry, calls = binding.function, list(islice(program.python_callers(binding), _MOST_CALLERS))
    unguarded = [call for call in calls if _may_be_unguarded(call, program)]
    labels = [at(binding.event, "bound here")]
    labels += [at(call, "called from Python with no guard") for call in unguarded]
    labels += step_labels((launch.before for launch in launches), "{} gets here with no guard")
    labels += [at(launch.event, "launched here", is_fault=True) for launch in launches]
    statement, fix = cpp_guard(entry, launches, program)
    example = f", such as `{statement}`" if statement else " for its tensors' device"
    is_for_autograd = not unguarded and holds(_BACKWARD, f"{entry.plain_name} {binding.exported}")
    return Finding(
        at(entry, "takes a tensor, and has no guard"),
        f"{entry.title if entry.plain_name else 'this bound lambda'} launches {_OUTCOME.format('tensors')}",
        f"Start it with a guard{example}. A guard of the project's own goes under `guards` in the config.",
        fix,
        labels,
        severity="hint" if is_for_autograd or _may_do_without(entry, launches, program) else None,
        subject=(entry.qualified_name, entry.plain_name or binding.exported),
        is_excused=0 < len(calls) < _MOST_CALLERS and not unguarded,
    )


def _may_be_unguarded(call: Event, program: Program) -> bool:
    """Tell whether a Python call can be reached with no guard, other than through a `backward`."""

    def is_open(event: Event) -> bool:
        return program.is_open(event) and not event.function.outermost.traits & Trait.BACKWARD

    def onward(callee: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
        return ((each, each.function) for each in program.callers(callee) if is_open(each))

    reached = Search([call.function] if is_open(call) else [], onward)
    return any(
        (path and path.length >= _MOST_CALLS_UP) or not any(program.callers(each)) for each, path in reached
    )


def _may_do_without(entry: Function, launches: list[Path], program: Program) -> bool:
    """Tell whether a C++ entry point is of a kind whose callers select the device."""
    names = [entry.name, *(each.name for each in entry.parameters), *(each.event.name for each in launches)]
    if takes_own_tensors(entry) or takes_only_host_tensors(entry):
        return True
    if any(holds(_COLLECTIVE, name) for name in names) or not is_library_path(entry.path, program.root):
        return True
    guarding = {path for name in _USUAL_GUARDS for path in program.files.with_word(name, "cpp")}
    has_habit = len(guarding) * _KERNEL_FILES_PER_GUARD >= len(program.files.with_word("__global__", "cpp"))
    return not has_habit and has_one_gpu_per_process(program)


def _in_python(function: Function, program: Program) -> Iterator[Finding | Gap]:
    guarded: list[Event] = []

    def passes(call: Event, origins: list[Origin]) -> set[Variable]:
        if not program.is_open(call):
            guarded.append(call)
        return {origin.parameter for origin in origins} if program.is_open(call) else set()

    may_launch = function.having(Role.LAUNCH | Role.INDEXED | Role.HANDS_ON_STREAM) and program.is_library(
        function.path
    )
    if not may_launch or holds(_OTHER_HARDWARE, f"{function.path[len(program.root) :]} {function.name}"):
        return
    unguarded = _open_launches(function, program)
    launches = [launch for launch in unguarded if any(origins_given(launch))]
    if not launches and function.traits & Trait.TAKES_TENSOR and not function.traits & Trait.BACKWARD:
        packed = (launch for launch in unguarded if launch.has_splat)
        yield from (Gap.at(each, "this launch has no guard, and its arguments are packed") for each in packed)
    parameters = {origin.parameter for launch in launches for origin in origins_given(launch)}
    # Each further way costs a search of the callers, which a hint is not worth.
    most = 1 if not launches or has_one_gpu_per_process(program) else _MOST_WAYS
    if launches and (ways := list(islice(ways_in(function, parameters, passes, program), most))):
        yield _of_python_launches(launches, ways, program)
    elif launches and not guarded and not function.traits & Trait.BACKWARD:
        yield from filter(None, [_unreached(launches[0])])


def _of_python_launches(launches: list[Event], ways: list[Way], program: Program) -> Finding:
    function, entries = launches[0].function, dict.fromkeys(way.start for way in ways)
    steps = dict.fromkeys(call for way in ways for call in way.calls)
    labels = [at(entry, "takes a tensor, and has no guard") for entry in entries]
    labels += [at(call, f"{call.function.title} gets here with no guard") for call in steps]
    labels += [at(launch, "launched here", is_fault=True) for launch in launches]
    statement, fix = python_guard(launches, program)
    # Outside PyTorch all work is done on the current device, so users select that themselves.
    is_pytorch = not is_for_cupy(launches[0]) and not is_for_another_library(launches[0])
    is_hint = not is_pytorch or all(holds(_BACKWARD, entry.name) for entry in entries)
    cure = f"Launch under `{statement}`" if statement else "Select the arrays' device first"
    return Finding(
        at(launches[0], "launched here"),
        f"{function.title} launches {_OUTCOME.format('tensors' if is_pytorch else 'arrays')}",
        f"{cure}. A context manager or decorator from another project goes under `guards` in the config.",
        fix,
        labels,
        severity="hint" if is_hint or has_one_gpu_per_process(program) else "warning",
        subject=(function.qualified_name, function.plain_name),
    )


RULE = Rule(
    "unguarded-launch",
    "device",
    "error",
    "An entry point launches with no device guard",
    PAGE,
    needs=[[Role.BINDS], [Role.LAUNCH]],
    check=check,
    leads=entry_leads,
    is_for_libraries=True,
)
