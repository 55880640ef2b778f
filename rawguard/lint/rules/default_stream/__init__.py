from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
A kernel launch or an asynchronous copy with no stream or a null one, or a null passed for a
`cudaStream_t`, in a function that takes a tensor or a stream, or that an extension's entry point reaches.
A function has one finding, which labels its launches. Any other launch gets a warning if most of those in
its file name a stream.

A plain program may use the default stream throughout, and is left alone. So are a launch whose
configuration is a macro, and a call that only asks CUB how much room it needs.

## Why it is bad

PyTorch's side streams do not wait for the default stream, nor it for them. On one, the kernel may read
its input before that is written, and the next operator may read its output too early. A CUDA graph
does not capture it.

## Example

```cpp
#include <torch/extension.h>

void clear(torch::Tensor x) {
  clear_kernel<<<blocks(x), 256>>>(x.data_ptr<float>());
}
```

## Use instead

```cpp
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

void clear(torch::Tensor x) {
  clear_kernel<<<blocks(x), 256, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>());
}
```

## Fix

Passes the function's stream parameter or, in a file that includes PyTorch, the current stream. It is
unsafe, because other code may count on the default stream's order.
"""

RULES = (
    Rule(
        "default-stream",
        "device",
        "Work on the default stream, in code for tensors or streams",
        PAGE,
        starts_from=Role.BINDS | Role.DEFAULT_STREAM,
    ),
)
