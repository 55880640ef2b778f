"""What reaches the driver, on two simulated GPUs: an Ampere as device 0 and a Hopper as device 1."""

import contextlib
import functools
import struct
from types import SimpleNamespace

import pytest

from rawguard import kernels
from rawguard.kernels import device, launcher, libraries, reducers
from rawguard.runtime import CudaCallError, CudaUnavailableError, driver

pytest.importorskip("cupy")
CALLERS_STREAM = 0x7000_0000_0010


class Driver:
    """Logs the calls that queue work, each with the device that was guarded at the time."""

    def __init__(self):
        self.log, self.guarded, self.architectures, self.status = [], None, [], 0
        self.version, self.capturing = 12080, False

    def __getattr__(self, name):
        return lambda *_: 0

    def cuDriverGetVersion(self, version):
        version._obj.value = self.version

    def cuDeviceGetAttribute(self, value, attribute, index):
        value._obj.value = {16: 100, 38: 2**25, 39: 2048, 75: 8 + index, 76: 0, 81: 164 * 1024}[attribute]

    def cuEventRecord(self, event, stream):
        self.log.append((self.guarded, "record", stream.value))

    def cuStreamWaitEvent(self, stream, event, flags):
        self.log.append((self.guarded, "wait", stream.value))

    def cuCtxSynchronize(self):
        self.log.append((self.guarded, "host waits", "device"))

    def cuStreamSynchronize(self, stream):
        self.log.append((self.guarded, "host waits", stream.value))

    def cuStreamIsCapturing(self, stream, status):
        status._obj.value = self.capturing

    def cuLaunchKernelEx(self, config, kernel, parameters, extra):
        stream, _, attributes = struct.unpack_from("<QQI", config, 32)
        self.log.append((self.guarded, "overlapped launch" if attributes else "launch", stream))
        return self.status

    def guard(self, index):
        class Guard(contextlib.AbstractContextManager):
            def __enter__(_):
                self.guarded = index

            def __exit__(*_):
                self.guarded = None

        return Guard()


@pytest.fixture
def fake(monkeypatch):
    fake = Driver()
    monkeypatch.setattr(driver, "_library", fake)
    monkeypatch.setattr(device, "DeviceGuard", fake.guard)
    monkeypatch.setattr(reducers, "_reducers", {})
    monkeypatch.setattr(libraries, "stream_getter", lambda _: lambda: CALLERS_STREAM)
    monkeypatch.setattr(
        launcher, "machine_code", lambda _, architecture: fake.architectures.append(architecture)
    )
    for name in ("device_properties", "_architecture", "_kernel"):
        monkeypatch.setattr(launcher, name, functools.cache(getattr(launcher, name).__wrapped__))
    return fake


def minmax_on(index, stream=CALLERS_STREAM, **attributes):
    def array(shape, address):
        interface = {
            "shape": shape,
            "typestr": "<f4",
            "data": (address, False),
            "version": 3,
            "stream": stream,
        }
        return SimpleNamespace(
            __cuda_array_interface__=interface, __dlpack_device__=lambda: (2, index), **attributes
        )

    kernels.minmax(array((8, 8), 0x1000), 0, out=(array((8,), 0x2000), array((8,), 0x3000)))


def test_each_device_gets_its_own_code_under_its_own_guard(fake):
    for index in (1, 0, 1):
        minmax_on(index)
    hopper, ampere = (1, "overlapped launch", CALLERS_STREAM), (0, "launch", CALLERS_STREAM)
    assert fake.log == [hopper, ampere, hopper]
    assert fake.architectures == [90, 80]


def test_a_producers_stream_is_joined_before_and_after(fake):
    minmax_on(0, stream=77)
    before, after = (
        [(0, "record", 77), (0, "wait", CALLERS_STREAM)],
        [(0, "record", CALLERS_STREAM), (0, "wait", 77)],
    )
    assert fake.log == [*before, (0, "launch", CALLERS_STREAM), *after]


def test_dlpack_orders_an_array_whose_interface_names_no_stream(fake):
    minmax_on(0, None, __dlpack__=lambda stream: fake.log.append((fake.guarded, "export", stream)))
    steps = ["export", "export", "export", "launch", "host waits"]
    assert fake.log == [(0, step, CALLERS_STREAM) for step in steps]


def test_the_host_waits_for_an_array_that_nothing_can_order(fake):
    minmax_on(0, None)
    launch = (0, "launch", CALLERS_STREAM)
    assert fake.log == [(0, "host waits", "device"), launch, (0, "host waits", CALLERS_STREAM)]
    fake.log, fake.capturing = [], True
    minmax_on(0, None)
    assert fake.log == [launch]


def test_no_stream_is_numbas_word_for_the_default_one(fake):
    minmax_on(0, None, __cuda_ndarray__=True)
    assert [entry[1:] for entry in fake.log[::4]] == [("record", 1), ("wait", 1)]


def test_a_driver_that_is_too_old_is_named(fake):
    fake.version = 11080
    with pytest.raises(CudaUnavailableError, match=r"CUDA 12 or later.* CUDA 11\.8"):
        minmax_on(0)
    assert not fake.log and fake.guarded is None


def test_a_refused_launch_is_an_error_and_leaves_the_guard(fake):
    fake.status = 400
    with pytest.raises(CudaCallError, match="400"):
        minmax_on(1)
    assert fake.guarded is None
