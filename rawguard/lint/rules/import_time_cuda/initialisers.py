"""The calls that initialise CUDA."""

from __future__ import annotations

import re

from tree_sitter import Node

from rawguard.lint.api import array_names
from rawguard.lint.facts.python.arrays import is_gpu_device
from rawguard.lint.rules.import_time_cuda import TORCH_CUDA
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.syntax import arguments_of, field, last_name, literal, outermost, text

_CUPY_RUNTIME = (
    "getDeviceCount getDevice setDevice getDeviceProperties deviceGetAttribute deviceSynchronize memGetInfo "
    "deviceCanAccessPeer malloc"
)
CUPY_CALLS = frozenset(
    {
        *array_names.ARRAY_FUNCTIONS,
        *array_names.SEVERAL,
        *("is_available", "random.seed", "random.default_rng", "random.RandomState"),
        *(
            f"cuda.{name}"
            for name in ("is_available", "get_device_id", "Event", "alloc", "alloc_pinned_memory")
        ),
        *(f"cuda.runtime.{name}" for name in _CUPY_RUNTIME.split()),
        *("cuda.Device().use", "cuda.Device().synchronize", "RawKernel().compile"),
        *(f"RawModule().{name}" for name in ("get_function", "get_global", "compile")),
    }
)
_ALWAYS = frozenset(
    {*(f"torch.cuda.{name}" for name in TORCH_CUDA.split()), *(f"cupy.{name}" for name in CUPY_CALLS)}
)
_SUBMODULE = re.compile(
    r"(?<=^torch\.cuda\.)(memory|random|streams)\.|(?<=^cupy\.cuda\.)(stream|device|memory)\."
)
FACTORIES = array_names.TORCH_FACTORIES | array_names.TORCH_LIKE_FACTORIES
_DEVICE_QUERIES = ("compute_capability", "attributes", "mem_info", "pci_bus_id")


def initialiser_name(file: PythonFile, call: Node) -> str | None:
    """What to call it in a message, if the call initialises CUDA."""
    callee = field(call, "function")
    if callee is None:
        return None
    names = sorted(_SUBMODULE.sub("", name) for name in file.names_of(callee))
    found = [name for name in names if _initialises(file, name, call)]
    # With `except ImportError: import numpy as xp`, CuPy is used wherever it is installed.
    if found and (found == names or _is_only_imported(file, callee)):
        return found[0]
    return f".{text(last_name(callee))}()" if _moves_to_gpu(file, callee, call) else None


def _initialises(file: PythonFile, name: str, call: Node) -> bool:
    if name in _ALWAYS:
        return True
    if not name.startswith(("cupy.cuda.", "torch.")):
        return False
    arguments = arguments_of(call)
    if name == "cupy.cuda.Stream":
        return (
            not arguments.has_splat
            and literal(arguments.get(0, "null")) is not True
            and (literal(arguments.get(2, "ptds")) is not True)
        )
    if name == "cupy.cuda.Device":
        holder = outermost(call).parent
        is_used = holder is not None and holder.type in ("with_item", "as_pattern")
        is_asked = text(field(holder, "attribute")) in _DEVICE_QUERIES
        return is_used or is_asked or arguments.is_empty or literal(arguments.get(0, "device")) is None
    if name == "torch.load":
        return is_gpu_device(file, arguments.get(1, "map_location")) is True
    allocates = name.removeprefix("torch.") in FACTORIES or re.fullmatch(r"torch\.nn\.[A-Z]\w+", name)
    return bool(allocates) and is_gpu_device(file, arguments.get(None, "device")) is True


def _moves_to_gpu(file: PythonFile, callee: Node, call: Node) -> bool:
    receiver, method = field(callee, "object"), text(field(callee, "attribute"))
    if receiver is None:
        return False
    if method == "cuda":
        # Not a function of a module or a class, such as `tvm.cuda(0)`.
        is_made = any("()" in name for name in file.names_of(receiver))
        kinds = {binding.kind for binding in file.bindings(_root_of(receiver))}
        return is_made or not (text(receiver) in ("self", "cls") or kinds & {"import", "class"})
    if method != "to" and method not in array_names.TORCH_NEW_METHODS:
        return False
    device = arguments_of(call).get(0 if method == "to" else None, "device")
    return (
        device is not None and file.value_of(device).type != "integer" and is_gpu_device(file, device) is True
    )


def _is_only_imported(file: PythonFile, callee: Node) -> bool:
    return all(binding.kind == "import" for binding in file.bindings(_root_of(callee)))


def _root_of(node: Node) -> Node:
    while inner := field(node, "object"):
        node = inner
    return node
