# rawguard: ignore-file[unguarded-launch]: these are the faults that a run must find
"""Run under `--elsewhere`, with a build of kernels.cu as its argument. Comments give the faults."""

import ctypes
import sys
import threading

import torch
import triton
import triton.language as tl


@triton.jit
def double(x):
    tl.store(x + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) * 2)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        with torch.cuda.device(0):
            double[(1,)](gradient := gradient.clone())  # wrong-device: kernel double is
        return gradient


def given(x, stream=None):
    return ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(stream and stream.cuda_stream)


library = ctypes.CDLL(sys.argv[1])
x, y = torch.ones(32, device="cuda"), torch.ones(32, device="cuda:0")
spare_x, spare_y = x.clone(), y.clone()
first, second = torch.cuda.current_stream(0), torch.cuda.current_stream(1)

double[(1,)](x)  # wrong-device: argument 1 points to device 1
library.plain(*given(x, first))  # wrong-device: kernel twice<float> of kernels.so is launched on device 0
library.in_struct(*given(x, first))  # wrong-device: all its pointers lead to device 1
assert library.plain(*given(spare_x, second)) == 0  # The runtime's kernels run on their stream's device.
library.plain(*given(y))  # default-stream: of device 0
library.set_once(*given(spare_y, first)), library.set_for_each(*given(spare_y, first))
with torch.cuda.device(x.device):
    double[(1,)](x), library.plain(*given(x, second)), library.in_struct(*given(x, second))
    library.plain(*given(x))  # default-stream: of device 1
    library.set_for_each(*given(spare_x, second)), torch.cuda.current_device()
    library.set_once(*given(spare_x, second))  # cached-device-state: allowed only on device 0
assert x.tolist() == [2**7] * 32
Doubling.apply(x.requires_grad_()).sum().backward()


def race(function):
    for _ in range(300):
        function(*given(x, first))  # wrong-device: twice<float>
        torch.cuda.set_device(0), torch.cuda.Event().record()


# Reports wait for the GIL, which the second thread holds while it calls the driver.
threads = [
    threading.Thread(target=race, args=[kind(sys.argv[1]).plain]) for kind in (ctypes.CDLL, ctypes.PyDLL)
]
[thread.start() for thread in threads], [thread.join() for thread in threads]
