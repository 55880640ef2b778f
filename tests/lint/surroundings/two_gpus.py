"""Runs generated modules on PyTorch for the CPU, whose device guards are made to switch the fake runtime's GPUs.

It takes a JSON file of pairs of sources, and prints what each function shows in each circumstance.
"""

# rawguard: ignore-file[raw-get-device, raw-set-device]: it stands in for PyTorch's own guard
import contextlib
import ctypes
import io
import json
import sys
from pathlib import Path

import torch

runtime = ctypes.CDLL("libcudart.so.12")
empty = torch.empty


class OnGpu(torch.Tensor):
    is_cuda = True
    device = torch.device("cuda", 1)

    def get_device(self):
        return getattr(self, "gpu", 1)

    def __repr__(self):
        return repr(self.tolist())


class jit:
    def __init__(self, function):
        pass

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *values):
        next(each for each in values if isinstance(each, torch.Tensor)).mul_(3).add_(runtime.fakeLaunch())
        print(values)


def current_device():
    index = ctypes.c_int()
    runtime.cudaGetDevice(ctypes.byref(index))
    return index.value


def exchange(index):
    previous = current_device()
    if index >= 0:
        runtime.cudaSetDevice(index)
    return previous


def allocate(*sizes, device):
    tensor = empty(*sizes).as_subclass(OnGpu)
    tensor.gpu = current_device()
    return tensor


def shown_by(function, device, kind):
    exchange(device)
    tensor = torch.ones(1).as_subclass(kind)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            print(function(x=tensor), tensor, current_device() == device)
        except ValueError as error:  # PyTorch's guard refuses the CPU.
            assert kind is torch.Tensor
            print(error)
    return printed.getvalue()


def outputs(source):
    module = {}
    with contextlib.redirect_stdout(io.StringIO()) as on_import:
        exec(source, module)
    ways = {"home": (1, OnGpu), "abroad": (0, OnGpu), "host": (0, torch.Tensor)}
    return {
        way: {name: on_import.getvalue() + shown_by(module[name], *how) for name in ("op0", "op1")}
        for way, how in ways.items()
    }


if __name__ == "__main__":
    sys.modules["two_gpus"] = sys.modules[__name__]
    torch.empty = allocate
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = exchange
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2
    torch.cuda.get_device_capability = lambda: (8 + current_device(), 0)
    torch.cuda.current_stream = lambda device=None: device.index or 0 if device else current_device()
    print(json.dumps([list(map(outputs, pair)) for pair in json.loads(Path(sys.argv[1]).read_text())]))
