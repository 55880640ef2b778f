"""Importing a module initialises CUDA."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import pairwise

from rawguard.findings.source import suffix_of
from rawguard.lint.api import python as api
from rawguard.lint.api.wrappers import RAWGUARD
from rawguard.lint.facts.python.execution import reads_its_command_line, sure_events
from rawguard.lint.facts.python.file import python_file
from rawguard.lint.finding import Edit, Finding, Fix, at
from rawguard.lint.fixes import imports
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.model import MODULE, Event, Function, Trait
from rawguard.lint.paths import is_program_file
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.names import name_of

PAGE = """
A call that initialises CUDA while a module is imported: in the body of the module or of a class, in a
decorator or a default value, or in one of the project's functions that those call. A module has one
finding, which labels the other calls.

- PyTorch: `torch.cuda.is_available`, `current_device`, `get_device_name` and the other queries,
  `Stream()`, a tensor made on `"cuda"`, `.cuda()` and `.to("cuda")`, `autocast` and `GradScaler` for
  CUDA, `torch.accelerator`, and `has_triton`. Not `device_count`,
  `is_initialized`, `manual_seed`, `torch.device("cuda")` or `torch.version.cuda`.
- cuda-python, Triton and Numba: their device queries.
- CuPy: any new array, `is_available`, `runtime.getDeviceCount`, `Device()`, `Stream()`, `get_function`
  and `compile`. Not `Device(n)`, a scalar, or making a `RawKernel`, `RawModule` or `ElementwiseKernel`.

Code under a test of `__main__`, `TYPE_CHECKING` or `torch.cuda.is_initialized()` is left alone, as is a
call that a function makes only for some arguments or as a fallback. So are the files that nobody imports:

- notebooks, stubs, `setup.py`, `__main__.py`, and files and folders named as tests, benchmarks,
  examples, samples, docs, tools or scripts are;
- a file with a `#!` line, or that parses its command line or joins a process group at the top level;
- a file beside the project's packages that none of them imports.

## Why it is bad

A process that forks after CUDA has started cannot use CUDA in the child, so importing the module
breaks `multiprocessing` and data loader workers in every program that uses it. Setting
`CUDA_VISIBLE_DEVICES` after the import has no effect, and most of these calls also create a context on
GPU 0 before the program has chosen its device.

A module is only a hint if each of its calls is one that projects mostly make on purpose:

- It asks whether there is a GPU. PyTorch's `is_available` has a harmless stand-in, and is a warning where a
  package's `__init__.py` calls it.
- It goes through another module that starts CUDA on import itself.
- It loads a kernel of CuPy's, or is another call of CuPy's, Numba's or cuda-python's in a project that never
  selects a device.

It is also a hint if it seems a script: it prints unconditionally, and the library never imports it.

## Example

```python
import torch

HAS_GPU = torch.cuda.is_available()
```

```python
import cupy

WINDOW = cupy.hanning(64)
```

## Use instead

```python
import functools

import cupy
import torch

HAS_GPU = torch.cuda.device_count() > 0


@functools.cache
def window():
    return cupy.hanning(64)
```

## Fix

Replaces `is_available()` with `device_count() > 0`, PyTorch's or rawguard's, which asks NVML. It is
unsafe because NVML also counts a GPU whose driver is too old for the CUDA in use.
"""

_ONLY_LOAD = ("cupy.RawModule", "cupy.RawKernel")  # CuPy loads a kernel anew for each device.


def _sure(function: Function, program: Program) -> list[Event]:
    return program.once(_find_sure, function)


def _find_sure(function: Function, program: Program) -> list[Event]:
    return sure_events(function)


def _runs(call: Event, callee: Function, program: Program) -> bool:
    is_plain = not callee.traits & Trait.LAZY and not is_program_file(callee.path)
    return is_plain and len(program.python_callees(call)) == 1


_STARTS = Question(Role.STARTS_CUDA, among=_sure, enters=_runs, stays_in_python=True)
_IS_SCRIPT = Question(
    Role.SCRIPT,
    among=_sure,
    enters=lambda call, callee, _: callee.path == call.function.path,
    stays_in_python=True,
)


def is_importable(module: Function, program: Program) -> bool:
    is_script = reads_its_command_line(module) or program.summary_of(_IS_SCRIPT, module)
    return not is_script and program.is_library(module.path)


def check(module: Function, program: Program) -> Iterator[Finding]:
    if module.name != MODULE or suffix_of(module.path) != "py" or not program.is_library(module.path):
        return
    paths = [path for event in _sure(module, program) if (path := program.summary(_STARTS, event))]
    if not paths or not is_importable(module, program):
        return
    # One fault is enough for `cupy.asarray(cupy.ones(3))`.
    starts = [paths[0], *(path for before, path in pairwise(paths) if not _are_nested(before[0], path[0]))]
    call, cause = starts[0][0], starts[0][-1]
    labels = [at(path[0], "initialises CUDA", is_fault=True) for path in starts]
    labels += [
        at(end, f"through `{end.via}` here") for end in dict.fromkeys(path[-1] for path in starts if path[1:])
    ]
    subject = f"`{cause.via}`" if call is cause else f"`{call.name or 'this'}` reaches `{cause.via}`, which"
    matters = any(_matters(path, program) for path in paths) and not _seems_a_script(module, program)
    yield Finding(
        at(call),
        f"{subject} initialises CUDA on import, so a process forked later cannot use a GPU",
        _advice(cause.via),
        Fix.joined([_count_in_place_of(path[0], program) for path in starts]),
        labels,
        severity=None if matters else "hint",
        subject=("", "import"),
    )


def _matters(path: tuple[Event, ...], program: Program) -> bool:
    """Tell whether a maintainer would rather move a call than keep it."""
    call, cause = path[0], path[-1]
    if cause.via == api.TORCH_PROBE:
        return call is cause and os.path.basename(call.function.path) == "__init__.py"
    if cause.via in api.PROBES or cause.via.startswith(_ONLY_LOAD) or _is_only_tried(cause):
        return False
    if not cause.via.startswith(("torch.", "triton.")) and not program.selects_devices():
        return False
    # Nothing is gained here for as long as importing the helper starts CUDA anyway.
    homes = {step.function.path for step in path} - {call.function.path}
    modules = (module for home in sorted(homes) for module in program.files.functions(home, MODULE))
    return not any(program.summary_of(_STARTS, module) for module in modules)


def _seems_a_script(module: Function, program: Program) -> bool:
    always_prints = any(
        all(block.kind in ("function", "loop", "scope", "with") for block in call.block.outward())
        for call in module.calls
        if call.name == "print"
    )
    return always_prints and not program.is_imported(module.path)


def _is_only_tried(cause: Event) -> bool:
    """Tell whether a call is there to see if it raises."""
    return cause.block.kind == "try" and cause.holder is not None and cause.holder.kind == "evaluate"


def _are_nested(first: Event, second: Event) -> bool:
    return first in second.holders() or second in first.holders()


def _advice(name: str) -> str:
    if name == api.TORCH_PROBE:
        return "Use `torch.cuda.device_count() > 0`, which asks NVML and leaves CUDA alone."
    if name in api.CUPY_PROBES or name.endswith("etDeviceCount"):
        return "Use `rawguard.runtime.device_count()`, which asks NVML and leaves CUDA alone."
    return "Move the call into a function that runs on first use, such as one under `@functools.cache`."


def _count_in_place_of(probe: Event, program: Program) -> Fix | None:
    """Return a fix that replaces a probe for a GPU with a count of them, which asks NVML."""
    file = python_file(probe.function)
    if probe.via not in (api.TORCH_PROBE, *api.CUPY_PROBES) or not probe.is_empty or probe.callee is None:
        return None
    if probe.via != api.TORCH_PROBE:
        if program.config(file.path).wrappers is not RAWGUARD:
            return None
        count = imports.spell(probe, imports.RUNTIME, "device_count")
    elif not probe.callee.is_named and name_of(module := probe.callee.parts[0]) == "torch.cuda":
        count = imports.Spelling(f"{file.text(module.span)}.device_count", ())
    else:
        return None  # An import of ours might leave the `try` that guards PyTorch's.
    parent = next((use.parent for use in probe.function.uses_of(probe.term) if use.term is probe.term), None)
    if parent and (parent.kind, parent.name) == ("logic", "not"):
        code = f"{count.text}()"
    else:
        binds_tighter = parent and parent.kind in (
            "operation",
            "comparison",
            "attribute",
            "index",
            "splat",
            "template",
        )
        code = f"({count.text}() > 0)" if binds_tighter else f"{count.text}() > 0"
    return Fix((Edit(probe.term.span, code),), False, count.needs)


def leads(functions: list[Function], program: Program) -> list[Function]:
    causes = (
        each
        for each in functions
        if each.is_python and any(event.roles & Role.STARTS_CUDA for event in _sure(each, program))
    )
    return program.above((each for each in causes if not each.traits & Trait.LAZY), _STARTS)


RULE = Rule(
    "import-time-cuda",
    "device",
    "warning",
    "A module that initialises CUDA when imported",
    PAGE,
    needs=[[Role.ON_IMPORT]],
    check=check,
    leads=leads,
    is_for_libraries=True,
)
