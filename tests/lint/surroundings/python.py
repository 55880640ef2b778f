"""Python programs with CuPy's raw device calls. `@` is where the next layer goes."""

import textwrap

MODULES = {
    # What CuPy does, on the simulated runtime.
    "cupy.py": """
        import ctypes, operator, sys, types
        from simulated import runtime as raw, runtime_device

        class CUDARuntimeError(RuntimeError):
            pass

        def setDevice(device):
            if raw.cudaSetDevice(operator.index(device)):
                raise CUDARuntimeError("invalid device ordinal")

        def getDeviceCount():
            count = ctypes.c_int()
            raw.cudaGetDeviceCount(ctypes.byref(count))
            return count.value

        class Device:
            def __init__(self, device=None):
                self.id = runtime_device() if device is None else int(device)
                self.saved = []
            def __int__(self):
                return self.id
            def __enter__(self):
                self.saved.append(runtime_device())
                return self.use()
            def __exit__(self, *error):
                setDevice(self.saved.pop())
            def use(self):
                setDevice(self.id)
                return self

        cuda = sys.modules["cupy.cuda"] = types.ModuleType("cupy.cuda")
        runtime = cuda.runtime = sys.modules["cupy.cuda.runtime"] = types.ModuleType("cupy.cuda.runtime")
        cuda.Device, runtime.getDevice, runtime.is_hip = Device, runtime_device, False
        runtime.setDevice, runtime.getDeviceCount, runtime.CUDARuntimeError = setDevice, getDeviceCount, CUDARuntimeError
    """,
    "helper.py": """
        def get_device(): return "helper's"
        def set_device(index): print("helper's")
        DeviceGuard = restore_device = device_count = None
    """,
    "probe.py": """
        from simulated import runtime, runtime_device
        launch = runtime.fakeLaunch
        def copy_to_host():
            "As CuPy's `get`, which selects the array's device and then the previous one."
            runtime.cudaSetDevice(runtime_device())
        class Scalar:
            "As a 0-d array on the host."
            __array_interface__ = {"shape": (), "typestr": "<i8", "data": bytes(8), "version": 3}
            def __int__(self): return 2
            __index__ = __int__
    """,
}

HEADS = [
    "",
    "#!/usr/bin/env python\n# -*- coding: utf8 -*-\n",
    '"""Docstring."""\n',
    '("Docstring in parentheses")\n',
    '"Docstring " "in two parts"  # noted\n',
    '"Docstring"; import os\n',
    '"""Docstring."""\nfrom __future__ import annotations\n',
    "from __future__ import (\n    annotations,\n)\n",
    "# noted\n\nimport os, \\\n    sys\n",
    "import os; x = 1\n",
    "if True: import os\n",
]

# The lines that import CuPy, and how they spell its `cuda`.
IMPORTS = [
    ("import cupy\n", "cupy.cuda"),
    ("import cupy as cp  # noted\n", "cp.cuda"),
    ("from cupy import cuda\n", "cuda"),
    ("try:\n    import cupy\nexcept ImportError:\n    cupy = None\n", "cupy.cuda"),
    ("import importlib\nxp = importlib.import_module('cupy')\n", "xp.cuda"),
]

# What else a module holds, and an expression that must keep its value.
NEIGHBOURS = [
    ("", "0"),
    ("", "0"),
    ("from helper import *\n", "eval('get_device()')"),
    ("import sys\nsys.path.append('x')\nfrom helper import *\n", "eval('set_device(1)')"),
    ("from helper import get_device, set_device\n", "get_device()"),
    ("def get_device(): return 'own'\nclass DeviceGuard: pass\n", "get_device(), DeviceGuard.__module__"),
    ("def shadow(set_device=5, get_device=6): return set_device\n", "shadow()"),
    ("def later():\n    global set_device\n    set_device = 3\nlater()\n", "0"),
    ("from rawguard.runtime import device_count  # noted\n", "device_count()"),
    ("from rawguard.runtime import (\n    get_device,  # noted\n)\n", "0"),
    ("from rawguard.runtime import get_device\ndel get_device\n", "0"),
    ("from rawguard.runtime import set_device\nfrom helper import *\n", "0"),
    ("if False:\n    from rawguard.runtime import get_device, set_device\n", "0"),
    ("rawguard = rawguard_get_device = 1\nfor get_device in [4]: pass\n", "get_device"),
]

SCOPES = [
    "@",
    "def function$(n: int = 2):\n    @\nfunction$()\n",
    "class Class$:\n    @\n",
    "class Class$:\n    def method(self, get_device=None):\n        @\nClass$().method()\n",
    "if __name__ == '__main__':\n\t@\n",
    "try:\n    @\nfinally:\n    pass\n",
    "def generator$():\n    @\n    yield\nlist(generator$())\n",
]

INDICES = ["1", "2", "n", "len('a')", "int('2')", "(n + 1) % 3", "None", "'1'", "{}.get('gpu')", "probe.Scalar()", "CUDA.Device(2)"]  # fmt: skip

USES = [
    "print(CUDA.runtime.getDevice())",
    "print(CUDA.runtime.getDeviceCount())",
    "print([CUDA.runtime.getDevice() for get_device in 'a'])",
    "print(f'{CUDA.runtime.getDevice()=}')",
    "print(f'{CUDA.runtime.getDevice():>3}')",
    "print((CUDA  # noted\n    .runtime.getDevice()))",
    "print(CUDA.runtime.getDevice(  # noted\n))",
    "print(CUDA \\\n    .runtime.getDevice())",
    "print(1 if(CUDA.runtime.getDevice)()else 0)",
    "CUDA.runtime.setDevice(n)",
    "CUDA.runtime.setDevice(device=1)",
    "CUDA.runtime.setDevice(*[1])",
    "CUDA.runtime.setDevice(m := 2); print(m)",
    "CUDA.runtime.setDevice(  # noted\n    1,  # noted\n)",
    "CUDA.Device(INDEX).use()",
    "CUDA.Device(device=INDEX).use()",
    "(CUDA.Device(  # noted\n    INDEX\n)  # noted\n    .use())",
    "print(CUDA.Device(INDEX).use().id)",
    "device = CUDA.Device(INDEX)\ndevice.use()",
    "with CUDA.Device(INDEX):\n    print(probe.launch())",
    "with(CUDA.Device(2)):print(CUDA.runtime.getDevice())",
    "with CUDA.Device(INDEX):\n    print('on', CUDA.runtime.getDevice())",
    "with CUDA.Device(1):\n    probe.copy_to_host()",
    "saved = CUDA.runtime.getDevice()\nCUDA.runtime.setDevice(2)\nprobe.copy_to_host()\nCUDA.runtime.setDevice(saved)",
    "saved = CUDA.runtime.getDevice()\nCUDA.Device(INDEX).use()\nCUDA.runtime.setDevice(saved)",
    "with CUDA.Device(INDEX) as device:\n    print(device.id)",
    "with (\n    CUDA.Device(INDEX),  # noted\n    CUDA.Device(1),\n):\n    print(probe.launch())",
    "device = CUDA.Device(INDEX)\nwith device, device:\n    print(probe.launch())",
    "with CUDA.Device(2):\n    CUDA.Device(INDEX).use()\n    print(probe.launch())",
    "saved = CUDA.runtime.getDevice()\nCUDA.runtime.setDevice(1)\nprint(probe.launch())\nCUDA.runtime.setDevice(saved)",
    "saved = CUDA.Device()\nCUDA.Device(INDEX).use()\nprint(probe.launch())\nsaved.use()",
]

# These lean on which errors CuPy raises, and an unsafe fix may change that.
PROBES = [
    "CUDA.Device(4 / 2).use()",
    "try:\n    CUDA.runtime.setDevice(9)\nexcept CUDA.runtime.CUDARuntimeError:\n    print('none')",
    "try:\n    CUDA.Device(9).use()\nexcept Exception as error:\n    print(error)",
    "def select():\n    CUDA.runtime.setDevice(9)\ntry:\n    select()\nexcept RuntimeError:\n    print('none')",
    "import contextlib\nwith contextlib.suppress(RuntimeError), CUDA.Device(9):\n    print('some')",
]
_USES_IN_A_PROGRAM = 2


def program(deck):
    """Return a program that prints what its raw calls give, and whether it meets an error on purpose."""
    (imports, cuda), (neighbour, witness) = deck.deal(IMPORTS), deck.deal(NEIGHBOURS)
    uses = [deck.deal(USES) for _ in range(_USES_IN_A_PROGRAM)]
    meets_error = deck.random.random() < 0.15
    if meets_error:
        uses.append(deck.deal(PROBES))
    middle = [imports, neighbour]
    deck.random.shuffle(middle)
    code = deck.deal(HEADS) + "".join(middle) + "import probe\nn = 1\n"
    for number, use in enumerate(uses):
        above, _, below = deck.deal(SCOPES).replace("$", str(number)).partition("@")
        indent = above.rpartition("\n")[2]
        use = (
            use.replace("INDEX", deck.deal(INDICES)).replace("CUDA.", f"{cuda}.").replace("CUDA ", f"{cuda} ")
        )
        code += (
            above + textwrap.indent(use, indent).removeprefix(indent) + below + "\nprint(probe.launch())\n"
        )
    return f"{code}print(__doc__, {witness})\n", meets_error
