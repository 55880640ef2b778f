from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
A read of the current stream, device properties or library handle, with no device argument, before
the function's first device guard. A call to a function of the project's that makes such a read
counts too. A finding with only properties among its reads is a warning.

Left alone: a read before a stream guard, a stream that is only waited on or given to an event, a
read of the current device's index, and lambdas and nested functions, which run later.

## Why it is bad

The value belongs to the caller's device, and the work runs on the guard's. A launch on another
device's stream fails or loses its order, and a grid sized for another GPU is wrong on a machine
with two kinds. With one GPU nothing shows.

## Example

```cpp
void run(const at::Tensor& x) {
  cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  c10::cuda::CUDAGuard guard(x.device());
  launch(x, stream);
}
```

```python
import torch


def attend(q, k):
    stream = torch.cuda.current_stream().cuda_stream
    with torch.cuda.device(q.device):
        return native.attend(q, k, stream)
```

## Use instead

```cpp
void run(const at::Tensor& x) {
  c10::cuda::CUDAGuard guard(x.device());
  launch(x, at::cuda::getCurrentCUDAStream());
}
```

```python
import torch


def attend(q, k):
    with torch.cuda.device(q.device):
        return native.attend(q, k, torch.cuda.current_stream().cuda_stream)
```

## Fix

Where the guard's device comes straight from a parameter, an unsafe fix moves the guard above the
read in C++, and passes that device to the read in Python.
"""

RULES = (
    Rule(
        "late-guard",
        "device",
        "The current stream or properties, read before the guard",
        PAGE,
        starts_from=Role.GUARD,
    ),
)
