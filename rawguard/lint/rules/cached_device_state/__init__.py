from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
A static or global variable, or a cached Python function, that holds what belongs to one device and is
not keyed by device: a buffer, stream, event or handle, a property, or the flag that lets
`cudaFuncSetAttribute` run once.

Arrays and maps count as keyed, unless the key is just the kernel. So does a Python function that takes a
device or a tensor. Tests, examples and scripts are left alone.

## Why it is bad

The first caller's device decides for all. On a second GPU the buffer is another device's memory, and a
kernel that needs more shared memory fails to launch. That flag is an error. The rest are warnings: a
project with one device in each process may keep a resource, and a property is wrong only on a machine
with two kinds of GPU.

## Example

```cpp
void allow_large_tiles() {
  static bool done = false;
  if (!done) {
    cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 17);
    done = true;
  }
}
```

```python
import functools

import torch


@functools.cache
def copy_stream():
    return torch.cuda.Stream()
```

## Use instead

```cpp
void allow_large_tiles(int device) {
  static bool done[64];
  if (!done[device]) {
    cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 17);
    done[device] = true;
  }
}
```

```python
import functools

import torch


@functools.cache
def copy_stream(device):
    return torch.cuda.Stream(device)
```
"""

RULES = (
    Rule(
        "cached-device-state",
        "device",
        "One device's state, kept for all",
        PAGE,
        severity="warning",
        starts_from=Role.ONCE,
        is_for_libraries=True,
    ),
)
