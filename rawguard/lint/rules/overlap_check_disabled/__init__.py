from rawguard.lint.rules import Rule
from rawguard.lint.syntax.text import Text

PAGE = """
`set_check_mem_overlap(false)` on a `TensorIteratorConfig`, with nothing to make up for it. Any of these
does: an overlap assertion in the function, a comment on the line or the one above, or outputs that the
function allocated. An argument's name, as in `/*check_mem_overlap=*/false`, is no such comment. C++ in a
string that goes to `load_inline` counts too.

## Why it is bad

That check is all that stops an operator from writing into an expanded tensor, or into one that overlaps
its input. Without it the caller gets wrong numbers and no error.

## Example

```cpp
at::TensorIterator unary(at::Tensor& result, const at::Tensor& self) {
  return at::TensorIteratorConfig().set_check_mem_overlap(false).add_output(result).add_input(self).build();
}
```

## Use instead

```cpp
at::TensorIterator unary(at::Tensor& result, const at::Tensor& self) {
  return at::TensorIteratorConfig().add_output(result).add_input(self).build();
}

at::TensorIterator fill(at::Tensor& result) {
  // Every element gets the same value, so overlap does no harm.
  return at::TensorIteratorConfig().set_check_mem_overlap(false).add_output(result).build();
}
```
"""


def _screen(text: Text) -> bool:
    return text.mentions(b"set_check_mem_overlap")


RULES = (
    Rule(
        "overlap-check-disabled",
        "overlap",
        "TensorIterator's overlap check turned off, with neither a check nor a reason",
        PAGE,
        _screen,
        _screen,
        severity="warning",
    ),
)
