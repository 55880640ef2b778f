# rawguard: ignore-file[unguarded-launch]: these are the faults that a run must find
"""The faults that only a GPU shows."""

import ctypes
import os

import cupy
import torch
import triton
import triton.language as tl

library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libon_gpu.so"))


def arguments(x, out, stream=None):
    stream = stream or torch.cuda.current_stream()
    return (
        *(ctypes.c_void_p(each.data_ptr()) for each in (x, out)),
        *x.shape,
        ctypes.c_void_p(stream.cuda_stream),
    )


def sound_in_c(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device):
        library.wide(*arguments(x, out))
    return out


def overflows_in_c(x):  # index-overflow: more than 2**31
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device):
        library.narrow(*arguments(x, out))
    return out


def default_stream_in_c(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device):
        library.wide(*arguments(x, out, torch.cuda.default_stream()))  # default-stream: on a side stream
    return out


def unguarded_in_c(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    library.wide(*arguments(x, out))  # wrong-device: on a device that is not current
    return out


def switches_in_c(x):  # wrong-device: changes the device
    x, out = x.contiguous(), x.new_empty(x.shape)
    torch.cuda.set_device(x.device)
    library.wide(*arguments(x, out))
    return out


def misaligned_in_c(x):  # unchecked-strides: makes CUDA fail when called with other strides: x starting at
    assert len(x) == 4
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device):
        library.in_vectors(*arguments(x, out))
    return out


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], ["rows"])
@triton.jit
def twice(x, out, rows, IS_WIDE: tl.constexpr):
    row = tl.program_id(0)
    if IS_WIDE:
        row = row.to(tl.int64)
    at = row * 256 + tl.arange(0, 256)
    tl.store(out + at, 2 * tl.load(x + at))


def sound_in_triton(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device):
        twice[(len(x),)](x, out, len(x), True)
    return out


def overflows_in_triton(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device):
        twice[(len(x),)](x, out, len(x), False)  # index-overflow: more than 2**31
    return out


def default_stream_in_triton(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.default_stream()):
        twice[(len(x),)](x, out, len(x), True)  # default-stream: on a side stream
    return out


def unguarded_in_triton(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    twice[(len(x),)](x, out, len(x), True)  # wrong-device: on a device that is not current
    return out


SOURCE = """extern "C" __global__ void twice(const float* x, float* out) {
  const long long at = blockIdx.x * 256LL + threadIdx.x;
  out[at] = 2 * x[at];
}"""


def sound_in_cupy(x):
    x, out = cupy.ascontiguousarray(x), cupy.empty(x.shape, x.dtype)
    cupy.RawKernel(SOURCE, "twice")((len(x),), (256,), (x, out))
    return out


def ignores_strides_in_cupy(x):
    out = cupy.empty(x.shape, x.dtype)
    cupy.RawKernel(SOURCE, "twice")((len(x),), (256,), (x, out))  # unchecked-strides: x transposed
    return out
