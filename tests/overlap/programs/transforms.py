"""Prints as JSON the graphs, results and warnings of small models under each of PyTorch's transforms."""

import json
import warnings

import torch
from torch import nn
from torch.export import Dim, export
from torch.func import functionalize, grad, vmap
from torch.fx.experimental.proxy_tensor import make_fx

from rawguard.runtime import check_outputs


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(6, 6), nn.ReLU(inplace=True), nn.LayerNorm(6))

    def forward(self, x):
        y = self.inner(x) * 2
        y += x
        return y.clamp_(-3)


class Rotary(nn.Module):
    def forward(self, x):
        y = x.clone()
        y[..., ::2] = -y[..., 1::2]
        y[..., :2], y[..., 2:4] = x[..., 2:4], x[..., :2]
        y[..., torch.tensor([4, 5])] = x[..., :2]
        y[..., 0].sub_(y[..., 1])
        return y


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(6, 2, 8, dropout=0, batch_first=True)

    def forward(self, x):
        return self.layer(x)


class Checked(nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        check_outputs([y], [x])
        return y.copy_(x)


def exported(model, x):
    program = export(model, (x,), dynamic_shapes={"x": {0: Dim("batch", min=2, max=64)}}, strict=False)
    return program.graph_module.code, program.module()(torch.cat([x, x]))


def compiled(model, x):
    graphs = []

    def backend(module, _):
        graphs.append(module.code)
        return module.forward

    torch.compiler.reset()
    function = torch.compile(model, backend=backend, dynamic=True)
    function(x)
    return graphs, function(torch.cat([x, x]))


def traced(transform, **options):
    def trace(model, x):
        function = transform(model)
        return make_fx(lambda x: function(x), **options)(x).code, function(x)

    return trace


TRANSFORMS = {
    "export": exported,
    "compile": compiled,
    "vmap": traced(vmap),
    "functionalize": traced(functionalize),
    "functionalize, no views": traced(lambda model: functionalize(model, remove="mutations_and_views")),
    "grad": traced(lambda model: grad(lambda x: model(x).sum())),
    "symbolic": traced(lambda model: model, tracing_mode="symbolic", _allow_non_fake_inputs=True),
}

torch.manual_seed(0)
found = {}
for model in (Residual(), Rotary(), Attention(), Checked()):
    for name, transform in TRANSFORMS.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graph, result = transform(model, torch.randn(4, 3, 6))
        places = [(each.filename, each.lineno) for each in caught if each.category is UserWarning]
        found[f"{type(model).__name__}, {name}"] = graph, result.tolist(), places
print(json.dumps(found))
