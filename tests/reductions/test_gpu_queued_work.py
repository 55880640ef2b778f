"""Arrays of each library while it has work queued on them, as inputs and outputs of reductions and kernels.

Each library works on its default stream or on a side one, and so does the caller, whose stream is CuPy's.
"""

import contextlib
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch

from rawguard import kernels
from rawguard.runtime import InvalidValueError, Kernel, SignatureError

pytestmark = pytest.mark.gpu

SHAPE = (64, 1024)
DELAY = 60_000_000  # cycles
COPY = """extern "C" __global__ void copy(const float* x, float* y) {
    y[blockIdx.x * blockDim.x + threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
}"""


class Library(NamedTuple):
    stream: int  # the handle of the one that it works on
    upload: Callable
    assign: Callable  # queues a copy into its first argument
    download: Callable
    export: Callable = lambda array: array


def delay(stream):
    with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()):
        torch.cuda._sleep(DELAY)


def pytorch(side, stack):
    stream = torch.cuda.Stream() if side else torch.cuda.default_stream()
    stack.enter_context(torch.cuda.stream(stream))
    upload = lambda values: torch.from_numpy(values).cuda()  # noqa: E731
    return Library(stream.cuda_stream, upload, torch.Tensor.copy_, lambda array: array.cpu().numpy())


def dlpack_only(side, stack):
    return pytorch(side, stack)._replace(
        export=lambda x: SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    )


def interface_without_stream(side, stack):
    return pytorch(side, stack)._replace(
        export=lambda x: SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    )


def cupy_library(side, stack):
    import cupy

    if side:
        stack.enter_context(cupy.cuda.Stream(non_blocking=True))
    return Library(cupy.cuda.get_current_stream().ptr, cupy.asarray, cupy.copyto, cupy.asnumpy)


def numba(side, stack):
    cuda = pytest.importorskip("numba.cuda")
    handle = torch.cuda.Stream().cuda_stream if side else 0  # PyTorch's do not wait for the default stream
    stream = cuda.external_stream(handle) if side else 0

    def download(array):
        values = array.copy_to_host()
        if side:
            stream.synchronize()
        return values

    return Library(
        handle,
        lambda values: cuda.to_device(values, stream),
        lambda array, source: array.copy_to_device(source, stream),
        download,
    )


@pytest.fixture(params=[False, True], ids=["caller on default", "caller on side"])
def caller(request):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) if request.param else cupy.cuda.Stream.null as stream:
        yield stream.ptr
        torch.cuda.synchronize()


@pytest.fixture(params=[pytorch, cupy_library, numba, dlpack_only, interface_without_stream])
def library(request, side, caller):
    with contextlib.ExitStack() as stack:
        yield request.param(side, stack)
        torch.cuda.synchronize()


@pytest.fixture(scope="module")
def copy():
    kernel = Kernel(COPY, "copy")
    return lambda x, y: kernel(SHAPE[:1], SHAPE[1:], (x, y))


@pytest.fixture(scope="module")
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


def rounds():
    """New values for each round. The first loads kernels and fills pools, which may wait for the device."""
    return (np.random.default_rng(seed).standard_normal(SHAPE, "float32") for seed in range(3))


@pytest.mark.parametrize("side", [False, True])
@pytest.mark.parametrize("late", ["library", "caller"])
def test_an_input_is_read_between_the_work_before_and_after(library, caller, late, copy):
    import cupy

    for values in rounds():
        x, source, zeros = map(library.upload, (0 * values, values, 0 * values))
        copied = cupy.empty(SHAPE, "float32")
        outcomes = []
        for launch in (lambda x: kernels.max(x, 1).indices, lambda x, y=copied: copy(x, y)):
            torch.cuda.synchronize()
            delay(library.stream if late == "library" else caller)
            library.assign(x, source)
            outcomes.append(launch(library.export(x)))
            library.assign(x, zeros)
        download = cupy.asnumpy if isinstance(outcomes[0], cupy.ndarray) else library.download
        assert np.array_equal(copied.get(), values)
        assert np.array_equal(download(outcomes[0]), values.argmax(1))


@pytest.mark.parametrize("side", [False, True])
@pytest.mark.parametrize("late", ["library", "caller"])
def test_an_output_is_written_between_the_work_before_and_after(library, caller, late, copy):
    import cupy

    for values in rounds():
        x, spare = cupy.asarray(values), cupy.empty(SHAPE[1], "float32")
        for wanted, launch in (
            (values.min(0), lambda out, x=x, spare=spare: kernels.minmax(x, 0, out=(out, spare))),
            (values, lambda out, x=x: copy(x, out)),
        ):
            out, zeros = library.upload(0 * wanted), library.upload(0 * wanted)
            torch.cuda.synchronize()
            delay(library.stream if late == "library" else caller)
            library.assign(out, zeros)
            launch(library.export(out))
            assert np.array_equal(library.download(out), wanted)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_array_that_jax_is_still_computing(jax, dtype, caller, copy):
    import cupy

    @jax.jit
    def slowly(values, matrix):
        for _ in range(30):
            matrix = jax.numpy.tanh(matrix @ matrix.T / 60)
        return (values + (matrix.sum() > 1e30)).astype(dtype)

    matrix, copied = jax.numpy.ones((4096, 4096)), cupy.empty(SHAPE, "float32")
    for values in rounds():
        low, high = kernels.minmax(slowly(values, matrix), 1)
        assert isinstance(low, jax.Array)
        assert np.array_equal([low + 0, high + 0], np.stack([values.min(1), values.max(1)]).astype(low.dtype))
        if dtype == "float32":
            copy(slowly(-values, matrix), copied)
            assert np.array_equal(copied.get(), -values)


def test_jax_may_free_an_input_as_soon_as_the_call_returns(jax, caller):
    import cupy

    out = cupy.empty(SHAPE[0], "float32"), cupy.empty(SHAPE[0], "int64")
    for values in rounds():
        x = jax.device_put(values).block_until_ready()
        delay(caller)
        kernels.max(x, 1, out=out)
        del x
        jax.block_until_ready([jax.numpy.zeros(SHAPE) for _ in range(8)])
        assert np.array_equal(out[1].get(), values.argmax(1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_array_of_jax_is_never_written(jax, dtype):
    x, first, second = (jax.numpy.ones(shape, dtype) for shape in ((3, 4), 4, 4))
    with pytest.raises(InvalidValueError, match="read-only"):
        kernels.minmax(x, 0, out=(first, second))
    with pytest.raises(SignatureError, match="read-only"):
        Kernel('extern "C" __global__ void k(void* x) {}', "k")((1,), (1,), (x,))
