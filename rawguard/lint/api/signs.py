"""For each role, what a function's text must hold if the function is to have it.

Nearly all of this follows from the tables. The rest is for what has no name, such as `<<<`. A sign only
spares the reading of functions, so whatever is in doubt has one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rawguard.lint.api import arrays, cpp, habits, python, views, writes
from rawguard.lint.roles import Role

# It is enough that these stand anywhere in the file.
OF_THE_FILE = (
    Role.ARRAYS
    | Role.GPUS
    | Role.KERNELS
    | Role.MACRO_LAUNCHES
    | Role.ON_GPU
    | Role.STREAMS
    | Role.IN_CPP
    | Role.IN_PYTHON
)


class Sign(NamedTuple):
    roles: int
    text: str  # a whole word, or with `is_part` any text
    is_part: bool = False
    pattern: str = ""  # finds it in code, if not every occurrence counts
    unless: str = ""  # It does not count if this matches its line, up to it.
    beside: tuple[str, ...] = ()  # parts of words that the file must hold as well
    in_file: str = ""  # a pattern that the file must match, comments and all, which spares lexing it
    in_strings: bool = False
    is_inherited: bool = False  # The callers of a function that holds it have it too.


def _words(roles: int, words: Iterable[str]) -> Iterator[Sign]:
    return (Sign(roles, word) for word in words)


def _called(roles: int, words: Iterable[str]) -> Iterator[Sign]:
    return (Sign(roles, word, pattern=rf"{word}(?<!\w{word})[\s)]*+\(") for word in words)


def _parts(roles: int, parts: Iterable[str], pattern: str = "") -> Iterator[Sign]:
    return (Sign(roles, part, True, pattern) for part in parts)


def of_cpp(own_guards: Iterable[str]) -> Iterator[Sign]:
    for name, row in cpp.CALLS.items():
        roles = row.roles | (Role.DEFAULT_STREAM if row.stream is not None else 0)
        *namespace, word = name.split("::")
        yield Sign(roles, word, pattern=rf"{namespace[0]}\s*::\s*{word}\b" if namespace else "")
    yield from _parts(Role.LAUNCH | Role.DEFAULT_STREAM, ["<<<", "<< <"])
    yield from _words(Role.DEFAULT_STREAM, ["thrust", *cpp.CUTLASS_PREPARES])
    yield Sign(Role.DEFAULT_STREAM, "cub", True, r"cub\s*::\s*Device")
    yield Sign(Role.DEFAULT_STREAM, "cutlass", pattern=r"::\s*device\s*::")
    yield from (
        Sign(Role.GUARD, part, True, pattern, in_file=pattern, is_inherited=True)
        for part, pattern in cpp.GUARD_PARTS.items()
    )
    yield from (Sign(Role.GUARD, name, is_inherited=True) for name in own_guards)
    yield from _words(Role.BINDS, cpp.BINDING_CALLS | cpp.MODULE_WORDS)
    yield from (
        Sign(Role.BINDS, word, pattern=rf"[.>]\s*+{word}\s*+\(", in_file=rf"{word}(?<![\w:]{word})\s*+[(/]")
        for word in cpp.BINDING_METHODS
    )
    # Outside functions, a macro from another file may bind a function, or file it under a key.
    macro = r"\n[A-Z][A-Z_\d]++\s*+\([\w\s:&\"(]++,"
    yield from (
        Sign(Role.BINDS, "(", True, macro, beside=(part,), in_file=r"\n[A-Z][A-Z_\d]++\s*+[(/]")
        for part in ("Tensor", *cpp.GPU_BACKENDS)
    )
    yield from (
        Sign(Role.SPAWNS, name.rpartition(":")[2], pattern=name.replace("::", r"\s*::\s*"))
        for name in cpp.THREAD_STARTERS
    )
    yield from (
        Sign(Role.SPAWNS, word, pattern=rf"(?:hread|orker|HREAD|ORKER)\w*+[\s)]*+(?:\.|->)\s*+{word}\b")
        for word in cpp.POOL_METHODS
    )
    yield from (
        Sign(Role.DEVICE_ZERO, field.partition(".")[0], pattern=r"id\s*+=[\s(]*+0\b")
        for field in cpp.DEVICE_FIELDS
    )
    yield from _words(Role.KEEPS, ["call_once", "thread_local"])
    yield Sign(
        Role.KEEPS,
        "static",
        pattern=r"static\s(?!\s*+(?:constexpr|inline)\b)[^;(){}=]*+(?:[;{=]|\([^;{}]*+;)",
    )
    yield from _parts(Role.ABOUT_DEVICES, [""], habits.ABOUT_DEVICES)
    yield from _parts(
        Role.GPUS, ["cuda", "CUDA", "Cuda", "hip_runtime", "<<<", "__global__", "Stream_t", "CUstream", "HIP"]
    )
    yield from _parts(Role.STREAMS, ["tream"])
    yield from _parts(Role.IN_CPP, [""])
    yield from _parts(Role.ZERO, ["0"], r"\b0\b")
    yield from _parts(Role.ARRAYS, cpp.TENSOR_PARTS)
    yield from (Sign(Role.MACRO_LAUNCHES, part, True, beside=("define",)) for part in ("<<<", "Launch"))
    yield from _words(Role.KERNELS, ["__global__"])
    yield Sign(Role.OUTPUT, "Tensor", True, rf"Tensor\w*+(?:[\s>&*]|const\b)+(?:{habits.OUTPUT})\s*+[,)=]")
    yield from (
        Sign(Role.COPIES, part, True, rf"{part}\w*+\s*+[(<]", beside=() if part == "emcpy" else ("blas",))
        for part in writes.RAW_PARTS
    )
    # A function that is not a kernel, and has two such parameters, is called like a copy.
    yield from (
        Sign(Role.COPIES, part, True, rf"{part}[^;(){{}}]*?,[^;(){{}}]*?{part}", is_inherited=True)
        for part in ("restrict", "RESTRICT")
    )
    yield from _called(Role.WRITES, writes.TORCH_IN_PLACE)
    yield from _parts(Role.TENSORS, ["Tensor", "at::", "torch::"])
    yield from _called(Role.TENSORS, views.TORCH_VIEWS - {"t"})
    yield from _parts(Role.WRITES, ["_out"], r"::\s*+\w+_outf?\s*+\(")
    yield from _parts(Role.STORES, ["="], r"=(?:(?<=[-+*/%&|^)]=)|(?<=[<>]{2}=)|(?<=[)\s]\s=))(?!=)")
    yield from _words(Role.SPREADS, views.SPREADERS)


def of_python(own_guards: Iterable[str]) -> Iterator[Sign]:
    for name, roles in python.CALLS.items():
        # What a call gives is found through the call, and the variables that it is assigned to.
        yield _of_dotted_name(
            name.partition("(")[0] if name.endswith(")") or roles & Role.LAUNCH else name, roles
        )
    yield from (_of_dotted_name(name.partition("(")[0], Role.SPAWNS) for name in python.THREAD_STARTERS)
    yield Sign(Role.SPAWNS, "run", pattern=r"def\s+run\b", beside=("Thread",))
    yield from _words(Role.GUARD, own_guards)
    for name, roles in (cpp.RAW_CALLS | python.CUPY_RAW_CALLS).items():
        yield Sign(roles, name)
    yield Sign(
        Role.RAW_SET, python.CUPY_SELECT, pattern=rf"\.\s*+{python.CUPY_SELECT}\b", beside=("cupy", "Device")
    )
    yield Sign(
        Role.RAW_DEVICE,
        "device",
        pattern=r"device(?<=[.\s]device)[\s)]*+(?::|,[^\n]*:|as\b)",
        beside=("cupy",),
    )
    yield from _words(Role.SELECTS, python.SELECTING_METHODS)
    yield Sign(
        Role.DEVICE_ZERO,
        "evice",
        True,
        r"evice\w*+[\s)]*+\([\s(]*+(?:\w++\s*+=[\s(]*+|\"\s*+\"\s*+,[\s(]*+)?0",
    )
    yield Sign(Role.RANK, "get_rank", beside=("distributed", "cuda"), in_strings=True)
    yield Sign(Role.RANK, python.LOCAL_RANK, in_strings=True)
    yield Sign(Role.BACKWARD, "backward", pattern=r"def\s++backward\b")
    yield Sign(Role.DEVICE_ZERO, "cuda", pattern="cuda:0", in_strings=True)
    yield Sign(Role.BARE_CUDA, "cuda", pattern=r"cuda(?<=['\"]cuda)(?<![=!]= .cuda)['\"]", in_strings=True)
    yield Sign(Role.BARE_CUDA, "cuda", pattern=r"cuda[\s)]*+\(\s*+\)")
    yield from (Sign(Role.LAUNCH, part, True, r"\][\s)]*+\(") for part in python.KERNEL_PARTS)
    yield from (
        Sign(Role.LAUNCH, "grid", pattern=r"grid\s*+=(?!=)", beside=(word,))
        for word in python.LAUNCH_KEYWORDS
    )
    yield from _parts(Role.LAUNCH, [python.RAW_STREAM])
    yield from (Sign(Role.DEFAULT_STREAM, name, pattern=rf"{name}[\s)]*+\(") for name in cpp.STREAM_HANDLES)
    yield from _words(Role.TAKES_POINTERS, python.POINTERS)
    yield from _parts(Role.TAKES_POINTERS, ["_ptr", "_pointer"], r"_p(?:tr|ointer)[\s)]*+\(")
    yield from _words(Role.KEEPS, ["global"])
    yield from (
        Sign(Role.KEEPS, word, pattern=rf"@[\w.\s()]*?\b{word}\b") for word in python.CACHE_DECORATORS
    )
    yield Sign(Role.ABOUT_DEVICES, "", True, habits.ABOUT_DEVICES, in_strings=True)
    yield from _parts(Role.IN_PYTHON, [""])
    yield from _parts(Role.ZERO, ["0"], r"\b0\b")
    yield Sign(Role.ON_IMPORT, "", True)
    yield from _parts(
        Role.GPUS,
        [
            "cuda",
            "cupy",
            "triton",
            "accelerator",
            "autocast",
            "GradScaler",
            "pin_memory",
            "cudnn",
            "rawguard",
            "get_device_module",
            "cutlass",
        ],
    )
    yield from _words(
        Role.ARRAYS,
        {
            "torch",
            "numpy",
            "cupy",
            "cupyx",
            *arrays.TORCH_ONLY_METHODS,
            *views.TORCH_VIEWS,
            *writes.TORCH_IN_PLACE,
            "clone",
            "dim",
            "is_cuda",
            "to",
        },
    )
    yield from _words(Role.KERNELS, ["jit", "__global__", "rawkernel"])
    yield Sign(
        Role.OUTPUT,
        "def",
        pattern=rf"def\s++[^\W_]\w*+\s*+\((?s:(?:(?!\bdef\b).)*?)(?<![\w.])(?:{habits.OUTPUT})\s*+[,:=)]",
    )
    yield from (
        Sign(Role.LAUNCHES_ARRAY | Role.LAUNCH, name, is_inherited=True)
        for name in (*writes.RAW_KERNELS, "get_function")
    )
    yield from (Sign(Role.COPIES, name, is_inherited=True) for name in writes.GENERATED_KERNELS)
    yield Sign(Role.CUPY_LAUNCH, "cupy", pattern="[kK]ern|KERN")
    yield from (
        Sign(Role.COPIES, part, True, beside=("cu" if part == "emcpy" else "blas",))
        for part in writes.RAW_PARTS
    )
    yield from _called(Role.WRITES, writes.TORCH_IN_PLACE - {"fill_", "zero_"})
    yield Sign(
        Role.WRITES,
        "out",
        pattern=r"out(?<!\wout)\s*+=(?!=|\s*+None\b)",
        unless=r"[^,(\s]\s*\n[ \t]*(?:self\.)?out\s*=$",
    )
    yield Sign(Role.WRITES, "inplace", pattern=r"inplace\s*+=")
    yield from (
        Sign(Role.WRITES, name, pattern=rf"{name}(?<!\w{name})(?<!torch\.{name})\b", beside=(library,))
        for library, name in writes.taking_an_output()
    )
    yield from _words(Role.STORES, ["fill_", "zero_", "fill", "inplace", *writes.INPUT_COUNTS])
    store = r"=(?:(?<=[-+*/%&|^@]=)|(?<=[<>]{2}=)|(?<=[\])]=)|(?<=[\])\s]\s=))(?<!\"\] =)(?<!\w\) =)(?!=)"
    annotates = r"\n[ \t]*[\w.]+: [A-Za-z][\w.]*\[[^\n]*$"
    yield Sign(Role.STORES, "=", True, store, annotates)
    # A view is a chain of names, subscripts and calls of the table's functions, and nothing else.
    view_call = (
        rf"(?:{'|'.join(sorted(views.CALLS))})[\s)]*+\((?>(?:[^()]++|\((?>(?:[^()]++|\([^()]*+\))*)\))*)\)"
    )
    step = rf"[ \t.()]|{view_call}|[^\W\d]\w*+(?!\()|\[(?>(?:[^\[\]]++|\[[^\]]*+\])*)\]"
    yield Sign(
        Role.STORES_VIEW,
        "=",
        True,
        rf"{store}[\s(]*+(?!None|True|False|\[)(?>(?:{step})+)(?=[,;\r\n]|\Z)",
        annotates,
    )
    yield from _words(Role.SPREADS, views.SPREADERS)
    yield from _words(Role.REDUCES, ["argmin", "argmax", "aminmax", "amin"])
    yield from (Sign(Role.REDUCES, word, pattern=rf"\.\s*+{word}\b") for word in ("min", "max", "var", "std"))
    yield Sign(Role.ON_GPU, "cupy")
    yield Sign(
        Role.ON_GPU, "cuda", pattern=r"cuda(?:['\":]|[\s)]*+\(|\.current_device|\.\w+Tensor)", in_strings=True
    )
    yield Sign(Role.ON_GPU, "device", pattern=r"device\W++\d")


def _of_dotted_name(name: str, roles: int) -> Sign:
    *owners, word = name.replace("()", "").split(".")
    beside = tuple(owner for owner in owners if owner not in ("bindings", "runtime"))
    pattern = ""
    if word.isalpha() and word.islower():  # A plain word counts where it is called, or follows its owner.
        not_of_library = "" if len(owners) == 1 else rf"(?<!{owners[0]}\.{word})"
        pattern = rf"{word}(?<!\w{word})(?:(?<={owners[-1]}\.{word})\b|{not_of_library}[\s)]*+\()"
    return Sign(
        roles | (Role.LAUNCH if roles & Role.COMPILES else 0),
        word,
        False,
        pattern,
        beside=beside,
        is_inherited=bool(roles & Role.COMPILES),
    )
