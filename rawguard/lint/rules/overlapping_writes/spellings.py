"""How writes are spelled in source. What each callee tolerates is in `rawguard.callees`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rawguard.callees import lookup
from rawguard.lint.syntax.cpp.lexing import word_around
from rawguard.lint.syntax.text import Text, find_parts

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

    @property
    def names(self) -> Sequence[str]:
        return self.parameters.split() or lookup("c", self.row).parameters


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
_RAW_STEMS = b"emcpy gemm Gemm gemv geam symm hemm syrk herk symv hemv LtMatmul".split()
_OPENING = re.compile(rb"\s*+(?:<[^;()]*>\s*+)?\(")
# Python's modules that have those functions.
RAW_MODULES = (b"cupy", b"cupy_backends", b"cuda", b"nvmath")
# C++ without any of these has no tensors, though Eigen and OpenCV have methods of the same names.
ATEN_MARKS = (b"Tensor", b"torch", b"at::")
# What makes CuPy's kernels.
RAW_KERNELS = (b"RawKernel", b"RawModule", b"rawkernel")
GENERATED_KERNELS = (b"ElementwiseKernel", b"ReductionKernel")
RESTRICT_MARKS = (b"restrict", b"RESTRICT")
RAW_OPERANDS = ("dst", "src", "A", "B", "C", "x", "y")


@cache
def raw_call(name: str) -> RawCall | None:
    return next((call for pattern, call in _RAW_CALLS.items() if re.fullmatch(pattern, name)), None)


def raw_calls_in(text: Text) -> Iterator[tuple[int, list[int]]]:
    """Yield the offset of the `(` of each copy and BLAS call, with the positions of its pointers."""
    stems = _RAW_STEMS if text.mentions(b"blas") else _RAW_STEMS[:1]
    for at in find_parts(text.code, filter(text.mentions, stems)):
        word = word_around(text.code, at)
        name = text.code[slice(*word)].decode(errors="replace")
        if (opening := _OPENING.match(text.code, word.end)) and (
            call := ATEN_BLAS.get(name) or raw_call(name)
        ):
            yield opening.end() - 1, [k for k, each in enumerate(call.names) if each in RAW_OPERANDS]
