"""The functions that compile C++ which Python gives them as a string."""

from rawguard.lint.syntax.text import Text, last_words

# By a compiling function's last name: the positions and the keywords of its source arguments.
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
_WORDS = last_words(COMPILERS)


def names_a_compiler(text: Text) -> bool:
    return not text.vocabulary.isdisjoint(_WORDS)
