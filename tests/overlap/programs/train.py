"""Trains a small transformer, and prints its losses and the time of a step as JSON."""

import argparse
import json
import os
import statistics
import time

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cpu")
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--length", type=int, default=16)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--compile", metavar="BACKEND")
parser.add_argument("--deterministic", action="store_true")
parser.add_argument("--wait", action="store_true", help="when ready, say so and wait for a line of input")
options = parser.parse_args()
WORDS = 64


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(WORDS, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(width, WORDS, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, padding=None):
        return self.head(self.encoder(self.embed(tokens), src_key_padding_mask=padding))


if options.deterministic:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
torch.set_num_threads(1)
torch.backends.cuda.enable_mem_efficient_sdp(False)  # its gradient is not the same from run to run
model = Model(options.width).to(options.device)
forward = torch.compile(model, backend=options.compile, fullgraph=True) if options.compile else model
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
tokens = torch.randint(WORDS, (options.batch, options.length + 1)).to(options.device)

if options.wait:
    input("ready\n")

losses, seconds = [], []
for _ in range(options.steps):
    start = time.perf_counter()
    loss = nn.functional.cross_entropy(forward(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
    losses.append(loss.item())
    seconds.append(time.perf_counter() - start)

with torch.inference_mode():  # with padding, the fused path gives other numbers than the plain one
    evaluation = (
        model.eval()(tokens, (torch.arange(options.length + 1) > 9).expand_as(tokens).to(options.device))
        .sum()
        .item()
    )

graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"] if options.compile else 0
print(
    json.dumps(
        {"losses": losses, "evaluation": evaluation, "graphs": graphs, "step": statistics.median(seconds[2:])}
    )
)
