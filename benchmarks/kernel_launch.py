"""The host time of a checked launch beside a bare `cupy.RawKernel` launch. Needs a GPU.

The kernels are empty and each batch is too short to fill the launch queue, so the GPU never holds the host
up. The contenders take turns, and each figure is the median over the batches.
"""

import ctypes
import statistics
import time

import cupy
import numpy

from rawguard.runtime import Kernel

SOURCE = """extern "C" {
__global__ void scale(const float* x, float* y, float by, int n) {}
__global__ void blend(const float* a, const float* b, float* low, float* high) {}
}"""
BATCH = 200
ROUNDS = 120


def microseconds(contenders):
    grid, block = (4,), (256,)
    times = {label: [] for label in contenders}
    for _ in range(ROUNDS):
        for label, (kernel, arguments) in contenders.items():
            cupy.cuda.runtime.deviceSynchronize()
            start = time.perf_counter()
            for _ in range(BATCH):
                kernel(grid, block, arguments)
            times[label].append((time.perf_counter() - start) / BATCH * 1e6)
    return {label: statistics.median(each) for label, each in times.items()}


def cuda_tensors(arrays):
    try:
        import torch
    except ImportError:
        return None
    return [torch.from_dlpack(array) for array in arrays] if torch.cuda.is_available() else None


def by_address(raw_kernel, count):
    """How a RawKernel is given tensors, which it does not take."""

    def launch(grid, block, arguments):
        raw_kernel(grid, block, (*[tensor.data_ptr() for tensor in arguments[:count]], *arguments[count:]))

    return launch


def driver_alone(raw_kernel):
    """The floor: the driver's launch, with arguments that are already packed."""
    zeros = ctypes.c_uint64()
    addresses = (ctypes.c_void_p * 4)(*[ctypes.addressof(zeros)] * 4)
    function, where, launch = (
        raw_kernel.kernel.ptr,
        ctypes.addressof(addresses),
        cupy.cuda.driver.launchKernel,
    )
    return lambda grid, block, _: launch(function, 4, 1, 1, 256, 1, 1, 0, 0, where, 0), (zeros, addresses)


def main():
    arrays = [cupy.zeros(1024, "float32") for _ in range(4)]
    tensors = cuda_tensors(arrays)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "CuPy", cupy.__version__)
    # RawKernel gets its scalars ready made, which spares it their conversion.
    cases = [("scale", 2, (numpy.float32(2), numpy.int32(1024)), (2.0, 1024)), ("blend", 4, (), ())]
    for name, count, numpy_scalars, python_scalars in cases:
        checked, raw = Kernel(SOURCE, name), cupy.RawKernel(SOURCE, name)
        contenders = {
            "the driver alone": driver_alone(raw),
            "RawKernel": (raw, (*arrays[:count], *numpy_scalars)),
            "Kernel, CuPy arrays": (checked, (*arrays[:count], *python_scalars)),
        }
        if tensors:
            contenders["RawKernel, data_ptr()"] = (by_address(raw, count), (*tensors[:count], *numpy_scalars))
            contenders["Kernel, PyTorch tensors"] = (checked, (*tensors[:count], *python_scalars))
        results = microseconds(contenders)
        print(f"\n{name}({checked.signature})")
        for label, result in results.items():
            print(f"  {label:<26}{result:6.2f} us {result / results['RawKernel']:6.2f} x")


if __name__ == "__main__":
    main()
