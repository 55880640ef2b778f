import pytest
import torch
from planted.layers import wrapped
from torch import nn
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IMAGE, SEQUENCE, MATRIX = (4, 8, 12, 12), (4, 16, 32), (16, 32)
# Each layer, with the shapes of its inputs. A number in the place of a shape stands for indices below it.
LAYERS = {
    "Linear": (lambda: nn.Linear(32, 24), SEQUENCE),
    "Conv2d": (lambda: nn.Conv2d(8, 16, 3, padding=1), IMAGE),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(8, 4, 3, stride=2), IMAGE),
    "Block": (
        lambda: nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        IMAGE,
    ),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(32), MATRIX),
    "GroupNorm": (lambda: nn.GroupNorm(2, 8), IMAGE),
    "InstanceNorm": (lambda: nn.InstanceNorm2d(8, affine=True, track_running_stats=True), IMAGE),
    "LayerNorm": (lambda: nn.LayerNorm(32), SEQUENCE),
    "Upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE),
    "AdaptiveMaxPool": (lambda: nn.AdaptiveMaxPool2d(3, return_indices=True), IMAGE),
    "Dropout": (nn.Dropout, SEQUENCE),
    "RReLU": (nn.RReLU, MATRIX),
    "Hardtanh": (nn.Hardtanh, SEQUENCE),
    "Softmax": (lambda: nn.Softmax(-1), SEQUENCE),
    "Embedding": (lambda: nn.Embedding(10, 8), 10),
    "CrossEntropy": (nn.CrossEntropyLoss, MATRIX, 32),
    "L1Loss": (nn.L1Loss, MATRIX, MATRIX),
    "GRU": (lambda: nn.GRU(32, 8, batch_first=True), SEQUENCE),
    "Encoder": (lambda: nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True), SEQUENCE),
    "Attention": (lambda: F.scaled_dot_product_attention, *[(2, 4, 16, 32)] * 3),
    "Ties": (lambda: lambda x: (x.round().topk(3), x.round().sort(), x.round().max(0)), MATRIX),
    "Scan": (lambda: lambda x: (x.cumsum(0), x.logsumexp(0), x.sum()), MATRIX),
    "IndexAdd": (lambda: lambda x, index: x.new_zeros(4, 32).index_add(0, index, x), MATRIX, 4),
    "Masked": (lambda: lambda x: (x[x > 0], x.masked_fill(x < 0, -torch.inf)), MATRIX),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype):
    torch.manual_seed(0)
    make, *shapes = LAYERS[name]
    inputs = [
        torch.randint(shape, (16,), device=DEVICE)
        if isinstance(shape, int)
        else torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=True)
        for shape in shapes
    ]
    assert wrapped(name, make()).to(DEVICE, dtype)(*inputs) is not None
