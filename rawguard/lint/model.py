"""The model of code that every rule sees, in C++ and in Python alike.

A `Function` holds `Event`s, which stand in `Block`s. `Term` is the one description of a value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, cast

from rawguard.findings.source import Source, Span
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import as_bytes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

LIBRARIES = ("torch", "numpy", "cupy")

# The traits of terms and variables.
PARAMETER = "parameter"
INTEGER = "integer"  # Indexing by it gives a view.
SCALAR = "scalar"
TENSOR = "tensor"  # It is declared so, in C++.
CHANGING = "changing"  # A loop changes it.
CONSTANT = "constant"  # It is fixed elsewhere, and so not to be taken as large.
IMPORTED = "imported"  # It is a module, or what a module holds.
UNPACKED = "unpacked"  # It is one of several targets of an assignment.
UNSET = "unset"  # It was declared with no value.
STATIC = "static"  # It outlives a call of its function.
PER_THREAD = "per thread"  # It is static, and each thread has its own.
MEMBER = "member"  # It is an attribute or a field, such as `self.x`.
NO_TRAITS: frozenset[str] = frozenset()


class Variable:
    """A parameter, a local or a global variable, or a member that a function stores to."""

    __slots__ = (
        "default",
        "fields",
        "is_array",
        "is_stream",
        "is_tensor",
        "members",
        "name",
        "span",
        "traits",
        "type",
        "values",
    )

    def __init__(self, name: str, span: Span, type: str = "", traits: frozenset[str] = NO_TRAITS) -> None:
        self.name = name
        self.span = span
        self.type = type  # as it is declared or annotated
        self.traits = traits
        self.default: Term | None = None
        self.values: list[Term] = []  # all that it is ever given
        self.fields: list[tuple[str, Term]] = []  # all that its members are given, in C++
        self.members: set[str] = set()  # the attributes and methods that are used on it
        self.is_array = self.is_tensor = self.is_stream = False

    @property
    def is_parameter(self) -> bool:
        return PARAMETER in self.traits


class Term:
    """A value. Casts, parentheses and braces are gone, and a variable is replaced by what it holds.

    Equal terms have equal values. The kinds are:

    number, text, real, none, ellipsis    literals; `real` is a float or a truth value
    variable                              a parameter, a global, or a variable that has no single value
    operation, comparison, logic          `a + b`, `a < b`, `a and b`; `name` is the operator
    list, splat, choice                   `(a, b)`, `*a`, `a if c else b`
    index, slice, attribute               `a[i, j]`, `i:j:k`, `a.b`
    method, function, or a library        a call; a method's receiver is its first part
    updated, carried                      after `a += b`, and after any number of those; `++` if each adds 1
    array, address, sizeof                `T a[n]`, whose one part is its size in bytes; `&a`; `sizeof(T)`
    filled, entered, item                 the `a` of `f(&a)`, of `with b as a`, and of `for a in b`
    template, closure, other              an f-string, named by its first text; a lambda; the rest
    """

    __slots__ = (
        "at", "end", "event", "keywords", "kind", "memo", "name", "number", "options", "owner", "parts",
        "path", "site", "size", "source", "start", "traits", "type", "variable",
    )  # fmt: skip

    def __init__(
        self,
        kind: str,
        name: str = "",
        parts: tuple[Term, ...] = (),
        start: int = 0,
        end: int = 0,
        site: int = 0,
        traits: frozenset[str] = NO_TRAITS,
    ) -> None:
        self.kind = kind
        self.name = name
        self.parts = parts
        self.keywords: tuple[tuple[str, Term], ...] = ()
        self.number = 0
        self.site = site  # Two calls may give two arrays, and a variable two values, however alike they look.
        self.traits = traits
        self.size = 1
        for part in parts:
            self.size += part.size
        # The rest says how the value came to be written here, and has no part in equality.
        self.start = self.at = start  # `at` is where its last name starts.
        self.end = end
        self.path = ""  # its qualified or dotted name, if it surely has one
        self.type = ""  # what it was declared as or cast to
        self.owner: Function | None = None  # the function whose annotation its type is
        self.options: list[Term] | Callable[[], list[Term]] | None = None  # See `choices`.
        self.event: Event | None = None  # the call that gives it
        self.variable: Variable | None = None  # the variable that is read here, or the parameter that it is
        self.source: Term | None = None  # the term that it is a copy of
        self.memo: dict[object, Any] | None = None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Term)
            and (self.site, self.number, self.name, self.kind)
            == (other.site, other.number, other.name, other.kind)
            and (self.parts, self.keywords) == (other.parts, other.keywords)
        )

    def __hash__(self) -> int:
        return hash((self.site, self.number, self.name))

    def __repr__(self) -> str:
        inside = ", ".join([*map(repr, self.parts), *(f"{key}={value!r}" for key, value in self.keywords)])
        return f"{self.kind}:{self.path or self.name or self.number}" + (f"({inside})" if inside else "")

    def become(self, other: Term) -> None:
        """Take another term's value, and keep this one's place."""
        self.kind, self.name, self.parts, self.keywords = other.kind, other.name, other.parts, other.keywords
        self.number, self.site, self.traits, self.size = other.number, other.site, other.traits, other.size
        self.path, self.options, self.event = other.path, other.options, other.event
        self.source, self.memo = other, None

    def written_at(self, start: int, end: int, variable: Variable | None) -> Term:
        """Return this value as it appears at another place, through a variable or a cast."""
        copy = Term.__new__(Term)
        # This is `become`, written out, as a third of all terms are made here.
        copy.kind, copy.name, copy.parts = self.kind, self.name, self.parts
        copy.keywords, copy.number, copy.site = self.keywords, self.number, self.site
        copy.traits, copy.size, copy.path = self.traits, self.size, self.path
        copy.options, copy.event, copy.source = self.options, self.event, self
        copy.memo = copy.owner = None
        copy.start, copy.at, copy.end, copy.variable, copy.type = start, start, end, variable, self.type
        return copy

    def changed(self, **fields: Any) -> Term:
        """Return another value that differs from this one in some fields."""
        copy = self.written_at(self.start, self.end, None)
        copy.source = None
        for field, value in fields.items():
            setattr(copy, field, value)
        return copy

    # How it is written

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def is_named(self) -> bool:
        """Whether a variable stands for the value here, so that its parts are written elsewhere."""
        return self.variable is not None

    @property
    def last_name(self) -> str:
        """The `c` of `a.b.c` or of `a::b::c`, as it is written here."""
        if self.variable:
            return self.variable.name.rpartition(".")[2]
        return self.name if self.kind in ("variable", "attribute") else ""

    @property
    def name_span(self) -> Span:
        name = self.last_name
        return Span(self.at, self.at + len(as_bytes(name))) if name else self.span

    @property
    def original(self) -> Term:
        """The term at the place where the value is made."""
        while self.source:
            self = self.source
        return self

    @property
    def parameter(self) -> Variable | None:
        """The parameter that the value is, if it is one."""
        return self.original.variable if PARAMETER in self.traits else None

    # Calls

    @property
    def callee(self) -> Term | None:
        return self.event.callee if self.event else None

    @property
    def is_array_call(self) -> bool:
        """Whether it is `x.f(a)` or `torch.f(x, a)`, which have the same parts."""
        return self.kind == "method" or self.kind in LIBRARIES

    def argument(self, position: int, *names: str) -> Term | None:
        """Return a part by its position or its keyword, unless it is absent or is None."""
        if position < len(self.parts):
            given: Term | None = self.parts[position]
        else:
            given = next((value for name, value in self.keywords if name in names), None)
        return None if given is None or given.kind == "none" else given

    def keyword(self, *names: str) -> Term | None:
        return self.argument(len(self.parts), *names)

    # What it may be

    @property
    def choices(self) -> list[Term]:
        """The values that a variable, a member or a condition may have, where those are in sight."""
        return self.options() if callable(self.options) else self.options or []

    def possible(self) -> list[Term]:
        """Return each value that it may be, through any number of choices."""
        if self.options is None:
            return [self]
        found, seen, pending = [], set(), [self]
        for term in pending:
            if id(term.original) not in seen:
                seen.add(id(term.original))
                pending += term.choices
                if not term.choices:
                    found.append(term)
        return found

    @property
    def sole(self) -> Term:
        """The one value that it is ever given, be that in a branch or another method; or else itself."""
        values = self.possible()
        return values[0] if len(values) == 1 else self

    def written(self) -> Iterator[Term]:
        """Yield the term and those that are written inside it."""
        pending = [self]
        while pending:
            term = pending.pop()
            yield term
            if not term.variable:
                pending += term.parts
                pending += (value for _, value in term.keywords)


NONE = Term("none")
WHOLE = Term("slice", parts=(NONE, NONE, NONE))


def number(value: int, start: int = 0, end: int = 0) -> Term:
    term = Term("number", "", (), start, end)
    term.number = value
    return term


def operation(operator: str, *parts: Term, start: int = 0, end: int = 0) -> Term:
    if operator == "-" and len(parts) == 1 and parts[0].kind == "number" and not parts[0].is_named:
        return number(-parts[0].number, start, end)
    return Term("operation", operator, parts, start, end)


def unknown(name: str, site: int, options: Iterable[Term] = (), traits: frozenset[str] = NO_TRAITS) -> Term:
    """Return a variable that has no single value. `options` are those that it may have."""
    term = Term("variable", name, (), site, site, site, traits)
    term.options = list(options) or None
    return term


class PerTerm:
    """Remembers a function's result for each value. One that depends on itself sees `meanwhile`.

    What is worked out around such a cycle depends on where it was entered. So that the order of the questions
    changes no answer, those results serve only the question that is being answered.
    """

    def __init__(self, meanwhile: Any) -> None:
        self._meanwhile = meanwhile
        self._provisional: dict[int, Any] = {}  # by each term's identity
        self._doubts = 0

    def __call__(self, work: Callable[[Term], Result]) -> Callable[[Term], Result]:
        @wraps(work)
        def remembered(term: Term) -> Result:
            term = term.original
            if term.memo is None:
                term.memo = {}
            memo, is_outermost = term.memo, not self._provisional
            if work in memo or (is_outermost and self in memo):
                return cast("Result", memo[work] if work in memo else memo[self])
            if id(term) in self._provisional:
                self._doubts += 1
                return cast("Result", self._provisional[id(term)])
            doubts, self._provisional[id(term)] = self._doubts, self._meanwhile
            try:
                result = self._provisional[id(term)] = work(term)
            finally:
                if is_outermost:
                    self._provisional.clear()
            if doubts == self._doubts or is_outermost:
                memo[work if doubts == self._doubts else self] = result
            return result

        return remembered


MODULE = "<module>"  # the name of the code outside any function
NESTED = "#"  # With an offset and any name, it names a function that lies inside another.
CALL_OPERATOR = "operator()"


class Trait:
    """Each trait is a bit that describes a function."""

    MACRO = 1 << 0
    KERNEL = 1 << 1
    FILE_LOCAL = 1 << 2
    METHOD = 1 << 3
    VIRTUAL = 1 << 4
    VARIADIC = 1 << 5
    HOLDS_GUARD = 1 << 6  # It returns a guard, or constructs an object that has one.
    TAKES_TENSOR = 1 << 7
    REGISTRAR = 1 << 8  # Its head says that it holds bindings.
    OPERATOR = 1 << 9  # It is a custom operator, or the `forward` of an autograd Function.
    BACKWARD = 1 << 10
    LAZY = 1 << 11  # Calling it may not run its body: it is a generator, or has an unknown decorator.
    ASYNC = 1 << 13
    VARIANT = 1 << 12  # It is a template's specialisation, or a macro for one branch of an `#if`.


class Block:
    """A stretch of a function that runs as a whole, only sometimes, again and again, or later.

    The kinds are function, scope, arm, case, loop, try, handler, with, lambda, generator and class;
    argument, for statements that a macro is given; and side, for a part of an expression that may not run.
    """

    __slots__ = (
        "choice", "end", "holder", "is_negated", "kind", "leaves", "names", "parameters", "parent", "start",
        "statement", "test",
    )  # fmt: skip

    def __init__(self, kind: str, start: int, end: int, parent: Block | None, statement: Span) -> None:
        self.kind = kind
        self.start, self.end = start, end
        self.parent = parent
        self.statement = statement  # that it is a part of
        self.test: Term | None = None  # its condition, what it loops over or enters, or the lambda that it is
        self.is_negated = False  # It runs if the test fails.
        self.choice = -1  # Blocks with the same offset here exclude each other.
        self.leaves = False  # It ends in a return, a throw or the like.
        self.holder: Event | None = None  # the event in whose expression it is written
        self.parameters: Sequence[Variable] = ()  # of a lambda
        self.names: Sequence[str] = ()  # that a Python comprehension or class body binds for itself

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    def outward(self) -> Iterator[Block]:
        """Yield the block and those around it."""
        block: Block | None = self
        while block:
            yield block
            block = block.parent


class Event:
    """Something that a function does at one place. The kinds are:

    call                `term` is the result, and `callee` what is called
    store, declare      `term` is the target, and `value` what it is given; `name` is the operator
    enter, decorate     `term` is a `with` item or a decorator
    evaluate, test      `term` is an expression statement or a condition
    return, raise, yield, delete, import
    mention             `term` names a function without calling it, as a binding does
    """

    __slots__ = (
        "block", "callee", "configuration", "end", "function", "holder", "kind", "name", "roles", "start",
        "statement", "targets", "term", "type", "until", "value", "via",
    )  # fmt: skip
    function: Function

    def __init__(self, kind: str, term: Term, start: int, end: int, block: Block, statement: Span) -> None:
        self.kind = kind
        self.term = term
        self.start, self.end = start, end  # of a call, its callee's last name
        self.block = block
        self.statement = statement
        self.name = ""
        self.callee: Term | None = None
        self.value: Term | None = None
        self.type: Term | None = None  # the class that a declaration names
        self.configuration: Sequence[Term] | None = None  # between `<<<` and `>>>`
        self.holder: Event | None = None  # the event in whose expression it is written
        self.until = 0  # Nothing past this offset runs after it, or is under it if it is a guard.
        # The facts give the rest.
        self.roles = 0
        self.via = ""  # a library's name for the callee, or the name under which it binds or files it
        self.targets: Sequence[str] = ()  # the names under which the project may define the callee

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def receiver(self) -> Term | None:
        """The `x` of `x.f()`."""
        return self.term.parts[0] if self.kind == "call" and self.term.kind == "method" else None

    @property
    def arguments(self) -> Sequence[Term]:
        """What a call is given by position."""
        if self.kind != "call":
            return ()
        return self.term.parts[1:] if self.term.kind == "method" else self.term.parts

    @property
    def keywords(self) -> Sequence[tuple[str, Term]]:
        return self.term.keywords if self.kind == "call" else ()

    @property
    def has_splat(self) -> bool:
        return any(each.kind == "splat" for each in self.arguments) or any(
            key == "**" for key, _ in self.keywords
        )

    @property
    def is_empty(self) -> bool:
        return not self.arguments and not self.keywords

    @property
    def is_statement(self) -> bool:
        """Whether a call's result is thrown away."""
        return self.holder is not None and self.holder.kind == "evaluate" and self.holder.term is self.term

    def argument(self, position: int | None, *names: str) -> Term | None:
        """Return an argument by its position, which a `*rest` before it hides, or by one of its keywords."""
        arguments = self.arguments
        if (
            position is not None
            and position < len(arguments)
            and all(each.kind != "splat" for each in arguments[: position + 1])
        ):
            return arguments[position]
        return next((value for key, value in self.keywords if key in names), None)

    def beside(self, kind: str, term: Term, span: Span, roles: int) -> Event:
        """Return another event in the same circumstances, for something that this one does on the way."""
        event = Event(kind, term, *span, self.block, self.statement)
        event.function, event.until, event.holder, event.roles = self.function, self.until, self, roles
        return event

    def holders(self) -> Iterator[Event]:
        """Yield the events in whose expressions this one is written, through lambdas too."""
        event = self
        while holder := event.holder or next((b.holder for b in event.block.outward() if b.holder), None):
            event = holder
            yield event

    def is_within(self, *kinds: str) -> bool:
        return any(block.kind in kinds for block in self.block.outward())

    def leads_to(self, later: Event) -> bool:
        """Tell whether the later event can run after this one, and within its scope."""
        if not self.start <= later.start < self.until:
            return False
        for block in self.block.outward():
            if block.start <= later.start < block.end:
                break
            if block.choice >= 0 and any(other.choice == block.choice for other in later.block.outward()):
                return False
        return True


class Use(NamedTuple):
    """A term where it is written."""

    term: Term
    parent: Term | None  # the term that it is a part of, unless the event takes it as it is
    event: Event


class File(Protocol):
    """What a function and a finding need of their file, in either language."""

    path: str
    source: Source

    @property
    def is_python(self) -> bool: ...

    def __hash__(self) -> int: ...

    def text(self, span: Span) -> str:
        """Return the code at a span on one line and without comments, to quote in a message."""

    def identify(self, span: Span) -> tuple[str, str]:
        """Return the enclosing function's name and the code at a span, as a baseline knows them."""

    def mentioning(self, *words: str) -> list[Function]:
        """Return the functions in which any of these words stands."""

    def holding(self, text: str) -> list[Function]:
        """Return the functions in whose code some text stands."""

    def kernels(self, name: str) -> list[Function]:
        """Return the kernels in C++ that have a name."""

    def kernel_body(self, kernel: Function) -> Function:
        """Return a kernel with its events, which are read only on request."""

    def own_callees(self, call: Event) -> list[Function]:
        """Return the functions that a call runs, if each that it may is the file's own."""

    def lookup(self, name: str) -> Term:
        """Return what a name means that no function declares."""

    def place(self, span: Span) -> tuple[File, Span]:
        """Return where a span lies on disk. That differs for C++ in a Python string."""


def per_function(
    work: Callable[Concatenate[Function, Arguments], Result],
) -> Callable[Concatenate[Function, Arguments], Result]:
    """Remember a result on the function that it is about, so that the two are let go of together."""

    @wraps(work)
    def remembered(function: Function, *arguments: Any) -> Result:
        if (work, arguments) not in function.memo:
            function.memo[work, arguments] = work(function, *arguments)  # type: ignore[call-arg]
        return cast("Result", function.memo[work, arguments])

    return cast("Callable[Concatenate[Function, Arguments], Result]", remembered)


class Function:
    """A function, a lambda, a macro, or the code outside all of those."""

    file: File

    def __init__(self, name: str, scope: Sequence[str], span: Span, body: Block) -> None:
        self.name = name
        self.scope = tuple(scope)  # its namespaces and classes, and the functions around it
        self.recorded_scope = self.scope  # the same, as baselines have it
        self.span = span  # of its name
        self.body = body
        self.traits = 0
        self.parameters: list[Variable] = []
        self.variables: dict[str, Variable] = {}  # in Python
        self.returns = ""  # its annotation
        self.decorators: Sequence[Term] = ()
        self.events: list[Event] = []  # in the order in which they run
        self.blocks: list[Block] = []
        self.marked: list[Event] = []  # the events that have a role, in the order in which they are written
        self.outer: Function | None = None
        self.inner: list[Function] = []
        self.unread: Span | None = None  # the first part that could not be parsed and may hide a call
        self.memo: dict[object, Any] = {}

    def __repr__(self) -> str:
        return f"Function({self.qualified_name})"

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def is_python(self) -> bool:
        return self.file.is_python

    @property
    def is_nested(self) -> bool:
        return self.name.startswith(NESTED)

    @property
    def plain_name(self) -> str:
        return self.name.partition(" ")[2] if self.is_nested else self.name

    @property
    def title(self) -> str:
        """What a message calls it."""
        return f"`{self.plain_name}`" if self.plain_name else "the lambda"

    @property
    def qualified_name(self) -> str:
        """Its name for a baseline, which holds no offset."""
        return ".".join((*self.recorded_scope, self.plain_name))

    @property
    def outermost(self) -> Function:
        return self.outer.outermost if self.outer else self

    @cached_property
    def family(self) -> list[Function]:
        """The function and all those inside it."""
        return [self, *(each for inner in self.inner for each in inner.family)]

    @cached_property
    def calls(self) -> list[Event]:
        return [event for event in self.events if event.kind == "call"]

    def mark(self, events: Iterable[Event]) -> None:
        """Take the events that the facts have looked at. A selection comes before others at its place."""
        marked = (event for event in events if event.roles)
        self.marked = sorted(marked, key=lambda event: (event.start, not event.roles & Role.ANY_SELECTION))

    def forget(self) -> None:
        """Drop what was worked out from the events, now that some have gone to other functions."""
        for name in ("calls", "uses", "_uses_by_value"):
            self.__dict__.pop(name, None)

    def having(self, roles: int) -> list[Event]:
        return [event for event in self.marked if event.roles & roles]

    @cached_property
    def uses(self) -> list[Use]:
        """Every term that is written in the function."""
        uses = []
        for event in self.events:
            if event.callee:
                own = [event.callee, *event.arguments, *(value for _, value in event.keywords)]
                own += event.configuration or ()
            else:
                own = [event.term, event.value or NONE]
            pending = [Use(term, None, event) for term in own if term is not NONE]
            for use in pending:
                if not use.term.variable and not use.term.event:  # A call's parts are its own event's.
                    pending += (Use(part, use.term, event) for part in use.term.parts)
            uses += pending
        return uses

    def uses_of(self, value: Term) -> list[Use]:
        """Return where a value is written, itself or through a variable that may hold it."""
        return self._uses_by_value.get(id(value.original), [])

    @cached_property
    def _uses_by_value(self) -> dict[int, list[Use]]:
        by_value: dict[int, list[Use]] = {}
        for use in self.uses:
            is_merged = use.term.variable and isinstance(use.term.options, list)
            for value in {
                id(each.original) for each in (use.term, *(use.term.possible() if is_merged else ()))
            }:
                by_value.setdefault(value, []).append(use)
        return by_value


def passed(call: Event, callee: Function) -> dict[str, Term]:
    """Return what a call gives to each of the callee's parameters, by name.

    A `*rest`, a pack or a macro may stand for any of those that are not given otherwise.
    """
    names = [parameter.name for parameter in callee.parameters]
    given: dict[str, Term] = {}
    for position, argument in enumerate(call.arguments):
        if argument.kind == "splat":
            given = dict.fromkeys(names, argument) | given
            break
        if position < len(names):
            given[names[position]] = argument
    keywords = dict(call.keywords)
    return (dict.fromkeys(names, keywords.pop("**")) if "**" in keywords else {}) | given | keywords
