"""Which functions and methods of NumPy, CuPy and PyTorch give an array, and of which dtype."""

from __future__ import annotations

from rawguard.lint.api.tables import word_set

# NumPy and CuPy

# These give float64 unless told otherwise. The number is the position of `dtype`.
FLOAT64_BY_DEFAULT = {
    **dict.fromkeys(("zeros", "ones", "empty", "ndarray", "identity"), 1),
    **dict.fromkeys(("eye", "tri"), 3),
}
# These take the dtype of their first argument unless told otherwise.
CONVERTERS = word_set(
    "array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite require zeros_like "
    "ones_like empty_like"
)
# These give their first argument's dtype.
REARRANGERS = word_set(
    "copy reshape ravel transpose swapaxes moveaxis rollaxis squeeze expand_dims broadcast_to flip fliplr "
    "flipud roll rot90 tile repeat diag diagflat diagonal tril triu sort take take_along_axis pad resize "
    "matrix_transpose permute_dims"
)
# These give an array of at least one dimension.
BUILDERS = word_set(
    "full full_like arange linspace logspace geomspace fromfile frombuffer fromiter fromstring fromfunction "
    "from_dlpack fromDlpack loadtxt genfromtxt concatenate concat stack hstack vstack dstack column_stack "
    "append delete insert indices vander outer kron cumsum cumprod nancumsum nancumprod diff ediff1d "
    "argsort lexsort partition argpartition argwhere flatnonzero bincount convolve correlate cov corrcoef "
    "compress extract select piecewise packbits unpackbits hanning hamming blackman bartlett kaiser "
    "trim_zeros apply_along_axis union1d setdiff1d setxor1d cross unwrap"
)
# With NumPy, the result of these may be a scalar.
COMPUTERS = word_set(
    "add subtract multiply divide true_divide floor_divide power pow float_power mod remainder fmod "
    "negative positive reciprocal abs absolute fabs sign square sqrt cbrt exp exp2 expm1 log log2 log10 "
    "log1p logaddexp logaddexp2 sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh "
    "arctanh hypot sinc i0 deg2rad rad2deg degrees radians floor ceil trunc rint round around fix clip "
    "maximum minimum fmax fmin copysign nextafter ldexp gcd lcm heaviside real imag conj conjugate angle "
    "nan_to_num equal not_equal less less_equal greater greater_equal isclose isnan isinf isfinite isin "
    "signbit logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not "
    "invert left_shift right_shift dot vdot inner matmul tensordot einsum trace sum prod nansum nanprod "
    "mean nanmean median nanmedian std var nanstd nanvar min max amin amax nanmin nanmax ptp argmin argmax "
    "nanargmin nanargmax all any count_nonzero percentile quantile searchsorted digitize interp polyval "
    "choose"
)
# The same, in submodules. CuPy's `random` gives arrays even for one number.
IN_SUBMODULES = frozenset(
    f"{module}.{name}"
    for module, names in {
        "random": "rand randn randint random random_sample ranf sample normal standard_normal uniform choice "
        "permutation beta binomial chisquare exponential gamma geometric gumbel laplace logistic lognormal "
        "multinomial multivariate_normal poisson rayleigh weibull",
        "fft": "fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft fftfreq "
        "rfftfreq fftshift ifftshift",
        "linalg": "norm inv pinv solve det cholesky matrix_power eigvalsh",
        "lib.stride_tricks": "as_strided sliding_window_view",
    }.items()
    for name in names.split()
)
# These give several arrays, or one, depending on their arguments.
SEVERAL = word_set(
    "meshgrid nonzero where unique histogram histogram2d histogramdd split array_split hsplit vsplit dsplit "
    "triu_indices tril_indices diag_indices unravel_index broadcast_arrays gradient atleast_1d atleast_2d "
    "atleast_3d ix_ divmod modf frexp average"
)
SINGLE_WITH_ARGUMENTS = frozenset({("where", 3), ("atleast_1d", 1), ("atleast_2d", 1), ("atleast_3d", 1)})
ARRAY_FUNCTIONS = (
    frozenset(FLOAT64_BY_DEFAULT) | CONVERTERS | REARRANGERS | BUILDERS | COMPUTERS | IN_SUBMODULES
)
# NumPy's versions of these give a NumPy array whatever they are given.
NEVER_DISPATCHED = word_set(
    "zeros ones empty ndarray identity eye tri full arange linspace array asarray asanyarray "
    "ascontiguousarray asfortranarray fromfile frombuffer fromiter loadtxt genfromtxt"
)
INDEXED_BUILDERS = word_set("r_ c_ mgrid")

SAME_DTYPE_METHODS = word_set("copy reshape ravel flatten transpose swapaxes squeeze diagonal repeat")
OTHER_METHODS = word_set(
    "take conj conjugate clip round dot cumsum cumprod sum prod mean std var min max ptp argmin argmax "
    "argsort all any trace"
)

# PyTorch

TORCH_FACTORIES = word_set(
    "tensor as_tensor asarray zeros ones empty full rand randn randint randperm arange range linspace "
    "logspace eye empty_strided empty_permuted scalar_tensor normal tril_indices triu_indices hann_window "
    "hamming_window blackman_window bartlett_window kaiser_window sparse_coo_tensor sparse_csr_tensor "
    "fft.fftfreq fft.rfftfreq"
)
TORCH_LIKE_FACTORIES = word_set("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
TORCH_NEW_METHODS = word_set("new_zeros new_ones new_empty new_full new_tensor new_empty_strided")
# As functions and as methods, these keep the device and the dtype.
TORCH_REARRANGERS = word_set(
    "clone detach contiguous reshape reshape_as view_as ravel flatten unflatten t transpose permute "
    "swapaxes swapdims movedim moveaxis squeeze unsqueeze expand expand_as broadcast_to narrow select "
    "unfold as_strided diagonal diag flip fliplr flipud roll rot90 tile repeat repeat_interleave tril triu "
    "index_select gather masked_select masked_fill take"
)
# As functions and as methods, these keep the device.
TORCH_COMPUTERS = word_set(
    "add sub mul div true_divide floor_divide pow remainder fmod neg reciprocal abs sign square sqrt rsqrt "
    "exp expm1 log log2 log10 log1p sin cos tan tanh sigmoid relu erf floor ceil round trunc clamp clip "
    "clamp_min clamp_max maximum minimum lerp nan_to_num eq ne lt le gt ge isnan isinf isfinite logical_and "
    "logical_or logical_not matmul mm bmm mv dot outer addmm baddbmm einsum cdist softmax log_softmax "
    "logsumexp cumsum cumprod diff sum prod mean std var norm amin amax argmin argmax argsort all any cat "
    "concat concatenate stack hstack vstack conj view_as_real view_as_complex"
)
TORCH_SEVERAL = word_set("sort topk max min aminmax median cummax cummin chunk split unbind meshgrid")
TORCH_CASTS = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
}
# Whatever has one of these is a tensor.
TORCH_ONLY_METHODS = TORCH_NEW_METHODS | word_set(
    "cuda cpu contiguous unsqueeze expand_as view_as reshape_as type_as narrow unflatten index_select "
    "masked_fill repeat_interleave bfloat16 pin_memory data_ptr is_contiguous numel storage_offset add_ "
    "sub_ mul_ div_ copy_ fill_ zero_ addmm_ addcmul_ addcdiv_ baddbmm_ addmv_ clamp_ lerp_ masked_fill_ "
    "index_put_ index_fill_ index_add_ index_copy_ scatter_ scatter_add_ tril_ triu_ normal_ uniform_ "
    "squeeze_ unsqueeze_ transpose_ t_ requires_grad_"
)
TORCH_REGISTRARS = word_set("register_buffer register_parameter")
TORCH_NON_TENSOR_METHODS = word_set("data_ptr is_contiguous numel storage_offset")

# Dtypes

DTYPES = word_set(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 "
    "complex128"
)
# Not `long`, whose width depends on the system.
NUMPY_DTYPE_ALIASES = {
    "bool_": "bool",
    "byte": "int8",
    "ubyte": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "intc": "int32",
    "uintc": "uint32",
    "half": "float16",
    "single": "float32",
    "csingle": "complex64",
    **dict.fromkeys(("int", "int_", "intp", "longlong"), "int64"),
    **dict.fromkeys(("uint", "uintp", "ulonglong"), "uint64"),
    **dict.fromkeys(("float", "float_", "double"), "float64"),
    **dict.fromkeys(("complex", "complex_", "cdouble"), "complex128"),
}
NUMPY_DTYPE_CODES = {
    **dict(zip("bhiq", ("int8", "int16", "int32", "int64"), strict=True)),
    **dict(zip("BHIQ", ("uint8", "uint16", "uint32", "uint64"), strict=True)),
    **dict(zip("?efdFD", ("bool", "float16", "float32", "float64", "complex64", "complex128"), strict=True)),
    **{f"{kind[0]}{size}": f"{kind}{size * 8}" for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    **{f"f{size}": f"float{size * 8}" for size in (2, 4, 8)},
    **{f"c{size}": f"complex{size * 8}" for size in (8, 16)},
}
TORCH_DTYPE_ALIASES = TORCH_CASTS | {"cfloat": "complex64", "cdouble": "complex128"}
