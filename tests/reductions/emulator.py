"""Runs a launch plan on the CPU, with the real kernels compiled by g++."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

from rawguard.kernels import compiler
from rawguard.kernels.parameters import POINTERS
from rawguard.kernels.variants import all_variants


class Emulator:
    def __init__(self, folder):
        self.folder, self.libraries = folder, {}
        for header in compiler.HEADERS.glob("*.cuh"):
            (folder / header.name).write_text(header.read_text())
        (folder / "hardware.cuh").write_text(
            "#pragma once\n" + Path(__file__).with_name("emulated_hardware.h").read_text()
        )

    def run(self, plan, *addresses, readable=(0, 2**64 - 1)):
        """`readable` is the range of addresses that the input's allocation is taken to have."""
        scratch = np.full(plan.scratch_bytes + 64, 0xFF, np.uint8)
        shifted = (address + shift for address, shift in zip(addresses, plan.shifts, strict=True))
        pointers = POINTERS.pack(*shifted, scratch.ctypes.data if plan.scratch_bytes else 0)
        for launch in plan.launches:
            library = self.library(launch.variant.general)
            sizes = (ctypes.c_uint * 5)(*launch.grid, launch.threads, launch.shared_bytes)
            parameters = pointers + launch.parameters
            run = getattr(library, f"run_{launch.variant.name}")
            run.restype = ctypes.c_char_p
            fault = run(sizes, parameters, len(parameters), *map(ctypes.c_size_t, readable))
            assert fault is None, (fault, launch)
        assert (scratch[plan.scratch_bytes :] == 0xFF).all()

    def library(self, general):
        if general not in self.libraries:
            source, built = (self.folder / f"kernels{general:d}.{suffix}" for suffix in ("cpp", "so"))
            source.write_text(
                f'#define GENERAL {general:d}\n#include "moments.cuh"\n#include "spans.cuh"\n'
                '#include "tiles.cuh"\n'
                + "".join(
                    f"{each.entry_point()}EXPORT({each.name})\n"
                    for each in all_variants()
                    if each.general == general
                )
            )
            flags = [
                "-std=c++17",
                "-O0",
                "-w",
                "-shared",
                "-fPIC",
                "-fno-gnu-unique",
                "-Wl,-Bsymbolic",
                "-U_FORTIFY_SOURCE",
            ]
            subprocess.run(["g++", *flags, source, "-o", built], check=True)
            self.libraries[general] = ctypes.CDLL(str(built))
        return self.libraries[general]
