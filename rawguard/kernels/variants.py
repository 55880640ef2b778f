"""The compiled forms of the kernels: by operation, dtype and walk, and by length for very short results."""

from __future__ import annotations

import functools
import itertools
from typing import Literal, NamedTuple, get_args

from rawguard.kernels.problem import ITEMSIZES, MOMENTS, WITH_INDEX, WITH_TIES

WARP = 32
SECTOR, LINE, KIB = 32, 128, 1024  # bytes
SHARED_BYTES = 48 * KIB  # what every device gives a block without being asked
LARGEST_STATE = 32  # bytes
RUNS = 3  # the most runs of kept and of reduced axes in a row of a box
FEW = 128  # elements. In a longer float32 variance, the rounding of first batches is lost among the others

# rows: a team reads along a run, 16 bytes at a time if a result is one dense run, or piecewise dense.
# columns: neighbouring threads read for neighbouring results, in one load if those are packed, and with no
# loop if they are short. spans: threads load aligned vectors, whichever results they hold. tiles: threads
# read from a copy in shared memory, 16 bytes at a time if the run is dense. partials: the second launch.
Walk = Literal[
    "dense rows",
    "piecewise rows",
    "strided rows",
    "packed columns",
    "strided columns",
    "short columns",
    "spans",
    "dense tiles",
    "strided tiles",
    "partials",
]
# For each operation, and for its gradient.
_FUNCTORS = {
    **dict.fromkeys(WITH_INDEX, ("MinWithIndex", "IndexGradient")),
    **dict.fromkeys(MOMENTS, ("Moments", "MomentGradient")),
    "minmax": ("MinAndMax", "RangeGradient"),
    **dict.fromkeys(WITH_TIES, ("CountedMinAndMax", "RangeGradient")),
}
# These walks have more parameters, and no general variant.
_PARAMETERS = {
    "spans": "SpanParameters",
    "dense tiles": "TiledParameters",
    "strided tiles": "TiledParameters",
}


class Variant(NamedTuple):
    functor: str  # these two name C++ types
    element: str
    walk: Walk
    lanes: int  # the elements in a vector (rows, tiles) or the results of a thread (columns)
    depth: int  # the loads that a thread has in flight, for each of its origins
    general: bool  # 64-bit counts, 64 axes and misaligned elements
    state_bytes: int  # the size of the functor's state, which the compiler checks
    short_run: int = 0  # the elements of a result, if the walk is compiled for that number

    def entry_point(self) -> str:
        """The C++ that defines this kernel, given the headers and GENERAL."""
        functor = f"{self.functor}<{self.element}>"
        if self.walk == "partials":
            body = f"walk_partials<{functor}>"
        elif self.walk == "short columns":
            body = f"walk_short_columns<{functor}, {self.element}, {self.lanes}, {self.short_run}>"
        else:
            kind, numbers = self.walk.split()[-1], [self.lanes, self.depth]
            if kind == "columns":
                numbers.insert(1, int(self.walk == "packed columns"))
            elif kind == "rows":
                numbers.append(int(self.walk == "dense rows"))
            elif self.short_run:
                kind, numbers = "short_tiles", [*numbers, self.short_run]
            body = f"walk_{kind}<{functor}, {self.element}, {', '.join(map(str, numbers))}>"
        check = f"static_assert(sizeof({functor}::State) == {self.state_bytes});\n"
        return check + _kernel(self.name, _PARAMETERS.get(self.walk, "Parameters"), body)

    @property
    def name(self) -> str:
        """What a profiler shows."""
        words = ("rawguard", self.functor, self.element, *self.walk.split(), *["general"] * self.general)
        return "_".join(words) + (f"_of_{self.short_run}" if self.short_run else "")


class GradientVariant(NamedTuple):
    functor: str
    element: str
    runs: int = 0  # of kept and of reduced axes, which take turns in a row of a box
    kept_first: bool = False
    packed: bool = True  # the input can be read in the same vectors as the gradient is written
    general: bool = False

    @property
    def factor_bytes(self) -> int:
        """The size of the functor's factors, that of four elements. The compiler checks it."""
        return int(self.element[-2:]) // 2

    def entry_point(self) -> str:
        if self.functor == "IndexGradient":
            return _kernel(self.name, "BoxParameters", f"walk_indexed_boxes<{self.element}>")
        functor = f"{self.functor}<{self.element}>"
        body = f"walk_boxes<{functor}, {self.element}, {self.runs}, {self.kept_first:d}, {self.packed:d}>"
        check = f"static_assert(sizeof({functor}::Factors) == {self.factor_bytes});\n"
        return check + _kernel(self.name, "BoxParameters", body)

    @property
    def name(self) -> str:
        runs = ("reduced", "kept", "reduced", "kept")[self.kept_first :][: self.runs]
        return "_".join(
            ("rawguard", self.functor, self.element, *runs, *(() if self.packed else ("strided",)))
        )


AnyVariant = Variant | GradientVariant


def _kernel(name: str, parameters: str, walk: str) -> str:
    return f"KERNEL void {name}(BY_VALUE {parameters} p) {{ {walk}(p); }}\n"


@functools.cache
def variant_for(
    operation: str, dtype: str, walk: Walk, general: bool, short_run: int = 0, few: bool = False
) -> Variant:
    """`few` says that a result has under `FEW` elements."""
    itemsize, element, functor = ITEMSIZES[dtype], _element(operation, dtype), _FUNCTORS[operation][0]
    if (functor, element) == ("Moments", "f32") and few:
        functor = "CentredMoments"
    lanes, depth = loads(walk, itemsize)
    if operation in (*MOMENTS, *WITH_TIES):
        state_bytes = 16 if element in ("u8", "i8", "f16", "bf16", "f32") else LARGEST_STATE
    else:
        state_bytes = 16 if itemsize == 8 or (general and operation in WITH_INDEX) else 8
    return Variant(functor, element, walk, lanes, depth, general, state_bytes, short_run)


def gradient_variant(
    operation: str, dtype: str, runs: int, kept_first: bool, packed: bool
) -> GradientVariant:
    functor, element = _FUNCTORS[operation][1], _element(operation, dtype)
    if operation in WITH_INDEX:  # it reads no input, and has no table
        return GradientVariant(functor, element)
    return GradientVariant(functor, element, runs, kept_first, packed)


def _element(operation: str, dtype: str) -> str:
    if "float" in dtype:
        kind = "bf" if dtype == "bfloat16" else "f"
    else:
        kind = "i" if operation in MOMENTS and dtype.startswith("int") else "u"
    return f"{kind}{8 * ITEMSIZES[dtype]}"


@functools.cache
def loads(walk: Walk, itemsize: int) -> tuple[int, int]:
    """A variant's lanes and depth: about 64 bytes in flight for each thread, within 64 registers."""
    if walk in ("dense rows", "piecewise rows"):
        return 16 // itemsize, 4
    if walk == "strided rows":
        return 1, 8
    if walk == "dense tiles":
        return 16 // itemsize, 2
    if walk == "strided tiles":
        return 1, 16 if itemsize <= 2 else 8
    if walk == "short columns":
        return (2 if itemsize >= 4 else 4), 1
    if walk in ("packed columns", "spans"):
        lanes = min(4, 16 // itemsize)
        return lanes, 64 // (lanes * itemsize)
    return (2 if itemsize == 8 else 4), 4


def all_variants() -> list[Variant]:
    """Those that serve any length."""
    found = {
        variant_for(operation, dtype, walk, general, few=few): None
        for operation in ("min", "minmax", "var_mean", WITH_TIES[0])
        for dtype in ITEMSIZES
        if operation not in WITH_TIES or "float" in dtype
        for walk in get_args(Walk)
        for general in (False, True)
        for few in (False, True)
        if walk != "short columns" and not (general and walk in _PARAMETERS)
    }
    return list(found)


def all_gradient_variants() -> list[GradientVariant]:
    floats, either = [dtype for dtype in ITEMSIZES if "float" in dtype], (False, True)
    every = itertools.product(("min", "minmax", "var_mean"), floats, range(1, RUNS + 1), either, either)
    return list(dict.fromkeys(itertools.starmap(gradient_variant, every)))


@functools.cache
def flip_mask(operation: str, dtype: str) -> int:
    """The bits that make this operation an unsigned or floating minimum (extrema.cuh), repeated to 64."""
    bits = 8 * ITEMSIZES[dtype]
    sign, everything = 1 << bits - 1, (1 << bits) - 1
    if "float" in dtype:
        mask = sign if operation == "max" else 0
    else:
        mask = (sign if dtype.startswith("int") else 0) ^ (everything if operation == "max" else 0)
    return mask * (2**64 - 1) // everything
