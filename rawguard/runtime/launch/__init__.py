"""Checked kernel launches.

A signature travels nvrtc -> dwarf -> cuda_types and names -> signature. A launch travels kernel -> arguments
(or quick, its generated twin) -> streams.
"""

from rawguard.runtime.launch.kernel import Kernel

__all__ = ["Kernel"]
