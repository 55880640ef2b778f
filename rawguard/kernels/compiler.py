"""Turns a variant into machine code with CuPy's NVRTC, through a cache on disk. It needs no GPU.

CuPy's own cache is not used, because all that goes through it is compiled to flush subnormal floats to zero.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from rawguard.kernels.variants import Variant
from rawguard.runtime.errors import CudaCallError, CudaUnavailableError

HEADERS = Path(__file__).with_name("cuda")
_IN_ORDER = ("hardware", "elements", "parameters", "extrema", "moments", "teams", "walks", "spans", "tiles")
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space")
_CURE = "Install rawguard with the extra for your CUDA version: rawguard[cuda12] or rawguard[cuda13]"


def require_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(
            f"rawguard.kernels needs CuPy for CUDA arrays, and cannot import it ({error}). {_CURE}"
        ) from error
    return cupy


def source(variant: Variant) -> str:
    return f"#define GENERAL {int(variant.general)}\n{_headers()}\n{variant.entry_point()}"


def machine_code(variant: Variant, architecture: int) -> bytes:
    """The cubin for an architecture such as 90, or PTX if the device is newer than NVRTC."""
    require_cupy()
    from cupy.cuda import nvrtc

    try:
        version = nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise CudaUnavailableError(f"CuPy cannot load NVRTC ({error}). {_CURE}") from error
    text = source(variant)
    key = hashlib.sha256(repr((text, _OPTIONS, architecture, version)).encode()).hexdigest()[:32]
    path = cache_folder() / f"{variant.name}-sm{architecture}-{key}"
    code = _read(path)
    if code is None:
        code = _compile(nvrtc, text, variant.name, architecture)
        _write(path, code)
    return code


def cache_folder() -> Path:
    if chosen := os.environ.get("RAWGUARD_CACHE_DIR"):
        return Path(chosen, "kernels")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rawguard", "kernels")


def _compile(nvrtc: Any, text: str, name: str, architecture: int) -> bytes:
    release = "NVRTC {}.{}".format(*nvrtc.getVersion())
    known = [each for each in nvrtc.getSupportedArchs() if each <= architecture]
    if not known:
        raise CudaUnavailableError(f"{release} no longer supports sm_{architecture}. {_CURE}")
    exact = architecture in known
    program = nvrtc.createProgram(text, f"{name}.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*_OPTIONS, f"-arch={'sm' if exact else 'compute'}_{max(known)}"])
        # CuPy takes a cubin for a C string, and drops its last byte, which is a zero.
        return bytes(nvrtc.getCUBIN(program) if exact else nvrtc.getPTX(program)) + b"\0"
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise CudaCallError(f"{release} cannot compile {name} for sm_{architecture}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def _headers() -> str:
    text = "\n".join((HEADERS / f"{name}.cuh").read_text(encoding="utf-8") for name in _IN_ORDER)
    return re.sub(r'^#(pragma once|include ".*")$', "", text, flags=re.MULTILINE)


def _read(path: Path) -> bytes | None:
    """None if the file is missing or damaged: the driver trusts what it is given."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, code = stored[:32], stored[32:]
    return code if hashlib.sha256(code).digest() == digest else None


def _write(path: Path, code: bytes) -> None:
    """Atomic, for processes that share the cache. One that cannot be written only costs time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
