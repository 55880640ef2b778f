"""Which callee of which library tolerates which overlap. The linter and `rawguard run` both read this.

Names are spelled as in source, without the library: "addmm" is `torch.addmm`, "addmm_" is the method,
"linalg.cross" is `torch.linalg.cross`, and "ndimage.shift" is in `cupyx.scipy`. Two operations have no
name, and are listed as ASSIGN and ASSIGN_INDEXED. In-place operators are elementwise functions.
No callee takes two outputs that overlap each other.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

ASSIGN = "[...] ="  # x[a:b] = y
ASSIGN_INDEXED = "[indices] ="  # x[indices] = y and x[mask] = y


class Takes(enum.Enum):
    """How an input may overlap an output."""

    ANY = "any overlap"  # it is copied or read in full before anything is written
    IDENTICAL = "the identical view"
    NOTHING = "no overlap"


class Unless(enum.Enum):
    """A circumstance in which a callee takes an overlap after all."""

    NOT_CONTIGUOUS = "the two are not both contiguous and of one dtype"  # else it calls cudaMemcpyAsync
    SAME_STEP = "the two have the same step, or more than one dimension"
    IDENTICAL_ON_HOST = "the two are the identical view, in host memory"
    PREFILTERED = "order is 2 or more, as by default, and prefilter is on"


class Callee(NamedTuple):
    """`parameters` names the leading positional parameters; a method's receiver is the first."""

    takes: Takes  # for the inputs that `exceptions` does not name
    parameters: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ("out",)
    exceptions: Mapping[str, Takes] = MappingProxyType({})
    unless: Unless | None = None
    takes_broadcast_output: bool = False  # it stores one value everywhere, or writes no element at all
    only_stores: bool = False  # it never reads the output, so storing one value twice does no harm
    joins: bool = False  # it concatenates, so a piece that already lies in its place does no harm
    writes_nothing: bool = False  # it changes a tensor's description, not its elements
    picks_from: str | None = None  # the parameter of which an index or a mask picks only some elements

    def tolerance(self, parameter: str) -> Takes:
        return self.exceptions.get(parameter, self.takes)


def lookup(library: str, name: str) -> Callee:
    """The entry for a function or method of "torch", "cupy" or "numpy". Unlisted ones act like its ufuncs."""
    listed = CALLEES[library].get(name)
    if listed is not None:
        return listed
    if library == "torch" and is_in_place_name(name):
        return _TORCH_IN_PLACE
    return DEFAULTS[library]


def is_in_place_name(name: str) -> bool:
    """Whether PyTorch's convention makes this a function or method that writes its first argument."""
    return name.endswith("_") and not name.endswith("__")


def _rows(
    names: str, takes: Takes, parameters: str = "", outputs: str = "out", **exceptions: Any
) -> dict[str, Callee]:
    return dict.fromkeys(
        names.split(), Callee(takes, tuple(parameters.split()), tuple(outputs.split()), exceptions)
    )


def _storing(rows: dict[str, Callee], unless: Unless | None = None) -> dict[str, Callee]:
    return {name: callee._replace(only_stores=True, unless=unless) for name, callee in rows.items()}


def _joining(names: str, parameters: str) -> dict[str, Callee]:
    return {name: callee._replace(joins=True) for name, callee in _rows(names, NOTHING, parameters).items()}


def _filling(names: str, parameters: str = "", outputs: str = "out") -> dict[str, Callee]:
    rows = _rows(names, ANY, parameters, outputs)
    return {name: callee._replace(takes_broadcast_output=True) for name, callee in rows.items()}


def _describing(names: str) -> dict[str, Callee]:
    return {
        name: callee._replace(writes_nothing=True) for name, callee in _filling(names, "self", "self").items()
    }


def _picking(rows: dict[str, Callee]) -> dict[str, Callee]:
    return {name: callee._replace(picks_from=callee.parameters[0]) for name, callee in rows.items()}


def _assignment(name: str, takes: Takes, unless: Unless | None = None) -> dict[str, Callee]:
    return _storing({name: Callee(takes, ("target", "value"), ("target",))}, unless)


def _interpolating(names: str, parameters: str) -> dict[str, Callee]:
    rows = _rows(names, NOTHING, parameters, "output")
    return {name: callee._replace(unless=Unless.PREFILTERED) for name, callee in rows.items()}


ANY, IDENTICAL, NOTHING = Takes.ANY, Takes.IDENTICAL, Takes.NOTHING

# PyTorch accepts 0-d tensors for these, and turns them into numbers before it writes.
_SCALARS: dict[str, Any] = {"alpha": ANY, "beta": ANY, "value": ANY}
_TORCH_IN_PLACE = Callee(IDENTICAL, ("self", "other"), ("self",), _SCALARS)

DEFAULTS: Mapping[str, Callee] = {
    "torch": Callee(IDENTICAL, ("input", "other"), exceptions=_SCALARS),
    "cupy": Callee(ANY),  # ufuncs, matmul, dot, cumsum and the filters copy an input whose bounds meet
    "numpy": Callee(ANY),
}

_TORCH = {
    **_assignment(ASSIGN, IDENTICAL),
    **_assignment(ASSIGN_INDEXED, NOTHING),
    **_storing(_rows("copy_", IDENTICAL, "self src", "self")),
    **_storing(_rows("masked_fill_", IDENTICAL, "self mask value", "self", value=ANY)),
    **_filling("fill_ zero_ constant_ zeros_ ones_", "self value", "self"),
    **_filling("zeros ones full empty"),
    **_describing(
        "as_strided_ detach_ rename_ requires_grad_ resize_ resize_as_ set_ share_memory_ squeeze_ swapaxes_ "
        "swapdims_ t_ transpose_ unsqueeze_ resize_as_sparse_ sparse_resize_ sparse_resize_and_clear_"
    ),
    # Scans and row-wise operations that read an element before they write it.
    **_rows("cumsum cumprod sort softmax log_softmax tril triu fft.fft fft.ifft", IDENTICAL, "input"),
    # A factor of a product is read many times. The accumulator is read once.
    **_rows("mm bmm", NOTHING, "input mat2"),
    **_rows("mv", NOTHING, "input vec"),
    **_rows("matmul linalg.matmul cross linalg.cross inner kron tensordot", NOTHING, "input other"),
    **_rows("outer ger", NOTHING, "input vec2"),
    **_rows("nn.functional.linear", NOTHING, "input weight bias"),
    **_rows("nn.functional.avg_pool2d nn.functional.avg_pool3d", NOTHING, "input"),
    **_rows("linalg.multi_dot", NOTHING, "tensors"),
    **_rows("addmm", NOTHING, "input mat1 mat2", input=IDENTICAL, **_SCALARS),
    **_rows("addmv", NOTHING, "input mat vec", input=IDENTICAL, **_SCALARS),
    **_rows("addr", NOTHING, "input vec1 vec2", input=IDENTICAL, **_SCALARS),
    **_rows("baddbmm addbmm", NOTHING, "input batch1 batch2", input=IDENTICAL, **_SCALARS),
    **_rows("addmm_", NOTHING, "self mat1 mat2", "self", **_SCALARS),
    **_rows("addmv_", NOTHING, "self mat vec", "self", **_SCALARS),
    **_rows("addr_", NOTHING, "self vec1 vec2", "self", **_SCALARS),
    **_rows("baddbmm_ addbmm_", NOTHING, "self batch1 batch2", "self", **_SCALARS),
    **_rows("matrix_power linalg.matrix_power", NOTHING, "input n"),
    **_rows("linalg.solve_triangular", NOTHING, "A B", B=IDENTICAL),
    **_rows("linalg.lu_solve", NOTHING, "LU pivots B", B=IDENTICAL),
    **_rows("linalg.ldl_solve", NOTHING, "LD pivots B", B=IDENTICAL),
    **_rows("lu_solve", NOTHING, "b LU_data LU_pivots", b=IDENTICAL),
    **_rows("ormqr", NOTHING, "input tau other", other=IDENTICAL),
    **_rows("lu_unpack", NOTHING, "LU_data LU_pivots"),
    # These write an output before they read their parameters.
    **_rows("normal", NOTHING, "mean std"),
    **_rows("histogram", NOTHING, "input bins", bins=IDENTICAL),
    **_rows(
        "native_batch_norm _native_batch_norm_legit",
        NOTHING,
        "input weight bias running_mean running_var",
        input=IDENTICAL,
    ),
    # Reductions and selections. `min` and `max` of two tensors are elementwise, so they are not here.
    **_rows(
        "sum nansum prod mean nanmean amax amin aminmax argmax argmin all any std var norm logsumexp "
        "linalg.norm linalg.vector_norm",
        NOTHING,
        "input",
    ),
    "topk": Callee(NOTHING, ("input", "k"), unless=Unless.IDENTICAL_ON_HOST),
    # Operations that move elements.
    **_joining("cat concat concatenate stack hstack vstack dstack column_stack row_stack", "tensors"),
    **_picking(_rows("index_select gather", NOTHING, "input dim index", index=IDENTICAL)),
    **_picking(_rows("take", NOTHING, "input index", index=IDENTICAL)),
    **_picking(_rows("take_along_dim", NOTHING, "input indices", indices=IDENTICAL)),
    **_picking(_rows("masked_select", NOTHING, "input mask")),
    **_rows(
        "index_add index_copy index_reduce", NOTHING, "input dim index source", input=IDENTICAL, **_SCALARS
    ),
    **_rows(
        "scatter scatter_add scatter_reduce", NOTHING, "input dim index src", input=IDENTICAL, **_SCALARS
    ),
    **_picking(
        _rows("index_add_ index_copy_ index_reduce_", NOTHING, "self dim index source", "self", **_SCALARS)
    ),
    **_picking(
        _rows("scatter_ scatter_add_ scatter_reduce_", NOTHING, "self dim index src", "self", **_SCALARS)
    ),
    **_rows("index_fill_", NOTHING, "self dim index value", "self", value=ANY),
    **_picking(_rows("index_put_", NOTHING, "self indices values", "self", indices=ANY)),
    **_picking(_rows("put_", NOTHING, "self index source", "self")),
    **_picking(_rows("masked_scatter_", NOTHING, "self mask source", "self", mask=IDENTICAL)),
}

# Operators of `torch.ops` for which one buffer in two roles is the contract, as in an in-place all-gather.
TORCH_TOLERANT_NAMESPACES = frozenset({"c10d", "_c10d_functional", "fsdp", "inductor", "symm_mem"})

_CUPY = {
    **_assignment(ASSIGN, IDENTICAL, Unless.NOT_CONTIGUOUS),
    **_assignment(ASSIGN_INDEXED, NOTHING),
    **_storing(_rows("copyto", IDENTICAL, "dst src", "dst", where=ANY), Unless.NOT_CONTIGUOUS),
    **_filling("fill", "self value", "self"),
    **_picking(_rows("take", NOTHING, "a indices axis out", indices=IDENTICAL)),
    **_rows("compress", NOTHING, "condition a axis out", condition=ANY),
    **_joining("concatenate concat stack", "tup axis out"),
    **_picking(_rows("put", NOTHING, "a ind v", "a")),
    **_rows("putmask", IDENTICAL, "a mask values", "a"),
    **_rows("place", NOTHING, "arr mask vals", "arr", mask=ANY),
    **_rows("sum prod mean nansum nanprod nanmean", NOTHING, "a axis dtype out"),
    **_rows("max min amax amin nanmax nanmin all any", NOTHING, "a axis out"),
    # Its `raw` parameters take NOTHING.
    **_rows("ElementwiseKernel", IDENTICAL),
    **_rows("ReductionKernel", NOTHING),
    **_interpolating("ndimage.shift", "input shift output order mode cval prefilter"),
    **_interpolating("ndimage.zoom", "input zoom output order mode cval prefilter"),
    **_interpolating("ndimage.rotate", "input angle axes reshape output order mode cval prefilter"),
    **_interpolating("ndimage.map_coordinates", "input coordinates output order mode cval prefilter"),
    **_interpolating(
        "ndimage.affine_transform", "input matrix offset output_shape output order mode cval prefilter"
    ),
    **_rows("cublas.gemm", NOTHING, "transa transb a b out"),
    **_rows("cublas.gemv", NOTHING, "transa alpha a x beta y", "y"),
}

_NUMPY = {
    **_assignment(ASSIGN, IDENTICAL, Unless.SAME_STEP),
    **_assignment(ASSIGN_INDEXED, ANY),
    **_storing(_rows("copyto", IDENTICAL, "dst src", "dst", where=ANY), Unless.SAME_STEP),
    **_filling("fill", "self value", "self"),
    **_joining("concatenate concat stack", "arrays axis out"),
}

# C functions, also as cupy.cuda.runtime spells them. Here "dst" and "src" are pointers.
_C = {
    **_rows(
        "memcpy memcpyAsync cudaMemcpy cudaMemcpyAsync hipMemcpy hipMemcpyAsync "
        "cuMemcpy cuMemcpyAsync cuMemcpyDtoD cuMemcpyDtoDAsync",
        NOTHING,
        "dst src bytes",
        "dst",
    ),
    **_rows("memmove", ANY, "dst src bytes", "dst"),
    **_rows(
        "cublasSgemm cublasDgemm cublasCgemm cublasZgemm cublasHgemm",
        NOTHING,
        "handle transa transb m n k alpha A lda B ldb beta C ldc",
        "C",
    ),
    **_rows(
        "cublasSgemmStridedBatched cublasDgemmStridedBatched cublasCgemmStridedBatched "
        "cublasZgemmStridedBatched cublasHgemmStridedBatched",
        NOTHING,
        "handle transa transb m n k alpha A lda strideA B ldb strideB beta C ldc",
        "C",
    ),
    **_rows("cublasGemmEx", NOTHING, "handle transa transb m n k alpha A Atype lda B Btype ldb beta C", "C"),
    **_rows(
        "cublasSgemv cublasDgemv cublasCgemv cublasZgemv",
        NOTHING,
        "handle trans m n alpha A lda x incx beta y incy",
        "y",
    ),
    # In place only if that operand is not transposed.
    **_rows(
        "cublasSgeam cublasDgeam cublasCgeam cublasZgeam",
        IDENTICAL,
        "handle transa transb m n alpha A lda beta B ldb C ldc",
        "C",
    ),
}

CALLEES: Mapping[str, Mapping[str, Callee]] = {"torch": _TORCH, "cupy": _CUPY, "numpy": _NUMPY, "c": _C}
