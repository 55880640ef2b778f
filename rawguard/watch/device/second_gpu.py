"""`--second-gpu`: the environment in which a process sees one GPU as two, and what PyTorch needs besides."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from rawguard.findings.errors import UsageError
from rawguard.runtime import driver
from rawguard.runtime.devices import counting
from rawguard.watch import session
from rawguard.watch.device import build
from rawguard.watch.session import faults, imports, patches

_OLDEST_DRIVER = 12000
_ALLOCATOR_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


def variables(flag: str) -> dict[str, str]:
    """Return what to add to a program's environment, or raise UsageError with why `flag` cannot work."""
    if sys.platform != "linux":
        raise UsageError(f"{flag} needs Linux")
    if driver.shows_second_gpu():
        return {}
    count = counting.predict() or counting.start()
    if not isinstance(count, int):
        raise UsageError(f"{flag} needs an NVIDIA GPU: {count}")
    if driver.version() < _OLDEST_DRIVER:
        raise UsageError(f"{flag} needs a driver for CUDA 12 or later")
    try:
        library = build.library("second_gpu", driver.file_at(driver.library().cuInit))
    except build.BuildError as error:
        raise UsageError(f"{flag} cannot work: {error}") from None
    # A sanitizer's runtime, which is also preloaded, insists on being first.
    added = {"LD_PRELOAD": ":".join(filter(None, [os.environ.get("LD_PRELOAD"), library]))}
    if count > 1:
        added["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return added


def install() -> None:
    if driver.shows_second_gpu():
        imports.when_imported("torch", _adapt_torch)
    else:
        faults.fail("a process was started without the run's LD_PRELOAD, so it has no second GPU")


def _adapt_torch(torch: Any) -> None:
    run = session.current()
    is_elsewhere = run is not None and run.settings.elsewhere
    if not torch.backends.cuda.is_built() or torch.version.hip:
        if is_elsewhere:
            faults.fail(f"--elsewhere needs a CUDA build of PyTorch, and this is {torch.__version__}")
        return
    _show_to_torch(torch)
    if is_elsewhere:
        importlib.import_module(f"{__package__}.elsewhere").install()


def _show_to_torch(torch: Any) -> None:
    """Correct what PyTorch learns from NVML, and take copies between devices from NCCL. Both see one GPU."""

    def count(original: Callable[[], int]) -> int:
        real = original()
        return 2 if real > 0 else real

    def index(original: Callable[[Any], int], device: Any) -> int:
        return original(0 if torch.cuda._get_device_index(device, optional=True) == 1 else device)

    def broadcast(_: object, tensor: Any, devices: list[int]) -> list[Any]:
        return [tensor.cuda(device) for device in devices]

    def broadcast_many(_: object, tensors: list[Any], devices: list[int], *__: object) -> list[list[Any]]:
        return [[tensor.cuda(device) for tensor in tensors] for device in devices]

    patches.wrap(torch.cuda, "_device_count_nvml", count)
    patches.wrap(torch.cuda, "_get_nvml_device_index", index)
    patches.wrap(torch.cuda.nccl, "is_available", lambda *_: False)
    patches.wrap(torch._C, "_broadcast", broadcast)
    patches.wrap(torch._C, "_broadcast_coalesced", broadcast_many)
    if any("cudaMallocAsync" in os.environ.get(name, "") for name in _ALLOCATOR_SETTINGS):
        faults.cannot_check(
            ["wrong-device"],
            "with the cudaMallocAsync allocator, the devices of tensors are not checked\n"
            "Use PyTorch's native allocator, or add --ignore wrong-device.",
        )
