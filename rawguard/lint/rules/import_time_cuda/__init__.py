from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule

PAGE = """
A call that initialises CUDA while a module is imported: in the body of the module or of a class, in a
decorator or a default value, or in one of the project's functions that those call. A module has one
finding, which labels the other calls.

- PyTorch: `torch.cuda.is_available`, `current_device`, `get_device_name` and the other queries,
  `Stream()`, a tensor made on `"cuda"`, `.cuda()` and `.to("cuda")`, `autocast` and `GradScaler` for
  CUDA, `torch.accelerator`, and `has_triton`. Not `device_count`,
  `is_initialized`, `manual_seed`, `torch.device("cuda")` or `torch.version.cuda`.
- cuda-python, Triton and Numba: their device queries.
- CuPy: any new array, `is_available`, `runtime.getDeviceCount`, `Device()`, `Stream()`, `get_function`
  and `compile`. Not `Device(n)`, a scalar, or making a `RawKernel`, `RawModule` or `ElementwiseKernel`.

Code under a test of `__main__`, `TYPE_CHECKING` or `torch.cuda.is_initialized()` is left alone, as is a
call that a function makes only for some arguments or as a fallback. So are the files that nobody imports:

- notebooks, stubs, `setup.py`, `__main__.py`, and files and folders named as tests, benchmarks,
  examples, samples, docs, tools or scripts are;
- a file with a `#!` line, or that parses its command line or joins a process group at the top level;
- a file beside the project's packages that none of them imports.

## Why it is bad

A process that forks after CUDA has started cannot use CUDA in the child, so importing the module
breaks `multiprocessing` and data loader workers in every program that uses it. Setting
`CUDA_VISIBLE_DEVICES` after the import has no effect, and most of these calls also create a context on
GPU 0 before the program has chosen its device.

## Example

```python
import torch

HAS_GPU = torch.cuda.is_available()
```

```python
import cupy

WINDOW = cupy.hanning(64)
```

## Use instead

```python
import functools

import cupy
import torch

HAS_GPU = torch.cuda.device_count() > 0


@functools.cache
def window():
    return cupy.hanning(64)
```

## Fix

Replaces `is_available()` with `device_count() > 0`, PyTorch's or rawguard's, which asks NVML. It is
unsafe because NVML also counts a GPU whose driver is too old for the CUDA in use.
"""

RULES = (
    Rule(
        "import-time-cuda",
        "device",
        "A module that initialises CUDA when imported",
        PAGE,
        starts_from=Role.STARTS_CUDA,
        severity="warning",
        is_for_libraries=True,
    ),
)
