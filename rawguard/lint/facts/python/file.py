"""A Python file as rules see it: its functions by name, each read on first use, and what its names mean."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from rawguard.findings.source import Source, Span
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.python import embedded, events
from rawguard.lint.model import MODULE, NESTED, Event, File, Function, Term, Trait
from rawguard.lint.roles import Role
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.outline import logical_lines
from rawguard.lint.syntax.python.tree import identify
from rawguard.lint.syntax.words import as_bytes
from rawguard.lint.values.names import OWN, names_of
from rawguard.lint.values.python import Module

if TYPE_CHECKING:
    from rawguard.lint.facts.cpp.file import CppFacts

FUNCTION, CLASS = "def", "class"


class PythonFacts:
    is_python: Literal[True] = True

    def __init__(self, source: Source, guards: tuple[str, ...]) -> None:
        self.path = source.path
        self.source = source
        self.syntax = PythonFile(source)
        self.own_guards = guards
        self._functions: dict[str, list[Function]] = {}
        self._mentions: dict[tuple[str, ...], list[Function]] = {}
        self._embedded: dict[int, CppFacts] = {}

    def text(self, span: Span) -> str:
        return self.syntax.text(span)

    def identify(self, span: Span) -> tuple[str, str]:
        return identify(self.syntax, span)

    def place(self, span: Span) -> tuple[File, Span]:
        return self, span

    @cached_property
    def module(self) -> Module:
        return Module(self.syntax, self)

    @property
    def has_read_any(self) -> bool:
        return bool(self._functions) or "module" in self.__dict__

    @contextmanager
    def for_a_while(self) -> Iterator[None]:
        """Afterwards, let go of the functions that were read in the meantime."""
        module = self.__dict__.get("module")
        kept = dict(self._functions), dict(self._mentions), dict(module.read if module else {})
        yield
        self._functions, self._mentions, read = kept
        if module:
            module.read = read
        else:
            self.__dict__.pop("module", None)

    # Finding functions

    @property
    def names(self) -> list[str]:
        return [*self.syntax.functions, MODULE]

    def name_at(self, offset: int) -> str:
        definition = self.syntax.function_at(offset)
        return definition.qualified_name if definition else MODULE

    def names_for(self, offset: int) -> list[str]:
        """Return `name_at`, and for a place in a decorator the function that it decorates."""
        decorated = self.syntax.function_decorated_at(offset)
        return [MODULE, decorated.qualified_name] if decorated else [self.name_at(offset)]

    def heirs_of(self, offset: int) -> list[str]:
        """Return the word by which other functions call the one that holds an offset."""
        definition = self.syntax.function_at(offset)
        return [definition.name] if definition else []

    def spans_of(self, name: str) -> list[Span]:
        return (
            self.syntax.outside
            if name == MODULE
            else [each.span for each in self.syntax.functions.get(name, ())]
        )

    def span_around(self, offset: int) -> Span:
        """Return the function that holds an offset, or else the stretch between two."""
        definition, outside = self.syntax.function_at(offset), self.syntax.outside
        return (
            definition.span
            if definition
            else outside[bisect_right(outside, (offset, len(self.source.data))) - 1]
        )

    def lines_of(self, span: Span) -> list[Span]:
        return list(logical_lines(self.syntax.code, span))

    def holding(self, text: str) -> list[Function]:
        names = dict.fromkeys(
            self.name_at(each.start()) for each in re.finditer(re.escape(as_bytes(text)), self.syntax.code)
        )
        return [function for name in names for function in self.functions(name)]

    def mentioning(self, *words: str) -> list[Function]:
        """Return the functions in which any of these words stands, less the kernels."""
        if words not in self._mentions:
            names = dict.fromkeys(self.name_at(span.start) for span in self.syntax.places.of(words))
            self._mentions[words] = [function for name in names for function in self.functions(name)]
        return self._mentions[words]

    def functions(self, name: str) -> list[Function]:
        """Return the functions of one name, such as `Class.method`. A kernel is given with no events."""
        if name not in self._functions:
            definitions, module = self.syntax.functions.get(name, ()), self.module
            read = [
                module.head(each) if _is_kernel(module.head(each)) else module.function(each)
                for each in definitions
            ]
            # Roles may rest on what another function returns, which may lead back here.
            self._functions[name] = [module.body] if name == MODULE else read
            for function in (each for outer in self._functions[name] for each in outer.family):
                self._describe(function)
        return self._functions[name]

    def kernel_body(self, kernel: Function) -> Function:
        definition = self.syntax.function_at(kernel.span.start)
        return kernel if kernel.outer or definition is None else self.module.function(definition)

    def kernels(self, name: str) -> list[Function]:
        return [kernel for piece in self.compiled for kernel in piece.kernels(name)]

    def own_callees(self, call: Event) -> list[Function]:
        return self.own_functions(call.callee, call.function)

    def own_functions(self, value: Term | None, user: Function) -> list[Function]:
        """Return the functions that an `f` or a `self.f` is, if each that it may be is the file's own."""
        callees = []
        for name in names_of(value):
            family = user.outermost.family if name.startswith(NESTED) else ()
            plain = name.removeprefix(OWN).replace("().", ".", 1) if name.startswith(OWN) else ""
            found = [each for each in family if each.name == name] or (
                self.functions(plain) if plain in self.syntax.functions else []
            )
            if not found:
                return []
            callees += found
        return callees

    # What names mean

    def lookup(self, name: str) -> Term:
        return self.module.lookup(name)[0]

    def meaning(self, name: str) -> list[str]:
        """Return FUNCTION, or CLASS and the bases, or else what the name is another name for."""
        if name in self.syntax.functions:
            return [FUNCTION]
        if record := self.module.classes.get(name):
            return [CLASS, *(dotted for base in record.bases for dotted in names_of(base))]
        others = () if "." in name else names_of(self.lookup(name))
        return [other for other in others if not other.startswith(("builtins.", "?"))]

    def other_names(self, word: str, *, with_classes: bool = False) -> set[str]:
        """Return the module's other names for a word: imports, aliases, instances, and perhaps subclasses."""
        if not self.syntax.module_may_use(word):
            return self.syntax.imported_as(word) - {word}
        found = self._names_by_word.get(word, set())
        return {name for name in found if with_classes or name not in self.module.classes} - {word}

    @cached_property
    def _names_by_word(self) -> dict[str, set[str]]:
        module, by_word = self.module, dict[str, set[str]]()
        for name, variable in module.variables.items():
            values = module.classes[name].bases if name in module.classes else variable.values
            for word in re.findall(r"\w+", " ".join(other for value in values for other in names_of(value))):
                by_word.setdefault(word, set()).add(name)
        return by_word

    def members_holding(self, words: set[str]) -> list[str]:
        """Return the members that a method sets to something which is named by one of these words."""
        places = self.syntax.places.of(words)
        names = {self.name_at(span.start) for span in places if self.syntax.may_be_kept(span.start)}
        methods = (each for name in sorted(names) for each in self.functions(name))
        members = (
            variable
            for each in methods
            for name, variable in each.variables.items()
            if name.startswith("self.")
        )
        held = ((member.name[5:], " ".join(names_of(value))) for member in members for value in member.values)
        return sorted({member for member, name in held if not words.isdisjoint(re.findall(r"\w+", name))})

    # C++ in strings

    def embedded(self, string: Term) -> CppFacts:
        from rawguard.lint.facts.cpp.file import CppFacts

        if string.start not in self._embedded:
            source = Source(f"{self.path}.cu", embedded.as_cpp(self.syntax, string))
            self._embedded[string.start] = CppFacts(source, self.own_guards, self, string.start)
        return self._embedded[string.start]

    @cached_property
    def compiled(self) -> list[CppFacts]:
        """The C++ in the strings that the file passes to a compiler."""
        words = [word for word in api.COMPILERS if self.source.has(word)]
        aliases = [alias for word in words for alias in sorted(self.other_names(word))]
        families = (
            each
            for function in (self.mentioning(*words, *aliases) if words else ())
            for each in function.family
        )
        strings = {
            string.start: string
            for each in families
            for call in each.calls
            for string in embedded.compiled_strings(call)
        }
        return [self.embedded(strings[start]) for start in sorted(strings)]

    # Roles and traits

    @cached_property
    def _may_launch(self) -> bool:
        return any(as_bytes(part) in self.syntax.code for part in api.KERNEL_PARTS)

    def _describe(self, function: Function) -> None:
        if _is_kernel(function):
            function.traits |= Trait.KERNEL
            return
        bases = self.meaning(".".join(function.scope))[1:] if function.scope and not function.outer else []
        function.traits |= _traits(function, is_autograd=any(base.endswith("Function") for base in bases))
        _type_parameters(function)
        events.give_roles(function, self.own_guards, may_launch=self._may_launch)
        for call in function.marked if any(map(self.source.has, api.KERNEL_MAKERS)) else ():
            if any(name.endswith("()") and self._compiles(name[:-2]) for name in call.targets):
                call.roles |= Role.LAUNCH | Role.COMPILED
        if function.name == "run" and "threading.Thread" in bases:
            start = Event("mention", Term("closure"), *function.span, function.body, function.span)
            start.function, start.roles = function, Role.SPAWNS
            start.targets = [OWN + function.qualified_name]
            function.marked.insert(0, start)

    def _compiles(self, name: str) -> bool:
        """Tell whether the file's function of this name compiles a kernel, itself or through a helper."""
        names = [name]
        for each in names:
            last = each.rpartition(".")[2].removeprefix(OWN) if each.startswith(OWN) else None
            for definition in (each for each in self.syntax.definitions if each.name == last):
                calls = (call for inner in self.module.function(definition).family for call in inner.calls)
                callees = (
                    events.kernel_in(call.callee) if call.callee.kind == "index" else call.callee
                    for call in calls
                    if call.callee
                )
                names += {other for callee in callees for other in names_of(callee)}.difference(names)
        return any(api.CALLS.get(each, 0) & Role.COMPILES for each in names)


def python_file(function: Function) -> PythonFacts:
    assert isinstance(function.file, PythonFacts)
    return function.file


def decorator_names(function: Function) -> list[str]:
    """Return how each of a function's decorators is written, less any arguments."""
    return [function.file.text(events.decorator_callee(each).span) for each in function.decorators]


def _is_kernel(function: Function) -> bool:
    return any(spells(api.KERNEL_DECORATOR, name) for name in decorator_names(function))


def _traits(function: Function, *, is_autograd: bool) -> int:
    decorators = decorator_names(function)
    is_hidden = not all(holds(api.TRANSPARENT_DECORATOR, name) for name in decorators)
    is_generator = any(event.kind == "yield" for event in function.events)
    traits = {
        Trait.OPERATOR: (is_autograd and function.name == "forward")
        or any(holds(api.OPERATOR_DECORATOR, name) for name in decorators),
        Trait.BACKWARD: function.name == "backward"
        and (is_autograd or any("ctx" in each.name for each in function.parameters)),
        Trait.LAZY: is_generator or is_hidden or function.traits & Trait.ASYNC,
    }
    return sum(trait for trait, applies in traits.items() if applies)


def _type_parameters(function: Function) -> None:
    """Note which parameters are tensors, and leave out the one that a call does not give, such as `self`."""
    calls = (call for each in function.family for call in each.calls if call.name.endswith("_like"))
    copied = {first.variable for call in calls if (first := call.argument(0))}
    named = [each for each in function.parameters if each.name not in ("self", "cls", "ctx")]
    for parameter in named:
        # The first thing that a `forward` is given is a tensor, though nothing in it may show that.
        is_input = function.name == "forward" and bool(function.scope) and parameter is named[0]
        is_used_as_one = (
            is_input or parameter in copied or not parameter.members.isdisjoint(api.TENSOR_ATTRIBUTES)
        )
        parameter.is_tensor = (
            holds(api.TENSOR_ANNOTATION, parameter.type) if parameter.type else is_used_as_one
        )
    if any(each.is_tensor for each in named) or (
        function.outer and function.outer.traits & Trait.TAKES_TENSOR
    ):
        function.traits |= Trait.TAKES_TENSOR
    is_bound = function.scope and not function.outer and "staticmethod" not in decorator_names(function)
    has_context = function.traits & (Trait.OPERATOR | Trait.BACKWARD) and any(
        "ctx" in each.name for each in function.parameters[:1]
    )
    if is_bound or has_context:
        del function.parameters[:1]
