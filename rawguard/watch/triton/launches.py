"""Checks the tensors of each Triton launch, and then lets it go ahead. An autotuner launches the same way."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from rawguard.runtime.aliasing.named import pair_error
from rawguard.runtime.aliasing.relations import Overlap, collision
from rawguard.runtime.errors import RawguardError
from rawguard.runtime.views import View, describe, library_of, outside_graph
from rawguard.watch import session
from rawguard.watch.session import faults, frames
from rawguard.watch.triton import strides
from rawguard.watch.triton.accesses import Accesses, accesses_of

_RULES = frozenset({"overlapping-output", "unchecked-strides"})
_PLAIN = frozenset({int, bool, str, type(None)})


class _Tensor(NamedTuple):
    parameter: str
    name: str
    view: View


def run(original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `JITFunction.run`."""
    if not kwargs.get("warmup"):  # which only compiles
        _checker("torch._dynamo.eval_frame" in sys.modules)(kernel, args, kwargs)
    return original(kernel, *args, **kwargs)


def interpret(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stands in for the launch of Triton's interpreter."""
    return run(lambda _, /, *a, **k: original(executor, *a, **k), executor.fn, *args, **kwargs)


@functools.cache
def _checker(may_be_compiled: bool) -> Callable[[Any, Sequence[Any], dict[str, Any]], None]:
    """After a graph break, torch.compile would try to compile the check."""
    return outside_graph(_check) if may_be_compiled else _check


def _check(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    watching, torch = session.current(), sys.modules.get("torch")
    if watching is None or torch is None or not any(map(watching.wants, _RULES)):
        return
    try:
        with torch._C.DisableTorchFunction():
            if not _is_plain(itertools.chain(args, kwargs.values())):
                _judge(kernel, args, kwargs)
    except faults.FaultError:
        raise
    except RawguardError:
        pass  # a tensor with no addresses, which is Triton's to refuse
    except Exception as error:
        faults.cannot_check(
            _RULES,
            f"cannot check Triton kernel {kernel.__name__}: {type(error).__name__}: {error}\n"
            "To launch it unchecked, add an ignore comment.",
            frames.line_of(_launcher()),
        )


def _is_plain(values: Iterable[Any]) -> bool:
    """The usual launch, found without views: its tensors are contiguous, and separate or the same."""
    spans = set()
    for value in values:
        if type(value) in _PLAIN:
            continue
        if library_of(value) == "torch":
            if type(value).__name__ not in ("Tensor", "Parameter") or not value.is_contiguous():
                return False
            spans.add((start := value.data_ptr(), start + value.nbytes))
        elif hasattr(value, "data_ptr") or (isinstance(value, tuple) and {*map(type, value)} - _PLAIN):
            return False
    return all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(sorted(spans)))


def _judge(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    arguments = _bound(kernel, args, kwargs)
    tensors, numbers = [], set()
    for parameter, argument in arguments.items():
        for name, value in _leaves(parameter, argument):
            if library_of(value) == "torch":
                tensors.append(_Tensor(parameter, name, describe(value)))
            elif hasattr(value, "__index__") and not isinstance(value, bool):
                numbers.add(operator.index(value))
    tensors = [tensor for tensor in tensors if 0 not in tensor.view.shape]

    untold = [(tensor, axes) for tensor in tensors if (axes := strides.untold_axes(tensor.view, numbers))]
    pairs = [
        (a, b)
        for a, b in itertools.combinations(tensors, 2)
        if (collision(a.view, b.view) or (None,))[0] is Overlap.PARTIAL
        and not strides.lie_alike(a.view, b.view)
    ]
    if untold or pairs:
        known = {tensor.parameter: ... for tensor in tensors} | {
            name: value for name, value in arguments.items() if type(value) in _PLAIN or hasattr(value, "fn")
        }
        accesses = accesses_of(kernel, tuple(known.items()))
        title = f"Triton kernel {kernel.__name__}"
        for a, b in pairs:
            _report_overlap(title, *((a, b) if a.parameter in accesses.written else (b, a)), accesses)
        used = [tensor.view for tensor in tensors if tensor.parameter in accesses.used]
        for tensor, axes in untold:
            if tensor.parameter in accesses.used and not strides.may_be_walked_flat(
                tensor.view, used, numbers
            ):
                _report_strides(title, tensor, axes)


def _bound(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return a launch's arguments by their parameters. Those of `*args` make one tuple."""
    arguments: dict[str, Any] = {}
    for position, (name, parameter) in enumerate(_signature(kernel).parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments[name], args = tuple(args[position:]), ()
        else:
            arguments[name] = args[position] if position < len(args) else kwargs.get(name, parameter.default)
    return arguments


@functools.lru_cache(1024)
def _signature(kernel: Any) -> inspect.Signature:
    return inspect.signature(getattr(kernel, "fn", kernel))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What an argument holds, through tuples, `tl.constexpr` and `triton.reinterpret`."""
    if isinstance(value, tuple):
        for position, item in enumerate(value):
            yield from _leaves(f"{name}[{position}]", item)
    elif type(value).__name__ == "constexpr":
        yield from _leaves(name, value.value)
    else:
        yield name, value.base if type(value).__name__ == "TensorWrapper" else value


def _report_overlap(title: str, out: _Tensor, other: _Tensor, accesses: Accesses) -> None:
    found = collision(out.view, other.view)
    if found and out.parameter in accesses.written and other.parameter in accesses.used:
        both_written = other.parameter in accesses.written and other.parameter != out.parameter
        error = pair_error((out.name, out.view), (other.name, other.view), found, both_written=both_written)
        faults.report_fault("overlapping-output", f"{title}: {error}", key=title, frame=_launcher())


def _report_strides(title: str, tensor: _Tensor, axes: list[int]) -> None:
    name, steps = tensor.name, strides.in_elements(tensor.view)
    missing = " or ".join(f"stride({axis}) = {steps[axis]}" for axis in axes)
    faults.report_fault(
        "unchecked-strides",
        f"{title}: {name} is not contiguous, and no argument gives its {missing}.\n"
        f"  {name}: {tensor.view.dtype}, shape {tensor.view.shape}, strides {steps}\n"
        f"Pass the strides of {name} to the kernel, or make it contiguous first.",
        key=(title, name),
        frame=_launcher(),
    )


def _launcher() -> FrameType | None:
    """The program's innermost frame. Triton is no part of the program, even outside site-packages."""
    frame = frames.user_frame()
    while frame and (
        frame.f_globals.get("__name__", "").startswith("triton.") or not frames.is_own_code(frame)
    ):
        frame = frame.f_back
    return frame
