"""Which of the project's functions and macros a C++ call means."""

from __future__ import annotations

import os
from collections.abc import Iterator

from rawguard.findings.source import suffix_of
from rawguard.lint.api.roles import Role
from rawguard.lint.facts import model
from rawguard.lint.facts.model import MEMBER, MODULE, NESTED, Event, Function, Trait
from rawguard.lint.graph.facts import Facts

_MAX_DEFINERS = 12  # A name that more files seem to define is ambiguous, and not worth their outlines.
_MAX_HEADERS = 2  # that seem to define a class
_MAX_MACRO_DEPTH = 6
_DISTINCTIVE = 12  # letters in a method's name, from which its class need not be known
_COMPILED_ALONE = ("c", "cc", "cpp", "cxx", "cu", "hip")


class CppCalls:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def targets(self, call: Event) -> list[list[Function]]:
        """Return a list of candidates for each function that the call runs."""
        groups = self._named(call)
        for expanded in self.expansions(call, groups):
            groups += self._named(expanded) if expanded.roles & Role.CALL else []
        if call.name.isupper() and call.arguments:
            groups += self._filed_under(call, call.arguments[0])
        return groups

    def expansions(self, call: Event, groups: list[list[Function]], depth: int = 0) -> Iterator[Event]:
        """Yield the events in which a macro names one of its arguments, as they are where it is used."""
        for macro in (each for group in groups for each in group if each.traits & Trait.MACRO):
            given = model.passed(call, macro)
            for inner in macro.having(Role.CALL | Role.BINDS) if any(given.values()) else ():
                arguments = [given.get(argument, argument) for argument in inner.arguments]
                qualifiers, colons, name = given.get(inner.name, inner.name).rpartition("::")
                via = inner.via + qualifiers + colons
                event = call.like(roles=inner.roles, name=name, arguments=arguments, via=via)
                if inner.name in given:
                    yield from [event] * bool(name)
                elif name.isupper() and depth < _MAX_MACRO_DEPTH and arguments != inner.arguments:
                    yield from self.expansions(event, self._named(inner), depth + 1)

    def _filed_under(self, call: Event, key: str) -> Iterator[list[Function]]:
        asker = call.function.path
        for path in self._facts.files_with(asker, model.FILES, key):
            for module in self._facts.unit(asker, path, MODULE)[:1]:
                for filing in module.having(Role.FILES):
                    yield from self._named(filing) if filing.arguments[0] == key else ()

    def _named(self, call: Event) -> list[list[Function]]:
        caller = call.function
        if call.name.startswith(NESTED):
            return [[function] for function in caller.unit if function.name == call.name]
        if not call.name or any(parameter.name == call.name for parameter in caller.parameters):
            return []
        call = self._with_class(call) if call.via.startswith(MEMBER) else call
        found = [] if call.via == "." and len(call.name) < _DISTINCTIVE else self._nearest(call)
        if not found and call.name == "apply" and call.via.endswith("::"):  # of an autograd Function
            found = self._nearest(call.like(name="forward", arguments=["", *call.arguments]))
        if len(found) < 2:
            return [found] if found else []
        if len({function.path for function in found}) > 1:
            return [found]
        if found[0].traits & Trait.MACRO and not found[0].traits & Trait.VARIANT:
            # A macro that is defined again and again means its latest text.
            earlier = [macro for macro in found if macro.start < call.start or macro.path != caller.path]
            return [] if caller.traits & Trait.MACRO else [[macro] for macro in earlier[-1:]]
        primaries = {
            (function.scope, *(parameter.type for parameter in function.parameters))
            for function in found
            if not function.traits & Trait.VARIANT
        }
        return [found] if len(primaries) > 1 else [[function] for function in found]

    def _with_class(self, call: Event) -> Event:
        """Return the call of a member's method with that member's class, if a declaration is in sight."""
        asker, scope, member = call.function.path, call.function.scope, call.via[1:-1]
        if self._facts.files_with(asker, model.DEFINES, call.name):
            homes = self._facts.files_with(asker, model.DEFINES, scope[-1]) if scope else []
            headers = [path for path in homes if suffix_of(path) not in _COMPILED_ALONE]
            for path in (asker, *headers * (len(headers) <= _MAX_HEADERS)):
                if classes := self._facts.ask(asker, path, "class_of", member):
                    is_known = len(classes) == 1 and classes[0]
                    return call.like(via=f"{classes[0]}.") if is_known else call.like(name="")
        return call.like(via=".")

    def _nearest(self, call: Event) -> list[Function]:
        asker = call.function.path
        fitting: list[Function] = []
        for paths in self._definers(call):
            units = (self._facts.unit(asker, path, call.name) for path in paths)
            found = [function for unit in units for function in unit if self._fits(function, call)]
            # Defaults may be in a declaration elsewhere, so too few arguments only make a fit less likely.
            if complete := [function for function in found if _has_enough_arguments(function, call)]:
                return complete
            fitting = fitting or found
        return fitting

    def _definers(self, call: Event) -> Iterator[list[str]]:
        """Yield the files that may define what is called, the likeliest first."""
        asker = call.function.path
        paths = self._facts.files_with(asker, model.DEFINES, call.name.removesuffix("()"))
        owner = call.via.rstrip(".:").rpartition(":")[2]
        if paths and owner:
            with_class = set(self._facts.files_with(asker, model.DEFINES, owner))
            yield from _by_nearness(asker, [path for path in paths if path in with_class])
            # What stands before `::` may be a namespace, which a survey need not list.
            paths = [path for path in paths if path not in with_class and call.via.endswith(":")]
        yield from _by_nearness(asker, paths)

    def _fits(self, function: Function, call: Event) -> bool:
        caller, traits, scope = call.function, function.traits, function.scope
        is_visible = function.path == caller.path or suffix_of(function.path) not in _COMPILED_ALONE
        if function.is_nested or (traits & (Trait.MACRO | Trait.FILE_LOCAL) and not is_visible):
            return False
        if traits & Trait.MACRO:
            return not call.via and not call.roles & Role.CONSTRUCTS
        count = _count(call)
        if count is not None and count > len(function.parameters) and not traits & Trait.VARIADIC:
            return False
        if scope[-1:] == (call.name,):
            return not call.via.endswith(".")  # a constructor
        if call.roles & Role.CONSTRUCTS:
            return False
        if call.via.endswith("."):
            is_of_class = call.via == "." or scope[-1:] == (call.via[:-1],)
            return bool(scope) and is_of_class and not traits & Trait.VIRTUAL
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
        return scope[-1] in (self._facts.ask(caller.path, caller.path, "usings") or ())


def _by_nearness(asker: str, paths: list[str]) -> Iterator[list[str]]:
    """Yield the asker's own file, then those in its folder and below, then one folder up, and so on."""
    if asker in paths:
        yield [asker]
    folder = asker
    while paths and folder != (folder := os.path.dirname(folder)):
        prefix = os.path.join(folder, "")
        near = [path for path in paths if path.startswith(prefix) and path != asker]
        if len(near) > _MAX_DEFINERS:
            return
        yield near
        paths = [path for path in paths if not path.startswith(prefix)]


def _count(call: Event) -> int | None:
    """Return the number of a call's arguments, if that is known."""
    is_call = call.roles & (Role.CALL | Role.HANDS_ON_STREAM)
    return len(call.arguments) if is_call and f"{model.SPLAT}=" not in call.arguments else None


def _has_enough_arguments(function: Function, call: Event) -> bool:
    count = _count(call)
    needed = sum(each.default is None and "..." not in each.type for each in function.parameters)
    return count is None or count >= needed
