"""What both languages share when they read a function, in one pass from its top to its end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tree_sitter import Node

from rawguard.findings.source import Span
from rawguard.lint.model import (
    CHANGING,
    IMPORTED,
    INTEGER,
    NO_TRAITS,
    TENSOR,
    Block,
    Event,
    Function,
    Term,
    Variable,
    unknown,
)

Changes = dict[Variable, Term]

# A variable stands for its value only up to this many terms, since `a = a + a` doubles them.
_MAX_SIZE = 500
_CHANGING = frozenset({CHANGING})


class Reading:
    """Holds what each variable is at the point that is being read, and collects the events so far."""

    keeps_new_variables = True  # A variable that one branch makes lives on after it.

    def __init__(self, function: Function) -> None:
        self.function = function
        self.block = function.body
        self.statement = function.body.span
        self.values: Changes = {}
        self._journal: list[tuple[Variable, Term | None]] = []  # each change, with the value before it
        self._copies: list[Term] | None = None  # made since the outermost open loop began
        self._loose: list[Event | Block] = []  # in the expression that is being read, with no holder yet

    # Events and blocks

    def mark(self) -> int:
        """Note the start of an expression, for `emit`."""
        return len(self._loose)

    def emit(self, kind: str, term: Term, start: int, end: int, mark: int) -> Event:
        """Add an event, which holds those that were made since the mark."""
        event = Event(kind, term, start, end, self.block, self.statement)
        event.function = self.function
        loose = self._loose
        if len(loose) > mark:
            for held in loose[mark:]:
                held.holder = event
            del loose[mark:]
        if kind == "call" or kind == "yield":
            loose.append(event)
        self.function.events.append(event)
        return event

    def value(self, node: Node | None) -> Term:
        raise NotImplementedError

    def test(self, node: Node | None) -> Term:
        """Read a condition."""
        mark = self.mark()
        term = self.value(node)
        self.emit("test", term, term.start, term.end, mark)
        return term

    def open(self, kind: str, start: int, end: int, test: Term | None = None) -> Block:
        self.block = block = Block(kind, start, end, self.block, self.statement)
        block.test = test
        self.function.blocks.append(block)
        return block

    def close(self, block: Block, *, is_in_expression: bool = False) -> None:
        assert block.parent
        self.block, self.statement = block.parent, block.statement
        if is_in_expression:
            self._loose.append(block)

    def finish(self) -> None:
        """Give each event the offset past which nothing runs after it."""
        limits = {self.function.body: self.function.body.end}
        for block in self.function.blocks:
            assert block.parent
            limits[block] = block.end if block.leaves else limits[block.parent]
        for event in self.function.events:
            event.until = event.until or limits[event.block]

    # Variables

    def copy(self, value: Term, start: int, end: int, variable: Variable | None) -> Term:
        """Return a value as it is written at another place. A loop may yet turn out to change it."""
        copy = value.written_at(start, end, variable)
        if self._copies is not None:
            self._copies.append(copy)
        return copy

    def assign(self, variable: Variable, value: Term) -> None:
        variable.values.append(value)
        self._set(variable, unknown(variable.name, value.end, [value]) if value.size > _MAX_SIZE else value)

    def _set(self, variable: Variable, value: Term) -> None:
        self._journal.append((variable, self.values.get(variable)))
        self.values[variable] = value

    def apart(self, read: Callable[[], object]) -> Changes:
        """Read code that may not run, and return its changes without making them."""
        journal, start = self._journal, len(self._journal)
        read()
        changes = {variable: self.values[variable] for variable, _ in journal[start:]}
        while len(journal) > start:
            variable, before = journal.pop()
            if before is None:
                del self.values[variable]
            else:
                self.values[variable] = before
        return changes

    def join(self, ways: Sequence[Changes], site: int) -> None:
        """Make the changes of whichever of these ways the code takes."""
        for variable in {variable: None for changes in ways for variable in changes}:
            before = self.values.get(variable)
            if before is not None or self.keeps_new_variables:
                values = [changes[variable] for changes in ways if variable in changes]
                if len(values) == len(ways) == 1:
                    self._set(variable, values[0])
                else:
                    self._set(variable, self._either(variable, before, values, len(values) < len(ways), site))

    def loop(self, read: Callable[[], object], span: Span) -> None:
        """Read a loop. What it changes was not what it seemed in the reads that came before the change."""
        outer = self._copies
        self._copies = copies = list[Term]()
        changes = self.apart(read)
        self._copies = outer
        heads = {
            variable: self._either(variable, before, [last], True, span.start, _CHANGING)
            for variable, last in changes.items()
            if (before := self.values.get(variable)) is not None
        }
        corrected = set()
        for copy in copies if heads else ():
            assert copy.source
            if id(copy.source) in corrected:
                copy.become(copy.source)
            elif copy.variable in heads and copy.source is self.values[copy.variable]:
                copy.become(heads[copy.variable])
            else:
                continue
            corrected.add(id(copy))
        if outer is not None:
            outer += copies
        for variable, last in changes.items():
            if variable in heads:
                self._set(variable, heads[variable].changed(site=span.end))
            elif self.keeps_new_variables:
                self._set(variable, either(variable.name, [last], span.end))

    def _either(
        self,
        variable: Variable,
        before: Term | None,
        values: list[Term],
        may_stay: bool,
        site: int,
        traits: frozenset[str] = NO_TRAITS,
    ) -> Term:
        if before is None:
            return either(variable.name, values, site)
        earlier = self.copy(before, site, site, variable)
        steps = [_steps_from(before, value) for value in values]
        if all(steps):
            counts = all(step.name == "++" or step.number == 1 for each in steps for step in each)
            merged = Term("carried", "++" if counts else variable.name, (earlier,), site, site, site)
            merged.number = -variable.span.end  # Two counters may start alike, and step at different times.
        else:
            merged = either(variable.name, [earlier, *values] if may_stay else values, site, traits)
        if not self.keeps_new_variables:  # In C++ the declaration says what it is, whatever it holds.
            merged.traits, merged.type = merged.traits | before.traits & {INTEGER, TENSOR}, before.type
        return merged


def either(name: str, values: Iterable[Term], site: int, traits: frozenset[str] = NO_TRAITS) -> Term:
    """Return a variable that has one of these values. A module that may be missing counts as there."""
    values = list(values)
    present = [value for value in values if value.kind != "none"]
    if present and all(IMPORTED in value.traits and value.path == present[0].path for value in present):
        return present[0]
    return unknown(name, site, values, traits)


def _steps_from(before: Term, value: Term) -> list[Term]:
    """Return the steps, such as `+= 1`, by which a value was made from an earlier one, if it was."""
    steps = []
    while value.kind in ("updated", "carried"):
        steps.append(value)
        value = value.parts[0]
        if value.original is before.original:
            return steps
    return []
