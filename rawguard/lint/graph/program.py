"""A project as the rules see it: who calls whom, what is guarded, and what a call leads to."""

from __future__ import annotations

import copy
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from rawguard.findings.source import language_of
from rawguard.lint.api import python as api
from rawguard.lint.api.roles import Role
from rawguard.lint.api.tables import PREPARES_THREAD
from rawguard.lint.facts import model
from rawguard.lint.facts.model import Event, Function, Trait
from rawguard.lint.finding import Label
from rawguard.lint.graph import extensions
from rawguard.lint.graph.cpp_calls import CppCalls
from rawguard.lint.graph.facts import Facts
from rawguard.lint.graph.modules import Modules
from rawguard.lint.graph.python_calls import PythonCalls
from rawguard.lint.graph.search import Path, Search, steps_of
from rawguard.lint.workspace.project import is_library_path

if TYPE_CHECKING:
    from rawguard.lint.scan import Reader

_NAMES_A_FUNCTION = Role.CALL | Role.INDEXED | Role.BINDS | Role.SPAWNS | Role.FILES
# How far to look for a selection inside the functions that are called. Deeper ones serve other ends.
_SELECTION_DEPTH = 3


class Question(NamedTuple):
    """What to look for behind a call."""

    roles: int
    passes_over: int = 0  # events with any of these roles
    minds_guards: bool = False  # and those under a guard of their own function's
    names: re.Pattern[str] | None = None  # the calls to follow, which spares resolving the others
    enters: Callable[[Event, Function], bool] | None = None  # whether to follow a call into a function
    depth: int | None = None  # the most calls to follow


class Program:
    def __init__(self, root: str, facts: Facts) -> None:
        self.root = root
        self.facts = facts
        self._cpp = CppCalls(facts)
        self._summaries: dict[Question, dict[Function, tuple[Event, ...] | None]] = {}
        self._reaching: set[tuple[Question, Function]] = set()
        self._selects: dict[tuple[Function, bool, int], bool] = {}
        self._unguarded: dict[tuple[Function, bool], list[Event]] = {}
        self._callers: dict[Function, Iterator[Event]] = {}

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.root, self.facts.records)

    @cached_property
    def python(self) -> PythonCalls:
        return PythonCalls(self.facts, self.modules)

    # Files

    def is_library(self, path: str) -> bool:
        """Tell whether other code uses the file. One beside the packages that none imports is a script."""
        survey = self.facts.records[path].survey
        if not survey or not survey.is_library or not is_library_path(path, self.root):
            return False
        if not is_python(path) or not self.modules.has_packages or self.modules.is_in_package(path):
            return True
        module = path.removesuffix(".py")
        folder, name = module.split(os.sep)[-2:]
        with_folder = self.facts.files_with(path, model.IMPORTS, folder)
        importers = filter(self.modules.is_in_package, self.facts.files_with(path, model.IMPORTS, name))
        return any(each in with_folder or self.modules.top_level(name, each) == module for each in importers)

    def home(self, place: Event | Function) -> Reader:
        """Return the file of an event or a function, as a finding or a label names it."""
        path = place.function.path if isinstance(place, Event) else place.path
        return self.facts.reader(path, path)

    def file(self, function: Function) -> Any:
        """Return the parsed C++ or Python file that holds a function, for a fix to edit."""
        return self.home(function).file

    def label(self, place: Event | Function, text: str, *, is_fault: bool = False) -> Label:
        return Label(place.span, text, self.home(place), is_fault)

    def steps(self, paths: Iterable[Path | None], text: str) -> list[Label]:
        """Return a label for each call on these paths. `{}` in the text stands for the caller."""
        return [self.label(call, text.format(call.function.title)) for call in steps_of(paths)]

    # Calls

    def targets(self, event: Event) -> list[list[Function]]:
        """Return a list of candidates for each function that an event runs. Mostly there is one of one."""
        if event.targets is None:
            if not event.roles & _NAMES_A_FUNCTION:
                event.targets = []
            elif is_python(event.function.path):
                event.targets = self.python.targets(event) or self._exported_as(event)
            else:
                event.targets = self._cpp.targets(event)
        return event.targets

    def callees(self, event: Event) -> list[Function]:
        return [function for group in self.targets(event) for function in group]

    def likely_callees(self, event: Event) -> list[Function]:
        """Return the callees, less the candidates for a name that means different things in several files."""
        groups = (group for group in self.targets(event) if len({each.path for each in group}) == 1)
        return [function for group in groups for function in group]

    def bindings(self, function: Function) -> Iterator[tuple[Event, Function]]:
        """Yield what a C++ function exports to Python, itself or through macros."""
        for event in function.events:
            is_macro = event.roles & Role.CALL and event.name.isupper() and function.may_bind
            for binding in self._cpp.expansions(event, self.targets(event)) if is_macro else [event]:
                if binding.roles & Role.BINDS:
                    yield from ((binding, bound) for bound in self.callees(binding))

    def entry_points(self, function: Function) -> Iterator[tuple[Event, Function]]:
        return (pair for pair in self.bindings(function) if pair[1].traits & Trait.TAKES_TENSOR)

    def _exported_as(self, call: Event) -> list[list[Function]]:
        asker = call.function.path
        holder, _, name = call.name.removesuffix(".default").rpartition(".")
        found = {
            bound: binding.function.path
            for path in self.facts.files_with(asker, model.BINDS, name)
            for root in self.facts.records[path].survey.roots  # type: ignore[union-attr]
            for function in self.facts.unit(asker, path, root)
            for binding, bound in self.bindings(function)
            if binding.arguments[0] == name and len(call.arguments) <= len(bound.parameters) + 1
        }
        chosen = extensions.likeliest(
            holder, name, {bound: path[len(self.root) :] for bound, path in found.items()}
        )
        return [chosen] if chosen else []

    def callers(self, function: Function) -> Iterator[Event]:
        """Return the calls of a Python function in library code. Each costs a parse, so this is lazy."""
        if function not in self._callers:
            events = self.python.possible_callers(function)
            calls = (call for call in events if function in self.callees(call))
            self._callers[function] = itertools.tee(
                call for call in calls if self.is_library(call.function.path)
            )[0]
        return copy.copy(self._callers[function])

    def python_callers(self, binding: Event, bound: Function) -> Iterator[Event]:
        """Yield the calls in Python of a function that a binding exports."""
        calls = (
            self.python.mentions(binding.function.path, binding.arguments[0]) if binding.arguments[0] else ()
        )
        return (call for call in calls if bound in self.callees(call))

    # Meanings

    def has(self, event: Event, roles: int) -> bool:
        return bool(event.roles & roles) or bool(roles & Role.LAUNCH and self._turns_out_a_launch(event))

    def _turns_out_a_launch(self, event: Event) -> bool:
        if event.roles & Role.HANDS_ON_STREAM:
            return not self.callees(event)
        if event.roles & Role.INDEXED:
            is_kernel = any(callee.traits & Trait.KERNEL for callee in self.callees(event))
            return is_kernel or bool(event.function.having(Role.COMPILES))
        return False

    def unguarded(self, function: Function, *, exactly: bool = True) -> list[Event]:
        """Return the events that no guard covers. Unless `exactly`, the calls that hold one do not count."""
        if (function, exactly) not in self._unguarded:
            found, selections = [], list[Event]()
            for event in function.events:
                while selections and selections[-1].until <= event.start:
                    selections.pop()
                if not any(selection.leads_to(event) for selection in selections):
                    found.append(event)
                    if event.roles & Role.ANY_SELECTION or (exactly and self.selects(event)):
                        selections.append(event)
            self._unguarded[function, exactly] = found
        return self._unguarded[function, exactly]

    def is_open(self, event: Event) -> bool:
        """Tell whether no guard of its own function's covers an event."""
        return event in self.unguarded(event.function)

    def selects(self, event: Event, depth: int = _SELECTION_DEPTH) -> bool:
        """Tell whether a device may be selected after an event, or inside it. In doubt, it is."""
        if event.roles & Role.ANY_SELECTION:
            return True
        encloses = bool(event.roles & (Role.ENTERS | Role.DECORATES))
        if not depth or not event.roles & Role.CALL:
            return False
        if PREPARES_THREAD.search(event.last_name) and not self.callees(event):
            return True
        if is_python(event.function.path) and not encloses and not api.MAY_SELECT.search(event.last_name):
            return False
        if event.roles & Role.DECORATES:
            return any(self._guards_what_it_wraps(callee, depth - 1) for callee in self.callees(event))
        return any(self._leaves_selected(callee, encloses, depth - 1) for callee in self.callees(event))

    def _guards_what_it_wraps(self, decorator: Function, depth: int) -> bool:
        wrappers = [each for each in decorator.unit if each.having(Role.CALLS_BACK)]
        if not wrappers:
            return self._leaves_selected(decorator, True, depth)
        return any(
            selection.leads_to(call) and self.selects(selection, depth)
            for wrapper in wrappers
            for call in wrapper.having(Role.CALLS_BACK)
            for selection in wrapper.events
        )

    def _leaves_selected(self, function: Function, encloses: bool, depth: int) -> bool:
        key = function, encloses, depth
        if key not in self._selects:
            inside = [each for each in function.unit if each is function or (encloses and each.is_nested)]
            events = [event for each in inside for event in each.events]
            called = {event.name for event in events}
            runs_argument = function.having(Role.CALLS_BACK) or any(
                each.name in called for each in function.parameters
            )
            # Otherwise a guard that it declares, itself or through a macro, ends with it.
            is_open = encloses or runs_argument or function.traits & Trait.MACRO
            lasting = events if is_open else [event for event in events if not _is_scoped(event)]
            if encloses:
                lasting = [_as_entered(event) for event in lasting]
            self._selects[key] = bool(function.traits & Trait.HOLDS_GUARD) or any(
                self.selects(event, depth) for event in lasting
            )
        return self._selects[key]

    # Summaries

    def summary(self, question: Question, event: Event) -> tuple[Event, ...] | None:
        """Return the shortest path from an event to one with the roles asked for, with both ends."""
        if event.roles & question.passes_over:
            return None
        if self.has(event, question.roles):
            return (event,)
        rests = (self.summary_of(question, callee) for callee in self._entered(question, event))
        rest = min(filter(None, rests), key=len, default=None)
        return rest and (event, *rest)

    def summary_of(self, question: Question, function: Function) -> tuple[Event, ...] | None:
        """Return the shortest path from a function's start to an event with the roles asked for."""
        known = self._summaries.setdefault(question, {})
        if function in known:
            return known[function]

        def onward(caller: Function, path: Path | None) -> Iterator[tuple[Event, Function]]:
            if question.depth is None or (path.length if path else 0) + 1 < question.depth:
                for call in self._events(question, caller):
                    callees = self._entered(question, call)
                    yield from ((call, callee) for callee in callees if known.get(callee, True))

        search = Search([function], onward)
        for reached, path in search:
            if found := next(
                (e for e in self._events(question, reached) if self.has(e, question.roles)), None
            ):
                known[function] = *(path or ()), found
                self._reaching.update((question, event.function) for event in known[function] or ())
                return known[function]
        known.update(dict.fromkeys(search.seen if question.depth is None else [function]))
        return None

    def reaches(self, question: Question, function: Function) -> bool:
        """Tell whether a function has a summary. One on another's path needs no search of its own."""
        return (question, function) in self._reaching or self.summary_of(question, function) is not None

    def _events(self, question: Question, function: Function) -> Iterator[Event]:
        events = self.unguarded(function, exactly=False) if question.minds_guards else function.events
        return (event for event in events if not event.roles & question.passes_over)

    def _entered(self, question: Question, call: Event) -> list[Function]:
        if not call.roles & Role.CALL or (question.names and not question.names.search(call.last_name)):
            return []
        return [each for each in self.callees(call) if not question.enters or question.enters(call, each)]


def is_python(path: str) -> bool:
    return path.endswith(".py") or language_of(path) == "python"


def _is_scoped(event: Event) -> bool:
    is_declared = event.roles & (Role.CONSTRUCTS | Role.ENTERS | Role.DECORATES) or event.name.isupper()
    return bool(is_declared or event.roles & (Role.GUARD | Role.STREAM_GUARD | Role.DEFERRED))


def _as_entered(event: Event) -> Event:
    """Return a call as if it were entered, as the result of a function that returns a context manager is."""
    if not event.roles & Role.CALL or not api.MAY_SELECT.search(event.last_name):
        return event
    return event.like(roles=event.roles | Role.ENTERS)
