from rawguard.lint.rules import Rule
from rawguard.lint.rules.embedded import compiles_host_code
from rawguard.lint.syntax.text import Text

PAGE = """
A launch of a CUDA, Triton, Numba or CuPy kernel where all of these hold:

- The function is an entry point. In Python its name has no leading underscore; in C++ it takes tensors,
  and is neither `static` nor in an unnamed namespace.
- A parameter named as an output (`out`, `output`, `dst`, `result`, `out_*`, `*_out`, `output_*`) reaches
  the launch, and the kernel, if it is in the file, writes it.
- Another array of the caller's reaches the same launch without being copied.
- The kernel is not seen to read only the index it writes.
- Nothing in the function checks that output: rawguard's or ATen's assertions, `@checked_outputs`,
  `is_alias_of`, `shares_memory`, `may_share_memory`, a comparison of addresses, or a function that
  `overlap-checks` in the config names.

A launch in a macro's body is not seen.

## Why it is bad

The rule enforces a practice: it does not say that any caller passes overlapping arrays. One who does, by
reusing a workspace or by trying to work in place, gets wrong numbers and no error.

## Example

```python
import triton
import triton.language as tl


@triton.jit
def reverse_kernel(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + n - 1 - at, mask=at < n), mask=at < n)


def reverse(x, out):
    reverse_kernel[(triton.cdiv(len(x), 512),)](x, out, len(x), BLOCK=512)
```

```cpp
#include <torch/extension.h>

void reverse(const at::Tensor& x, at::Tensor& out) {
  reverse_kernel<<<x.numel() / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
}
```

## Use instead

```python
import triton
from rawguard.runtime import check_outputs


def reverse(x, out):
    check_outputs([out], [x])
    reverse_kernel[(triton.cdiv(len(x), 512),)](x, out, len(x), BLOCK=512)
```

```cpp
#include <rawguard/overlap.h>
#include <torch/extension.h>

void reverse(const at::Tensor& x, at::Tensor& out) {
  rawguard::assert_no_overlap(out, x);
  reverse_kernel<<<x.numel() / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
}
```

## Fix

Inserts `check_outputs` or `rawguard::assert_no_overlap` before the launch; with c10's wrappers, or in code
that includes PyTorch when none are chosen, `at::assert_no_overlap`. It is always unsafe, since a function
may be meant to work in place. For one that is, pass `elementwise=True`, or use `assert_no_partial_overlap`.
"""


def _cpp_screen(text: Text) -> bool:
    from rawguard.lint.rules.unchecked_output.names import may_expose_tensor

    return may_expose_tensor(text)


def _python_screen(text: Text) -> bool:
    from rawguard.lint.rules.unchecked_output.names import entry_points

    return bool(entry_points(text)) or compiles_host_code(text)


RULES = (
    Rule(
        "unchecked-output",
        "overlap",
        "A caller's output handed to a raw kernel with no overlap check",
        PAGE,
        _cpp_screen,
        _python_screen,
        severity="warning",
    ),
)
