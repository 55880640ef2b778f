"""Frames that stand in for the caller of a PyTorch function, while the function mode makes the call for it.

A warning takes its line, its module for the filters and its memory of repeats from the frame above.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch.overrides import handle_torch_function

StandIn = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_NAME = "<watched by rawguard>"
_CALL: StandIn = lambda function, args, kwargs: function(*args, **kwargs)  # noqa: E731 (all on one line)
_DISPATCH = handle_torch_function.__code__
_MOST_PLACES = 16384
_by_place: dict[tuple[int, int], StandIn] = {}  # by the id of a code object, and an offset in it
_kept_alive: list[CodeType] = []


def stand_in(kwargs: dict[str, Any]) -> StandIn:
    """For the mode's handler: what calls a function as if from the line that called it."""
    try:
        frame = sys._getframe(2)
        if frame.f_code is _DISPATCH:  # A function written in Python, which has called that.
            frame = sys._getframe(4)
            if "_stacklevel" in kwargs:
                return _chain(frame, kwargs["_stacklevel"] - 2)
    except ValueError:  # C++ made the call, on a thread of its own.
        return _CALL
    return _by_place.get((id(frame.f_code), frame.f_lasti)) or _make(frame)


def hide_from(error: BaseException) -> None:
    """Takes the handler's frame, which has just caught the error, and the stand-ins out of its traceback."""
    entry = error.__traceback__ and error.__traceback__.tb_next
    while entry and (entry.tb_frame.f_code.co_name == _NAME or entry.tb_frame.f_globals is globals()):
        entry = entry.tb_next
    error.__traceback__ = entry


def _make(frame: FrameType) -> StandIn:
    if len(_by_place) > _MOST_PLACES:
        _by_place.clear()
        _kept_alive.clear()
    code = _CALL.__code__.replace(
        co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno or 0, co_name=_NAME
    )
    _kept_alive.append(frame.f_code)
    return _by_place.setdefault((id(frame.f_code), frame.f_lasti), FunctionType(code, frame.f_globals))


def _chain(frame: FrameType, length: int) -> StandIn:
    """Stand-ins for `length` frames, for the functions that aim their warnings above their caller."""
    chain: list[StandIn] = []
    above: FrameType | None = frame
    while above and len(chain) < length:
        chain.append(_by_place.get((id(above.f_code), above.f_lasti)) or _make(above))
        above = above.f_back

    def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for link in chain:
            function, args, kwargs = link, (function, args, kwargs), {}
        return function(*args, **kwargs)

    return call
