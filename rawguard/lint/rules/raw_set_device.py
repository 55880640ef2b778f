"""The runtime's own call selects a device, and creates a context on it at once."""

from __future__ import annotations

from collections.abc import Iterable

from rawguard.findings.ignores import may_hold_directives
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.either import Facts
from rawguard.lint.facts.harmless import prepares_thread
from rawguard.lint.facts.raw_calls import RawUse, raw_uses
from rawguard.lint.facts.restores import restore_made_by
from rawguard.lint.finding import Finding, Label, at
from rawguard.lint.fixes.wrappers import cure_for
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule

PAGE = """
A use of `cudaSetDevice` or `hipSetDevice`, or of a Python spelling: CuPy's `runtime.setDevice` and
`Device.use()`, cuda-python, or a ctypes or cffi handle. C++ in a string that goes to `load_inline`
or `RawKernel` counts too. `torch.cuda.set_device` is not raw. Like the other raw calls, it is found
in Cython too.

## Why it is bad

Since CUDA 12, `cudaSetDevice` creates a context, which takes about 500 MiB. A thread that never
chose a device reports device 0, so code that saves the device and puts it back makes every process
of a job hold a context on GPU 0. Such a restore is an error, and the finding labels its save too.
Two cases are not errors: a new thread that selects its parent's device, and code that first checks
that the device has a context.

Any other use is a warning. It leaves its device selected for the caller, and after it PyTorch may
still allocate on the device that it believes is current. A restore is only a warning too if no
switch is in sight, if it ends a loop over all devices, in tests and examples, on HIP, and in a folder or
file that is named after another vendor's platform, such as `rocm`.

In a project that has no [wrappers](../linter.md#severity), a new thread that selects its device is a hint.

## Example

```cpp
void work_on(int device) {
  int saved;
  cudaGetDevice(&saved);
  cudaSetDevice(device);
  work();
  cudaSetDevice(saved);
}
```

```python
import cupy


def bind(rank):
    cupy.cuda.Device(rank).use()
```

## Use instead

```cpp
#include <rawguard/device.h>

void work_on(int device) {
  rawguard::DeviceGuard guard(device);
  work();
}
```

```python
from rawguard.runtime import set_device


def bind(rank):
    set_device(rank)
```

## Fix

Replaces the call with `SetDevice`, or a restore with `RestoreDevice` (c10: `MaybeSetDevice`). There is
a fix only once you have [chosen wrappers](../fixes.md#choosing-wrappers). If a call is on purpose,
[excuse it](../linter.md#ignore-one-finding).
"""

# In a path, these mark code whose CUDA names a build translates for GPUs that are not NVIDIA's.
_OTHER_VENDOR = r"(?i)(?<![a-z])(?:rocm|rccl|(?:amd|hip|maca|musa)(?![a-z0-9]))"


def check_file(file: Facts, functions: Iterable[Function], program: Program) -> list[Finding]:
    findings = [_finding(use, program) for use in raw_uses(file, functions, Role.RAW_SET)]
    # A restore that creates no context leaves the runtime on the device of the last raw switch.
    # So its fix is safe only if every switch in the file is sure to be fixed with it.
    may_be_hidden = program.config(file.path).baseline is not None or may_hold_directives(file.source.data)
    if not may_be_hidden and all(each.fix and each.fix.safe for each in findings if not each.labels):
        return findings
    return [
        each._replace(fix=each.fix._replace(safe=False)) if each.fix and each.labels else each
        for each in findings
    ]


def _finding(use: RawUse, program: Program) -> Finding:
    call = use.call
    restore = restore_made_by(call) if call else None
    advice, fix = cure_for(use, restore, program.config(use.file.path).wrappers)
    is_hip = use.name.startswith("hip")  # On AMD's GPUs selecting a device allocates nothing.
    if restore is None:
        fault = (
            "leaves its device selected for the caller"
            if is_hip
            else "creates a context at once, and leaves its device selected"
        )
        message, is_harmless = f"raw `{use.title}` {fault}", call is not None and prepares_thread(call)
        return Finding(
            Label(use.file, use.span), message, advice, fix, severity="hint" if is_harmless else None
        )
    harm = (
        "creates a context on GPU 0 where HIP runs on CUDA"
        if is_hip
        else "can make every process of a job hold a context on GPU 0"
    )
    is_port = not use.file.is_python and holds(_OTHER_VENDOR, use.file.path[len(program.root) :])
    return Finding(
        Label(use.file, use.span, "restored here"),
        f"restoring a saved device with `{use.title}` {harm}",
        advice,
        fix,
        [at(restore.save, "saved here")],
        severity="error" if restore.is_certain and not is_hip and not is_port else None,
    )


RULE = Rule(
    "raw-set-device",
    "device",
    "warning",
    "cudaSetDevice and its spellings",
    PAGE,
    needs=[[Role.RAW_SET]],
    check_file=check_file,
    enforces_wrappers=True,
)
