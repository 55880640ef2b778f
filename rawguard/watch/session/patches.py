"""Put a wrapper in the place of a library's function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Make each call of `owner.name(...)` a call of `wrapper(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if isinstance(owner, ModuleType):
        # Pickle finds a function by these names, and the original's may lead to another module.
        wrapped.__module__, wrapped.__qualname__ = owner.__name__, name
    setattr(owner, name, wrapped)
