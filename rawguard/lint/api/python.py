"""The roles of PyTorch's, CuPy's and other libraries' names in Python. A name is matched in full."""

from __future__ import annotations

import re
import sys

from rawguard.lint.api import array_names
from rawguard.lint.api.roles import Role
from rawguard.lint.api.tables import word_set

_STARTS = Role.STARTS_CUDA
_WORKS = Role.STARTS_CUDA | Role.NEEDS_CONTEXT

# The module, its names, and their roles. A `*` marks the roles' being about the current device only
# when the first argument names no other.
_ROWS = (
    ("torch.cuda", "device device_of", Role.GUARD),
    ("torch.accelerator", "device_index", Role.GUARD),
    ("cupy.cuda", "Device", Role.GUARD),
    ("rawguard.runtime", "DeviceGuard", Role.GUARD),
    ("torch.cuda", "stream StreamContext", Role.STREAM_GUARD),
    ("torch.cuda", "set_device", Role.SELECTS | _STARTS),
    ("torch.accelerator", "set_device_index set_device_idx", Role.SELECTS | _STARTS),
    ("cupy.cuda", "runtime.setDevice Device().use", Role.SELECTS | _STARTS),
    ("cuda.bindings.runtime", "cudaSetDevice", Role.SELECTS | _STARTS),
    ("numba.cuda", "select_device", Role.SELECTS | _STARTS),
    ("rawguard.runtime", "set_device exchange_device", Role.SELECTS),
    ("torch.cuda", "current_stream* default_stream*", Role.READS_STREAM | _WORKS),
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
    ("cupy.cuda", "Stream Event alloc runtime.malloc", Role.CREATES | _WORKS),
    (
        "torch.cuda",
        "synchronize* mem_get_info* set_per_process_memory_fraction ipc_collect current_device",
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
        "get_rng_state_all initial_seed amp.autocast amp.GradScaler",
        _STARTS,
    ),
    ("torch.accelerator", "is_available current_device_index current_device_idx", _STARTS),
    ("torch", "get_device_module utils._triton.has_triton amp.GradScaler amp.autocast autocast", _STARTS),
    ("triton.runtime.driver.active", "get_current_target get_current_device", _STARTS),
    ("triton.runtime.driver.active.utils", "get_device_properties*", Role.READS_PROPERTIES | _STARTS),
    ("numba.cuda", "is_available get_current_device current_context", _STARTS),
    ("cuda.bindings.driver", "cuInit", _STARTS),
    ("cuda.bindings.runtime", "cudaGetDeviceCount cudaGetDevice cudaDeviceGetAttribute", _STARTS),
    ("cuda.bindings.runtime", "cudaMalloc cudaStreamCreate", Role.CREATES | _WORKS),
    ("cuda.bindings.runtime", "cudaFree cudaMemGetInfo cudaDeviceSynchronize", _WORKS),
    ("cupy", " ".join({*array_names.ARRAY_FUNCTIONS, *array_names.SEVERAL}), _STARTS),
    ("cupy", " ".join(array_names.BUILDERS), _WORKS),
    ("cupy", "is_available random.seed random.default_rng random.RandomState RawKernel().compile", _STARTS),
    ("cupy.RawModule()", "get_function get_global compile", _STARTS),
    ("cupy.cuda", "is_available get_device_id alloc_pinned_memory Device().synchronize", _STARTS),
    ("cupy.cuda.runtime", "getDeviceCount getDevice deviceGetAttribute deviceCanAccessPeer", _STARTS),
    ("cupy.cuda.runtime", "deviceSynchronize memGetInfo", _WORKS),
    ("cutlass.cute", "compile", Role.COMPILES),
    ("cupy", "RawKernel RawModule", Role.COMPILES),
    ("cutlass.cute", "compile()", Role.LAUNCH),
    ("cupy", "RawKernel() RawModule().get_function()", Role.LAUNCH),
    ("cuda.tile", "launch", Role.LAUNCH),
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
_SUBMODULES = re.compile(
    r"(?<=^torch\.cuda\.)(memory|random|streams)\.|(?<=^cupy\.cuda\.)(stream|device|memory)\."
)


CURRENT_DEVICE = word_set(
    "torch.cuda.current_device torch.accelerator.current_device_index cupy.cuda.runtime.getDevice "
    "cupy.cuda.get_device_id"
)
LIBRARIES = (b"cuda", b"cupy", b"torch", b"triton", b"rawguard")  # a file with a call above names one
NOT_THE_PROJECTS = sys.stdlib_module_names | {"numpy"}


def usual_name(name: str) -> str:
    """Return a name as the table has it: `torch.cuda.memory.f` is `torch.cuda.f`."""
    return _SUBMODULES.sub("", name) if ".cuda." in name else name


def names_with(roles: int) -> frozenset[str]:
    return frozenset(name for name, own in CALLS.items() if own & roles)


# By their last name, whatever they belong to: projects choose `torch.cuda` or a look-alike at run time.
SELECTOR = re.compile(r"_?(?:set|select)_\w*device")  # a project's own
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
GUARD_LIKE = re.compile(r"(?i)(?<![a-z])device|device(?![a-z])|guard")  # of a context manager
MOVES = word_set("cuda to") | array_names.TORCH_NEW_METHODS
FACTORIES = array_names.TORCH_FACTORIES | array_names.TORCH_LIKE_FACTORIES
DEVICE_QUERIES = word_set("compute_capability attributes mem_info pci_bus_id")  # of a CuPy Device
TORCH_PROBE = "torch.cuda.is_available"
CUPY_PROBES = ("cupy.is_available", "cupy.cuda.is_available")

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

# Decorators, by their text.
KERNEL_DECORATOR = re.compile(rb"@\s*(?:(?!torch\b)[\w.]*\.)?(?:jit|kernel|autotune|heuristics)\b")
OPERATOR_DECORATOR = re.compile(rb"@[\w.]*(?:custom_op|triton_op|register_kernel|\bimpl)\b")
CACHE_DECORATOR = re.compile(rb"@[\w.]*\b(?:cache|lru_cache|memoize)\b")
# After one of these decorators, calling the name still runs the function.
TRANSPARENT_DECORATOR = re.compile(r"(?i)cache|memoize|once|staticmethod|classmethod|no_grad|inference_mode")
MADE_KERNEL = re.compile(r"(?:triton|numba\.cuda)\.(?:jit|autotune|heuristics)(?:\(\))+")
KERNEL_SIGNS = (b"ernel", b"riton", b"grid", b"GRID", b"cute", b"numba")
GRID = re.compile(r"(?i)grid|cdiv|^\([^,]*,\s*\)$")  # a subscript that can be no table's key
LAUNCH_KEYWORDS = word_set("block warmup")  # beside `grid=`, whatever is called
RAW_STREAM = b"cuda_stream"  # the attribute that gives a stream to native code
ONLY_ORDERS = re.compile(r"(?i)nccl|mem(?:cpy|set)|record|wait|set_?stream")  # a callee that launches nothing
KERNEL_WRAPPERS = word_set("wrap_triton capture_triton")
KERNEL_LIBRARIES = word_set("cute RawKernel RawModule")  # in a file without these, no plain call is a launch

ASKS_FOR_DEVICE = re.compile(r"device(_index|_id)?|synchronize|query|done|wait\w*|record\w*")  # of a stream
ORDERS_STREAMS = re.compile(r"wait\w*|record\w*|set_stream|stream")
# A helper with such a name is worth a look for a selection.
MAY_SELECT = re.compile(r"(?i)dev|gpu|cuda|guard|ctx|context")
NAMES_A_DEVICE = re.compile(r"(?i)dev|gpu|rank|stream|^(?:index|idx|ordinal)$")  # a parameter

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
GETS_POINTER = re.compile(r"\w*_(?:ptr|pointer)")  # a project's own `data_ptr`
POINTERS = word_set("data_ptr ptr")
HOLDS_POINTER = re.compile(
    r"(?i)^c_|ptr|pointer|^(?:int|hex|str|print|cast|append|add|get|hash|tuple)$|equal"
)
STRIDE_WORDS = word_set("contiguous is_contiguous stride strides flags view ascontiguousarray")
