"""A C++ file as rules see it: its functions and macros by name, each read on first use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Literal

from rawguard.findings.source import Source, Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.tables import holds
from rawguard.lint.facts.cpp import calls, guards, mentions
from rawguard.lint.facts.cpp.streams import only_orders
from rawguard.lint.model import MODULE, Block, Event, File, Function, Term, Trait
from rawguard.lint.roles import Role
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.cpp.outline import Definition
from rawguard.lint.syntax.words import as_bytes, as_text, words_in
from rawguard.lint.values.cpp import Unit


class CppFacts:
    is_python: Literal[False] = False

    def __init__(
        self, source: Source, guards: tuple[str, ...], host: File | None = None, start: int = 0
    ) -> None:
        """C++ in a Python string has that file as its `host`, in which it begins at `start`."""
        self.path = host.path if host else source.path
        self.source = source
        self.syntax = CppFile(source)
        self.host = host
        self._start = start
        self._configured_guards = guards
        self._functions: dict[str, list[Function]] = {}
        self._calls: dict[str, dict[int, Event]] = {}
        self._kernels: dict[str, list[Function]] = {}

    def text(self, span: Span) -> str:
        return self.syntax.text(span)

    def identify(self, span: Span) -> tuple[str, str]:
        return self.syntax.identify(span)

    def place(self, span: Span) -> tuple[File, Span]:
        return (
            (self.host, Span(self._start + span.start, self._start + span.end)) if self.host else (self, span)
        )

    @cached_property
    def unit(self) -> Unit:
        return Unit(self.syntax)

    @cached_property
    def own_guards(self) -> tuple[str, ...]:
        """The config's guards, and the file's macros that do nothing but declare one."""
        file, own = self.syntax, self._configured_guards
        simple = (macro for macro in file.directives.macros if file.code.find(b"{", *macro.body) < 0)
        return (*own, *(macro.name for macro in simple if guards.guard_in(file.text(macro.body), own)))

    @property
    def has_read_any(self) -> bool:
        return bool(self._functions)

    @contextmanager
    def for_a_while(self) -> Iterator[None]:
        """Afterwards, let go of the functions that were read in the meantime."""
        kept = dict(self._functions), dict(self._calls), dict(self._kernels)
        yield
        self._functions, self._calls, self._kernels = kept

    # Finding functions

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.syntax.functions, *self.syntax.macros]), MODULE]

    def name_at(self, offset: int) -> str:
        """Return the name of the function or macro that holds an offset."""
        holder = self.syntax.directives.macro_at(offset) or self.syntax.function_at(offset)
        return holder.name if holder else MODULE

    def names_for(self, offset: int) -> list[str]:
        return [self.name_at(offset)]

    def heirs_of(self, offset: int) -> list[str]:
        """Return the macro that holds an offset, or the function in whose parameters it stands."""
        macro, function = self.syntax.directives.macro_at(offset), self.syntax.function_at(offset)
        is_parameter = function and function.parameters.holds(offset) and not function.is_kernel
        return [holder.name for holder in (macro, is_parameter and function) if holder]

    def spans_of(self, name: str) -> list[Span]:
        if name == MODULE:
            return [statement.span for statement in self.syntax.outline.statements]
        return [
            each.span for each in (*self.syntax.functions.get(name, ()), *self.syntax.macros.get(name, ()))
        ]

    def holding(self, text: str) -> list[Function]:
        names = dict.fromkeys(
            self.name_at(each.start()) for each in re.finditer(re.escape(as_bytes(text)), self.syntax.code)
        )
        return [function for name in names for function in self.functions(name)]

    def mentioning(self, *words: str) -> list[Function]:
        names = dict.fromkeys(self.name_at(span.start) for span in self.syntax.places.of(words))
        return [function for name in names for function in self.functions(name)]

    def functions(self, name: str) -> list[Function]:
        """Return the functions and macros of one name, less the kernels."""
        if name not in self._functions:
            self._functions[name] = list(self._read(name))
        return self._functions[name]

    def kernels(self, name: str) -> list[Function]:
        """Return the kernels of one name, with their parameters and no events."""
        if name not in self._kernels:
            definitions = (each for each in self.syntax.functions.get(name, ()) if each.is_kernel)
            heads = (self.unit.function(each, with_body=False) for each in definitions)
            self._kernels[name] = [self._with_roles(head, Trait.KERNEL) for head in heads]
        return self._kernels[name]

    def kernel_body(self, kernel: Function) -> Function:
        definition = self.syntax.function_at(kernel.span.start)
        assert definition
        return self._with_roles(self.unit.function(definition), Trait.KERNEL)

    def own_callees(self, call: Event) -> list[Function]:
        """Return the functions of a call's name that take so many arguments."""
        named = self.functions(call.name) if call.name else []
        count = len(call.arguments)
        return [
            each
            for each in named
            if sum(p.default is None for p in each.parameters) <= count <= len(each.parameters)
        ]

    def lookup(self, name: str) -> Term:
        return self.unit.lookup(name)[0]

    def event_at(self, name: Span) -> Event | None:
        """Return the call whose callee is named at a span."""
        return self._calls_by_start(self.name_at(name.start)).get(name.start)

    def _calls_by_start(self, name: str) -> dict[int, Event]:
        if name not in self._calls:
            families = (each for function in self.functions(name) for each in function.family)
            self._calls[name] = {call.start: call for each in families for call in each.calls}
        return self._calls[name]

    def classes_of(self, member: str) -> set[str]:
        """Return the class of each member or global of this name. An empty name is a library's."""
        declared = self.unit.declarations(member)
        return {calls.own_class(calls.class_in(each.type, self.syntax, each.span.start)) for each in declared}

    @cached_property
    def usings(self) -> set[str]:
        """The namespaces and classes from which the file takes names with `using`."""
        return set(map(as_text, words_in(b" ".join(re.findall(rb"using\s([\w\s:]++);", self.syntax.code)))))

    # Reading them

    def _read(self, name: str) -> Iterator[Function]:
        if name == MODULE:
            yield self._with_roles(self.unit.module(), 0)
        for definition in self.syntax.functions.get(name, ()):
            if not definition.is_kernel:
                yield self._with_roles(self.unit.function(definition), self._traits(definition))
        macros = self.syntax.macros.get(name, [])
        has_variants = len({self.syntax.directives.branch_at(macro.span.start) for macro in macros}) > 1
        for macro in macros:
            yield self._with_roles(
                self.unit.macro(macro), Trait.MACRO | (Trait.VARIANT if has_variants else 0)
            )

    def _traits(self, definition: Definition) -> int:
        file = self.syntax
        record = file.class_at(definition.span.start) if definition.scope[-1:] == (definition.name,) else None
        head = set(map(as_text, words_in(file.flat[definition.span.start : definition.body.start])))
        traits = {
            Trait.FILE_LOCAL: definition.is_file_local,
            Trait.METHOD: definition.in_class,
            Trait.VIRTUAL: "virtual" in head,
            Trait.HOLDS_GUARD: guards.guard_in(
                file.text(record.body) if record else definition.prefix, self._configured_guards
            ),
            Trait.VARIANT: re.match(r"template\s*<\s*>", definition.prefix),
            Trait.REGISTRAR: not head.isdisjoint(api.MODULE_WORDS),
        }
        return sum(trait for trait, applies in traits.items() if applies)

    def _with_roles(self, function: Function, traits: int) -> Function:
        function.file, function.traits = self, traits
        is_for_other_backend = function.name.isupper() and any(
            holds(api.OTHER_BACKENDS, each.type) for each in function.parameters
        )
        extra = [] if is_for_other_backend or traits & Trait.KERNEL else list(self._give_roles(function))
        _split_off_lambdas(function, extra)
        return function

    def _give_roles(self, function: Function) -> Iterator[Event]:
        """Give the function's events their roles, and yield the further events that those stand for."""
        roles = 0
        for event in function.events:
            if event.kind == "store":
                _note_device_field(event)
            elif event.kind == "call" and mentions.is_binding(event):
                yield from mentions.bindings(event, self.own_guards)
            elif event.kind == "call":
                calls.give_roles(event, self.syntax)
                yield from mentions.threads(event)
                yield from mentions.filings(event)
                roles |= event.roles
        for guard in guards.guards_of(function, self.syntax, self.own_guards):
            yield from guards.selections(guard)
        if roles & Role.READS_INDEX:
            yield from guards.checks_of_the_device(function)
        for event in function.events if roles & Role.READS_STREAM else ():
            if event.roles & Role.READS_STREAM and only_orders(event):
                event.roles |= Role.ONLY_ORDERS


def cpp_file(function: Function) -> CppFacts:
    assert isinstance(function.file, CppFacts)
    return function.file


def _note_device_field(store: Event) -> None:
    """Mark `properties.location.id = 0`, unless it is overwritten later or is about host memory."""
    target, value = store.term, store.value
    if (
        value is None
        or target.kind != "attribute"
        or target.variable
        or (value.kind, value.number, value.variable) != ("number", 0, None)
    ):
        return
    owner = target.parts[0]
    field = next(
        (each for each in api.DEVICE_FIELDS if f".{owner.last_name}.{target.name}".endswith(f".{each}")), None
    )
    holder = next((each.variable for each in owner.written() if each.variable), None)
    given = holder.fields if holder else []
    is_overwritten = any(name == target.name and other.start > value.start for name, other in given)
    if (
        field
        and not is_overwritten
        and not any(holds(r"(?i)host|cpu", other.last_name) for _, other in given)
    ):
        store.roles, store.name = Role.DEVICE_ZERO, field
        store.start, store.end = (owner if "." in field else target).at, value.end


def _split_off_lambdas(function: Function, extra: list[Event]) -> None:
    """Make a function of each lambda that is named, bound or given to a thread.

    The rest stay where they are.
    """
    lambdas = {block.test.path: block for block in function.blocks if block.kind == "lambda" and block.test}
    owners: dict[Block, tuple[Function, int]] = {function.body: (function, 0)}
    names = _lambdas_apart(function, extra, lambdas) if lambdas else {}
    called_at_once = (
        {call.callee.path for call in function.events if call.callee and not call.callee.is_named}
        if lambdas
        else set()
    )
    for block in function.blocks:
        assert block.parent
        owner, roles = owners[block.parent]
        closure = block.test if block.kind == "lambda" else None
        if closure and closure.path in names:
            inner = Function(
                closure.path + names[closure.path],
                (*function.scope, function.name),
                Span(closure.start, closure.at),
                block,
            )
            inner.file, inner.outer, inner.parameters = function.file, owner, list(block.parameters)
            inner.recorded_scope = (*function.recorded_scope, function.name)
            owner.inner.append(inner)
            owner, roles = inner, 0
        elif closure and closure.path not in called_at_once:
            roles = Role.DEFERRED
        owners[block] = owner, roles
    events, blocks = function.events, function.blocks
    held: dict[Function, list[Event]] = {each: [] for each in function.family}
    function.events, function.blocks = [], []
    if names:
        function.forget()
    for block in blocks:
        owners[block][0].blocks.append(block)
    for position, event in enumerate([*events, *extra]):
        event.function, roles = owners[event.block]
        event.roles |= roles if event.roles else 0
        event.until = min(event.until, event.function.body.end)
        event.targets = (
            [target + names.get(target, "") for target in event.targets] if names else event.targets
        )
        held[event.function].append(event)
        if position < len(events):
            event.function.events.append(event)
    for each, own in held.items():
        each.mark(own)
        _type_parameters(each)


def _lambdas_apart(function: Function, extra: list[Event], lambdas: dict[str, Block]) -> dict[str, str]:
    """Return the names of the lambdas that become functions, and add a call for each mention of one."""
    names = {target: "" for event in extra for target in event.targets if target in lambdas}
    for event in function.events:
        if (
            event.kind in ("declare", "store")
            and event.value
            and event.value.path in lambdas
            and not event.value.is_named
        ):
            names[event.value.path] = event.term.last_name
    taken = {event.start for event in extra if event.roles & Role.SPAWNS}
    for term, _, event in function.uses if any(names.values()) else ():
        # What it is handed to may call it there and then.
        is_mention = (
            term.is_named and term is not event.callee and (event.kind, term) != ("declare", event.term)
        )
        if term.kind == "closure" and is_mention and term.start not in taken and term.path in names:
            extra.append(event.beside("mention", term, term.span, Role.CALL))
            extra[-1].targets = [term.path]
    return names


def _type_parameters(function: Function) -> None:
    for parameter in function.parameters:
        parameter.is_tensor = holds(api.TENSOR_TYPE, parameter.type)
        parameter.is_stream = holds(api.STREAM_TYPE, parameter.type) and "*" not in parameter.type
        if parameter.is_tensor:
            function.traits |= Trait.TAKES_TENSOR
        if "..." in parameter.type:
            function.traits |= Trait.VARIADIC
    if function.parameters and any(map(_unboxes_tensor, function.events)):
        function.traits |= Trait.TAKES_TENSOR


def _unboxes_tensor(event: Event) -> bool:
    callee: Term | None = event.callee
    return callee is not None and (
        event.name == "THPVariable_Unpack" or (event.name.endswith("cast") and callee.type.endswith("Tensor"))
    )
