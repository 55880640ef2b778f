# rawguard: ignore-file[raw-set-device]: this models the libraries that make the raw calls
"""For scripts on the simulated machine: its libraries, what they can tell, and models of PyTorch and CuPy."""

import ctypes
import os
import sys
import threading
import traceback
import types
from ctypes import byref, c_int, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
runtime = ctypes.CDLL("libcudart.so.12")


def contexts():
    """The devices on which a context has ever been created."""
    return [device for device in range(16) if cuda.fakeCreations(device)]


def bound():
    context = c_void_p()
    cuda.cuCtxGetCurrent(byref(context))
    return context.value


def create_context(device):
    context = c_void_p()
    assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(byref(context), 0, device) == 0
    return context.value


def runtime_device(library=runtime):
    device = c_int()
    assert library.cudaGetDevice(byref(device)) == 0
    return device.value


def raises(kind, function, *arguments):
    """The message of the error that the call must raise."""
    try:
        function(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(f"{function} did not raise {kind}")


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def in_forked_child(function):
    sys.stdout.flush()
    if not os.fork():
        try:
            function()
            sys.stdout.flush()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.wait()[1] == 0


class Torch:
    """PyTorch's handling of the current device on CUDA 12. `c10_cuda.c` holds its pending device."""

    def __init__(self):
        c10 = ctypes.CDLL("libc10_cuda.so")
        self.current_device, self.exchange = c10.fakeCurrentDevice, c10.fakeExchangeDevice
        self.maybe_exchange, self.launch = c10.fakeMaybeExchangeDevice, c10.fakeTorchLaunch

    @classmethod
    def install(cls, started=True):
        model = cls()
        model_cuda = sys.modules["torch.cuda"] = types.SimpleNamespace(
            _initialized=started,
            _exchange_device=model.exchange,
            _maybe_exchange_device=model.maybe_exchange,
        )
        sys.modules["torch"] = types.SimpleNamespace(
            cuda=model_cuda, _C=types.SimpleNamespace(_cuda_getDevice=model.current_device)
        )
        return model

    def start(self):
        sys.modules["torch.cuda"]._initialized = True

    def launch_on(self, device):
        """`with torch.cuda.device(device): launch()`"""
        previous = self.exchange(device)
        used = self.launch()
        self.maybe_exchange(previous)
        return used


class CuPy:
    """CuPy has a runtime of its own, and launches its cached kernels straight through the driver."""

    def __init__(self):
        self.runtime = ctypes.CDLL("libcupy_runtime.so")
        self.compiled_for = set()
        sys.modules["cupy_backends.cuda.api.runtime"] = types.SimpleNamespace(
            is_hip=False, getDevice=lambda: runtime_device(self.runtime)
        )

    def launch(self):
        device = runtime_device(self.runtime)
        if device in self.compiled_for:
            return cuda.fakeDriverLaunch()
        self.compiled_for.add(device)
        return self.runtime.fakeLaunch()

    def copy_to_host(self, device):
        """`ndarray.get` selects the array's device, and then the previous one, by raw calls."""
        previous = runtime_device(self.runtime)
        assert self.runtime.cudaSetDevice(device) == self.runtime.cudaSetDevice(previous) == 0
