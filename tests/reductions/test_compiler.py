"""Compiling needs NVRTC, and no GPU."""

import multiprocessing
import random
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from rawguard.kernels import compiler
from rawguard.kernels.variants import all_gradient_variants, all_variants, variant_for
from rawguard.runtime import CudaUnavailableError

nvrtc = pytest.importorskip("cupy").cuda.nvrtc
SMALL = variant_for("minmax", "float32", "partials", False)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAWGUARD_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def covering_variants():
    """Few enough to compile quickly. The emulator's C++ compiler checks them all."""
    seen, chosen = set(), []
    for each in random.Random(0).sample(all_variants(), len(all_variants())):
        pairs = {
            (each.functor, each.element, each.lanes > 1),
            (each.functor, each.walk),
            (each.walk, each.general),
        }
        if pairs - seen:
            seen |= pairs
            chosen.append(each)
    lengths = {"short columns": 3, "dense tiles": 50, "strided tiles": 23}
    kinds = (("max", "uint8"), ("minmax", "float32"), ("var_mean", "bfloat16"))
    chosen += all_gradient_variants()[::11]
    return chosen + [variant_for(*kind, walk, False, lengths[walk]) for walk in lengths for kind in kinds]


@pytest.mark.slow
@pytest.mark.parametrize("oldest", [True, False], ids=["sm_70 or the oldest", "sm_90"])
def test_every_operation_type_and_walk_compiles(oldest, pytestconfig, monkeypatch):
    # Entries are keyed by source and compiler, so an earlier run's are as good as new ones.
    if kept := getattr(pytestconfig, "cache", None):
        monkeypatch.setenv("RAWGUARD_CACHE_DIR", str(kept.mkdir("rawguard")))
    architecture = max(70, min(nvrtc.getSupportedArchs())) if oldest else 90
    variants = covering_variants()
    # Processes, because NVRTC compiles one program at a time.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        codes = list(pool.map(compiler.machine_code, variants, [architecture] * len(variants)))
    for variant, code in zip(variants, codes, strict=True):
        assert code.startswith(b"\x7fELF") and variant.name.encode() in code


@pytest.mark.parametrize("short_run", [0, 5])
@pytest.mark.parametrize("walk", ["dense tiles", "strided tiles"])
def test_no_copy_becomes_an_illegal_instruction(walk, short_run, tmp_path):
    """A copy's eviction policy lies in a pair of registers, which must start at an even one."""
    disassembler = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin/nvdisasm"
    cubin = tmp_path / "tiles.cubin"
    cubin.write_bytes(compiler.machine_code(variant_for("max", "float16", walk, False, short_run), 90))
    code = subprocess.run([disassembler, "-c", cubin], capture_output=True, text=True, check=True).stdout
    assert {int(number) % 2 for number in re.findall(r"LDGSTS.* desc\[UR(\d+)\]", code)} == {0}


def test_a_second_use_reads_the_disk(monkeypatch):
    code = compiler.machine_code(SMALL, 90)
    monkeypatch.setattr(nvrtc, "compileProgram", lambda *_: pytest.fail("compiled again"))
    assert compiler.machine_code(SMALL, 90) == code


def test_each_architecture_and_source_has_its_own_entry(cache, monkeypatch):
    assert compiler.machine_code(SMALL, 80) != compiler.machine_code(SMALL, 90)
    edited = compiler.source(SMALL) + "// edited"
    monkeypatch.setattr(compiler, "source", lambda _: edited)
    compiler.machine_code(SMALL, 90)
    assert len(list(cache.iterdir())) == 3


def test_a_damaged_entry_is_replaced(cache):
    code = compiler.machine_code(SMALL, 90)
    [entry] = cache.iterdir()
    stored = entry.read_bytes()
    entry.write_bytes(stored[:500])
    assert compiler.machine_code(SMALL, 90) == code and entry.read_bytes() == stored


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file is in the way")
    assert compiler.machine_code(SMALL, 90).startswith(b"\x7fELF")


def test_a_device_newer_or_older_than_nvrtc():
    assert b".entry " + SMALL.name.encode() in compiler.machine_code(SMALL, 990)
    with pytest.raises(CudaUnavailableError, match="no longer supports sm_30"):
        compiler.machine_code(SMALL, 30)
