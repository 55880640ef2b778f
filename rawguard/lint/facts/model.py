"""The one model of code that rules across files see: functions, and the events in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api.roles import Role

MODULE = "<module>"  # the name of the code outside any function
CALL_OPERATOR = "operator()"
MEMBER = "?"  # `?x.` before a method is a member or a global, whose class may be declared in another file
NESTED = "#"  # with an offset, the name by which a function calls one that it holds

# An argument is described by where it comes from: `x` is the parameter or the name `x` itself.
POINTER_OF = "*"  # `*x` is the address of the tensor `x`
BESIDE = "~"  # `~x` is another tensor, on the device of `x`
STRIDED = "%"  # `%x` is a view of `x` that is not contiguous, such as its transpose
NULL = "0"
SPLAT = "..."  # `...=x` may stand for any of the callee's parameters, as `k=x` does for `k`


class Trait:
    """Bits that describe a function."""

    MACRO = 1 << 0
    KERNEL = 1 << 1
    FILE_LOCAL = 1 << 2
    METHOD = 1 << 3
    VIRTUAL = 1 << 4
    VARIADIC = 1 << 5
    HOLDS_GUARD = 1 << 6  # returns a guard, or constructs an object that has one
    TAKES_TENSOR = 1 << 7
    REGISTRAR = 1 << 8  # its head says that it holds bindings
    OPERATOR = 1 << 9  # a custom operator, or the `forward` of an autograd Function
    BACKWARD = 1 << 10
    LAZY = 1 << 11  # calling it may not run its body: a generator, or behind an unknown decorator
    VARIANT = 1 << 13  # a template's specialisation, or a macro for one branch of an `#if`
    PROBE = 1 << 12  # only describes the machine, or asks whether it has a GPU
    AMONG_STREAMS = 1 << 14  # most launches of its file name a stream


class Parameter(NamedTuple):
    name: str
    type: str = ""
    default: str | None = None  # described as an argument is
    is_tensor: bool = False
    is_stream: bool = False


class Event:
    """Something that a function does at one place."""

    __slots__ = (
        "arguments",
        "branch",
        "end",
        "function",
        "name",
        "roles",
        "start",
        "targets",
        "until",
        "via",
    )
    function: Function

    def __init__(
        self,
        roles: int,
        start: int,
        end: int,
        name: str = "",
        arguments: Sequence[str] = (),
        via: str = "",
        until: int = 0,
        branch: Sequence[int] = (),
    ) -> None:
        self.roles = roles
        self.start, self.end = start, end
        self.name = name  # of the callee; in Python a dotted name, or several parted by `|`
        self.arguments = arguments
        self.via = via  # in C++ `a::b::` or, for a method, `Class.`; in Python a library's name for it
        self.until = until  # nothing past this offset runs after it, or is under it if it is a guard
        self.branch = branch  # for each `if` around it, the offsets of that and of its arm
        self.targets: list[list[Function]] | None = None  # the graph's to fill in

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2].removeprefix(":")

    def like(self, **changes: Any) -> Event:
        """Return a copy with some fields changed, and its callees still to be found."""
        event = Event(*self.data())
        event.function = self.function
        for field, value in changes.items():
            setattr(event, field, value)
        return event

    def leads_to(self, later: Event) -> bool:
        """Whether the later event can run after this one, and within its scope."""
        if not self.start <= later.start < self.until:
            return False
        for index in range(0, min(len(self.branch), len(later.branch)), 2):
            if self.branch[index + 1] != later.branch[index + 1]:
                return self.branch[index] != later.branch[index]
        return True

    def data(self) -> list[Any]:
        return [
            self.roles,
            self.start,
            self.end,
            self.name,
            self.arguments,
            self.via,
            self.until,
            self.branch,
        ]


class Function:
    """A function, a lambda, a macro, or the code outside all of those."""

    __slots__ = ("end", "events", "name", "parameters", "path", "scope", "start", "traits", "unit")
    path: str
    unit: list[Function]  # those that were read with it: its overloads, and the functions inside them

    def __init__(
        self,
        name: str,
        scope: Sequence[str],
        start: int,
        end: int,
        traits: int,
        parameters: Sequence[Parameter],
        events: list[Event],
    ) -> None:
        self.name = name
        self.scope = tuple(scope)  # namespaces and classes
        self.start, self.end = start, end  # of its name
        self.traits = traits
        self.parameters = parameters
        self.events = events  # in order
        for event in events:
            event.function = self

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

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
        return ".".join((*self.scope, self.plain_name))

    @property
    def streams(self) -> list[Parameter]:
        """The parameters that are a stream."""
        return [each for each in self.parameters if each.is_stream]

    @property
    def may_bind(self) -> bool:
        """Whether a macro in it may be a binding."""
        return self.name == MODULE or self.name.isupper() or bool(self.traits & Trait.REGISTRAR)

    def having(self, roles: int) -> list[Event]:
        return [event for event in self.events if event.roles & roles]

    def data(self) -> list[Any]:
        events = [event.data() for event in self.events]
        return [self.name, self.scope, self.start, self.end, self.traits, self.parameters, events]

    @staticmethod
    def from_data(row: list[Any]) -> Function:
        name, scope, start, end, traits, parameters, events = row
        return Function(
            name, scope, start, end, traits, [Parameter(*p) for p in parameters], [Event(*e) for e in events]
        )


def passed(call: Event, callee: Function) -> dict[str, str]:
    """Return what a call gives to each of the callee's parameters, by name."""
    names = [parameter.name for parameter in callee.parameters]
    given = dict(zip(names, (argument for argument in call.arguments if "=" not in argument), strict=False))
    given.update(argument.partition("=")[::2] for argument in call.arguments if "=" in argument)
    return dict.fromkeys(names, given.pop(SPLAT)) | given if SPLAT in given else given


def origin(argument: str) -> str:
    """Return the name that an argument comes from, however it does."""
    return argument.rpartition("=")[2].lstrip(POINTER_OF + BESIDE + STRIDED)


class Region(NamedTuple):
    """A stretch of a function that bears on the events in it."""

    start: int
    end: int
    roles: int = 0
    choice: int = -1  # the offset of the `if` that it is an arm of
    leaves: bool = False  # it ends in a return, a throw or the like


def in_context(events: list[Event], regions: Iterable[Region], end: int) -> list[Event]:
    """Sort a function's events, and give each the branches, limit and roles of the regions around it."""
    events.sort(key=lambda event: (event.start, not event.roles & Role.ANY_SELECTION))
    ahead = sorted(regions, key=lambda region: (region.start, -region.end), reverse=True)
    around: list[tuple[int, int, int, tuple[int, ...]]] = [(end + 1, 0, end, ())]  # end, roles, until, branch
    for event in events:
        while True:
            enters = ahead and ahead[-1].start <= event.start
            while len(around) > 1 and around[-1][0] <= (ahead[-1].start if enters else event.start):
                around.pop()
            if not enters:
                break
            region, (_, roles, until, branch) = ahead.pop(), around[-1]
            arm = (region.choice, region.start) if region.choice >= 0 else ()
            around.append(
                (region.end, roles | region.roles, region.end if region.leaves else until, branch + arm)
            )
        _, roles, until, event.branch = around[-1]
        event.roles |= roles
        event.until = min(event.until or until, until)
    return events


class Survey(NamedTuple):
    """What is known of every file of a project, at far less than the cost of all its facts."""

    roots: Sequence[str]  # the functions in which a rule may find something to start from
    names: dict[str, str]  # by one of the kinds below, the names that lead to this file, parted by spaces
    import_calls: Sequence[str] = ()  # the project's functions that importing it may call
    is_library: bool = True  # by its path and its first line, or in C++ its having no `main`


DEFINES, USES, IMPORTS, BINDS, FILES, SELECTS = "defines", "uses", "imports", "binds", "files", "selects"
ANY = "any"  # the one name under SELECTS
