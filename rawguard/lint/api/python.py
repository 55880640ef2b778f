"""The roles of PyTorch's, CuPy's and other libraries' names in Python. A name is matched in full."""

from __future__ import annotations

import sys

from rawguard.lint.api import arrays
from rawguard.lint.api.cpp import RAW_CALLS
from rawguard.lint.api.tables import word_set
from rawguard.lint.roles import Role

_STARTS = Role.STARTS_CUDA
_WORKS = Role.STARTS_CUDA | Role.NEEDS_CONTEXT

# Each row has a module, its names, and their roles. After a `*`, the roles are about the current device
# only if the first argument names no other.
_ROWS = (
    ("torch.cuda", "device device_of", Role.GUARD),
    ("torch.accelerator", "device_index", Role.GUARD),
    ("cupy.cuda", "Device", Role.GUARD | Role.RAW_DEVICE),
    ("rawguard.runtime", "DeviceGuard", Role.GUARD),
    ("torch.cuda", "stream StreamContext", Role.STREAM_GUARD),
    ("torch.cuda", "set_device", Role.SELECTS | _STARTS),
    ("torch.accelerator", "set_device_index set_device_idx", Role.SELECTS | _STARTS),
    ("cupy.cuda", "runtime.setDevice Device().use", Role.SELECTS | _STARTS),
    ("cuda.bindings.runtime", "cudaSetDevice", Role.SELECTS | _STARTS),
    ("numba.cuda", "select_device", Role.SELECTS | _STARTS),
    ("rawguard.runtime", "set_device exchange_device", Role.SELECTS),
    ("torch.cuda", "current_stream* default_stream*", Role.READS_STREAM | _WORKS),
    ("torch.cuda", "is_current_stream_capturing", Role.READS_STREAM | Role.ONLY_ORDERS),
    ("torch.accelerator", "current_stream*", Role.READS_STREAM | _STARTS),
    ("cupy.cuda", "get_current_stream*", Role.READS_STREAM),
    (
        "torch.cuda",
        "get_device_properties* get_device_capability* get_device_name*",
        Role.READS_PROPERTIES | _STARTS,
    ),
    ("cupy.cuda.runtime", "getDeviceProperties*", Role.READS_PROPERTIES | _STARTS),
    ("cuda.bindings.runtime", "cudaGetDeviceProperties*", Role.READS_PROPERTIES | _STARTS),
    ("torch.cuda", "current_blas_handle", Role.READS_HANDLE | _WORKS),
    ("torch.cuda", "Stream*", Role.CREATES | _WORKS),
    ("torch", "Stream", Role.CREATES | _WORKS),
    ("torch.cuda", "current_device", Role.READS_INDEX | _WORKS),
    ("torch.accelerator", "current_device_index current_device_idx", Role.READS_INDEX | _STARTS),
    ("cupy.cuda", "runtime.getDevice get_device_id", Role.READS_INDEX | _STARTS),
    ("rawguard.runtime", "get_device", Role.READS_INDEX),
    ("cupy.cuda", "Stream Event alloc runtime.malloc", Role.CREATES | _WORKS),
    (
        "torch.cuda",
        "synchronize* mem_get_info* set_per_process_memory_fraction ipc_collect",
        _WORKS,
    ),
    ("torch.accelerator", "synchronize*", _WORKS),
    (
        "torch.cuda",
        "FloatTensor DoubleTensor HalfTensor BFloat16Tensor LongTensor IntTensor ByteTensor BoolTensor",
        _WORKS | Role.BARE_CUDA,
    ),
    (
        "torch.cuda",
        "memory_allocated* max_memory_allocated* memory_reserved* reset_peak_memory_stats* empty_cache",
        Role.NEEDS_CONTEXT,
    ),
    (
        "torch.cuda",
        "is_available get_arch_list get_gencode_flags init cudart is_bf16_supported "
        "is_tf32_supported can_device_access_peer get_per_process_memory_fraction get_rng_state "
        "get_rng_state_all initial_seed amp.autocast amp.GradScaler CUDAGraph MemPool",
        _STARTS,
    ),
    ("torch.accelerator", "is_available current_accelerator get_memory_info", _STARTS),
    (
        "torch",
        "get_device_module backends.cudnn.version utils._triton.has_triton amp.GradScaler amp.autocast "
        "autocast",
        _STARTS,
    ),
    ("triton.runtime.driver.active", "get_current_target get_current_device", _STARTS),
    ("triton.runtime.driver.active.utils", "get_device_properties*", Role.READS_PROPERTIES | _STARTS),
    ("numba.cuda", "is_available get_current_device current_context", _STARTS),
    ("cuda.bindings.driver", "cuInit", _STARTS),
    ("cuda.bindings.runtime", "cudaGetDeviceCount cudaGetDevice cudaDeviceGetAttribute", _STARTS),
    ("cuda.bindings.runtime", "cudaMalloc cudaStreamCreate", Role.CREATES | _WORKS),
    ("cuda.bindings.runtime", "cudaFree cudaMemGetInfo cudaDeviceSynchronize", _WORKS),
    ("cupy", " ".join({*arrays.ARRAY_FUNCTIONS, *arrays.SEVERAL}), _STARTS),
    ("cupy", " ".join(arrays.BUILDERS), _WORKS),
    ("cupy", "is_available random.seed random.default_rng random.RandomState RawKernel().compile", _STARTS),
    ("cupy.RawModule()", "get_function get_global compile", _STARTS),
    ("cupy.cuda", "is_available alloc_pinned_memory Device().synchronize", _STARTS),
    ("cupy.cuda.runtime", "getDeviceCount deviceGetAttribute deviceCanAccessPeer", _STARTS),
    ("cupy.cuda.runtime", "deviceSynchronize memGetInfo", _WORKS),
    ("cutlass.cute", "compile", Role.COMPILES),
    ("cupy", "RawKernel RawModule", Role.COMPILES),
    ("cutlass.cute", "compile()", Role.LAUNCH),
    ("cupy", "RawKernel() RawModule().get_function()", Role.LAUNCH),
    ("cuda", "tile.launch core.launch core.experimental.launch", Role.LAUNCH),
    ("torch.distributed", "init_process_group", Role.SCRIPT),
    ("typer", "run", Role.SCRIPT),
    ("tyro", "cli", Role.SCRIPT),
    ("absl.app", "run", Role.SCRIPT),
)
CALLS = {f"{module}.{name.rstrip('*')}": roles for module, names, roles in _ROWS for name in names.split()}
TAKE_A_DEVICE = frozenset(
    f"{module}.{name[:-1]}" for module, names, _ in _ROWS for name in names.split() if name.endswith("*")
)
# These start CUDA only for this kind of device, which is their first argument.
TAKE_A_DEVICE_TYPE = {"torch.autocast": None, "torch.amp.autocast": None, "torch.amp.GradScaler": "cuda"}
_SUBMODULES = (
    "torch.cuda.memory.",
    "torch.cuda.random.",
    "torch.cuda.streams.",
    "cupy.cuda.stream.",
    "cupy.cuda.device.",
    "cupy.cuda.memory.",
)
NOT_THE_PROJECTS = sys.stdlib_module_names | {"numpy"}

CUPY_DEVICE = "cupy.cuda.Device"
CUPY_SELECT = "use"  # This method of a Device makes a raw call.
CUPY_RAW_CALLS = {"setDevice": Role.RAW_SET, "getDevice": Role.RAW_GET, "getDeviceCount": Role.RAW_COUNT}
# Each row has a kind of owner of raw calls, a pattern for its name, and the calls. CuPy often arrives through
# another module or as `xp`, so the tail `.cuda.runtime` is enough for a finding, though not for a safe fix.
RAW_OWNERS = (
    ("cupy", r"cupy\.cuda\.runtime", CUPY_RAW_CALLS),
    ("cupy tail", r".*\.cuda\.runtime", CUPY_RAW_CALLS),
    ("device", r"cupy\.cuda\.Device\(\)", {CUPY_SELECT: Role.RAW_SET}),
    ("device tail", r"cupy\.cuda\.Device\(\)\.__enter__\(\)", {CUPY_SELECT: Role.RAW_SET}),
    ("bindings", r"cuda\.bindings\.runtime|hip\.hip", RAW_CALLS),
    ("handle", r"ctypes\.((C|Py|Win)DLL\(\)|(c|py|win)dll\.(LoadLibrary\(\)|\w+))", RAW_CALLS),
    ("handle", r".*\.dlopen\(\)|torch\.cuda\.cudart\(\)|numpy\.ctypeslib\.load_library\(\)", RAW_CALLS),
)


def usual_name(name: str) -> str:
    """Return a name as the table has it: `torch.cuda.memory.f` is `torch.cuda.f`."""
    if not name.startswith(_SUBMODULES):
        return name
    library, package, _, rest = name.split(".", 3)
    return f"{library}.{package}.{rest}"


# These go by their last name, whatever they belong to: projects choose `torch.cuda` or a look-alike at run
# time.
SELECTOR = r"_?(?:set|select)_\w*device"  # a project's own
SELECTING_METHODS = ("set_device", "set_device_index")
METHODS = {
    "pin_memory": _WORKS,
    **dict.fromkeys(SELECTING_METHODS, Role.SELECTS),
    **dict.fromkeys(
        word_set("parse_args parse_known_args parse_intermixed_args docopt Fire getopt gnu_getopt"),
        Role.SCRIPT,
    ),
}
GUARD_METHODS = word_set("device device_of device_index")
GUARD_LIKE = r"(?i)(?<![a-z])device|device(?![a-z])|guard"  # of a context manager
MOVES = word_set("cuda to") | arrays.TORCH_NEW_METHODS
FACTORIES = arrays.TORCH_FACTORIES | arrays.TORCH_LIKE_FACTORIES
DEVICE_QUERIES = word_set("compute_capability attributes mem_info pci_bus_id")  # of a CuPy Device
GLOBAL_RANK = "torch.distributed.get_rank"
LOCAL_RANK = "LOCAL_RANK"  # A launcher sets this in the environment.
TORCH_PROBE = "torch.cuda.is_available"
CUPY_PROBES = ("cupy.is_available", "cupy.cuda.is_available")
# These ask whether there is a GPU at all, or which kind, and so choose a backend.
PROBES = (
    *CUPY_PROBES,
    "cupy.cuda.runtime.getDeviceCount",
    "cuda.bindings.runtime.cudaGetDeviceCount",
    "numba.cuda.is_available",
    "torch.accelerator.is_available",
    "torch.get_device_module",
    "triton.runtime.driver.active.get_current_target",
)

# Where the function to run stands among the arguments.
THREAD_STARTERS = {
    "threading.Thread": (1, "target"),
    "threading.Timer": (1, "function"),
    "asyncio.to_thread": (0, "func"),
    **{
        f"{pool}{entered}.{method}": (0, "fn")
        for pool in ("concurrent.futures.ThreadPoolExecutor()", "multiprocessing.pool.ThreadPool()")
        for entered in ("", ".__enter__()")
        for method in ("submit", "map", "apply_async")
    },
}

# Decorators go by their dotted names, or else by how they are written.
KERNEL_DECORATOR = r"(?:(?!torch\b).*\W)?(?:jit|kernel|autotune|heuristics)"
OPERATOR_DECORATOR = r"custom_op|triton_op|register_kernel|(?:^|\.)impl$"
CACHE_DECORATORS = word_set("cache lru_cache memoize")
# After one of these decorators, calling the name still runs the function.
TRANSPARENT_DECORATOR = r"(?i)cache|memoize|once|staticmethod|classmethod|no_grad|inference_mode"
MADE_KERNEL = r"(?:triton|numba\.cuda)\.(?:jit|autotune|heuristics)(?:\(\))+"
KERNEL_PARTS = ("ernel", "riton", "grid", "GRID", "cute", "numba")  # A file that launches has one of these.
GRID = r"(?i)grid|cdiv"  # A subscript with such a name in it is no table's key.
LAUNCH_KEYWORDS = word_set("block warmup")  # beside `grid=`, whatever is called
RAW_STREAM = "cuda_stream"  # the attribute that gives a stream to native code
ONLY_ORDERS = r"(?i)nccl|mem(?:cpy|set)|record|wait|set_?stream"  # a callee that launches nothing
KERNEL_WRAPPERS = word_set("wrap_triton capture_triton")

ASKS_FOR_DEVICE = r"device(_index|_id)?|synchronize|query|done|wait\w*|record\w*"  # of a stream
ORDERS_STREAMS = r"wait\w*|record\w*|set_stream|stream"
KERNEL_MAKERS = ("cute", "RawKernel", "RawModule")  # In a file without these, nothing compiles a kernel.
TENSOR_ANNOTATION = r"\b(?:\w*Tensor|ndarray)\b"
TENSOR_ATTRIBUTES = word_set(
    "shape device dtype ndim is_cuda stride contiguous is_contiguous numel data_ptr dim view reshape "
    "element_size new_empty new_zeros requires_grad"
)
SAME_MEMORY = word_set(
    "T mT data grad t transpose permute squeeze unsqueeze detach reshape flatten narrow select expand to "
    "float half bfloat16 int long"
)
NOT_TENSORS = word_set(
    "shape dtype ndim size numel stride dim item element_size is_contiguous tolist cpu numpy "
    "len int isinstance"
)
DULL_METHODS = (
    NOT_TENSORS
    | word_set(
        "view reshape contiguous data_ptr unsqueeze squeeze transpose permute float half detach clone append "
        "extend items keys values format join split startswith endswith lower strip pop debug info warning"
    )
) - {"int", "len"}
REORDERS = word_set("T mT t transpose permute expand")  # these make a view that is not contiguous
SWAPS_AXES = word_set("transpose permute")  # Unlike `T` and `t`, these are seldom used on a vector.
MAY_COPY = word_set("flatten reshape contiguous ravel ascontiguousarray")  # Each copies only if it must.
GETS_POINTER = r"\w*_(?:ptr|pointer)"  # a project's own `data_ptr`
POINTERS = word_set("data_ptr ptr")
HOLDS_POINTER = r"(?i)^c_|ptr|pointer|^(?:int|hex|str|print|cast|append|add|get|hash|tuple)$|equal"
STRIDE_WORDS = word_set(
    "contiguous is_contiguous stride strides flags view ascontiguousarray _c_contiguous _f_contiguous"
)

# By its last name, a function that compiles C++ has the positions and the keywords of its source arguments.
COMPILERS: dict[str, tuple[tuple[int, ...], tuple[str, ...]]] = {
    "load_inline": ((1, 2), ("cpp_sources", "cuda_sources", "sycl_sources")),
    "build_inline": ((), ("cpp_sources", "cuda_sources")),
    "_compile_kernel": ((0,), ("kernel_source",)),
    "RawKernel": ((0,), ("code",)),
    "RawModule": ((), ("code",)),
    "SourceModule": ((0,), ("source",)),
    "DynamicSourceModule": ((0,), ("source",)),
    "compile_using_nvrtc": ((0,), ("source",)),
    "compile_using_nvcc": ((0,), ("source",)),
    "nvrtcCreateProgram": ((0,), ("src",)),
    "CUSource": ((0,), ("data",)),
    "set_source": ((1,), ("source",)),
    "cppdef": ((0,), ("src",)),
}
