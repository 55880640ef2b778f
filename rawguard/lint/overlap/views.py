"""Evaluates a term to the view that it is, in one world. PyTorch, ATen, NumPy and CuPy share the names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod

from rawguard.lint.api import views as names
from rawguard.lint.model import LIBRARIES, WHOLE, Term
from rawguard.lint.overlap.chains import (
    ARITHMETIC,
    arrays_given,
    is_basic_index,
    is_integer,
    is_shape,
    viewed,
)
from rawguard.lint.overlap.layouts import Axis, Layout
from rawguard.lint.overlap.pointers import Pointer, resolved_size
from rawguard.lint.overlap.worlds import EXTENT, LARGE, Invalid, Meaning, Unproved, World

ITEM_SIZE = 4  # taken for an array's elements, so that `nbytes` and `itemsize` agree
_NAMES_A_SHAPE = re.compile(r"(?i)shape|dims|sizes|strides")


class Views:
    def __init__(self, world: World) -> None:
        self.world = world

    # Integers

    def integer(self, term: Term, role: Meaning = Meaning.SIZE) -> int:
        kind, name, parts = term.kind, term.name, term.parts
        if kind == "number":
            return term.number
        if kind in ("operation", "updated") and name in ARITHMETIC and len(parts) <= 2:
            left, right = [0, *(self.integer(part, role) for part in parts)][-2:]
            if name in ("<<", ">>") and not 0 <= right < 64:
                raise Unproved
            if right == 0 and name in ("//", "/", "%"):
                raise Invalid
            if name == "-" and 0 < left < right and all(part.kind != "number" for part in parts):
                raise Invalid  # What is taken from a size is meant to be a part of it.
            return ARITHMETIC[name](left, right)
        if kind in ("function", "numpy", "cupy") and name in names.INTEGER_TYPES and len(parts) == 1:
            return self.integer(parts[0], role)
        if kind == "function" and name in ("min", "max") and len(parts) > 1:
            return (min if name == "min" else max)(self.integer(part, role) for part in parts)
        if kind == "sizeof":
            size = resolved_size(term)
            if size.kind != "sizeof":
                return self.integer(size, role)
            return names.TYPE_SIZES.get(size.name) or self.world.unknown(size, Meaning.ITEM_SIZE)
        measured = self._measure(term)
        if measured is not None:
            return measured
        # What a call or a condition gives may well be small, or be meant to keep two ranges apart.
        is_plain = kind in ("variable", "attribute", "carried", "item")
        return self.world.unknown(
            term.changed(site=0) if kind == "method" else term, max(role, Meaning(not is_plain))
        )

    def _measure(self, term: Term) -> int | None:
        kind, name, parts = term.kind, term.name, term.parts
        if kind == "index" and len(parts) == 2 and (is_shape(parts[0]) or parts[0].kind == "list"):
            return self._at(self.integers(parts[:1]), parts[1])
        if (kind, name, len(parts)) == ("function", "len", 1):
            layout = self.layout(parts[0])
            return layout.shape[layout.axis_number(0)]
        if kind not in ("method", "attribute"):
            return None
        if name in ("size", "stride") and (axis := term.argument(1, "dim")):
            return self._at(self.integers([Term("method", name, parts[:1])]), axis)
        if name in ("size", "numel", "nelement", "nbytes"):
            return self.layout(parts[0]).count_of_elements * (ITEM_SIZE if name == "nbytes" else 1)
        if name in ("dim", "ndim", "ndimension"):
            return len(self.layout(parts[0]).axes)
        return ITEM_SIZE if name in ("itemsize", "element_size") else None

    def _at(self, values: Sequence[int], position: Term) -> int:
        at = self._axis(position)
        if not -len(values) <= at < len(values):
            raise Invalid
        return values[at]

    def _axis(self, term: Term | None, default: int = 0) -> int:
        """Return an axis. An unknown one is tried as the first, and as one that does not exist."""
        return default if term is None else self.integer(term, Meaning.INDEX)

    def _optional(self, term: Term | None, role: Meaning) -> int | None:
        return None if term is None or term.kind == "none" else self.integer(term, role)

    def integers(self, terms: Sequence[Term], role: Meaning = Meaning.SIZE) -> list[int]:
        """Return a shape, which is written as one sequence or as several arguments."""
        if len(terms) == 1 and (whole := self._sequence(terms[0], role)) is not None:
            return whole
        values: list[int] = []
        for term in terms:
            if term.kind == "splat":
                values += self._sequence(term.parts[0], role) or [EXTENT] * self.world.rank
            else:
                values.append(self.integer(term, role))
        return values

    def _sequence(self, term: Term, role: Meaning) -> list[int] | None:
        kind, name, parts = term.kind, term.name, term.parts
        if kind == "list":
            return [value for part in parts for value in self._items(part, role)]
        if is_shape(term):
            layout = self.layout(parts[0])
            unit = ITEM_SIZE if kind == "attribute" else 1
            return [stride * unit if "stride" in name else size for size, stride in layout.axes]
        if kind == "index" and parts[-1].kind == "slice" and (whole := self._sequence(parts[0], role)):
            return whole[slice(*(self._optional(end, Meaning.INDEX) for end in parts[-1].parts))]
        if kind == "operation" and name == "+" and len(parts) == 2:
            sides = [self._sequence(part, role) for part in parts]
            if sides != [None, None]:
                return [n for side in sides for n in ([EXTENT] * self.world.rank if side is None else side)]
        if name in ("tuple", "list", "Size", "vec") and len(parts) == 1:
            return self._sequence(parts[0], role)
        if kind in ("variable", "attribute") and _NAMES_A_SHAPE.search(name) and not is_integer(term):
            return [EXTENT] * self.world.rank
        return None

    def _items(self, term: Term, role: Meaning) -> list[int]:
        return self.integers([term], role) if term.kind == "splat" else [self.integer(term, role)]

    def _listed(self, call: Term, first: int, *keywords: str) -> list[Term]:
        """Return the arguments that give a shape or an order.

        Only PyTorch's functions and methods spread them.
        """
        parts = call.parts[first:]
        is_one = call.kind in ("numpy", "cupy") or (parts and (parts[0].kind == "list" or is_shape(parts[0])))
        return list(parts[:1] if is_one else parts) or list(filter(None, [call.keyword(*keywords)]))

    # Views

    def layout(self, term: Term) -> Layout:
        inner = viewed(term)
        if inner is None:
            return self._new(term)
        if term.kind == "index":
            return self._subscript(term, inner)
        layout = self.layout(inner)
        if term.kind in ("updated", "carried"):
            return layout
        if term.name in ("real", "imag"):  # the two interleave
            return layout._replace(base=Term("attribute", term.name, (layout.base,)))
        method = getattr(self, f"_view_{names.SYNONYMS.get(term.name, term.name)}", None)
        return method(layout, term) if method else layout

    def span(self, pointer: Pointer, axes: list[Axis]) -> Layout:
        """Return the bytes that these axes cover, from a pointer on."""
        if any(axis.size <= 0 for axis in axes):
            raise Invalid
        base, frame, offset = pointer.owner, tuple[int, ...](), self.integer(pointer.offset, Meaning.OFFSET)
        if pointer.is_into_array:
            layout = self.layout(pointer.owner)
            base, frame, offset = layout.base, layout.frame, offset + layout.offset * ITEM_SIZE
        return Layout(base, tuple(axes), offset, frame)

    def _unknown(self, term: Term) -> Layout:
        return Layout.dense(term, [EXTENT] * self.world.rank, is_assumed=True)

    def _new(self, term: Term) -> Layout:
        name, parts = term.name, term.parts
        if term.kind in LIBRARIES or (term.kind == "method" and name.startswith("new_")):
            first = int(term.kind == "method")
            name = name.removeprefix("new_")
            if name in names.FROM_SHAPE and (shape := self._listed(term, first, "size", "shape")):
                return Layout.dense(term, self.integers(shape[:1] if name == "full" else shape))
            if name in names.VECTORS:
                is_counted = name == "arange" and len(parts) == 1
                return Layout.dense(term, [self.integer(parts[0]) if is_counted else EXTENT])
            if name in ("eye", "identity") and len(parts) == 1:
                return Layout.dense(term, [self.integer(parts[0])] * 2)
            if name == "empty_strided":
                return self._strided(term, term.argument(first, "size"), term.argument(first + 1, "stride"))
        if term.is_array_call and parts and (name.endswith("_like") or name in ("clone", "copy")):
            model = self.layout(parts[0])
            return Layout.dense(term, model.shape, is_assumed=model.is_assumed)
        return self._unknown(term)

    def _subscript(self, term: Term, inner: Term) -> Layout:
        whole, *indices = term.parts
        if whole.is_array_call and whole.name in names.BROADCASTERS:
            return self._spread(whole, self.layout(inner), indices[-1].number)
        if inner is not whole:
            return self.layout(inner)
        if whole.is_array_call and whole.name in names.SPLITTERS:
            return self._piece(whole, indices[0])
        if not all(map(is_basic_index, indices)):
            return self._unknown(term)
        return self.indexed(self.layout(whole), indices)[0]

    def indexed(self, layout: Layout, indices: Sequence[Term]) -> tuple[Layout, set[int]]:
        """Return the view with `:` for each index that may be an array, and the axes of those indices."""
        axis, chosen = 0, set()
        for position, index in enumerate(indices):
            if not is_basic_index(index):
                chosen.add(axis)
                index = WHOLE
            if index.kind == "ellipsis":
                later = sum(other.kind != "none" for other in indices[position + 1 :])
                if len(layout.axes) - later < axis:
                    raise Invalid
                axis = len(layout.axes) - later
            elif index.kind == "none":
                layout, axis = layout.spliced(axis, 0, Axis(1, 0)), axis + 1
            elif index.kind == "slice":
                layout, axis = self._sliced(layout, axis, *index.parts), axis + 1
            else:
                layout = layout.selected(axis, self.integer(index, Meaning.INDEX))
        return layout, chosen

    def _sliced(
        self, layout: Layout, axis: int, start: Term | None, stop: Term | None, step: Term | None
    ) -> Layout:
        ends = self._optional(start, Meaning.OFFSET), self._optional(stop, Meaning.SIZE)
        return layout.sliced(axis, *ends, self._optional(step, Meaning.OFFSET))

    def _piece(self, call: Term, position: Term) -> Layout:
        layout, at = self.layout(call.parts[0]), self.integer(position, Meaning.INDEX)
        if call.name == "unbind":
            return layout.selected(self._axis(call.argument(1, "dim")), at)
        axis, given = (
            layout.axis_number(self._axis(call.argument(2, "dim", "axis"))),
            call.argument(1, "chunks"),
        )
        if given is None or given.kind == "list" or at < 0:
            raise Unproved
        length = self.integer(given, Meaning.OFFSET)
        if call.name != "split" or call.kind in ("numpy", "cupy"):
            length = -(-layout.shape[axis] // max(length, 1))
        return layout.sliced(axis, at * length, (at + 1) * length)

    def _spread(self, call: Term, layout: Layout, position: int) -> Layout:
        """Return one of the results of `meshgrid` or `broadcast_tensors`."""
        others = [self.layout(array) for array in arrays_given(call)]
        if call.name == "meshgrid":
            if len(layout.axes) != 1:
                raise Invalid
            axes = [Axis(other.count_of_elements, 0) for other in others]
            axes[position] = layout.axes[0]
            indexing = call.keyword("indexing")
            is_xy = indexing.name == "xy" if indexing else call.kind != "torch"
            return layout.with_axes(axes[1::-1] + axes[2:] if is_xy else axes)
        rank = max(len(other.axes) for other in others)
        shapes = [(1,) * (rank - len(other.axes)) + other.shape for other in others]
        return layout.broadcast([max(sizes) for sizes in zip(*shapes, strict=True)])

    def _strided(self, call: Term, shape: Term | None, strides: Term | None) -> Layout:
        """Return a base of its own, in which only literals count: any other size is taken as 2."""
        if shape is None or strides is None or strides.kind != "list":
            return self._unknown(call)
        sizes, steps = self.integers([shape]), self.integers([strides], Meaning.OFFSET)
        if len(sizes) != len(steps) or any(size <= 0 for size in sizes):
            raise Invalid
        axes = (
            Axis(2 if size >= LARGE // 1024 else size, step) for size, step in zip(sizes, steps, strict=True)
        )
        return Layout(call, tuple(axes))

    # Each of these is found by its name. `call.parts[0]` is the array.

    def _view_as_strided(self, layout: Layout, call: Term) -> Layout:
        return self._strided(call, call.argument(1, "size", "shape"), call.argument(2, "stride", "strides"))

    def _view_contiguous(self, layout: Layout, call: Term) -> Layout:
        is_same = layout.is_contiguous and len(call.parts) == 1 and not call.keywords
        return layout if is_same else Layout.dense(call, layout.shape, is_assumed=layout.is_assumed)

    def _view_slice(self, layout: Layout, call: Term) -> Layout:
        return self._sliced(layout, self._axis(call.argument(1)), *map(call.argument, (2, 3, 4)))

    def _view_narrow(self, layout: Layout, call: Term) -> Layout:
        axis = layout.axis_number(self._axis(call.argument(1, "dim")))
        start = self._optional(call.argument(2, "start"), Meaning.OFFSET) or 0
        start += layout.shape[axis] * (start < 0)
        stop = start + (self._optional(call.argument(3, "length"), Meaning.SIZE) or 0)
        if not 0 <= start < stop <= layout.shape[axis]:
            raise Invalid
        return layout.sliced(axis, start, stop)

    def _view_select(self, layout: Layout, call: Term) -> Layout:
        return layout.selected(self._axis(call.argument(1, "dim")), self._axis(call.argument(2, "index")))

    def _view_t(self, layout: Layout, call: Term) -> Layout:
        if len(layout.axes) < 2 and layout.is_assumed:  # nobody transposes a vector
            raise Invalid
        return layout.with_axes(reversed(layout.axes))

    def _view_swapaxes(self, layout: Layout, call: Term) -> Layout:
        a = layout.axis_number(self._axis(call.argument(1, "dim0", "axis1"), -2))
        b = layout.axis_number(self._axis(call.argument(2, "dim1", "axis2"), -1))
        return layout.permuted({a: b, b: a}.get(axis, axis) for axis in range(len(layout.axes)))

    def _view_transpose(self, layout: Layout, call: Term) -> Layout:
        if len(call.parts) == 3 or call.keyword("dim1"):
            return self._view_swapaxes(layout, call)
        return (self._view_permute if call.argument(1, "axes") else self._view_t)(layout, call)

    def _view_permute(self, layout: Layout, call: Term) -> Layout:
        return layout.permuted(self.integers(self._listed(call, 1, "dims", "axes")))

    def _view_movedim(self, layout: Layout, call: Term) -> Layout:
        source = layout.axis_number(self._axis(call.argument(1, "source")))
        target = layout.axis_number(self._axis(call.argument(2, "destination")))
        return layout.spliced(source, 1).spliced(target, 0, layout.axes[source])

    def _view_unsqueeze(self, layout: Layout, call: Term) -> Layout:
        return layout.spliced(
            layout.axis_number(self._axis(call.argument(1, "dim", "axis")), 1), 0, Axis(1, 0)
        )

    def _view_squeeze(self, layout: Layout, call: Term) -> Layout:
        given = call.argument(1, "dim", "axis")
        if given is None:
            return layout.with_axes(axis for axis in layout.axes if axis.size > 1)
        axis = layout.axis_number(self._axis(given))
        return layout.spliced(axis, 1) if layout.shape[axis] == 1 or layout.is_assumed else layout

    def _view_flip(self, layout: Layout, call: Term) -> Layout:
        given = call.argument(1, "axis")
        axes = {"flipud": [0], "fliplr": [1]}.get(call.name, range(len(layout.axes)))
        for axis in self.integers([given], Meaning.INDEX) if given else axes:
            layout = layout.sliced(axis, None, None, -1)
        return layout

    def _view_diagonal(self, layout: Layout, call: Term) -> Layout:
        if len(call.parts) > 1 or call.keywords:
            raise Unproved
        if len(layout.axes) < 2:
            raise Invalid
        a, b, *rest = layout.axes
        return layout.with_axes([*rest, Axis(min(a.size, b.size), a.stride + b.stride)])

    def _view_reshape(self, layout: Layout, call: Term) -> Layout:
        if call.name.endswith("_as") and (other := call.argument(1, "other")):
            return self._reshaped(layout, call, self.layout(other).shape)
        return self._reshaped(layout, call, self.integers(self._listed(call, 1, "shape", "size", "newshape")))

    def _view_flatten(self, layout: Layout, call: Term) -> Layout:
        first = layout.axis_number(self._axis(call.argument(1, "start_dim")))
        last = layout.axis_number(self._axis(call.argument(2, "end_dim"), -1)) + 1
        shape = layout.shape
        return self._reshaped(layout, call, [*shape[:first], prod(shape[first:last]), *shape[last:]])

    def _reshaped(self, layout: Layout, call: Term, shape: Sequence[int]) -> Layout:
        if not shape or any(size == 0 or size < -1 for size in shape):
            raise Invalid
        total = layout.count_of_elements
        rest, left_over = divmod(total, abs(prod(shape)))
        is_degenerate = -1 in shape and rest == 1 and total >= LARGE
        if (
            not left_over
            and not is_degenerate
            and prod(exact := [rest if n < 0 else n for n in shape]) == total
        ):
            return layout.reshaped(exact) or Layout.dense(call, exact)
        if not (layout.is_assumed or total >= LARGE):
            raise Invalid
        # The sizes that were chosen do not fit this shape, so it becomes the frame.
        base = layout.base if layout.is_whole and layout.is_contiguous else call
        return Layout.dense(base, [EXTENT if size < 0 else size for size in shape])

    def _view_expand(self, layout: Layout, call: Term) -> Layout:
        if call.name == "expand_as" and (other := call.argument(1, "other")):
            given = [Term("attribute", "shape", (other,))]
        else:
            given = self._listed(call, 1, "size", "shape")
        sizes = self.integers(given)
        if len(sizes) < len(layout.axes):
            raise Invalid
        own = layout.broadcast((1,) * (len(sizes) - len(layout.axes)) + layout.shape).axes
        shape = [axis.size if size == -1 else size for axis, size in zip(own, sizes, strict=True)]
        if not layout.is_assumed:
            if tuple(shape) == layout.shape and EXTENT in sizes and is_shape(given[0]):
                raise Invalid  # the other array's rank was taken too low
            return layout.broadcast(shape)
        # The sizes that were assumed give way to those that are spelled out.
        fitted = [Axis(min(axis.size, size), axis.stride) for axis, size in zip(own, shape, strict=True)]
        expanded = layout.with_axes(fitted).broadcast(shape)
        is_own_shape = any(is_shape(term) and term.parts[0] == call.parts[0] for term in given)
        grown = next((k for k, size in enumerate(sizes) if size > 1), None)
        if expanded.overlaps_itself or is_own_shape or grown is None:
            return expanded
        # Nobody expands an array to the shape that it has. So the first such size is taken to be 1 in it,
        # and all of them where the shape is another array's.
        if is_shape(given[0]):
            return expanded.with_axes(Axis(size, 0) for size in shape)
        return expanded.spliced(grown, 1, Axis(sizes[grown], 0))

    def _view_unfold(self, layout: Layout, call: Term) -> Layout:
        size, step = call.argument(2, "size"), call.argument(3, "step")
        if size is None or step is None:
            raise Unproved
        # A size that is not a literal may be 1.
        length = self.integer(size, Meaning.INDEX) or 1
        return self._windows(
            layout, self._axis(call.argument(1, "dimension")), length, self.integer(step, Meaning.OFFSET)
        )

    def _view_sliding_window_view(self, layout: Layout, call: Term) -> Layout:
        sizes = self.integers(self._listed(call, 1, "window_shape"), Meaning.INDEX)
        given = call.argument(2, "axis")
        axes = self.integers([given], Meaning.INDEX) if given else range(len(layout.axes))
        if len(axes) != len(sizes):
            raise Invalid
        for axis, size in zip([layout.axis_number(axis) for axis in axes], sizes, strict=True):
            layout = self._windows(layout, axis, size or 1, 1)
        return layout

    def _windows(self, layout: Layout, axis: int, length: int, step: int) -> Layout:
        axis = layout.axis_number(axis)
        size, stride = layout.axes[axis]
        if step <= 0 or length <= 0 or length + step > size:
            raise Invalid
        layout = layout.spliced(axis, 1, Axis((size - length) // step + 1, stride * step))
        return layout.with_axes([*layout.axes, Axis(length, stride)])
