"""The compiled forms of the kernels: by operation, dtype and walk, and by length for very short results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from rawguard.kernels.problem import ITEMSIZES, MOMENTS, WITH_INDEX

WARP = 32
SECTOR, LINE = 32, 128  # bytes
SHARED_BYTES = 48 * 1024  # what every device gives a block without being asked
LARGEST_STATE = 32  # bytes
FEW = 128  # elements. In a longer float32 variance, the rounding of first batches is lost among the others

# rows: a team reads along a run, 16 bytes at a time if it is dense. columns: neighbouring threads read for
# neighbouring results, in one load if those are packed, and with no loop if they are short. spans: threads
# load aligned vectors, whichever results they hold. tiles: threads read from a copy in shared memory,
# 16 bytes at a time if the run is dense. partials: the second launch.
Walk = Literal[
    "dense rows",
    "strided rows",
    "packed columns",
    "strided columns",
    "short columns",
    "spans",
    "dense tiles",
    "strided tiles",
    "partials",
]
# These walks have more parameters, and no general variant.
_PARAMETERS = {
    "spans": "SpanParameters",
    "dense tiles": "TiledParameters",
    "strided tiles": "TiledParameters",
}


@dataclass(frozen=True)
class Variant:
    functor: str  # these two name C++ types
    element: str
    walk: Walk
    lanes: int  # the elements in a vector (rows, tiles) or the results of a thread (columns)
    depth: int  # the loads that a thread has in flight, for each of its origins
    general: bool  # 64-bit counts, 64 axes and misaligned elements
    short_run: int = 0  # the elements of a result, if the walk is compiled for that number

    @property
    def state_bytes(self) -> int:
        """The size of the functor's state. The compiler checks it."""
        wide = self.element.endswith("64")
        if self.functor.endswith("Moments"):
            return 16 if self.element in ("u8", "i8", "f16", "bf16", "f32") else LARGEST_STATE
        return 16 if wide or (self.general and self.functor == "MinWithIndex") else 8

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
            elif kind == "tiles":
                numbers.append(self.short_run)
            body = f"walk_{kind}<{functor}, {self.element}, {', '.join(map(str, numbers))}>"
        parameters = _PARAMETERS.get(self.walk, "Parameters")
        return (
            f"static_assert(sizeof({functor}::State) == {self.state_bytes});\n"
            f"KERNEL void {self.name}(BY_VALUE {parameters} p) {{ {body}(p); }}\n"
        )

    @property
    def name(self) -> str:
        """What a profiler shows."""
        words = ("rawguard", self.functor, self.element, *self.walk.split(), *["general"] * self.general)
        return "_".join(words) + (f"_of_{self.short_run}" if self.short_run else "")


def variant_for(
    operation: str, dtype: str, walk: Walk, general: bool, short_run: int = 0, count: int = FEW
) -> Variant:
    """The kernel for results of `count` elements."""
    itemsize = ITEMSIZES[dtype]
    if "float" in dtype:
        element = f"{'bf' if dtype == 'bfloat16' else 'f'}{8 * itemsize}"
    else:
        element = f"{'i' if operation in MOMENTS and dtype.startswith('int') else 'u'}{8 * itemsize}"
    functor = (
        "MinWithIndex" if operation in WITH_INDEX else "Moments" if operation in MOMENTS else "MinAndMax"
    )
    if (functor, element) == ("Moments", "f32") and count < FEW:
        functor = "CentredMoments"
    lanes, depth = loads(walk, itemsize)
    return Variant(functor, element, walk, lanes, depth, general, short_run)


def loads(walk: Walk, itemsize: int) -> tuple[int, int]:
    """A variant's lanes and depth: about 64 bytes in flight for each thread, within 64 registers."""
    if walk == "dense rows":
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
        variant_for(operation, dtype, walk, general, count=count): None
        for operation in ("min", "minmax", "var_mean")
        for dtype in ITEMSIZES
        for walk in get_args(Walk)
        for general in (False, True)
        for count in (1, FEW)
        if walk != "short columns" and not (general and walk in _PARAMETERS)
    }
    return list(found)


def flip_mask(operation: str, dtype: str) -> int:
    """The bits that make this operation an unsigned or floating minimum (extrema.cuh), repeated to 64."""
    bits = 8 * ITEMSIZES[dtype]
    sign, everything = 1 << bits - 1, (1 << bits) - 1
    if "float" in dtype:
        mask = sign if operation == "max" else 0
    else:
        mask = (sign if dtype.startswith("int") else 0) ^ (everything if operation == "max" else 0)
    return mask * (2**64 - 1) // everything
