"""The runtime's own calls to set, get and count devices. One search serves the three rules."""

import re
from collections.abc import Container

from rawguard.lint.api.wrappers import CUPY_CALLS, CUPY_DEVICE, CUPY_SELECT, RAW_CALLS, RAW_STEM
from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text, find_parts

_REACH = 2 * max(map(len, RAW_CALLS))

SET_PAGE = """
A use of `cudaSetDevice` or `hipSetDevice`, or of a Python spelling: CuPy's `runtime.setDevice` and
`Device.use()`, cuda-python, or a ctypes or cffi handle. C++ in a string that goes to `load_inline`
or `RawKernel` counts too. `torch.cuda.set_device` is not raw.

## Why it is bad

Since CUDA 12, `cudaSetDevice` creates a context, which takes about 500 MiB. A thread that never
chose a device reports device 0, so code that saves the device and puts it back makes every process
of a job hold a context on GPU 0. Such a restore is an error, and the finding labels its save too.
A new thread that takes the device of the one that started it restores nothing, and code that first
asks whether the device has a context does no harm.

Any other use is a warning. It leaves its device selected for the caller, and after it PyTorch may
still allocate on the device that it believes is current. A restore is only a warning too if no
switch is in sight, if it ends a loop over all devices, in tests and examples, on HIP, and in a folder or
file that is named after another vendor's platform, such as `rocm`.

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

Replaces the call with `SetDevice`, or a restore with `RestoreDevice` (c10: `MaybeSetDevice`).
"""

GET_PAGE = """
A use of `cudaGetDevice` or `hipGetDevice`, or of a Python spelling: CuPy's `runtime.getDevice`,
cuda-python, or a ctypes or cffi handle.

## Why it is bad

On a thread that never chose a device it says 0, and code that selects that answer creates a context
on GPU 0.

The driver also cannot say "device 0 is selected, and has no context". To avoid creating one, PyTorch
leaves the old device selected and remembers the right one itself. The raw call cannot see that, so
it may name a device on which the next operation will not run.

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

COUNT_PAGE = """
A use of `cudaGetDeviceCount` or `hipGetDeviceCount`, or of a Python spelling: CuPy's
`runtime.getDeviceCount`, cuda-python, or a ctypes or cffi handle.

## Why it is bad

The raw call initialises CUDA, after which no forked child can use it. It also fails on a machine
with no GPU, in the same way as on one whose driver is broken, so callers either crash on the first
or hide the second.

## Example

```cpp
bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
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


def _names_any(text: Text, names: Container[str]) -> bool:
    """Tell whether one of these stands as a word. In a Python string, `\\n` may come before it."""
    data = text.source.data
    for at in find_parts(data, [RAW_STEM]):
        words = re.findall(rb"\\[a-z]|\w+", data[max(at - _REACH, 0) : at + _REACH])
        if any(word.decode() in names for word in words):
            return True
    return False


def _in_cpp(text: Text) -> bool:
    return _names_any(text, RAW_CALLS)


def _in_python(text: Text) -> bool:
    package, _, device = CUPY_DEVICE.encode().split(b".")
    if not text.mentions(device):
        return False
    if _names_any(text, (*RAW_CALLS, *CUPY_CALLS)):
        return True
    return (
        text.mentions(package) and re.search(rb"\.[\s\\]*%s\b" % CUPY_SELECT.encode(), text.code) is not None
    )


RULES = tuple(
    Rule(name, "device", f"{call} and its spellings", page, _in_cpp, _in_python, severity="warning")
    for name, call, page in (
        ("raw-set-device", "cudaSetDevice", SET_PAGE),
        ("raw-get-device", "cudaGetDevice", GET_PAGE),
        ("raw-device-count", "cudaGetDeviceCount", COUNT_PAGE),
    )
)
