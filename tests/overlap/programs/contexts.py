"""An overlapping write in each place that can call PyTorch. `# fault` marks the lines to report."""

import concurrent.futures
import copy
import pickle

import torch
from torch import nn


def shifted():
    x = torch.arange(64.0).view(8, 8)
    return x[:, 1:], x[:, :-1]


def in_a_thread():
    out, x = shifted()
    out.copy_(x)  # fault


with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(in_a_thread).result()

with torch.inference_mode(), torch.device("cpu"):
    for _ in range(3):
        out, x = shifted()
        out += x  # fault


class Careless(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        grad = grad.clone()
        grad[:, 1:] = grad[:, :-1]  # fault
        return grad


Careless.apply(torch.ones(4, 4, requires_grad=True)).square().sum().backward()


@torch.library.custom_op("contexts::scale", mutates_args=["result"])
def scale(source: torch.Tensor, result: torch.Tensor) -> None:
    result.numpy()[...] = 2 * source.numpy()


@torch.library.custom_op("contexts::square", mutates_args=["result"])
def square(source: torch.Tensor, result: torch.Tensor) -> None:
    torch.mm(source, source, out=result)  # fault


library = torch.library.Library("contexts", "FRAGMENT")
library.define("swap(Tensor(a!)[] pair) -> ()")
library.define("swap.one(Tensor(a!) only) -> ()")
library.impl("swap", lambda pair: None, "CPU")
library.impl("swap.one", lambda only: None, "CPU")

out, x = shifted()
scale(x, out)  # fault
torch.ops.contexts.scale(x, result=out)  # fault
scale(x, x)
scale(x.clone(), out)
x = torch.ones(8, 8)
square(x, x)
torch.ops.contexts.swap([x[:5], x[4:]])  # fault
torch.ops.contexts.swap([x[:4], x[4:]])
torch.ops.contexts.swap(x[0].expand(2, 8))  # fault

torch.mm(x[:4], x, out=x[2:2])  # fault

# A CPU takes the positions of a list in turn, and `topk` there copies each row first.
torch._foreach_add_([x, x], 1)
torch.topk(x, 8, out=(x, torch.empty(8, 8, dtype=torch.long)))


@torch.compile(backend="eager", fullgraph=True)
def compiled(x):
    return x.unflatten(1, (2, 2)).sin()  # does not compile under a function mode


compiled(torch.ones(4, 4))
assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
out, x = shifted()
out -= x  # fault


# What works without rawguard still works.
class Logged(torch.Tensor):
    calls = ()

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        cls.calls += (func,)
        return super().__torch_function__(func, types, args, kwargs)


logged = torch.ones(2).as_subclass(Logged)
torch.add(logged, 1, out=logged)
assert Logged.calls == (torch.add,)

layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
batch = torch.ones(1, 2, 8)
assert torch.jit.script(layer)(batch).shape == pickle.loads(pickle.dumps(copy.deepcopy(layer)))(batch).shape
with torch.no_grad():
    assert torch.compile(layer, backend="eager", fullgraph=True)(batch).equal(layer(batch))
assert torch.fx.symbolic_trace(nn.Sequential(nn.ReLU(inplace=True)))(batch) is batch
assert torch.export.export(nn.Linear(8, 2), (batch,)).module()(batch).shape == (1, 2, 2)
assert torch.jit.trace(lambda v: v[:, 1:].mul_(2), batch)(batch).shape == (1, 1, 8)
assert nn.LazyLinear(2)(batch).shape == (1, 2, 2)
assert torch.vmap(lambda row: row.mul_(2))(torch.ones(2, 2)).sum() == 8
assert torch.func.grad(lambda v: v.clone().add_(v).sum())(torch.ones(2)).sum() == 4
sparse = torch.eye(3).to_sparse()
assert sparse.mul_(sparse).add_(sparse).to_dense().sum() == 6
nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged)
assert nested.mul_(nested).values().sum() == 5
meta = torch.empty(4, 4, device="meta")
meta[:, 1:] = meta[:, :-1]
mask = torch.tensor([True, False])
mask[mask] = False
x[torch.tensor(0), 1:] = x[1, :-1]
x[True] = 1
x[[0, 1], [2, 3]] = 0
x[[]] = 0
