"""Every check of a launch's arguments, and the words of their errors. Nothing here needs a GPU."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rawguard.runtime.aliasing.named import check_pair
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError, SignatureError
from rawguard.runtime.launch.cuda_types import INTEGER_KINDS, CudaType, Kind
from rawguard.runtime.launch.nvrtc import import_cupy
from rawguard.runtime.launch.scalars import RefusedError, describe_value, holds_lanes, pack_value
from rawguard.runtime.launch.signature import Parameter, Signature
from rawguard.runtime.unseen_work import is_recorded, would_lose_gradient
from rawguard.runtime.views import View, dense_strides, describe, is_array, library_of

_ARRAY_STRUCT = re.compile(r"CArray<(?P<element>.+?), ?(?P<ndim>\d+), ?(?P<contiguous>true|false)\b")


@dataclass(frozen=True)
class Checked:
    values: list[object]  # each parameter's bytes, or an object of CuPy's that CuPy must pack
    views: list[View]  # of the arrays among the arguments
    written_tensors: list[object]


def check_arguments(
    signature: Signature,
    arguments: Sequence[object],
    device: int,
    unchecked: frozenset[str],
    device_of_address: Callable[[int], int | None],
) -> Checked:
    """`device_of_address` says which device can use a bare address, or None if none can."""
    if not isinstance(arguments, (tuple, list)):
        raise InvalidTypeError(
            f"the arguments of {signature} must be a tuple, not {describe_value(arguments)}. "
            "One argument needs a comma: (x,)."
        )
    if problem := count_problem(signature, len(arguments)):
        raise SignatureError(problem)
    values: list[object] = []
    arrays: list[tuple[Parameter, View]] = []
    for parameter, argument in zip(signature.parameters, arguments, strict=True):
        try:
            value, view = _check_one(
                parameter, argument, device, parameter.name in unchecked, device_of_address
            )
        except RefusedError as refusal:
            raise SignatureError(parameter_problem(signature, parameter, str(refusal))) from None
        values.append(value)
        if view is not None:
            arrays.append((parameter, view))
    _check_overlap(signature, [pair for pair in arrays if pair[0].name not in unchecked])
    written = [
        argument
        for parameter, argument in zip(signature.parameters, arguments, strict=True)
        if parameter.writable and library_of(argument) == "torch"
    ]
    return Checked(values, [view for _, view in arrays], written)


def count_problem(signature: Signature, count: int) -> str | None:
    wanted = len(signature.parameters)
    if count == wanted:
        return None
    missing = ", ".join(repr(parameter.name) for parameter in signature.parameters[count:])
    return (
        f"kernel {signature.name!r} takes {wanted} argument{'' if wanted == 1 else 's'}, but got {count}"
        f"{missing and f': nothing is left for {missing}'}.\n  {signature}"
    )


def parameter_problem(signature: Signature, parameter: Parameter, problem: str) -> str:
    return (
        f"parameter {parameter.name!r} of kernel {signature.name!r} is {parameter.type.spelling}, "
        f"but {problem}\n  {signature}"
    )


def holds_elements(target: CudaType, view: View) -> bool:
    """Whether a pointer to `target` may point into the array. Integers match with or without their sign."""
    if target.kind is Kind.VOID or (target.kind in (Kind.SIGNED, Kind.UNSIGNED) and target.size == 1):
        return True
    if view.dtype.startswith("void"):
        return target.kind in (Kind.STRUCT, Kind.VECTOR) and target.size in (0, view.itemsize)
    if target.kind is Kind.VECTOR:
        return holds_lanes(target, view.dtype)
    if target.kind in INTEGER_KINDS or target.kind is Kind.POINTER:
        return view.itemsize == target.size and view.dtype.startswith(("int", "uint", "bool"))
    return target.kind is Kind.STRUCT or view.dtype == target.dtype


def element_problem(target: CudaType, view: View) -> str:
    if view.dtype.startswith("void"):
        return f"got records of {view.itemsize} bytes, and a {target.spelling} has {target.size}."
    return f"got an array of {view.dtype}. Convert it to {target.dtype}."


def _check_one(
    parameter: Parameter,
    argument: Any,
    device: int,
    unchecked: bool,
    device_of_address: Callable[[int], int | None],
) -> tuple[object, View | None]:
    cuda, declared = import_cupy().cuda, parameter.type
    if declared.target is None:
        if isinstance(argument, (cuda.texture.TextureObject, cuda.texture.SurfaceObject)):
            if declared.dtype != "uint64":
                raise RefusedError(f"got {describe_value(argument)}.")
            argument = argument.ptr
        elif declared.kind is Kind.STRUCT and _is_cupy_struct(declared, argument):
            view = describe(argument) if library_of(argument) == "cupy" else None
            if view is not None:
                _check_device(view.device, device)
            return argument, view
        return pack_value(declared, argument), None
    if isinstance(argument, cuda.MemoryPointer):
        argument = argument.ptr
    if argument is None:
        return bytes(8), None
    if isinstance(argument, numbers.Integral) and not isinstance(argument, bool):
        address = int(argument)
        if not 0 <= address < 1 << 64 or (address and not unchecked and device_of_address(address) is None):
            raise RefusedError(f"got {describe_value(argument)}, which is not an address in CUDA memory.")
        if address and not unchecked:
            _check_device(device_of_address(address), device)
        return address.to_bytes(8, "little"), None
    if isinstance(argument, numbers.Number) or not is_array(argument):
        raise RefusedError(f"got {describe_value(argument)}. Pass an array on the GPU, or None.")
    view = describe(argument, f"the argument for {parameter.name!r}")
    _check_array(parameter, declared.target, view, device, unchecked)
    if view.library == "torch":
        _check_tensor(parameter, argument)
    return view.pointer.to_bytes(8, "little"), view


def _check_tensor(parameter: Parameter, tensor: Any) -> None:
    if tensor.is_conj() or tensor.is_neg():
        raise RefusedError(
            "got a tensor whose conjugation or negation is still pending. "
            "Call .resolve_conj() or .resolve_neg() on it."
        )
    if is_recorded():
        raise RefusedError(
            "got a tensor while PyTorch is tracing, and the graph would lack this launch. "
            "Launch inside a torch.library.custom_op."
        )
    if parameter.writable and would_lose_gradient(tensor):
        raise RefusedError(
            "got a tensor that autograd computed, whose gradient would be wrong after a write. "
            "Declare the pointer const, or launch inside a torch.autograd.Function."
        )


def _check_array(parameter: Parameter, target: CudaType, view: View, device: int, unchecked: bool) -> None:
    _check_device(view.device, device)
    if not holds_elements(target, view):
        raise RefusedError(element_problem(target, view))
    if view.masked:
        raise RefusedError("got a masked array, and a kernel receives no mask. Fill or drop those values.")
    if view.readonly and parameter.writable:
        raise RefusedError("got a read-only array. Pass a copy, or declare the pointer const.")
    if 0 in view.shape:
        return
    if view.pointer % target.alignment:
        raise RefusedError(f"got an array whose address is not a multiple of {target.alignment} bytes.")
    if not unchecked and not _is_contiguous(view):
        raise RefusedError(
            f"got a view that is not C-contiguous (shape {view.shape}, byte strides {view.strides}), and a "
            "kernel receives only its address. Pass a contiguous copy or, if the kernel handles the strides, "
            f"make it with unchecked=({parameter.name!r},)."
        )


def _check_device(found: int | None, current: int) -> None:
    if found is None:
        raise RefusedError("got an array in host memory. Copy it to the GPU with cupy.asarray() or .cuda().")
    if found != current:
        raise RefusedError(
            f"got memory on device {found}, and the launch is on device {current}. "
            f"Launch under DeviceGuard({found}), or copy the array."
        )


def _is_contiguous(view: View) -> bool:
    steps = zip(view.shape, view.strides, dense_strides(view.shape, view.itemsize), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in steps)


def _is_cupy_struct(declared: CudaType, argument: Any) -> bool:
    """Whether CuPy itself turns the argument into this struct, as it does an array into a CArray."""
    cupy = import_cupy()
    if library_of(argument) == "cupy" and (wanted := _ARRAY_STRUCT.match(declared.spelling)):
        element = re.sub(r" const$", "", wanted["element"]).removeprefix("thrust::")
        if not _same_element(element, argument.dtype) or argument.ndim != int(wanted["ndim"]):
            raise RefusedError(f"got {describe_value(argument)}.")
        if wanted["contiguous"] == "true" and not argument.flags.c_contiguous:
            raise RefusedError("got a view that is not C-contiguous.")
        return True
    return isinstance(argument, cupy.cuda.function.CPointer)  # opaque, such as the result of ndarray.mdspan


def _same_element(spelling: str, dtype: Any) -> bool:
    name = import_cupy()._core._scalar.get_typename(dtype).removeprefix("thrust::")
    return bool(name.replace("long long", "long") == spelling.replace("long long", "long"))


def _check_overlap(signature: Signature, arrays: list[tuple[Parameter, View]]) -> None:
    for out, out_view in arrays:
        for other, other_view in arrays:
            if out.writable and other is not out:
                restricted = [each.name for each in (out, other) if each.restrict]
                reason = (
                    f"declares {restricted[0]} __restrict__" if restricted else f"can write to {out.name}"
                )
                hint = (
                    f"Kernel {signature.name!r} {reason}; "
                    f"if this is intended, make it with unchecked=({out.name!r},)."
                )
                elementwise = out.restrict is False and other.restrict is False
                check_pair((out.name, out_view), (other.name, other_view), elementwise=elementwise, hint=hint)


def unchecked_names(signature: Signature, names: object) -> frozenset[str]:
    if not isinstance(names, Iterable):
        raise InvalidTypeError(f"unchecked must be a tuple of parameter names, not {describe_value(names)}")
    listed = [names] if isinstance(names, str) else list(names)
    pointers = [parameter.name for parameter in signature.parameters if parameter.type.target]
    for name in listed:
        if name not in pointers:
            raise InvalidValueError(
                f"unchecked names {name!r}, which is not a pointer parameter of {signature}"
            )
    return frozenset(listed)
