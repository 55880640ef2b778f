# rawguard: ignore-file[raw-set-device, raw-get-device]: this models the libraries that make the raw calls
"""An installed library that launches kernels on the simulated machine."""

import ctypes
import struct
from ctypes import byref, c_int, c_void_p

from simulated import cuda

ctypes.CDLL("libcudart.so.12")
# As an extension that is linked to the runtime finds its functions: a preloaded library comes first.
linked = ctypes.CDLL(None) if hasattr(cuda, "rawguardSecondGpu") else ctypes.CDLL("libcudart.so.12")
cuda.fakeKernel.restype = c_void_p
SHARED, CLUSTERS = 8, 14


def use(device):
    assert linked.cudaSetDevice(device) == 0


def ask(function, *arguments, kind=c_int):
    """Return what a call writes to its first argument."""
    result = kind()
    status = function(byref(result), *arguments)
    assert status == 0, status
    return result.value


def _made_on(device, function):
    previous = ask(linked.cudaGetDevice)
    use(device)
    made = ask(function, 0, kind=c_void_p)
    use(previous)
    return made


def memory(device, managed=False):
    return _made_on(device, cuda.cuMemAllocManaged if managed else cuda.cuMemAlloc_v2)


def stream(device):
    return _made_on(device, cuda.cuStreamCreate)


def _packed(argument):
    """An int is a pointer, a float takes four bytes, and a list is a struct of pointers."""
    if isinstance(argument, list):
        return b"".join(map(_packed, argument))
    return struct.pack("f" if isinstance(argument, float) else "P", argument)


def kernel(name="scale", *arguments, library=False):
    sizes = [len(_packed(argument)) for argument in arguments]
    return c_void_p(cuda.fakeKernel(name.encode(), library, len(sizes), (c_int * len(sizes))(*sizes)))


def launch(*arguments, name="scale", handle=None, on=0, shared=0, cluster=0, packed=False, library=False):
    handle = handle or kernel(name, *arguments, library=library)
    buffers = [ctypes.create_string_buffer(_packed(argument)) for argument in arguments]
    listed, extra = (c_void_p * len(buffers))(*map(ctypes.addressof, buffers)), None
    if packed:
        whole = ctypes.create_string_buffer(b"".join(_packed(each).ljust(8, b"\0") for each in arguments))
        listed, extra = None, (c_void_p * 3)(1, ctypes.addressof(whole), 0)
    if cluster:
        attribute = ctypes.create_string_buffer(struct.pack("i4x3I", 4, cluster, 1, 1), 72)
        configuration = struct.pack("7IPPI", *[1] * 6, shared, on, ctypes.addressof(attribute), 1)
        assert cuda.cuLaunchKernelEx(configuration, handle, listed, extra) == 0
    else:
        assert cuda.cuLaunchKernel(handle, *[1] * 6, shared, c_void_p(on), listed, extra) == 0


def set_current_streams(*streams):
    """Give the model of PyTorch a current stream for each device."""
    (c_void_p * len(streams)).in_dll(ctypes.CDLL("libtorch_cuda.so"), "fakeStreams")[:] = streams
