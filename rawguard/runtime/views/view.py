"""Where an array's elements lie, whatever its library."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` costs more than the rest of the device guard.
if TYPE_CHECKING:
    from collections.abc import Sequence

UNKNOWN_DEVICE = -1  # CUDA memory whose device was not looked up; only `parts` returns it
LEGACY_STREAM = 1  # the stream that handle 0 stands for
MOST_LAYOUTS = 4096  # in each cache
_NESTED_REACHES: dict[object, tuple[int, int] | None] = {}


class View:
    """Where an array's elements lie. Treat it as frozen: a frozen dataclass is five times slower to make.

    pointer   address of the element whose indices are all 0
    strides   in bytes; may be zero or negative
    dtype     NumPy's name ("float32", "bool"), or "bfloat16" and the like; ">f4" if bytes are swapped
    device    CUDA device index, or None for host memory
    library   "torch", "cupy", "numpy", or the protocol: "cuda_array", "array", "buffer", "dlpack"
    stream    the stream that a foreign array is in use on (1 legacy, 2 per-thread, or a handle), if it says
    owner     a foreign array with what keeps its export alive; hold the view while the pointer is used
    masked    whether the array has a mask, by which some of these elements are not values
    """

    __slots__ = (
        "device",
        "dtype",
        "itemsize",
        "library",
        "masked",
        "owner",
        "pointer",
        "readonly",
        "shape",
        "stream",
        "strides",
    )

    def __init__(
        self,
        pointer: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        itemsize: int,
        dtype: str,
        device: int | None,
        library: str,
        readonly: bool = False,
        stream: int | None = None,
        owner: object = None,
        masked: bool = False,
    ) -> None:
        self.pointer = pointer
        self.shape = shape
        self.strides = strides
        self.itemsize = itemsize
        self.dtype = dtype
        self.device = device
        self.library = library
        self.readonly = readonly
        self.stream = stream
        self.owner = owner
        self.masked = masked

    def __repr__(self) -> str:
        where = "host" if self.device is None else f"device {self.device}"
        return (
            f"<{self.library} {self.dtype} view at {self.pointer:#x} on {where}, "
            f"shape {self.shape}, byte strides {self.strides}>"
        )


def has_memory(view: View) -> bool:
    """False for the made-up addresses of `parts`."""
    return view.pointer < 1 << 64


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """The byte strides of a C-contiguous array."""
    strides: tuple[int, ...] = ()
    for size in shape[::-1]:
        strides = (itemsize, *strides)
        itemsize *= size or 1
    return strides


def nested_reach(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int] | None:
    """The range of offsets of a layout whose every axis steps over all the smaller ones, as a slice's do."""
    key = (shape, strides, itemsize)
    try:
        return _NESTED_REACHES[key]
    except KeyError:
        if len(_NESTED_REACHES) > MOST_LAYOUTS:
            _NESTED_REACHES.clear()
    low, high, nested = 0, itemsize, 0 not in shape
    for step, stride, size in sorted(zip(map(abs, strides), strides, shape, strict=True)):
        nested = nested and (size == 1 or step >= high - low)
        low, high = low + min(stride, 0) * (size - 1), high + max(stride, 0) * (size - 1)
    reach = _NESTED_REACHES[key] = (low, high) if nested else None
    return reach
