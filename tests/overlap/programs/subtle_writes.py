"""Writes that one call's arguments do not settle. `# fault` marks the lines to report.

Each is also held to the value that it should give, so the marks cannot be wrong.
"""

import torch


def fresh(rows=4):
    x = torch.arange(rows * 6.0).view(rows, 6)
    return x, x.clone()


# Part of an expanded axis

expanded = torch.zeros(6).expand(3, 6)
expanded[0, 3:] = 1  # fault
assert expanded[1].any()
expanded[1] += 1  # fault
expanded[:2].zero_()  # fault
for row in expanded:
    row[0] = 5  # fault
torch.add(torch.ones(6), 1, out=expanded.select(0, 2))  # fault
expanded[:, 3:].zero_()
expanded[:, 0].fill_(7)
expanded[0].unsqueeze_(0)
expanded[0].clone().add_(1)
expanded[[0, 1]].add_(1)
torch.zeros(6).expand(1, 6)[0] = 1

# Tuple assignments

x, old = fresh()
x[0], x[2] = x[2], x[0]  # fault
assert not x[2].equal(old[0])
x, old = fresh()
x[0, 0], x[1, 1], x[2, 2] = x[1, 1], x[2, 2], x[0, 0]  # fault
assert x[2, 2] != old[0, 0]
x, old = fresh()
x[:2], x[2:] = x[2:], x[:2]  # fault
assert not x[2:].equal(old[:2])
for _ in range(3):
    x, old = fresh()
    x[0], x[2] = x[2].clone(), x[0].clone()
    x[[0, 2]] = x[[2, 0]]
    x[1], x[1] = x[1], x[1]
    assert x.equal(old)
    x[0], x[1] = x[1], x[2]
    assert x[:2].equal(old[1:3])
    x[0] = x[1] = x[3]
    x[2] = x[0]
    assert x.equal(old[3].expand(4, 6))

# Lists of tensors, and the parts of a complex one

torch._foreach_copy_([expanded[1]], [torch.full((6,), 9.0)])  # fault
assert expanded.eq(9).all()
x, old = fresh()
torch._foreach_copy_([x[0], x[1]], [x[1], x[0]])  # fault
assert not x[1].equal(old[0])
x, old = fresh()
torch._foreach_copy_([x[0], x[1], x[3]], [x[1], x[2], x[3]])
assert x[:2].equal(old[1:3])
z = torch.complex(*fresh())
z[:, 1:].real = z[:, :-1].real  # fault
z[:, 1:].imag = z[:, :-1].imag  # fault
z.real = z.imag = old
assert z.equal(torch.complex(old, old))

# Index arrays

long = torch.arange(80_002.0).view(-1, 2)
long[torch.arange(40_000, 19_999, -1), 1:] = long[:20_001, 1:]  # fault

x, old = fresh(8)
high, low = torch.tensor([6, -1]), torch.tensor([1, 2])
x[high, 1:] = x[:2, 1:]
x[[4, 5], 1:] = x[:2, 1:]
x[old[:, 0] > 30, 1:] = x[:2, 1:]
assert x[4:, 1:].equal(old[:2, 1:].repeat(2, 1))
x, old = fresh(8)
x[low, 1:] = x[:2, 1:]  # fault
assert not x[1:3, 1:].equal(old[:2, 1:])
x, old = fresh(8)
x[:, 1:].index_add_(0, low + 4, x[:2, 1:])
torch.index_select(x[:, 1:], 0, low + 1, out=x[:2, 1:])
assert x[:2, 1:].equal(old[2:4, 1:])
x[:, 1:].index_copy_(0, low, x[:2, 1:])  # fault
assert not x[1:3, 1:].equal(old[2:4, 1:])

# Operators that look elementwise, but write their output first

x, old = fresh()
torch.normal(x, 0 * old, out=x)  # fault
assert not x.equal(old)
x, old = fresh()
torch.histogram(x[0], 6, out=(x[0], torch.empty(7)))  # fault
assert not x[0].equal(old[0].histogram(6).hist)

# vmap, whose hidden axis makes the views too strided for PyTorch's own check


def shift(row):
    row[1:] = row[:-1]  # fault
    return row


def add_shifted(row):
    return row[1:].add_(row[:-1])  # fault


def interleave(row):
    row[::2] = row[1::2]
    row[::2] = row[0]
    return row.mul_(row)


x, old = fresh()
assert not torch.vmap(shift)(x)[:, 1:].equal(old[:, :-1])
x, old = fresh()
assert not torch.vmap(torch.vmap(add_shifted), 1)(x[None]).equal((old[:, 1:] + old[:, :-1])[:, None])
for axis in (0, 1):
    x, old = fresh()
    assert torch.vmap(interleave, axis)(x).equal(torch.stack([*map(interleave, old.unbind(axis))]))
