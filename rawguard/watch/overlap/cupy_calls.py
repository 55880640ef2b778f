"""Sees a program's CuPy calls, by wrapping what it reaches through `cupy` and `cupyx.scipy.ndimage`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import cupy

from rawguard.callees import CALLEES, Callee, Takes, Unless, lookup
from rawguard.watch import session
from rawguard.watch.overlap.assignments import TITLE, judge_assignment
from rawguard.watch.overlap.verdict import Argument, Fault, excuse, judge_call, report
from rawguard.watch.session import frames, imports

_OPERATORS = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
# These are compiled, and have no signature to read. Each method stands with its parameters.
_METHODS = {
    "take": "a indices axis out",
    "compress": "a condition axis out",
    "put": "a ind v",
    "dot": "a b out",
    "clip": "a min max out",
    "round": "a decimals out",
    **dict.fromkeys(("sum", "prod", "mean", "var", "std", "cumsum", "cumprod"), "a axis dtype out"),
    **dict.fromkeys(("max", "min", "all", "any", "argmax", "argmin"), "a axis out"),
}
_IN_PLACE = Callee(Takes.ANY, outputs=("self",))


def install() -> None:
    array = cupy.ndarray
    array.__setitem__ = _assignment(array.__setitem__)
    for name in (f"__i{operator}__" for operator in _OPERATORS):
        setattr(
            array, name, _wrap(getattr(array, name), f"cupy.ndarray.{name}", _IN_PLACE, ["self", "other"])
        )
    for name, parameters in _METHODS.items():
        method = _wrap(getattr(array, name), f"cupy.ndarray.{name}", lookup("cupy", name), parameters.split())
        setattr(array, name, method)
    _wrap_module(cupy, "")
    cupy.ElementwiseKernel = _kernel_class(cupy.ElementwiseKernel)
    cupy.ReductionKernel = _kernel_class(cupy.ReductionKernel)
    gufunc = type(cupy.matmul)
    gufunc.__call__ = _wrap(gufunc.__call__, "cupy.matmul", lookup("cupy", "matmul"), ["", "x1", "x2", "out"])
    imports.when_imported("cupyx.scipy.ndimage", lambda module: _wrap_module(module, "ndimage."))


def _report(title: str, judge: Callable[..., Fault | None], *arguments: Any) -> None:
    """CuPy's own code overlaps on purpose in places, so only its callers are judged."""
    try:
        if session.current() and (fault := judge(*arguments)):
            caller = frames.calling_frame()
            if not caller or caller.f_globals.get("__name__", "").partition(".")[0] not in ("cupy", "cupyx"):
                report(title, fault)
    except Exception as error:
        excuse(title, error)


def _assignment(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def __setitem__(self: Any, index: Any, value: Any) -> None:
        original(self, index, value)
        _report(TITLE, judge_assignment, "cupy", self, index, value)

    return __setitem__


# Functions and methods


def _wrap_module(module: Any, prefix: str) -> None:
    """Wraps the ufuncs, and each function that has an output or a row in the table."""
    wrapped: dict[int, Any] = {}  # aliases, such as `abs` and `absolute`, stay one object
    for name, function in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if id(function) not in wrapped and isinstance(function, cupy.ufunc):
            wrapped[id(function)] = _Ufunc(function, name)
        elif id(function) not in wrapped and inspect.isfunction(function):
            parameters = list(inspect.signature(function).parameters)
            callee = lookup("cupy", prefix + name)
            if prefix + name not in CALLEES["cupy"] and "output" in parameters:
                callee = callee._replace(outputs=("output",))
            if set(callee.outputs) <= set(parameters):
                wrapper = _wrap(function, f"{module.__name__}.{name}", callee, parameters)
                wrapper.__module__, wrapper.__qualname__ = module.__name__, name  # where pickle will look
                wrapped[id(function)] = wrapper
        if id(function) in wrapped:
            setattr(module, name, wrapped[id(function)])


def _wrap(
    function: Callable[..., Any], title: str, callee: Callee, parameters: list[str]
) -> Callable[..., Any]:
    output = callee.outputs[0]
    position = parameters.index(output)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if len(args) > position or kwargs.get(output) is not None:
            _report(title, _judge_function, callee, dict(zip(parameters, args, strict=False), **kwargs))
        return result

    return wrapper


def _judge_function(callee: Callee, arguments: dict[str, Any]) -> Fault | None:
    if _copies_input(callee, arguments):
        callee = callee._replace(
            exceptions={callee.parameters[0 if callee.unless is Unless.PREFILTERED else 1]: Takes.ANY}
        )
    outputs = [(name, arguments.pop(name)) for name in callee.outputs]
    return judge_call(callee, outputs, list(arguments.items()))


def _copies_input(callee: Callee, arguments: dict[str, Any]) -> bool:
    if callee.unless is Unless.PREFILTERED:
        image = arguments["input"]
        prefiltered = arguments.get("order", 3) >= 2 and arguments.get("prefilter", True)
        return bool(prefiltered or image.dtype.kind in "iu" or not image.flags.c_contiguous)
    return callee.unless is Unless.NOT_CONTIGUOUS and arguments.get("where") is not None  # then it is a ufunc


# Ufuncs and kernels are compiled types that cannot be patched, so subclasses stand in for them.


class _Ufunc(cupy.ufunc):  # type: ignore[misc]
    def __init__(self, original: Any, name: str) -> None:
        super().__init__(
            original.name,
            original.nin,
            original.nout,
            original._ops,
            original._preamble,
            original._loop_prep,
            original._doc,
            original._default_casting,
            out_ops=original._out_ops,
            scatter_op=original._scatter_op,
        )
        self._original, self._public_name = original, name
        self.__doc__, self.__module__ = original.__doc__, "cupy"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._original(*args, **kwargs)
        out = args[self.nin :] or kwargs.get("out")
        if out is not None:
            out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
            _report(
                f"cupy.{self._public_name}", judge_call, lookup("cupy", self._public_name), [("out", out)], []
            )
        return result

    def __reduce_ex__(self, protocol: Any) -> str:
        return self._public_name


def _kernel_class(base: Any) -> Any:
    callee = lookup("cupy", base.__name__)

    class Watched(base):  # type: ignore[misc]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            result = super().__call__(*args, **kwargs)
            # CuPy's compiled code leaves no frame to be known by, but it names its kernels so.
            is_cupys_own = self.name.startswith("cupy_")
            if not is_cupys_own and (len(args) > self.nin or kwargs.get("out") is not None):
                values = args if len(args) > self.nin else (*args, kwargs["out"])
                _report(f"{base.__name__} {self.name!r}", _judge_kernel, callee, self, values)
            return result

    Watched.__name__ = Watched.__qualname__ = base.__name__
    Watched.__module__, Watched.__doc__ = "cupy", base.__doc__
    return Watched


def _judge_kernel(callee: Callee, kernel: Any, values: Sequence[Any]) -> Fault | None:
    parameters = (*kernel.in_params, *kernel.out_params)
    arguments: list[Argument] = [(p.name, value) for p, value in zip(parameters, values, strict=False)]
    raw = {p.name: Takes.NOTHING for p in kernel.in_params if p.raw}
    callee = callee._replace(exceptions=raw) if raw else callee
    return judge_call(callee, arguments[kernel.nin :], arguments[: kernel.nin])
