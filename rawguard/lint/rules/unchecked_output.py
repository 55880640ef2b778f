"""A caller's output goes to a raw kernel with no check for overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rawguard.lint.api import habits
from rawguard.lint.api.tables import holds, spells, word_set
from rawguard.lint.api.views import ASSERTIONS
from rawguard.lint.facts.python.events import decorator_callee
from rawguard.lint.finding import Finding, Gap
from rawguard.lint.fixes.assertions import assertion_before
from rawguard.lint.graph.program import Program
from rawguard.lint.model import Function, Term, Trait, Variable
from rawguard.lint.overlap.chains import chain
from rawguard.lint.overlap.launches import Argument, KernelCall, launched
from rawguard.lint.overlap.pointers import is_address, owners_of, parameters_in
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.cpp_types import holds_one_tensor
from rawguard.lint.values.names import name_of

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

A launch in the body of a macro that such a function uses is listed as a [gap](../linter.md#gaps).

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

With rawguard's wrappers, inserts `check_outputs` or `rawguard::assert_no_overlap` before the launch. With
c10's, or in C++ that includes PyTorch when none are chosen, inserts `at::assert_no_overlap`. It is always
unsafe, since a function
may be meant to work in place. For one that is, pass `elementwise=True`, or use `assert_no_partial_overlap`.
"""

_SURE_OUTPUTS = ("out", "output", "dst", "result")
_ARRAY_MEMBERS = word_set(
    "shape stride strides size dtype device ndim dim numel data data_ptr view reshape is_cuda contiguous "
    "is_contiguous flags element_size"
)


def check(function: Function, program: Program) -> Iterator[Finding | Gap]:
    parameters = {each.name: each for each in function.parameters}
    if not _is_entry_point(function) or not any(spells(habits.OUTPUT, name) for name in parameters):
        return
    if not function.is_python:
        yield from _in_macros(function, program)
    # A lambda in C++ shares its function's parameters.
    inside = [
        each for each in function.family if each is function or not each.plain_name or not function.is_python
    ]
    for call in sorted((call for each in inside for call in each.calls), key=lambda call: call.start):
        launch = launched(call)
        arrays = [
            (parameters[name], argument)
            for argument in (launch.arguments if launch else ())
            for name in sorted(owners_of(argument.term) & parameters.keys())
        ]
        if (
            launch is None
            or len({each for each, _ in arrays}) < 2
            or not any(spells(habits.OUTPUT, each.name) for each, _ in arrays)
        ):
            continue
        arrays = [
            (each, argument) for each, argument in arrays if _is_array(each, argument, launch, function)
        ]
        config = program.config(function.path)
        outputs = _distinct(each for each, argument in arrays if _is_exposed(each, argument, arrays, launch))
        outputs = [
            each
            for each in outputs
            if each.name not in _checked(function, ASSERTIONS.union(config.overlap_checks))
        ]
        others = _distinct(each for each, _ in arrays if each not in outputs)
        if outputs:
            outputs, others = (outputs, others) if others else (outputs[:1], outputs[1:])
            advice, fix = assertion_before(call, outputs, others, program)
            verb = "does" if len(outputs) == 1 else "do"
            message = (
                f"nothing checks that {_listed(outputs, 'and')} {verb} not overlap {_listed(others, 'or')} "
                f"before `{launch.name}` is launched on them"
            )
            yield Finding(launch.place, message, advice, fix)


def _in_macros(function: Function, program: Program) -> Iterator[Gap]:
    """Yield a gap if an unchecked output may go to a launch in a macro, whose arguments are only text."""
    tensors = {each.name for each in function.parameters if each.is_tensor}
    calls = [call for each in function.family for call in each.calls if call.name.isupper()]
    for call in calls if len(tensors) > 1 else ():
        macros = [each for each in function.file.own_callees(call) if each.traits & Trait.MACRO]
        for macro in macros:
            inner = (
                each for use in macro.calls if use.name.isupper() for each in function.file.own_callees(use)
            )
            macros += (each for each in inner if each not in macros)
        if any(macro.having(Role.LAUNCH) for macro in macros):
            checked = _checked(function, ASSERTIONS.union(program.config(function.path).overlap_checks))
            if any(spells(habits.OUTPUT, name) for name in tensors - checked):
                yield Gap.at(call, f"`{call.name}` may launch on an output that is not checked")
            return


def _is_entry_point(function: Function) -> bool:
    if function.is_python:
        return function.plain_name[:1] not in ("", "_")
    return not function.is_nested and not function.traits & (Trait.FILE_LOCAL | Trait.KERNEL)


def _is_array(parameter: Variable, argument: Argument, launch: KernelCall, function: Function) -> bool:
    if not function.is_python:
        return holds_one_tensor(parameter.type) and not holds("vector|List|ArrayRef|array", parameter.type)
    if any(view.kind == "index" and view.parts[-1].kind == "text" for view in chain(argument.term)):
        return False
    kernel = launch.kernel
    if kernel and (argument.parameter in kernel.reads or argument.parameter in kernel.writes):
        return True
    if parameter.type:
        return holds("Tensor|(?i:array)", parameter.type)
    if parameter.is_tensor or parameter.members & _ARRAY_MEMBERS or parameter.name in _SURE_OUTPUTS:
        return True
    # Kernels take their arrays before their sizes.
    position = next(at for at, each in enumerate(launch.arguments) if each is argument)
    later = launch.arguments[position + 1 : position + 2]
    return kernel is None and not argument.parameter and any(each.text in _SURE_OUTPUTS for each in later)


def _is_exposed(
    parameter: Variable, output: Argument, arrays: list[tuple[Variable, Argument]], launch: KernelCall
) -> bool:
    """Tell whether a launch writes an output, and may read another of the caller's arrays elsewhere."""
    if not spells(habits.OUTPUT, parameter.name):
        return False
    kernel = launch.kernel
    # `grad_out` is what a backward pass reads.
    is_read = parameter.name.startswith("grad") or "const" in output.text
    if not (kernel and output.parameter in kernel.writes) and (
        is_read or (kernel and not kernel.may_write(output.parameter))
    ):
        return False
    others = (argument for each, argument in arrays if each is not parameter and argument is not output)
    return any(not kernel or not kernel.is_elementwise(output.parameter, other.parameter) for other in others)


def _checked(function: Function, checks: frozenset[str]) -> set[str]:
    """Return the parameters that a function checks for overlap, or whose addresses it compares."""
    checked: set[str] = set()
    for decorator in function.decorators:
        if _is_check(decorator_callee(decorator), function, checks):
            named = [each.name for each in decorator.written() if each.kind == "text"]
            checked.update(named or (each.name for each in function.parameters))
    for each in function.family:
        for call in each.calls:
            if call.callee and _is_check(call.callee, each, checks):
                checked |= parameters_in(call.term) | {term.last_name for term in call.term.written()}
            elif holds(r"_(?:NE|EQ|L[TE]|G[TE])$", call.name):
                checked |= _compared(call.term)
        checked.update(*(_compared(use.term) for use in each.uses if use.term.kind == "comparison"))
    return checked


def _compared(comparison: Term) -> set[str]:
    is_identity = comparison.name in ("is", "is not")
    sides = [side for side in comparison.parts if is_address(side) or (is_identity and parameters_in(side))]
    return set().union(*map(parameters_in, sides)) if len(sides) > 1 else set()


def _is_check(callee: Term, user: Function, checks: frozenset[str]) -> bool:
    """Tell whether a callee is a known check, or a function or macro of the file's that calls one."""
    if callee.last_name in checks or name_of(callee).rpartition(".")[2] in checks:
        return True
    helpers = (
        each
        for each in user.file.mentioning(*sorted(filter(user.file.source.has, checks)))
        if each.name == callee.last_name
    )
    return any(call.name in checks for helper in helpers for each in helper.family for call in each.calls)


def _distinct(parameters: Iterable[Variable]) -> list[Variable]:
    return list(dict.fromkeys(parameters))


def _listed(parameters: list[Variable], conjunction: str) -> str:
    quoted = [f"`{each.name}`" for each in parameters]
    if len(quoted) > 4:
        quoted[3:] = [f"{len(quoted) - 3} more"]
    return f"{', '.join(quoted[:-1])} {conjunction} {quoted[-1]}" if len(quoted) > 1 else quoted[0]


RULE = Rule(
    "unchecked-output",
    "overlap",
    "warning",
    "A caller's output handed to a raw kernel with no overlap check",
    PAGE,
    needs=[[Role.LAUNCH | Role.CUPY_LAUNCH, Role.OUTPUT], [Role.OUTPUT, Role.MACRO_LAUNCHES]],
    check=check,
)
