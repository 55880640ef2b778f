"""The faults that `rawguard run` reports, and which watchers a choice among them needs."""

from __future__ import annotations

from collections.abc import Collection

from rawguard.findings.catalog import GROUPS, RUN_FAULTS, Catalog, RuleInfo
from rawguard.findings.errors import UsageError, unknown

# Each fault's summary, and its cure where the report has none of its own.
TEXTS = {
    "cached-device-state": (
        "A launch that needs a kernel attribute which was set only on another device",
        "An attribute holds for one device. Set it before each launch, or once for each device.",
    ),
    "cuda-after-fork": (
        "A use of CUDA in a child that was forked after CUDA had started",
        "Use the 'spawn' start method, or fork before the first CUDA call.",
    ),
    "default-stream": (
        "A launch on the default stream while another stream is current",
        "Launch on the current stream, which in C++ is at::cuda::getCurrentCUDAStream().",
    ),
    "stray-context": (
        "A context on a device that the process may not use",
        "Select the device before this runs, on each new thread too, and switch with DeviceGuard rather "
        "than by setting the old device again.",
    ),
    "wrong-device": (
        "A launch on one device with the data or the stream of another",
        "Make the data's device current before taking the stream and launching: `with "
        "torch.cuda.device(x.device):` in Python, c10::cuda::CUDAGuard in C++.",
    ),
    "broadcast-output": (
        "A write to an array whose elements share memory",
        "Write to a copy in which each element has memory of its own.",
    ),
    "overlapping-output": (
        "An output that overlaps another argument in a way that its callee does not tolerate",
        "Copy the input first, or write to a separate array.",
    ),
    "kernel-signature": (
        "A launch whose arguments do not match the kernel's parameters",
        "Pass each argument with the type that the kernel declares.",
    ),
    "index-overflow": (
        "An offset that overflows 32 bits once an array has more than 2**31 elements",
        "Compute offsets in 64 bits, or refuse such a size.",
    ),
    "lost-write": (
        "A write that goes to a contiguous copy of an output, and never reaches the caller's array",
        "Copy the result back, or refuse an output that is not contiguous.",
    ),
    "out-of-bounds": (
        "A read or a write outside an array",
        "Mask each load and store by the array's size.",
    ),
    "unwritten-memory": (
        "A result that depends on memory which was allocated and never written",
        "Write every element before it is read or returned, or allocate with zeros.",
    ),
    "unchecked-strides": (
        "A tensor that is not contiguous, given to a kernel without its strides",
        "Make the tensor contiguous, or pass its strides.",
    ),
}
CATALOG = Catalog(
    RuleInfo(name, group, "error", TEXTS[name][0], "{}.\n\n{}".format(*TEXTS[name]))
    for name, group in RUN_FAULTS.items()
)
ONLY_BY_VARYING = frozenset({"index-overflow", "lost-write", "out-of-bounds", "unwritten-memory"})
_ALSO_FOUND_BY_KERNEL_GROUP = "overlapping-output"


def check_names(selectors: Collection[str]) -> list[str]:
    """Return the selectors if each is a fault's name, a group or `all`."""
    choices = [*GROUPS, *CATALOG, "all"]
    for selector in selectors:
        if selector not in choices:
            raise UsageError(unknown("group or rule", selector, choices))
    return list(selectors)


def choose(select: Collection[str], ignored: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """Return the groups to watch and the rules to report, given selectors and the rules to leave out."""
    rules = set(CATALOG.expand(check_names(select))).difference(ignored)
    groups = {RUN_FAULTS[rule] for rule in rules}
    if _ALSO_FOUND_BY_KERNEL_GROUP not in ignored:
        if _ALSO_FOUND_BY_KERNEL_GROUP in select:
            groups.add("kernel")
        if "kernel" in select:
            rules.add(_ALSO_FOUND_BY_KERNEL_GROUP)
    return [group for group in GROUPS if group in groups], sorted(rules)
