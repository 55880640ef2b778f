"""A guard as a decorator. Generators and coroutines hold it while they run, never while they are paused."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from rawguard.runtime.errors import InvalidTypeError

Guard = AbstractContextManager[object, None]


def guarded(function: Callable[..., Any], guard: Guard) -> Callable[..., Any]:
    if not callable(function) or isinstance(function, type):
        raise InvalidTypeError(f"DeviceGuard decorates functions, not {function!r}")

    def plain(*args: Any, **kwargs: Any) -> Any:
        with guard:
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _each_step(function(*args, **kwargs), guard))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _each_step(function(*args, **kwargs), guard)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step = inner.asend(None)
        while True:
            try:
                item = await _each_step(step, guard)
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)


@types.coroutine
def _each_step(inner: Any, guard: Guard) -> Generator[Any, Any, Any]:
    resume, value = inner.send, None
    while True:
        try:
            with guard:
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = inner.send, (yield item)
        except BaseException as error:
            resume, value = inner.throw, error
