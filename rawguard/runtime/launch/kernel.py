"""`Kernel`: a `cupy.RawKernel` that knows its signature and checks each launch against it."""

from __future__ import annotations

import ctypes
import operator
import threading
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from rawguard.runtime.errors import CudaCallError, InvalidTypeError, InvalidValueError
from rawguard.runtime.launch.nvrtc import Program, import_cupy, program_of
from rawguard.runtime.launch.signature import Signature, check_expected, read_signature
from rawguard.runtime.launch.streams import TORCH, choose_streams, handle_of, ordered, torch_stream
from rawguard.runtime.unseen_work import mark_written

_PADDING = (None, (1, 1), (1,), ())  # by a grid's number of dimensions


class _ThreadState(threading.local):
    """The driver reads the arguments with the GIL released, so each thread packs into its own buffer."""

    def __init__(self, size: int, offsets: Sequence[int]) -> None:
        self.buffer = ctypes.create_string_buffer(size)
        start = ctypes.addressof(self.buffer)
        self.addresses = (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))
        # For each device on which this thread has launched, and so has a context bound.
        self.ready: dict[int, tuple[int, Any, int]] = {}


class Kernel:
    """A CUDA kernel whose launches are checked against the signature that the compiler gives it.

    `name` may be any C++ name for it, such as `"blas::scale<float>"`. `unchecked` names the pointer
    parameters that may be given strided or overlapping arrays. Making one needs no GPU and starts no CUDA.
    """

    def __init__(
        self, source: str, name: str, options: Iterable[str] = (), unchecked: Iterable[str] = ()
    ) -> None:
        for label, text in (("source", source), ("name", name)):
            if not isinstance(text, str):
                raise InvalidTypeError(f"{label} must be a str, not a {type(text).__name__}")
        flags = tuple(options) if isinstance(options, Iterable) and not isinstance(options, str) else None
        if flags is None or not all(isinstance(flag, str) for flag in flags):
            raise InvalidTypeError(f"options must be a tuple of str, such as ('-DN=4',), not {options!r}")
        program = Program(source, flags)
        signature = read_signature(program, name)
        # CuPy finds an extern "C" kernel by its name, and any other only through a module.
        raw = import_cupy().RawKernel(source, name, flags) if signature.symbol == name else None
        self._set_up(program, signature, raw, unchecked)

    @classmethod
    def wrap(cls, raw_kernel: Any, unchecked: Iterable[str] = ()) -> Kernel:
        """Checks the launches of a `cupy.RawKernel`, or of a function of a `cupy.RawModule`."""
        if not isinstance(raw_kernel, import_cupy()._core.raw.RawKernel):
            raise InvalidTypeError(f"Kernel.wrap takes a cupy.RawKernel, not a {type(raw_kernel).__name__}")
        program = program_of(raw_kernel)
        if program is None:
            raise InvalidValueError(
                f"kernel {raw_kernel.name!r} was loaded from {raw_kernel.file_path}, which holds no types. "
                "Make it from its source."
            )
        kernel = cls.__new__(cls)
        signature = read_signature(program, raw_kernel.name)
        kernel._set_up(program, signature, raw_kernel, unchecked)
        return kernel

    def _set_up(self, program: Program, signature: Signature, raw: Any, unchecked: Iterable[str]) -> None:
        cupy = import_cupy()
        # Imported once CuPy has been found, since they need the NumPy that comes with it.
        from rawguard.runtime.launch.arguments import unchecked_names
        from rawguard.runtime.launch.quick import make_packer

        self._program, self._signature, self._raw = program, signature, raw
        self._unchecked = unchecked_names(signature, unchecked)
        self._packer = make_packer(signature, self._unchecked)
        self._thread = _ThreadState(self._packer.size, self._packer.offsets)
        self._functions: dict[int, Any] = {}  # by device; they keep their modules loaded
        self._cuda_errors = (cupy.cuda.driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError)
        cuda = cupy.cuda
        self._steps = (
            cuda.runtime.getDevice,
            self._packer.pack,
            cuda.get_current_stream,
            cuda.driver.launchKernel,
        )

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def signature(self) -> str:
        """The parameters' types with typedefs, macros and templates resolved: `"const float*, int"`."""
        return self._signature.types

    def typed(self, signature: str) -> Kernel:
        """Returns this kernel, or raises SignatureError if its parameters are not of these C++ types."""
        if not isinstance(signature, str):
            raise InvalidTypeError(
                f"typed() takes a str such as 'float*, int', not a {type(signature).__name__}"
            )
        check_expected(self._program, self._signature, signature)
        return self

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
        stream: object = None,
    ) -> None:
        """Checks the arguments and launches the kernel on the current device.

        The stream is `stream` if given, else PyTorch's current one if any argument is a tensor, else CuPy's.
        """
        # This path is written out in one piece because each further call would add a hundredth to a launch.
        get_device, pack, cupy_stream, launch = self._steps
        try:
            device = get_device()
            ready = self._thread.ready.get(device)
            if ready is not None:
                function, buffer, addresses = ready
                libraries = pack(args, device, buffer)
                if libraries is not None:
                    handle: int | None
                    if stream is not None:
                        handle = handle_of(stream)
                    elif libraries == TORCH:
                        handle = torch_stream(device)
                    else:
                        handle = cupy_stream(device).ptr
                        if libraries > TORCH and handle != torch_stream(device):
                            handle = None
                    if handle is not None:
                        try:
                            gx, gy, gz = grid + _PADDING[len(grid)]  # type: ignore[operator]
                            bx, by, bz = block + _PADDING[len(block)]  # type: ignore[operator]
                            if gx and gy and gz and bx and by and bz:
                                launch(function, gx, gy, gz, bx, by, bz, shared_mem, handle, addresses, 0)
                                return
                        except (TypeError, IndexError, OverflowError):
                            pass  # nothing was launched, and the full checks say why
            self._check_and_launch(grid, block, args, shared_mem, stream, device)
        except self._cuda_errors as error:
            from rawguard.runtime.devices import require_device

            require_device()  # names the cause, if there is no usable GPU at all
            raise CudaCallError(
                f"kernel {self.name!r} could not be launched with grid {grid}, block {block} and "
                f"{shared_mem} bytes of shared memory: {error}"
            ) from error

    def _check_and_launch(
        self,
        grid: object,
        block: object,
        args: Sequence[object],
        shared_mem: int,
        stream: object,
        device: int,
    ) -> None:
        import numpy

        from rawguard.runtime.launch.arguments import check_arguments

        sizes = _dimensions("grid", grid), _dimensions("block", block)
        if not hasattr(shared_mem, "__index__") or not 0 <= operator.index(shared_mem) < 1 << 31:
            raise InvalidValueError(f"shared_mem must be a number of bytes, not {shared_mem!r}")
        checked = check_arguments(self._signature, args, device, self._unchecked, _device_of_address)
        chosen, others = choose_streams(checked.views, device, stream)
        function = self._function(device)
        cooperative = self._raw is not None and self._raw.enable_cooperative_groups
        # CuPy passes the bytes of a NumPy array of one element by value.
        values = [numpy.frombuffer(v, f"V{len(v)}") if isinstance(v, bytes) else v for v in checked.values]
        with ordered(chosen, checked.views, others):
            function(*sizes, values, shared_mem, SimpleNamespace(ptr=chosen), cooperative)
        mark_written(checked.written_tensors)
        if not cooperative:
            self._packer.learn(args)
            state = self._thread
            state.ready[device] = function.ptr, state.buffer, ctypes.addressof(state.addresses)

    def _function(self, device: int) -> Any:
        if device not in self._functions:
            cupy, raw, program = import_cupy(), self._raw, self._program
            try:
                if raw is None:
                    module = cupy.RawModule(
                        code=program.source, options=program.options, name_expressions=[self.name]
                    )
                    raw = module.get_function(self.name)
                self._functions.setdefault(device, raw.kernel)
            except cupy.cuda.compiler.CompileException as error:
                raise CudaCallError(
                    f"kernel {self.name!r} does not compile for device {device}:\n{error}"
                ) from None
        return self._functions[device]

    def __repr__(self) -> str:
        return f"<Kernel {self._signature}>"

    def __getstate__(self) -> tuple[Any, ...]:
        return self._program, self._signature, self._raw, self._unchecked

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._set_up(*state)


def _dimensions(label: str, sizes: Any) -> tuple[int, ...]:
    if not isinstance(sizes, tuple) or not all(hasattr(size, "__index__") for size in sizes):
        raise InvalidTypeError(f"{label} must be a tuple of ints, such as (256,), not {sizes!r}")
    if not 1 <= len(sizes) <= 3 or not all(0 <= operator.index(size) < 1 << 31 for size in sizes):
        raise InvalidValueError(f"{label} must have one to three sizes from 0 to 2**31 - 1, not {sizes!r}")
    return tuple(map(operator.index, sizes))


def _device_of_address(address: int) -> int | None:
    runtime = import_cupy().cuda.runtime
    if address >= 1 << 63:
        return None
    found = runtime.pointerGetAttributes(address)
    if found.type == runtime.memoryTypeUnregistered:
        return None
    # Every device can use pinned and managed memory.
    # rawguard: ignore[raw-get-device]: the launch asks CuPy's runtime too, and the two must agree
    return int(found.device if found.type == runtime.memoryTypeDevice else runtime.getDevice())
