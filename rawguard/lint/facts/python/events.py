"""Gives the events of a Python function their roles, and the names that each callee may have."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rawguard.findings.source import Span
from rawguard.lint.api import python as api
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.python.library_calls import is_current, library_roles
from rawguard.lint.model import MODULE, Event, Function, Term
from rawguard.lint.roles import Role
from rawguard.lint.values.arrays import library_of
from rawguard.lint.values.names import callee_name, name_of, names_of
from rawguard.lint.values.origins import POINTER, origins_given

_DULL_FUNCTIONS = frozenset(dir(builtins)) - {"compile", "open"}
_STREAMS = ("torch.cuda.Stream", "torch.Stream")


def give_roles(function: Function, own_guards: tuple[str, ...], *, may_launch: bool) -> None:
    """`may_launch` says whether an `f[x](...)` in the function's file can be a launch."""
    extra: list[Event] = []
    for event in function.events:
        kind = event.kind
        if kind == "call":
            is_entered = event.holder is not None and event.holder.kind == "enter"
            if is_entered or event.name not in (api.DULL_METHODS if event.receiver else _DULL_FUNCTIONS):
                _of_call(event, own_guards, may_launch=may_launch)
                extra += _threads(event)
        elif kind == "enter":
            _of_entering(event)
        elif kind == "mention" and function.name != MODULE:
            event.roles, event.targets = Role.CALL | Role.DEFERRED, [event.term.path]
        elif kind == "decorate" and not (event.term.event and not event.term.is_named):
            event.name, event.targets = event.term.last_name, followable(names_of(event.term))
            event.roles = Role.CALL if event.targets else 0
    extra += (_of_decorator(function, decorator, own_guards) for decorator in function.decorators)
    function.mark([*function.events, *extra])


def followable(names: Iterable[str]) -> list[str]:
    """Return the names that may be the project's, or a function that its C++ exports."""
    return list(filter(_may_be_ours, names))


@lru_cache(maxsize=1 << 14)
def _may_be_ours(name: str) -> bool:
    root, _, rest = name.partition(".")
    if root == "builtins":
        # A global that no statement in sight sets is often an extension that was loaded late.
        return "." in rest and rest.partition(".")[0] not in _DULL_FUNCTIONS
    is_unknown = root.startswith("?") and "_" not in name.rpartition(".")[2][1:-1]
    return not (root in api.NOT_THE_PROJECTS or is_unknown or (root == "torch" and "." not in rest))


def decorator_callee(decorator: Term) -> Term:
    """Return the `f` of `@f` and of `@f(x)`."""
    return decorator.callee if decorator.callee and not decorator.is_named else decorator


def _of_decorator(function: Function, decorator: Term, own_guards: tuple[str, ...]) -> Event:
    callee = decorator_callee(decorator)
    event = Event("decorate", callee, *callee.name_span, function.body, decorator.span)
    event.function, event.until = function, function.body.end
    event.name, event.targets = callee.last_name, followable(names_of(callee))
    event.roles = (
        Role.DECORATES | (Role.CALL if event.targets else 0) | (Role.GUARD if event.name in own_guards else 0)
    )
    return event


def kernel_in(callee: Term) -> Term:
    """Return the `k` of `k[grid]` and of `wrap_triton(k)[grid]`."""
    kernel = callee.parts[0]
    return (
        kernel.parts[-1]
        if kernel.event and kernel.name in api.KERNEL_WRAPPERS and kernel.parts and not kernel.is_named
        else kernel
    )


def is_grid(index: Term) -> bool:
    """Tell whether a subscript can be no table's key."""
    value = index.sole
    if value.kind == "closure" or (value.kind == "list" and len(value.parts) == 1):
        return True
    return any(
        holds(api.GRID, each.last_name or each.name)
        for each in (*index.written(), *value.original.written())
        if each.kind != "text"
    )


def _of_call(call: Event, own_guards: tuple[str, ...], *, may_launch: bool) -> None:
    callee = call.callee
    assert callee
    if callee.kind == "index" and not callee.is_named:
        _of_indexed(call, callee, may_launch=may_launch)
        return
    names = names_of(callee)
    roles, name = library_roles(call, names)
    targets = [] if roles and not name.startswith(".") else followable(names)
    if targets:
        roles |= Role.CALL
        if (
            spells(api.SELECTOR, call.name)
            and (first := call.argument(0))
            and (first.kind, first.number, first.variable) == ("number", 0, None)
        ):
            roles |= Role.SELECTS | Role.DEVICE_ZERO
    elif callee.parameter and callee.last_name == callee.name:
        roles |= Role.CALLS_BACK
    if call.keywords and call.argument(None, "grid") and call.argument(None, *api.LAUNCH_KEYWORDS):
        roles |= Role.LAUNCH
    roles |= _as_context(call, roles & ~Role.CALL, own_guards)
    if _hands_on_stream(call):
        roles |= Role.HANDS_ON_STREAM
    entering = _entering(call)
    loops = (block for block in call.block.outward() if block.kind == "loop")
    if roles & Role.GUARD and any(loop.test and loop.test.kind != "none" for loop in loops):
        # A guard in a `for` loop visits several devices, so the function is about none of them.
        roles = roles & ~Role.GUARD | Role.STREAM_GUARD
    if entering and roles:
        roles, call.until = roles | Role.ENTERS, entering.until
    elif roles & (Role.GUARD | Role.STREAM_GUARD) and not (
        call.holder and call.holder.name in ("enter_context", "__enter__")
    ):
        call.until = call.end
    call.roles, call.targets = roles, targets
    call.via = "" if roles & Role.CALL and name.startswith(".") and not roles & Role.STARTS_CUDA else name


def _of_indexed(call: Event, callee: Term, *, may_launch: bool) -> None:
    kernel = kernel_in(callee)
    names, (call.start, call.end), call.name = names_of(kernel), kernel.name_span, kernel.last_name
    if may_launch:
        is_single = len(callee.parts) == 2 and callee.number == 1
        has_grid = is_single or any(map(is_grid, callee.parts[1:]))
        is_launch = has_grid or any(spells(api.MADE_KERNEL, name) for name in names)
        call.roles, call.targets = Role.INDEXED | (Role.LAUNCH if is_launch else 0), followable(names)


def _entering(call: Event) -> Event | None:
    """Return the `with` item that a call is, or is a side of."""
    holder = call.holder
    if holder is None or holder.kind != "enter" or holder.term.is_named:
        return None
    return holder if any(call.term is each for each in (holder.term, *holder.term.choices)) else None


def _hands_on_stream(call: Event) -> bool:
    """Tell whether native code is given a tensor's address and a stream."""
    given = (*call.arguments, *(value for _, value in call.keywords))
    if len(given) < 2 or not call.function.file.source.has(api.RAW_STREAM):
        return False
    has_stream = any(api.RAW_STREAM in each.name for value in given for each in value.sole.original.written())
    is_exempt = holds(api.HOLDS_POINTER, call.name) or (
        call.callee and holds(api.ONLY_ORDERS, call.function.file.text(call.callee.span))
    )
    return has_stream and not is_exempt and any(origin.how == POINTER for origin in origins_given(call))


def _as_context(call: Event, roles: int, own_guards: tuple[str, ...]) -> int:
    """Return the role of a context manager that is the config's, a stream, or a look-alike of PyTorch's."""
    if call.name in own_guards:
        return Role.GUARD
    is_entered = call.holder is not None and call.holder.kind == "enter"
    if is_entered and _is_stream_of_a_device(call.term):
        return Role.STREAM_GUARD
    may_select = call.name in api.GUARD_METHODS or (is_entered and holds(api.GUARD_LIKE, call.name))
    if roles or not may_select or call.is_empty or name_of(call.callee).startswith(("torch.", "cupy.")):
        return 0
    return Role.STREAM_GUARD


def _is_stream_of_a_device(value: Term) -> bool:
    device = value.argument(0, "device") if callee_name(value) in _STREAMS else None
    return device is not None and not is_current(device)


def _of_entering(event: Event) -> None:
    """Give its role to a `with` item that is no call, such as a variable or `array.device`."""
    item = event.term
    if not item.is_named and (item.event or item.kind == "choice"):
        return
    made = item.sole.event
    makers = [name.removesuffix("()") for name in names_of(item) if name.endswith("()")]
    roles = library_roles(made, makers)[0] & Role.GUARD if made and made.function is event.function else 0
    is_of_tensor = item.kind == "attribute" and item.name == "device" and library_of(item.parts[0]) == "torch"
    if not roles and not is_of_tensor and callee_name(item.sole) != "torch.device":
        is_made_as_guard = any(api.CALLS.get(name, 0) & Role.ANY_SELECTION for name in makers)
        is_guard = is_made_as_guard or _is_stream_of_a_device(item.sole)
        roles = Role.STREAM_GUARD if is_guard or holds(api.GUARD_LIKE, item.last_name) else 0
    event.targets = [] if roles else followable(makers)
    if roles or event.targets:
        event.roles, event.name = (roles or Role.CALL) | Role.ENTERS, item.last_name


def _threads(call: Event) -> Iterator[Event]:
    """Yield an event for the function that a call runs on another thread. Its value is any initializer."""
    for name in names_of(call.callee):
        target = call.argument(*api.THREAD_STARTERS[name]) if name in api.THREAD_STARTERS else None
        if target is None:
            continue
        if callee_name(target) == "functools.partial" and not target.is_named:
            target = target.argument(0) or target
        span = (
            Span(target.start, target.start + len("lambda"))
            if target.kind == "closure" and not target.is_named
            else target.name_span
        )
        event = call.beside("mention", target, span, Role.SPAWNS)
        event.name, event.targets = target.last_name, followable(names_of(target))
        event.value = _initializer(call)
        yield event


def _initializer(call: Event) -> Term | None:
    pools = call.receiver.possible() if call.receiver else ()
    made = (pool.parts[0].sole if pool.kind == "entered" else pool for pool in pools)
    return next(filter(None, (pool.keyword("initializer") for pool in made)), None)
