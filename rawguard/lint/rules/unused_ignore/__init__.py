"""The engine reports this rule itself, from `lint.ignores`, once the others have run."""

import re

from rawguard.lint.rules import UNUSED_IGNORE, Rule

PAGE = """
An ignore comment that is malformed, names no known rule, or hides nothing although its rule ran.

## Why it is bad

A misspelt comment does not do what its author thinks, and a stale one will hide the next real
finding on its line. This rule runs whatever is selected.

## Example

```cpp
void wait() {
  cudaDeviceSynchronize();  // rawguard: ignore[raw-set-device]: this thread owns the device
}
```

## Use instead

```cpp
void start(int device) {
  cudaSetDevice(device);  // rawguard: ignore[raw-set-device]: this thread owns the device
}
```
"""


def may_hold_ignores(data: bytes) -> bool:
    return b"rawguard" in data and re.search(rb"rawguard\s*:(?!:)", data) is not None


RULES = (
    Rule(
        UNUSED_IGNORE,
        None,
        "An ignore comment that is malformed or hides nothing",
        PAGE,
        cpp=may_hold_ignores,
        python=may_hold_ignores,
    ),
)
