"""`checked_outputs`: the overlap checks on a function's named parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from rawguard.runtime.aliasing.checks import all_plainly_apart, named_views
from rawguard.runtime.aliasing.named import check_views
from rawguard.runtime.errors import InvalidTypeError, InvalidValueError, OverlapError
from rawguard.runtime.views import is_being_compiled, outside_graph

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[tuple[Any, ...], dict[str, Any]], None]

_PLAIN_VALUES = frozenset({type(None), bool, int, float, str})


def checked_outputs(
    *outputs: str, elementwise: bool = False, unchecked: Iterable[str] = ()
) -> Callable[[Function], Function]:
    """Before each call, checks the parameters named in `outputs` against every other array argument.

    Parameters named in `unchecked` are left out. With `elementwise`, an input may be the very same view
    as an output.
    """
    if not outputs or not all(isinstance(name, str) for name in outputs):
        raise InvalidTypeError(
            'checked_outputs needs the names of the outputs, as in @checked_outputs("out")'
        )
    skipped = (unchecked,) if isinstance(unchecked, str) else tuple(unchecked)

    def decorate(function: Function) -> Function:
        import inspect

        check = _checker(function, outputs, skipped, elementwise)

        def checked(*args: Any, **kwargs: Any) -> Any:
            (outside_graph(check) if is_being_compiled() else check)(args, kwargs)
            return function(*args, **kwargs)

        async def checked_coroutine(*args: Any, **kwargs: Any) -> Any:
            return await checked(*args, **kwargs)

        wrapper = checked_coroutine if inspect.iscoroutinefunction(function) else checked
        return cast(Function, functools.wraps(function)(wrapper))

    return decorate


def _checker(
    function: Callable[..., Any], outputs: tuple[str, ...], skipped: tuple[str, ...], elementwise: bool
) -> Check:
    import inspect

    if isinstance(function, (staticmethod, classmethod)):
        raise InvalidTypeError(f"put @checked_outputs below @{type(function).__name__}, not above it")
    title = getattr(function, "__qualname__", repr(function))
    parameters = inspect.signature(function).parameters
    for name in (*outputs, *skipped):
        if name not in parameters:
            raise InvalidValueError(
                f"{title} has no parameter {name!r}; it has {', '.join(parameters) or 'none'}"
            )

    every = parameters.values()
    positional = [p.name for p in every if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    rest = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), None)
    rest_keywords = next((p.name for p in every if p.kind is p.VAR_KEYWORD), None)
    defaults = {p.name: p.default for p in every if p.default is not p.empty}
    written = [name for name in dict.fromkeys(outputs) if name not in skipped]
    read = [name for name in parameters if name not in outputs and name not in skipped]
    hint = "If that is intended, name the parameter in unchecked=(...)"
    hint += "." if elementwise else ", or pass elementwise=True if only the index written is read."

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # `Signature.bind` would cost more than the check. A wrong call is left for the function to refuse.
        values = defaults | kwargs
        values.update(zip(positional, args))  # noqa: B905
        if rest:
            values[rest] = args[len(positional) :]
        if rest_keywords:
            values[rest_keywords] = {key: value for key, value in kwargs.items() if key not in keywords}
        arrays = [value for name in read if type(value := values.get(name)) not in _PLAIN_VALUES]
        if all_plainly_apart([values.get(name) for name in written], arrays):
            return
        out_views = [view for name in written for view in named_views(values.get(name), name, strict=True)]
        if not out_views:
            return
        in_views = [view for name in read for view in named_views(values.get(name), name, strict=False)]
        try:
            check_views(out_views, in_views, elementwise=elementwise, hint=hint)
        except OverlapError as error:
            raise OverlapError(f"{title}: {error}", error.witness) from None

    return check
