"""The guard beside PyTorch's and CuPy's, and the import beside CuPy's. Needs a GPU, PyTorch and CuPy.

python benchmarks/devices.py
rawguard run --second-gpu --select kernel benchmarks/devices.py    adds a switch of device, with one GPU
"""

import ctypes
import os
import statistics
import subprocess
import sys
import timeit

ROUNDS, CALLS = 61, 5_000
IMPORT_ROUNDS = 3


def guard_times() -> dict[str, float]:
    """Microseconds a statement: the median of interleaved rounds."""
    import cupy
    import torch

    from rawguard.runtime import DeviceGuard

    names = {"DeviceGuard": DeviceGuard, "torch": torch, "cupy": cupy, "x": torch.ones(4, device="cuda")}
    names.update(ours=DeviceGuard(0), torchs=torch.cuda.device(0), cupys=cupy.cuda.Device(0))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CuPy {cupy.__version__}")
    guards = (
        *("ours", "torchs", "cupys"),
        *("DeviceGuard(0)", "torch.cuda.device(0)", "cupy.cuda.Device(0)"),
        *("DeviceGuard(x)", "torch.cuda.device_of(x)"),
    )
    if torch.cuda.device_count() > 1:
        names.update(y=torch.ones(4, device="cuda:1"))
        guards += ("DeviceGuard(1)", "torch.cuda.device(1)", "DeviceGuard(y)", "torch.cuda.device_of(y)")
    timers = {guard: timeit.Timer(f"with {guard}: pass", globals=names) for guard in guards}
    rounds = [{guard: timer.timeit(CALLS) for guard, timer in timers.items()} for _ in range(ROUNDS)]
    return {guard: statistics.median(each[guard] for each in rounds) / CALLS * 1e6 for guard in timers}


def switch_time() -> float:
    """Microseconds for a guard that is entered with a context of the user's bound."""
    from rawguard.runtime import DeviceGuard

    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    runs = timeit.repeat(
        "with guard: pass", globals={"guard": DeviceGuard(0)}, number=CALLS // 10, repeat=ROUNDS
    )
    cuda.cuCtxDestroy_v2(context)
    return statistics.median(runs) / (CALLS // 10) * 1e6


def import_time(statement: str) -> float:
    """Milliseconds in a fresh interpreter: the median, after one run that fills the caches."""
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(1 + IMPORT_ROUNDS)]
    return statistics.median(runs[1:]) * 1e3


def main() -> None:
    times = guard_times()
    print(f"{'enter and exit, µs':32}{'ours':>8}{'PyTorch':>9}{'ratio':>7}{'CuPy':>7}")
    for label, ours, torchs, cupys in (
        ("a guard made earlier", "ours", "torchs", "cupys"),
        ("made from an index", "DeviceGuard(0)", "torch.cuda.device(0)", "cupy.cuda.Device(0)"),
        ("made from a tensor", "DeviceGuard(x)", "torch.cuda.device_of(x)", None),
        ("a switch, from an index", "DeviceGuard(1)", "torch.cuda.device(1)", None),
        ("a switch, from a tensor", "DeviceGuard(y)", "torch.cuda.device_of(y)", None),
    ):
        if ours not in times:
            continue
        cupy_column = f"{times[cupys]:7.2f}" if cupys else ""
        print(
            f"{label:32}{times[ours]:8.2f}{times[torchs]:9.2f}{times[ours] / times[torchs]:7.2f}{cupy_column}"
        )
    print(f"{'from a context of the user':32}{switch_time():8.2f}")
    if "RAWGUARD_RUN" in os.environ:  # which has made the imports already
        return
    cupy_import = import_time("import cupy")
    print(f"\n{'import cupy':44}{cupy_import:7.1f} ms")
    for statement in ("import rawguard.runtime", "from rawguard.runtime import DeviceGuard"):
        time = import_time(statement)
        print(f"{statement:44}{time:7.1f} ms, 1/{cupy_import / time:.0f} of it")


if __name__ == "__main__":
    main()
