"""Holds a library's write against the table of callees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

from rawguard.callees import ASSIGN, ASSIGN_INDEXED, Callee, Takes, Unless, lookup
from rawguard.lint.api.views import BROADCASTERS, SPREADERS
from rawguard.lint.finding import Finding, Label
from rawguard.lint.model import SCALAR, Term
from rawguard.lint.overlap import messages
from rawguard.lint.overlap.chains import chain, is_basic_index, is_integer, root
from rawguard.lint.overlap.launches import Argument
from rawguard.lint.overlap.layouts import Axis, Layout, are_identical, collisions, overlap
from rawguard.lint.overlap.views import Views
from rawguard.lint.overlap.worlds import World, always

_MASK = re.compile(r"(?i)mask|^[~&|<>]|^is(?:nan|inf|finite)")


class Write(NamedTuple):
    place: Label
    title: str  # what does the writing, as a message names it
    library: str
    callee: Callee
    outputs: list[Argument]
    inputs: list[Argument]
    is_on_gpu: bool = False
    is_subscript: bool = False  # its one output is written as `x[...]`


def call(place: Label, title: str, library: str, callee: Callee, arguments: Iterable[Argument]) -> Write:
    arguments = list(arguments)
    outputs = [each for each in arguments if each.parameter in callee.outputs and each.term.kind != "none"]
    inputs = [each for each in arguments if each.parameter not in callee.outputs]
    return Write(place, title, library, callee, outputs, inputs)


def store(
    place: Label, operator: str, library: str, target: Argument, value: Argument, *, is_subscript: bool
) -> Write:
    """Return the write of an assignment, or of an in-place operator."""
    is_subscript = is_subscript and target.term.kind == "index"
    if operator != "=":
        return Write(
            place,
            f"`{operator}`",
            library,
            lookup(library, "add"),
            [target],
            [value],
            is_subscript=is_subscript,
        )
    is_indexed = is_subscript and not all(map(is_basic_index, target.term.parts[1:]))
    callee = lookup(library, ASSIGN_INDEXED if is_indexed else ASSIGN)
    return Write(place, "this assignment", library, callee, [target], [value], is_subscript=is_subscript)


def judge(write: Write | None) -> Iterator[Finding]:
    """Yield the first fault of a write, if it has one."""
    if write is None:
        return
    for output in write.outputs:
        if (spreader := spreader_of(output.term)) and always(
            partial(_writes_twice, write, output.term, spreader.view)
        ):
            yield messages.broadcast(write.place, write.title, output.text, spreader.name, write.library)
            return
    for first, second in combinations(write.outputs, 2):
        if share_memory(first.term, second.term):
            yield messages.two_outputs(write.place, write.title, first.text, second.text)
            return
    for output in write.outputs:
        for source in write.inputs:
            if _clashes(write, output.term, source):
                is_elementwise = write.callee.tolerance(source.parameter) is Takes.IDENTICAL
                yield messages.overlapping(
                    write.place,
                    write.title,
                    output.text,
                    source.text,
                    write.library,
                    is_elementwise=is_elementwise,
                )
                return


def share_memory(a: Term, b: Term) -> bool:
    return have_one_root(a, b) and always(
        lambda world: overlap(Views(world).layout(a), Views(world).layout(b))
    )


def is_overwritten_view(value: Term, target: Term, library: str) -> bool:
    """Tell whether `value` is no copy, so that a store to `target` changes it."""

    def is_changed(world: World) -> bool:
        read, written = Views(world).layout(value), Views(world).layout(target)
        is_view = read.base.kind != "index" and (library != "numpy" or bool(read.axes))
        return is_view and overlap(written, read)

    return always(is_changed)


def have_one_root(a: Term, b: Term) -> bool:
    base = root(a)
    return base == root(b) and not is_scalar(base) and base.kind not in ("none", "text", "list", "slice")


def is_scalar(term: Term) -> bool:
    if term.kind == "operation":
        return all(map(is_scalar, term.parts))
    is_named = term.name in ("float", "bool", "inf", "nan", "pi", "min", "max") and not term.is_array_call
    return term.kind == "real" or SCALAR in term.traits or is_named or is_integer(term)


class Spreader(NamedTuple):
    name: str  # of the call
    view: Term  # that it gives


def spreader_of(term: Term) -> Spreader | None:
    """Return the call that may have made the view's elements share memory, if the view can be written."""
    for view in chain(term):
        made = view.parts[0] if view.kind == "index" and view.parts[0].name in BROADCASTERS else view
        if made.is_array_call and made.name in SPREADERS:
            return Spreader(made.name, view) if _is_writable_view(made) else None
    return None


def _is_writable_view(made: Term) -> bool:
    def flag(name: str) -> str | None:
        given = made.keyword(name)
        return given.name if given else None

    if made.kind not in ("numpy", "cupy"):
        return True
    if made.name == "meshgrid":
        return flag("copy") == "False"
    if made.kind == "numpy" and made.name in ("broadcast_to", "sliding_window_view"):
        return flag("writeable") == "True"
    return flag("writeable") in (None, "True")


# An output against itself


def _writes_twice(write: Write, target: Term, spread: Term, world: World) -> bool:
    views = Views(world)
    chosen: set[int] = set()
    if write.is_subscript:
        indices = target.parts[1:]
        out, chosen = views.indexed(views.layout(target.parts[0]), indices)
        if len(indices) == 1 and (indices[0].kind == "comparison" or _MASK.search(indices[0].name)):
            chosen = set(range(len(out.axes)))
    else:
        out = views.layout(target)
    whole = views.layout(spread)
    if out.base == whole.base and out.repeats < whole.repeats:
        return True  # It is meant for a part of an expanded axis, and changes the rest too.
    if write.callee.takes_broadcast_output:
        return False
    if not write.callee.only_stores:
        return out.overlaps_itself
    # Along an axis on which nothing changes, one value is stored again and again.
    varying = set(chosen)
    for source in write.inputs:
        is_fill = source.parameter in write.callee.exceptions and source.parameter == "value"
        if not is_fill and not is_scalar(source.term):
            layout = views.layout(source.term)
            if chosen or (layout.is_assumed and not layout.overlaps_itself):
                return out.overlaps_itself
            varying.update(k for k, axis in enumerate(layout.broadcast(out.shape).axes) if axis.stride)
    return (
        bool(varying)
        and out.with_axes(
            axis if axis.stride or k in varying else Axis(1, 0) for k, axis in enumerate(out.axes)
        ).overlaps_itself
    )


# An output against an input


def _clashes(write: Write, target: Term, source: Argument) -> bool:
    if write.callee.tolerance(source.parameter) is Takes.ANY or not have_one_root(target, source.term):
        return False
    if write.callee.unless is Unless.PREFILTERED and _is_prefiltered(write):
        return False
    is_masked = any(each.parameter == "where" and each.term.kind != "none" for each in write.inputs)
    if write.callee.unless is Unless.NOT_CONTIGUOUS and is_masked:
        return False  # Then it is a ufunc, which copies.
    return always(lambda world: _clashes_in(Views(world), write, target, source))


def _is_prefiltered(write: Write) -> bool:
    given = {each.parameter: each.term for each in write.inputs}
    order, prefilter = given.get("order"), given.get("prefilter")
    is_low = order is not None and order.kind == "number" and order.number < 2
    return not is_low and not (prefilter and prefilter.name == "False")


def _clashes_in(views: Views, write: Write, target: Term, source: Argument) -> bool:
    callee, read = write.callee, views.layout(source.term)
    if write.is_subscript and not all(map(is_basic_index, target.parts[1:])):
        # Whichever elements the indices choose, they are read too.
        region, _ = views.indexed(views.layout(target.parts[0]), target.parts[1:])
        if callee.only_stores:
            return are_identical(region, read)
    out = views.layout(target)
    if callee.tolerance(source.parameter) is Takes.NOTHING:
        if callee.unless is Unless.IDENTICAL_ON_HOST and not write.is_on_gpu and are_identical(out, read):
            return False
        if callee.unless is Unless.PREFILTERED and not read.is_contiguous:
            return False  # It is copied to make it contiguous.
        return overlap(out, read) and not (callee.joins and _is_in_its_place(write, out, read, source))
    whole, read = read, read.broadcast(out.shape)
    if callee.unless is Unless.NOT_CONTIGUOUS and not (out.is_contiguous and read.is_contiguous):
        return False
    if callee.unless is Unless.SAME_STEP and not _is_overtaken(out, whole):
        return False
    if callee.only_stores:  # An element that is overwritten with itself does no harm.
        return any(read.address(written) != out.address(written) for written, _ in collisions(out, read))
    return any(written != taken for written, taken in collisions(out, read))


def _is_overtaken(out: Layout, read: Layout) -> bool:
    """Tell whether a copy overwrites what it has yet to read.

    NumPy copies a vector in place, backwards if the source starts first. Other cases get a temporary.
    """
    if len(out.axes) != 1 or len(read.axes) != 1:
        return False
    (_, written_step), (_, read_step) = out.axes[0], read.axes[0]
    is_backwards = read.offset < out.offset
    return (
        min(written_step, read_step) > 0
        and written_step != read_step
        and is_backwards == (read_step > written_step)
    )


def _is_in_its_place(write: Write, out: Layout, piece: Layout, source: Argument) -> bool:
    """Tell whether a piece is copied onto itself, as in `concatenate((x[:n], new), out=x)`."""
    if write.library == "torch" and out.is_contiguous and piece.is_contiguous:
        return False  # It raises.
    pieces = [each for each in write.inputs if each.parameter == source.parameter]
    if [axis.stride for axis in piece.axes] != [axis.stride for axis in out.axes]:
        return len(piece.axes) != len(out.axes)  # `stack` adds an axis
    is_first = piece.offset == out.offset
    is_last = piece.address(tuple(n - 1 for n in piece.shape)) == out.address(tuple(n - 1 for n in out.shape))
    return (is_first, is_last) == (source is pieces[0], source is pieces[-1])
