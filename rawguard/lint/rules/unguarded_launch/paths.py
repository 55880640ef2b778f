"""Follows calls from every entry point of a project, for as long as no guard is in force."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.facts.cpp.guards import guards_in
from rawguard.lint.facts.cpp.launches import Launch, launches
from rawguard.lint.rules.unguarded_launch.bindings import Binding, bindings
from rawguard.lint.rules.unguarded_launch.bodies import Body, Call
from rawguard.lint.rules.unguarded_launch.resolution import Resolver
from rawguard.lint.syntax.cpp.file import CppFile
from rawguard.lint.workspace.project import Project

_CURRENT = rb"(?:\w*::)*(?:current_device|getCurrentDeviceIndex)\s*\(\s*\)"
_CHECKS_CURRENT_DEVICE = re.compile(rb"[=!]=\s*%s|current_device\s*\(\s*\)\s*[=!]=" % _CURRENT)
# How far to look for a selection inside the functions that are called. Deeper ones serve other ends.
_SELECTION_DEPTH = 3


class Step(NamedTuple):
    caller: Body
    call: Call


class UnguardedPath(NamedTuple):
    binding: Binding
    steps: tuple[Step, ...]
    body: Body  # the one that launches
    launch: Launch


def unguarded_paths(project: Project) -> dict[str, list[UnguardedPath]]:
    """The shortest path to each unguarded launch, under every file that is on any path to it."""
    search = _Search(project)
    # Asking whether each call selects a device is costly, so a first pass finds where that can matter.
    rough = search.explore(None)
    exact = search.explore(rough.leading_to({path.body for path in rough.paths}))
    binders: dict[Body, set[CppFile]] = {}
    for binding in search.bindings:
        binders.setdefault(binding.entry, set()).add(binding.file)
    by_file: dict[str, list[UnguardedPath]] = {}
    for path in exact.paths:
        bodies = exact.leading_to({path.body})
        for file in {file for body in bodies for file in (body.file, *binders.get(body, ()))}:
            by_file.setdefault(file.source.path, []).append(path)
    return by_file


class _Reached(NamedTuple):
    paths: list[UnguardedPath]
    callers: dict[Body, set[Body]]

    def leading_to(self, targets: set[Body]) -> set[Body]:
        seen, stack = set(targets), list(targets)
        while stack:
            fresh = self.callers.get(stack.pop(), set()) - seen
            seen |= fresh
            stack += fresh
        return seen


class _Search:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._resolver = Resolver(project)
        self._selects: dict[tuple[Body, int], bool] = {}
        self.bindings = list(bindings(project, self._resolver))

    def explore(self, only: set[Body] | None) -> _Reached:
        """Breadth first. With `only`, it enters no other bodies, and minds the calls that select a device."""
        reached, seen = _Reached([], {}), set()
        queue: deque[tuple[Body, Binding, tuple[Step, ...]]]
        queue = deque((binding.entry, binding, ()) for binding in self.bindings)
        while queue:
            body, binding, steps = queue.popleft()
            if body in seen or (only is not None and body not in only):
                continue
            seen.add(body)
            guarded = list(self._own_guards(body))
            for call in body.calls(skip=guarded):
                for callee in self._resolver.callees(body, call):
                    reached.callers.setdefault(callee, set()).add(body)
                    queue.append((callee, binding, (*steps, Step(body, call))))
                if only is not None and self._call_selects(body, call, _SELECTION_DEPTH):
                    guarded.append(Span(call.span.end, body.span.end))
            for launch in launches(body.file, body.span, in_macro=body.is_macro):
                if not any(reach.holds(launch.span.start) for reach in guarded):
                    reached.paths.append(UnguardedPath(binding, steps, body, launch))
        return reached

    def _own_guards(self, body: Body) -> Iterator[Span]:
        own = self._project.settings.config_for(body.file.source.path).guards
        yield from (guard.reach for guard in guards_in(body.file, body.span, own, in_macro=body.is_macro))
        if body.code.find(b"urrent", *body.span) >= 0 and (
            check := _CHECKS_CURRENT_DEVICE.search(body.code, *body.span)
        ):
            yield Span(check.start(), body.span.end)

    def _call_selects(self, caller: Body, call: Call, depth: int) -> bool:
        """Whether a device may still be selected after the call. In doubt, it is."""
        candidates = self._resolver.candidates(caller, call) if depth else []
        return any(self._leaves_device_selected(callee, depth - 1) for callee in candidates)

    def _leaves_device_selected(self, body: Body, depth: int) -> bool:
        if (body, depth) not in self._selects:
            self._selects[body, depth] = self._holds_lasting_guard(body) or any(
                self._call_selects(body, call, depth)
                for call in body.calls(skip=[])
                if not _ends_with(body, call)
            )
        return self._selects[body, depth]

    def _holds_lasting_guard(self, body: Body) -> bool:
        file, function = body.file, body.function
        own = self._project.settings.config_for(file.source.path).guards
        if function is None:
            return any(self._own_guards(body))
        if _CHECKS_CURRENT_DEVICE.search(body.code, *body.span):
            return True
        # A guard outlives a function that returns it, and a constructor whose class has it as a member.
        record = file.class_at(function.span.start) if function.scope[-1:] == (function.name,) else None
        outside = record.body if record else Span(function.span.start, function.name_span.start)
        if any(guards_in(file, outside, own)):
            return True
        return any(guard.kind == "selection" for guard in guards_in(file, body.span, own))


def _ends_with(body: Body, call: Call) -> bool:
    """A guard that a function declares, itself or through a macro, ends with the function."""
    return body.function is not None and (call.is_construction or call.name.isupper())
