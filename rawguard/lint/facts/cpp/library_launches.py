"""Which calls of CUB, Thrust, CUTLASS and NVIDIA's libraries launch, though they are handed no stream."""

from __future__ import annotations

import re

from rawguard.lint.api import cpp as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.cpp.calls import Call, arguments_at, type_of
from rawguard.lint.facts.cpp.values import MAY_BE_SEVERAL, Values
from rawguard.lint.syntax.cpp.body import Body

_MOST_WITHOUT_STREAM = 2  # arguments of a CUTLASS operator: its own, and its scratch space


class LibraryLaunches:
    def __init__(self, body: Body, values: Values) -> None:
        self._body = body
        self._values = values
        self._prepares = body.holds(*api.CUTLASS_PREPARES)
        self._has_cutlass = body.file.mentions(b"::device::")

    def roles_of(self, call: Call) -> int:
        if call.is_construction:
            return 0
        if api.HANDLE_LAUNCH.fullmatch(call.qualifiers + call.name):
            return Role.LAUNCH
        if api.CUB_ALGORITHM.match(call.qualifiers):
            is_default = not self._is_given_stream(call) and not self._only_asks_for_room(call)
        elif call.qualifiers == "thrust::" and (policy := self._thrust_policy(call)):
            is_default = ".on" not in policy and "tream" not in policy
        elif self._runs_operator(call):
            is_default = not self._is_given_stream(call) and len(self._texts(call)) <= _MOST_WITHOUT_STREAM
        else:
            return 0
        return Role.LAUNCH | Role.DEFAULT_STREAM * is_default

    def _texts(self, call: Call) -> list[str]:
        return [self._values.text(each) for each in arguments_at(self._body, call.opening)]

    def _is_given_stream(self, call: Call) -> bool:
        return any(
            "tream" in text or self._values.is_stream(text) or MAY_BE_SEVERAL.fullmatch(text)
            for text in self._texts(call)
        )

    def _only_asks_for_room(self, call: Call) -> bool:
        """Tell whether the scratch space given to CUB is still null, as it is for the first of two calls."""
        body, (room, *_) = self._body, self._texts(call) or [""]
        values = [self._values.text(each) for each in body.values_of(room) if each.start < call.span.start]
        is_filled = any(body.code[use.start - 1] == ord("&") for use in body.uses(room))
        is_null = all(value in api.NULL_STREAMS or not value for value in values or [room]) and not is_filled
        return is_null or body.uses(call.name)[-1] != call.span

    def _thrust_policy(self, call: Call) -> str:
        """Return an algorithm's first argument, with its variable's type and values, if it means a GPU."""
        body, (first, *_) = self._body, self._texts(call) or [""]
        name = re.split(r"\W", first)[0]
        described = " ".join([first, body.type_of(name) or "", *map(body.file.text, body.values_of(name))])
        is_on_gpu = api.THRUST_ON_GPU.search(described) and not api.THRUST_HELPER.fullmatch(call.name)
        around = body.file.function_at(call.span.start)
        return described if is_on_gpu and not (around and api.RUNS_ON_DEVICE.search(around.prefix)) else ""

    def _runs_operator(self, call: Call) -> bool:
        body, operator = self._body, call.receiver if call.name == "run" else not call.receiver and call.name
        if not operator or call.qualifiers:
            return False
        uses = body.uses(operator) if self._prepares else ()
        return any(body.code.startswith(api.CUTLASS_PREPARES, use.end) for use in uses) or (
            self._has_cutlass and api.CUTLASS_OPERATOR.match(type_of(body, operator) or "") is not None
        )
