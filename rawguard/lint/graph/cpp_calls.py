"""Which of the project's functions and macros a C++ call means, and which events may mean a function."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from rawguard.findings.source import suffix_of
from rawguard.lint.api.cpp import LIBRARY_NAMESPACES
from rawguard.lint.facts.cpp.calls import UNKNOWN_CLASS, function_named, own_class
from rawguard.lint.facts.cpp.file import CppFacts, cpp_file
from rawguard.lint.facts.cpp.streams import may_be_several
from rawguard.lint.graph.files import BINDERS, Files, Wanted
from rawguard.lint.graph.trace import traced
from rawguard.lint.model import (
    CALL_OPERATOR,
    MODULE,
    NESTED,
    Event,
    Function,
    Term,
    Trait,
    passed,
    per_function,
)
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import as_bytes

_MOST_DEFINERS = 12  # A name that more files seem to define is ambiguous, and not worth their outlines.
_MOST_HEADERS = 2  # that seem to define a class
_DEEPEST_MACRO = 6
_DISTINCTIVE = 12  # From a method's name of so many letters, its class need not be known.
_COMPILED_ALONE = ("c", "cc", "cpp", "cxx", "cu", "hip")


class Call(NamedTuple):
    """What resolving a name needs to know of the place where it is used."""

    caller: Function
    start: int
    name: str
    via: str  # `a::b::`, or `Class.` for a method
    arity: int | None  # how many arguments it has, if that is known
    constructs: bool


class Expansion(NamedTuple):
    """A call or a binding that a macro makes of one of its arguments."""

    roles: int
    exported: str
    call: Call


def _call_of(event: Event, target: str) -> Call:
    owner, dot, name = target.rpartition("." if "." in target else "::")
    given = event.arguments
    count = (
        len(given)
        if event.roles & Role.CALL and event.kind == "call" and not any(map(may_be_several, given))
        else None
    )
    return Call(event.function, event.start, name, owner + dot, count, bool(event.roles & Role.CONSTRUCTS))


class CppCalls:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.trace = files.trace

    def targets(self, event: Event) -> list[list[Function]]:
        """Return a list of candidates for each function that an event runs."""
        groups = self._own_targets(event)
        for expansion in self.expansions(event):
            groups += self.named(expansion.call) if expansion.roles & Role.CALL else []
        if event.name.isupper() and event.arguments and event.arguments[0].path:
            groups += self._filed_under(event.arguments[0].last_name)
        return groups

    def _own_targets(self, event: Event) -> list[list[Function]]:
        return [group for target in event.targets for group in self.named(_call_of(event, target))]

    @traced
    def expansions(self, event: Event) -> list[Expansion]:
        return list(self._expansions(event, event, {}, 0)) if event.arguments else []

    def _expansions(self, use: Event, call: Event, outer: dict[str, Term], depth: int) -> Iterator[Expansion]:
        """`call` stands in a macro that `use` leads to, and `outer` holds what that macro is given."""
        for macro in (
            each for group in self._own_targets(call) for each in group if each.traits & Trait.MACRO
        ):
            given = {name: _substituted(value, outer) for name, value in passed(call, macro).items()}
            for inner in macro.having(Role.CALL | Role.BINDS):
                for target in inner.targets:
                    qualifiers, colons, name = target.rpartition("::")
                    if name in given and (named := function_named(given[name])):
                        found = _call_of(inner, qualifiers + colons + named)._replace(
                            caller=use.function, start=use.start
                        )
                        label = given.get(inner.via)
                        exported = inner.via if label is None else label.last_name or label.name
                        yield Expansion(inner.roles, exported, found)
                is_handed_on = any(each.parameter for each in inner.arguments)
                if (
                    inner.name.isupper()
                    and inner.name not in given
                    and is_handed_on
                    and depth < _DEEPEST_MACRO
                ):
                    yield from self._expansions(use, inner, given, depth + 1)

    @traced
    def _filed_under(self, key: str) -> list[list[Function]]:
        modules = (function for function in self.binders(key) if function.name == MODULE)
        filings = (event for module in modules for event in module.having(Role.FILES) if event.via == key)
        return [group for filing in filings for group in self._own_targets(filing)]

    def bindings(
        self, event: Event, *, may_use_macros: bool
    ) -> Iterator[tuple[str, str, Callable[[], list[Function]]]]:
        """Yield the name of each function that an event exports, its name in Python, and what resolves it."""
        if event.roles & Role.BINDS:
            found = [Expansion(event.roles, event.via, _call_of(event, target)) for target in event.targets]
        else:
            found = self.expansions(event) if may_use_macros and event.name.isupper() else []
        for roles, exported, call in found:
            if roles & Role.BINDS:
                yield call.name, exported, partial(self._bound, call)

    @traced
    def _bound(self, call: Call) -> list[Function]:
        """Return the functions that a binding names. A constructor has no address, so it is none of them."""
        named = (function for group in self.named(call) for function in group)
        return [each for each in named if not (each.traits & Trait.METHOD and each.scope[-1] == each.name)]

    def binders(self, word: str) -> Iterator[Function]:
        """Yield the functions that may bind or file something, and that hold a word."""
        for path in self.files.with_word(word, BINDERS):
            self.trace.note(path)
            for name in self._binders_in(path):
                file = self.files.open(path)
                if any(file.source.data.find(as_bytes(word), *span) >= 0 for span in file.spans_of(name)):
                    yield from (
                        each for function in self.files.functions(path, name) for each in function.family
                    )

    @traced
    def _binders_in(self, path: str) -> list[str]:
        return self.files.screen(self.files.use(path)).roots([[Role.BINDS]])

    def named(self, call: Call) -> list[list[Function]]:
        caller = call.caller
        if call.name.startswith(NESTED):
            return [[function] for function in caller.outermost.family if function.name == call.name]
        if call.name in ("", UNKNOWN_CLASS) or any(
            parameter.name == call.name for parameter in caller.parameters
        ):
            return []
        if call.via.startswith(UNKNOWN_CLASS) and not (call := self._with_class(call)).name:
            return []
        found = [] if call.via == "." and len(call.name) < _DISTINCTIVE else self._nearest(call)
        if not found and (via := self._behind_alias(call)):
            found = self._nearest(call._replace(via=via))
        if not found and call.name == "apply" and call.via.endswith("::"):  # It runs an autograd Function.
            found = self._nearest(call._replace(name="forward", arity=call.arity and call.arity + 1))
        if len(found) < 2 or len({function.path for function in found}) > 1:
            return [found] if found else []
        if found[0].traits & Trait.MACRO and not found[0].traits & Trait.VARIANT:
            # A macro that is defined again and again means its latest text.
            earlier = [macro for macro in found if macro.span.start < call.start or macro.path != caller.path]
            return [] if caller.traits & Trait.MACRO else [[macro] for macro in earlier[-1:]]
        primaries = {
            (each.scope, *(p.type for p in each.parameters))
            for each in found
            if not each.traits & Trait.VARIANT
        }
        return [found] if len(primaries) > 1 else [[function] for function in found]

    def _behind_alias(self, call: Call) -> str:
        """Return a call's `via` with its class's own name, if the method's header gives that an alias."""
        owner = own_class(call.via.rstrip(".:"))
        if not owner or owner in LIBRARY_NAMESPACES:
            return ""
        headers = set(self._headers_defining(call.name))
        naming = headers.intersection(self.files.with_word(owner, "cpp")) if headers else headers
        for path in sorted(naming) if len(naming) <= _MOST_HEADERS else ():
            file = self.files.use(path)
            if isinstance(file, CppFacts) and owner in file.syntax.aliases:
                start, _ = file.syntax.aliases[owner][-1]
                return file.syntax.unaliased(owner, start + 1) + call.via.rpartition(owner)[2]
        return ""

    def _with_class(self, call: Call) -> Call:
        """Return the call of a member's method with that member's class, if a declaration is in sight."""
        scope, member = call.caller.scope, call.via[1:-1]
        if self.files.definers(call.name.removesuffix("()")):
            headers = self._headers_defining(scope[-1]) if scope else []
            for path in (call.caller.path, *(headers if len(headers) <= _MOST_HEADERS else ())):
                file = self.files.use(path)
                if isinstance(file, CppFacts) and (classes := file.classes_of(member)):
                    owner = classes.pop()
                    return call._replace(via=f"{owner}.") if owner and not classes else call._replace(name="")
        return call._replace(via=".")

    def _headers_defining(self, name: str) -> list[str]:
        return [path for path in self.files.definers(name) if suffix_of(path) not in _COMPILED_ALONE]

    def _nearest(self, call: Call) -> list[Function]:
        fitting: list[Function] = []
        for paths in self._definers(call):
            found = [
                each for path in paths for each in self.files.functions(path, call.name) if _fits(each, call)
            ]
            # Defaults may be in a declaration elsewhere, so too few arguments only make a fit less likely.
            if complete := [function for function in found if _has_enough_arguments(function, call)]:
                return complete
            fitting = fitting or found
        return fitting

    def _definers(self, call: Call) -> Iterator[list[str]]:
        """Yield the files that may define what is called, the likeliest first."""
        asker, name = call.caller.path, call.name.removesuffix("()")
        owner = call.via.rstrip(".:").rpartition(":")[2]
        if self.files.defines(asker, name) and (not owner or self.files.defines(asker, owner)):
            yield [asker]  # Most calls end here, and spare the search of the project.
        paths = self.files.definers(name)
        if paths and owner:
            with_class = set(self.files.definers(owner))
            yield from _by_nearness(asker, [path for path in paths if path in with_class])
            # What stands before `::` may be a namespace, which is no name that a file is found by.
            paths = [path for path in paths if path not in with_class and call.via.endswith(":")]
        yield from _by_nearness(asker, paths)

    def possible_callers(self, function: Function, wanted: Wanted) -> Iterator[Event]:
        """Yield the events of the functions that mention a function's name, its class or its key."""
        if function.is_nested:
            yield from (event for each in function.outermost.family for event in each.marked)
            return
        is_called_by_class = function.name in (CALL_OPERATOR, "forward")
        words = [*function.scope[-1:], function.name] if is_called_by_class else [function.name]
        for word in words:
            for event in self._mentions(word, wanted):
                if event.roles & Role.FILES and event.name == word and event.via not in words:
                    words.append(event.via)
                yield event

    def _mentions(self, word: str, wanted: Wanted) -> Iterator[Event]:
        for path in self.files.with_word(word, "cpp"):
            file = self.files.use(path)
            assert isinstance(file, CppFacts)
            meanings = file.syntax.aliases.items()
            aliases = [alias for alias, meant in meanings if any(word in each for _, each in meant)]
            for function in self.files.mentioning(file, [word, *aliases], wanted):
                by_word = _events_by_word(function)
                events = {each for key in (word, "apply", *aliases) for each in by_word.get(key, ())}
                yield from (function.marked[position] for position in sorted(events))


@per_function
def _events_by_word(function: Function) -> dict[str, list[int]]:
    """Return, for each name, the positions of the marked events that call it or are given it."""
    by_word: dict[str, list[int]] = {}
    for position, event in enumerate(function.marked):
        given = (each.last_name or each.name for argument in event.arguments for each in argument.written())
        called = (word for target in event.targets for word in re.split(r"[.:?()]", target))
        for word in {event.name, *given, *called}:
            by_word.setdefault(word, []).append(position)
    return by_word


def _substituted(value: Term, given: dict[str, Term]) -> Term:
    named = value.parts[0] if value.kind == "address" else value
    return given.get(named.name, value) if named.parameter else value


def _fits(function: Function, call: Call) -> bool:
    caller, traits, scope = call.caller, function.traits, function.scope
    is_visible = function.path == caller.path or suffix_of(function.path) not in _COMPILED_ALONE
    if traits & (Trait.MACRO | Trait.FILE_LOCAL) and not is_visible:
        return False
    if traits & Trait.MACRO:
        return not call.via and not call.constructs
    if call.arity is not None and call.arity > len(function.parameters) and not traits & Trait.VARIADIC:
        return False
    if scope[-1:] == (call.name,):
        return not call.via.endswith(".")  # It is a constructor.
    if call.constructs:
        return False
    if call.via.endswith("."):
        return bool(scope) and call.via in (".", f"{scope[-1]}.") and not traits & Trait.VIRTUAL
    if call.via:
        qualifiers = tuple(call.via.split("::")[:-1])
        # A namespace's name may be a macro, or be opened by one.
        return scope[-len(qualifiers) :] == qualifiers or (
            not traits & Trait.METHOD and qualifiers[-1].isupper()
        )
    if not scope or caller.traits & Trait.MACRO or scope[-1] in caller.scope:
        return True
    if caller.name == MODULE:  # Its namespace is not known.
        return not traits & Trait.METHOD
    return scope[-1] in cpp_file(caller).usings


def _by_nearness(asker: str, paths: list[str]) -> Iterator[list[str]]:
    """Yield the asker's own file, then those in its folder and below, then one folder up, and so on."""
    if asker in paths:
        yield [asker]
    folder = asker
    while paths and folder != (folder := os.path.dirname(folder)):
        prefix = os.path.join(folder, "")
        near = [path for path in paths if path.startswith(prefix) and path != asker]
        if len(near) > _MOST_DEFINERS:
            return
        yield near
        paths = [path for path in paths if not path.startswith(prefix)]


def _has_enough_arguments(function: Function, call: Call) -> bool:
    needed = sum(each.default is None and "..." not in each.type for each in function.parameters)
    return call.arity is None or call.arity >= needed
