"""The roles of CUDA's, HIP's and PyTorch's names in C++. A name is matched by its last part."""

from __future__ import annotations

import re
from typing import NamedTuple

from rawguard.lint.api.roles import Role
from rawguard.lint.api.tables import word_set


class Api(NamedTuple):
    roles: int
    device: int | None = None  # the position of the argument that names a device
    stream: int | None = None  # and of the one that names a stream


def _rows(names: str, roles: int, *, device: int | None = None, stream: int | None = None) -> dict[str, Api]:
    """Give names one meaning. A `*` stands for the runtime's prefix."""
    spelled = (name.replace("*", prefix) for name in names.split() for prefix in ("cuda", "hip"))
    return dict.fromkeys(spelled, Api(roles, device, stream))


_LAUNCH = Role.LAUNCH | Role.NEEDS_CONTEXT
_CREATES = Role.CREATES | Role.NEEDS_CONTEXT

CALLS = {
    **_rows(
        "getCurrentCUDAStream getDefaultCUDAStream getCurrentHIPStream getCurrentHIPStreamMasqueradingAsCUDA "
        "getDefaultHIPStreamMasqueradingAsCUDA get_current_cuda_stream",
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
    **_rows("*SetDevice SetDevice", Role.SELECTS, device=0),
    **_rows(
        "set_device setDevice reset_device ExchangeDevice MaybeExchangeDevice setDeviceIndex "
        "MaybeSetDevice setCurrentCUDAStream cuCtxSetCurrent cuCtxPushCurrent",
        Role.SELECTS,
    ),
    **_rows("*LaunchKernel *LaunchCooperativeKernel", _LAUNCH, stream=5),
    **_rows("hipLaunchKernelGGL", _LAUNCH, stream=4),
    **_rows("cuLaunchKernel cuLaunchCooperativeKernel hipModuleLaunchKernel", _LAUNCH, stream=8),
    **_rows("*GraphLaunch", _LAUNCH, stream=1),
    **_rows(
        "cudaLaunchKernelEx cudaLaunchKernelExC cuLaunchKernelEx gpu_kernel gpu_kernel_with_scalars "
        "gpu_kernel_multiple_outputs gpu_reduce_kernel CUDA_tensor_apply1 CUDA_tensor_apply2 "
        "launch_kernel_on_cluster",
        _LAUNCH,
    ),
    **_rows("*MemcpyAsync", Role.NEEDS_CONTEXT, stream=4),
    **_rows("*MemsetAsync", Role.NEEDS_CONTEXT, stream=3),
    **_rows("*Memcpy2DAsync", Role.NEEDS_CONTEXT, stream=7),
    **_rows("*MemcpyToSymbolAsync *MemcpyFromSymbolAsync", Role.NEEDS_CONTEXT, stream=5),
    **_rows(
        "*Malloc *MallocAsync *MallocPitch *StreamCreate *StreamCreateWithFlags *StreamCreateWithPriority "
        "*EventCreate *EventCreateWithFlags *GetSymbolAddress cublasCreate cublasCreate_v2 cublasLtCreate "
        "cusparseCreate cutensorCreate cufftPlan1d cufftPlan2d cufftPlan3d cufftPlanMany "
        "cusolverDnCreate cudnnCreate curandCreateGenerator hipblasCreate cuMemAlloc cuModuleLoad "
        "cuModuleLoadData cuModuleLoadDataEx",
        _CREATES,
    ),
    **_rows("*MemPrefetchAsync", Role.DEVICE_ZERO, device=2),  # that role, if the device is 0
    **_rows("*DeviceGetDefaultMemPool *DeviceGetMemPool", Role.DEVICE_ZERO, device=1),
    **_rows("getStreamFromPool", Role.CREATES, device=1),
    **_rows("*FuncSetAttribute *MemcpyToSymbol", Role.CONFIGURES | Role.NEEDS_CONTEXT),
    **_rows(
        "*Memcpy *Memcpy2D *Memset *Free *MallocHost *MallocManaged *HostAlloc *HostRegister *MemGetInfo "
        "*DeviceSynchronize *StreamSynchronize *StreamQuery *StreamWaitEvent *EventRecord *EventQuery "
        "*EventSynchronize *IpcOpenMemHandle *IpcGetMemHandle *ThreadExchangeStreamCaptureMode",
        Role.NEEDS_CONTEXT,
    ),
}
CURRENT_DEVICE = word_set("current_device getCurrentDeviceIndex")  # these return its index
GETS_DEVICE = word_set("cudaGetDevice hipGetDevice GetDevice cuCtxGetDevice")  # and these store it

# The patterns cover the `Optional` forms, and those of other projects, such as `CUDADeviceGuard`.
DEVICE_GUARDS = r"\w*(?:CUDA|Cuda|HIP|Device)Guard(?:MasqueradingAsCUDA)?"
STREAM_GUARDS = r"\w*StreamGuard(?:MasqueradingAsCUDA)?"
GUARD_MACROS = r"\w*(?:DEVICE|CUDA|GPU)\w*_GUARD"  # often defined in a header that is out of sight
GUARD_PARTS = (b"Guard", b"_GUARD")  # every name above holds one

TENSOR_TYPE = re.compile(
    r"\b(?:Tensor(?:List|View|Base)?|ITensorListRef|DLTensor|tensor_list|variable_list|autograd::Variable)\b"
    r"|\bndarray<.*device::cuda"
)
TENSOR_PARTS = (b"Tensor", b"tensor_list", b"variable_list", b"::Variable", b"ndarray")  # each holds one
STREAM_TYPE = re.compile(
    r"\b(?:(?:cuda|hip|gpu)Stream_t|CUstream|CUDAStream|HIPStream\w*|cuda_stream_view|stream_ref)\b"
)
HANDLE_TYPE = re.compile(r"\b(?:cu|hip|roc)(?:blas|blasLt|sparse|solverDn|dnn)_?[Hh]andle(?:_t)?\b")
NULL_STREAMS = word_set("0 NULL nullptr {} cudaStreamDefault cudaStreamLegacy CU_STREAM_LEGACY")
# Handing a stream to one of these enqueues no kernel. NCCL selects its communicator's device itself.
ORDERS_STREAMS = re.compile(r"(?i)record|block$|wait|synchroni[sz]e|event|setCurrent\w*Stream|Guard")
ONLY_HOLDS_STREAM = re.compile(
    r"^(?:nccl|[sg]et|is_|make_|push_|emplace|insert|move$|forward$|on$|ini|to_|print|update|reset)"
    r"|[a-z](?:Set|Get|Is|Destroy|Query|Create|Free|Begin|End|Add)|_(?:[sg]et|cast)(?:_|$)|[Bb]ufferSize"
    r"|[Ss]tream(?:_t)?$|HostFunc"
)
# Stores of a device's index that tell a library where to allocate, or what it runs on.
DEVICE_FIELDS = re.compile(rb"(?:location\s*\.\s*id|device_id)\s*=\s*0\s*;")

RUNTIME_OBJECT = re.compile(r"(?i)cuda|(?<![a-z])hip")
CUB_ALGORITHM = re.compile(r"(?:\w+::)*(?:hip)?cub::Device\w+::")
# These launch on their handle's stream, which may be a member whose type is out of sight.
HANDLE_LAUNCH = re.compile(
    r"(?:at::)?cuda::blas::\w*gem\w+|(?:cu|hip)(?:blas(?:[SDHCZ]ge[ma]\w+|Gemm\w+|LtMatmul)|sparseSp(?:MM|MV)|fftExec\w+)"
    r"|cudnn(?:Convolution|Pooling|Activation|Softmax|BatchNormalization|RNN)(?:Forward|Backward)"
    r"(?:Data|Filter|Bias|Weights|Training|Inference)?"
)
# Thrust works on the GPU for one of these as its first argument.
THRUST_ON_GPU = re.compile(r"thrust::(?:device\b|(?:cuda|hip)::par|device_(?:ptr|vector|pointer_cast)\b)")
THRUST_HELPER = re.compile(
    r"make_\w+|\w+_cast|device_\w+|par\w*|get|distance|advance|next|prev|swap|\w*_iterator"
)
RUNS_ON_DEVICE = re.compile(r"__\w*dev\w*__|DEVICE\b")  # before a function, in which Thrust launches nothing
CUTLASS_OPERATOR = re.compile(r"cutlass::\w+::device::")
CUTLASS_PREPARES = (b".can_implement", b".initialize")  # an operator, which `run` or a call then launches

BINDING_METHODS = word_set("def def_static impl op")
BINDING_CALLS = word_set(
    "RegisterOperators TVM_FFI_DLL_EXPORT_TYPED_FUNC TVM_DLL_EXPORT_TYPED_FUNC set_body_typed"
)
MODULE_WORDS = word_set(  # in the head of a function that holds bindings
    "PYBIND11_MODULE NB_MODULE TORCH_LIBRARY TORCH_LIBRARY_IMPL TORCH_LIBRARY_FRAGMENT STABLE_TORCH_LIBRARY "
    "STABLE_TORCH_LIBRARY_IMPL STABLE_TORCH_LIBRARY_FRAGMENT Library module_"
)
GPU_BACKENDS = word_set("CUDA kCUDA GPU kGPU HIP kHIP")
OTHER_BACKENDS = re.compile(r"\bk?(?:CPU|Meta|XPU|MPS|PrivateUse1)\b")

THREAD_STARTERS = {"thread": 0, "jthread": 0, "async": -1, "pthread_create": 2}  # -1: after any policy
POOL_METHODS = word_set("emplace_back enqueue Enqueue submit Submit schedule Schedule")
POOL_NAME = re.compile(r"(?i)thread|worker")

LIBRARY_NAMESPACES = word_set("std at c10 torch py pybind11 nb nanobind cub thrust cutlass cute")
POINTER_METHODS = word_set("data_ptr const_data_ptr mutable_data_ptr data")
DENSE_COPIES = word_set("contiguous expect_contiguous")  # these leave the tensor itself as it was
STRIDE_METHODS = DENSE_COPIES | word_set(
    "is_contiguous IsContiguous stride strides sym_stride view is_non_overlapping_and_dense "
    "suggest_memory_format"
)
CHECKS_STRIDES = re.compile(r"(?i)contig|stride|CHECK_INPUT")  # the name of a check that is out of sight
# Methods of tensors and containers. Leaving their calls out of the facts halves them.
PLAIN_METHODS = (POINTER_METHODS | STRIDE_METHODS) | word_set(
    "size sizes dim ndim numel dtype type scalar_type options device get_device is_cuda has_value value "
    "value_or defined empty begin end push_back at get to item element_size reshape index c_str zero_"
)
