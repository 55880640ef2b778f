"""`with cupy.cuda.Device(n)`, which restores the device by a raw call."""

from rawguard.lint.api.wrappers import CUPY_DEVICE
from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text, find_words

PAGE = """
A `with` block over `cupy.cuda.Device(n)`, directly or through a name. `with Device():` and
`with Device(0):` cannot do harm, and are left alone. `with array.device:` has the fault too, but is
not reported, since nothing in the source says that the array is CuPy's.

## Why it is bad

On leaving the block, CuPy always calls `cudaSetDevice` on the device that was current before. In a
thread that never chose one, that is device 0, and the call creates a context of about 500 MiB
there: one for each process of the job.

## Example

```python
import cupy


def upload(host, rank):
    with cupy.cuda.Device(rank):
        return cupy.asarray(host)
```

## Use instead

```python
import cupy
from rawguard.runtime import DeviceGuard


def upload(host, rank):
    with DeviceGuard(rank):
        return cupy.asarray(host)
```

## Fix

Replaces the item with `DeviceGuard(n)`. That is mostly unsafe: if the block copies to the host, a thread
that had no context stays on device `n` afterwards. There is no fix for `with Device(n) as d`, where `d`
must stay a `Device`.
"""


def _screen(text: Text) -> bool:
    package, _, device = CUPY_DEVICE.split(".")
    may_have_device = text.mentions(package.encode()) and any(find_words(text.source.data, device))
    return may_have_device and text.mentions(b"with")


RULES = (
    Rule(
        "eager-restore",
        "device",
        "A CuPy Device block, whose exit creates a context",
        PAGE,
        python=_screen,
        severity="warning",
    ),
)
