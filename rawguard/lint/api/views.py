"""Which functions, methods and attributes give a view of their array. All others are taken to copy."""

from __future__ import annotations

from rawguard.lint.api.tables import word_set

VIEW_ATTRIBUTES = word_set("T mT H mH data real imag")
# These give the array as it is, unless a further argument asks for a conversion.
SAME_ARRAY = word_set(
    "detach alias numpy from_numpy from_dlpack as_tensor asarray asanyarray requires_grad_ value "
    "to_dlpack toDlpack fromDlpack"
)
SPLITTERS = word_set("chunk split tensor_split array_split unbind")
BROADCASTERS = word_set("meshgrid broadcast_tensors broadcast_arrays")
# PyTorch's copy, and so does the method `flatten` of the other two.
NUMPY_FLIPS = word_set("flip flipud fliplr")
VIEWS = word_set(
    "as_strided contiguous slice narrow select t swapaxes transpose permute movedim unsqueeze squeeze "
    "diagonal reshape flatten expand unfold sliding_window_view"
)
SYNONYMS = {
    **dict.fromkeys(("T", "H"), "t"),
    **dict.fromkeys(("mT", "mH", "swapdims", "adjoint", "matrix_transpose"), "swapaxes"),
    **dict.fromkeys(("view", "view_as", "reshape_as"), "reshape"),
    **dict.fromkeys(("expand_as", "broadcast_to"), "expand"),
    **dict.fromkeys(NUMPY_FLIPS, "flip"),
    "ascontiguousarray": "contiguous",
    "ravel": "flatten",
    "moveaxis": "movedim",
    "expand_dims": "unsqueeze",
}
# NumPy's and CuPy's arrays lack these.
TORCH_VIEWS = word_set(
    "expand expand_as unfold as_strided narrow select unsqueeze permute movedim t detach contiguous chunk "
    "unbind view_as reshape_as broadcast_to"
)
# The elements of what these give may share memory.
SPREADERS = BROADCASTERS | word_set(
    "expand expand_as broadcast_to as_strided empty_strided new_empty_strided unfold sliding_window_view"
)
# Methods that give the address of an array's elements, or an accessor that stands for it.
POINTER_METHODS = word_set(
    "data_ptr const_data_ptr mutable_data_ptr data get c_str accessor packed_accessor packed_accessor32 "
    "packed_accessor64"
)
CALLS = SAME_ARRAY | SPLITTERS | BROADCASTERS | VIEWS | (SYNONYMS.keys() - VIEW_ATTRIBUTES)

FROM_SHAPE = word_set("zeros ones empty full rand randn random standard_normal ndarray")
VECTORS = word_set("arange linspace logspace randperm frombuffer fromiter fromfile")

TYPE_SIZES = {
    name.replace("+", " "): size
    for size, names in {
        1: "void char signed+char unsigned+char bool byte int8_t uint8_t",
        2: "short unsigned+short int16_t uint16_t half __half Half BFloat16 __nv_bfloat16 nv_bfloat16",
        4: "int unsigned unsigned+int float int32_t uint32_t half2 __half2",
        8: "double long+long unsigned+long+long int64_t uint64_t size_t float2 int2 cuComplex",
        16: "float4 int4 uint4 double2 cuDoubleComplex",
    }.items()
    for name in names.split()
}
INTEGER_TYPES = word_set(
    "int unsigned long size_t int32 int64 uint32 uint64 int32_t int64_t uint32_t uint64_t"
)

# These are checks for overlap: rawguard's, ATen's, NumPy's and CuPy's.
ASSERTIONS = word_set(
    "assert_no_overlap assert_no_partial_overlap assert_no_internal_overlap check_outputs checked_outputs "
    "overlap "
    "has_internal_overlap get_overlap_status is_alias_of _is_alias_of is_set_to is_same shares_memory "
    "may_share_memory"
)
ADDRESSES = word_set(
    "data_ptr const_data_ptr mutable_data_ptr ptr ctypes __cuda_array_interface__ __array_interface__ "
    "device_ctypes_pointer"
)
