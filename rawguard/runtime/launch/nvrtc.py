"""Compiles CUDA source with the NVRTC that CuPy finds, with no GPU and without starting CUDA."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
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


def import_cupy(users: str = "checked kernels") -> Any:
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(
            f"{users} need CuPy, which did not import ({error}). "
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


def nvrtc_version() -> tuple[int, int]:
    return _load()[1]


def architectures() -> list[int]:
    """The architectures that NVRTC compiles for, such as 90."""
    return list(_load()[0].getSupportedArchs())


def newest_architecture() -> int:
    return max(architectures())


def compile_to_ptx(program: Program, architecture: int, *, debug: bool = False) -> Compiled:
    """The PTX of a program, compiled as CuPy would compile it."""
    options = [
        *_with_cupy_defaults(tuple(each for each in program.options if not _OUTPUT_OPTION.fullmatch(each))),
        f"-arch=compute_{architecture}",
        "--disable-warnings",
        *["-G"] * debug,
    ]
    with _compiled(program, options, "the kernel") as (nvrtc, handle):
        symbols = {expression: nvrtc.getLoweredName(handle, expression) for expression in program.expressions}
        return Compiled(nvrtc.getPTX(handle).decode(errors="replace"), symbols)


def compile_for_driver(program: Program, architecture: int, name: str) -> bytes:
    """The cubin of a program with only its own options, or PTX if the architecture is newer than NVRTC."""
    nearest = max((each for each in architectures() if each <= architecture), default=None)
    if nearest is None:
        release = "NVRTC {}.{}".format(*nvrtc_version())
        raise CudaUnavailableError(
            f"{release} no longer supports sm_{architecture}. Install rawguard[cuda12]."
        )
    exact = nearest == architecture
    target = f"{'sm' if exact else 'compute'}_{nearest}"
    with _compiled(program, [*program.options, f"-arch={target}"], f"{name} for {target}") as (nvrtc, handle):
        # CuPy takes a cubin for a C string, and drops its last byte, which is a zero.
        return bytes(nvrtc.getCUBIN(handle) if exact else nvrtc.getPTX(handle)) + b"\0"


@contextlib.contextmanager
def _compiled(program: Program, options: list[str], name: str) -> Iterator[tuple[Any, int]]:
    """Yields NVRTC and its handle of the compiled program."""
    nvrtc, version = _load()
    options = [*options, "--device-as-default-execution-space"]
    if version >= (12, 9):
        options.append("--no-cache")  # the cache calls cuInit, after which a process cannot fork
    handle = nvrtc.createProgram(program.source, "kernel.cu", (), ())
    try:
        for expression in program.expressions:
            nvrtc.addNameExpression(handle, expression)
        nvrtc.compileProgram(handle, options)
        yield nvrtc, handle
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(handle).strip() or error
        raise CudaCallError(f"NVRTC could not compile {name}:\n{log}") from None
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
