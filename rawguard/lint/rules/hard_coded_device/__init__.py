from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
A literal 0 as the device of a property query, an allocation or a restore, or a bare `"cuda"` or
`.cuda()` for a tensor that is made beside a tensor parameter.

Left alone: tests, examples and scripts, a value that is only printed, a probe for any GPU, a default
that is overwritten, and a bare `"cuda"` under a guard.

## Why it is bad

The work may be on another GPU. A new tensor then lands on the wrong one, a restore moves the caller to
GPU 0, and on a machine with two kinds of GPU a grid is sized for the other.

## Example

```cpp
int processors() {
  int count;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0);
  return count;
}
```

```python
import torch


def row_sums(x: torch.Tensor):
    return torch.zeros(len(x), device="cuda")
```

## Use instead

```cpp
int processors(int device) {
  int count;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}
```

```python
import torch


def row_sums(x: torch.Tensor):
    return torch.zeros(len(x), device=x.device)
```
"""

RULES = (
    Rule(
        "hard-coded-device",
        "device",
        "GPU 0 or the current one, where the tensor's is meant",
        PAGE,
        starts_from=Role.DEVICE_ZERO | Role.BARE_CUDA,
        severity="warning",
        is_for_libraries=True,
    ),
)
