"""Values and gradients against PyTorch's, on seeded layouts with up to a million results."""

import random

import pytest
import torch

from rawguard import kernels
from rawguard.kernels.problem import MOMENTS, WITH_INDEX
from tests.reductions.cases import OPERATIONS
from tests.reductions.oracle import DEVICES, TOLERANCES, pytorchs


def random_sizes(rng, product, most):
    sizes = []
    for _ in range(rng.randint(0, most - 1)):
        sizes.append(rng.choice((2, 3, 8, round(product ** rng.random()))))
        product = -(-product // sizes[-1])
    return [*sizes, product]


def random_view(rng, shape, dtype, device):
    """A tensor that is permuted, and now and then cropped or stepped. It has many ties."""
    order = rng.sample(range(len(shape)), len(shape))
    x = torch.empty(
        [shape[axis] + 2 * (shape[axis] > 8 and rng.random() < 0.2) for axis in order], device=device
    )
    if rng.random() < 0.1:
        x = torch.stack([x, x], -1)
    x = x.normal_(1, 2).mul_(8).round_().div_(8).to(dtype)
    x = x[..., 0] if x.ndim > len(shape) else x
    for place, axis in enumerate(order):
        x = x.narrow(place, (x.shape[place] - shape[axis]) // 2, shape[axis])
    return x.permute([order.index(axis) for axis in range(len(shape))])


def assert_same_with_gradient(rng, operation, x, axis):
    x, wide = x.requires_grad_(), x.detach().double().requires_grad_()
    label = f"{operation} {x.dtype} {x.shape} {x.stride()} axis {axis}"
    tolerance = TOLERANCES[str(x.dtype).removeprefix("torch.")]

    def assert_close(got, wanted, rtol, atol):
        torch.testing.assert_close(
            got.double(), wanted.double(), rtol=rtol, atol=atol, msg=lambda m: m + label
        )

    ours, theirs = getattr(kernels, operation)(x, axis), pytorchs(operation, wide, axis)
    for got, wanted in zip(ours, theirs, strict=True):
        assert_close(got, wanted, *[tolerance if operation in MOMENTS else 0] * 2)
    used = [0] if operation in WITH_INDEX else rng.choice(([0], [1], [0, 1], [0, 1]))
    # Gradients come in any layout, and the variance's are large enough to stay normal in 16 bits.
    scale = min(x.numel() // ours[0].numel(), 1024) if operation in MOMENTS else 1
    weights = [random_view(rng, ours[0].shape, x.dtype, x.device).mul_(scale) for _ in used]
    (got,) = torch.autograd.grad([ours[i] for i in used], x, weights)
    (wanted,) = torch.autograd.grad([theirs[i] for i in used], wide, [each.double() for each in weights])
    # As in PyTorch, the gradient starts from the rounded mean, whose error a small deviation magnifies.
    blur = 1 + 4 * (
        theirs[1].abs() / theirs[0].clamp(min=1e-3) if operation == "std_mean" else theirs[1].abs()
    )
    blur = blur.detach()
    for each in sorted(axis if isinstance(axis, tuple) else [axis]):
        blur = blur.unsqueeze(each)
    largest = max(float(each.abs().max()) for each in weights) / scale
    allowed = tolerance * (wanted.abs() + largest * (blur if operation in MOMENTS else 0.1))
    assert ((got - wanted).abs() <= allowed).all(), label


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_values_and_gradients(operation, dtype, device):
    rng = random.Random(operation + dtype + device)
    torch.manual_seed(0)
    elements = 2**24 if device == "cuda" else 2**20
    for results in (1, 50, 9000, 40_000, 2**20):
        longest = max(3, elements // results)
        kept = random_sizes(rng, results, 3)
        count = rng.choice((longest, round(longest ** rng.random()) + 1))
        reduced = random_sizes(rng, count, 1 if operation in WITH_INDEX else 2)
        rank = len(kept) + len(reduced)
        axes = sorted(rng.sample(range(rank), len(reduced)))
        shape = [(reduced if axis in axes else kept).pop() for axis in range(rank)]
        x = random_view(rng, shape, getattr(torch, dtype), device)
        assert_same_with_gradient(rng, operation, x, axes[0] if len(axes) == 1 else tuple(axes))


@pytest.mark.parametrize("device", DEVICES)
def test_the_classes_of_a_batch_of_images(device):
    torch.manual_seed(0)
    assert_same_with_gradient(random.Random(0), "max", torch.randn(2, 21, 128, 128, device=device), 1)
