"""`check_call` on real fixes of ignored strides in fla-org/flash-linear-attention. Needs a GPU and einops.

python benchmarks/check_call_fixes.py COMMIT CHECKOUT

Run it on a checkout of the commit and on one of its parent.
"""

import importlib
import sys
import types
from pathlib import Path

import torch
import triton

from rawguard.testing import CallCheckError, check_call

DEVICE = "cuda"


def normal(*shape):
    return torch.randn(shape, device=DEVICE)


# Each commit's module, function and arguments.
CALLS = {
    "f5347537": lambda: (
        "modules.convolution.causal_conv1d_fwd",
        (normal(2, 48, 64), normal(64, 4), normal(64), None),
    ),
    "71ebc498": lambda: (
        "modules.conv.triton.ops.causal_conv1d_bwd",
        (normal(2, 48, 64), normal(2, 48, 64), None, normal(64, 4)),
    ),
    "f6da4a3b": lambda: (
        "ops.delta_rule.wy_fast.fwd_prepare_T",
        (normal(1, 2, 32, 64) / 8, normal(1, 2, 32), 16),
    ),
    "0fd3c681": lambda: (
        "modules.fused_cross_entropy.cross_entropy_loss",
        (normal(24, 100), torch.randint(100, (24,), device=DEVICE)),
    ),
}


def load(checkout, name):
    """Import one function, without the packages' own modules, which import every model."""
    for package in ("fla", "fla.modules", "fla.ops", "fla.ops.delta_rule"):
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [str(Path(checkout, *package.split(".")))]
    autotune = triton.autotune
    triton.autotune = lambda configs, *args, **kwargs: autotune(configs[:2], *args, **kwargs)  # for time
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"fla.{module}"), function)


def main(commit, checkout):
    torch.manual_seed(0)
    name, arguments = CALLS[commit[:8]]()
    try:
        ways = check_call(load(checkout, name), arguments)
    except CallCheckError as error:
        print(f"{checkout}: fails\n{error}")
    else:
        print(
            f"{checkout}: passes in {len(ways.passed)} ways; refused {ways.refused}; skipped {ways.skipped}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
