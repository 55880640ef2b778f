"""What the source proves about an array: its library, whether it is on a GPU, and its dtype."""

from __future__ import annotations

import re
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from tree_sitter import Node

from rawguard.lint.api import array_names as names
from rawguard.lint.facts.python.array_options import Array, Options, agreed
from rawguard.lint.syntax.python.file import PythonFile
from rawguard.lint.syntax.python.scopes import Binding
from rawguard.lint.syntax.python.syntax import (
    Arguments,
    arguments_of,
    call_of,
    decorators_of,
    field,
    last_name,
    literal,
    text,
    unwrapped,
)
from rawguard.lint.syntax.text import find_words
from rawguard.lint.syntax.trees import ancestors, descendants, operands, span_of

_MAX_DEPTH = 60
_MAX_BINDINGS = 64
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ANNOTATIONS = {
    **dict.fromkeys(("torch.Tensor", "torch.nn.Parameter", "torch.FloatTensor", "torch.LongTensor"), "torch"),
    **dict.fromkeys(("cupy.ndarray", "cupy.typing.NDArray", "cupy._core.ndarray"), "cupy"),
    **dict.fromkeys(("numpy.ndarray", "numpy.typing.NDArray"), "numpy"),
}
# The array's type, inside `Optional[...]`, `Annotated[...]` or one of jaxtyping's forms.
_ANNOTATED = re.compile(
    r"(?:(?:\w+\.)?(?:Optional|Annotated|Final|Union|Shaped|Float\d*|U?Int\d*|Bool)\[)*([\w.]+)(?:\[.*\])?(.*)"
)


# By node. No value refers to its file, so an entry goes when the file does.
_known: WeakKeyDictionary[PythonFile, dict[int, Array | None]] = WeakKeyDictionary()
_registered: WeakKeyDictionary[PythonFile, dict[int, set[object]]] = WeakKeyDictionary()


def array_of(file: PythonFile, node: Node | None) -> Array | None:
    """None unless the expression is sure to be an array of one library."""
    return _Inference(file).of(node)


def library_of(file: PythonFile, node: Node | None) -> str | None:
    array = array_of(file, node)
    return array.library if array else None


def is_on_gpu(file: PythonFile, node: Node | None) -> bool:
    array = array_of(file, node)
    return array is not None and array.on_gpu is True


def dtype_named(file: PythonFile, node: Node | None) -> str | None:
    """For the value of a `dtype=` argument of NumPy or CuPy, or one of PyTorch's dtypes."""
    return _Inference(file).options.dtype(node)


def is_gpu_device(file: PythonFile, node: Node | None) -> bool | None:
    """For the value of a `device=` argument of PyTorch. None if it may be either."""
    return _Inference(file).options.device(node)


def origins(file: PythonFile, name: Node) -> list[Binding]:
    """The bindings that may have made a name's value, looking through `+=` and leaving out `= None`."""
    found, pending = [], file.bindings(name)
    seen = {binding.target.id for binding in pending}
    for binding in (pending := list(pending)):
        if binding.kind == "augmented":
            earlier = file.bindings(binding.target)
            if not earlier or len(pending) > _MAX_BINDINGS:
                return []
            pending += [each for each in earlier if each.target.id not in seen]
            seen.update(each.target.id for each in earlier)
        elif not (binding.kind == "assignment" and binding.value and binding.value.type == "none"):
            found.append(binding)
    return found


def functions_called(file: PythonFile, callee: Node) -> list[Node | None]:
    """Return the definitions that `f` or `self.f` may mean, with None for anything else that it may."""
    bindings = file.bindings(callee)
    if not bindings and text(field(callee, "object")) == "self" and (owner := _class_around(callee)):
        bindings = file.scopes.of(owner).bindings.get(text(last_name(callee)), [])
    return [binding.statement if binding.kind == "function" else None for binding in bindings]


def _is_layer(name: str) -> bool:
    """Whether a function of PyTorch's is one of those in `nn.functional` that give one tensor."""
    return name.startswith("nn.functional.") and not re.search("pool|attention_forward", name)


def _class_around(node: Node) -> Node | None:
    return next((up for up in ancestors(node) if up.type == "class_definition"), None)


def _merged(choices: list[Array | None]) -> Array | None:
    arrays = [array for array in choices if array]
    library = agreed(array.library for array in arrays)
    if library is None or len(arrays) < len(choices):
        return None
    return Array(
        library,
        agreed(array.on_gpu for array in arrays),
        agreed(array.dtype for array in arrays),
        any(array.may_be_scalar for array in arrays),
    )


def _new(library: str, dtype: str | None = None, *, may_be_scalar: bool = False) -> Array:
    on_gpu = {"cupy": True, "numpy": False}.get(library)
    return Array(library, on_gpu, dtype, may_be_scalar and library == "numpy")


def _computed_from(arrays: Iterable[Array | None]) -> Array | None:
    known = [array for array in arrays if array]
    # A NumPy scalar may be combined with any library's array.
    known = [array for array in known if array.library != "numpy"] or known
    library = agreed(array.library for array in known)
    if library == "torch":
        return Array(library, any(array.on_gpu for array in known) or None)
    return _new(library, may_be_scalar=True) if library else None


class _Inference:
    def __init__(self, file: PythonFile) -> None:
        self._file = file
        self._known = _known.setdefault(file, {})
        self._depth = 0
        self.options = Options(file, self.of)

    def of(self, node: Node | None) -> Array | None:
        if node is None or self._depth > _MAX_DEPTH:
            return None
        node = unwrapped(node)
        if node.id not in self._known:
            self._known[node.id] = None  # in case it depends on itself
            self._depth += 1
            self._known[node.id] = self._infer(node)
            self._depth -= 1
        return self._known[node.id]

    def _infer(self, node: Node) -> Array | None:
        if node.type in ("identifier", "attribute") and (bindings := origins(self._file, node)):
            return _merged([self._bound(binding) for binding in bindings])
        if node.type == "attribute" and text(field(node, "object")) == "self":
            return Array("torch") if text(last_name(node)) in self._registered(node) else None
        if node.type == "attribute":
            return self._attribute(self.of(field(node, "object")), text(field(node, "attribute")))
        if node.type == "subscript":
            return self._subscript(node)
        if node.type == "call":
            return self._call(node)
        if node.type == "conditional_expression":
            return _merged([self.of(choice) for choice in operands(node)[::2]])
        if node.type == "named_expression":
            return self.of(field(node, "value"))
        if node.type in ("binary_operator", "unary_operator"):
            return self._arithmetic(operands(node))
        if (
            node.type == "comparison_operator"
            and node.child_count == 3
            and node.children[1].type in _COMPARISONS
        ):
            return self._arithmetic(operands(node))
        return None

    def _bound(self, binding: Binding) -> Array | None:
        array = self.of(binding.value) if binding.kind == "assignment" else None
        if binding.kind == "assignment" and binding.value is None and not binding.annotation:
            return self._unpacked(binding)
        return array or self._annotated(binding.annotation)

    def _registered(self, node: Node) -> set[object]:
        """Return the names that the class around the node gives to `register_buffer` and its like."""
        owner = _class_around(node)
        if owner is None or not self._file.text.mentions(b"register_"):
            return set()
        registered = _registered.setdefault(self._file, {})
        if owner.id not in registered:
            words = find_words(self._file.text.code, *names.TORCH_REGISTRARS, within=span_of(owner))
            callees = (self._file.root.descendant_for_byte_range(*word) for word in words)
            calls = (call_of(word.parent) for word in callees if word and word.parent)
            registered[owner.id] = {literal(arguments_of(call).get(0, "name")) for call in calls if call}
        return registered[owner.id]

    def _unpacked(self, binding: Binding) -> Array | None:
        """One of the names in `a, b = cupy.meshgrid(...)`."""
        whole = field(binding.statement, "right")
        library, _, name = (self._file.callee_of(whole) if whole else "").partition(".")
        is_item = binding.target.parent == field(binding.statement, "left")
        several = {"cupy": names.SEVERAL, "torch": names.TORCH_SEVERAL}.get(library, ())
        return _new(library) if is_item and name in several else None

    def _annotated(self, annotation: Node | None) -> Array | None:
        if annotation is None:
            return None
        written = re.sub(r"""[\s"']|\|\s*None\b|\bNone\s*\|""", "", re.sub("#.*", "", text(annotation)))
        match = _ANNOTATED.fullmatch(written)
        if not match or "|" in written or ("Union[" in written and match[2] != ",None]"):
            return None
        # The text is resolved, not the node, since an annotation may be quoted.
        head, dot, rest = match[1].partition(".")
        scopes = self._file.scopes.around(annotation)
        bindings = next((scope.bindings[head] for scope in scopes if head in scope.bindings), [])
        modules = {binding.imported for binding in bindings if binding.kind == "import"} or {head}
        library = agreed(
            _ANNOTATIONS.get(re.sub(r".*\.cupy$", "cupy", module) + dot + rest) for module in modules
        )
        return _new(library) if library else None

    def _attribute(self, array: Array | None, name: str) -> Array | None:
        if array is None:
            return None
        if name in ("T", "mT") or (array.library == "torch" and name in ("H", "mH", "data")):
            return array
        return array._replace(dtype=None) if name in ("real", "imag") else None

    def _subscript(self, node: Node) -> Array | None:
        indices = node.children_by_field_name("subscript")
        array = self.of(field(node, "value"))
        if array is None:
            library, _, name = self._file.name_of(field(node, "value")).partition(".")
            return _new(library) if library in ("numpy", "cupy") and name in names.INDEXED_BUILDERS else None
        if any(index.type == "string" for index in indices):  # a field of a record
            return array._replace(dtype=None, may_be_scalar=array.library == "numpy")
        keeps_an_axis = any(index.type in ("slice", "none") for index in indices)
        return array._replace(may_be_scalar=array.library == "numpy" and not keeps_an_axis)

    def _arithmetic(self, parts: list[Node]) -> Array | None:
        arrays = [self.of(part) for part in parts]
        result = _computed_from(arrays)
        others = [part for part, array in zip(parts, arrays, strict=True) if array is None]
        is_plain = all(part.type in ("integer", "float") for part in others)
        # With an unknown operand, NumPy may yield to another library.
        return result if result and (is_plain or result.library != "numpy") else None

    def _call(self, call: Node) -> Array | None:
        callee, arguments = field(call, "function"), arguments_of(call)
        if callee is None:
            return None
        library, _, name = self._file.name_of(callee).partition(".")
        if library in ("numpy", "cupy", "torch") and "(" not in name:
            infer = self._torch_function if library == "torch" else self._numpy_function
            if array := infer(library, name, arguments):
                return array
        if callee.type == "attribute":
            receiver, method = self.of(field(callee, "object")), text(field(callee, "attribute"))
            if receiver and receiver.library != "torch":
                return self._numpy_method(receiver, method, arguments)
            if receiver or method in names.TORCH_ONLY_METHODS or self._moves_to_gpu(method, arguments):
                return self._torch_method(receiver or Array("torch"), method, arguments)
        return _merged([self._result(function) for function in functions_called(self._file, callee)])

    def _result(self, function: Node | None) -> Array | None:
        """Return what one of the file's functions gives, by its annotation or else by what it returns."""
        if function is None or (annotation := field(function, "return_type")):
            return function and self._annotated(annotation)
        statements = list(
            descendants(function, "return_statement", "yield", skip=("function_definition", "lambda"))
        )
        is_plain = function.children[0].type == "def" and all(each.type != "yield" for each in statements)
        results = _merged([self.of(next(iter(operands(each)), None)) for each in statements if is_plain])
        if not decorators_of(function):
            return results
        # A decorator may move the result to another device, which would change a CuPy array's library.
        return Array("torch") if results and results.library == "torch" else None

    # NumPy and CuPy

    def _numpy_function(self, library: str, name: str, arguments: Arguments) -> Array | None:
        first = arguments.get(0)
        if library == "cupy" and name == "asnumpy":
            return _new("numpy", self.options.dtype_of(first))
        is_single = (name, len(arguments.positional)) in names.SINGLE_WITH_ARGUMENTS
        if name not in names.ARRAY_FUNCTIONS and not is_single:
            return None
        position, default = None, None
        if name in names.FLOAT64_BY_DEFAULT:
            position, default = names.FLOAT64_BY_DEFAULT[name], "float64"
        elif name in names.CONVERTERS:
            position, default = 1, self.options.dtype_of(first) or self.options.dtype_of_numbers([first])
        elif name in names.REARRANGERS:
            default = self.options.dtype_of(first)
        elif name in ("full", "full_like"):
            fill = self.options.dtype_of_numbers([arguments.get(1, "fill_value")])
            position, default = 2, fill if name == "full" else self.options.dtype_of(first)
        elif name == "arange":
            bounds = [arguments.get(at, key) for at, key in enumerate(("start", "stop", "step"))]
            position, default = 3, self.options.dtype_of_numbers([bound for bound in bounds if bound])
        elif name == "linspace":
            if "retstep" in arguments.keywords or len(arguments.positional) > 4:
                return None
            ends = self.options.dtype_of_numbers([first, arguments.get(1, "stop")])
            default = "float64" if ends in ("int64", "float64") else None
        elif name in ("random.rand", "random.randn", "random.random", "random.standard_normal"):
            position, default = (None if "rand" in name[-5:] else 1), "float64"
        given = arguments.get(position, "dtype")
        if given is not None and given.type != "none":
            dtype = self.options.dtype(given)
        else:
            dtype = None if arguments.has_splat or "out" in arguments.keywords else default
        may_be_scalar = name in names.COMPUTERS or name in names.IN_SUBMODULES or name.startswith("take")
        result = _new(library, dtype, may_be_scalar=may_be_scalar)
        if library != "numpy" or name in names.NEVER_DISPATCHED or name.startswith("random."):
            return result
        # NumPy's other functions hand another library's arrays on to that library.
        handed = self.of(first)
        if handed is None:
            return result._replace(on_gpu=None)
        return None if handed.library == "torch" else _new(handed.library, dtype, may_be_scalar=may_be_scalar)

    def _numpy_method(self, array: Array, method: str, arguments: Arguments) -> Array | None:
        if method == "get" and array.library == "cupy":
            return _new("numpy", array.dtype)
        if method == "astype" or (method == "view" and not arguments.is_empty):
            return array._replace(dtype=self.options.dtype(arguments.get(0, "dtype")))
        if method == "view" or method in names.SAME_DTYPE_METHODS:
            return array
        return _new(array.library, may_be_scalar=True) if method in names.OTHER_METHODS else None

    # PyTorch

    def _torch_function(self, library: str, name: str, arguments: Arguments) -> Array | None:
        first = arguments.get(0, "input", "data")
        if name == "from_numpy":
            return Array(library, False, self.options.dtype_of(first))
        if name in ("from_dlpack", "utils.dlpack.from_dlpack", "as_tensor", "asarray", "nn.Parameter"):
            source = self.of(first)
            return self._placed(Array(library, (source and source.on_gpu) or None), arguments)
        if name in names.TORCH_FACTORIES:
            return self._placed(Array(library), arguments)
        if re.fullmatch(r"(cuda\.)?(Float|Double|Half|Long|Int|Byte|Bool|)Tensor", name):
            return Array(library, name.startswith("cuda.") or None)
        like = Array(library, *(self.of(first) or Array(library))[1:3])
        if name in names.TORCH_LIKE_FACTORIES:
            return self._placed(like, arguments)
        if name in names.TORCH_REARRANGERS:
            return like
        if (
            name in names.TORCH_COMPUTERS
            or _is_layer(name)
            or (name == "where" and len(arguments.positional) == 3)
        ):
            parts = operands(first) if first and first.type in ("list", "tuple") else arguments.positional
            return Array(library, any(array and array.on_gpu for array in map(self.of, parts)) or None)
        return None

    def _torch_method(self, tensor: Array, method: str, arguments: Arguments) -> Array | None:
        if method == "numpy":
            return _new("numpy", tensor.dtype)
        if method in ("cuda", "cpu", "pin_memory"):
            return tensor._replace(on_gpu=method == "cuda")
        if method in names.TORCH_CASTS:
            return tensor._replace(dtype=names.TORCH_CASTS[method])
        if method == "to":
            for argument in arguments.positional[:2]:
                if dtype := self.options.dtype(argument):
                    tensor = tensor._replace(dtype=dtype)
                elif argument == arguments.positional[0]:
                    on_gpu = self.options.device(argument)
                    tensor = Array("torch", on_gpu, None if on_gpu is None else tensor.dtype)
                else:
                    tensor = tensor._replace(dtype=None)
            return self._placed(tensor, arguments)
        if method in names.TORCH_NEW_METHODS:
            return self._placed(tensor, arguments)
        if method == "view":
            keeps_dtype = len(arguments.positional) > 1 or isinstance(literal(arguments.get(0)), int)
            return (
                tensor
                if keeps_dtype
                else tensor._replace(dtype=self.options.dtype(arguments.get(0, "dtype")))
            )
        if method in names.TORCH_REARRANGERS or re.fullmatch(r"[a-z]\w*[a-z\d]_|t_", method):
            return tensor
        if method in names.TORCH_COMPUTERS:
            return tensor._replace(dtype=None)
        is_tensor = method in names.TORCH_ONLY_METHODS and method not in names.TORCH_NON_TENSOR_METHODS
        return Array("torch") if is_tensor else None

    def _moves_to_gpu(self, method: str, arguments: Arguments) -> bool:
        device = arguments.get(0, "device") if method == "to" else None
        return (
            device is not None
            and not isinstance(literal(device), int)
            and self.options.device(device) is True
        )

    def _placed(self, tensor: Array, arguments: Arguments) -> Array:
        if arguments.has_splat:
            tensor = Array("torch")
        if device := arguments.get(None, "device"):
            tensor = tensor._replace(on_gpu=self.options.device(device))
        if dtype := arguments.get(None, "dtype"):
            tensor = tensor._replace(dtype=self.options.dtype(dtype))
        return tensor
