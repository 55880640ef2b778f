from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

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

RULES = (
    Rule(
        "thread-without-device",
        "device",
        "A new thread uses CUDA before it selects a device",
        PAGE,
        starts_from=Role.SPAWNS,
        severity="warning",
        is_for_libraries=True,
    ),
)
