"""Which of the project's functions a Python call means, and which calls mean a function."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.lint.api.roles import Role
from rawguard.lint.facts import model
from rawguard.lint.facts.model import MODULE, NESTED, Event, Function
from rawguard.lint.graph.facts import Facts
from rawguard.lint.graph.modules import Modules
from rawguard.lint.syntax.python.surface import BASES, CLASS, FUNCTION, OWN

_STEP = re.compile(r"\(\)|\^|[^.()^]+")
_CALLED_AS = {"forward": "apply", "backward": "apply"}  # on an autograd Function
_MAX_CALLING_FILES = 40


class _Object(NamedTuple):
    kind: str  # module, instance, bases, FUNCTION or CLASS
    path: str  # of a module, without its suffix
    name: str = ""


class PythonCalls:
    def __init__(self, facts: Facts, modules: Modules) -> None:
        self._facts = facts
        self._modules = modules
        self._known: dict[tuple[str, str], list[Function]] = {}

    def targets(self, call: Event) -> list[list[Function]]:
        caller = call.function
        found: list[Function] = []
        for name in filter(None, call.name.split("|")):
            if name.startswith(NESTED):
                own = [function for function in caller.unit if function.name == name]
                found += own or [
                    f for f in self._facts.unit(caller.path, caller.path, MODULE) if f.name == name
                ]
            else:
                found += self.functions(caller.path, name)
                if call.roles & (Role.ENTERS | Role.DECORATES):
                    found += self.functions(caller.path, f"{name}().__enter__")
        return [list(dict.fromkeys(found))] if found else []

    def functions(self, path: str, name: str) -> list[Function]:
        """Return the functions that calling a dotted name runs, as the file at `path` writes it."""
        if (path, name) not in self._known:
            search = _Search(self._facts, self._modules, path)
            called = (
                function for each in search.objects(path, name) for function in search.when_called(each)
            )
            units = (self._facts.unit(path, each.path, each.name) for each in dict.fromkeys(called))
            self._known[path, name] = [
                function for unit in units for function in unit if not function.is_nested
            ]
        return self._known[path, name]

    def possible_callers(self, function: Function) -> Iterator[Event]:
        """Yield the events that may call a function, by their names alone. Its own file's come first."""
        if function.is_nested:
            events = (event for each in function.unit for event in each.events)
            yield from (event for event in events if function.name in event.name.split("|"))
        elif function.name in ("__init__", "__call__", *_CALLED_AS) and function.scope:
            yield from self.mentions(function.path, function.scope[-1], within=function.path)
        else:
            owner = function.scope[-1] if function.scope else ""
            yield from self.mentions(function.path, function.name, within=function.path, owner=owner)

    def mentions(
        self, asker: str, name: str, *, within: str | None = None, owner: str = ""
    ) -> Iterator[Event]:
        """Yield the calls in library code that mention a name, or another name for it."""
        names, first = [name], [within] if within else []
        for each in names:
            paths = self._facts.files_with(asker, model.USES, each)
            if owner and each == name:
                with_owner = set(self._facts.files_with(asker, model.USES, owner))
                paths = [path for path in paths if path in with_owner]
            nearest = sorted(paths, key=lambda path: -len(os.path.commonpath([path, asker])))
            for path in dict.fromkeys([*first, *nearest[:_MAX_CALLING_FILES]]):
                users, aliases = self._facts.ask(asker, path, "users", each) or ((), ())
                names += [alias for alias in aliases if alias not in names]
                spellings = {each, *aliases}
                for user in (function for unit in users for function in self._facts.unit(asker, path, unit)):
                    calls = user.having(Role.CALL | Role.INDEXED)
                    yield from (
                        call for call in calls if not spellings.isdisjoint(re.findall(r"\w+", call.name))
                    )
            first = []


class _Search:
    """Follows one name through modules, aliases and classes."""

    def __init__(self, facts: Facts, modules: Modules, asker: str) -> None:
        self._facts = facts
        self._modules = modules
        self._asker = asker
        self._seen: dict[tuple[str, str], list[_Object]] = {}

    def objects(self, path: str, name: str) -> list[_Object]:
        steps = _STEP.findall(name.removeprefix(OWN))
        if name.startswith("."):
            for _ in range(len(name) - len(name.lstrip("."))):
                path = os.path.dirname(path)
            found = [_Object("module", path)]
        elif name.startswith(OWN):
            found = self._defined(path, steps.pop(0)) if steps else []
        else:
            top = self._modules.top_level(steps.pop(0), path) if steps else None
            found = [_Object("module", top)] if top else []
        for step in steps:
            found = list(dict.fromkeys(result for each in found for result in self._step(each, step)))
        return found

    def _meaning(self, path: str, name: str) -> list[str]:
        return self._facts.ask(self._asker, path, "meaning", name) or []

    def _defined(self, path: str, name: str) -> list[_Object]:
        meaning = self._meaning(path, name)
        if meaning[:1] in ([FUNCTION], [CLASS]):
            return [_Object(meaning[0], path, name)]
        return self._through(path, name, meaning)

    def _through(self, path: str, name: str, others: list[str]) -> list[_Object]:
        if (path, name) not in self._seen:
            self._seen[path, name] = []  # in case it leads back to itself
            self._seen[path, name] = [each for other in others for each in self.objects(path, other)]
        return self._seen[path, name]

    def _step(self, holder: _Object, step: str) -> list[_Object]:
        if step in ("()", BASES):
            return [holder._replace(kind="instance" if step == "()" else "bases")] * (holder.kind == CLASS)
        if holder.kind == "module":
            file, child = self._modules.file_of(holder.path), self._modules.child(holder.path, step)
            return (self._defined(file, step) if file else []) or (
                [_Object("module", child)] if child else []
            )
        if holder.kind == FUNCTION:
            return []
        return self._member(holder, step) or (self._member(holder, "forward") if step == "apply" else [])

    def _member(self, record: _Object, name: str) -> list[_Object]:
        """Return a class's method or inner class, or else that of the first base that has one."""
        classes = [record]
        for each in classes:
            if each.kind != "bases" and (own := self._defined(each.path, f"{each.name}.{name}")):
                return own
            bases = self._through(each.path, each.name, self._meaning(each.path, each.name)[1:])
            classes += [base for base in bases if base.kind == CLASS and base not in classes]
        return []

    def when_called(self, callee: _Object) -> list[_Object]:
        if callee.kind == CLASS:
            return self._member(callee, "__init__")
        if callee.kind == "instance":
            return self._member(callee, "__call__") or self._member(callee, "forward")
        return [callee] * (callee.kind == FUNCTION)
