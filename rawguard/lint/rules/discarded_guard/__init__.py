import re

from rawguard.lint.api.cpp import GUARD_PARTS
from rawguard.lint.api.python import names_with
from rawguard.lint.api.roles import Role
from rawguard.lint.rules import Rule
from rawguard.lint.syntax.python.compilers import names_a_compiler
from rawguard.lint.syntax.text import Text, last_words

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

_GUARD_WORDS = last_words(names_with(Role.GUARD | Role.STREAM_GUARD))
# Such a word where it is called, or is given another name.
_PYTHON_USES = [
    re.compile(rb"%s(?<!\w%s)(?:\s*+(\()|\s++as\b|[ \t\r]*+\n)" % (w, w)) for w in sorted(_GUARD_WORDS)
]
_STARTS_STATEMENT = re.compile(rb"[\n;:][ \t(]*+(?!self\.|torch\.\Z)(?:\w++\.)*+\Z")
_RENAMES = re.compile(rb"(?:cuda\.|accelerator\.|import[\s(][\w\s,]*)\Z")
# A guard with no name, or one that is the last thing in a block or follows a condition.
_CPP_GUARD = re.compile(rb"Guard(?:MasqueradingAsCUDA)?\b(?:\s*[({]|[^;]{1,2000};\s*(\}?))")


def _in_cpp(text: Text) -> bool:
    for guard in _CPP_GUARD.finditer(text.code) if text.mentions(*GUARD_PARTS) else ():
        lead = text.code[max(guard.start() - 400, 0) : guard.start()]
        if guard[1] != b"" or re.search(rb"(?:\)|\belse)\s[\w\s:]*\Z", lead):
            return True
    return False


def _in_python(text: Text) -> bool:
    """Tell whether a guard may stand in a string of C++, begin a statement, or be given another name."""
    if text.mentions(*GUARD_PARTS) and names_a_compiler(text):
        return True
    code = b"\n" + text.code if text.mentions(b"cuda", b"accelerator", b"DeviceGuard") else b""
    return any(
        (_STARTS_STATEMENT if use[1] else _RENAMES).search(code, max(use.start() - 200, 0), use.start())
        for pattern in _PYTHON_USES
        for use in pattern.finditer(code)
    )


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
