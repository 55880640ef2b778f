"""Tests that pass, or would if fresh memory were zero, and that give only contiguous arrays."""

import os

import numpy
import pytest
import torch
from planted import in_c, in_triton, loops

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
NAMES = ["sound", "ignores_strides", "overruns", "leaves_a_tail"]
NAMES_WITH_OUT = ["sound_into", "loses_its_write", "allows_overlap"]


@pytest.fixture(params=["c", "triton"])
def twins(request):
    x = numpy.random.default_rng(0).standard_normal((4, 6), "float32")
    return (in_c, x) if request.param == "c" else (in_triton, torch.tensor(x, device=DEVICE))


@pytest.mark.parametrize("name", NAMES)
def test_returned(twins, name):
    module, x = twins
    assert (getattr(module, name)(x) == 2 * x).all()


def test_adds_to_garbage(twins):
    module, x = twins
    assert module.adds_to_garbage(x).shape == x.shape


@pytest.mark.parametrize("name", NAMES_WITH_OUT)
def test_written(twins, name):
    module, x = twins
    out = x * 0
    getattr(module, name)(x, out=out)
    assert (out == 2 * x).all()


@pytest.mark.parametrize(
    "function",
    [in_triton.Sound.apply, in_triton.TakesGradientForDense.apply, in_triton.Layer()],
    ids=["sound", "apply", "layer"],
)
def test_backward(function):
    x = torch.rand(4, 6, device=DEVICE, requires_grad=True)
    function(x).backward(torch.ones_like(x))
    assert (x.grad == 2).all()


def test_parameter():
    layer, x = in_triton.Scale().to(DEVICE), torch.rand(4, 6, device=DEVICE)
    assert layer(x).equal(x * (2 * layer.weight))


def test_operator():
    assert in_triton.accumulates(torch.rand(4, 6, device=DEVICE)).shape == (4, 6)


def test_extension():
    assert loops.total(numpy.arange(6, dtype="float32")) == 15  # unchecked-strides: planted.loops.total
