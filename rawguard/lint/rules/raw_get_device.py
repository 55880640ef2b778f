"""The runtime's own call reads the current device, and cannot see a pending one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rawguard.lint.facts.either import Facts
from rawguard.lint.facts.harmless import only_queries
from rawguard.lint.facts.raw_calls import raw_uses
from rawguard.lint.finding import Finding, Label
from rawguard.lint.fixes.wrappers import cure_for
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A use of `cudaGetDevice` or `hipGetDevice`, or of a Python spelling: CuPy's `runtime.getDevice`,
cuda-python, or a ctypes or cffi handle.

## Why it is bad

On a thread that never chose a device it says 0, and code that selects that answer creates a context
on GPU 0.

The driver also cannot say "device 0 is selected, and has no context". To avoid creating one, PyTorch
leaves the old device selected and remembers the right one itself. The raw call cannot see that, so
it may name a device on which the next operation will not run.

In a project that has no [wrappers](../linter.md#severity), the call is a hint if its index is used, and
only for a query, a comparison or a key.

## Example

```cpp
int current() {
  int device;
  cudaGetDevice(&device);
  return device;
}
```

```python
from cupy.cuda import runtime


def current():
    return runtime.getDevice()
```

## Use instead

```cpp
#include <c10/cuda/CUDAFunctions.h>

int current() { return c10::cuda::current_device(); }
```

```python
from rawguard.runtime import get_device


def current():
    return get_device()
```

## Fix

Replaces the call with `GetDevice`. c10's takes a `c10::DeviceIndex*`, so there the variable's type
must change too, and that is left to you.
"""


def check_file(file: Facts, functions: Iterable[Function], program: Program) -> Iterator[Finding]:
    for use in raw_uses(file, functions, Role.RAW_GET):
        outcome = "" if use.name.startswith("hip") else ", so selecting its result may take up GPU 0"
        message = f"raw `{use.title}` says 0 on a thread that chose no device{outcome}"
        advice, fix = cure_for(use, None, program.config(file.path).wrappers)
        is_harmless = use.call is not None and only_queries(use.call)
        yield Finding(Label(file, use.span), message, advice, fix, severity="hint" if is_harmless else None)


RULE = Rule(
    "raw-get-device",
    "device",
    "warning",
    "cudaGetDevice and its spellings",
    PAGE,
    needs=[[Role.RAW_GET]],
    check_file=check_file,
    enforces_wrappers=True,
)
