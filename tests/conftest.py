import ctypes
import functools
import subprocess
import sys

import pytest


@functools.cache
def has_gpu():
    """Asked in a child, so that the test process stays safe to fork."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    probe = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", probe]).returncode == 0


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAWGUARD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
