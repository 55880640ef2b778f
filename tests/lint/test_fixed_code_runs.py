"""Fixed code builds and gives the same results, less the stray context. The GPUs are simulated."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

import rawguard
from tests.devices import fake

PROGRAM = """
    #include <cuda_runtime.h>
    #include <cstdio>

    #define CHECK(call) if ((call) != cudaSuccess) std::puts("failed")

    struct Scope {
      explicit Scope(int device) { CHECK(cudaGetDevice(&saved)); CHECK(::cudaSetDevice(device)); }
      ~Scope() { cudaSetDevice(saved); }
      int saved = 0;
    };

    int main() {
      int count = 0, now = -1;
      auto* get = &cudaGetDevice;
      CHECK(cudaGetDeviceCount(&count));
      for (int device = 1; device < count; ++device) {
        Scope scope(device);
        std::printf("launched on %d\\n", fakeLaunch());
      }
      CHECK(get(&now));
      std::printf("back on %d, bad index %d\\n", now, cudaSetDevice(count));
      std::printf("%d\\n", fakeCreations(0));
    }
"""
SCRIPT = """
    from simulated import contexts, runtime
    import cupy

    def visit(device):
        saved = cupy.cuda.runtime.getDevice()
        cupy.cuda.runtime.setDevice(device)
        try:
            return runtime.fakeLaunch()
        finally:
            cupy.cuda.runtime.setDevice(saved)

    if __name__ == "__main__":
        print([visit(device) for device in range(1, cupy.cuda.runtime.getDeviceCount())])
        with cupy.cuda.Device(2):
            print(runtime.fakeLaunch())
        print(cupy.cuda.runtime.getDevice())
        print(contexts().count(0))
"""
# The raw calls that CuPy makes, on the simulated runtime.
CUPY = """
    import contextlib, ctypes, types
    from simulated import runtime as raw, runtime_device

    def count():
        value = ctypes.c_int()
        raw.cudaGetDeviceCount(ctypes.byref(value))
        return value.value

    @contextlib.contextmanager
    def Device(index):
        saved = runtime_device()
        raw.cudaSetDevice(index)
        yield
        raw.cudaSetDevice(saved)

    runtime = types.SimpleNamespace(getDevice=runtime_device, setDevice=raw.cudaSetDevice, getDeviceCount=count)
    cuda = types.SimpleNamespace(runtime=runtime, Device=Device)
"""
SAVE_AND_RESTORE = """
    #include <cuda_runtime.h>
    __global__ void kernel() {}
    void work(int device) {
      int saved, count;
      cudaGetDeviceCount(&count);
      cudaGetDevice(&saved);
      cudaError_t status = ::cudaSetDevice(device);
      if (status == cudaSuccess) kernel<<<1, 1>>>();
      cudaSetDevice(saved);
    }
"""


def assert_only_the_stray_context_goes(project, name, code, run):
    *before, strays_before = run(project.write(name, code)).stdout.splitlines()
    project.fixed(name, code, "--unsafe-fixes", "--wrappers", "rawguard")
    assert project.findings(name) == []
    *after, strays_after = run(project.root / name).stdout.splitlines()
    assert after == before
    assert (strays_before, strays_after) == ("1", "0")


def test_cpp(project):
    machine = fake.machine()
    assert_only_the_stray_context_goes(
        project,
        "main.cpp",
        PROGRAM,
        lambda path: machine.run([machine.compile(path, runtime=True)], FAKE_GPUS=3),
    )


def test_python(project):
    machine = fake.machine()
    project.write("cupy.py", CUPY)
    assert_only_the_stray_context_goes(
        project,
        "main.py",
        SCRIPT,
        lambda path: machine.python(path.read_text(), cwd=project.root, FAKE_GPUS=3),
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("wrappers", ["rawguard", "c10"])
def test_nvcc_compiles_it(project, wrappers):
    torch_headers = Path(importlib.util.find_spec("torch").origin).with_name("include")
    fixed = project.fixed("a.cu", SAVE_AND_RESTORE, "--unsafe-fixes", "--wrappers", wrappers)
    assert "cudaSetDevice" not in fixed
    flags = [
        "-std=c++20",
        "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",
        "-I",
        torch_headers,
        "-I",
        rawguard.get_include(),
    ]
    subprocess.run(["nvcc", *flags, "-c", "a.cu"], check=True)
