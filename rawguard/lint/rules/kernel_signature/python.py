from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tree_sitter import Node

from rawguard.lint.facts.python.array_options import Array
from rawguard.lint.facts.python.arrays import array_of
from rawguard.lint.facts.python.raw_kernels import RawKernel, RawLaunch, raw_launches
from rawguard.lint.finding import Edit, Finding, Fix, Label
from rawguard.lint.fixes import imports
from rawguard.lint.rules.embedded import check_embedded
from rawguard.lint.rules.kernel_signature import cpp, mismatches
from rawguard.lint.rules.kernel_signature.c_types import CType, TypeReader, has_fixed_parameters
from rawguard.lint.rules.kernel_signature.python_values import Scalar, scalar_of
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, literal, text
from rawguard.lint.syntax.trees import encloses, span_of
from rawguard.lint.workspace.project import Context

_RULE = "kernel-signature"
_CHECKED = "`rawguard.runtime.Kernel` checks every launch, and converts Python numbers."
# An array of bytes that is called or sized like this is storage for any type.
_WORKSPACE = re.compile(r"byte|work|scratch|itemsize|sizeof|storage|\* *(4|8)\b|\b(4|8) *\*", re.IGNORECASE)


class _Problem(NamedTuple):
    given: str
    cure: str
    wrap_in: str | None = None  # the dtype that makes a bare number right


def check(file: PythonFile, context: Context) -> Iterator[Finding]:
    reader = cache(TypeReader)
    for launch in raw_launches(file):
        kernel = launch.kernel
        if kernel and not launch.has_splat and has_fixed_parameters(kernel.cpp, kernel.function):
            options = arguments_of(kernel.maker).get(2, "options")
            sources = tuple(piece.file for piece in kernel.pieces)
            yield from _check_launch(
                file, launch, kernel, reader(sources, text(options and file.value_of(options)))
            )
    if not context.screens or file.text.mentions(b"Launch"):
        yield from check_embedded(file, context, cpp.check)


def _check_launch(
    file: PythonFile, launch: RawLaunch, kernel: RawKernel, types: TypeReader
) -> Iterator[Finding]:
    arguments, function = launch.arguments, kernel.function
    if arguments is None:
        return
    if len(arguments) != len(function.parameters):
        message = mismatches.count_message(function.name, len(arguments), len(function.parameters))
        label = Label(kernel.embedded.outside(function.name_span), "defined here")
        advice = f"Pass one argument for each parameter. {_CHECKED}"
        yield Finding(_RULE, launch.span, message, advice, labels=(label,))
        return
    wrong = [
        (argument, parameter, problem)
        for argument, parameter in zip(arguments, function.parameters, strict=True)
        if (problem := _problem(file, argument, arguments, types.parameter(parameter.type)))
    ]
    if wrong:
        faults = (
            f"{problem.given} for `{kernel.cpp.text(parameter.span)}`" for _, parameter, problem in wrong
        )
        cures = dict.fromkeys(problem.cure for _, _, problem in wrong)
        labels = [Label(span_of(argument), problem.given) for argument, _, problem in wrong]
        labels += [
            Label(kernel.embedded.outside(parameter.span), "declared here") for _, parameter, _ in wrong
        ]
        fix = _fix(file, launch, [(argument, problem) for argument, _, problem in wrong])
        yield Finding(
            _RULE,
            launch.span,
            f"`{function.name}` is given {', and '.join(faults)}; CuPy converts nothing",
            " ".join(cures if fix else (*cures, _CHECKED)),
            fix,
            tuple(labels),
        )


def _problem(file: PythonFile, argument: Node, siblings: list[Node], declared: CType) -> _Problem | None:
    if scalar := scalar_of(file, argument, siblings):
        is_bit_pattern = text(file.value_of(argument)).lower().startswith("0x")
        return _scalar_problem(scalar, declared, is_bit_pattern=is_bit_pattern)
    array = array_of(file, argument)
    if array is None or array.library == "torch":
        return None
    if array.dtype in ("int8", "uint8") and _WORKSPACE.search(
        file.code_of(argument) + file.code_of(file.value_of(argument))
    ):
        array = array._replace(dtype=None)
    return _array_problem(array, declared)


def _scalar_problem(scalar: Scalar, declared: CType, *, is_bit_pattern: bool) -> _Problem | None:
    sent, number, wanted = scalar.dtype, scalar.number, declared.dtype
    given = f"a Python {scalar.python_type}" if scalar.python_type else f"a scalar of {sent}"
    if declared.pointers:
        is_null = number == 0 and mismatches.size_of(sent) >= 8
        return None if is_null or mismatches.is_address(sent) else _Problem(given, "Pass a CuPy array.")
    if wanted is None or (number == 0 and mismatches.size_of(sent) >= mismatches.size_of(wanted)):
        return None
    is_integer = mismatches.kind_of(wanted) == "int"
    if (sent == "bool" and (is_integer or number is False)) or (sent, wanted) == ("float64", "complex128"):
        return None
    if mismatches.value_differs(sent, wanted):
        if scalar.python_type:
            given += f" (sent as {sent})"
        # The fix must not round a number, nor overflow.
        if is_integer:
            can_wrap = isinstance(number, float) and 0 <= number < 2**63 and number.is_integer()
            can_wrap = can_wrap and mismatches.size_of(wanted) > 1 and mismatches.fits(int(number), wanted)
        else:
            can_wrap = sent != "complex128" or wanted == "complex64"
        if wanted == "bfloat16":
            return _Problem(given, "Declare the parameter as `float`, and pass a `cupy.float32`.")
        name = "bool_" if wanted == "bool" else wanted
        return _Problem(given, f"Pass `cupy.{name}(...)`.", name if can_wrap else None)
    if is_integer and type(number) is int and mismatches.size_of(sent) > mismatches.size_of(wanted):
        is_mask = is_bit_pattern and mismatches.fits(number, f"u{wanted}")
        if not is_mask and not mismatches.fits(number, wanted):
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
        if mismatches.is_address(declared.dtype):
            return None
        return _Problem("the address of a CuPy array", "Pass a NumPy scalar, or declare a pointer.")
    if array.dtype is None or not mismatches.elements_differ(array.dtype, declared.dtype):
        return None
    return _Problem(f"an array of {array.dtype}", f"Make the array with `dtype='{declared.dtype}'`.")


def _fix(file: PythonFile, launch: RawLaunch, wrong: list[tuple[Node, _Problem]]) -> Fix | None:
    edits: list[Edit] = []
    needs: list[str] = []
    for argument, problem in wrong:
        if problem.wrap_in and isinstance(literal(argument), int | float | complex):
            spelling = _spell(file, problem.wrap_in, argument)
            edits.append(Edit(span_of(argument), f"{spelling.text}({text(argument)})"))
            needs += spelling.needs
    is_safe = all(encloses(launch.call, argument) for argument, _ in wrong)
    return Fix(tuple(edits), is_safe, tuple(needs)) if edits else None


def _spell(file: PythonFile, dtype: str, at: Node) -> imports.Spelling:
    """Through the file's own name for CuPy or NumPy, where it has one."""
    scopes = list(file.scopes.around(at))
    for name in ("cp", "cupy", "np", "numpy"):
        bindings = next((scope.bindings[name] for scope in scopes if name in scope.bindings), [])
        modules = {binding.imported for binding in bindings if binding.start < at.start_byte}
        if modules and len(bindings) == 1 and modules <= {"cupy", "numpy"}:
            return imports.Spelling(f"{name}.{dtype}", ())
    return imports.spell(file, "numpy", dtype, at.start_byte)
