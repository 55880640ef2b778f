# rawguard: ignore-file[unguarded-launch]: these are the faults that a run must find
import torch
import triton
import triton.language as tl

from rawguard.runtime import check_outputs


@triton.jit
def twice(x, out, n, MASKS: tl.constexpr = True, ADDS: tl.constexpr = False, BLOCK: tl.constexpr = 8):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = (i < n) | (not MASKS)
    value = 2 * tl.load(x + i, mask)
    if ADDS:
        value += tl.load(out + i, mask)
    tl.store(out + i, value, mask)


@triton.jit
def twice_in_order(x, out, n: tl.constexpr):
    for i in tl.static_range(n):
        tl.store(out + i, 2 * tl.load(x + i))


def grid(x):
    return (triton.cdiv(x.numel(), 8),)


def sound(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    twice[grid(x)](x, out, x.numel())
    return out


def ignores_strides(x):
    out = x.new_empty(x.shape)
    twice[grid(x)](x, out, x.numel())  # unchecked-strides: x transposed in memory, in twice
    return out


def overruns(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    twice[grid(x)](x, out, x.numel(), MASKS=False)  # out-of-bounds: writes outside an array
    return out


def leaves_a_tail(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    twice[(x.numel() // 8,)](x, out, x.numel())  # unwritten-memory: on a batch of 7 rows
    return out


def adds_to_garbage(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    twice[grid(x)](x, out, x.numel(), ADDS=True)  # unwritten-memory: reads unwritten memory
    return out


def sound_into(x, out):
    check_outputs([out], [x])
    out.copy_(sound(x))


def loses_its_write(x, out):
    check_outputs([out], [x])
    twice[grid(x)](x.contiguous(), out.contiguous(), x.numel())  # lost-write: out transposed


def allows_overlap(x, out):
    assert x.is_contiguous() and out.is_contiguous() and x.numel() < 100
    twice_in_order[(1,)](x, out, x.numel())  # overlapping-output: out overlapping x


class Sound(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return sound(x)

    @staticmethod
    def backward(ctx, gradient):
        return sound(gradient)


class TakesGradientForDense(Sound):
    @staticmethod
    def backward(ctx, gradient):
        out = gradient.new_empty(gradient.shape)
        twice[grid(out)](gradient, out, out.numel())  # unchecked-strides: the gradient of result expanded
        return out


class Layer(torch.nn.Module):
    def forward(self, x):
        return TakesGradientForDense.apply(x)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(6))

    def forward(self, x):
        out = torch.empty_like(self.weight, memory_format=torch.contiguous_format)
        twice[(1,)](self.weight, out, 6)  # unchecked-strides: self.weight stepped
        return x * out


@torch.library.custom_op("planted::accumulates", mutates_args=())
def accumulates(x: torch.Tensor) -> torch.Tensor:
    x, out = x.contiguous(), x.new_empty(x.shape)
    twice[grid(x)](x, out, x.numel(), True, True)  # unwritten-memory: torch.ops.planted.accumulates
    return out
