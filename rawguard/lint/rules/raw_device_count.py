"""The runtime's own call counts the devices, and initialises CUDA to do so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rawguard.lint.facts.either import Facts
from rawguard.lint.facts.harmless import handles_failure
from rawguard.lint.facts.raw_calls import raw_uses
from rawguard.lint.finding import Finding, Label
from rawguard.lint.fixes.wrappers import cure_for
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function
from rawguard.lint.paths import is_library_path
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A use of `cudaGetDeviceCount` or `hipGetDeviceCount`, or of a Python spelling: CuPy's
`runtime.getDeviceCount`, cuda-python, or a ctypes or cffi handle.

## Why it is bad

The raw call initialises CUDA, after which no forked child can use it. It also fails on a machine
with no GPU, in the same way as on one whose driver is broken, so callers either crash on the first
or hide the second.

In a project that has no [wrappers](../linter.md#severity), the call is a hint in tests and examples, if
its status is read or its error is caught, if it counts into a variable that starts at 0, if CuPy's count only
serves to use the devices, and if C++ only gives it another name.

## Example

```cpp
bool has_gpu() {
  int count;
  cudaGetDeviceCount(&count);
  return count > 0;
}
```

```python
import cupy


def has_gpu():
    return cupy.cuda.runtime.getDeviceCount() > 0
```

## Use instead

```cpp
#include <rawguard/device.h>

bool has_gpu() { return rawguard::device_count() > 0; }
```

```python
from rawguard.runtime import device_count


def has_gpu():
    return device_count() > 0
```

## Fix

Replaces the call with `GetDeviceCount` or `device_count`. In Python that is unsafe, because code
often detects a missing GPU by the raw call raising.
"""


def check_file(file: Facts, functions: Iterable[Function], program: Program) -> Iterator[Finding]:
    is_program = not is_library_path(file.path, program.root)
    for use in raw_uses(file, functions, Role.RAW_COUNT):
        platform = "HIP" if use.name.startswith("hip") else "CUDA"
        message = (
            f"raw `{use.title}` initialises {platform}, which breaks fork, and fails where there is no GPU"
        )
        advice, fix = cure_for(use, None, program.config(file.path).wrappers)
        # In C++ a name that is not called is an alias, whose users may well handle the error.
        is_harmless = is_program or (handles_failure(use.call) if use.call else not file.is_python)
        yield Finding(Label(file, use.span), message, advice, fix, severity="hint" if is_harmless else None)


RULE = Rule(
    "raw-device-count",
    "device",
    "warning",
    "cudaGetDeviceCount and its spellings",
    PAGE,
    needs=[[Role.RAW_COUNT]],
    check_file=check_file,
    enforces_wrappers=True,
)
