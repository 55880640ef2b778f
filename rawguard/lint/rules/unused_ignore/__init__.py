"""The engine reports this rule itself once the others have run."""

from collections.abc import Container, Iterator

from rawguard.findings.catalog import RUN_FAULTS, UNUSED_IGNORE
from rawguard.findings.errors import UsageError
from rawguard.findings.ignores import Directive, may_hold_directives
from rawguard.lint.finding import Finding
from rawguard.lint.rules import Rule, catalog
from rawguard.lint.syntax.text import Text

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


_FORM = "Write `rawguard: ignore[rule-name]: the reason`, or `ignore-file[...]` for a whole file."


def screen(text: Text) -> bool:
    return may_hold_directives(text.source.data)


def faults_of(directive: Directive, used: Container[str], ran: frozenset[str]) -> Iterator[Finding]:
    """Yield what is wrong with a comment, of whose names `used` hid something when the rules `ran`."""
    if not directive.names:
        yield Finding(UNUSED_IGNORE, directive.span, "this ignore comment is malformed", _FORM)
    for name in directive.names:
        # Only `rawguard run` can tell whether a comment for one of its faults hides anything.
        if name in used or name in RUN_FAULTS or name == UNUSED_IGNORE:
            continue
        try:
            expected = {name} if name in catalog() else catalog().expand([name]) & catalog().defaults
        except UsageError as error:
            yield Finding(UNUSED_IGNORE, directive.span, str(error), "`rawguard rule` lists the rules.")
            continue
        if expected <= ran:
            where = "in this file" if directive.whole_file else "on this line or the next"
            message = f"this comment hides nothing: there is no `{name}` finding {where}"
            yield Finding(UNUSED_IGNORE, directive.span, message, f"Remove `{name}` from it, or remove it.")


RULES = (
    Rule(
        UNUSED_IGNORE,
        None,
        "An ignore comment that is malformed or hides nothing",
        PAGE,
        cpp=screen,
        python=screen,
        severity="warning",
    ),
)
