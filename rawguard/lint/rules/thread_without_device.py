"""A new thread uses CUDA before it selects a device."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api import python as api
from rawguard.lint.finding import Finding, at
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.model import Event, Function
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.names import names_of

PAGE = """
A function that is given to a thread or a pool, and makes a call that needs a context before it selects
a device. It is reported only in a project that selects devices somewhere, and calls are followed two
deep.

## Why it is bad

The current device belongs to a thread, and a new thread starts on GPU 0. Its first CUDA call makes a
context there, which takes hundreds of MiB in every process, and its work is on the wrong device.

## Example

```cpp
void upload(int device, void* to, const void* from, size_t bytes) {
  c10::cuda::CUDAGuard guard(device);
  std::thread([=] { cudaMemcpy(to, from, bytes, cudaMemcpyDefault); }).join();
}
```

```python
import threading

import torch


def drain():
    torch.cuda.synchronize()


def start(rank):
    torch.cuda.set_device(rank)
    threading.Thread(target=drain).start()
```

## Use instead

```cpp
void upload(int device, void* to, const void* from, size_t bytes) {
  std::thread([=] {
    c10::cuda::CUDAGuard guard(device);
    cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
  }).join();
}
```

```python
import threading

import torch


def drain(rank):
    torch.cuda.set_device(rank)
    torch.cuda.synchronize()


def start(rank):
    threading.Thread(target=drain, args=(rank,)).start()
```
"""

_DEPTH = 3  # Further on, a thread's work is as likely to select its device in some way that is out of sight.
_USES_CONTEXT = Question(Role.NEEDS_CONTEXT, depth=_DEPTH)


def check(function: Function, program: Program) -> Iterator[Finding]:
    for start in function.having(Role.SPAWNS):
        for body in program.likely_callees(start) if program.is_library(function.path) else ():
            use = _first_use(body, program)
            if use and not _is_prepared(start, program) and program.selects_devices():
                first, *steps = use
                yield Finding(
                    at(first),
                    f"{body.title} runs on a new thread, which is on GPU 0 until it selects a device, "
                    f"and `{use.event.via or use.event.name}` uses that one",
                    "Pass the device to the thread, and select it first.",
                    labels=[
                        at(start, "the thread starts here"),
                        *(at(step, "and gets here") for step in steps),
                    ],
                    subject=(body.qualified_name, "thread"),
                )


def _is_prepared(start: Event, program: Program) -> bool:
    """Tell whether a pool has an initializer that may select a device, as one that is out of sight may."""
    if start.value is None:
        return False
    names = names_of(start.value)
    if any(api.CALLS.get(name, 0) & Role.SELECTS for name in names):
        return True
    call = start.beside("call", start.value, start.value.name_span, Role.CALL)
    call.targets = names
    initializers = program.callees(call)
    return not initializers or any(program.selects(event) for each in initializers for event in each.marked)


def _first_use(body: Function, program: Program) -> Path | None:
    def onward(caller: Function, path: Path | None) -> Iterator[tuple[Event, Function]]:
        for call in program.unguarded(caller) if not path or path.length < _DEPTH - 1 else ():
            if call.roles & Role.CALL and not call.roles & Role.DEFERRED and not program.selects(call):
                yield from ((call, callee) for callee in program.likely_callees(call))

    for function, path in Search([body], onward):
        for event in program.unguarded(function) if function.having(Role.NEEDS_CONTEXT) else ():
            if event.roles & Role.NEEDS_CONTEXT and not event.roles & Role.DEFERRED:
                return Path(event, path)
    return None


def leads(functions: list[Function], program: Program) -> list[Function]:
    """Each function that starts a thread on a body bears on its finding, since only one of them is shown."""
    started = [
        body
        for each in functions
        for start in each.having(Role.SPAWNS)
        for body in program.likely_callees(start)
    ]
    return program.above(
        (each for each in (*functions, *started) if _first_use(each, program)), _USES_CONTEXT, RULE.needs
    )


RULE = Rule(
    "thread-without-device",
    "device",
    "warning",
    "A new thread uses CUDA before it selects a device",
    PAGE,
    needs=[[Role.SPAWNS]],
    check=check,
    leads=leads,
    is_for_libraries=True,
)
