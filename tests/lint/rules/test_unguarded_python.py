"""`unguarded-launch` in Python, and with it how Python's calls are resolved."""

import textwrap

import pytest

RULE = "unguarded-launch"
KERNEL = "import torch, triton\n@triton.jit\ndef kernel(x): ...\n"
GUARDS = """
    import contextlib, functools, torch
    def on_first(function):
        @functools.wraps(function)
        def wrapper(x, *rest):
            with torch.cuda.device(x.device):
                return function(x, *rest)
        return wrapper
    def logged(function):
        return function
    @contextlib.contextmanager
    def held(x):
        with torch.cuda.device_of(x):
            yield
    def chosen(x):
        return torch.cuda.device(x.device) if x.is_cuda else contextlib.nullcontext()
    class Scope:
        def __enter__(self):
            torch.cuda.set_device(self.index)
"""


def package(api, *, reported):
    launcher = (
        "from .kernels import kernel\ndef _launch(x):\n    kernel[(x.numel(),)](x)" + "  # !" * reported
    )
    return {
        "src/pkg/__init__.py": "",
        "src/pkg/guards.py": GUARDS,
        "src/pkg/ops/__init__.py": "from .launchers import _launch as start\nfrom .launchers import *\n",
        "src/pkg/ops/kernels.py": KERNEL,
        "src/pkg/ops/launchers.py": launcher,
        "src/pkg/api.py": "import torch\nfrom pkg.guards import *\n" + textwrap.dedent(api).lstrip("\n"),
    }


IMPORT = "from pkg.ops.launchers import _launch\n"


@pytest.mark.parametrize(
    "api",
    [
        IMPORT + "def f(x): _launch(x)",
        "from .ops.launchers import _launch as go\ndef f(x): go(x=x)",
        "from .ops import start\ndef f(x): start(x)",
        "from . import ops\ndef f(x): ops.launchers._launch(x.float())",
        "import pkg.ops\ndef f(x): pkg.ops.start(torch.empty_like(x))",
        IMPORT
        + "class Base:\n def _run(self, x): _launch(x)\nclass M(Base):\n def forward(self, x): self._run(x)",
        IMPORT + "class _F(torch.autograd.Function):\n @staticmethod\n def forward(ctx, x): _launch(x)\n"
        "def f(x): _F.apply(x)",
        IMPORT + "@torch.library.custom_op('a::b', mutates_args=())\ndef _op(x): _launch(x)",
        IMPORT + "@logged\ndef f(x): _launch(x)",
        IMPORT + "def f(x):\n with held(x): pass\n _launch(x)",
        IMPORT + "def f(x):\n with torch.cuda.device(torch.cuda.current_device()): _launch(x)",
        IMPORT + "def _a(x): _b(x)\ndef _b(x): _a(x); _launch(x)\ndef f(x): _a(x)",
    ],
)
def test_reached(project, api):
    (finding,) = project.assert_marked(RULE, package(api, reported=True))
    assert finding["severity"] == "warning"


@pytest.mark.parametrize(
    "api",
    [
        IMPORT + "@on_first\ndef f(x): _launch(x)",
        IMPORT + "def f(x):\n with held(x): _launch(x)",
        IMPORT + "def f(x):\n with chosen(x): _launch(x)",
        IMPORT + "def f(x):\n with Scope(): _launch(x)",
        IMPORT + "def f(x):\n guard = torch.cuda.device(x.device)\n with guard: _launch(x)",
        IMPORT + "def f(x):\n torch.cuda.set_device(x.device)\n _launch(x)",
        IMPORT + "def public(x): _launch(x)\ndef f(x):\n with torch.cuda.device_of(x): public(x)",
        IMPORT + "class _F(torch.autograd.Function):\n @staticmethod\n def forward(ctx, x): _launch(x)\n"
        "@on_first\ndef f(x): _F.apply(x)",
        IMPORT + "class F(torch.autograd.Function):\n @staticmethod\n def backward(ctx, x): _launch(x)",
        IMPORT + "def f(n): _launch(torch.ones(n, device='cuda'))",
        "from other.ops.launchers import _launch\ndef f(x): _launch(x)",
    ],
)
def test_guarded_or_not_reached(project, api):
    project.assert_marked(RULE, package(api, reported=False))


def test_kinds_of_kernel(project):
    code = """
        import cupy, cutlass.cute as cute, torch
        RAW = cupy.RawKernel("", "k")
        _compiled = {}
        def _kernel_for(x):
            return cute.compile(body, x)
        def raw(x: cupy.ndarray):
            RAW((1,), (1,), (x,))  # !
        def from_table(x):
            if x.dtype not in _compiled:
                _compiled[x.dtype] = cute.compile(body, x)
            _compiled[x.dtype](x)  # !
        def from_helper(x: torch.Tensor):
            _kernel_for(x)(x)  # !
        def no_kernel(x, table):
            table[x.dtype](x)
    """
    project.assert_marked(RULE, {"a.py": code})


@pytest.mark.parametrize("is_guarded", [False, True])
def test_python_may_guard_a_cpp_entry_point(project, is_guarded):
    guard = "torch.cuda.device_of(x)" if is_guarded else "torch.no_grad()"
    files = {
        "ops.cu": f"void f(at::Tensor x) {{ k<<<1, 1, 0, s>>>(); }}{'  // !' * (not is_guarded)}\n"
        'TORCH_LIBRARY(ext, m) { m.def("scale", &f); }',
        "api.py": f"import torch\ndef scale(x):\n    with {guard}:\n        torch.ops.ext.scale.default(x)\n",
    }
    findings = project.assert_marked(RULE, files)
    assert is_guarded or "api.py" in {place["path"] for place in findings[0]["related"]}
    project.write("ops.cu", "// rawguard: ignore-file[unguarded-launch]: one GPU\n" + files["ops.cu"])
    assert project.findings() == []


def test_fix_wraps_each_launch_and_keeps_comments_and_strings(project):
    before = KERNEL + textwrap.dedent('''
        def f(x, y=None):
            n = x.numel()
            # rawguard: ignore[unchecked-strides]: checked above
            kernel[(n,)](  # why
                x, """a
        b""",
            )
            return x
    ''')
    after = KERNEL + textwrap.dedent('''
        def f(x, y=None):
            n = x.numel()
            with torch.cuda.device(x.get_device()):
                # rawguard: ignore[unchecked-strides]: checked above
                kernel[(n,)](  # why
                    x, """a
        b""",
                )
            return x
    ''')
    assert project.fixed("a.py", before) == before
    assert project.fixed("a.py", before, "--unsafe-fixes") == after
    assert project.findings("--select", "all") == []


def test_a_launch_is_known_by_its_grid_or_its_stream(project):
    code = """
        from elsewhere import fused, load, native, table
        def by_shape(x: torch.Tensor): fused[(x.numel(),)](x)  # !
        def by_key(x: torch.Tensor): table[(x.dtype, 2)](x)
        def by_keywords(x: torch.Tensor): load("k")(grid=(1,), block=(1,), args=[1, x.data_ptr()])  # !
        def by_run(x: torch.Tensor): kernel.run(x, grid=(1,), warmup=False)  # !
        def samples(x: torch.Tensor): load("s")(x, grid=x)
        def by_stream(x: torch.Tensor):
            stream = torch.cuda.current_stream().cuda_stream
            native.scale(x.data_ptr(), stream)  # !
            native.ncclAllReduce(x.data_ptr(), stream)
        def each(xs: list[torch.Tensor]):
            for x in xs:
                kernel[(1,)](x)  # !
        class Layer(torch.nn.Module):
            def forward(self, x): kernel[(1,)](x)  # !
        class Counter(torch.nn.Module):
            def forward(self, n: int): kernel[(1,)](n)
    """
    project.assert_marked(RULE, {"a.py": KERNEL + textwrap.dedent(code)})


def test_each_way_in_is_labelled(project):
    files = package(IMPORT + "def f(x): _launch(x)", reported=True)
    files["src/pkg/more.py"] = IMPORT + "def g(x): _launch(x)"
    findings = project.assert_marked(RULE, files)
    assert project.findings("src/pkg/api.py") == project.findings("src/pkg/more.py") == findings


@pytest.mark.parametrize("packed", ['{"x": x, "n": 1}', "dict(x=x, n=1)"])
def test_arguments_in_a_dict(project, packed):
    code = f"{KERNEL}def scale(x: torch.Tensor):\n    given = {packed}\n    kernel[(1,)](**given)  # !\n"
    project.assert_marked(RULE, {"lib/ops.py": code})


def test_arguments_that_are_out_of_sight_are_a_gap(project):
    body = "    given = {}\n    fill(given, x)\n    kernel[(1,)](**given)\n"
    project.write("lib/ops.py", f"{KERNEL}def scale(x: torch.Tensor):\n{body}")
    assert "ops.py:7: this launch has no guard" in project.run("check", "--show-gaps").err


@pytest.mark.parametrize("selection", ["torch.cuda.set_device(x.device)", "pass"])
def test_a_plain_function_named_forward_has_its_callers(project, selection):
    mark = "  # !" * (selection == "pass")
    launcher = f"{KERNEL}def forward(x: torch.Tensor):\n    kernel[(1,)](x){mark}\n"
    api = f"import torch\nfrom .ops import forward as run\ndef scale(x):\n    {selection}\n    run(x)\n"
    project.assert_marked(RULE, {"lib/__init__.py": "", "lib/ops.py": launcher, "lib/api.py": api})
