"""Holds one call against the table of callees, and reports what its callee does not tolerate."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rawguard.callees import Callee, Takes, Unless
from rawguard.runtime.aliasing.named import Named, internal_error, pair_error
from rawguard.runtime.aliasing.relations import (
    Finding,
    Overlap,
    Witness,
    collision,
    internal_collision,
    reach,
)
from rawguard.runtime.errors import RawguardError
from rawguard.runtime.views import View, dense_strides, has_memory, library_of, parts, quick_bounds
from rawguard.watch.overlap.picks import Picks, UndecidedError, picked_collision, picks_of_call
from rawguard.watch.session import faults, frames

RULES = ("broadcast-output", "overlapping-output")
_AT_WORK_LIMIT = "its strides are too irregular to decide within the work limit"

Argument = tuple[str, Any]  # a parameter's name, and its value: an array, a list of them, or anything else


class Fault(NamedTuple):
    kind: str
    message: str


class Operand(NamedTuple):
    parameter: str
    name: str
    view: View
    written: bool
    picks: Picks | None = None  # if index arrays say which of its elements are used


def report(title: str, fault: Fault | None) -> None:
    if fault:
        faults.report_fault(fault.kind, f"{title}: {fault.message}")


def excuse(title: str, error: Exception) -> None:
    """For an error in a check, which must not reach the program unless `--raise` asked for it."""
    if isinstance(error, faults.FaultError):
        raise error
    # Our own errors are about arrays with no addresses, such as those on another kind of accelerator.
    if not isinstance(error, RawguardError):
        reason = error if isinstance(error, UndecidedError) else f"{type(error).__name__}: {error}"
        faults.cannot_check(
            RULES,
            f"cannot check {title} for overlap: {reason}\nIf the write is safe, add an ignore comment.",
            frames.line_of(frames.user_frame()),
        )


def judge_call(callee: Callee, outputs: Sequence[Argument], inputs: Sequence[Argument]) -> Fault | None:
    if callee.takes_broadcast_output:
        return None
    given = dict([*outputs, *inputs]) if callee.picks_from else {}
    inputs = [
        argument
        for argument in inputs
        if callee.only_stores or callee.tolerance(argument[0]) is not Takes.ANY
    ]
    if are_apart(outputs, inputs):
        return None
    operands = [*_operands(outputs, True), *_operands(inputs, False)]
    for position, operand in enumerate(operands):
        if (
            operand.parameter == callee.picks_from
            and len(operand.view.shape) == given[operand.parameter].ndim
        ):
            operands[position] = operand._replace(picks=picks_of_call(operand.view, given))
    return judge_operands(callee, operands)


def part_of_expanded(name: str) -> Fault:
    return Fault(
        "broadcast-output",
        f"{name} is only part of an expanded axis, so the write changes the rest of that axis too."
        "\nWrite to an array in which each element has its own memory, such as a copy of the expanded one.",
    )


def arrays_in(value: object) -> Sequence[Any]:
    """The arrays that an argument is or lists."""
    if isinstance(value, (list, tuple)):
        return [item for item in value if library_of(item) in _WATCHED]
    return (value,) if library_of(value) in _WATCHED else ()


_WATCHED = ("torch", "cupy")


def are_apart(outputs: Sequence[Argument], inputs: Sequence[Argument]) -> bool:
    """The usual case, found without views. Sorting keeps it fast for an optimizer's long lists."""
    spans = []
    for written, arguments in ((True, outputs), (False, inputs)):
        for _, value in arguments:
            for array in arrays_in(value):
                bounds = quick_bounds(array, written)
                if bounds is None:
                    return False
                spans.append((bounds, written))
    spans.sort()
    written_end = any_end = 0
    for (start, end), written in spans:
        if start < (any_end if written else written_end):
            return False
        any_end = max(any_end, end)
        if written and end > written_end:
            written_end = end
    return True


def _operands(arguments: Iterable[Argument], written: bool) -> Iterator[Operand]:
    for parameter, value in arguments:
        listed = isinstance(value, (list, tuple))
        for position, array in enumerate(value if listed else (value,)):
            if library_of(array) in _WATCHED:
                # The first part holds the values. Sparse tensors may share their indices.
                for name, view in parts(array, f"{parameter}[{position}]" if listed else parameter)[:1]:
                    if has_memory(view):
                        yield Operand(parameter, name, view, written)


def judge_operands(
    callee: Callee, operands: list[Operand], chosen: frozenset[int] = frozenset()
) -> Fault | None:
    """`chosen` holds the output's axes that an index array chooses from."""
    sources = [operand.view for operand in operands if not operand.written]
    for _, name, view, written, _ in operands:
        if written and internal_collision(view):
            found = internal_collision(
                _without_repeats(view, sources, chosen) if callee.only_stores else view
            )
            if found and found[1]:
                return Fault("broadcast-output", str(internal_error((name, view), found)))
            if found:
                raise UndecidedError(_AT_WORK_LIMIT)

    for out, other in _pairs_whose_bounds_meet(operands):
        found = collision(out.view, other.view)
        if found is None:
            continue
        if found[1] is None:
            raise UndecidedError(_AT_WORK_LIMIT)
        if not other.written and _tolerated(callee, out, other, found[0], found[1], operands, chosen):
            continue
        if found := _among_picks(out, other, found):
            error = pair_error(_named(out), _named(other), found, both_written=other.written)
            return Fault("overlapping-output", str(error))
    return None


def _among_picks(out: Operand, other: Operand, found: Finding) -> Finding | None:
    """A collision between elements that are really used, given one between the whole views."""
    if out.picks:
        return picked_collision(out.view, out.picks, other.view)
    if other.picks:
        picked = picked_collision(other.view, other.picks, out.view)
        return picked and (picked[0], picked[1] and (picked[1][1], picked[1][0]))
    return found


def _named(operand: Operand) -> Named:
    return operand.name, operand.view


def _pairs_whose_bounds_meet(operands: list[Operand]) -> Iterator[tuple[Operand, Operand]]:
    """Each such pair with a written member, which comes first."""
    spans = []
    for position, operand in enumerate(operands):
        view = operand.view
        low, high = reach(view.shape, view.strides, view.itemsize)
        spans.append((view.pointer + low, view.pointer + high, position))
    open_spans: list[tuple[int, int]] = []
    for start, end, position in sorted(spans):
        open_spans = [span for span in open_spans if span[0] > start]
        for _, earlier in open_spans:
            first, second = operands[min(earlier, position)], operands[max(earlier, position)]
            if first.written:  # outputs are listed before inputs
                yield first, second
        open_spans.append((end, position))


def _tolerated(
    callee: Callee,
    out: Operand,
    source: Operand,
    kind: Overlap,
    witness: Witness,
    operands: list[Operand],
    chosen: frozenset[int],
) -> bool:
    takes = callee.tolerance(source.parameter)
    if takes is Takes.ANY or (takes is Takes.IDENTICAL and kind is Overlap.FULL):
        return True
    if callee.unless is Unless.NOT_CONTIGUOUS and not _is_one_memcpy(out.view, source.view, callee):
        return True
    if callee.unless is Unless.IDENTICAL_ON_HOST:
        return kind is Overlap.FULL and out.view.device is None
    if callee.joins:
        return _is_in_its_place(out.view, source, [operand for operand in operands if not operand.written])
    return callee.only_stores and _spreads_own_slice(out.view, source.view, witness, chosen)


def _is_one_memcpy(out: View, source: View, callee: Callee) -> bool:
    """CuPy's assignment does that for C order, and `copyto` for either order."""

    def is_dense(view: View, order: int) -> bool:
        shape, strides = view.shape[::order], view.strides[::order]
        dense = dense_strides(shape, view.itemsize)
        return all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))

    orders = (1,) if "target" in callee.outputs else (1, -1)
    same_size = [size for size in out.shape if size > 1] == [size for size in source.shape if size > 1]
    return (
        out.dtype == source.dtype
        and same_size
        and any(is_dense(out, o) and is_dense(source, o) for o in orders)
    )


def _varying_axes(source: View, rank: int) -> dict[int, int]:
    """Maps the output's axes along which a broadcast source changes to the source's own."""
    lead = rank - len(source.shape)
    return {lead + k: k for k, size in enumerate(source.shape) if size > 1 and source.strides[k]}


def _without_repeats(out: View, sources: list[View], chosen: frozenset[int]) -> View:
    """Drops the expanded axes along which the same value is stored, as in `expanded[...] = row`."""
    varying = chosen.union(*(_varying_axes(source, len(out.shape)) for source in sources))
    shape = tuple(size if out.strides[k] or k in varying else 1 for k, size in enumerate(out.shape))
    return View(out.pointer, shape, out.strides, out.itemsize, out.dtype, out.device, out.library)


def _spreads_own_slice(out: View, source: View, witness: Witness, chosen: frozenset[int]) -> bool:
    """As in `x[:] = x[0]`, where the elements that are read are only overwritten with themselves."""
    varying = _varying_axes(source, len(out.shape))
    return (
        out.dtype == source.dtype
        and (source.pointer - out.pointer) % out.itemsize == 0
        and chosen.isdisjoint(varying)
        and all(
            axis >= 0 and out.strides[axis] == source.strides[k] and witness[0][axis] == witness[1][k]
            for axis, k in varying.items()
        )
    )


def _is_in_its_place(out: View, piece: Operand, pieces: list[Operand]) -> bool:
    """As in `concatenate((x[:n], new), out=x)`, where the first piece is copied onto itself."""
    view = piece.view
    if view.dtype != out.dtype or view.strides != out.strides:
        return False
    axis = next((k for k, size in enumerate(view.shape) if size != out.shape[k]), 0)
    earlier = [other.view.shape for other in pieces[: pieces.index(piece)]]
    return view.pointer == out.pointer + sum(
        shape[axis] * out.strides[axis] for shape in earlier if shape[axis:]
    )
