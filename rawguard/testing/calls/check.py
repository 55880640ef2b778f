"""Hold a function to its own results, however its arguments are laid out."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rawguard.runtime.errors import InvalidTypeError, InvalidValueError, RawguardError
from rawguard.testing.calls.arguments import Call
from rawguard.testing.calls.outcomes import Tolerance, difference
from rawguard.testing.calls.trial import Trial, attempt, is_cuda_error, values_as_laid_out
from rawguard.testing.calls.ways import PLAIN, Way, ways_for

_LEAST_DELAY, _MOST_DELAY = 0.05, 2.0  # seconds by which inputs are late


class CallCheckError(RawguardError, AssertionError):
    """A function gave other results for the same values, or CUDA failed while it ran."""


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

    one array with other strides; an argument named in `outputs` overlapping an input; on a side stream;
    on a device that is not current. Results include what is written into the arguments. The function only
    ever sees copies. Tolerances default to those of `torch.testing.assert_close` for the dtype.
    """
    __tracebackhide__ = True
    _check_usage(function, args, kwargs, rtol=rtol, atol=atol)
    call = Call(function, args, kwargs or {}, (outputs,) if isinstance(outputs, str) else outputs)
    tolerance = Tolerance(rtol, atol)
    plain = _repeated(call, _plain(call), tolerance)
    delay = min(_LEAST_DELAY + 3 * plain.seconds, _MOST_DELAY)

    passed, refused, skipped = [], [], []
    for way in ways_for(call.arrays):
        if way.lacks:
            skipped.append(f"{way.name} ({way.lacks})")
        elif _passes(call, way, plain, tolerance, delay):
            passed.append(way.name)
        else:
            refused.append(way.name)
    return Ways(tuple(passed), tuple(refused), tuple(skipped))


def _passes(call: Call, way: Way, plain: Trial, tolerance: Tolerance, delay: float) -> bool:
    """False if the function refuses."""
    __tracebackhide__ = True
    expected, hidden = plain, way.shift and way.shift.input
    if hidden:  # The output starts with some of the input's values, and writing it changes the input.
        expected = attempt(call, PLAIN, values=values_as_laid_out(call, way), hidden=hidden)
    trial = expected if expected.error else attempt(call, way, delay=delay, hidden=hidden)
    if is_cuda_error(trial.error):
        message = f"{call.title} makes CUDA fail when called {way.name}.\n  {trial.error}\n{way.cure}"
        raise CallCheckError(message) from trial.error
    if trial.error:
        return False
    if words := difference(expected.outcome, trial.outcome, tolerance):
        _repeated(call, plain, tolerance)  # Do not blame the way for a function that varies anyway.
        raise CallCheckError(
            f"{call.title} gives other results when called {way.name}.\n  {words}\n{way.cure}"
        )
    return True


def _plain(call: Call) -> Trial:
    __tracebackhide__ = True
    trial = attempt(call, PLAIN)
    if trial.error:
        trial.error.add_note(f"check_call had only copied the arguments of {call.title}.")
        raise trial.error
    return trial


def _repeated(call: Call, earlier: Trial, tolerance: Tolerance) -> Trial:
    __tracebackhide__ = True
    again = attempt(call, PLAIN)
    words = repr(again.error) if again.error else difference(earlier.outcome, again.outcome, tolerance)
    if words:
        raise CallCheckError(
            f"{call.title} is not repeatable: two calls on the same values differ.\n  {words}\n"
            "Seed or reset its state inside the function, write all that it returns, or raise rtol and atol."
        ) from again.error
    return again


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
