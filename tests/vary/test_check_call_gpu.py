"""`check_call` on a GPU, with one raw kernel that is launched well and badly."""

import subprocess
import sys
from pathlib import Path

import pytest

from rawguard.runtime import DeviceGuard, check_outputs, device_count
from rawguard.testing import CallCheckError, check_call

pytestmark = pytest.mark.gpu

SOURCE = """extern "C" __global__ void twice(const float* x, long long a, float* out, long long b, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i * b] = 2 * x[i * a];
}"""


def array_of(library, size=1 << 22):
    import cupy
    import torch

    return torch.arange(float(size), device="cuda:0") if library == "torch" else cupy.arange(size, dtype="f")


def launcher(*mistakes):
    import cupy
    import torch

    kernel = cupy.RawKernel(SOURCE, "twice")

    def address(array):
        if isinstance(array, torch.Tensor):
            return array.data_ptr(), 1 if "strides" in mistakes else array.stride(0)
        return array.data.ptr, 1 if "strides" in mistakes else array.strides[0] // 4

    def twice(x, out):
        if "overlap" not in mistakes:
            check_outputs([out], [x])
        with DeviceGuard(None if "device" in mistakes else x):
            stream = cupy.cuda.get_current_stream()
            if isinstance(x, torch.Tensor):
                stream = cupy.cuda.Stream.from_external(torch.cuda.current_stream())
            with cupy.cuda.Stream.null if "stream" in mistakes else stream:
                arguments = (*address(x), *address(out), cupy.int32(len(x)))
                kernel((len(x) // 256,), (256,), arguments)

    return twice


@pytest.mark.parametrize("libraries", ["torch torch", "cupy cupy", "torch cupy", "cupy torch"])
def test_a_careful_launch_passes(libraries):
    ways = check_call(launcher(), [array_of(library) for library in libraries.split()], outputs=["out"])
    assert "on a side stream" in ways.passed
    assert ("on a device that is not current" in ways.passed) == (device_count() > 1)


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize(
    ("mistake", "way"),
    [("strides", "with other strides: x"), ("overlap", "out overlapping x"), ("stream", "on a side stream")],
)
def test_each_mistake_fails_in_its_own_way(library, mistake, way):
    with pytest.raises(CallCheckError, match=way):
        check_call(launcher(mistake), (array_of(library), array_of(library)), outputs=["out"])


def in_a_child(code, *command):
    code = f"from tests.vary.test_check_call_gpu import *; {code}"
    command = [sys.executable, *command, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])


def test_a_fault_that_cuda_reports_later_is_no_refusal():
    ran = in_a_child(
        "import cupy; twice = cupy.RawKernel(SOURCE, 'twice');"
        "check_call(lambda x: twice((1,), (32,), (x, (x.strides[0] - 4) << 36, x, 1, 2)), [array_of('cupy')])"
    )
    assert "CallCheckError: <lambda> makes CUDA fail when called with other strides: x" in ran.stderr


@pytest.mark.parametrize("mistakes", [(), ("device",)])
def test_a_device_that_is_not_current(mistakes):
    ran = in_a_child(
        f"print(check_call(launcher(*{mistakes}), (array_of('torch'), array_of('torch'))).passed)",
        *("-m", "rawguard", "run", "--second-gpu", "--select", "overlap"),
    )
    assert "on a device that is not current" in (ran.stderr if mistakes else ran.stdout), ran.stderr
    assert ran.returncode == len(mistakes)
