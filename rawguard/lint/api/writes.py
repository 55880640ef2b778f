"""How writes are spelled in source. What each callee tolerates is in `rawguard.callees`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rawguard.callees import CALLEES, Takes

_IN_PLACE = (
    "abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv addr asin asinh atan atan2 atanh "
    "baddbmm bernoulli bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift "
    "bitwise_xor cauchy ceil clamp clamp_max clamp_min clip copy copysign cos cosh cumprod cumsum deg2rad "
    "digamma div divide elu eq erf erfc erfinv exp exp2 expm1 exponential fill fill_diagonal float_power "
    "floor floor_divide fmod frac gcd ge geometric greater gt hardtanh heaviside hypot index_add index_copy "
    "index_fill index_put index_reduce kaiming_normal kaiming_uniform lcm ldexp le leaky_relu lerp less "
    "lgamma log log10 log1p log2 log_normal logical_and logical_not logical_or logical_xor logit lt "
    "masked_fill masked_scatter mul multiply nan_to_num ne neg negative nextafter normal pow put rad2deg "
    "random reciprocal relu remainder renorm round rsqrt scatter scatter_add scatter_reduce sgn sigmoid "
    "sign sin sinc sinh sqrt square sub subtract tan tanh threshold tril triu true_divide trunc "
    "trunc_normal uniform xavier_normal xavier_uniform xlogy zero"
)
TORCH_IN_PLACE = frozenset(f"{name}_" for name in _IN_PLACE.split())
# With a `dim`, these reduce as `amax` does.
TORCH_REDUCTIONS = frozenset({"max", "min", "median", "nanmedian", "mode", "kthvalue"})
# How many inputs come before the outputs, where NumPy and CuPy take those by position.
_UNARY = "abs absolute cos exp frexp log modf negative sin sqrt square tanh"
_BINARY = "add divide divmod dot matmul maximum minimum multiply power subtract"
INPUT_COUNTS = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2)
WITH_TWO_OUTPUTS = frozenset({"divmod", "frexp", "modf"})


class RawCall(NamedTuple):
    row: str  # of the table of C callees
    parameters: str = ""  # where they differ from that row's


_BLAS = r"(?:(?:cu|hip|mu)blas|rocblas_|cblas_)?"
_TYPED = _BLAS + "[SDCZHsdczh]"
_VERSION = r"(?:_v2)?(?:_64)?"
_RAW_CALLS = {
    r"(?:cuda|hip)?[mM]emcpy2D(?:Async)?": RawCall("memcpy", "dst dst_pitch src src_pitch bytes rows"),
    r"(?:cuda|hip)?[mM]emcpyPeer(?:Async)?": RawCall("memcpy", "dst dst_device src src_device bytes"),
    r"memcpy_s": RawCall("memcpy", "dst room src bytes"),
    r"(?:__builtin_|cuda|cu|hip)?[mM]emcpy(?:DtoD)?(?:Async)?(?:_v2)?": RawCall("memcpy"),
    rf"{_TYPED}gemm(?:3m|Batched|_batched)?{_VERSION}": RawCall("cublasSgemm"),
    rf"{_TYPED}gemm(?:3m)?(?:StridedBatched|_strided_batched){_VERSION}": RawCall(
        "cublasSgemmStridedBatched"
    ),
    rf"{_BLAS}(?:[SCsc]gemm|[Gg]emm(?:Batched)?)Ex{_VERSION}": RawCall("cublasGemmEx"),
    rf"{_BLAS}[Gg]emmStridedBatchedEx{_VERSION}": RawCall(
        "cublasGemmEx", "handle transa transb m n k alpha A Atype lda strideA B Btype ldb strideB beta C"
    ),
    rf"{_TYPED}(?:symm|hemm){_VERSION}": RawCall(
        "cublasSgemm", "handle side uplo m n alpha A lda B ldb beta C"
    ),
    rf"{_TYPED}(?:syrk|herk){_VERSION}": RawCall("cublasSgemm", "handle uplo trans n k alpha A lda beta C"),
    r"(?:cu|hip)blasLtMatmul": RawCall("cublasSgemm", "handle how alpha A Adesc B Bdesc beta addend Cdesc C"),
    rf"{_TYPED}gemv{_VERSION}": RawCall("cublasSgemv"),
    rf"{_TYPED}(?:symv|hemv){_VERSION}": RawCall("cublasSgemv", "handle uplo n alpha A lda x incx beta y"),
    rf"{_TYPED}geam{_VERSION}": RawCall("cublasSgeam"),
}
# `at::cuda::blas::gemm` and its like find their own handle.
ATEN_BLAS = {
    "gemm": RawCall("cublasSgemm", "transa transb m n k alpha A lda B ldb beta C"),
    "gemv": RawCall("cublasSgemv", "trans m n alpha A lda x incx beta y"),
}
RAW_PARTS = (
    "emcpy",
    "gemm",
    "Gemm",
    "gemv",
    "geam",
    "symm",
    "hemm",
    "syrk",
    "herk",
    "symv",
    "hemv",
    "LtMatmul",
)
RAW_MODULES = ("cupy", "cupy_backends", "cuda", "nvmath")  # These have such functions in Python.
RAW_KERNELS = ("RawKernel", "RawModule", "rawkernel")
GENERATED_KERNELS = ("ElementwiseKernel", "ReductionKernel")
RAW_OPERANDS = ("dst", "src", "A", "B", "C", "x", "y")


@cache
def raw_call(name: str) -> RawCall | None:
    return next((call for pattern, call in _RAW_CALLS.items() if re.fullmatch(pattern, name)), None)


def taking_an_output() -> Iterator[tuple[str, str]]:
    """Yield the library and name of each NumPy or CuPy function that takes an output by position."""
    for library in ("numpy", "cupy"):
        rows = CALLEES[library].items()
        names = [
            name
            for name, row in rows
            if name[0].islower() and row.outputs[0] in row.parameters and row.takes is not Takes.ANY
        ]
        yield from ((library, name.rpartition(".")[2]) for name in (*names, *WITH_TWO_OUTPUTS))


# A method of NumPy's or CuPy's that is given no keyword writes only if it is one of these.
WRITING_METHODS = frozenset(CALLEES["cupy"])

# Each pair of reductions has the function of `rawguard.kernels`, and that of PyTorch, which does both.
REDUCTION_PAIRS = {
    ("min", "argmin"): ("min", "min"),
    ("max", "argmax"): ("max", "max"),
    ("min", "max"): ("minmax", "aminmax"),
    ("mean", "var"): ("var_mean", "var_mean"),
    ("mean", "std"): ("std_mean", "std_mean"),
}
REDUCTIONS = {name: name for pair in REDUCTION_PAIRS for name in pair} | {"amin": "min", "amax": "max"}
