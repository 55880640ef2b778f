"""Checked kernel launches.

A signature travels nvrtc -> dwarf -> cuda_types -> signature. A launch travels kernel -> arguments
(or quick, its generated twin) -> streams. `rawguard run` judges unchecked launches with mistakes and races.
"""

from rawguard.runtime.launch.kernel import Kernel

__all__ = ["Kernel"]
