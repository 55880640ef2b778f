"""What the expressions of a C++ function stand for: a stream, the current device, a tensor's address."""

from __future__ import annotations

import re
from collections.abc import Callable

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.model import BESIDE, NULL, POINTER_OF
from rawguard.lint.syntax.cpp.body import Body

MAY_BE_SEVERAL = re.compile(r"\W*[A-Z_]{2,}(\(.*\))?|.*\.\.\.")  # arguments: a macro, or a pack
_LONGEST = 240  # A longer argument is a lambda or a block.
_CAST = re.compile(
    r"^(?:\w+_cast ?<[^()]*> ?\((.*)\)|\([\w: *]+\) ?(?=[\w(])(.*)|\((.*)\)|std::move ?\((.*)\))$"
)
_NAME = re.compile(r"&? ?((?:\w*::)*[A-Za-z_]\w*)(?: ?<.*>)?")
_HANDLES = "|".join(name for name, row in api.CALLS.items() if row.roles & Role.READS_HANDLE)
_YIELDS_STREAM = re.compile(rf"(?:[\w:.>()-]*?(?:[Ss]tream|AsCUDA|{_HANDLES})) ?\(.*\)|.*\.on ?\(.*\)")
_CURRENT = re.compile(rf"(?:\w*::)*(?:{'|'.join(api.CURRENT_DEVICE)}) ?\( ?\)")
_POINTER = re.compile(
    rf"(?<![\w.>])(\w+)(?:\.value ?\( ?\))?(?:\.|->)(?:template )?(?:{'|'.join(api.POINTER_METHODS)})\b"
)
_UNWRAPPED = re.compile(r"(\w+)\.value ?\( ?\)|\* ?(\w+)")  # from an optional
_CALL = re.compile(r"(?<!has_value)(?<!defined)(?<=\w)\(")
_ASKS_FOR_DEVICE = re.compile(rb"\s*(?:\.|->)\s*(?:device(?:_index|_type)?|synchronize|query|wait\w*)\s*\(")
_TARGET = re.compile(rb"(\w+)\s*=[\s\w:*]*$")
_ENDS_STATEMENT = re.compile(rb"(?:\.value\s*\(\s*\))?\s*;")


def without_casts(text: str) -> str:
    while text.endswith(")") or text.startswith("("):
        cast = _CAST.match(text)
        inner = cast and (cast[cast.lastindex or 0] or "").strip()
        if not inner or inner.find(")") < inner.find("("):
            break
        text = inner
    return text


def plain_name(text: str) -> str | None:
    """Return the `ns::f` of `ns::f`, `&ns::f` or `ns::f<T>`."""
    match = _NAME.fullmatch(text)
    return match and match[1]


class Values:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._tensors = {name for name, kind in body.parameters.items() if api.TENSOR_TYPE.search(kind)}
        self._described: dict[str, str] = {}
        self._known: dict[tuple[str, str], bool] = {}
        self.has_streams = body.holds(b"tream", b"andle") or any(map(self._is_typed, body.parameters))

    def text(self, span: Span) -> str:
        return without_casts(self._body.file.text(span)) if span.end - span.start <= _LONGEST else ""

    def describe(self, text: str) -> str:
        """Say where an argument comes from, in the terms of the model."""
        if text not in self._described:
            self._described[text] = ""  # in case it depends on itself
            self._described[text] = self._describe(text)
        return self._described[text]

    def _describe(self, text: str) -> str:
        body = self._body
        if text in api.NULL_STREAMS or text == "cudaStream_t(0)":
            return NULL
        if self._tensors and "data" in text and (pointer := _POINTER.search(text)):
            if _CALL.search(text, 0, pointer.start()):
                return ""  # It is a call's argument.
            tensor = self.describe(pointer[1])
            return POINTER_OF + tensor if tensor in self._tensors else ""
        if (held := _UNWRAPPED.fullmatch(text)) and (held[1] or held[2]) in self._tensors:
            return self.describe(held[1] or held[2])
        name = plain_name(text)
        if name is None:
            root = re.match(r"\w+(?=\.)", text)
            return BESIDE + root[0] if root and root[0] in self._tensors else ""
        if name in body.parameters:
            return BESIDE + name if name in self._tensors and any(body.values_of(name)) else name
        if body.is_macro or not body.type_of(name):
            return name
        # Only tensors, their pointers and streams are worth following.
        values = [self.describe(self.text(value)) for value in body.values_of(name)]
        is_filled = any(body.code[use.start - 1] == ord("&") for use in body.uses(name)[1:])
        if values and set(values) == {NULL} and self._is_typed(name) and not is_filled:
            return NULL
        if len(values) == 1 and values[0] in self._tensors:
            return values[0]
        return next((value for value in values if value.startswith(POINTER_OF)), "")

    def names_of(self, tensor: str) -> list[str]:
        """Return a parameter's name, and those of the variables that are the same tensor."""
        body = self._body
        ends = (use for use in body.uses(tensor) if _ENDS_STATEMENT.match(body.code, use.end))
        targets = (
            _TARGET.search(body.code, max(use.start - 120, body.span.start), use.start) for use in ends
        )
        names = (target[1].decode() for target in targets if target)
        return [tensor, *(name for name in names if self.describe(name) == tensor)]

    def _is_typed(self, name: str) -> bool:
        kind = self._body.type_of(name) or ""
        return bool(api.STREAM_TYPE.search(kind) or api.HANDLE_TYPE.search(kind))

    def _holds(self, name: str, test: Callable[[str], bool]) -> bool:
        """Whether a variable is ever given a value that passes the test."""
        key = name, test.__name__
        if key not in self._known:
            self._known[key] = False  # in case it depends on itself
            values = (self._body.file.text(value) for value in self._body.values_of(name))
            self._known[key] = any(test(without_casts(part)) for v in values for part in {v, *v.split(", ")})
        return self._known[key]

    def is_stream(self, text: str) -> bool:
        """Whether an expression is a stream or a library's handle, or an object that was given one."""
        if text.isidentifier():
            return self._is_typed(text) or self._holds(text, self.is_stream)
        return len(text) <= _LONGEST and _YIELDS_STREAM.fullmatch(text) is not None

    def is_current_device(self, text: str) -> bool:
        if not text.isidentifier():
            return _CURRENT.fullmatch(text) is not None
        body = self._body
        if text in body.parameters or not body.holds(b"GetDevice", b"urrent"):
            return False
        callees = (
            body.callee_around(use.start) for use in body.uses(text) if body.code[use.start - 1] == ord("&")
        )
        is_stored = any((callee or "").rpartition(":")[2] in api.GETS_DEVICE for callee in callees)
        values = [self.text(value) for value in body.values_of(text)]
        others = [value for value in values if not _CURRENT.fullmatch(value)]
        return all(value in ("0", "-1", "") for value in others) and (is_stored or len(others) < len(values))

    def is_device_zero(self, text: str) -> bool:
        """Whether an expression is a literal 0, or a local variable that is never anything else."""
        body = self._body
        if not text.isidentifier() or text in body.parameters or not body.type_of(text):
            return text == "0"
        is_filled = any(
            body.code[use.start - 1] in b"&+" or body.code[use.end] == ord("+") for use in body.uses(text)
        )
        is_handed = any("evice" in (body.callee_around(use.start) or "") for use in body.uses(text)[1:2])
        return [self.text(value) for value in body.values_of(text)] == ["0"] and not is_filled and is_handed

    def only_orders(self, call: Span) -> bool:
        """Tell whether a call's stream is only waited on, given to an event or asked for its device."""
        body = self._body
        if self._orders(call):
            return True
        target = _TARGET.search(body.code, max(call.start - 120, body.span.start), call.start)
        uses = [use for use in body.uses(target[1].decode()) if use.start > call.end] if target else []
        return bool(uses) and all(map(self._orders, uses))

    def _orders(self, stream: Span) -> bool:
        if _ASKS_FOR_DEVICE.match(self._body.code, stream.end):
            return True
        return api.ORDERS_STREAMS.search(self._body.callee_around(stream.start) or "") is not None
