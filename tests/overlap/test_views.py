"""Every library and protocol gives the view that NumPy gives of the same memory."""

import array
import ctypes
import gc
import random
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy
import pytest

from rawguard.runtime import InvalidTypeError, InvalidValueError, Overlap, has_internal_overlap, overlap
from rawguard.runtime.views import describe, is_array
from tests.overlap.layouts import random_pair, true_internal_overlap, true_overlap

BASE = numpy.arange(120, dtype="f").reshape(4, 5, 6)
VIEWS = [
    BASE,
    BASE.T,
    BASE[1:, ::2, 3],
    BASE[::-1, :, ::-2],
    BASE[1, 2, 3, ...],
    BASE.view("c8"),
    BASE.view("?"),
    BASE.view("u2"),
]


class DLPackOnly:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


class OldDLPack(DLPackOnly):
    def __init__(self, source):
        super().__init__(source)
        self.__dlpack__ = lambda stream=None: source.__dlpack__(stream=stream)


EXPORTS = {
    "numpy": lambda source: source,
    "array": lambda source: SimpleNamespace(__array_interface__=source.__array_interface__),
    "buffer": memoryview,
    "dlpack": DLPackOnly,
    "dlpack before 1.0": OldDLPack,
}


def layout(view):
    return view.pointer, view.shape, view.strides, view.itemsize, view.dtype


def numpy_layout(source):
    return source.ctypes.data, source.shape, source.strides, source.itemsize, source.dtype.name


@pytest.mark.parametrize("name", EXPORTS)
def test_protocols(name):
    for source in VIEWS:
        view = describe(EXPORTS[name](source))
        assert layout(view) == numpy_layout(source)
        assert (view.device, view.readonly, view.library) == (None, False, name.split()[0])
        assert overlap(EXPORTS[name](source), source) is Overlap.FULL


@pytest.mark.parametrize("name", ["numpy", "array", "buffer", "dlpack"])
def test_read_only(name):
    assert describe(EXPORTS[name](numpy.broadcast_to(BASE, (2, 4, 5, 6)))).readonly


def test_odd_dtypes():
    for dtype in (">f4", "U3", "M8[ns]", "O", "i1,f8"):
        source = numpy.zeros(3, dtype)
        assert describe(EXPORTS["array"](source)).itemsize == source.itemsize
    swapped = numpy.zeros(3, ">f4")
    assert {describe(EXPORTS[name](swapped)).dtype for name in ("numpy", "array", "buffer")} == {">f4"}


def test_buffers_of_the_standard_library():
    memory = bytearray(16)
    assert overlap((ctypes.c_int * 2).from_buffer(memory, 4), memoryview(memory)[11:]) is Overlap.PARTIAL
    assert overlap((ctypes.c_int * 2).from_buffer(memory, 4), memoryview(memory)[12:]) is Overlap.NONE
    interface = {"shape": (2,), "typestr": "<i4", "data": memory, "offset": 4, "version": 3}
    assert (
        overlap(SimpleNamespace(__array_interface__=interface), memoryview(memory)[4:12].cast("i"))
        is Overlap.FULL
    )
    memory.extend(b"no export is left behind")
    assert describe(array.array("d", [1])).dtype == "float64"


def test_a_dlpack_export_lives_as_long_as_its_view():
    source = numpy.zeros(3)
    alive, view = weakref.ref(source), describe(DLPackOnly(source))
    del source
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(("version", "readable"), [((1, 99), True), ((2, 0), False), ((0, 8), False)])
def test_only_dlpack_1_is_read(version, readable):
    capsule, producer = BASE.__dlpack__(max_version=(1, 0)), DLPackOnly(BASE)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    (ctypes.c_uint32 * 2).from_address(address)[:] = version
    producer.__dlpack__ = lambda **_: capsule
    if readable:
        assert overlap(producer, BASE) is Overlap.FULL
    else:
        with pytest.raises(InvalidValueError, match=rf"a was exported as DLPack {version[0]}\.{version[1]}"):
            overlap(producer, BASE)


@pytest.mark.parametrize("export", [DLPackOnly, OldDLPack])
def test_a_producer_that_refuses_to_export(export):
    with pytest.raises(InvalidValueError, match=r"a cannot be exported through DLPack: .*byte order"):
        overlap(export(numpy.zeros(3, ">f4")), BASE)


def test_cuda_arrays_compare_with_no_driver():
    def on_gpu(source):
        return SimpleNamespace(__cuda_array_interface__=source.__array_interface__ | {"stream": 7})

    assert overlap(on_gpu(BASE[:2]), on_gpu(BASE[1:])) is Overlap.PARTIAL
    located = on_gpu(BASE)
    located.__dlpack_device__ = lambda: (2, 3)
    assert (describe(located).device, describe(located).stream) == (3, 7)


def test_bad_input():
    for value in (None, 3, "text", [1.0], numpy.ndarray):
        assert not is_array(value)
        with pytest.raises(
            InvalidTypeError, match=f"weights is of type {type(value).__name__}, not an array"
        ):
            describe(value, "weights")
    for broken in ({}, BASE.__array_interface__ | {"strides": (4,)}):
        with pytest.raises(InvalidValueError, match="malformed array interface"):
            describe(SimpleNamespace(__array_interface__=broken))


def test_tensors():
    torch = pytest.importorskip("torch")
    for source in VIEWS:
        if min(source.strides, default=0) >= 0:
            assert layout(describe(torch.from_numpy(source))) == numpy_layout(source)
    half = torch.nn.Parameter(torch.zeros(2, dtype=torch.bfloat16))
    assert describe(half).dtype == describe(DLPackOnly(half.detach())).dtype == "bfloat16"
    for tensor, words in [
        (half.to("meta")[1:], "meta tensor"),
        (torch.eye(2).to_sparse(), "sparse_coo tensor"),
    ]:
        with pytest.raises(InvalidTypeError, match=words):
            describe(tensor)


def test_cupy_arrays_agree_with_brute_force_with_no_gpu():
    """CuPy arrays take short cuts that other arrays do not."""
    cupy = pytest.importorskip("cupy")
    dtypes = {1: "b", 2: "e", 4: "f", 8: "d", 16: "D"}

    def unbacked(layout):
        memory = cupy.cuda.UnownedMemory(2**30, 4096, None, device_id=0)
        whole = cupy.ndarray(1, dtypes[layout.itemsize], cupy.cuda.MemoryPointer(memory, layout.offset))
        return cupy.lib.stride_tricks.as_strided(whole, layout.shape, layout.strides)

    generator = random.Random(0)
    for a, b in (random_pair(generator) for _ in range(3000)):
        if {a.itemsize, b.itemsize} <= dtypes.keys():
            assert overlap(unbacked(a), unbacked(b)).name == true_overlap(a, b)
            assert has_internal_overlap(unbacked(a)) == true_internal_overlap(a)


def test_no_array_library_is_imported():
    script = (
        "import sys; from rawguard.runtime import check_outputs; check_outputs([bytearray(1)], [b'x']); "
        "sys.exit(any(name in sys.modules for name in ('numpy', 'torch', 'cupy')))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_gpu_arrays_across_libraries():
    import cupy
    import torch

    x = cupy.zeros((8, 8), "f")
    tensor = torch.from_dlpack(x)
    interface = SimpleNamespace(__cuda_array_interface__=x[:, 1::2].__cuda_array_interface__)
    for odd in (x[:, 1::2], tensor[:, 1::2], interface, DLPackOnly(x[:, 1::2]), DLPackOnly(tensor[:, 1::2])):
        assert layout(describe(odd)) == (x.data.ptr + 4, (8, 4), (32, 8), 4, "float32")
        assert describe(odd).device == x.device.id
        kinds = [overlap(odd, other) for other in (x[:, ::2], tensor[:, 1::2], x[::-1], cupy.zeros(9))]
        assert kinds == [Overlap.NONE, Overlap.FULL, Overlap.PARTIAL, Overlap.NONE]
    with pytest.raises(InvalidValueError, match="does not know as CUDA memory"):
        describe(SimpleNamespace(__cuda_array_interface__=BASE.__array_interface__))


@pytest.mark.gpu
def test_checking_does_not_wait_for_the_gpu():
    import cupy
    import torch

    tensor = torch.zeros(8, 8, device="cuda")
    x = cupy.from_dlpack(tensor)
    torch.cuda._sleep(2_000_000_000)
    kinds = [overlap(other, tensor[:, ::2]) for other in (x[:, 1::2], DLPackOnly(x), DLPackOnly(tensor))]
    assert not torch.cuda.current_stream().query()
    assert kinds == [Overlap.NONE, Overlap.PARTIAL, Overlap.PARTIAL]
    torch.cuda.synchronize()
