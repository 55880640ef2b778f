"""Device and stream guards in Python, by the dotted name of what is called."""

DEVICE_GUARDS = frozenset(
    {
        "torch.cuda.device",
        "torch.cuda.device_of",
        "torch.accelerator.device_index",
        "cupy.cuda.Device",
        "rawguard.runtime.DeviceGuard",
    }
)
STREAM_GUARDS = frozenset({"torch.cuda.stream", "torch.cuda.StreamContext"})
SELECTIONS = frozenset(
    {
        "torch.cuda.set_device",
        "torch.accelerator.set_device_index",
        "cupy.cuda.runtime.setDevice",
        "cupy.cuda.Device().use",
        "rawguard.runtime.set_device",
        "rawguard.runtime.exchange_device",
    }
)


def last_parts(names: frozenset[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in names}
