"""Gradients against PyTorch's own, and errors where there can be none."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from rawguard import kernels
from rawguard.runtime import InvalidValueError
from tests.reductions.cases import OPERATIONS
from tests.reductions.oracle import DEVICES, pytorchs


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_gradients_agree_with_pytorch_where_there_are_ties(operation, axis, keepdims):
    if operation in ("min", "max") and isinstance(axis, tuple):
        axis = 1
    torch.manual_seed(0)
    x = torch.randint(0, 3, (5, 4, 3)).double().permute(2, 0, 1).requires_grad_()
    ours = getattr(kernels, operation)(x, axis, keepdims=keepdims)
    for got, wanted in zip(ours, pytorchs(operation, x, axis, keepdims), strict=True):
        assert got.requires_grad == wanted.requires_grad
        if wanted.requires_grad:
            weights = torch.randn_like(got)
            torch.testing.assert_close(
                torch.autograd.grad(got, x, weights, retain_graph=True),
                torch.autograd.grad(wanted, x, weights.view_as(wanted), retain_graph=True),
            )


@pytest.mark.parametrize("shape", [(), (6,), (3, 4)])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_first_and_second_derivatives_agree_with_differences(operation, shape):
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    extra = {"correction": 0.5} if operation.endswith("mean") else {}

    def function(x):
        first, second = getattr(kernels, operation)(x, 0, **extra)
        return first * second.exp() if second.is_floating_point() else first.exp()

    assert torch.autograd.gradcheck(function, x) and torch.autograd.gradgradcheck(function, x)


def test_out_takes_no_part_in_a_gradient():
    x, out = torch.randn(3, 4, requires_grad=True), (torch.empty(4), torch.empty(4))
    with pytest.raises(InvalidValueError, match="x requires grad"):
        kernels.minmax(x, 0, out=out)
    with pytest.raises(InvalidValueError, match=r"out\[1\] requires grad"):
        kernels.minmax(x.detach(), 0, out=(out[0], torch.empty(4, requires_grad=True)))
    with torch.no_grad():
        assert torch.equal(kernels.minmax(x, 0, out=out).max, x.amax(0))


def test_overwriting_a_saved_tensor_is_noticed():
    saved = torch.ones(4)
    loss = (torch.randn(4, requires_grad=True) * saved).sum()
    kernels.minmax(torch.randn(3, 4), 0, out=(saved, torch.empty(4)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        assert kernels.minmax(torch.arange(3.0), out=(torch.empty(()), torch.empty(()))) == (0, 2)


def test_out_does_not_drop_a_forward_mode_tangent():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.ones(3), torch.ones(3))
        for empty in (torch.empty, lambda shape: np.empty(shape, "float32")):
            with pytest.raises(InvalidValueError, match="forward-mode"):
                kernels.minmax(x, out=(empty(()), empty(())))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("operation", ["var_mean", "std_mean"])
def test_a_float16_gradient_stays_finite_under_a_scaled_loss(operation, create_graph, device):
    torch.manual_seed(0)
    x = (10 * torch.randn(4, 4096, device=device)).half().requires_grad_()
    scale, wide = torch.full((4,), 30_000.0, device=device), x.detach().float().requires_grad_()
    spread = getattr(kernels, operation)(x, 1, correction=None)[0]
    (got,) = torch.autograd.grad(spread, x, scale.half(), create_graph=create_graph)
    (wanted,) = torch.autograd.grad(getattr(torch, operation)(wide, 1)[0], wide, scale)
    torch.testing.assert_close(got.float(), wanted, rtol=2e-3, atol=2e-3)


def test_a_lazily_negated_view():
    x = torch.tensor([1 + 2j, 1 + 5j]).conj().imag
    assert x.is_neg() and kernels.min(x) == (-5, 1)
    with pytest.raises(InvalidValueError, match="negated"):
        kernels.minmax(torch.ones(3, 2), 0, out=(x, torch.empty(2)))
