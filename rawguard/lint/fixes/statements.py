"""Which statement holds an event, where it starts, and which events a guard must come before."""

from __future__ import annotations

from collections.abc import Sequence

from rawguard.findings.source import Source, Span
from rawguard.lint.graph.program import Program, Question
from rawguard.lint.model import Block, Event, Function
from rawguard.lint.roles import Role

_OF_THE_CURRENT_DEVICE = Question(
    Role.READS | Role.READS_INDEX | Role.NEEDS_CONTEXT | Role.CREATES | Role.BARE_CUDA | Role.COMPILES,
    Role.DEFERRED | Role.DECORATES,
    enters=lambda call, helper, program: not helper.having(Role.ANY_SELECTION),
    depth=3,
)


def statement_in(block: Block, event: Event) -> Span:
    """Return the statement that stands directly in a block, and holds an event of that block's."""
    statement = event.statement
    for inner in event.block.outward():
        if inner is block:
            break
        statement = inner.statement
    return statement


def above_comments(source: Source, statement: int, marker: str) -> int:
    """Return where a statement's line starts, or else the comments that stand directly above it."""
    line, comment = source.line_start(statement), source.indent_at(statement) + marker
    while line and source.line_text(line - 1).startswith(comment):
        line = source.line_start(line - 1)
    return line


def blocks_around(events: Sequence[Event]) -> list[Block]:
    """Return the blocks that hold all these events, the innermost first."""
    shared = set.intersection(*(set(event.block.outward()) for event in events))
    return [block for block in events[0].block.outward() if block in shared]


def on_the_current_device(function: Function, program: Program) -> list[Event]:
    """Return the unguarded events that launch, allocate or ask something there, be it through a helper."""
    return [
        event
        for event in program.unguarded(function)
        if program.has(event, Role.LAUNCH) or program.summary(_OF_THE_CURRENT_DEVICE, event)
    ]
