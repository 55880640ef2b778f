"""Runs a launch plan on the CPU, with the real kernels compiled by g++."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

from rawguard.kernels import compiler
from rawguard.kernels.plan import POINTERS
from rawguard.kernels.variants import all_variants


class Emulator:
    def __init__(self, folder):
        self.folder, self.libraries = folder, {}
        for header in compiler.HEADERS.glob("*.cuh"):
            (folder / header.name).write_text(header.read_text())
        (folder / "hardware.cuh").write_text(
            "#pragma once\n" + Path(__file__).with_name("emulated_hardware.h").read_text()
        )

    def run(self, plan, *addresses):
        scratch = np.full(plan.scratch_bytes + 64, 0xFF, np.uint8)
        shifted = (address + shift for address, shift in zip(addresses, plan.shifts, strict=True))
        pointers = POINTERS.pack(*shifted, scratch.ctypes.data)
        for launch in plan.launches:
            library = self.library(launch.variant.general)
            sizes = (ctypes.c_uint * 5)(*launch.grid, launch.threads, launch.shared_bytes)
            parameters = pointers + launch.parameters
            fault = library.run(getattr(library, launch.variant.name), sizes, parameters, len(parameters))
            assert fault is None, (fault, launch)
        assert (scratch[plan.scratch_bytes :] == 0xFF).all()

    def library(self, general):
        if general not in self.libraries:
            source, built = (self.folder / f"kernels{general:d}.{suffix}" for suffix in ("cpp", "so"))
            source.write_text(
                f'#define GENERAL {general:d}\n#include "moments.cuh"\n#include "walks.cuh"\n'
                + "".join(each.entry_point() for each in all_variants() if each.general == general)
                + 'extern "C" const char* run(void (*k)(Parameters), unsigned* sizes, char* p, unsigned n) {'
                "return emulator::launch(k, sizes, p, n); }"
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
            self.libraries[general].run.restype = ctypes.c_char_p
        return self.libraries[general]
