import re

from rawguard.lint.rules import Rule, mentions
from rawguard.lint.syntax.text import Text

PAGE = """
A read of the current stream, device properties or library handle, with no device argument, before
the function's first device guard. A call to a function of the same file that makes such a read
counts too.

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

STREAM, PROPERTIES, HANDLE = "stream", "properties", "library handle"

CPP_READS = {
    "getCurrentCUDAStream": STREAM,
    "getDefaultCUDAStream": STREAM,
    "getCurrentHIPStream": STREAM,
    "getCurrentHIPStreamMasqueradingAsCUDA": STREAM,
    "getDefaultHIPStreamMasqueradingAsCUDA": STREAM,
    "get_current_cuda_stream": STREAM,
    "getCurrentDeviceProperties": PROPERTIES,
    "get_device_prop": PROPERTIES,
    "getCurrentCUDABlasHandle": HANDLE,
    "getCurrentCUDABlasLtHandle": HANDLE,
    "getCurrentCUDASparseHandle": HANDLE,
    "getCurrentCUDASolverDnHandle": HANDLE,
    "get_current_cuda_blas_handle": HANDLE,
}
PYTHON_READS = {
    "torch.cuda.current_stream": STREAM,
    "torch.cuda.default_stream": STREAM,
    "torch.accelerator.current_stream": STREAM,
    "cupy.cuda.get_current_stream": STREAM,
    "torch.cuda.get_device_properties": PROPERTIES,
    "torch.cuda.get_device_capability": PROPERTIES,
    "torch.cuda.get_device_name": PROPERTIES,
    "torch.cuda.current_blas_handle": HANDLE,
}
HELP = "Move the guard above this line, or give the read the device as an argument."
GUARDED_HERE = "the device changes here"


def message(what: str, helper: str | None) -> str:
    subject = f"`{helper}` reads" if helper else "this reads"
    return f"{subject} the {what} of the caller's device, before the guard selects another"


def _in_cpp(text: Text) -> bool:
    data = text.source.data
    return mentions(data, b"getCurrent", b"getDefault", b"get_current_cuda", b"get_device_prop")


def _in_python(text: Text) -> bool:
    data = text.source.data
    if not mentions(data, b"_stream", b"get_device_", b"_blas_handle"):
        return False
    reads = (
        rb"_(?:stream|device_(?:properties|capability|name)|blas_handle)(?:\(\s*(?:\)|(?:device=)?None)| as )"
    )
    return b"with" in data and re.search(reads, data) is not None


RULES = (
    Rule(
        "late-guard",
        "device",
        "The current stream or properties, read before the guard",
        PAGE,
        _in_cpp,
        _in_python,
    ),
)
