"""Turns a variant into machine code with NVRTC, through a cache on disk. It needs no GPU.

CuPy's own cache is not used, because all that goes through it is compiled to flush subnormal floats to zero.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import tempfile
from pathlib import Path

from rawguard.cache import cache_folder
from rawguard.kernels.variants import AnyVariant
from rawguard.runtime.launch.nvrtc import Program, compile_for_driver, nvrtc_version

HEADERS = Path(__file__).with_name("cuda")
_IN_ORDER = (
    *("hardware", "elements", "parameters", "extrema", "moments", "teams", "walks", "spans", "tiles"),
    *("gradients", "boxes"),
)
_OPTIONS = ("--std=c++17",)


def source(variant: AnyVariant) -> str:
    return f"#define GENERAL {int(variant.general)}\n{_headers()}\n{variant.entry_point()}"


def machine_code(variant: AnyVariant, architecture: int) -> bytes:
    """The cubin for an architecture such as 90, or PTX if the device is newer than NVRTC."""
    program = Program(source(variant), _OPTIONS)
    key = hashlib.sha256(repr((program, architecture, nvrtc_version())).encode()).hexdigest()[:32]
    path = Path(cache_folder("kernels"), f"{variant.name}-sm{architecture}-{key}")
    code = _read(path)
    if code is None:
        code = compile_for_driver(program, architecture, variant.name)
        _write(path, code)
    return code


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
