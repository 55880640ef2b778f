import pytest

RULES = "raw-set-device,raw-get-device,raw-device-count,eager-restore"

CASES = {
    "aliases": """
        import cupy.cuda.runtime as rt, importlib
        from cupy.cuda.runtime import setDevice as pick
        from cupy_backends.cuda.api import runtime
        from cupy.cuda.device import Device as D
        again = choose = pick
        get, count = rt.getDevice, rt.getDeviceCount
        xp = importlib.import_module("cupy")
        again(0)  # !
        get()  # !
        count()  # !
        runtime.setDevice(1)  # !
        (D(1)).use()  # !
        xp.cuda.Device(1).use()  # !
        Pool(initializer=rt.setDevice)  # !
    """,
    "shadowing": """
        import cupy as cp
        from cupy.cuda import runtime
        def parameter(runtime, cp):
            runtime.setDevice(0)
            cp.cuda.runtime.setDevice(0)
        def assigned_later():
            runtime = Speakers()
            runtime.setDevice(0)
        def loops(items):
            [runtime.getDevice() for runtime in items]
            for runtime in items:
                runtime.getDevice()
        def handled():
            with open_mixer() as runtime:
                runtime.getDevice()
        class Mixer:
            runtime = None
            def method(self, device=runtime):
                return runtime.getDevice()  # !
        f = lambda runtime: runtime.getDevice()
        runtime.getDevice()  # !
        runtime = Speakers()
        runtime.getDevice()
    """,
    "fallbacks and lazy imports": """
        try:
            import cupy
        except ImportError:
            cupy = None
        rt = None
        def load():
            global rt
            from cuda import cudart as rt
        def use():
            cupy.cuda.Device(1).use()  # !
            return rt.cudaGetDeviceCount()  # !
    """,
    "star import": """
        from cupy.cuda.runtime import *
        setDevice(1)  # !
    """,
    "through another module": """
        from .compat import cupy
        def f(self, xp):
            cupy.cuda.Device(1).use()  # !
            self.xp.cuda.runtime.getDevice()  # !
            xp.audio.runtime.getDevice()
    """,
    "handles": """
        import ctypes, torch
        from ctypes import cdll
        class Runtime:
            def __init__(self):
                self.lib = cdll.LoadLibrary("libcudart.so")
                self.lib.cudaSetDevice.argtypes = [ctypes.c_int]
            def select(self, other):
                other.cudaSetDevice(0)
                return self.lib.cudaSetDevice(0)  # !
        count = ctypes.CDLL("libamdhip64.so").hipGetDeviceCount
        count.restype = ctypes.c_int
        count(None)  # !
        torch.cuda.cudart().cudaSetDevice(0)  # !
        torch.cuda.set_device(0)
    """,
    "compiled strings": r'''
        import textwrap
        from torch.utils import cpp_extension as ext
        HEAD = "void f() {\n  // cudaSetDevice(0)\n  puts(\"cudaSetDevice(0)\");\n"
        BODY = f"""
          cudaSetDevice({INDEX});  // !
          cudaGetDevice(&d);  // rawguard: ignore[raw-get-device]: only logged
        }}"""
        BODY += "void g() { cudaGetDeviceCount(&n); }"  # !
        NOTE = "void f() { cudaSetDevice(0); }"
        ext.load_inline("m", [HEAD + textwrap.dedent(BODY)])
    ''',
    "old and new syntax": """
        import cupy
        print "device", cupy.cuda.runtime.getDevice()  # !
        type Pair[T] = tuple[T, T]
        def first[T](x: T) -> str:
            return f"{x["a"]} {cupy.cuda.runtime.getDevice()}"  # !
    """,
    "syntax errors": """
        import cupy
        def broken(:
            x = = 1
        def fine():
            cupy.cuda.runtime.setDevice(1)  # !
        if (
    """,
    "device blocks": """
        import cupy as cp
        async def f(n, flag, array):
            with (
                open("x") as file,
                cp.cuda.Device(n) as device,  # !
            ):
                pass
            with cp.cuda.Device(), cp.cuda.Device(0), cp.cuda.Device(None), array.device:
                pass
            target = cp.cuda.Device(n)
            with target:  # !
                pass
            target = open("x")
            with target:
                pass
    """,
}


@pytest.mark.parametrize("code", CASES.values(), ids=CASES)
def test_uses(project, code):
    project.assert_marked(RULES, {"a.py": code})


@pytest.mark.parametrize(
    ("save", "restore"),
    [
        ("s = rt.getDevice()", "rt.setDevice(s)"),
        ("s = Device()", "s.use()"),
        ("s = Device().id", "Device(s).use()"),
        ("_, s = cudart.cudaGetDevice()", "cudart.cudaSetDevice(s)"),
    ],
)
def test_a_restore_labels_its_save(project, save, restore):
    imports = "from cupy.cuda import runtime as rt, Device; from cuda import cudart"
    project.write("a.py", f"{imports}\n{save}\nwork()\n{restore}\n")
    last = project.findings("--select", RULES)[-1]
    assert (last["line"], last["related"][0]["line"]) == (4, 2)
    assert "restore_device" in last["help"]


@pytest.mark.parametrize(
    ("code", "severities"),
    [
        ("def f(n):\n s = rt.getDevice()\n rt.setDevice(n)\n rt.setDevice(s)", ["error"]),
        ("def f():\n s = rt.getDevice()\n work()\n rt.setDevice(s)", ["warning"]),
        ("class G:\n def __enter__(self):\n  self.s = rt.getDevice(); rt.setDevice(1)\n def __exit__(self, *e):\n  rt.setDevice(self.s)", ["error"]),
        ("def f():\n s = rt.getDevice()\n def work(): rt.setDevice(s)\n Thread(target=work).start()", []),
        ("def f(pool):\n s = rt.getDevice()\n pool.submit(lambda: rt.setDevice(s))", []),
    ],
)  # fmt: skip
def test_which_calls_restore_and_how_gravely(project, code, severities):
    project.write("a.py", f"from cupy.cuda import runtime as rt\n{code}\n")
    assert [f["severity"] for f in project.findings("--select", RULES) if "related" in f] == severities


def test_a_line_may_break_before_an_arrays_device(project):
    project.write(
        "a.py", "import cupy\ndef f(a: cupy.ndarray):\n    with (a.\n        device):\n        pass\n"
    )
    assert len(project.findings("--select", "eager-restore")) == 1


def test_the_device_of_an_array_is_reported_if_the_array_is_cupys(project):
    code = """
        import cupy, torch
        def f(a: cupy.ndarray, b: torch.Tensor, c):
            with a.device:  # !
                with b.device, c.device:
                    pass
    """
    project.assert_marked("eager-restore", {"a.py": code})
    assert "with DeviceGuard(a.device.id):" in project.fixed(
        "a.py", code, "--unsafe-fixes", "--wrappers", "rawguard"
    )
