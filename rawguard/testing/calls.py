"""Hold a function to its own results, however its arguments are laid out."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError, RawguardError
from rawguard.vary import errors
from rawguard.vary.call import Call
from rawguard.vary.compare import Tolerance
from rawguard.vary.judge import UnsteadyError
from rawguard.vary.study import PlainCallError, Study
from rawguard.vary.verdicts import Fault


class CallCheckError(RawguardError, AssertionError):
    """A function gave other results for the same values, or went outside its arrays, or crashed."""


class Ways(NamedTuple):
    """The ways that `check_call` tried, or could not, each in words."""

    passed: tuple[str, ...]
    refused: tuple[str, ...]
    skipped: tuple[str, ...]


def check_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    outputs: Iterable[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
) -> Ways:
    """Raise CallCheckError unless `function` gives the same results, or refuses, in each of these ways:

    with other values around its arrays and in fresh memory; with other strides for one array or incoming
    gradient; with an argument named in `outputs` overlapping an input; on a side stream; on a device that is
    not current; on an odd batch, and on one of more than 2**31 elements. Results include what is written into
    the arguments, and their gradients. The function only ever sees copies of the arrays.

    Without `rtol` and `atol`, the tolerance follows the size of the results and their rounding noise.
    """
    __tracebackhide__ = True
    _check_usage(function, args, kwargs, rtol=rtol, atol=atol)
    title = getattr(function, "__name__", None) or type(function).__name__
    named = [outputs] if isinstance(outputs, str) else list(outputs)
    call = Call(function, args, kwargs or {}, title=title, outputs=named)
    if not any(array.size for array in call.arrays):
        raise InvalidValueError(f"the arrays given to {title} are empty, so there is nothing to vary")
    study = Study(call, Tolerance(rtol, atol), is_strict=True)
    tried: dict[str, list[str]] = {kind: [] for kind in Ways._fields}
    try:
        for way, kind, reason, fault in study.verdicts():
            if fault and fault.is_sure:
                raise CallCheckError(_message(title, fault)) from fault.error
            if fault:
                warnings.warn(_message(title, fault), stacklevel=2)
            else:
                tried[kind].append(f"{way.name} ({reason})" if kind == "skipped" else way.name)
    except UnsteadyError as error:
        raise CallCheckError(
            f"{title} is not repeatable: two calls on the same values differ.\n  {error}\n"
            "Reset its state inside the function, write all that it returns, or raise rtol and atol."
        ) from error.__cause__
    except (PlainCallError, errors.CudaLostError) as error:
        cause = error.__cause__ or error
        if fault := study.crash("makes CUDA fail", errors.in_words(cause)):
            raise CallCheckError(_message(title, fault)) from cause
        cause.add_note(f"check_call had only copied the arguments of {title}.")
        raise cause from cause.__cause__
    return Ways(*map(tuple, tried.values()))


def _message(title: str, fault: Fault) -> str:
    return f"{fault.headline(title)}.\n  {fault.words}\n{fault.cure}"


def _check_usage(function: object, args: object, kwargs: object, **tolerances: object) -> None:
    if not callable(function):
        raise InvalidTypeError(f"check_call needs a function to call, not {type(function).__name__}")
    if not isinstance(args, (list, tuple)):
        raise InvalidTypeError(f"args must be a tuple or a list, as in (x,), not {type(args).__name__}")
    if not (kwargs is None or isinstance(kwargs, Mapping)):
        raise InvalidTypeError(f"kwargs must be a dict or None, not {type(kwargs).__name__}")
    for name, value in tolerances.items():
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise InvalidValueError(f"{name} must be a number that is not negative, not {value!r}")
