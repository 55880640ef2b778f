"""An ignore comment is malformed, or hides nothing.

The engine asks about each once the other rules have run.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from rawguard.findings.catalog import RUN_FAULTS, UNUSED_IGNORE, Catalog
from rawguard.findings.errors import UsageError
from rawguard.findings.ignores import Directive
from rawguard.lint.rule import Rule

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

```python
import cupy


def start(device):
    cupy.cuda.runtime.setDevice(device)  # rawguard: ignore[raw-set-device]: this thread owns the device
```
"""

_FORM = "Write `rawguard: ignore[rule-name]: the reason`, or `ignore-file[...]` for a whole file."


def faults_of(
    directive: Directive, used: Container[str], ran: frozenset[str], catalog: Catalog
) -> Iterator[tuple[str, str]]:
    """Yield each fault of a comment with its cure.

    Of its names, `used` hid something when the rules `ran`.
    """
    if not directive.names:
        yield "this ignore comment is malformed", _FORM
    for name in directive.names:
        # Only `rawguard run` can tell whether a comment for one of its faults hides anything.
        if name in used or name in RUN_FAULTS or name == UNUSED_IGNORE:
            continue
        try:
            expected = {name} if name in catalog else catalog.expand([name]) & catalog.defaults
        except UsageError as error:
            yield str(error), "`rawguard rule` lists the rules."
            continue
        if expected <= ran:
            where = "in this file" if directive.whole_file else "on this line or the next"
            yield (
                f"this comment hides nothing: there is no `{name}` finding {where}",
                f"Remove `{name}` from it, or remove it.",
            )


RULE = Rule("unused-ignore", None, "warning", "An ignore comment that is malformed or hides nothing", PAGE)
