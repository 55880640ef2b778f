from __future__ import annotations

from collections.abc import Iterator

from rawguard.lint.api.roles import Role
from rawguard.lint.facts import model
from rawguard.lint.facts.model import Event, Function
from rawguard.lint.finding import Finding
from rawguard.lint.graph.program import Program
from rawguard.lint.graph.search import Path, Search

_DEPTH = 3  # Further on, a thread's work is as likely to select its device in some way that is out of sight.


def check(function: Function, program: Program) -> Iterator[Finding]:
    for start in function.having(Role.SPAWNS):
        for body in program.likely_callees(start) if program.is_library(function.path) else ():
            use = _first_use(body, program)
            if use and program.facts.files_with(function.path, model.SELECTS, model.ANY):
                first, *_ = use
                labels = [program.label(start, "the thread starts here")]
                labels += [program.label(step, "and gets here") for step in list(use)[1:]]
                yield Finding(
                    "thread-without-device",
                    first.span,
                    f"{body.title} runs on a new thread, which is on GPU 0 until it selects a device, "
                    f"and `{use.event.via or use.event.name}` uses that one",
                    "Pass the device to the thread, and select it first.",
                    labels=tuple(labels),
                    file=program.home(first),
                    subject=(body.qualified_name, "thread"),
                )


def _first_use(body: Function, program: Program) -> Path | None:
    def onward(caller: Function, path: Path | None) -> Iterator[tuple[Event, Function]]:
        for call in program.unguarded(caller) if not path or path.length < _DEPTH - 1 else ():
            if call.roles & Role.CALL and not call.roles & Role.DEFERRED and not program.selects(call):
                yield from ((call, callee) for callee in program.likely_callees(call))

    for function, path in Search([body], onward):
        if function.having(Role.NEEDS_CONTEXT):
            for event in program.unguarded(function):
                if event.roles & Role.NEEDS_CONTEXT and not event.roles & Role.DEFERRED:
                    return Path(event, path)
    return None
