"""The Python side of `--second-gpu` and `--elsewhere`, in each process of the run."""

from __future__ import annotations

import importlib
from typing import Any

from rawguard.runtime import driver
from rawguard.watch import faults, imports, session


def install() -> None:
    if driver.shows_second_gpu():
        imports.when_imported("torch", _adapt_torch)
    else:
        faults.fail("a process was started without the run's LD_PRELOAD, so it has no second GPU")


def _adapt_torch(torch: Any) -> None:
    from rawguard.watch.device import second_gpu

    run = session.current()
    is_elsewhere = run is not None and run.settings.elsewhere
    if not torch.backends.cuda.is_built() or torch.version.hip:
        if is_elsewhere:
            faults.fail(f"--elsewhere needs a CUDA build of PyTorch, and this is {torch.__version__}")
        return
    second_gpu.show_to_torch(torch)
    if is_elsewhere:
        importlib.import_module(f"{__package__}.device.elsewhere").install()
