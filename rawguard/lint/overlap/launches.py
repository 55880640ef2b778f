"""Pairs a launch's arguments with its kernel's parameters, where the file defines the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rawguard.lint.api import cpp
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.python.events import decorator_callee, kernel_in
from rawguard.lint.facts.python.file import decorator_names, python_file
from rawguard.lint.facts.python.raw_kernels import raw_launch
from rawguard.lint.finding import Label, at
from rawguard.lint.model import Event, File, Function, Term, per_function
from rawguard.lint.overlap.accesses import read_kernel
from rawguard.lint.overlap.kernels import Kernel
from rawguard.lint.roles import Role
from rawguard.lint.values.names import names_of

_TRITON = r"(?:.*\.)?(?:triton\w*|gluon)(?:\.\w+)*\.jit"
_SUBSCRIPTING = r"(?:.*\.)?(?:cuda\.jit|jit\.rawkernel)"
_LAUNCHING_MODULES = ("triton", "numba", "cupyx")


class Argument(NamedTuple):
    parameter: str  # empty if it is unknown
    term: Term
    file: File

    @property
    def text(self) -> str:
        return self.file.text(self.term.span)


class KernelCall(NamedTuple):
    place: Label
    name: str
    definition: Function | None
    arguments: list[Argument]
    is_triton: bool = False

    @property
    def kernel(self) -> Kernel | None:
        """What the kernel does. Reading it is slow, so look at the arguments first."""
        return _kernel(self.definition, self.is_triton) if self.definition else None


@per_function
def _kernel(definition: Function, is_triton: bool) -> Kernel:
    return read_kernel(definition.file.kernel_body(definition), is_triton)


def launched(call: Event, callees: Sequence[Function] = ()) -> KernelCall | None:
    """Return None unless the call is sure to be a launch. `callees` may give a kernel from another file."""
    return _in_python(call, callees) if call.function.is_python else _in_cpp(call)


def called(call: Event, name: str, definition: Function | None, arguments: Sequence[Term]) -> KernelCall:
    file, names = call.function.file, [each.name for each in definition.parameters] if definition else []
    bound = []
    for argument in arguments:
        if argument.kind == "splat":
            names = []
        else:
            bound.append(Argument(names.pop(0) if names else "", argument, file))
    return KernelCall(at(call), name, definition, bound)


def kernel_named(call: Event) -> Term | None:
    """Return what `cudaLaunchKernel` or one of its kin is given as the kernel."""
    row = cpp.CALLS.get(call.name)
    kernel = call.argument(row.kernel) if row else None
    if kernel and kernel.event and kernel.name == "HIP_KERNEL_NAME" and kernel.parts:
        kernel = kernel.parts[0]
    return kernel.parts[0] if kernel and kernel.kind == "address" else kernel


def packed_arguments(call: Event) -> Term | None:
    """Return the braces of the `void* arguments[] = {&a, &b}` that a launch is given."""
    array = call.argument(cpp.CALLS[call.name].arguments)
    if array and not array.is_named and (array.name == "data" or array.kind == "operation") and array.parts:
        array = array.parts[0]  # `arguments.data()` or `&arguments[0]`
    values = [each for each in array.possible() if each.kind != "filled"] if array else []
    if len(values) != 1 or not array:
        return None
    (value,) = values
    is_constructed = value.name == "array" or (value.event and value.event.roles & Role.CONSTRUCTS)
    return value if value.kind == "list" or is_constructed else None


def _in_cpp(call: Event) -> KernelCall | None:
    name, arguments = call.name, call.arguments
    if call.configuration is None:
        if (kernel := kernel_named(call)) is None:
            return None
        name, row = kernel.last_name, cpp.CALLS[call.name]
        if row.roles & Role.LAUNCHES_ARRAY:
            packed = packed_arguments(call)
            arguments = [
                each.parts[0] if each.kind == "address" else each for each in (packed.parts if packed else ())
            ]
        else:
            arguments = arguments[row.arguments :]
    kernels = [each for each in call.function.file.kernels(name) if fits(each, len(arguments))]
    return called(
        call, name or call.function.file.text(call.span), kernels[0] if len(kernels) == 1 else None, arguments
    )


def fits(function: Function, count: int) -> bool:
    return sum(each.default is None for each in function.parameters) <= count <= len(function.parameters)


def _in_python(call: Event, callees: Sequence[Function]) -> KernelCall | None:
    callee = call.callee
    assert callee
    if callee.kind == "index" and not callee.is_named:
        kernel = kernel_in(callee)
        found = _of_python_kernel(call, kernel, call.arguments, callees)
        if found is None and _is_foreign_kernel(call, kernel, callee.parts[1:]):
            found = called(call, call.name, None, call.arguments)
        keywords = [
            Argument(name, value, call.function.file) for name, value in call.keywords if name != "**"
        ]
        return found and found._replace(arguments=found.arguments + keywords)
    if len(call.arguments) + len(call.keywords) < 3 or not call.function.file.source.has("cupy"):
        return None
    if raw := raw_launch(call):
        return called(call, raw.name or call.name, raw.kernel, raw.arguments or ())._replace(place=raw.place)
    # CuPy's kernels take `(grid, block, arguments)`, whatever made them.
    packed = call.argument(2, "args")
    if packed is None or (packed.sole.kind, packed.sole.name) != ("list", "tuple"):
        return None
    shapes = [call.argument(0, "grid"), call.argument(1, "block")]
    is_shaped = all(
        shape and (shape.sole.kind == "list" or _is_named(shape, "(?i)grid|block|thread")) for shape in shapes
    )
    is_kernel = _is_named(callee, "(?i)kern") or callee.name in ("get_function", "RawKernel")
    found = _of_python_kernel(call, callee, packed.sole.parts)
    return found or (called(call, call.name, None, packed.sole.parts) if is_shaped and is_kernel else None)


def _is_named(term: Term, pattern: str) -> bool:
    return any(holds(pattern, each.last_name or each.name) for each in term.written() if each.kind != "text")


def _of_python_kernel(
    call: Event, kernel: Term, arguments: Sequence[Term], callees: Sequence[Function] = ()
) -> KernelCall | None:
    definitions = python_file(call.function).own_functions(kernel, call.function) or callees
    if len(definitions) != 1 or not definitions[0].decorators:
        return None
    definition = definitions[0]
    names = [
        *decorator_names(definition),
        *(name for each in definition.decorators for name in names_of(decorator_callee(each))),
    ]
    is_triton = any(spells(_TRITON, name) for name in names)
    if not is_triton and not any(spells(_SUBSCRIPTING, name) for name in names):
        return None
    return called(call, call.name, python_file(definition).kernel_body(definition), arguments)._replace(
        is_triton=is_triton
    )


def _is_foreign_kernel(call: Event, kernel: Term, grid: Sequence[Term]) -> bool:
    """Tell a kernel from another file from a table of functions."""
    if not grid or kernel.sole.kind == "list" or kernel.sole.name.startswith("dictionary"):
        return False
    first, is_tuple = grid[0].sole, call.callee is not None and call.callee.number == 1
    is_grid = _is_named(grid[0], "(?i)grid|blocks") or first.kind == "closure"
    if holds(r"kernel(?!s|_?(?:map|table|cache|dict))", call.name):
        return is_grid or is_tuple or len(grid) > 1
    return (is_grid or is_tuple) and any(map(call.function.file.source.has, _LAUNCHING_MODULES))
