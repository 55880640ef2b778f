"""Plain PyTorch, as a project would wrap it. No fault is planted here."""

import torch


class Wrapped(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs):
        return self.inner(*inputs)


def wrapped(name, inner):
    """Give each layer a class of its own, so that none counts as a repeat of another."""
    return type(name, (Wrapped,), {})(inner)
