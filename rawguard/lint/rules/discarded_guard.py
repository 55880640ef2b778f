"""A guard is made, and ends before the work that it was meant for."""

from __future__ import annotations

from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.facts.cpp.guards import Guard, guards_of
from rawguard.lint.finding import Edit, Finding, Fix, Label, at
from rawguard.lint.fixes.cpp_guards import fresh_names
from rawguard.lint.graph.program import Program
from rawguard.lint.model import MODULE, Event, Function, Trait
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.values.names import name_of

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


def check(function: Function, program: Program) -> Iterator[Finding]:
    own = program.config(function.path).guards
    if function.is_python:
        yield from (
            _never_entered(call)
            for call in function.calls
            if call.is_statement and _is_python_guard(call, own)
        )
    elif not function.traits & Trait.MACRO and function.name != MODULE:
        yield from _in_cpp(function, own)


def _is_python_guard(call: Event, own: tuple[str, ...]) -> bool:
    # A name from the config may be a function that selects, which a bare call does use.
    is_own = call.name in own and holds("(?i)guard|context|ctx", call.name)
    is_guard = is_own or api.CALLS.get(name_of(call.callee), 0) & (Role.GUARD | Role.STREAM_GUARD)
    return (
        bool(is_guard)
        and not call.is_empty
        and not _expects_an_error(call)
        and not _is_shown_by_notebook(call)
    )


def _never_entered(call: Event) -> Finding:
    written = call.function.file.text(call.callee.span if call.callee else call.span)
    return Finding(
        at(call),
        f"this `{written}` is never entered, so it selects nothing",
        f"Put the work under `with {written}(...):`.",
    )


def _expects_an_error(call: Event) -> bool:
    for block in call.block.outward():
        expecting = block.test.parts if block.kind == "with" and block.test else ()
        if any(holds("[rR]aises|[wW]arns", item.name) for item in expecting):
            return True
        if (
            block.kind == "try"
        ):  # Alone there, or with only a verdict after it, it tests whether the device exists.
            return all(
                other.statement == call.statement
                for other in call.function.calls
                if block.span.holds(other.start)
            )
    return any(holds("THROW|DEATH", holder.name) for holder in call.holders())


def _is_shown_by_notebook(call: Event) -> bool:
    """Tell whether a call is the last statement of a cell, whose value the notebook shows."""
    source, function = call.function.file.source, call.function
    cell = source.position_of(call.start)[0]
    later = (event for event in function.events if event.statement.start >= call.statement.end)
    return (
        cell is not None
        and call.block is function.body
        and all(source.position_of(each.start)[0] != cell for each in later)
    )


def _in_cpp(function: Function, own: tuple[str, ...]) -> Iterator[Finding]:
    file = cpp_file(function)
    names = fresh_names(
        file.syntax, Span(function.outermost.span.start, function.outermost.body.end), "guard"
    )
    for guard in guards_of(function, file.syntax, own):
        # A name from the config may be a macro or a function, which a bare call does use.
        is_class = guard.kind != "own" or guard.name.endswith("Guard")
        if not is_class or any(
            other.scope[-1:] != (guard.name,) for other in file.syntax.functions.get(guard.name, ())
        ):
            continue
        if guard.is_temporary and not _expects_an_error(guard.event) and not _is_in_own_class(guard):
            yield _temporary(guard, next(names))
        elif guard.variable and not guard.event.is_empty and _is_whole_branch(guard.event):
            yield Finding(
                Label(file, guard.span),
                f"this `{guard.name}` ends with its branch, so the code after it runs on the previous device",
                "Declare an optional guard before the `if`, such as `c10::cuda::OptionalCUDAGuard`, "
                "and call its `set_device` in the branch.",
            )


def _is_in_own_class(guard: Guard) -> bool:
    """Tell whether what looks like a temporary declares a constructor, or hands over to another."""
    return guard.event.block.kind == "class" or guard.name == guard.event.function.name


def _is_whole_branch(guard: Event) -> bool:
    others = (event for event in guard.function.events if guard.block.span.holds(event.start))
    return guard.block.kind == "arm" and all(event.statement == guard.statement for event in others)


def _temporary(guard: Guard, fresh_name: str) -> Finding:
    call, file = guard.event, cpp_file(guard.event.function)
    only = call.arguments[0] if len(call.arguments) == 1 else None
    is_declaration = (
        only is not None
        and only.is_named
        and file.source.data[call.term.end - 1] == ord(")")
        and file.text(only.span) == only.last_name
    )
    what = (
        f"this declares an empty `{guard.name}` named `{only.last_name}`"
        if only and is_declaration
        else f"this `{guard.name}` ends at once"
    )
    block = call.block
    has_followers = any(call.statement.end <= event.start < block.end for event in call.function.events)
    # A declaration cannot be jumped over, nor be the whole body of an `if`.
    is_jumped_over = block.kind == "case" or file.syntax.words("goto", within=block.span)
    fix = (
        Fix((Edit.insert(call.end, f" {fresh_name}"),), safe=False)
        if has_followers and not is_jumped_over and not call.is_empty
        else None
    )
    return Finding(
        at(call),
        f"{what}, so the code after it runs on the previous device",
        f"Name the guard, as in `{guard.name} guard(...);`.",
        fix,
    )


RULE = Rule(
    "discarded-guard",
    "device",
    "error",
    "A guard that ends at once",
    PAGE,
    needs=[[Role.GUARD | Role.STREAM_GUARD]],
    check=check,
)
