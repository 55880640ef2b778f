"""Reads the events of one C++ function, lambda or macro."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.roles import Role
from rawguard.lint.facts.cpp import guards
from rawguard.lint.facts.cpp.calls import Call, arguments_at, calls_in, own_class, owner_of, type_of
from rawguard.lint.facts.cpp.launches import launches
from rawguard.lint.facts.cpp.library_launches import LibraryLaunches
from rawguard.lint.facts.cpp.values import MAY_BE_SEVERAL, Values, plain_name
from rawguard.lint.facts.model import CALL_OPERATOR, NESTED, NULL, POINTER_OF, SPLAT, Event
from rawguard.lint.syntax.cpp import lexing
from rawguard.lint.syntax.cpp.body import Body, Lambda

_CURRENT = b"|".join(sorted(name.encode() for name in api.CURRENT_DEVICE))
_CHECKS_CURRENT_DEVICE = re.compile(
    rb"[=!]=\s*(?:\w*::)*(?:%s)\s*\(|(?:%s)\s*\(\s*\)\s*[=!]=" % (_CURRENT, _CURRENT)
)
_OF_TENSOR = rb"\w+(?:\.|->)(?:get_)?device\w*\(\s*\)(?:\.\w+(?:\(\s*\))?)*"
_COMPARES_TENSORS_DEVICE = re.compile(
    rb"\b(\w+)\s*[=!]=\s*%s\s*[,)]|\b%s\s*[=!]=\s*(\w+)\s*[,)]" % (_OF_TENSOR, _OF_TENSOR)
)
_SETS_GUARD = re.compile(rb"\s*(?:(?:\.|->)\s*(?:set_\w+|reset_\w+|emplace)\b|=(?!=))")
_CALL_OF_EXPRESSION = re.compile(rb"[)\]]\s*\(")
_STRIDES = re.compile(
    rb"[\s)]*(?:\.value\s*\(\s*\))?\s*(?:\.|->)\s*(%s)\b" % "|".join(sorted(api.STRIDE_METHODS)).encode()
)
_NAMED_LAMBDA = re.compile(rb"(\w+)\s*=\s*$")
# `f`, `&ns::f<T>`, and either inside wrappers such as TORCH_FN(...), a cast or torch::dispatch(key, ...).
_BOUND = re.compile(
    rb"(?:[\w:]+\s*(?:<[^;{}]*>\s*)?\(\s*(?:[\w:]+\s*,\s*)?)*&?\s*((?:\w*::)*\w+)\s*(?:<[^;{}]*>)?[\s)]*"
)
_FOR_THE_HOST = re.compile(rb"(?i)cpu|host|<\s*false\s*>")


class EventReader:
    """Lambdas that are named, bound or given to a thread are left out, and collected in `inner`."""

    def __init__(self, body: Body, spans: list[Span], own_guards: tuple[str, ...]) -> None:
        self._body = body
        self._spans = spans
        self._own_guards = own_guards
        self._values = Values(body)
        self._libraries = LibraryLaunches(body, self._values)
        self._lambdas = {each.span.start: each for span in spans for each in body.lambdas_in(span)}
        self.inner: dict[Lambda, str] = {}  # with its name, if it has one
        self._inner_by_name: dict[str, Lambda] = {}
        for each in self._lambdas.values():
            named = _NAMED_LAMBDA.search(
                body.code, max(each.span.start - 80, body.span.start), each.span.start
            )
            if named and body.code.startswith(b";", lexing.skip_space(body.code, each.span.end)):
                self.inner[each] = named[1].decode()
                self._inner_by_name[named[1].decode()] = each

    def events(self) -> list[Event]:
        """Return the events in the spans, lambdas' included, in no order."""
        events = [*self._strides(), *self._mentions_of_lambdas()]
        for span in self._spans:
            calls = list(calls_in(self._body, span))
            events += [*self._guards(span), *self._launches(span), *self._device_fields(span)]
            events += self._calls_of_expressions(span, {call.opening for call in calls})
            events += (event for call in calls for event in self._of_call(call))
        spawned = {event.start for event in events if event.roles & Role.SPAWNS}
        return [event for event in events if event.roles != Role.CALL or event.start not in spawned]

    def _guards(self, span: Span) -> Iterator[Event]:
        body = self._body
        for guard in guards.guards_in(body.file, span, self._own_guards, in_macro=body.is_macro):
            role, start = Role.STREAM_GUARD if guard.kind == "stream" else Role.GUARD, guard.span
            opening = lexing.skip_space(body.code, (guard.variable or guard.span).end)
            device = self._values.text(Span(opening + 1, body.closing.get(opening, opening)))
            is_optional = "optional" in body.file.text(Span(max(start.start - 30, 0), start.end)).lower()
            if guard.variable and is_optional and not device:
                # It selects nothing until it is set.
                uses = body.uses(body.file.text(guard.variable))
                for use in (use for use in uses if _SETS_GUARD.match(body.code, use.end)):
                    yield Event(role if use == guard.variable else Role.STREAM_GUARD, *use, until=guard.until)
            elif guard.until > start.end and not self._values.is_current_device(device):
                yield Event(role, *start, body.file.text(start), until=guard.until)
        if body.holds(b"urrent") and (check := _CHECKS_CURRENT_DEVICE.search(body.code, *span)):
            yield Event(Role.SELECTS, *check.span())
        for check in _COMPARES_TENSORS_DEVICE.finditer(body.code, *span) if body.holds(b"GetDevice") else ():
            if self._values.is_current_device((check[1] or check[2]).decode()):
                yield Event(Role.SELECTS, *check.span())

    def _launches(self, span: Span) -> Iterator[Event]:
        body, values = self._body, self._values
        for launch in launches(body.file, span, in_macro=body.is_macro) if body.holds(b"<<") else ():
            if launch.configuration is not None:
                given = [values.text(part) for part in launch.configuration]
                is_hidden = any(map(MAY_BE_SEVERAL.fullmatch, given[-1:])) and len(given) < 2
                is_default = (
                    values.describe(given[3]) == NULL if len(given) > 3 else not is_hidden and len(given) > 1
                )
                arguments = [values.describe(values.text(argument)) for argument in launch.arguments or ()]
                roles = (
                    Role.LAUNCH | Role.NEEDS_CONTEXT | Role.DEFAULT_STREAM * is_default | _pointers(arguments)
                )
                yield Event(roles, *launch.span, launch.kernel, arguments)

    def _calls_of_expressions(self, span: Span, known: set[int | None]) -> Iterator[Event]:
        """Yield a launch for each call through a pointer or a table that is handed a stream."""
        body, values = self._body, self._values
        for match in _CALL_OF_EXPRESSION.finditer(body.code, *span) if values.has_streams else ():
            opening = match.end() - 1
            arguments = (
                arguments_at(body, opening) if opening in body.closing and opening not in known else []
            )
            if len(arguments) > 1 and any(values.is_stream(values.text(each)) for each in arguments):
                yield Event(Role.LAUNCH, match.start(), match.end())

    def _device_fields(self, span: Span) -> Iterator[Event]:
        code = self._body.code
        for match in api.DEVICE_FIELDS.finditer(code, *span) if self._body.holds(b"id") else ():
            field = match[0].partition(b"=")[0].strip()
            is_overwritten = re.compile(rb"%s\s*=(?!=)|&[\w.>-]*%s" % (field, field)).search(
                code, match.end(), span.end
            )
            is_for_host = re.search(
                rb"(?i)host|cpu", code[max(match.start() - 200, span.start) : match.end() + 200]
            )
            if code[match.start() - 1] in b".>" and not is_overwritten and not is_for_host:
                yield Event(Role.DEVICE_ZERO, match.start(), match.end() - 1, field.decode())

    def _strides(self) -> Iterator[Event]:
        body = self._body
        for name, kind in body.parameters.items():
            if name and (body.is_macro or api.TENSOR_TYPE.search(kind)):
                uses = [use for alias in self._values.names_of(name) for use in body.uses(alias)]
                if use := next(filter(self._minds_strides, uses), None):
                    yield Event(Role.READS_STRIDES, *use, arguments=[name])
                for use in uses:
                    if self._is_stored_pointer(use):
                        yield Event(Role.TAKES_POINTERS, *use, arguments=[POINTER_OF + name])

    def _minds_strides(self, tensor: Span) -> bool:
        """Tell whether a use reads a tensor's strides, or puts a contiguous copy in its place."""
        body = self._body
        method = _STRIDES.match(body.code, tensor.end)
        if method and method[1].decode() in api.DENSE_COPIES and not body.is_macro:
            return any(value.holds(tensor.start) for value in body.values_of(body.file.text(tensor)))
        return method is not None

    def _is_stored_pointer(self, tensor: Span) -> bool:
        """Whether this is the `x` of `parameters.field = x.data_ptr()`."""
        code = self._body.code
        if not code.startswith((b".data_ptr", b".const_data_ptr", b".mutable_data_ptr"), tensor.end):
            return False
        statement = code[max(code.rfind(mark, 0, tensor.start) for mark in (b";", b"{", b"}")) : tensor.start]
        return re.match(rb".\s*\w+(?:\.|->)\w+\s*=", statement) is not None

    def _mentions_of_lambdas(self) -> Iterator[Event]:
        """Yield a call for each use of a lambda's name: what it is handed to may call it there and then."""
        for name, each in self._inner_by_name.items():
            for use in self._body.uses(name):
                if use.start >= each.span.end:
                    yield Event(Role.CALL, *use, nested_name(each, name))

    def _of_call(self, call: Call) -> Iterator[Event]:
        body, values, name = self._body, self._values, call.name
        if name in api.BINDING_CALLS or (name in api.BINDING_METHODS and call.receiver is not None):
            yield from self._bindings(call)
            return
        yield from self._threads(call)
        row = self._row_of(call)
        owner = call.qualifiers if call.receiver in (None, "this") else owner_of(body, call)
        namespace = call.qualifiers.partition("::")[0]
        is_library = owner is None or (
            namespace in api.LIBRARY_NAMESPACES and "native" not in call.qualifiers
        )
        launch = self._libraries.roles_of(call)
        if name in self._inner_by_name or (is_library and not (row or launch or values.has_streams)):
            return
        texts = [values.text(argument) for argument in arguments_at(body, call.opening)]
        roles = launch or (self._roles_of(call, row, texts) if row else Role.CALL * (not is_library))
        is_exempt = (
            call.is_construction or api.ORDERS_STREAMS.search(name) or api.ONLY_HOLDS_STREAM.search(name)
        )
        may_launch = values.has_streams and not is_exempt and not name.isupper() and namespace != "std"
        if may_launch and (not row or row.stream) and any(map(values.is_stream, texts)):
            roles |= Role.HANDS_ON_STREAM if roles & Role.CALL else Role.LAUNCH
        if not roles:
            return
        arguments = [values.describe(text) for text in texts]
        if (
            NULL in arguments
            and call.opening
            and _FOR_THE_HOST.search(body.code, call.span.start, call.opening)
        ):
            arguments = ["" if each == NULL else each for each in arguments]  # No stream is meant.
        if any(map(MAY_BE_SEVERAL.fullmatch, texts)):
            arguments.append(f"{SPLAT}=")
        roles |= _pointers(arguments) | Role.CONSTRUCTS * call.is_construction
        roles |= Role.READS_STRIDES * bool(api.CHECKS_STRIDES.search(name))
        if call.receiver not in (None, "this"):
            yield Event(roles, *call.span, name, arguments, f"{owner}." if roles & Role.CALL else "")
            return
        pointed_to = self._pointed_to(call)
        if pointed_to == ["?"] and (functor := own_class(type_of(body, name) or "")):
            yield Event(roles, *call.span, CALL_OPERATOR, arguments, f"{functor}.")
            return
        for target in pointed_to or [call.qualifiers + name]:
            qualifiers, colons, last = target.rpartition("::")
            yield Event(roles, *call.span, last, arguments, qualifiers + colons)

    def _row_of(self, call: Call) -> api.Api | None:
        """Return the table's row for a call. Projects wrap the runtime in objects: `cuda_->memcpy(...)`."""
        if call.is_construction:
            return None
        is_wrapped = call.receiver and api.RUNTIME_OBJECT.search(call.receiver)
        return api.CALLS.get(call.name) or (
            api.CALLS.get(f"cuda{call.name[0].upper()}{call.name[1:]}") if is_wrapped else None
        )

    def _roles_of(self, call: Call, row: api.Api, texts: list[str]) -> int:
        values, roles = self._values, row.roles
        if row.stream is not None and not any(
            map(MAY_BE_SEVERAL.fullmatch, texts[-1:] * (len(texts) <= row.stream))
        ):
            is_default = len(texts) <= row.stream or values.describe(texts[row.stream]) == NULL
            roles |= Role.DEFAULT_STREAM * is_default
        device = texts[row.device] if row.device is not None and row.device < len(texts) else "-1"
        if roles & Role.SELECTS:
            if values.is_current_device(device) and not self._body.holds(b"hread"):
                return 0
            roles |= Role.DEVICE_ZERO * (device == "0")
        elif roles & Role.DEVICE_ZERO:
            return roles * values.is_device_zero(device)
        elif device != "-1" and not values.is_current_device(device):
            is_query = roles & (Role.READS_PROPERTIES | Role.QUERIES)
            roles = roles & ~Role.READS | Role.QUERIES * bool(is_query)
            roles |= Role.DEVICE_ZERO * bool(is_query and values.is_device_zero(device))
        if roles & Role.READS_STREAM and call.opening is not None:
            roles |= Role.ONLY_ORDERS * values.only_orders(
                Span(call.span.start, self._body.closing[call.opening] + 1)
            )
        return roles

    def _pointed_to(self, call: Call) -> list[str]:
        """Return the functions that a local pointer, which is called here, may have been given."""
        body = self._body
        if call.qualifiers or call.is_construction or body.is_macro or not body.type_of(call.name):
            return []
        choices = (
            re.split(r" : |\? ", body.file.text(value).rpartition("? ")[2])
            for value in body.values_of(call.name)
        )
        return sorted(
            {name for texts in choices for text in texts if (name := plain_name(text.strip()))}
        ) or ["?"]

    def _bindings(self, call: Call) -> Iterator[Event]:
        body, file = self._body, self._body.file
        arguments = arguments_at(body, call.opening)
        options = [argument for argument in arguments[1:] if body.code[argument.start] != ord("[")]
        for option in options:
            # As in `torch::kCPU`, or `py::call_guard<DeviceGuard>()`.
            if api.OTHER_BACKENDS.search(file.text(option)) or guards.guard_words(
                body.code, option, self._own_guards
            ):
                return
        label = file.source.data[slice(*arguments[0])].decode(errors="replace") if arguments else ""
        exported = re.match(r'"?(?:\w+::)?(\w*)', label)[1]  # type: ignore[index]
        for argument in arguments[call.name != "set_body_typed" :]:
            if event := self._naming(argument, Role.BINDS):
                event.arguments = [exported]
                yield event

    def _threads(self, call: Call) -> Iterator[Event]:
        position = None
        if call.name in api.THREAD_STARTERS and call.qualifiers == "std::" * (call.name != "pthread_create"):
            position = api.THREAD_STARTERS[call.name]
        elif call.name in api.POOL_METHODS and api.POOL_NAME.search(call.receiver or ""):
            position = 0
        arguments = [] if position is None else arguments_at(self._body, call.opening)
        arguments = [each for each in arguments if not self._body.code.startswith(b"std::launch", each.start)]
        for argument in arguments[max(position or 0, 0) :][:1]:
            if event := self._naming(argument, Role.SPAWNS):
                yield event

    def _naming(self, argument: Span, role: int) -> Event | None:
        """Return an event for the function or lambda that an argument is."""
        if each := self._lambdas.get(argument.start):
            self.inner[each] = ""
            return Event(role, *each.captures, nested_name(each, ""))
        named = _BOUND.fullmatch(self._body.code, *argument)
        if named is None:
            return None
        qualifiers, colons, name = named[1].decode().lstrip(":").rpartition("::")
        span = Span(named.end(1) - len(name), named.end(1))
        if each := self._inner_by_name.get(name):
            return Event(role, *span, nested_name(each, name))
        return Event(role, *span, name, via=qualifiers + colons)


def nested_name(each: Lambda, name: str) -> str:
    return f"{NESTED}{each.span.start} {name}"


def _pointers(arguments: list[str]) -> int:
    return Role.TAKES_POINTERS * any(argument.startswith(POINTER_OF) for argument in arguments)
