"""What Python source proves about an array: its library, whether it is on a GPU, and its dtype."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from rawguard.lint.api import arrays as names
from rawguard.lint.api.tables import spells
from rawguard.lint.model import LIBRARIES, UNPACKED, Event, Function, PerTerm, Term, Trait
from rawguard.lint.values.names import callee_name, name_of, names_of

T = TypeVar("T")

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ANNOTATIONS = {
    **dict.fromkeys(("torch.Tensor", "torch.nn.Parameter", "torch.FloatTensor", "torch.LongTensor"), "torch"),
    **dict.fromkeys(("cupy.ndarray", "cupy.typing.NDArray", "cupy._core.ndarray"), "cupy"),
    **dict.fromkeys(("numpy.ndarray", "numpy.typing.NDArray"), "numpy"),
}
# The array's type may stand inside `Optional[...]`, `Annotated[...]` or one of jaxtyping's forms.
_ANNOTATED = re.compile(
    r"(?:(?:\w+\.)?(?:Optional|Annotated|Final|Union|Shaped|Float\d*|U?Int\d*|Bool)\[)*([\w.]+)(?:\[.*\])?(.*)"
)


class Array(NamedTuple):
    library: str  # torch, cupy or numpy
    on_gpu: bool | None = None  # None if it may be either
    dtype: str | None = None  # as NumPy names it
    may_be_scalar: bool = False  # NumPy gives a scalar for a single element.


def agreed(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def array_of(term: Term | None) -> Array | None:
    """Return None unless the value is sure to be an array of one library."""
    return _array(term) if term else None


def library_of(term: Term | None) -> str | None:
    array = array_of(term)
    return array.library if array else None


def is_on_gpu(term: Term | None) -> bool:
    array = array_of(term)
    return array is not None and array.on_gpu is True


def dtype_named(term: Term | None) -> str | None:
    """Return what the value of a `dtype=` argument stands for."""
    if term and callee_name(term := term.sole) in ("numpy.dtype", "cupy.dtype"):
        term = term.argument(0)
    if term is None:
        return None
    if term.kind == "attribute" and term.name == "dtype" and term.parts[0].path not in LIBRARIES:
        return _dtype_of(term.parts[0])
    if term.kind == "text":
        module, name = "numpy", names.NUMPY_DTYPE_CODES.get(term.name.lstrip("<=|"), term.name)
    else:
        # CuPy's dtypes are NumPy's, so `xp.float32` may be either.
        spellings = (re.sub(r"^cupy\.", "numpy.", name) for name in names_of(term))
        module, _, name = (agreed(spellings) or "?").partition(".")
    if module == "torch":
        name = names.TORCH_DTYPE_ALIASES.get(name, name)
    elif module == "numpy" or (module == "builtins" and name in ("int", "float", "complex")):
        name = names.NUMPY_DTYPE_ALIASES.get(name, name)
    elif (module, name) != ("builtins", "bool"):
        return None
    return name if name in names.DTYPES else None


def is_gpu_device(term: Term | None) -> bool | None:
    """Tell what the value of a `device=` argument of PyTorch's is. Return None if it may be either."""
    while term and callee_name(term := term.sole) == "torch.device":
        term = term.argument(0, "type", "device")
    if term is None:
        return None
    if term.kind == "attribute" and term.name == "device":
        array = array_of(term.parts[0])
        return array.on_gpu if array else None
    if term.kind == "number" or callee_name(term) == "torch.cuda.current_device":
        return True
    if term.kind in ("operation", "method") and term.parts:  # `"cuda:%d" % n` or `"cuda:{}".format(n)`
        term = term.parts[0]
    kind = term.name.partition(":")[0] if term.kind in ("text", "template") else ""
    return kind == "cuda" if kind in ("cuda", "cpu", "meta") else None


def annotated(annotation: str, function: Function) -> Array | None:
    written = re.sub(r"\|None\b|\bNone\|", "", annotation)
    match = _ANNOTATED.fullmatch(written)
    if not match or "|" in written or ("Union[" in written and match[2] != ",None]"):
        return None
    head, dot, rest = match[1].partition(".")
    modules = [name.removeprefix("builtins.") for name in names_of(function.file.lookup(head))]
    library = agreed(_ANNOTATIONS.get(module + dot + rest) for module in modules)
    return _new(library) if library else None


@PerTerm(meanwhile=None)
def _array(term: Term) -> Array | None:
    return _inferred(term) or (annotated(term.type, term.owner) if term.type and term.owner else None)


def _inferred(term: Term) -> Array | None:
    kind, parts = term.kind, term.parts
    if term.choices:  # A variable that is None at first, or is stepped by `+=`, is still what it was made as.
        values = [
            each for each in term.possible() if kind == "choice" or each.kind not in ("none", "updated")
        ]
        return _merged(list(map(array_of, values)))
    if kind in ("updated", "carried"):
        return array_of(parts[0])
    if kind == "attribute":
        return _attribute(term)
    if kind == "index":
        return _unpacked(parts[0]) if UNPACKED in term.traits else _subscript(parts[0], parts[1:])
    if term.event:
        return _result(term.event)
    is_computed = kind == "operation" or (kind == "comparison" and term.name in _COMPARISONS)
    return _arithmetic(parts) if is_computed else None


def _merged(choices: list[Array | None]) -> Array | None:
    arrays = [array for array in choices if array]
    library = agreed(array.library for array in arrays)
    if library is None or len(arrays) < len(choices):
        return None
    on_gpu, dtype = agreed(array.on_gpu for array in arrays), agreed(array.dtype for array in arrays)
    return Array(library, on_gpu, dtype, any(array.may_be_scalar for array in arrays))


def _new(library: str, dtype: str | None = None, *, may_be_scalar: bool = False) -> Array:
    on_gpu = {"cupy": True, "numpy": False}.get(library)
    return Array(library, on_gpu, dtype, may_be_scalar and library == "numpy")


def _dtype_of(term: Term | None) -> str | None:
    array = array_of(term)
    return array.dtype if array else None


def _dtype_of_numbers(terms: Sequence[Term | None]) -> str | None:
    """Return the dtype of an array that is made from these literals, sizes and lists of them."""
    kinds: set[str | None] = set()
    pending = list(terms)
    for term in pending:
        value = term and term.sole
        if value is None:
            return None
        if value.kind == "list" and not value.is_named:
            pending += value.parts or [None]
        elif value.kind == "real" and value.name in ("True", "False"):
            kinds.add("bool")
        elif value.kind == "real":
            kinds.add("complex128" if "j" in value.name else "float64")
        elif value.kind == "attribute" and value.name == "size":
            kinds.add("int64" if array_of(value.parts[0]) else None)
        else:
            is_count = callee_name(value) in ("builtins.len", "builtins.int")
            kinds.add("int64" if is_count or (value.kind == "number" and abs(value.number) < 2**63) else None)
    return next((kind for kind in (None, "complex128", "float64", "int64", "bool") if kind in kinds), None)


def _attribute(term: Term) -> Array | None:
    owner, name = term.parts[0], term.name
    if (parameter := owner.parameter) and parameter.name == "self" and owner.original.owner:
        return Array("torch") if name in _registered(owner.original.owner) else None
    array = array_of(owner)
    if array is None or name in ("T", "mT") or (array.library == "torch" and name in ("H", "mH", "data")):
        return array
    return array._replace(dtype=None) if name in ("real", "imag") else None


def _registered(method: Function) -> set[str]:
    """Return the names that a method's class gives to `register_buffer` and its like."""
    siblings = (
        each for each in method.file.mentioning(*names.TORCH_REGISTRARS) if each.scope == method.scope
    )
    calls = (call for each in siblings for call in each.calls if call.name in names.TORCH_REGISTRARS)
    return {given.name for call in calls if (given := call.argument(0, "name")) and given.kind == "text"}


def _unpacked(whole: Term) -> Array | None:
    """Return what one of the names in `a, b = cupy.meshgrid(...)` is."""
    library, _, name = callee_name(whole).partition(".")
    return (
        _new(library)
        if name in {"cupy": names.SEVERAL, "torch": names.TORCH_SEVERAL}.get(library, ())
        else None
    )


def _subscript(whole: Term, indices: Sequence[Term]) -> Array | None:
    array = array_of(whole)
    if array is None:
        library, _, name = name_of(whole).partition(".")
        return _new(library) if library in ("numpy", "cupy") and name in names.INDEXED_BUILDERS else None
    if any(index.kind == "text" for index in indices):  # It is a field of a record.
        return array._replace(dtype=None, may_be_scalar=array.library == "numpy")
    keeps_an_axis = any(index.kind in ("slice", "none") for index in indices)
    return array._replace(may_be_scalar=array.library == "numpy" and not keeps_an_axis)


def _arithmetic(parts: Sequence[Term]) -> Array | None:
    arrays = list(map(array_of, parts))
    known = list(filter(None, arrays))
    # A NumPy scalar may be combined with any library's array.
    known = [array for array in known if array.library != "numpy"] or known
    library = agreed(array.library for array in known)
    if library == "torch":
        return Array(library, any(array.on_gpu for array in known) or None)
    # With an unknown operand, NumPy may yield to another library.
    is_plain = all(
        array or part.kind in ("number", "real") for part, array in zip(parts, arrays, strict=True)
    )
    return _new(library, may_be_scalar=True) if library and (is_plain or library != "numpy") else None


def _result(call: Event) -> Array | None:
    library, _, name = name_of(call.callee).partition(".")
    if library in LIBRARIES and "(" not in name:
        array = _torch_function(name, call) if library == "torch" else _numpy_function(library, name, call)
        if array:
            return array
    if call.receiver:
        receiver = array_of(call.receiver)
        if receiver and receiver.library != "torch":
            return _numpy_method(receiver, call)
        device = call.argument(0, "device") if call.name == "to" else None
        moves_to_gpu = device is not None and device.kind != "number" and is_gpu_device(device) is True
        if receiver or call.name in names.TORCH_ONLY_METHODS or moves_to_gpu:
            return _torch_method(receiver or Array("torch"), call)
    return _merged(list(map(_returned_by, call.function.file.own_callees(call))))


def _returned_by(function: Function) -> Array | None:
    """Return what one of the file's functions gives, by its annotation or else by what it returns."""
    if function.returns:
        return annotated(function.returns, function)
    if any(event.kind == "yield" for event in function.events) or function.traits & Trait.ASYNC:
        return None
    result = _merged([array_of(event.term) for event in function.events if event.kind == "return"])
    if not function.decorators:
        return result
    # A decorator may move the result to another device, which would change a CuPy array's library.
    return Array("torch") if result and result.library == "torch" else None


# NumPy and CuPy


def _numpy_function(library: str, name: str, call: Event) -> Array | None:
    first = call.argument(0)
    if library == "cupy" and name == "asnumpy":
        return _new("numpy", _dtype_of(first))
    if name not in names.ARRAY_FUNCTIONS and (name, len(call.arguments)) not in names.SINGLE_WITH_ARGUMENTS:
        return None
    if name == "linspace" and (call.argument(4, "retstep") or len(call.arguments) > 4):
        return None
    position, dtype = _default_dtype(name, call)
    if (given := call.argument(position, "dtype")) and given.kind != "none":
        dtype = dtype_named(given)
    elif call.has_splat or call.argument(None, "out"):
        dtype = None
    may_be_scalar = name in names.COMPUTERS or name in names.IN_SUBMODULES or name.startswith("take")
    result = _new(library, dtype, may_be_scalar=may_be_scalar)
    if library != "numpy" or name in names.NEVER_DISPATCHED or name.startswith("random."):
        return result
    # NumPy's other functions hand another library's arrays on to that library.
    if (handed := array_of(first)) is None:
        return result._replace(on_gpu=None)
    return None if handed.library == "torch" else _new(handed.library, dtype, may_be_scalar=may_be_scalar)


def _default_dtype(name: str, call: Event) -> tuple[int | None, str | None]:
    """Return the position of a function's `dtype`, and what it gives without one."""
    first = call.argument(0)
    if name in names.FLOAT64_BY_DEFAULT:
        return names.FLOAT64_BY_DEFAULT[name], "float64"
    if name in names.CONVERTERS:
        return 1, _dtype_of(first) or _dtype_of_numbers([first])
    if name in names.REARRANGERS:
        return None, _dtype_of(first)
    if name in ("full", "full_like"):
        return 2, _dtype_of_numbers([call.argument(1, "fill_value")]) if name == "full" else _dtype_of(first)
    if name == "arange":
        bounds = [call.argument(at, key) for at, key in enumerate(("start", "stop", "step"))]
        return 3, _dtype_of_numbers([bound for bound in bounds if bound])
    if name == "linspace":
        ends = _dtype_of_numbers([first, call.argument(1, "stop")])
        return None, "float64" if ends in ("int64", "float64") else None
    if name in ("random.rand", "random.randn"):
        return None, "float64"
    return (1, "float64") if name in ("random.random", "random.standard_normal") else (None, None)


def _numpy_method(array: Array, call: Event) -> Array | None:
    method = call.name
    if method == "get" and array.library == "cupy":
        return _new("numpy", array.dtype)
    if method == "astype" or (method == "view" and not call.is_empty):
        return array._replace(dtype=dtype_named(call.argument(0, "dtype")))
    if method == "view" or method in names.SAME_DTYPE_METHODS:
        return array
    return _new(array.library, may_be_scalar=True) if method in names.OTHER_METHODS else None


# PyTorch


def _torch_function(name: str, call: Event) -> Array | None:
    first = call.argument(0, "input", "data")
    if name == "from_numpy":
        return Array("torch", False, _dtype_of(first))
    if name in ("from_dlpack", "utils.dlpack.from_dlpack", "as_tensor", "asarray", "nn.Parameter"):
        return _placed(Array("torch", is_on_gpu(first) or None), call)
    if name in names.TORCH_FACTORIES:
        return _placed(Array("torch"), call)
    if spells(r"(cuda\.)?(Float|Double|Half|Long|Int|Byte|Bool|)Tensor", name):
        return Array("torch", name.startswith("cuda.") or None)
    if name in names.TORCH_LIKE_FACTORIES or name in names.TORCH_REARRANGERS:
        like = Array("torch", *(array_of(first) or Array("torch"))[1:3])
        return like if name in names.TORCH_REARRANGERS else _placed(like, call)
    is_layer = name.startswith("nn.functional.") and "pool" not in name and "attention_forward" not in name
    if name in names.TORCH_COMPUTERS or is_layer or (name == "where" and len(call.arguments) == 3):
        parts = first.parts if first and first.kind == "list" else call.arguments
        return Array("torch", any(map(is_on_gpu, parts)) or None)
    return None


def _torch_method(tensor: Array, call: Event) -> Array | None:
    method = call.name
    if method == "numpy":
        return _new("numpy", tensor.dtype)
    if method in ("cuda", "cpu", "pin_memory"):
        return tensor._replace(on_gpu=method == "cuda")
    if method in names.TORCH_CASTS:
        return tensor._replace(dtype=names.TORCH_CASTS[method])
    if method == "to":
        return _placed(_converted(tensor, call.arguments[:2]), call)
    if method in names.TORCH_NEW_METHODS:
        return _placed(tensor, call)
    if method == "view":
        first = call.argument(0, "dtype")
        keeps_dtype = len(call.arguments) > 1 or (first is not None and first.kind == "number")
        return tensor if keeps_dtype else tensor._replace(dtype=dtype_named(first))
    if method in names.TORCH_REARRANGERS or spells(r"[a-z]\w*[a-z\d]_|t_", method):
        return tensor
    if method in names.TORCH_COMPUTERS:
        return tensor._replace(dtype=None)
    is_tensor = method in names.TORCH_ONLY_METHODS and method not in names.TORCH_NON_TENSOR_METHODS
    return Array("torch") if is_tensor else None


def _converted(tensor: Array, arguments: Sequence[Term]) -> Array:
    """Return what `to` makes of a tensor, given a dtype, or a device and then perhaps a dtype."""
    for position, argument in enumerate(arguments):
        if (dtype := dtype_named(argument)) or position:
            tensor = tensor._replace(dtype=dtype)
        else:
            on_gpu = is_gpu_device(argument)
            tensor = Array("torch", on_gpu, None if on_gpu is None else tensor.dtype)
    return tensor


def _placed(tensor: Array, call: Event) -> Array:
    if call.has_splat:
        tensor = Array("torch")
    if device := call.argument(None, "device"):
        tensor = tensor._replace(on_gpu=is_gpu_device(device))
    if dtype := call.argument(None, "dtype"):
        tensor = tensor._replace(dtype=dtype_named(dtype))
    return tensor
