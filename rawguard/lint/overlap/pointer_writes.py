"""Holds a write through pointers against its callee: a copy, a BLAS call, or a kernel that is in sight."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations, permutations

from rawguard.callees import Takes, lookup
from rawguard.lint.api.writes import RAW_OPERANDS, RawCall
from rawguard.lint.finding import Finding, Label
from rawguard.lint.model import Term, operation
from rawguard.lint.overlap import messages
from rawguard.lint.overlap.kernels import Kernel
from rawguard.lint.overlap.launches import Argument, KernelCall
from rawguard.lint.overlap.layouts import Axis, are_identical, overlap
from rawguard.lint.overlap.library_writes import have_one_root, spreader_of
from rawguard.lint.overlap.pointers import ZERO, Pointer, pointer_of, resolved_size, size_at
from rawguard.lint.overlap.views import Views
from rawguard.lint.overlap.worlds import Invalid, Meaning, World, always

_TRANSPOSED = re.compile(r"OP_[TC]$|transpose$")


def judge_raw(
    where: Label, name: str, spelling: RawCall, arguments: list[Argument], pointee: str | None
) -> Iterator[Finding]:
    """Yield the faults of a copy or a BLAS call. `pointee` is "char" where pointers are plain integers."""
    callee, pointee = lookup("c", spelling.row), "char" if name.startswith("cuMemcpy") else pointee
    given = dict(zip(spelling.parameters.split() or callee.parameters, arguments, strict=False))
    if (output := given.get(callee.outputs[0])) is None:
        return
    for parameter, source in given.items():
        if parameter not in RAW_OPERANDS or source is output:
            continue
        if parameter == "src":
            if "bytes" in given and _ranges_meet({key: each.term for key, each in given.items()}, pointee):
                is_same = output.term == source.term and "rows" not in given
                yield (
                    messages.self_copy(where, name, output.text)
                    if is_same
                    else messages.copy(where, name, output.text, source.text)
                )
        elif _start_together(pointer_of(output.term, pointee), pointer_of(source.term, pointee)):
            flag = given.get(f"trans{parameter.lower()}")
            if callee.takes is Takes.NOTHING or (flag and _TRANSPOSED.search(flag.term.name)):
                yield messages.factor(where, name, output.text)
                return


def _ranges_meet(given: Mapping[str, Term], pointee: str | None) -> bool:
    # A pointer whose type is out of sight is taken to point at what the count is a multiple of.
    pointee = pointee or _counted_type(given["bytes"])
    pointers = {side: pointer_of(given[side], pointee) for side in ("dst", "src")}

    def meet(world: World) -> bool:
        views, ranges = Views(world), []
        for side, pointer in pointers.items():
            axes = [Axis(views.integer(given["bytes"]), 1)]
            if "rows" in given:
                axes.insert(0, Axis(views.integer(given["rows"]), views.integer(given[f"{side}_pitch"])))
            ranges.append(views.span(pointer, axes))
            end = ranges[-1].address(tuple(axis.size - 1 for axis in axes))
            if pointer.owner.kind == "array" and end >= views.integer(pointer.owner.parts[0]):
                raise Invalid
        return overlap(*ranges)

    return have_one_root(pointers["dst"].owner, pointers["src"].owner) and always(meet)


def _counted_type(count: Term) -> str | None:
    if count.kind == "sizeof":
        return resolved_size(count).name if resolved_size(count).kind == "sizeof" else None
    is_product = (count.kind, count.name) == ("operation", "*")
    return next(filter(None, map(_counted_type, count.parts)), None) if is_product else None


def _start_together(a: Pointer, b: Pointer) -> bool:
    return have_one_root(a.owner, b.owner) and always(
        lambda world: overlap(Views(world).span(a, [Axis(1, 1)]), Views(world).span(b, [Axis(1, 1)]))
    )


def judge_kernel(call: KernelCall, *, takes_pointers: bool, is_launch: bool = True) -> Iterator[Finding]:
    """Yield the first fault of a launch.

    With `takes_pointers`, a bare name is a pointer rather than an array.
    """
    owners = [_pointer(each.term, takes_pointers).owner for each in call.arguments]
    is_suspect = any(map(spreader_of, owners)) or any(_may_meet(a, b) for a, b in combinations(owners, 2))
    kernel, title = call.kernel if is_suspect else None, f"`{call.name}`"
    if kernel is None:
        return
    used = {
        each: _pointer(each.term, takes_pointers)
        for each in call.arguments
        if kernel.surely_reads(each.parameter) or kernel.surely_writes(each.parameter)
    }
    for output, pointer in used.items():
        spreader = (
            pointer.is_into_array and kernel.surely_writes(output.parameter) and spreader_of(pointer.owner)
        )
        if spreader and always(partial(_overlaps_itself, pointer.owner)):
            yield messages.broadcast(call.place, title, output.text, spreader.name, None)
            return
    scalars = {each.parameter: each.term for each in call.arguments}
    for output, other in permutations(used, 2):
        written, read = used[output], used[other]
        if not kernel.surely_writes(output.parameter) or not have_one_root(written.owner, read.owner):
            continue
        if {output.parameter, other.parameter} <= kernel.restricted and _start_together(written, read):
            yield messages.restricted(call.place, call.name, output.text, output.parameter, other.parameter)
            return
        if not is_launch:
            continue
        if kernel.reads_elsewhere(output.parameter, other.parameter, scalars) and _are_identical(
            written, read
        ):
            yield messages.reads_elsewhere(
                call.place, call.name, output.text, other.parameter, output.parameter
            )
            return
        if kernel.surely_reads(other.parameter) and _are_shifted(
            kernel, output.parameter, written, read, scalars
        ):
            yield messages.overlapping(call.place, title, output.text, other.text, None, is_elementwise=True)
            return
        if _fill_one_place(kernel, output.parameter, other.parameter) and _are_identical(written, read):
            yield messages.two_outputs(call.place, title, output.text, other.text)
            return


def _may_meet(a: Term, b: Term) -> bool:
    """Tell whether two arguments have one root, and are not seen to be different items of it."""
    are_items = a.kind == b.kind == "index" and a.parts[:-1] == b.parts[:-1]
    differ = are_items and a != b and {a.parts[-1].kind, b.parts[-1].kind} <= {"number", "text"}
    return not differ and have_one_root(a, b)


def _pointer(term: Term, takes_pointers: bool) -> Pointer:
    pointer = pointer_of(term, None if takes_pointers else "char")
    return pointer if takes_pointers or pointer.is_into_array else Pointer(term, is_into_array=True)


def _overlaps_itself(array: Term, world: World) -> bool:
    return Views(world).layout(array).overlaps_itself


def _are_identical(a: Pointer, b: Pointer) -> bool:
    if a.is_into_array and b.is_into_array and a.offset == b.offset == ZERO:
        # The kernel sees only the address, so one array in two shapes is the same.
        def is_same(world: World) -> bool:
            x, y = Views(world).layout(a.owner), Views(world).layout(b.owner)
            return are_identical(x, y) or (x.base == y.base and x.is_whole and y.is_whole)

        return always(is_same)
    return _start_together(a, b)


def _fill_one_place(kernel: Kernel, first: str, second: str) -> bool:
    """Tell whether it stores two results at one index."""
    are_outputs = first not in kernel.reads and second not in kernel.reads and kernel.surely_writes(second)
    return are_outputs and kernel.writes_alike(first, second)


def _are_shifted(kernel: Kernel, output: str, a: Pointer, b: Pointer, scalars: Mapping[str, Term]) -> bool:
    def views_collide(world: World) -> bool:
        x, y = Views(world).layout(a.owner), Views(world).layout(b.owner)
        if x.shape != y.shape:  # then one may be meant only as a place to start from
            raise Invalid
        return not are_identical(x, y) and overlap(x, y)

    if a.is_into_array and b.is_into_array and a.offset == b.offset == ZERO and always(views_collide):
        return True
    # How far a pointer reaches shows only in the count that the kernel stops at.
    count = scalars.get(kernel.limit or "")
    if count is None or not kernel.writes_consecutively(output):
        return False
    size = size_at(a._replace(pointee=a.pointee or "float") if a.is_into_array else a)

    def ranges_collide(world: World) -> bool:
        views = Views(world)
        if a.is_into_array and not all(views.layout(each.owner).is_contiguous for each in (a, b)):
            return False
        axes = [Axis(views.integer(operation("*", count, size), Meaning.SIZE), 1)]
        x, y = views.span(a, axes), views.span(b, axes)
        return x.offset != y.offset and overlap(x, y)

    return always(ranges_collide)
