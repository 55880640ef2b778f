"""Reads a C++ file: a survey of it all, and on request the functions of one name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from rawguard.findings.source import Span
from rawguard.lint.api import cpp as api
from rawguard.lint.api.roles import FOR_LIBRARIES, Role
from rawguard.lint.facts import model
from rawguard.lint.facts.cpp import guards, statics
from rawguard.lint.facts.cpp.calls import MACRO_CALL, files_for_gpu, own_class, qualified_class
from rawguard.lint.facts.cpp.events import EventReader, nested_name
from rawguard.lint.facts.cpp.launches import mostly_names_streams
from rawguard.lint.facts.cpp.seeds import seeds, selects_devices
from rawguard.lint.facts.model import (
    MODULE,
    NULL,
    Event,
    Function,
    Parameter,
    Region,
    Survey,
    Trait,
    in_context,
)
from rawguard.lint.syntax.cpp import lexing, outline
from rawguard.lint.syntax.cpp.body import Body
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.syntax.text import last_words, words_in

_OUTSIDE_STATEMENT = re.compile(
    rb"\s*+(?:[A-Z][A-Z_\d]+\s*\(|(?!using|template|typedef|enum)[^(]*?(?:=|RegisterOperators))"
)
_OPENS_NAMESPACE = re.compile(rb'\s*(?:namespace\b[\w\s:]*|extern\s*"[^"]*"\s*)\{')
_BOXED_TENSOR = re.compile(rb"cast\s*<[\w\s:]*Tensor\b|THPVariable_Unpack")
_USING = re.compile(rb"using\s([\w\s:]++);")
_PRINTS = (b"printf", b"cout", b"cerr", b"LOG")


class CppReader:
    def __init__(self, file: CppFile, own_guards: tuple[str, ...]) -> None:
        self.source = file.source
        self.file = file
        self._configured_guards = own_guards

    # The survey

    def survey(self, roles: int, *, is_library: bool, screens: bool) -> Survey:
        """Return the survey for rules that start from events with these roles."""
        file, own = self.file, self._configured_guards
        if not roles & ~Role.STARTS_CUDA:
            return Survey((), {}, (), is_library)
        names = {model.DEFINES: outline.names_defined(file.code)}
        if roles & Role.SPAWNS and selects_devices(file, own):
            names[model.SELECTS] = model.ANY
        roots: set[str | None]
        if screens:
            own = (
                self._own_guards
                if roles & Role.GUARD and file.mentions(*api.GUARD_PARTS, *map(str.encode, own))
                else own
            )
            roots = set(map(self._name_at, seeds(file, roles if is_library else roles & ~FOR_LIBRARIES, own)))
        else:
            roots = {*(function.name for function in file.outline.functions), *self._macros, MODULE}
        is_program = "main" in names[model.DEFINES].split() and bool(file.functions_named("main"))
        return Survey(
            sorted(root for root in roots if root is not None), names, (), is_library and not is_program
        )

    def usings(self, _: str) -> list[str]:
        """Return the namespaces and classes from which the file takes names with `using`."""
        return sorted(map(bytes.decode, words_in(b" ".join(_USING.findall(self.file.code)))))

    def class_of(self, variable: str) -> list[str]:
        """Return the class of each member or global of this name; an empty name is a library's."""
        file = self.file
        words = (word for word in file.words(variable) if not file.function_at(word.start))
        declared = ((Body(file, Span(max(w.start - 400, 1), w.end + 1)).type_before(w), w) for w in words)
        return sorted({own_class(qualified_class(file, kind, w.start)) or "" for kind, w in declared if kind})

    def identify(self, span: Span) -> tuple[str, str]:
        return self.file.identify(span)

    def _name_at(self, offset: int) -> str | None:
        file = self.file
        if file.directives.at(offset):
            macro = file.directives.macro_at(offset)
            return macro and macro.name
        function = file.function_at(offset)
        return function.name if function else None if file.class_at(offset) else MODULE

    @cached_property
    def _is_about_gpus(self) -> bool:
        return statics.is_about_gpus(self.file)

    @cached_property
    def _is_among_streams(self) -> bool:
        return mostly_names_streams(self.file.code)

    # Functions

    @cached_property
    def _macros(self) -> dict[str, list[outline.Function]]:
        by_name: dict[str, list[outline.Function]] = {}
        for macro in self.file.directives.macros:
            by_name.setdefault(macro.name, []).append(outline.of_macro(self.file.code, macro))
        return by_name

    @cached_property
    def _own_guards(self) -> tuple[str, ...]:
        """The config's guards, and the file's macros that do nothing but declare one."""
        file, own = self.file, self._configured_guards
        simple = (macro for macro in file.directives.macros if file.code.find(b"{", *macro.body) < 0)
        return (*own, *(macro.name for macro in simple if guards.guard_words(file.code, macro.body, own)))

    def unit(self, name: str) -> list[Function]:
        """Return the functions and macros of one name, each followed by the lambdas that it holds."""
        if name == MODULE:
            return self._module()
        written = [
            (function, False) for function in self.file.functions_named(name) if not function.is_kernel
        ]
        written += [(macro, True) for macro in self._macros.get(name, ())]
        return [function for each, is_macro in written for function in self._read(each, is_macro=is_macro)]

    def _read(self, written: outline.Function, *, is_macro: bool) -> list[Function]:
        # From the parameters' end, to take in a constructor's initialisers.
        span = written.body if is_macro else Span(written.parameter_list.end, written.body.end)
        body = Body(self.file, span, written.parameters, is_macro=is_macro)
        traits = self._macro_traits(written) if is_macro else self._traits(written)
        head = Function(written.name, tuple(filter(None, written.scope)), *written.name_span, traits, (), [])
        is_initialiser = not written.name and self.file.argument_list(written.body.end) is not None
        once = [Region(*span, Role.ONCE | Role.KEPT)] if is_initialiser and self._is_about_gpus else []
        return self._with_events(head, written.parameters, body, [span], once)

    def _macro_traits(self, written: outline.Function) -> int:
        branches = {self.file.directives.branch_at(each.span.start) for each in self._macros[written.name]}
        return Trait.MACRO | Trait.VARIANT * (len(branches) > 1)

    def _traits(self, written: outline.Function) -> int:
        file, body = self.file, written.body
        record = file.class_at(written.span.start) if written.scope[-1:] == (written.name,) else None
        outside = record.body if record else Span(written.span.start, written.name_span.start)
        head = words_in(file.flat[written.span.start : body.start])
        is_registrar = not head.isdisjoint(last_words(api.MODULE_WORDS))
        return (
            Trait.FILE_LOCAL * written.is_file_local
            | Trait.METHOD * written.in_class
            | Trait.VIRTUAL * (b"virtual" in head)
            | Trait.HOLDS_GUARD * bool(guards.guard_words(file.flat, outside, self._configured_guards))
            | Trait.VARIANT * bool(re.match(r"template\s*<\s*>", written.prefix))
            | Trait.REGISTRAR * is_registrar
            | Trait.AMONG_STREAMS * self._is_among_streams
            | Trait.PROBE
            * (
                written.name == "main"
                or (
                    written.prefix.endswith("void")
                    and not written.parameters
                    and any(file.flat.find(part, *body) >= 0 for part in _PRINTS)
                )
            )
        )

    def _with_events(
        self,
        head: Function,
        parameters: Sequence[outline.Parameter],
        body: Body,
        spans: list[Span],
        regions: list[Region],
    ) -> list[Function]:
        file, reader = self.file, EventReader(body, spans, self._own_guards)
        events = reader.events()
        if head.name.isupper() and any(api.OTHER_BACKENDS.search(each.type) for each in parameters):
            events = []  # TORCH_LIBRARY_IMPL(name, CPU, m)
        regions = [*regions, *self._regions(body, events)] if head.name != MODULE else regions
        regions += [Region(*each.body, leaves=True) for each in reader.inner]
        functions = []
        for each, name in sorted(reader.inner.items(), reverse=True):
            inside = [event for event in events if each.body.holds(event.start)]
            events = [event for event in events if not each.body.holds(event.start)]
            own = [r for r in regions if each.body.start < r.start < each.body.end]
            inner = Function(nested_name(each, name), (*head.scope, head.name), *each.captures, 0, (), [])
            declared = outline.parse_parameters(body.code, each.parameters)
            functions.append(
                _completed(inner, declared, in_context(inside, own, each.body.end), file, each.body)
            )
        return [
            _completed(head, parameters, in_context(events, regions, body.span.end), file, body.span),
            *functions,
        ]

    def _regions(self, body: Body, events: list[Event]) -> Iterator[Region]:
        yield from (Region(*arm.span, choice=arm.choice, leaves=arm.leaves) for arm in body.arms)
        for each in body.lambdas:
            if not body.code.startswith(b"(", lexing.skip_space(body.code, each.span.end)):
                yield Region(*each.body, Role.DEFERRED)
        if self._is_about_gpus:
            keeps = Role.CREATES | Role.CONFIGURES | Role.QUERIES | Role.READS
            names = self._global_variables if any(event.roles & keeps for event in events) else set()
            yield from statics.once_regions(body, names)

    @cached_property
    def _outside(self) -> list[Span]:
        """The stretches of the file that lie in no function and no class."""
        found, position, shape = [], 0, self.file.outline
        for start, end in sorted([*(f.span for f in shape.functions), *(c.body for c in shape.classes)]):
            found += [Span(position, start)] * (position < start)
            position = max(position, end)
        return [*found, Span(position, len(self.file.flat))]

    @cached_property
    def _global_variables(self) -> set[str]:
        return statics.global_variables([self.file.flat[start:end] for start, end in self._outside])

    def _module(self) -> list[Function]:
        file, flat = self.file, self.file.flat
        body, statements = Body(file, Span(0, len(flat))), []
        for start, end in self._outside:
            while start < end:
                opening = _OPENS_NAMESPACE.match(flat, start, end)
                following = opening.end() if opening else min(body.statement_end(start), end)
                if flat.find(b"(", start, following) >= 0 and _OUTSIDE_STATEMENT.match(
                    flat, start, following
                ):
                    statements.append(Span(start, following))
                start = following
        is_kept = [
            self._is_about_gpus and statics.global_variables([flat[slice(*span)]]) for span in statements
        ]
        once = [
            Region(*span, Role.ONCE | Role.KEPT)
            for span, kept in zip(statements, is_kept, strict=True)
            if kept
        ]
        functions = self._with_events(Function(MODULE, (), 0, 0, 0, (), []), (), body, statements, once)
        filings = [event for span in self._outside for event in _filings(flat, span)]
        module = functions[0]
        return [
            Function(MODULE, (), 0, 0, 0, (), in_context(module.events + filings, (), len(flat))),
            *functions[1:],
        ]


def _completed(
    head: Function, written: Sequence[outline.Parameter], events: list[Event], file: CppFile, body: Span
) -> Function:
    parameters = []
    for each in written:
        default = file.text(each.span).partition("=")[2].strip() if each.has_default else None
        default = default and (NULL if default in api.NULL_STREAMS else "")
        is_tensor = bool(api.TENSOR_TYPE.search(each.type))
        is_stream = bool(api.STREAM_TYPE.search(each.type)) and "*" not in each.type
        parameters.append(Parameter(each.name, each.type, default, is_tensor, is_stream))
    takes_tensor = any(each.is_tensor for each in parameters) or (
        parameters and _BOXED_TENSOR.search(file.flat, *body)
    )
    traits = Trait.TAKES_TENSOR * bool(takes_tensor) | Trait.VARIADIC * any(
        "..." in each.type for each in written
    )
    return Function(head.name, head.scope, head.start, head.end, head.traits | traits, parameters, events)


def _filings(flat: bytes, span: Span) -> Iterator[Event]:
    """Yield an event for each `MACRO(key, CUDA, function)` outside the functions."""
    for call in MACRO_CALL.finditer(flat, max(span.start - 1, 0), span.end):
        if files_for_gpu(call):
            words = re.finditer(rb"\w++(?!::)", call[2])
            names = [word for word in words if word[0].decode() not in api.GPU_BACKENDS]
            if len(names) > 1:
                key, name = names[0], names[-1]
                start = call.start(2) + name.start()
                yield Event(Role.FILES, start, start + len(name[0]), name[0].decode(), [key[0].decode()])
