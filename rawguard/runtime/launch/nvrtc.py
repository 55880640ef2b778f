"""Compiles CUDA source to PTX as CuPy would compile it, with no GPU and without starting CUDA."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from rawguard.runtime.errors import CudaCallError, CudaUnavailableError

# These change what is emitted but never what a kernel means, and some would drop the debug information.
_OUTPUT_OPTION = re.compile(
    r"--?(arch|gpu-architecture|G|device-debug|lineinfo|generate-line-info|dopt|dlto|dlink-time-opt"
    r"|Ofc|Ofast-compile)(\b.*)?"
)
_CUCOMPLEX_INCLUDE = re.compile(r"^[ \t]*#\s*include\s*<\s*cuComplex\.h\s*>", re.MULTILINE)
_CUPY_HEADERS = ("cupy/complex.cuh", "cupy/carray.cuh", "cupy/atomics.cuh", "cupy/math_constants.h")


@dataclass(frozen=True)
class Program:
    """One translation unit. `expressions` name the C++ kernels and template instances wanted from it."""

    source: str
    options: tuple[str, ...] = ()
    expressions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Compiled:
    ptx: str
    symbols: dict[str, str]  # for each name expression


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(
            f"checked kernels need CuPy, which did not import ({error}). "
            "Install rawguard[cuda12] or rawguard[cuda13], whichever suits your driver."
        ) from error
    return cupy


def program_of(raw_kernel: Any) -> Program | None:
    """What a `cupy.RawKernel` compiles, or None if it was loaded from a cubin or from PTX."""
    state = raw_kernel.__getstate__()  # the only place that shows every setting
    source = state["code"]
    if source is None:
        return None
    if state["translate_cucomplex"]:
        headers = "".join(f"#include <{header}>\n" for header in _CUPY_HEADERS)
        source = headers + "#line 1\n" + _CUCOMPLEX_INCLUDE.sub("#include <cupy/cuComplex_bridge.h>", source)
    if state["jitify"]:
        source = "#include <cupy/cuda_workaround.h>\n#line 1\n" + source
    return Program(source, tuple(state["options"]), tuple(state["name_expressions"] or ()))


def newest_architecture() -> int:
    nvrtc, _ = _load()
    return int(max(nvrtc.getSupportedArchs()))


def compile_to_ptx(program: Program, architecture: int, *, debug: bool = False) -> Compiled:
    nvrtc, version = _load()
    options = [
        *_with_cupy_defaults(tuple(each for each in program.options if not _OUTPUT_OPTION.fullmatch(each))),
        f"-arch=compute_{architecture}",
        "--device-as-default-execution-space",
        "--disable-warnings",
    ]
    if debug:
        options.append("-G")
    if version >= (12, 9):
        options.append("--no-cache")  # the cache calls cuInit, after which a process cannot fork
    handle = nvrtc.createProgram(program.source, "kernel.cu", (), ())
    try:
        for expression in program.expressions:
            nvrtc.addNameExpression(handle, expression)
        nvrtc.compileProgram(handle, options)
        symbols = {expression: nvrtc.getLoweredName(handle, expression) for expression in program.expressions}
        return Compiled(nvrtc.getPTX(handle).decode(errors="replace"), symbols)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(handle).strip() or error
        raise CudaCallError(f"NVRTC could not compile the kernel:\n{log}") from None
    finally:
        nvrtc.destroyProgram(handle)


def _load() -> tuple[Any, tuple[int, int]]:
    import_cupy()
    from cupy_backends.cuda.libs import nvrtc

    try:
        return nvrtc, tuple(nvrtc.getVersion())
    except (RuntimeError, OSError) as error:
        raise CudaUnavailableError(
            f"CuPy could not load NVRTC ({error}). Install rawguard[cuda12] or rawguard[cuda13]."
        ) from error


def _with_cupy_defaults(options: tuple[str, ...]) -> tuple[str, ...]:
    """Adds CuPy's language standard, its own headers and CUDA's."""
    core = import_cupy()._core.core
    try:
        options = core.assemble_cupy_compiler_options(options)
        # From CuPy 14.3 the include folders are separate steps.
        if hasattr(core, "add_cupy_include_dirs"):
            options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(options))
    except RuntimeError as error:
        raise CudaUnavailableError(
            f"{error} Installing rawguard[cuda12] or rawguard[cuda13] brings them."
        ) from error
    return tuple(options)
