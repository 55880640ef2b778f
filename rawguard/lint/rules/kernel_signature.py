"""A launch's arguments do not match the kernel's parameters, and nothing converts them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rawguard.findings.terminal import plural
from rawguard.lint.api import cpp
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp.file import cpp_file
from rawguard.lint.facts.cpp.streams import is_null, may_be_several
from rawguard.lint.facts.python.file import python_file
from rawguard.lint.facts.python.raw_kernels import RawLaunch, raw_launch
from rawguard.lint.finding import Edit, Finding, Fix, Label, at
from rawguard.lint.fixes import imports
from rawguard.lint.graph.program import Program
from rawguard.lint.model import MODULE, Event, Function, Term, Variable
from rawguard.lint.overlap.launches import kernel_named, packed_arguments
from rawguard.lint.paths import is_program_file
from rawguard.lint.roles import Role
from rawguard.lint.rule import Rule
from rawguard.lint.syntax.words import as_bytes, as_text, words_in
from rawguard.lint.values import dtypes
from rawguard.lint.values.arrays import Array, array_of
from rawguard.lint.values.dtypes import CType, TypeReader, has_fixed_parameters
from rawguard.lint.values.scalars import Scalar, scalar_of

PAGE = """
A launch whose arguments provably do not match the kernel's parameters, where the kernel is defined in
the same file: a CuPy `RawKernel`, a function of a `RawModule`, or `cudaLaunchKernel` and its kin with a
`void*` array. CuPy's kernel may also be read from a file of the project's, whose name is a literal.

| Argument | Sent as | Reported for |
|---|---|---|
| Python `int` | int64 | `float`, `double`, an integer type that it does not fit |
| Python `float` | float64 | `float`, integers, pointers |
| NumPy scalar, C++ variable | its own type | another kind of number, another float type, a wider integer |
| CuPy array | its address | a pointer to another size or kind of number; a number |
| NumPy array | host memory | any pointer |

A wrong count is reported too. A reference parameter is a pointer: `const int& n` takes an array, and no
number. Zero is right for every type, and any array suits a pointer to `void`, bytes, vectors or structs.
Nothing is said of starred arguments, or of types that are macros or template parameters:
`rawguard.runtime.Kernel` and `rawguard run` check those as the program runs.

## Why it is bad

These launches convert nothing. The driver copies as many bytes as each parameter has, so `2.5` arrives
in a `float` as 0, and a float64 array is read as twice as many meaningless floats. No error is raised.

## Example

```python
import cupy as cp

scale = cp.RawKernel('extern "C" __global__ void scale(float* x, float by) { *x *= by; }', "scale")


def double(x):
    scale((1,), (1,), (x, 2.0))
```

```cpp
__global__ void scale(float* x, float by) { *x *= by; }

void run(float* x, double by) {
  void* args[] = {&x, &by};
  cudaLaunchKernel((void*)scale, 1, 1, args, 0, nullptr);
}
```

## Use instead

```python
import cupy as cp

scale = cp.RawKernel('extern "C" __global__ void scale(float* x, float by) { *x *= by; }', "scale")


def double(x):
    scale((1,), (1,), (x, cp.float32(2.0)))
```

```cpp
__global__ void scale(float* x, float by) { *x *= by; }

void run(float* x, double by) { scale<<<1, 1>>>(x, by); }
```

## Fix

Wraps a bare number in the parameter's type, as in `cp.float32(2.0)`. It is unsafe if the tuple is
written apart from the launch, since other code may use it.
"""

_TAKE_AN_ARRAY = [name for name, row in cpp.CALLS.items() if row.roles & Role.LAUNCHES_ARRAY]
_CHECKED = "`rawguard.runtime.Kernel` checks every launch, and converts Python numbers."
# An array of bytes that is called or sized like this is storage for any type.
_WORKSPACE = r"(?i)byte|work|scratch|itemsize|sizeof|storage|\* *(4|8)\b|\b(4|8) *\*"


class _Problem(NamedTuple):
    given: str
    cure: str
    wrap_in: str | None = None  # the dtype that makes a bare number right


def check(function: Function, program: Program) -> Iterator[Finding]:
    if function.is_python and function.name == MODULE:
        for piece in python_file(function).compiled:
            holders = (each for outer in piece.mentioning(*_TAKE_AN_ARRAY) for each in outer.family)
            yield from (finding for holder in holders for finding in check(holder, program))
    for call in function.calls:
        if function.is_python and (launch := raw_launch(call)):
            yield from _in_python(call, launch if launch.kernel else _with_files(launch, program))
        elif not function.is_python and call.roles & Role.LAUNCHES_ARRAY:
            yield from _in_cpp(call)


def _wrong_count(kernel: Function, given: int) -> str:
    expected = len(kernel.parameters)
    outcome = "the kernel reads past the last" if given < expected else "the rest are dropped"
    return f"`{kernel.name}` takes {plural(expected, 'argument')} but is given {given}, so {outcome}"


# cudaLaunchKernel and its kin


def _in_cpp(call: Event) -> Iterator[Finding]:
    file, named, packed = cpp_file(call.function), kernel_named(call), packed_arguments(call)
    given = call.argument(cpp.CALLS[call.name].arguments)
    array = given and next((each.variable for each in given.written() if each.variable), None)
    if not (named and packed and array) or b"#" in file.syntax.code[packed.start : packed.end]:
        return
    target = named.sole.parts[0] if named.sole.kind == "address" else named.sole
    kernels = (
        file.kernels(target.name)
        if target.path and len(file.syntax.functions.get(target.name, ())) == 1
        else []
    )
    launches = _launches_alone_use(array, call)
    if (
        not kernels
        or not has_fixed_parameters(kernels[0])
        or not launches
        or not _is_in_every_build(array, call)
    ):
        return
    kernel, items = kernels[0], list(packed.parts)
    while len(items) > len(kernel.parameters) and is_null(items[-1]) and not items[-1].is_named:
        items.pop()
    if any(map(may_be_several, items)):
        return
    # One array may serve several kernels, each of which takes what it needs.
    if len(items) < len(kernel.parameters) or (len(items) > len(kernel.parameters) and launches == 1):
        labels = [at(kernel, "defined here"), Label(file, array.span, "the arguments")]
        yield Finding(
            at(call),
            _wrong_count(kernel, len(items)),
            "List the address of one argument for each parameter.",
            labels=labels,
        )
        return
    types, faults, labels = dtypes.reader_of((file.syntax,), ""), [], []
    for item, parameter in zip(items, kernel.parameters, strict=False):
        if sent := _wrongly_sent(item, parameter, call, types):
            faults.append(f"{sent} for `{file.text(parameter.span)}`")
            labels += [Label(file, item.span, sent), Label(file, parameter.span, "declared here")]
    if faults:
        advice = (
            "Copy each argument into a variable of the parameter's type, "
            "or launch with `<<<...>>>`, which converts."
        )
        yield Finding(
            at(call),
            f"`{kernel.name}` is given {', and '.join(faults)}; the launch converts nothing",
            advice,
            labels=labels,
        )


def _launches_alone_use(array: Variable, call: Event) -> int:
    """Return how many launches use a variable, or 0 if anything else does, which might write to it."""
    uses = (use for each in call.function.outermost.family for use in each.uses if use.term.variable is array)
    users = [
        use.event.holder or use.event if use.event.name == "data" else use.event
        for use in uses
        if use.event.kind != "declare"
    ]
    return len(users) if all(user.roles & Role.LAUNCHES_ARRAY for user in users) else 0


def _is_in_every_build(variable: Variable, call: Event) -> bool:
    branch_at = cpp_file(call.function).syntax.directives.branch_at
    return set(branch_at(variable.span.start)) <= set(branch_at(call.start))


def _wrongly_sent(item: Term, parameter: Variable, call: Event, types: TypeReader) -> str | None:
    value = item.parts[0] if item.kind == "address" and not item.is_named else item
    variable = value.variable
    if variable is None or value.path or value.kind == "array" or not _is_in_every_build(variable, call):
        return None  # The address of an array is that of its elements.
    sent, declared = types.read(variable.type), types.parameter(parameter.type)
    if value is not item:
        written = variable.type.removeprefix("const ")
        return f"`{written} {variable.name}`" if dtypes.types_differ(sent, declared) else None
    lacks_ampersand = sent == declared and sent.pointers == 1 and sent.dtype not in (None, "int8", "uint8")
    return f"`{variable.name}` in place of `&{variable.name}`" if lacks_ampersand else None


# CuPy


def _with_files(launch: RawLaunch, program: Program) -> RawLaunch:
    """Look for the kernel in the project's files that are read for its source."""
    user = launch.place.file.path
    if is_program_file(user):  # A check of the kernel's file alone could not find its way here.
        return launch
    paths = (program.file_named(name, user) for name in launch.read_from)
    files = [
        cpp_file(module) for path in filter(None, paths) for module in program.files.functions(path, MODULE)
    ]
    kernels = [kernel for file in files for kernel in file.kernels(launch.plain_name)]
    return (
        launch._replace(pieces=[*launch.pieces, *files], kernel=kernels[0]) if len(kernels) == 1 else launch
    )


def leads(functions: list[Function], program: Program) -> Iterator[Function]:
    """Yield the functions of the Python files that may read this C++ file for a kernel's source."""
    for module in functions:
        if module.name == MODULE and not module.is_python and module.file.source.has("__global__"):
            word = max(words_in(as_bytes(os.path.basename(module.path))), key=len)
            for path in program.files.with_word(as_text(word), "python"):
                for name in program.files.roots(program.files.use(path), RULE.needs):
                    yield from (
                        each for outer in program.files.functions(path, name) for each in outer.family
                    )


def _in_python(call: Event, launch: RawLaunch) -> Iterator[Finding]:
    file, kernel, arguments = call.function.file, launch.kernel, launch.arguments
    if (
        kernel is None
        or arguments is None
        or any(each.kind == "splat" for each in arguments)
        or not has_fixed_parameters(kernel)
    ):
        return
    if len(arguments) != len(kernel.parameters):
        advice = f"Pass one argument for each parameter. {_CHECKED}"
        yield Finding(
            launch.place, _wrong_count(kernel, len(arguments)), advice, labels=[at(kernel, "defined here")]
        )
        return
    options = launch.maker.argument(2, "options")
    flags = file.text(options.sole.original.span) if options else ""
    types = dtypes.reader_of(tuple(piece.syntax for piece in launch.pieces), flags)
    pairs = zip(arguments, kernel.parameters, strict=True)
    problems = (
        (given, declared, _problem(call, given, arguments, types.parameter(declared.type)))
        for given, declared in pairs
    )
    if wrong := [(given, declared, problem) for given, declared, problem in problems if problem]:
        faults = (
            f"{problem.given} for `{kernel.file.text(declared.span)}`" for _, declared, problem in wrong
        )
        cures = dict.fromkeys(problem.cure for _, _, problem in wrong)
        labels = [Label(file, given.span, problem.given) for given, _, problem in wrong]
        labels += [Label(kernel.file, declared.span, "declared here") for _, declared, _ in wrong]
        fix = _wrapped(call, [(given, problem) for given, _, problem in wrong])
        message = f"`{kernel.name}` is given {', and '.join(faults)}; CuPy converts nothing"
        yield Finding(launch.place, message, " ".join(cures if fix else (*cures, _CHECKED)), fix, labels)


def _problem(call: Event, argument: Term, siblings: Sequence[Term], declared: CType) -> _Problem | None:
    written = [call.function.file.text(each.span) for each in (argument, argument.sole.original)]
    if scalar := scalar_of(argument, siblings):
        return _scalar_problem(scalar, declared, is_bit_pattern=written[1].lower().startswith("0x"))
    array = array_of(argument)
    if array is None or array.library == "torch":
        return None
    is_storage = array.dtype in ("int8", "uint8") and holds(_WORKSPACE, " ".join(written))
    return _array_problem(array._replace(dtype=None) if is_storage else array, declared)


def _scalar_problem(scalar: Scalar, declared: CType, *, is_bit_pattern: bool) -> _Problem | None:
    sent, number, wanted = scalar.dtype, scalar.number, declared.dtype
    given = f"a Python {scalar.python_type}" if scalar.python_type else f"a scalar of {sent}"
    if declared.pointers:
        is_null = number == 0 and dtypes.size_of(sent) >= 8
        return None if is_null or dtypes.is_address(sent) else _Problem(given, "Pass a CuPy array.")
    if wanted is None or (number == 0 and dtypes.size_of(sent) >= dtypes.size_of(wanted)):
        return None
    is_integer = dtypes.kind_of(wanted) == "int"
    if (sent == "bool" and (is_integer or number is False)) or (sent, wanted) == ("float64", "complex128"):
        return None
    if dtypes.value_differs(sent, wanted):
        if scalar.python_type:
            given += f" (sent as {sent})"
        # The fix must not round a number, nor overflow.
        if is_integer:
            can_wrap = isinstance(number, float) and 0 <= number < 2**63 and number.is_integer()
            can_wrap = can_wrap and dtypes.size_of(wanted) > 1 and dtypes.fits(int(number), wanted)
        else:
            can_wrap = sent != "complex128" or wanted == "complex64"
        if wanted == "bfloat16":
            return _Problem(given, "Declare the parameter as `float`, and pass a `cupy.float32`.")
        name = "bool_" if wanted == "bool" else wanted
        return _Problem(given, f"Pass `cupy.{name}(...)`.", name if can_wrap else None)
    if is_integer and type(number) is int and dtypes.size_of(sent) > dtypes.size_of(wanted):
        is_mask = is_bit_pattern and dtypes.fits(number, f"u{wanted}")
        if not is_mask and not dtypes.fits(number, wanted):
            return _Problem("a number too large", "Declare the parameter as `long long`.")
    return None


def _array_problem(array: Array, declared: CType) -> _Problem | None:
    if array.library == "numpy":
        # One element goes by value, and could be an address.
        if not declared.pointers or array.may_be_scalar or array.on_gpu is None or array.dtype == "uint64":
            return None
        return _Problem("a NumPy array in host memory", "Copy it to the GPU with `cupy.asarray`.")
    if declared.dtype is None or declared.pointers > 1:
        return None
    if not declared.pointers:
        if dtypes.is_address(declared.dtype):
            return None
        return _Problem("the address of a CuPy array", "Pass a NumPy scalar, or declare a pointer.")
    if array.dtype is None or not dtypes.elements_differ(array.dtype, declared.dtype):
        return None
    return _Problem(f"an array of {array.dtype}", f"Make the array with `dtype='{declared.dtype}'`.")


def _is_bare_number(term: Term) -> bool:
    unsigned = term.parts[0] if term.kind == "operation" and len(term.parts) == 1 else term
    return unsigned.kind in ("number", "real") and not unsigned.is_named


def _wrapped(call: Event, wrong: list[tuple[Term, _Problem]]) -> Fix | None:
    """Return a fix that wraps each bare number in its parameter's type, if all that is wrong is such."""
    edits: list[Edit] = []
    needs: list[str] = []
    for argument, problem in wrong:
        if problem.wrap_in and not argument.is_named and _is_bare_number(argument):
            module = next(
                filter(None, (imports.name_for(call, library) for library in ("cupy", "numpy"))), None
            )
            spelling = (
                imports.Spelling(f"{module}.{problem.wrap_in}", ())
                if module
                else imports.spell(call, "numpy", problem.wrap_in)
            )
            edits.append(Edit(argument.span, f"{spelling.text}({call.function.file.text(argument.span)})"))
            needs += spelling.needs
    is_safe = all(call.term.span.holds(argument.start) for argument, _ in wrong)
    return Fix(tuple(edits), is_safe, tuple(needs)) if len(edits) == len(wrong) else None


RULE = Rule(
    "kernel-signature",
    "kernel",
    "error",
    "Launch arguments that do not match the kernel's parameters",
    PAGE,
    needs=[
        [Role.LAUNCHES_ARRAY, Role.KERNELS],
        [Role.LAUNCHES_ARRAY, Role.IN_PYTHON],
        [Role.ON_IMPORT, Role.KERNELS],
    ],
    check=check,
    leads=leads,
)
