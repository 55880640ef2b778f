"""A project as the rules see it: who calls whom, what is guarded, and what a call leads to."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rawguard.lint.api import habits
from rawguard.lint.api.tables import holds
from rawguard.lint.graph import extensions
from rawguard.lint.graph.files import Files, Wanted
from rawguard.lint.graph.modules import Modules
from rawguard.lint.graph.notes import LAYOUT
from rawguard.lint.graph.screens import Needs
from rawguard.lint.graph.search import Path, Search
from rawguard.lint.graph.trace import traced
from rawguard.lint.model import MODULE, Event, Function, Trait
from rawguard.lint.paths import is_library_path
from rawguard.lint.roles import Role

if TYPE_CHECKING:
    from rawguard.lint.config import Config
    from rawguard.lint.graph.cpp_calls import CppCalls
    from rawguard.lint.graph.python_calls import PythonCalls

Result = TypeVar("Result")
Among = Callable[[Function, "Program"], list[Event]]
Enters = Callable[[Event, Function, "Program"], bool]

_NAMES_A_FUNCTION = Role.CALL | Role.INDEXED | Role.BINDS | Role.SPAWNS | Role.FILES
# How far to look for a selection inside the functions that are called. Deeper ones serve other ends.
_SELECTION_DEPTH = 3


class Question(NamedTuple):
    """What to look for behind a call."""

    roles: int
    passes_over: int = 0  # the events that have any of these roles
    among: Among | None = None  # gives the events of a function that count, if not all do
    names: str = ""  # a pattern for the calls to follow, which spares resolving the others
    enters: Enters | None = None  # tells whether to follow a call into a function
    depth: int | None = None  # the most calls to follow
    stays_in_python: bool = False  # It follows no call into C++, which spares the search for bindings.


class Binding(NamedTuple):
    event: Event
    exported: str  # the name that Python calls it by
    function: Function


class Program:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.trace = files.trace
        self.root = files.project.root

    @traced
    def once(self, work: Callable[[Function, Program], Result], function: Function) -> Result:
        """Return what a rule works out about a function, which is remembered for all that ask."""
        return work(function, self)

    # Files

    @cached_property
    def _cpp(self) -> CppCalls:
        from rawguard.lint.graph.cpp_calls import CppCalls

        return CppCalls(self.files)

    @cached_property
    def _python(self) -> PythonCalls:
        from rawguard.lint.graph.python_calls import PythonCalls

        return PythonCalls(self.files, self._modules)

    @cached_property
    def _modules(self) -> Modules:
        return Modules(self.root, self.files.project.paths)

    def config(self, path: str) -> Config:
        return self.files.project.config_for(path)

    @traced
    def is_library(self, path: str) -> bool:
        """Tell whether other code uses a file. One beside the packages that none imports is a script."""
        if not is_library_path(path, self.root):
            return False
        file, modules = self.files.use(path), self._modules
        if not file.is_python:
            return not (file.source.has("main") and "main" in file.syntax.functions)
        self.trace.note(LAYOUT)
        if file.source.data.startswith(b"#!") or not modules.has_packages or modules.is_in_package(path):
            return not file.source.data.startswith(b"#!")
        module = path.removesuffix(".py")
        folder, name = module.split(os.sep)[-2:]
        importers = filter(modules.is_in_package, self._python.importers(name))
        return any(
            self._python.imports(each, folder) or modules.top_level(name, each) == module
            for each in importers
        )

    def is_imported(self, path: str) -> bool:
        """Tell whether the library's own code may import a Python file."""
        name = os.path.basename(path).removesuffix(".py")
        return name == "__init__" or any(each != path for each in self._python.importers(name))

    @traced
    def file_named(self, name: str, user: str) -> str | None:
        """Return the file at a path from another's folder, or else the only one whose path ends so."""
        self.trace.note(LAYOUT)
        paths = [path for path in self.files.project.paths if path.endswith(os.sep + name)]
        beside = os.path.normpath(os.path.join(os.path.dirname(user), name))
        return beside if beside in self.files.project.paths else paths[0] if len(paths) == 1 else None

    @traced
    def selects_devices(self) -> bool:
        """Tell whether the project selects a device anywhere."""
        return any(self.files.any_root(Role.GUARD | Role.SELECTS))

    # Calls

    def targets(self, event: Event) -> list[list[Function]]:
        """Return a list of candidates for each function that an event runs. Mostly there is one of one."""
        return self._targets(event) if event.roles & _NAMES_A_FUNCTION else []

    @traced
    def _targets(self, event: Event) -> list[list[Function]]:
        if not event.function.is_python:
            return self._cpp.targets(event)
        found = self.python_callees(event) or self._exported_as(event)
        return [found] if found else []

    def callees(self, event: Event) -> list[Function]:
        return [function for group in self.targets(event) for function in group]

    @traced
    def python_callees(self, event: Event) -> list[Function]:
        """Return the callees in Python of an event in Python."""
        return self._python.targets(event) if event.roles & _NAMES_A_FUNCTION else []

    def likely_callees(self, event: Event) -> list[Function]:
        """Return the callees, less the candidates for a name that means different things in several files."""
        groups = (group for group in self.targets(event) if len({each.path for each in group}) == 1)
        return [function for group in groups for function in group]

    def callers(self, function: Function) -> Iterator[Event]:
        """Yield the calls of a Python function in the nearest library code.

        Each costs a parse, so this is lazy.
        """
        calls = self._python.possible_callers(function, Role.CALL | Role.INDEXED)
        return (
            call
            for call in calls
            if function in self.python_callees(call) and self.is_library(call.function.path)
        )

    # Bindings

    @traced
    def bindings_in(
        self, function: Function
    ) -> dict[str, list[tuple[Event, str, Callable[[], list[Function]]]]]:
        """Return what a C++ function exports, itself or through macros, under both of each one's names."""
        may_use_macros = (
            function.name == MODULE or function.name.isupper() or function.traits & Trait.REGISTRAR
        )
        found: dict[str, list[tuple[Event, str, Callable[[], list[Function]]]]] = {}
        for event in function.marked:
            for name, exported, resolve in self._cpp.bindings(event, may_use_macros=bool(may_use_macros)):
                for key in {name, exported}:
                    found.setdefault(key, []).append((event, exported, resolve))
        return found

    def entry_points(self, function: Function) -> list[Function]:
        """Return the functions that take a tensor, and that a C++ function exports."""
        resolvers = {
            resolve: None for listed in self.bindings_in(function).values() for *_, resolve in listed
        }
        return [bound for resolve in resolvers for bound in resolve() if bound.traits & Trait.TAKES_TENSOR]

    @traced
    def _bindings_named(self, name: str) -> list[Binding]:
        return self._bindings_among(name, self._cpp.binders(name))

    def _bindings_among(self, name: str, binders: Iterable[Function]) -> list[Binding]:
        listed = (each for binder in binders for each in self.bindings_in(binder).get(name, ()))
        return [Binding(event, exported, bound) for event, exported, resolve in listed for bound in resolve()]

    def bindings_of(self, function: Function) -> list[Binding]:
        """Return the bindings that make a C++ function an entry point, if it takes a tensor."""
        if function.is_python or not function.traits & Trait.TAKES_TENSOR:
            return []
        found = (
            self._bindings_among(function.name, function.outermost.family)
            if function.is_nested
            else self._bindings_named(function.name)
        )
        likeness = {
            binding: extensions.likeness(function.path, binding.event.function.path)
            for binding in found
            if binding.function is function
        }
        # Extensions that share a folder may each export a function of this name, and mean their own.
        return [
            binding
            for binding, own in likeness.items()
            if own == max(likeness[rival] for rival in likeness if rival.exported == binding.exported)
        ]

    def _exported_as(self, call: Event) -> list[Function]:
        holder, _, name = (
            call.targets[-1].removesuffix(".default").rpartition(".") if call.targets else ("", "", "")
        )
        if not name.isidentifier():
            return []
        homes = {
            binding.function: binding.event.function.path[len(self.root) :]
            for binding in self._bindings_named(name)
            if binding.exported == name and len(call.arguments) <= len(binding.function.parameters) + 1
        }
        return extensions.likeliest(holder, name, homes)

    def python_callers(self, binding: Binding) -> Iterator[Event]:
        """Yield the calls in Python of a function that a binding exports."""
        calls = self._python.mentions(binding.event.function.path, binding.exported, Role.CALL | Role.INDEXED)
        return (call for call in calls if binding.function in self.callees(call))

    # Guards

    def has(self, event: Event, roles: int) -> bool:
        return bool(event.roles & roles) or bool(roles & Role.LAUNCH and self._turns_out_a_launch(event))

    def _turns_out_a_launch(self, event: Event) -> bool:
        if event.roles & Role.HANDS_ON_STREAM:
            return not self.callees(event)
        if event.roles & Role.INDEXED:
            is_kernel = any(callee.traits & Trait.KERNEL for callee in self.callees(event))
            return is_kernel or bool(event.function.having(Role.COMPILES))
        return False

    @traced
    def unguarded(self, function: Function, minds_calls: bool = True) -> dict[Event, None]:
        """Return the events that no guard covers. With `minds_calls`, a call that selects a device is one."""
        found, selections = dict[Event, None](), list[Event]()
        for event in function.marked:
            while selections and selections[-1].until <= event.start:
                selections.pop()
            if not any(selection.leads_to(event) for selection in selections):
                found[event] = None
                if event.roles & Role.ANY_SELECTION or (minds_calls and self.selects(event)):
                    selections.append(event)
        return found

    def is_open(self, event: Event) -> bool:
        """Tell whether no guard of its own function's covers an event."""
        return event in self.unguarded(event.function)

    def selects(self, event: Event, depth: int = _SELECTION_DEPTH, *, encloses: bool = False) -> bool:
        """Tell whether a device may be selected after an event, or inside it. In doubt, it is."""
        if event.roles & Role.ANY_SELECTION:
            return True
        if not depth or not event.roles & Role.CALL:
            return False
        if holds(habits.PREPARES_THREAD, event.name) and not self.callees(event):
            return True
        # What a function returns is entered, if the function's own result is.
        is_likely = holds(habits.MAY_SELECT, event.name)
        encloses = bool(event.roles & (Role.ENTERS | Role.DECORATES)) or (encloses and is_likely)
        if event.function.is_python and not encloses and not is_likely:
            return False
        if event.roles & Role.DECORATES:
            return any(self._guards_what_it_wraps(callee, depth - 1) for callee in self.callees(event))
        callees = self._python.entered(event) if encloses and event.function.is_python else []
        return any(
            self._leaves_selected(callee, encloses, depth - 1) for callee in (*self.callees(event), *callees)
        )

    def _guards_what_it_wraps(self, decorator: Function, depth: int) -> bool:
        calls = [call for wrapper in decorator.family for call in wrapper.having(Role.CALLS_BACK)]
        if not calls:
            return self._leaves_selected(decorator, True, depth)
        return any(
            each.leads_to(call) and self.selects(each, depth)
            for call in calls
            for each in call.function.marked
        )

    @traced
    def _leaves_selected(self, function: Function, encloses: bool, depth: int) -> bool:
        events = [event for each in (function.family if encloses else [function]) for event in each.marked]
        runs_argument = any(event.callee and event.callee.parameter for event in function.events)
        # Otherwise a guard that it declares, itself or through a macro, ends with it.
        if not (encloses or runs_argument or function.traits & Trait.MACRO):
            events = [event for event in events if not _is_scoped(event)]
        return bool(function.traits & Trait.HOLDS_GUARD) or any(
            self.selects(each, depth, encloses=encloses) for each in events
        )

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

    @traced
    def summary_of(self, question: Question, function: Function) -> tuple[Event, ...] | None:
        """Return the shortest path from a function's start to an event with the roles asked for."""
        answers, trace = self.trace.answers, self.trace

        def onward(caller: Function, path: Path | None) -> Iterator[tuple[Event, Function]]:
            if question.depth is None or (path.length if path else 0) + 1 < question.depth:
                for call in self._events(question, caller):
                    for callee in self._entered(question, call):
                        reaches, notes = answers.get((question, callee), (True, frozenset()))
                        trace.rest_on(notes)
                        if reaches:
                            yield call, callee

        search = Search([function], onward)
        for reached, path in search:
            if found := next(
                (each for each in self._events(question, reached) if self.has(each, question.roles)), None
            ):
                steps = (*(path or ()), found)
                answers.update(
                    dict.fromkeys(((question, step.function) for step in steps), (True, trace.so_far()))
                )
                return steps
        if question.depth is None:
            answers.update(dict.fromkeys(((question, each) for each in search.seen), (False, trace.so_far())))
        return None

    def reaches(self, question: Question, function: Function) -> bool:
        """Tell whether a function has a summary. One that another's search has met needs none of its own."""
        if (answer := self.trace.answers.get((question, function))) is None:
            return self.summary_of(question, function) is not None
        self.trace.rest_on(answer[1])
        return bool(answer[0])

    def _events(self, question: Question, function: Function) -> Iterator[Event]:
        events = question.among(function, self) if question.among else function.marked
        return (event for event in events if not event.roles & question.passes_over)

    def _entered(self, question: Question, call: Event) -> list[Function]:
        if not call.roles & Role.CALL or not holds(question.names, call.name):
            return []
        callees = self.python_callees(call) if question.stays_in_python else self.callees(call)
        return [each for each in callees if not question.enters or question.enters(call, each, self)]

    # The functions whose findings may have a place in some others

    def above(
        self, functions: Iterable[Function], question: Question | None = None, starts: Needs = ()
    ) -> list[Function]:
        """Return these functions, and all that lead to them along the calls which a question follows.

        `starts` are the needs of the rule that asks. A caller is not read if it neither meets those, nor can
        be a step on the way to one that does.
        """

        def onward(callee: Function, path: Path | None) -> Iterator[tuple[Event, Function]]:
            depth = question.depth if question else None
            left = None if depth is None else depth - (path.length if path else 0)
            if left == 0:
                return
            names = question.names if question else ""
            wanted = Wanted(tuple(map(tuple, starts)), None if left == 1 else names)
            for event in self._all_callers(callee, wanted):
                if question is None or not event.roles & Role.CALL or self._follows(question, event, callee):
                    yield event, event.function

        return [function for function, _ in Search(functions, onward)]

    def _follows(self, question: Question, call: Event, callee: Function) -> bool:
        return call in self._events(question, call.function) and callee in self._entered(question, call)

    @traced
    def _all_callers(self, function: Function, wanted: Wanted) -> list[Event]:
        if function.name == MODULE:
            return []
        if function.is_python:
            events = self._python.possible_callers(function, _NAMES_A_FUNCTION, wanted)
            return [event for event in events if function in self.python_callees(event)]
        return [
            event for event in self._cpp.possible_callers(function, wanted) if function in self.callees(event)
        ]

    def below(self, functions: Iterable[Function], follows: Callable[[Event], bool]) -> list[Function]:
        """Return these functions, and all that they lead to along some calls."""

        def onward(caller: Function, _: Path | None) -> Iterator[tuple[Event, Function]]:
            return (
                (call, callee) for call in caller.marked if follows(call) for callee in self.callees(call)
            )

        return [function for function, _ in Search(functions, onward)]


def _is_scoped(event: Event) -> bool:
    scoped = Role.CONSTRUCTS | Role.ENTERS | Role.DECORATES | Role.GUARD | Role.STREAM_GUARD | Role.DEFERRED
    return bool(event.roles & scoped) or event.name.isupper()
