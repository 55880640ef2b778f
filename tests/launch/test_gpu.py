"""Real launches."""

import subprocess
import sys
import threading

import numpy
import pytest

from rawguard.runtime import CudaCallError, InvalidValueError, Kernel, OverlapError, SignatureError

pytestmark = pytest.mark.gpu

SCALE = """
template <class T> __global__ void generic(const T* x, T* y, T by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * by;
}
extern "C" __global__ void scale(const float* x, float* y, float by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * by;
}
extern "C" __global__ void late(float* x, float value) {
    for (long long start = clock64(); clock64() - start < 40000000;) {}
    x[threadIdx.x] = value;
}"""
ONE = (1,), (32,)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    return torch


def test_python_float_is_right_where_rawkernel_is_wrong(cupy):
    x, y = cupy.arange(32, dtype="f4"), cupy.ones(32, "f4")
    cupy.RawKernel(SCALE, "scale")(*ONE, (x, y, 2.5, 32))
    assert not y.any()
    scale = Kernel(SCALE, "scale").typed("const float*, float*, float, int")
    for by in (2.5, 3, numpy.float64(0.5)):
        scale(*ONE, (x, y, by, x.size))
        assert (y == x * by).all()


def test_every_scalar_arrives(cupy):
    source = """
    #include <cuda_fp16.h>
    #include <cuda_bf16.h>
    #include <cupy/complex.cuh>
    struct Point { char tag; double weight; };
    enum class Mode : short {};
    extern "C" __global__ void echo(double* out, bool a, signed char b, unsigned short c, long long d,
            __half e, __nv_bfloat16 f, complex<float> g, Point h, Mode i, float4 j, const int* k) {
        double all[] = {(double)a, (double)b, (double)c, (double)d, (float)e, (float)f, g.imag(), h.weight,
                        (double)(short)i, j.w, (double)(k == nullptr)};
        for (int n = 0; n < 11; ++n) out[n] = all[n];
    }"""
    echo, point = Kernel(source, "echo"), numpy.array((1, 7.5), numpy.dtype("i1, f8", align=True))
    for _ in range(2):
        out, lanes = cupy.zeros(11), numpy.arange(4, dtype="f4")
        echo((1,), (1,), (out, True, -5, 65535, numpy.int32(-1), 0.25, -1.5, 1 + 2j, point, -9, lanes, None))
        assert out.tolist() == [1, -5, 65535, -1, 0.25, -1.5, 2, 7.5, -9, 3, 1]


def test_rawkernel_pads_a_narrow_scalar_with_zeros(cupy):
    """`rawguard run` relies on it when it lets a narrow integer pass."""
    put = cupy.RawKernel('extern "C" __global__ void put(long long* x, long long v) { *x = v; }', "put")
    out = cupy.zeros(1, "i8")
    for value, arrives in [(-1, -1), (numpy.int32(5), 5), (-1, -1), (True, 1), (numpy.int32(-1), 2**32 - 1)]:
        put((1,), (1,), (out, value))
        assert out[0] == arrives


def test_templates_and_modules(cupy):
    module = cupy.RawModule(code=SCALE, name_expressions=["generic<float>", "generic<double>"])
    for kernel in (Kernel(SCALE, "generic<double>"), Kernel.wrap(module.get_function("generic<double>"))):
        x, y = cupy.arange(32.0), cupy.zeros(32)
        for by in (2, 0.1):
            kernel(*ONE, (x, y, by, 32))
            assert (y == x * by).all()


def test_binary_has_no_signature(cupy, tmp_path):
    cubin, _ = cupy.cuda.compiler.compile_using_nvrtc(SCALE)
    (tmp_path / "k.cubin").write_bytes(cubin)
    with pytest.raises(InvalidValueError, match="holds no types"):
        Kernel.wrap(cupy.RawModule(path=str(tmp_path / "k.cubin")).get_function("scale"))


def test_cupy_objects(cupy):
    source = """#include <cupy/carray.cuh>
    extern "C" __global__ void k(CArray<float, 2, false, true> a, cudaTextureObject_t t) {
        a[static_cast<ptrdiff_t>(threadIdx.x)] = tex1Dfetch<float>(t, threadIdx.x);
    }"""
    texture, runtime, data = cupy.cuda.texture, cupy.cuda.runtime, cupy.arange(32, dtype="f4")
    channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    resource = texture.ResourceDescriptor(
        runtime.cudaResourceTypeLinear, arr=data, chDesc=channel, sizeInBytes=128
    )
    handle = texture.TextureObject(
        resource, texture.TextureDescriptor(readMode=runtime.cudaReadModeElementType)
    )
    kernel = Kernel(source, "k")
    for _ in range(2):
        out = cupy.zeros((8, 4), "f4").T
        kernel(*ONE, (out, handle))
        assert (out == data.reshape(4, 8)).all()


def test_addresses(cupy):
    scale, x, y = Kernel(SCALE, "scale"), cupy.ones(32, "f4"), cupy.zeros(32, "f4")
    scale(*ONE, (x.data, y.data.ptr, 2, 32))
    assert (y == 2).all()
    host = numpy.ones(32, "f4")
    for address in (32, host.ctypes.data):
        with pytest.raises(SignatureError, match="not an address"):
            scale(*ONE, (address, y, 2, 32))


def test_cooperative_launch_and_shared_memory(cupy):
    source = """#include <cooperative_groups.h>
    extern "C" __global__ void k(int* x) {
        extern __shared__ int tile[];
        tile[20000] = x[gridDim.x - 1 - blockIdx.x];
        cooperative_groups::this_grid().sync();
        x[blockIdx.x] = tile[20000];
    }"""
    raw = cupy.RawKernel(source, "k", enable_cooperative_groups=True)
    raw.max_dynamic_shared_size_bytes = 81920
    kernel, x = Kernel.wrap(raw), cupy.arange(8, dtype="i4")
    for _ in range(3):
        kernel((8,), (1,), (x,), shared_mem=81920)
    assert x.tolist() == list(range(7, -1, -1))


def test_bad_launch_is_named(cupy):
    scale, x = Kernel(SCALE, "scale"), cupy.ones(32, "f4")
    for _ in range(2):
        with pytest.raises(CudaCallError, match=r"'scale' could not be launched .* block \(4096,\)"):
            scale((1,), (4096,), (x, x, 2, 32))
        with pytest.raises(InvalidValueError, match="grid must have"):
            scale((-1,), (32,), (x, x, 2, 32))
        with pytest.raises(InvalidValueError, match="shared_mem"):
            scale(*ONE, (x, x, 2, 32), shared_mem=-1)
        scale((0,), (32,), (x, x, 2, 0))
        scale(*ONE, (x, x, 2, 32))
    assert (x == 4).all()


def test_threads_do_not_mix_arguments(cupy):
    add = Kernel('extern "C" __global__ void add(int* x, int n) { *x += n; }', "add")
    totals = [cupy.zeros(1, "i4") for _ in range(4)]

    def work(n):
        for _ in range(2000):
            add((1,), (1,), (totals[n], n + 1))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [int(total[0]) for total in totals] == [2000, 4000, 6000, 8000]


def test_tensors(cupy, torch):
    scale, x = Kernel(SCALE, "scale"), torch.arange(32.0, device="cuda")
    for _ in range(2):
        y = torch.nn.Parameter(torch.zeros_like(x))
        scale(*ONE, (x, y, 2.5, 32))
        assert torch.equal(y, x * 2.5)
        pending = torch.ones(1, dtype=torch.complex64, device="cuda").conj().imag
        for wrong, words in [
            (x.double(), "float64"),
            (x.cpu(), "host"),
            (x[::2], "contig"),
            (pending, "pending"),
        ]:
            with pytest.raises(SignatureError, match=f"'x'.*{words}"):
                scale(*ONE, (wrong, y, 2.5, 1))
        with pytest.raises(OverlapError):
            scale(*ONE, (cupy.asarray(x)[1:], x[:-1], 2.5, 31))


def test_autograd_learns_of_a_write(torch):
    scale, weight = Kernel(SCALE, "scale"), torch.ones(32, device="cuda", requires_grad=True)
    for _ in range(2):
        read, written = torch.ones(32, device="cuda"), torch.ones(32, device="cuda")
        of_read, of_written = (weight * read).sum(), (weight * written).sum()
        scale(*ONE, (read, written, 2, 32))
        of_read.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            of_written.backward()
        with pytest.raises(SignatureError, match=r"'y'.*autograd computed"):
            scale(*ONE, (read, weight * 2, 2, 32))
        with torch.inference_mode():
            scale(*ONE, (weight, read + 1, 2, 32))


def test_a_launch_that_a_traced_graph_would_lack_is_refused(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    scale, x = Kernel(SCALE, "scale"), torch.ones(32, device="cuda")

    def twice(x):
        y = torch.empty_like(x)
        scale(*ONE, (x, y, 2, 32))
        return y

    operator = torch.library.custom_op("tests::twice", twice, mutates_args=(), schema="(Tensor x) -> Tensor")
    for trace in (lambda function: make_fx(function)(x), lambda function: torch.jit.trace(function, x)):
        with pytest.raises(SignatureError, match="PyTorch is tracing"):
            trace(twice)
        assert torch.equal(trace(lambda x: operator(x))(x + 1), 2 * x + 2)


def test_bfloat16_tensors(torch):
    kernel = Kernel("#include <cuda_bf16.h>\n" + SCALE, "generic<__nv_bfloat16>")
    x = torch.arange(32, device="cuda").bfloat16()
    kernel(*ONE, (x, x, 0.5, 32))
    assert x.tolist() == [n / 2 for n in range(32)]
    with pytest.raises(SignatureError, match="array of float16"):
        kernel(*ONE, (x.half(), x, 0.5, 32))


def test_tensors_use_pytorchs_stream(torch):
    """Only work on the capturing stream gets into a graph."""
    scale, x, graph = Kernel(SCALE, "scale"), torch.ones(32, device="cuda"), torch.cuda.CUDAGraph()
    scale(*ONE, (x, x, 1, 32))
    with torch.cuda.graph(graph):
        scale(*ONE, (x, x, 2, 32))
        scale(*ONE, (x, x.data_ptr(), 3, 32))  # an address takes the full checks
    assert x[0] == 1
    graph.replay()
    assert x[0] == 6


def test_arrays_use_cupys_stream(cupy):
    scale, x, stream = Kernel(SCALE, "scale"), cupy.ones(32, "f4"), cupy.cuda.Stream(non_blocking=True)
    scale(*ONE, (x, x, 1, 32))
    cupy.cuda.runtime.deviceSynchronize()
    stream.begin_capture()
    with stream:
        scale(*ONE, (x, x, 2, 32))
    scale(*ONE, (x, x, 3, 32), stream=stream)
    graph = stream.end_capture()
    assert x[0] == 1
    graph.launch()
    assert x[0] == 6


def test_mixed_libraries_are_ordered_on_both_streams(cupy, torch):
    scale, late = Kernel(SCALE, "scale"), Kernel(SCALE, "late")
    array, tensor = cupy.zeros(32, "f4"), torch.zeros(32, device="cuda")
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2, 3):
            late(*ONE, (array, value))
            scale(*ONE, (array, tensor, 2, 32))
            assert tensor[0] == 2 * value
            late(*ONE, (tensor, value))
            scale(*ONE, (tensor, array, 5, 32))
            assert array[0] == 5 * value


def test_any_cuda_array_interface(cupy):
    class Exported:
        def __init__(self, array, readonly):
            self.__cuda_array_interface__ = array.__cuda_array_interface__ | {
                "data": (array.data.ptr, readonly)
            }

    scale, late, x, y = (
        Kernel(SCALE, "scale"),
        Kernel(SCALE, "late"),
        cupy.zeros(32, "f4"),
        cupy.zeros(32, "f4"),
    )
    for value in (1, 2):
        cupy.cuda.runtime.deviceSynchronize()
        with cupy.cuda.Stream(non_blocking=True) as producer:
            late(*ONE, (x, value))
            exported = Exported(x, readonly=True)
        scale(*ONE, (exported, y, 2, 32))
        assert y[0] == 2 * value
    with pytest.raises(SignatureError, match=r"'y'.*read-only"):
        scale(*ONE, (y, exported, 2, 32))
    producer.synchronize()


def test_making_a_kernel_does_not_start_cuda():
    script = f"""
from rawguard.runtime import Kernel, is_fork_safe
Kernel({SCALE!r}, "generic<float>").typed("const float* x, float*, float, int")
assert is_fork_safe()"""
    subprocess.run([sys.executable, "-c", script], check=True)
