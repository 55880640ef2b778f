"""Puts the launches of a Python function under a guard, with all else that needs their device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rawguard.findings.source import Span
from rawguard.lint.api import python as api
from rawguard.lint.api.arrays import TORCH_LIKE_FACTORIES, TORCH_ONLY_METHODS
from rawguard.lint.api.tables import spells
from rawguard.lint.api.wrappers import RAWGUARD
from rawguard.lint.facts.beside import beside, given_to
from rawguard.lint.facts.python.file import python_file
from rawguard.lint.finding import Edit, Fix
from rawguard.lint.fixes import imports
from rawguard.lint.fixes.statements import above_comments, blocks_around, on_the_current_device, statement_in
from rawguard.lint.graph.program import Program
from rawguard.lint.model import IMPORTED, Block, Event, Function, Term, Trait, Use, Variable
from rawguard.lint.roles import Role
from rawguard.lint.syntax.words import as_text
from rawguard.lint.values.arrays import array_of, library_of
from rawguard.lint.values.origins import origin_of

_ONE_TENSOR = r"(?:\w+\.)*(?:\w*Tensor|ndarray)"
_TENSORS = rf"(?:\w+\.)*(?:[Ll]ist|Sequence|Iterable)\[{_ONE_TENSOR}\]"
_HOLD_STATEMENTS = ("function", "arm", "case", "scope", "try", "handler", "with")
_OTHER_ACCELERATORS = ("xpu", "npu")


class _Stretch(NamedTuple):
    """Some statements in a row, which have their lines to themselves."""

    block: Block
    span: Span


def python_guard(launches: list[Event], program: Program) -> tuple[str, Fix | None]:
    """Return the `with` statement that some launches of one function need, and the fix that writes it."""
    function, is_cupy = launches[0].function, is_for_cupy(launches[0])
    if not is_cupy and is_for_another_library(launches[0]):
        return "", None
    others = _array_work(function) if is_cupy else on_the_current_device(function, program)
    others = [event for event in others if event not in launches]
    usual = "with array.device:" if is_cupy else "with torch.cuda.device(tensor.device):"
    if function.unread or function.having(Role.DEVICE_ZERO):  # What is made on GPU 0 would stay there.
        return usual, None
    statement, fix = _guard(launches, others, program, is_cupy=is_cupy)
    if not fix and not others and launches[1:]:
        fix = Fix.joined([_guard([launch], [], program, is_cupy=is_cupy)[1] for launch in launches])
    return statement or usual, fix


def is_for_cupy(launch: Event) -> bool:
    """Tell whether a launch is on CuPy's arrays. A kernel of CuPy's may be given PyTorch's tensors too."""
    values = list(beside(given_to(launch)))
    libraries = set(map(library_of, values))
    if "torch" in libraries or any(
        each.kind == "method" and each.name in TORCH_ONLY_METHODS for each in values
    ):
        return False
    has = launch.function.file.source.has
    return "cupy" in libraries or "cupy" in launch.via or (has("cupy") and not has("torch"))


def is_for_another_library(launch: Event) -> bool:
    """Tell whether a launch is Numba's or PyCUDA's, in a file that has no word of PyTorch."""
    has = launch.function.file.source.has
    return not has("torch") and (has("numba") or launch.argument(None, "block") is not None)


def _array_work(function: Function) -> list[Event]:
    """Return all that may compute, since CuPy works on the current device whichever an array is on."""
    return [
        event
        for event in function.events
        if (event.kind == "call" or (event.kind in ("store", "return") and _computes(event)))
        and not any(holder.kind in ("test", "raise") for holder in event.holders())
    ]


def _computes(event: Event) -> bool:
    terms = (each for value in (event.term, event.value) if value for each in value.written())
    return event.name not in ("", "=") or any(
        each.kind in ("operation", "index") and not each.is_named for each in terms
    )


def _guard(
    launches: list[Event], others: list[Event], program: Program, *, is_cupy: bool
) -> tuple[str, Fix | None]:
    user = launches[0]
    stretch = _stretch_around([*launches, *others])
    tensor = stretch and _tensor_for(launches, stretch)
    if not stretch or not tensor:
        return "", None
    needs: tuple[str, ...] = ()
    if is_cupy and program.config(user.function.path).wrappers is RAWGUARD:
        name, needs = imports.spell(user, imports.RUNTIME, "DeviceGuard")
        guard = f"{name}({tensor}.device.id)"
    elif is_cupy:
        guard = f"{tensor}.device"
    elif torch := imports.name_for(user, "torch"):
        # On the CPU both are -1, which selects nothing. `device_of` would break a compiled graph.
        serves_others = any(program.files.with_word(word, "python") for word in _OTHER_ACCELERATORS)
        device = f"{tensor}.device if {tensor}.is_cuda else -1" if serves_others else f"{tensor}.get_device()"
        guard = f"{torch}.cuda.device({device})"
    else:
        return "", None
    statement = f"with {guard}:"
    return statement, Fix((_put_under(statement, stretch.span, user.function),), False, needs)


# Where the guard goes


def _stretch_around(events: list[Event]) -> _Stretch | None:
    function = events[0].function
    source, code = function.file.source, python_file(function).syntax.code
    for block in (each for each in blocks_around(events) if each.kind in _HOLD_STATEMENTS):
        statements = [statement_in(block, event) for event in events]
        start, end = span = Span(min(statements).start, max(statements).end)
        if (code[source.line_start(start) : start] + code[end : source.next_line_start(end - 1)]).strip():
            continue
        # Other code would run on the guard's device while this waits.
        yields = any(event.kind == "yield" and span.holds(event.start) for event in function.events)
        is_lazy = any(event.is_within("generator") and event.roles & Role.LAUNCH for event in events)
        return None if yields or is_lazy or function.traits & Trait.ASYNC else _Stretch(block, span)
    return None


def _put_under(head: str, statements: Span, function: Function) -> Edit:
    """Indent some statements and the comments above them. As one edit, it collides with any inside them."""
    source, code = function.file.source, python_file(function).syntax.code
    indent, outer = source.indent_at(statements.start), source.indent_at(function.span.start)
    step = source.indent_at(min(statement_in(function.body, each) for each in function.events).start)
    start, end = above_comments(source, statements.start, "#"), source.next_line_start(statements.end - 1)
    if code[start - 1] != ord("\n"):  # What looks like a comment is the end of a string.
        start = source.line_start(statements.start)
    text, offset = f"{indent}{head}\n", start
    while offset < end:
        following = source.next_line_start(offset)
        line = as_text(source.data[offset:following])
        # The lexed code has no line feeds inside strings, whose text must stay as it is.
        is_code = code[offset - 1] == ord("\n") and line.strip() and line.startswith(indent)
        text += indent + step.removeprefix(outer) + line.removeprefix(indent) if is_code else line
        offset = following
    return Edit(Span(start, end), text)


# Which tensor it takes


def _tensor_for(launches: list[Event], stretch: _Stretch) -> str | None:
    """Return the name of a tensor on a launch's device, which is sure to be one where the guard goes."""
    function = launches[0].function
    named = (each for launch in launches for each in beside(given_to(launch)) if each.variable)
    candidates = sorted(named, key=lambda each: _rank(each.variable, function))
    fitting = (
        each.last_name
        for each in candidates
        if _holds_it_already(each, stretch, function)
        and origin_of(each, launches[0])
        and _is_tensor(each, stretch, function)
    )
    return next(fitting, None)


def _rank(variable: Variable | None, function: Function) -> tuple[bool, int]:
    """Parameters come first, in their order. One that the function may move from the host comes last."""
    parameters = function.parameters
    may_be_moved = variable is not None and not variable.members.isdisjoint(("cuda", "to"))
    position = parameters.index(variable) if variable and variable in parameters else len(parameters)
    return may_be_moved, position


def _changes(name: Term, function: Function) -> Iterator[Event]:
    """Yield the events that bind a variable, or delete it."""
    for event in function.events:
        targets = event.term.written() if event.kind == "delete" else [event.term]
        if event.kind in ("store", "delete") and any(each.variable is name.variable for each in targets):
            yield event


def _holds_it_already(name: Term, stretch: _Stretch, function: Function) -> bool:
    """Tell whether a variable has the value at the start of a stretch that it has where it is written."""
    variable, start = name.variable, stretch.span.start
    if variable is None or "." in variable.name or IMPORTED in name.traits:
        return False
    changes = list(_changes(name, function))
    # A store takes effect after its value is worked out, and a loop's before its body.
    moments = [each.start if each.block.kind == "loop" else each.statement.end - 1 for each in changes]
    if any(min(name.start, start) <= moment < max(name.start, start) for moment in moments):
        return False
    is_always_set = any(each.start < start and each.block in stretch.block.outward() for each in changes)
    is_from_outside = variable.is_parameter or variable not in function.variables.values()
    return is_from_outside or is_always_set or _is_reached(name.start, stretch, function)


def _is_reached(offset: int, stretch: _Stretch, function: Function) -> bool:
    """Tell whether the code at an offset runs whenever a stretch does."""
    around = [block for block in function.blocks if block.span.holds(offset) and block.kind != "with"]
    raising = {event.block for event in function.events if event.kind == "raise"}
    exits = (block for block in function.blocks if block.leaves and block not in raising)
    is_skipped = any(stretch.span.start <= block.start and block.end <= offset for block in exits)
    return set(around) <= set(stretch.block.outward()) and not is_skipped


def _is_tensor(name: Term, stretch: _Stretch, function: Function) -> bool:
    """Tell whether a variable's value is shown to be one tensor: not None, a list, a number or the host's."""
    array, parameter = array_of(name), name.parameter
    if array and array.on_gpu is False:
        return False
    if parameter and parameter.type and not parameter.is_tensor:
        return False  # Its class may only look like a tensor.
    doubts = list(_doubts(name, function))
    if any(stretch.span.holds(doubt.start) for doubt in doubts):
        return False
    if all(map(_is_surely_a_tensor, name.possible())) and not doubts:
        return True
    shown = (
        use.term
        for use in function.uses_of(name)
        if use.term.variable is name.variable and _shows_tensor(use)
    )
    return any(
        _is_reached(each.start, stretch, function) and _holds_it_already(each, stretch, function)
        for each in shown
    )


def _shows_tensor(use: Use) -> bool:
    if use.parent:
        return use.parent.kind == "attribute" and use.parent.name in api.TENSOR_ATTRIBUTES
    return use.event.name in TORCH_LIKE_FACTORIES and use.event.argument(0) is use.term


def _is_surely_a_tensor(value: Term) -> bool:
    if parameter := value.parameter:
        return spells(_ONE_TENSOR, parameter.type) and parameter.default is None
    if value.kind == "item":
        listed = value.parts[0].parameter
        return listed is not None and spells(_TENSORS, listed.type)
    if value.kind == "method" and value.name in ("contiguous", "view", "reshape"):
        return True
    return value.event is not None and library_of(value) in ("torch", "cupy")


def _doubts(name: Term, function: Function) -> Iterator[Event]:
    """Yield the events that ask whether a value is None, or what its class is."""
    for _, parent, event in function.uses_of(name):
        is_compared = (
            parent and parent.kind == "comparison" and any(each.kind == "none" for each in parent.parts)
        )
        if is_compared or event.name in ("isinstance", "is_tensor"):
            yield event
