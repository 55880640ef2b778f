"""Runs a launch plan on the CPU, with the real kernels compiled by g++."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

from rawguard.kernels import compiler
from rawguard.kernels.parameters import POINTERS
from rawguard.kernels.variants import GradientVariant, all_gradient_variants, all_variants

COMPILER = ("g++", "-std=c++17", "-O0", "-w", "-fPIC", "-fno-gnu-unique", "-U_FORTIFY_SOURCE")
EVERYTHING = (0, 2**64 - 1)


class Emulator:
    def __init__(self, folder):
        self.folder, self.libraries = folder, {}
        for header in compiler.HEADERS.glob("*.cuh"):
            (folder / header.name).write_text(header.read_text())
        (folder / "hardware.cuh").write_text(
            "#pragma once\n" + Path(__file__).with_name("emulated_hardware.h").read_text()
        )

    def run(self, plan, *addresses, ties=0, readable=EVERYTHING):
        """`readable` is the range of addresses that the input's allocation is taken to have."""
        scratch = np.full(plan.scratch_bytes + 64, 0xFF, np.uint8)
        shifted = (address + shift for address, shift in zip(addresses, plan.shifts, strict=True))
        pointers = POINTERS.pack(*shifted, ties, scratch.ctypes.data if plan.scratch_bytes else 0)
        for launch in plan.launches:
            self.launch(launch, pointers, readable)
        assert (scratch[plan.scratch_bytes :] == 0xFF).all()

    def launch(self, launch, pointers, readable=EVERYTHING):
        sizes = (ctypes.c_uint * 5)(*launch.grid, launch.threads, launch.shared_bytes)
        parameters = pointers + launch.parameters
        run = getattr(self.library(launch.variant), f"run_{launch.variant.name}")
        run.restype = ctypes.c_char_p
        fault = run(sizes, parameters, len(parameters), *map(ctypes.c_size_t, readable))
        assert fault is None, (fault, launch)

    def library(self, variant):
        """The variants that do not depend on a length are built in a few groups, and each other one alone."""
        if variant not in self.libraries:
            if isinstance(variant, GradientVariant):
                together = [each for each in all_gradient_variants() if each.element == variant.element]
            else:
                together = [each for each in all_variants() if each.general == variant.general]
            together = together if variant in together else [variant]
            source, built = (self.folder / f"{variant.name}.{suffix}" for suffix in ("cpp", "so"))
            source.write_text(
                f'#include "{self.header(variant.general).name}"\n'
                + "".join(f"{each.entry_point()}EXPORT({each.name})\n" for each in together)
            )
            subprocess.run([*COMPILER, "-shared", "-Wl,-Bsymbolic", source, "-o", built], check=True)
            self.libraries |= dict.fromkeys(together, ctypes.CDLL(str(built)))
        return self.libraries[variant]

    def header(self, general):
        """All the kernels' headers, precompiled."""
        path = self.folder / f"all{general:d}.h"
        if not path.exists():
            includes = "".join(f'#include "{name}.cuh"\n' for name in ("moments", "spans", "tiles", "boxes"))
            path.write_text(f"#define GENERAL {general:d}\n{includes}")
            subprocess.run([*COMPILER, path], check=True)
        return path
