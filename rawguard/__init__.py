"""A linter and a runtime for the CUDA bugs that raise no error."""

import os

__all__ = ["get_include"]
__version__ = "0.1.0"


def get_include() -> str:
    """The folder to give the compiler so that `#include <rawguard/device.h>` works."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
