import re

from rawguard.lint.rules import Rule, mentions
from rawguard.lint.syntax.text import Text

PAGE = """
A statement that only constructs a device or stream guard, or in C++ a named guard that is the whole
body of an `if`. Code that expects the constructor to raise is left alone.

## Why it is bad

The guard ends before the next statement, so the work that it was meant to cover runs on whichever
device was current. With one GPU nothing shows. In C++, `OptionalCUDAGuard(device_);` is worse than
it looks: it declares an empty guard named `device_`.

## Example

```cpp
void run(const at::Tensor& x) {
  c10::cuda::CUDAGuard{x.device()};
  enqueue(x);
}
```

```python
import torch


def load(model, gpu):
    torch.cuda.device(gpu)
    return model.cuda()
```

## Use instead

```cpp
void run(const at::Tensor& x) {
  c10::cuda::CUDAGuard guard{x.device()};
  enqueue(x);
}
```

```python
import torch


def load(model, gpu):
    with torch.cuda.device(gpu):
        return model.cuda()
```

## Fix

In C++ it names the temporary. That is unsafe, because the rest of the block then runs on the device.
"""


# Each starts with a literal, which makes the search many times faster than one for all.
_PYTHON_CALLS = (rb"evice(?:_of|_index|Guard)?(?:\((?!\))| as \w)", rb"tream(?:Context)?(?:\((?!\))| as \w)")
_PYTHON_LEAD = rb"(?:^|[\r\n;:])[ \t]*+(?!self\.|torch\.d\Z)(?:\w++\.)*+[dDsS]\Z"


def _in_cpp(text: Text) -> bool:
    """A guard with no name, or one that is the last thing in a block or follows a condition."""
    data = text.source.data
    if b"Guard" not in data:
        return False
    for guard in re.finditer(
        rb"Guard(?:MasqueradingAsCUDA)?\b(?:\s*[({/]|[^;]{1,400};(?:\s|//.*|/\*.*\*/)*(\}?))", data
    ):
        lead = data[max(guard.start() - 120, 0) : guard.start()]
        if guard[1] != b"" or re.search(rb"(?:\)|\belse)\s[\w\s:]*\Z", lead):
            return True
    return False


def _in_python(text: Text) -> bool:
    """A line that starts with such a call, or an import that gives a guard another name."""
    data = text.source.data
    if not mentions(data, b"cuda", b"accelerator", b"DeviceGuard"):
        return False
    for pattern in _PYTHON_CALLS:
        for call in re.finditer(pattern, data):
            lead = data[max(call.start() - 100, 0) : call.start()]
            if not call[0].endswith(b"(") or re.search(_PYTHON_LEAD, lead[max(lead.rfind(b"\n"), 0) :]):
                return True
    return False


RULES = (
    Rule(
        "discarded-guard",
        "device",
        "A guard that ends at once",
        PAGE,
        cpp=_in_cpp,
        python=_in_python,
    ),
)
