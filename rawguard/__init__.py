"""A linter and a runtime for the CUDA bugs that raise no error.

PYTEST_DONT_REWRITE, or pytest would warn that `rawguard run` has imported its plugin's package already.
"""

import os

__all__ = ["get_include"]
__version__ = "0.1.0"


def get_include() -> str:
    """The folder to give the compiler so that `#include <rawguard/device.h>` works."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
