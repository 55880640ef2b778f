"""`with cupy.cuda.Device(n)`, which restores the device by a raw call."""

import re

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
    package, _, device = CUPY_DEVICE.encode().split(b".")
    if not (text.mentions(device) and text.mentions(package) and any(find_words(text.code, "with"))):
        return False
    # The class is an attribute of something, or is imported from the package.
    is_imported = re.search(rb"from[\s\\]+%s" % package, text.code) and any(
        find_words(text.code, device.decode())
    )
    return bool(is_imported or re.search(rb"\.[\s\\]*%s\b" % device, text.code))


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
