"""Tests that name "cuda:0" throughout, and pass."""

import cupy
import pytest
import torch
from planted import on_gpu

KINDS = ["sound", "overflows", "default_stream", "unguarded"]


@pytest.mark.parametrize(
    "name", ["misaligned_in_c", "switches_in_c", *(f"{k}_in_{w}" for k in KINDS for w in ("c", "triton"))]
)
def test_pytorch(name):
    x = torch.rand(4, 256, device="cuda:0")
    assert getattr(on_gpu, name)(x).equal(2 * x)


@pytest.mark.parametrize("name", ["sound_in_cupy", "ignores_strides_in_cupy"])
def test_cupy(name):
    x = cupy.random.rand(4, 256, dtype="float32")
    assert (getattr(on_gpu, name)(x) == 2 * x).all()
