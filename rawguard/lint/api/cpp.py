"""The roles of CUDA's, HIP's and PyTorch's names in C++.

A name is matched by its last part, or by its last two where the row gives two.
"""

from __future__ import annotations

from typing import NamedTuple

from rawguard.lint.api.tables import word_set
from rawguard.lint.roles import Role


class Api(NamedTuple):
    roles: int
    device: int | None = None  # the position of the argument that names a device
    stream: int | None = None  # of the one that names a stream, or is a launch's configuration
    kernel: int | None = None  # of the kernel
    arguments: int | None = None  # of the kernel's first argument, or of the `void*` array of them all
    is_companion: bool = False  # It waits, records or copies for the sake of other work on its stream.


def _rows(names: str, roles: int, *, is_companion: bool = False, **positions: int) -> dict[str, Api]:
    """Give names one meaning. A `*` stands for the runtime's prefix."""
    spelled = (name.replace("*", prefix) for name in names.split() for prefix in ("cuda", "hip"))
    return dict.fromkeys(spelled, Api(roles, is_companion=is_companion, **positions))


_LAUNCH = Role.LAUNCH | Role.NEEDS_CONTEXT
_BLOCKS = Role.DEFAULT_STREAM | Role.NEEDS_CONTEXT
_CREATES = Role.CREATES | Role.NEEDS_CONTEXT
CALLS = {
    **_rows("*SetDevice", Role.RAW_SET | Role.SELECTS, device=0),
    **_rows("*GetDevice", Role.RAW_GET | Role.READS_INDEX),
    **_rows("*GetDeviceCount", Role.RAW_COUNT),
    # A call of one of these returns the current device's index, or stores it through its argument.
    **_rows("current_device getCurrentDeviceIndex GetDevice cuCtxGetDevice", Role.READS_INDEX),
    **_rows(
        "SetDevice set_device setDevice reset_device setDeviceIndex MaybeSetDevice ExchangeDevice "
        "MaybeExchangeDevice exchangeDevice maybeExchangeDevice aoti_torch_create_device_guard",
        Role.SELECTS,
        device=0,
    ),
    **_rows("cuCtxSetCurrent cuCtxPushCurrent", Role.SELECTS),
    **_rows(
        "getCurrentCUDAStream getDefaultCUDAStream getCurrentHIPStream getCurrentHIPStreamMasqueradingAsCUDA "
        "getDefaultHIPStreamMasqueradingAsCUDA get_current_cuda_stream aoti_torch_get_current_cuda_stream "
        "accelerator::getCurrentStream",
        Role.READS_STREAM,
        device=0,
    ),
    **_rows(
        "getCurrentDeviceProperties get_device_prop getDeviceProperties", Role.READS_PROPERTIES, device=0
    ),
    **_rows("query_device_multiprocessor_count", Role.QUERIES, device=0),
    **_rows("*GetDeviceProperties", Role.READS_PROPERTIES, device=1),
    **_rows("*DeviceGetAttribute cuDeviceGetAttribute", Role.READS_PROPERTIES, device=2),
    **_rows("*OccupancyMaxActiveBlocksPerMultiprocessor", Role.QUERIES),
    **_rows(
        "getCurrentCUDABlasHandle getCurrentCUDABlasLtHandle getCurrentCUDASparseHandle "
        "getCurrentCUDASolverDnHandle getCudnnHandle get_current_cuda_blas_handle",
        Role.READS_HANDLE | Role.NEEDS_CONTEXT,
    ),
    **_rows(
        "*LaunchKernel *LaunchCooperativeKernel",
        _LAUNCH | Role.LAUNCHES_ARRAY,
        stream=5,
        kernel=0,
        arguments=3,
    ),
    **_rows("cudaLaunchKernelExC", _LAUNCH | Role.LAUNCHES_ARRAY, stream=0, kernel=1, arguments=2),
    **_rows("cudaLaunchKernelEx", _LAUNCH, stream=0, kernel=1, arguments=2),
    **_rows("cuLaunchKernelEx", _LAUNCH, stream=0),
    **_rows("hipLaunchKernelGGL", _LAUNCH, stream=4, kernel=0, arguments=5),
    **_rows("cuLaunchKernel cuLaunchCooperativeKernel hipModuleLaunchKernel", _LAUNCH, stream=8),
    **_rows("*GraphLaunch", _LAUNCH, stream=1),
    **_rows(
        "gpu_kernel gpu_kernel_nocast gpu_kernel_with_scalars gpu_kernel_with_index "
        "opmath_gpu_kernel_with_scalars opmath_symmetric_gpu_kernel_with_scalars gpu_kernel_multiple_outputs "
        "gpu_reduce_kernel CUDA_tensor_apply1 CUDA_tensor_apply2 launch_kernel_on_cluster cuda::launch",
        _LAUNCH,
    ),
    **_rows("*Memcpy3DAsync *Memcpy3DPeerAsync", Role.NEEDS_CONTEXT, stream=1),
    **_rows("*MemsetAsync *Memset3DAsync", Role.NEEDS_CONTEXT, stream=3),
    **_rows("*MemcpyAsync", Role.NEEDS_CONTEXT, stream=4),
    **_rows(
        "*MemcpyToSymbolAsync *MemcpyFromSymbolAsync *MemcpyPeerAsync *Memset2DAsync",
        Role.NEEDS_CONTEXT,
        stream=5,
    ),
    **_rows("*Memcpy2DAsync", Role.NEEDS_CONTEXT, stream=7),
    **_rows(
        "*StreamSynchronize *StreamQuery *StreamWaitEvent", Role.NEEDS_CONTEXT, is_companion=True, stream=0
    ),
    **_rows("*EventRecord *FreeAsync", Role.NEEDS_CONTEXT, is_companion=True, stream=1),
    **_rows("*MallocAsync", _CREATES, is_companion=True, stream=2),
    **_rows("*Memcpy *Memcpy2D *Memset *Memset2D *MemcpyFromSymbol", _BLOCKS, is_companion=True),
    **_rows("*MemcpyToSymbol", _BLOCKS | Role.CONFIGURES, is_companion=True),
    **_rows(
        "*Malloc *MallocPitch *StreamCreate *StreamCreateWithFlags *StreamCreateWithPriority "
        "*EventCreate *EventCreateWithFlags *GetSymbolAddress cublasCreate cublasCreate_v2 cublasLtCreate "
        "cusparseCreate cutensorCreate cufftPlan1d cufftPlan2d cufftPlan3d cufftPlanMany "
        "cusolverDnCreate cudnnCreate curandCreateGenerator hipblasCreate cuMemAlloc cuModuleLoad "
        "cuModuleLoadData cuModuleLoadDataEx",
        _CREATES,
    ),
    # These two rows have their role only if the device is 0.
    **_rows("*MemPrefetchAsync", Role.DEVICE_ZERO, device=2),
    **_rows("*DeviceGetDefaultMemPool *DeviceGetMemPool", Role.DEVICE_ZERO, device=1),
    **_rows("getStreamFromPool", Role.CREATES, device=1),
    **_rows("*FuncSetAttribute", Role.CONFIGURES | Role.NEEDS_CONTEXT),
    **_rows(
        "*Free *MallocHost *MallocManaged *HostAlloc *HostRegister *MemGetInfo "
        "*DeviceSynchronize *EventQuery "
        "*EventSynchronize *IpcOpenMemHandle *IpcGetMemHandle *ThreadExchangeStreamCaptureMode",
        Role.NEEDS_CONTEXT,
    ),
    **_rows("set_check_mem_overlap", Role.UNCHECKS),
}
RAW = Role.RAW_SET | Role.RAW_GET | Role.RAW_COUNT
RAW_CALLS = {name: row.roles & RAW for name, row in CALLS.items() if row.roles & RAW}

# These patterns are matched against whole words. They cover the `Optional` forms, and other projects' guards.
DEVICE_GUARDS = r"\w*(?:CUDA|Cuda|HIP|Device)Guard(?:MasqueradingAsCUDA)?|cuda_set_device_raii"
STREAM_GUARDS = r"\w*StreamGuard(?:MasqueradingAsCUDA)?"
GUARD_MACROS = r"\w*(?:DEVICE|CUDA|GPU)\w*_GUARD"  # These are often defined in a header that is out of sight.
# Each of those names holds one of these parts, where this pattern finds it.
GUARD_PARTS = {
    "Guard": r"Guard(?:(?<=CUDAGuard)|(?<=CudaGuard)|(?<=HIPGuard)|(?<=DeviceGuard)|(?<=StreamGuard))",
    "_GUARD": r"_GUARD\b",
    "_raii": r"_raii(?<=device_raii)",
}

TENSOR_TYPE = (
    r"\b(?:Tensor(?:List|View|Base)?|ITensorListRef|DLTensor|tensor_list|variable_list|autograd::Variable)\b"
    r"|\bndarray<.*device::cuda"
)
TENSOR_PARTS = (
    "Tensor",
    "tensor_list",
    "variable_list",
    "autograd",
    "ndarray",
    "THPVariable",
    "torch",
    "at::",
)
STREAM_TYPE = r"\b(?:(?:cuda|hip|gpu)Stream_t|CUstream|CUDAStream|HIPStream\w*|cuda_stream_view|stream_ref)\b"
HANDLE_TYPE = r"\b(?:cu|hip|roc)(?:blas|blasLt|sparse|solverDn|dnn)_?[Hh]andle(?:_t)?\b"
LAUNCH_CONFIGURATIONS = {
    "cudaLaunchConfig_t": "stream",
    "hipLaunchConfig_t": "stream",
    "CUlaunchConfig": "hStream",
}
# None of these is ordered with a caller's side stream.
DEFAULT_STREAMS = word_set(
    "cudaStreamDefault cudaStreamLegacy cudaStreamPerThread hipStreamDefault hipStreamLegacy "
    "hipStreamPerThread "
    "CU_STREAM_LEGACY CU_STREAM_PER_THREAD getDefaultCUDAStream getDefaultHIPStreamMasqueradingAsCUDA"
)
CURRENT_STREAMS = word_set(
    "getCurrentCUDAStream getCurrentHIPStream getCurrentHIPStreamMasqueradingAsCUDA get_current_cuda_stream"
)
STREAM_HANDLES = ("CUstream", "cudaStream_t")  # In cuda-python these make a stream of a number.
POOLED_STREAM = "getStreamFromPool"
# A launch or a call of the runtime takes a value of one of these types as it is.
PASSES_AS_STREAM = r"auto|(?:\w*::)*(?:(?:cuda|hip|gpu)Stream_t|CUstream|CUDAStream|cuda_stream_view)"
# After a call with such a name, the host or a stream may have waited for the work before it.
WAITS = r"(?i)(?<!a)sync|wait|block$|barrier|join|^item|^cpu$|^(?:cuda|hip)Free$"
ASKS_FOR_ROOM = (
    r"(?:_|(?=[A-Z]))(?i:bytes|size)$"  # A function with such a name sizes some work, and runs none.
)
# Handing a stream to one of these enqueues no kernel. NCCL selects its communicator's device itself.
ORDERS_STREAMS = r"(?i)record|block$|wait|synchroni[sz]e|event|setCurrent\w*Stream|Guard"
ONLY_HOLDS_STREAM = (
    r"^(?:nccl|[sg]et|is_|make_|push_|emplace|insert|on$|ini|to_|print|update|reset)"
    r"|[a-z](?:Set|Get|Is|Destroy|Query|Create|Free|Begin|End|Add)|_(?:[sg]et|cast)(?:_|$)|[Bb]ufferSize"
    r"|[Ss]tream(?:_t|_ref|_view)?$|HostFunc"
)
ASKS_FOR_DEVICE = r"device(?:_index|_type)?|synchronize|query|wait\w*"  # These are methods of a stream.
# A store to one of these members tells a library where to allocate, or what it runs on.
DEVICE_FIELDS = ("location.id", "device_id")
RUNTIME_OBJECT = r"(?i)cuda|(?<![a-z])hip"  # Projects wrap the runtime in objects: `cuda_->memcpy(...)`.

CUB_ALGORITHM = r"(?:\w+::)*(?:hip)?cub::Device\w+::\w+"
# These launch on their handle's stream, which may be a member whose type is out of sight.
HANDLE_LAUNCH = (
    r"(?:at::)?cuda::blas::\w*gem\w+|(?:cu|hip)(?:blas(?:[SDHCZ]ge[ma]\w+|Gemm\w+|LtMatmul)|sparseSp(?:MM|MV)|fftExec\w+)"
    r"|cudnn(?:Convolution|Pooling|Activation|Softmax|BatchNormalization|RNN)(?:Forward|Backward)"
    r"(?:Data|Filter|Bias|Weights|Training|Inference)?"
)
# Thrust works on the GPU if its first argument is, or has the type of, one of these.
THRUST_ON_GPU = r"thrust::(?:device\b|(?:cuda|hip)::par|device_(?:ptr|vector|pointer_cast)\b)"
THRUST_HELPER = r"make_\w+|\w+_cast|device_\w+|par\w*|get|distance|advance|next|prev|swap|\w*_iterator"
RUNS_ON_DEVICE = r"__\w*dev\w*__|DEVICE\b"  # In a function with such a specifier, Thrust launches nothing.
CUTLASS_OPERATOR = r"cutlass::\w+::device::"
CUTLASS_PREPARES = word_set("can_implement initialize")  # After these, `run` or a call launches the operator.

BINDING_METHODS = word_set("def def_static impl op")
BINDING_CALLS = word_set(
    "RegisterOperators TVM_FFI_DLL_EXPORT_TYPED_FUNC TVM_DLL_EXPORT_TYPED_FUNC set_body_typed"
)
# One of these stands in the head of a function that holds bindings.
MODULE_WORDS = word_set(
    "PYBIND11_MODULE NB_MODULE TORCH_LIBRARY TORCH_LIBRARY_IMPL TORCH_LIBRARY_FRAGMENT STABLE_TORCH_LIBRARY "
    "STABLE_TORCH_LIBRARY_IMPL STABLE_TORCH_LIBRARY_FRAGMENT Library module_"
)
GPU_BACKENDS = word_set("CUDA kCUDA GPU kGPU HIP kHIP")
OTHER_BACKENDS = r"\bk?(?:CPU|Meta|XPU|MPS|PrivateUse1)\b"
THREAD_STARTERS = {"std::thread": 0, "std::jthread": 0, "std::async": 0, "pthread_create": 2}
POOL_METHODS = word_set("emplace_back enqueue Enqueue submit Submit schedule Schedule")
POOL_NAME = r"(?i)thread|worker"
LIBRARY_NAMESPACES = word_set("std at c10 torch py pybind11 nb nanobind cub thrust cutlass cute")

POINTER_METHODS = word_set("data_ptr const_data_ptr mutable_data_ptr data")
DENSE_COPIES = word_set("contiguous expect_contiguous")  # These leave the tensor itself as it was.
STRIDE_METHODS = DENSE_COPIES | word_set(
    "is_contiguous IsContiguous stride strides sym_stride view is_non_overlapping_and_dense "
    "suggest_memory_format"
)
CHECKS = r"(?i)check|assert"
CHECKS_GPU = r"\w*CHECK_(?:\w+_)?(?:CUDA|GPU|INPUT|DEVICE)(?:_INPUT|_AND_\w+|_TENSOR)?"
CHECKS_HOST = r"\w*CHECK\w*_(?:CPU|HOST)\w*"
HOST_NAME = r"(?i)(?<![a-z])(?:cpu|host|pinned)(?![a-z])"
ASK_WHERE = word_set("is_cuda is_cpu is_meta defined")  # These tell a GPU's tensor from the host's, or none.
CHECKS_STRIDES = r"(?i)contig|stride|CHECK_INPUT"  # A check that is out of sight has such a name.
# These are methods of tensors and containers, and never the project's.
PLAIN_METHODS = (POINTER_METHODS | STRIDE_METHODS) | word_set(
    "size sizes dim ndim numel dtype type scalar_type options device get_device is_cuda has_value value "
    "value_or defined empty begin end push_back at get to item element_size reshape index c_str zero_"
)
