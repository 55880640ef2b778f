import re

from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text

PAGE = """
A call that initialises CUDA while a module is imported: in the body of the module or of a class, in a
decorator or a default value, or in one of the file's own functions that those call.

- PyTorch: `torch.cuda.is_available`, `current_device`, `get_device_name` and the other queries,
  `Stream()`, a tensor made on `"cuda"`, `.cuda()` and `.to("cuda")`. Not `device_count`,
  `is_initialized`, `manual_seed`, `torch.device("cuda")` or `torch.version.cuda`.
- CuPy: any new array, `is_available`, `runtime.getDeviceCount`, `Device()`, `Stream()`, `get_function`
  and `compile`. Not `Device(n)`, a scalar, or making a `RawKernel`, `RawModule` or `ElementwiseKernel`.

Code under a test of `__main__`, `TYPE_CHECKING` or `torch.cuda.is_initialized()` is left alone, as is a
call that a function makes only for some arguments or as a fallback. So are the files that nobody imports:

- notebooks, stubs, `test(s).py`, `test_*.py`, `*_test.py`, `conftest.py`, `setup.py` and `__main__.py`;
- a file with a `#!` line, or that parses its command line at the top level;
- the project's folders named `test`, `tests`, `testing`, `*_tests`, `bench`, `benchmark(s)`,
  `example(s)`, `demo(s)`, `doc(s)`, `tools` or `scripts`.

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

# The functions of `torch.cuda` that initialise CUDA.
TORCH_CUDA = (
    "is_available get_arch_list get_gencode_flags init cudart set_device current_device get_device_name "
    "get_device_capability get_device_properties is_bf16_supported is_tf32_supported can_device_access_peer "
    "synchronize ipc_collect current_stream default_stream current_blas_handle mem_get_info "
    "set_per_process_memory_fraction get_per_process_memory_fraction get_rng_state get_rng_state_all "
    "initial_seed Stream FloatTensor DoubleTensor HalfTensor BFloat16Tensor LongTensor IntTensor ByteTensor "
    "BoolTensor"
)
# After `cuda`: one of those, `.cuda()`, the end of a device's name, or another name for the module.
_TORCH_SIGN = (
    rb"cuda(?:\.(?:memory\.|random\.|streams\.)?(?:%s)\b|['\":(]|[.\w]* import | as |(?<=\.cuda)[\r\n])"
    % TORCH_CUDA.replace(" ", "|").encode()
)


def _trigger(text: Text) -> bool:
    data = text.source.data
    return b"cupy" in data or (b"cuda" in data and re.search(_TORCH_SIGN, data) is not None)


RULES = (
    Rule("import-time-cuda", "device", "A module that initialises CUDA when imported", PAGE, python=_trigger),
)
