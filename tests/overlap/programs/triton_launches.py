"""Triton launches, on a GPU or under TRITON_INTERPRET=1. A comment marks each line to report, with its rule.

Each result is also held to PyTorch's, so a launch that is not marked is known to be right.
"""

import contextlib
import os

import torch
import triton
import triton.language as tl

IS_INTERPRETED = bool(os.environ.get("TRITON_INTERPRET"))
DEVICE = "cpu" if IS_INTERPRETED else "cuda"


def matrix(rows=6, columns=10):
    return torch.arange(float(rows * columns), device=DEVICE).view(rows, columns)


@triton.jit
def twice(x, out, n, BLOCK: tl.constexpr = 64):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, (2 * tl.load(x + i, i < n)).to(out.dtype.element_ty), i < n)


@triton.jit
def row_at(base, row_stride, column_stride):
    return base + tl.program_id(0) * row_stride + tl.arange(0, 16) * column_stride


@triton.jit
def both_rows(x, y, row_stride, column_stride):
    return row_at(x, row_stride, column_stride), row_at(y, row_stride, column_stride)


@triton.jit
def put(values, mask, where, ADD: tl.constexpr):
    if ADD:
        tl.atomic_add(where, values, mask)
    else:
        tl.store(value=values, pointer=where, mask=mask)


@triton.jit
def add(x, y, out, columns, row_stride, column_stride, HAS_Y: tl.constexpr, INTO: tl.constexpr):
    mask = tl.arange(0, 16) < columns
    xs, ys = both_rows(x, y, row_stride, column_stride)
    total = tl.load(xs, mask)
    if HAS_Y:
        total += tl.load(ys, mask)
    if INTO == "x":
        put(total, mask, xs, False)
    else:
        put(total, mask, row_at(out, columns, 1), ADD=INTO == "sum")


@triton.jit
def row_sums(x, out, columns, row_stride):
    i = tl.arange(0, 16)
    tl.store(
        out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * row_stride + i, i < columns, 0), 0)
    )


# Overlap

size = 256 if IS_INTERPRETED else 1 << 24  # a race needs more blocks than a GPU runs at once
v = torch.rand(size + size // 64, device=DEVICE)
expected = 2 * v[:size]
twice[(size // 64,)](v[:size], v[-size:], size)  # overlapping-output
assert not v[-size:].equal(expected)

x, out = matrix(), matrix()
twice[(1,)](x, x, 60)
twice[(1,)](x.view(-1), x[:3], 30)
twice[(1,)](x[3:], x[:3], 30)
assert x.equal(matrix()[3:].repeat(2, 1) * torch.tensor([4] * 3 + [2] * 3, device=DEVICE)[:, None])

x = matrix(7)
add[(6,)](x[:-1], x[1:], out, 10, 10, 1, True, "out")  # only read
assert out.equal(x[:-1] + x[1:])
add[(6,)](x[:-1], x[1:], out, 10, 10, 1, False, "x")  # never used
assert x.equal(matrix(7))
add[(6,)](x[1:], x[:-1], out, 10, 10, 1, True, INTO="x")  # overlapping-output
add[(6,)](x[:-1], out, x[1:], 10, 10, 1, HAS_Y=False, INTO="sum")  # overlapping-output
x = matrix()
add[(6,)](x[:, ::2], x[:, 1::2], out, 5, 10, 2, True, "x")
assert x[:, ::2].equal(matrix()[:, ::2] + matrix()[:, 1::2])

# Strides

x, out = matrix(), matrix(10, 6)
twice[(1,)](x.T, out, 60)  # unchecked-strides
assert not out.equal(2 * x.T)
twice[(1,)](x[:, :3], out[:3], 18)  # unchecked-strides
assert not out[:3].view(6, 3).equal(2 * x[:, :3])
twice[(1,)](x[0].expand(6, 10), out, 60)  # unchecked-strides
assert not out.view(6, 10).equal(2 * x[0].expand(6, 10))
twice[(1,)](x[0], out[:, 0], 10)  # unchecked-strides
assert not out[:, 0].equal(2 * x[0])
like = torch.empty_like(x.T)
twice[(1,)](x.T, like, 60)
assert like.equal(2 * x.T)
twice[(1,)](x[:1, :5], out, 5)
twice[(1,)](x.T[:0], out, 0)

sums = torch.empty(10, device=DEVICE)
row_sums[(10,)](x.T, sums, 6, x.T.stride(0))  # unchecked-strides
assert not sums.equal(x.T.sum(1))
row_sums[(6,)](x[:, :4], sums, 4, x.stride(0))
assert sums[:6].equal(x[:, :4].sum(1))
cube = matrix().view(2, 3, 10)[..., :4]
row_sums[(6,)](cube, sums, 4, cube.stride(1))
assert sums[:6].equal(cube.sum(2).view(6))
images = matrix().view(2, 3, 2, 5).permute(0, 3, 1, 2)  # channels last
row_sums[(10,)](images, sums, images.shape[1], images.shape[1])
assert sums.equal(images.sum(1).view(-1)[:10])
add[(10,)](x.T, x[:, ::3], out, 6, *x.T.stride(), False, "out")
assert out.equal(x.T)

square = matrix(6, 6).T
row_sums[(6,)](square, sums, 6, 1)  # wrong, but the size could pass for the stride


# Strides that arrive through *args


@triton.jit
def first_column(x, out, *steps):
    tl.store(out + tl.program_id(0), tl.load(x + tl.program_id(0) * steps[1]))


# Not every Triton runs such a kernel, but the launch is checked first.
with contextlib.suppress(Exception):
    first_column[(6,)](x[:, :4], sums, 1, 10)
with contextlib.suppress(Exception):
    first_column[(6,)](x[:, :4], sums, 1, 4)  # unchecked-strides


# An autotuner


def tuned(kernel):
    configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
    return triton.autotune(configs[: 1 if IS_INTERPRETED else 2], ["n"])(kernel)


@tuned
@triton.heuristics({"EVEN": lambda arguments: arguments["n"] % 64 == 0})
@triton.jit
def copy(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    i = tl.arange(0, 16)
    source, target = x + i, out + i
    for start in tl.static_range(0, BLOCK, 16):
        tl.store(target, tl.load(source, start + i < n), start + i < n)
        source += 16
        target += 16


copy[(1,)](x, out, 60)
assert out.view(6, 10).equal(x)
copy[(1,)](x.T, out, 60)  # unchecked-strides
copy[lambda _: (1,)](x[:-1], x[1:], 50)  # overlapping-output


# torch.compile, which takes a launch into its graph


@torch.compile(backend="aot_eager", fullgraph=True, disable=IS_INTERPRETED)
def compiled(x):
    out = torch.empty_like(x)
    twice[(1,)](x, out, 60, 64)
    return out + 1


assert compiled(x).equal(2 * x + 1)
