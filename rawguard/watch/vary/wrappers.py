"""Put a wrapper in front of each function, method and operator of the project, as its module is imported."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import FunctionType, ModuleType
from typing import Any

from rawguard.runtime.views import is_being_compiled
from rawguard.watch.session import frames, imports, patches
from rawguard.watch.vary import project, visits
from rawguard.watch.vary.visits import Target

_PYTORCHS_OPERATORS = frozenset(
    {"aten", "prim", "prims", "profiler", "inductor", "quantized", "c10d", "_c10d_functional", "rawguard"}
)
_LOADERS = ("importlib", "_frozen_importlib", "rawguard", "torch.utils.cpp_extension")
_wrappers: dict[int, Any] = {}  # by the id of what each wraps, and by its own


def install() -> None:
    # An extension that is built at run time is loaded with no import.
    patches.wrap(ExtensionFileLoader, "exec_module", _load_extension)
    imports.when_any_imported(
        lambda spec: project.owner_at(spec.name, spec.origin) == "project", _wrap_module
    )
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and project.owner_of(vars(module)) == "project":
            _wrap_module(module)
    imports.when_imported("torch", _wrap_torch)


def _load_extension(load: Callable[..., None], loader: Any, module: ModuleType) -> None:
    load(loader, module)
    # Triton and other compilers build extensions of their own outside site-packages.
    frame = frames.calling_frame()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_LOADERS):
        frame = frame.f_back
    is_asked_for = frame is not None and project.owner_of(frame.f_globals) != "library"
    if is_asked_for and project.owner_of(getattr(module, "__dict__", {})) == "project":
        _wrap_extension(module)


def _wrap_extension(module: ModuleType) -> None:
    for name, value in list(vars(module).items()):
        if isinstance(value, ModuleType) and value.__name__.startswith(f"{module.__name__}."):
            _wrap_extension(value)
        is_compiled = callable(value) and not isinstance(value, (type, FunctionType, _Compiled))
        if is_compiled and getattr(value, "__module__", None) == module.__name__:
            setattr(module, name, _Compiled(value, f"{module.__name__}.{name}"))


def _wrap_module(module: ModuleType) -> None:
    if isinstance(module.__spec__ and module.__spec__.loader, ExtensionFileLoader):
        _wrap_extension(module)
    for name, value in list(vars(module).items()):
        # `isinstance` would wake a lazy object, by asking for its class.
        if type(value) is FunctionType and not name.startswith("__"):
            setattr(module, name, _wrapped(value))
        elif issubclass(type(value), type) and value.__module__ == module.__name__:
            _wrap_class(value)


def _wrap_class(kind: type) -> None:
    """Wrap the methods that a test would call. An autograd function is entered through `apply` instead."""
    if {"FunctionCtx", "Tensor", "ndarray", "Enum"} & {base.__name__ for base in kind.__mro__}:
        return
    for name, value in list(vars(kind).items()):
        if name == "__call__" or not name.startswith("_"):
            is_static = type(value) in (staticmethod, classmethod)
            function = value.__func__ if is_static else value
            if type(function) is FunctionType:
                wrapper = _wrapped(function, is_method=not is_static)
                with contextlib.suppress(AttributeError, TypeError):  # A metaclass may forbid it.
                    setattr(kind, name, type(value)(wrapper) if is_static else wrapper)


def _wrapped(function: FunctionType, *, is_method: bool = False) -> Any:
    if id(function) in _wrappers:
        return _wrappers[id(function)]
    is_lazy = inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function)
    if (
        is_lazy
        or inspect.isasyncgenfunction(function)
        or project.owner_of_module(function.__module__) != "project"
    ):
        return function
    module = function.__module__.rpartition(".")[2]
    title = function.__qualname__ if "." in function.__qualname__ else f"{module}.{function.__name__}"
    wrapper = _in_front_of(function, Target(function, title, is_method=is_method))
    _wrappers[id(function)] = _wrappers[id(wrapper)] = wrapper
    return wrapper


def _in_front_of(function: FunctionType, target: Target) -> Any:
    is_compiling, begin = _is_under_compiler, visits.begin  # The wrapper will not have this module's globals.

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        visit = None if is_compiling() else begin(target, args, kwargs)
        result = function(*args, **kwargs)
        if visit is not None:
            visit()
        return result

    # TorchScript looks names up in a function's globals, and torch.compile keeps its cache on the code.
    code = wrapper.__code__.replace(co_name=function.__name__)
    made = functools.wraps(function)(FunctionType(code, function.__globals__, closure=wrapper.__closure__))
    with contextlib.suppress(TypeError, ValueError):
        made.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return made


class _Compiled:
    """This stands for a compiled function. Unlike a Python function, it becomes no method in a class."""

    def __init__(self, function: Any, title: str) -> None:
        functools.update_wrapper(self, function)
        self._target = Target(function, title, is_compiled=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self._target, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target.function, name)

    def __reduce__(self) -> str:
        return self._target.title.rpartition(".")[2]


def _is_under_compiler() -> bool:
    """Tell whether torch.compile is tracing this, or would try to compile each function that it calls."""
    if "torch._dynamo" not in sys.modules:
        return False
    if is_being_compiled():
        return True
    hooks = sys.modules["torch"]._C._dynamo.eval_frame
    return hasattr(hooks, "get_eval_frame_callback") and hooks.get_eval_frame_callback() is not None


def _call(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any], make: Any = None) -> Any:
    make = make or target.function
    if _is_under_compiler():
        return make(*args, **kwargs)
    visit = visits.begin(target, args, kwargs)
    with visits.inside():
        result = make(*args, **kwargs)
    if visit is not None:
        visit()
    return result


def _wrap_torch(torch: Any) -> None:
    # `Function.apply` calls this one. It stays as it is itself, since torch.compile knows it by sight.
    base = torch.autograd.function._SingleLevelFunction

    def apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        original = super(base, kind).apply
        if _is_under_compiler() or project.owner_of_module(kind.__module__) != "project":
            return original(*args, **kwargs)
        return _call(Target(kind.apply, f"{kind.__qualname__}.apply"), args, kwargs, original)

    def call_operator(call: Callable[..., Any], operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = getattr(operator, "_qualified_op_name", None) or operator._schema.name
        if name.partition("::")[0] in _PYTORCHS_OPERATORS:
            return call(operator, *args, **kwargs)
        target = Target(operator, f"torch.ops.{name.replace('::', '.')}", is_compiled=True)
        return _call(target, args, kwargs, functools.partial(call, operator))

    def note_measuring(reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        visits.note_that_memory_is_measured()
        return reset(*args, **kwargs)

    def spare(dynamo: Any) -> None:
        """After a graph break, torch.compile would try to compile these."""
        for function in (apply, call_operator, torch._ops.OpOverload.__call__, _call, _is_under_compiler):
            dynamo.eval_frame.skip_code(function.__code__)

    base.apply = classmethod(apply)
    for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket):
        patches.wrap(kind, "__call__", call_operator)
    imports.when_imported("torch._dynamo", spare)
    if hasattr(torch._C, "_cuda_resetPeakMemoryStats"):
        patches.wrap(torch._C, "_cuda_resetPeakMemoryStats", note_measuring)
