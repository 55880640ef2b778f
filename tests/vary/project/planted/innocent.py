"""Sound code whose results change with the layout, the run or the memory, and code that keeps state."""

import dataclasses
import random
import warnings

import numpy
import torch

from planted import in_c

calls = []
total = torch.zeros(())
is_registered = False


def noisy(x):
    return x + torch.rand_like(x) + random.random() + numpy.random.rand()


def dropped(x, generator):
    return x * torch.empty_like(x).bernoulli_(0.5, generator=generator)


def unseeded(x):
    return x * numpy.random.default_rng().random()


def summed_in_memory_order(x):
    result = numpy.float16(0)
    for value in x.ravel(order="K"):
        result += value
    return result


def first_largest_in_memory(x):
    order = numpy.arange(x.size).reshape(x.shape).ravel(order="F" if x.flags.f_contiguous else "C")
    index = order[x.reshape(-1)[order].argmax()]
    return numpy.array(index), numpy.eye(x.size)[index]


def describe(x):
    return x.stride(), x.is_contiguous(), torch.tensor(x.stride()), x.as_strided((2,), (1,))


def padded(x):
    out = numpy.empty(x.size + 5, "float32")
    out[: x.size] = in_c.sound(x).ravel()
    return out


def in_place_where_possible(x):
    return x.contiguous().mul_(2)


def counted(x, log):
    global is_registered
    if not is_registered:
        torch.library.define("planted::once", "(Tensor x) -> Tensor")
        is_registered = True
    calls.append(1), log(x), total.add_(1), print("called")
    warnings.warn("called", stacklevel=1)
    return x + 1


@dataclasses.dataclass
class Cache:
    rows: torch.Tensor
    length: int = 0

    def append(self, row):
        self.rows[self.length] = row
        self.length += 1
        return self.rows[: self.length].sum(0)


def consumes(x, weights):
    return x * next(weights)


def scripted(x: torch.Tensor) -> torch.Tensor:
    return in_place_where_possible(x + 1)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def broken(x):
    x = Twice.apply(x + 1)
    torch._dynamo.graph_break()
    return torch.compiler.disable(Twice.apply)(x.sin()) + scripted(x)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.LazyLinear(4)
        )

    def forward(self, x):
        return self.layers(x)
