"""Launches up to the driver's door: the driver is replaced by a recorder of the bytes that it would get."""

import ctypes
import random
import threading
from types import SimpleNamespace

import numpy
import pytest

from rawguard.runtime import (
    InvalidTypeError,
    InvalidValueError,
    Kernel,
    OverlapError,
    RawguardError,
    SignatureError,
)
from tests.launch.arrays import device_array

cupy = pytest.importorskip("cupy")

PRELUDE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
struct Point { int id; double weight; };
enum class Mode : short { fast };
"""
TYPES = [
    *("bool", "signed char", "unsigned char", "short", "int", "unsigned", "long long", "size_t", "Mode"),
    *("__half", "__nv_bfloat16", "float", "double", "complex<float>", "complex<double>", "Point", "float2"),
    *("float*", "const float*", "int*", "bool*", "void*", "unsigned char*", "float4*", "float2*", "Point*"),
    *("__half*", "complex<float>*", "float**", "CArray<float, 2, true, true>"),
]
SOURCE = PRELUDE + "".join(f'extern "C" __global__ void k{i}({t} value) {{}}\n' for i, t in enumerate(TYPES))
SOURCE += """extern "C" {
__global__ void scale(const float* x, float* y, float by, int n) {}
__global__ void apart(const float* __restrict__ x, float* y) {}
__global__ void dot(const float* __restrict__ x, const float* __restrict__ y) {}
__global__ void mixed(const float* x, void* y, int* __restrict__ z, unsigned char flag, double by, Mode m) {}
}"""
POINT = numpy.dtype([("id", "i4"), ("weight", "f8")], align=True)
PACKED_POINT = numpy.dtype([("id", "i4"), ("weight", "f8")])
KNOWN_ADDRESS = 1 << 45


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    recorded = []

    def through_cupy(grid, block, values, shared_mem, stream, cooperative):
        data = [value.tobytes() if isinstance(value, numpy.ndarray) else value for value in values]
        sizes = [max(size, 1) for each in (grid, block) for size in (*each, 1, 1)[:3]]
        recorded.append(SimpleNamespace(sizes=sizes, data=data, stream=stream.ptr, quick=False))

    def direct(function, *rest):
        *sizes, _, stream, addresses, _ = rest
        sizes = list(map(ctypes.c_uint, sizes))
        pointers = ctypes.cast(addresses, ctypes.POINTER(ctypes.c_void_p))
        data = [ctypes.string_at(pointers[i], len(value)) for i, value in enumerate(recorded[-1].data)]
        recorded.append(SimpleNamespace(sizes=[s.value for s in sizes], data=data, stream=stream, quick=True))

    through_cupy.ptr = 1
    monkeypatch.setattr(Kernel, "_function", lambda self, device: through_cupy)
    monkeypatch.setattr(cupy.cuda.driver, "launchKernel", direct)
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: SimpleNamespace(ptr=7))
    monkeypatch.setattr(
        cupy.cuda.runtime,
        "pointerGetAttributes",
        lambda address: SimpleNamespace(type=2 if address >= KNOWN_ADDRESS else 0, device=address % 2),
    )
    return recorded


def taking(cuda_type, **options):
    return Kernel(SOURCE, f"k{TYPES.index(cuda_type)}", **options)


def launch(kernel, *arguments):
    kernel((1,), (1,), arguments)


def address(array):
    return numpy.uint64(array.data.ptr).tobytes()


@pytest.mark.parametrize(
    ("cuda_type", "value", "expected"),
    [
        ("float", 2.5, numpy.float32(2.5)),
        ("float", 2, numpy.float32(2)),
        ("float", numpy.float64(0.1), numpy.float32(0.1)),
        ("float", float("inf"), numpy.float32("inf")),
        ("float", numpy.array([1.5]), numpy.float32(1.5)),
        ("double", numpy.float32(0.5), numpy.float64(0.5)),
        ("__half", 0.1, numpy.float16(0.1)),
        ("int", -(2**31), numpy.int32(-(2**31))),
        ("int", True, numpy.int32(1)),
        ("int", numpy.int64(9), numpy.int32(9)),
        ("long long", numpy.int32(-1), numpy.int64(-1)),
        ("size_t", 2**64 - 1, numpy.uint64(2**64 - 1)),
        ("unsigned char", 255, numpy.uint8(255)),
        ("bool", True, numpy.bool_(True)),
        ("Mode", -3, numpy.int16(-3)),
        ("complex<float>", 1 + 2j, numpy.complex64(1 + 2j)),
        ("complex<double>", 3, numpy.complex128(3)),
        ("float2", 1 + 2j, numpy.complex64(1 + 2j)),
        ("float2", numpy.array([1, 2], "f4"), numpy.complex64(1 + 2j)),
        ("Point", numpy.zeros((), POINT), numpy.zeros(2)),
        ("Point", (ctypes.c_int * 4)(1, 2, 3, 4), numpy.arange(1, 5, dtype="i4")),
        ("float*", None, numpy.uint64(0)),
        ("float*", 0, numpy.uint64(0)),
        ("float*", KNOWN_ADDRESS, numpy.uint64(KNOWN_ADDRESS)),
    ],
)
def test_values_are_converted(launches, cuda_type, value, expected):
    kernel = taking(cuda_type)
    for _ in range(2):
        launch(kernel, value)
        assert launches[-1].data == [expected.tobytes()]


def test_bfloat16_rounds_as_pytorch_does(launches):
    torch = pytest.importorskip("torch")
    bits = numpy.random.default_rng(0).integers(0, 0x7F7F0000, 300, dtype="u4")
    values = numpy.concatenate([bits, bits & 0xFFFF8000, bits >> 8, bits | 1 << 31]).view("f4")
    kernel = taking("__nv_bfloat16")
    for value in values:
        launch(kernel, float(value))
    expected = torch.from_numpy(values).bfloat16().view(torch.int16).numpy().tobytes()
    assert b"".join(each.data[0] for each in launches) == expected


@pytest.mark.parametrize(
    ("cuda_type", "dtype"),
    [
        ("float*", "f4"),
        ("int*", "u4"),
        ("bool*", "?"),
        ("void*", "f8"),
        ("unsigned char*", "f4"),
        ("float4*", "f4"),
        ("float2*", "c8"),
        ("complex<float>*", "c8"),
        ("__half*", "f2"),
        ("Point*", POINT),
        ("Point*", "u1"),
        ("float**", "u8"),
    ],
)
def test_arrays_pass_their_address(launches, cuda_type, dtype):
    kernel, array = taking(cuda_type), device_array((4, 8), dtype)[2:]
    launch(kernel, array)
    launch(kernel, array)
    assert [(each.data, each.quick) for each in launches] == [
        ([address(array)], False),
        ([address(array)], True),
    ]


@pytest.mark.parametrize(
    ("cuda_type", "value", "words"),
    [
        ("int", 2**31, "does not fit"),
        ("int", 10**5000, "does not fit"),
        ("unsigned", -1, "does not fit"),
        ("size_t", 2**64, "does not fit"),
        ("signed char", numpy.uint8(200), "does not fit"),
        ("bool", 2, "does not fit"),
        ("int", 1e3, "no integer"),
        ("int", None, "got None"),
        ("int", "3", "got a str"),
        ("int", numpy.timedelta64(3, "s"), "timedelta64"),
        ("int", device_array((), "i4"), r"\.item\(\)"),
        ("float", 1e39, "too large"),
        ("__half", 70000, "too large"),
        ("__nv_bfloat16", 3.4e38, "too large"),
        ("double", 1j, "imaginary"),
        ("Point", numpy.zeros((), PACKED_POINT), "16 bytes and the argument has 12"),
        ("Point", (1, 2.0), "got a tuple"),
        ("Point", device_array(1, POINT), "got a cupy array"),
        ("float2", numpy.float64(1), "lanes are float32"),
        ("float*", device_array(8, "f8"), "array of float64. Convert it to float32"),
        ("float*", device_array(8, "i4"), "array of int32"),
        ("int*", device_array(8, "i8"), "array of int64"),
        ("float4*", device_array(8, "f8"), "array of float64"),
        ("float4*", device_array(8)[1:], "multiple of 16"),
        ("Point*", device_array(8, PACKED_POINT), "records of 12 bytes"),
        ("float*", numpy.zeros(8, "f4"), "host memory"),
        ("float*", numpy.zeros(1, "f4"), "host memory"),
        ("float*", device_array(8, device=1), "on device 1, and the launch is on device 0"),
        ("float*", KNOWN_ADDRESS + 1, "on device 1"),
        ("float*", 1024, "not an address"),
        ("float*", 2.5, "Pass an array"),
        ("float*", [1.0], "got a list"),
        ("float*", device_array(8)[::2], r"not C-contiguous.*unchecked=\('value',\)"),
        ("float*", device_array(8)[::-1], "not C-contiguous"),
        ("const float*", device_array((4, 4)).T, "not C-contiguous"),
        ("CArray<float, 2, true, true>", device_array(8), r"shape \(8,\)"),
        ("CArray<float, 2, true, true>", device_array((2, 2), "f8"), "float64"),
        ("CArray<float, 2, true, true>", device_array((2, 2)).T, "not C-contiguous"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_refusals_name_the_parameter(launches, cuda_type, value, words):
    with pytest.raises(SignatureError, match=f"parameter 'value' of kernel .*{words}"):
        launch(taking(cuda_type), value)
    assert not launches


def test_cpu_tensor_is_host_memory():
    torch = pytest.importorskip("torch")
    with pytest.raises(SignatureError, match=r"'value'.*host memory"):
        launch(taking("float*"), torch.zeros(4))


def test_cupy_packs_its_own_array_struct(launches):
    array = device_array((2, 2))
    launch(taking("CArray<float, 2, true, true>"), array)
    assert launches[0].data[0] is array


def test_count():
    x = device_array(8)
    with pytest.raises(SignatureError, match="takes 4 arguments, but got 3: nothing is left for 'n'"):
        launch(Kernel(SOURCE, "scale"), x, x, 2.0)
    with pytest.raises(SignatureError, match="takes 1 argument, but got 2"):
        launch(taking("int"), 1, 2)
    with pytest.raises(InvalidTypeError, match="needs a comma"):
        taking("float*")((1,), (1,), x)


def test_overlap(launches):
    x, scale = device_array(64), Kernel(SOURCE, "scale")
    launch(scale, x, x, 2, 64)
    launch(scale, x[:32], x[32:], 2, 32)
    launch(Kernel(SOURCE, "dot"), x[1:], x[:-1])
    assert len(launches) == 3
    with pytest.raises(OverlapError, match="y overlaps x") as caught:
        launch(scale, x[:-3], x[3:], 2, 61)
    (in_y,), (in_x,) = caught.value.witness
    assert in_y + 3 == in_x
    with pytest.raises(OverlapError, match=r"(?s)y is the same memory as x.*declares x __restrict__"):
        launch(Kernel(SOURCE, "apart"), x, x)


def test_work_in_place_is_refused_where_restrict_cannot_be_seen(launches):
    source = """
    template <class T> struct Bare;
    template <class T> struct Bare<T* volatile> {};
    template <class T> struct Bare<T* __restrict__> {};
    extern "C" __global__ void k(const float* __restrict__ x, float* y) {}"""
    kernel, x = Kernel(source, "k"), device_array(64)
    for _ in range(2):
        with pytest.raises(OverlapError, match="y is the same memory as x"):
            launch(kernel, x, x)
        launch(kernel, x, device_array(64))


def test_a_masked_array_is_refused():
    x = device_array(64)
    interface = {"shape": (64,), "typestr": "<f4", "data": (x.data.ptr, False), "version": 3, "mask": x}
    masked = SimpleNamespace(__cuda_array_interface__=interface, __dlpack_device__=lambda: (2, 0))
    with pytest.raises(SignatureError, match="masked array"):
        launch(taking("const float*"), masked)


def test_unchecked_covers_layout_and_overlap_of_one_parameter(launches):
    x, y, scale = device_array(64), device_array(64), Kernel(SOURCE, "scale", unchecked=("x",))
    launch(scale, x[::2], y, 2, 32)
    launch(scale, x[1:], x[:-1], 2, 32)
    assert len(launches) == 2
    with pytest.raises(SignatureError, match=r"'y'.*not C-contiguous"):
        launch(scale, x, y[::2], 2, 32)
    with pytest.raises(SignatureError, match=r"'x'.*float64"):
        launch(scale, device_array(8, "f8"), y, 2, 8)


def test_grid_block_and_stream(launches):
    kernel = taking("int")
    for _ in range(2):
        kernel(grid=(2, numpy.int64(3)), block=(4, 5, 6), args=[1])
        assert (launches[-1].sizes, launches[-1].stream) == ([2, 3, 1, 4, 5, 6], 7)
        for stream in (9, SimpleNamespace(ptr=9), SimpleNamespace(cuda_stream=9)):
            kernel((1,), (1,), (1,), stream=stream)
            assert launches[-1].stream == 9
        for grid in (4, [4], (4.0,)):
            with pytest.raises(InvalidTypeError, match="grid must be a tuple of ints"):
                kernel(grid, (1,), (1,))
        for block in ((), (1, 1, 1, 1)):
            with pytest.raises(InvalidValueError, match="block must have one to three"):
                kernel((1,), block, (1,))
        with pytest.raises(InvalidTypeError, match="stream must be"):
            kernel((1,), (1,), (1,), stream="default")


def test_each_thread_starts_through_cupy(launches):
    """CuPy binds a context to a new thread, and the driver's launch does not."""
    kernel = taking("int")
    for _ in range(2):
        thread = threading.Thread(target=lambda: [launch(kernel, n) for n in (1, 2)])
        thread.start()
        thread.join()
    assert [each.quick for each in launches] == [False, True, False, True]


@pytest.mark.parametrize("unchecked", [(), ("y",)])
def test_later_launches_are_judged_like_the_first(launches, unchecked):
    """The first launch gets the full checks, and later ones the generated packer."""
    rng, floats, ints = random.Random(0), device_array(64), device_array(16, "i4")
    odd = [
        floats[::2],
        floats.view("f8"),
        floats.view("i4")[8:24],
        floats.view("u1")[:64],
        floats[4:4],
        5,
        1.5,
    ]
    odd += [
        floats[8:40],
        device_array(8, device=1),
        numpy.ones(2, "f4"),
        True,
        -1,
        256,
        1e400,
        10**400,
        "",
        1j,
    ]
    usual = [[floats[:16], None], [floats[:16], floats[32:], ints], [ints, None], [0, 255], [2, 0.5], [1]]
    warm = Kernel(SOURCE, "mixed", unchecked=unchecked)

    def outcome(kernel, arguments):
        try:
            launch(kernel, *arguments)
        except RawguardError as error:
            return str(error)
        return launches[-1].data

    for _ in range(1500):
        arguments = [rng.choice(odd if rng.random() < 0.15 else choices) for choices in usual]
        # A new thread has made no launch yet.
        first = []
        thread = threading.Thread(target=lambda to, a: to.append(outcome(warm, a)), args=(first, arguments))
        thread.start()
        thread.join()
        assert outcome(warm, arguments) == first[0]
    assert sum(each.quick for each in launches) > 300
