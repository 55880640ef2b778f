"""Which tensor of a C++ entry point is shown to be on the GPU, and which statements check that."""

from __future__ import annotations

from collections.abc import Iterable

from rawguard.lint.api import cpp as api
from rawguard.lint.api.arrays import TORCH_FACTORIES, TORCH_LIKE_FACTORIES
from rawguard.lint.api.tables import holds, spells
from rawguard.lint.facts.beside import beside
from rawguard.lint.graph.search import Path
from rawguard.lint.model import Event, Function, Term, Variable, passed

_TAKE_A_DEVICE = TORCH_FACTORIES | TORCH_LIKE_FACTORIES | {"device"}
_DOUBTS = ("defined", "to", "cpu", "cuda")  # A tensor that is asked or moved so may be absent, or elsewhere.


def gpu_tensor(tensors: list[Variable], entry: Function, launches: list[Path]) -> Variable | None:
    """Return the first of these parameters that has the best sign of being on the launches' device."""
    possible = _less_those_on_host(tensors, entry)
    doubted = _names_behind(call.receiver for call in entry.calls if call.receiver and call.name in _DOUBTS)
    sure = [each for each in possible if "optional" not in each.type and each.name not in doubted] or possible
    made = (call.term for call in entry.calls if call.name in _TAKE_A_DEVICE)
    signs = (
        _names_behind(call.term.parts[0] for call in entry.calls if _asks_for_gpu(call)),
        _reaching(launches),
        _names_behind(made),
    )
    shown = (each for names in signs for each in sure if each.name in names)
    return next(shown, sure[0] if len(sure) == 1 else None)


def takes_only_host_tensors(entry: Function) -> bool:
    tensors = [each for each in entry.parameters if each.is_tensor]
    return bool(tensors) and not _less_those_on_host(tensors, entry)


def _less_those_on_host(tensors: list[Variable], entry: Function) -> list[Variable]:
    on_host = _names_behind(call.term.parts[0] for call in entry.calls if _says_host(call))
    return [each for each in tensors if each.name not in on_host and not holds(api.HOST_NAME, each.name)]


def is_checked_on_gpu(tensor: Variable, events: Iterable[Event]) -> bool:
    """Tell whether the code after these events is reached only with a tensor on a GPU."""
    for call in (each for each in events if _asks_for_gpu(each) and each.block is each.function.body):
        holder = call.holder
        if tensor.name not in _names_behind(call.term.parts[:1]) or holder is None:
            continue
        if holder.kind == "test":  # `if (!x.is_cuda()) return ...;`
            arm = next((block for block in call.function.blocks if block.test is holder.term), None)
            if _is_negated(call) and holder.term.name == "not" and arm and arm.leaves:
                return True
        elif call.is_statement or (is_check(holder) and _requires(holder.argument(0), call.term)):
            return True
    return False


def _requires(condition: Term | None, part: Term) -> bool:
    is_conjunction = condition is not None and (condition.kind, condition.name) == ("logic", "and")
    parts = condition.parts if condition and is_conjunction else ()
    return condition is part or any(_requires(each, part) for each in parts)


def is_check(call: Event) -> bool:
    return call.kind == "call" and holds(api.CHECKS, call.name)


def asks_where(call: Event) -> bool:
    """Tell whether a call tells the GPU from the host, or a tensor from none."""
    is_named_so = call.name in api.ASK_WHERE or spells(api.CHECKS_HOST, call.name)
    return call.kind == "call" and (is_named_so or _asks_for_gpu(call))


def _asks_for_gpu(call: Event) -> bool:
    return bool(call.term.parts) and (call.name == "is_cuda" or spells(api.CHECKS_GPU, call.name))


def _says_host(call: Event) -> bool:
    if call.block is not call.function.body:
        return False  # It may be the path for the CPU.
    is_required = call.holder is not None and is_check(call.holder)
    if is_required and call.name in ("is_cpu", "is_cuda") and call.receiver:
        return _is_negated(call) == (call.name == "is_cuda") and not _is_alternative(call)
    return bool(call.term.parts) and (call.name == "accessor" or spells(api.CHECKS_HOST, call.name))


def _is_negated(call: Event) -> bool:
    uses = call.function.uses_of(call.term)
    return any(use.parent and (use.parent.kind, use.parent.name) == ("logic", "not") for use in uses)


def _is_alternative(call: Event) -> bool:
    terms = call.holder.term.written() if call.holder else ()
    return any((each.kind, each.name) == ("logic", "or") for each in terms)


def _names_behind(values: Iterable[Term]) -> set[str]:
    """Return the parameters on the device of some values. In a macro a free name may be one too."""
    named = (each for each in beside(values) if each.variable and (each.parameter or each.path))
    return {each.parameter.name if each.parameter else each.last_name for each in named}


def _reaching(launches: list[Path]) -> set[str]:
    """Return the parameters of the paths' first function whose memory a launch is given."""
    reaching: set[str] = set()
    followed: set[tuple[Path, Function, frozenset[str]]] = set()  # Many paths share their beginnings.
    for launch in launches:
        names, callee, path = _names_behind(launch.event.arguments), launch.event.function, launch.before
        while path and (step := (path, callee, frozenset(names))) not in followed:
            followed.add(step)
            names, callee, path = _given_for(names, callee, path.event), path.event.function, path.before
        if path is None:
            reaching |= names
    return reaching


def _given_for(names: set[str], callee: Function, call: Event) -> set[str]:
    """Return the caller's names for what has some names in its callee."""
    # A registry hands its arguments on in its own way, so only their names can be followed.
    is_direct = not call.name.isupper() or call.name == callee.name
    declared = (event.term for event in call.function.events if event.kind == "declare")
    values = {each.last_name: each for each in declared} | (passed(call, callee) if is_direct else {})
    return _names_behind(values[name] for name in names & values.keys()) | (names - values.keys())
