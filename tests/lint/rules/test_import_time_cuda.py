import json
import textwrap

import pytest

RULE = "import-time-cuda"
HEAD = "import os, sys\nimport cupy as cp\nimport torch\n"
PROBE = "import torch\nX = torch.cuda.is_available()\n"


def check(project, code):
    """Each piece has a file of its own, so that none is found only because another had the file parsed."""
    pieces = textwrap.dedent(code).strip().split("\n\n")
    files = {f"m{number}.py": f"{HEAD}{piece}\n" for number, piece in enumerate(pieces)}
    return project.assert_marked(RULE, files)


def test_calls_that_initialise(project):
    calls = """
        torch.cuda.get_arch_list(); torch.cuda.set_device(0); torch.cuda.memory.mem_get_info()
        torch.cuda.is_bf16_supported(); torch.cuda.initial_seed(); torch.cuda.FloatTensor(3)
        torch.zeros(1).cuda(); load().eval().cuda(); load().to("cuda:1")
        load().to(device=torch.device("cuda"))
        torch.tensor(1, device=f"cuda:{os.getpid()}"); torch.nn.Linear(1, 1, device="cuda")
        torch.autocast("cuda"); torch.cuda.amp.autocast(); torch.accelerator.is_available()
        torch.load("a", map_location="cuda"); f"{torch.cuda.get_device_name(0)}"
        cp.asarray(cp.ones(3)); cp.random.rand(3); cp.meshgrid([1]); cp.cuda.is_available(); cp.cuda.Device()
        cp.cuda.Device(1).use(); cp.cuda.Device(0).compute_capability; cp.cuda.Stream(non_blocking=True)
        cp.cuda.runtime.getDeviceProperties(0); cp.RawModule(code="").get_function("k")
        cp.RawKernel("", "k").compile(); [torch.cuda.Stream() for _ in range(2)]
    """
    lines = calls.strip().replace("; ", "\n").split("\n")
    check(project, "\n\n".join(f"X = {line.strip()}  # !" for line in lines))


def test_calls_that_do_not(project):
    calls = """
        torch.cuda.empty_cache(); torch.cuda.memory_stats(); torch.cuda.Event(); torch.cuda.device(0)
        torch.zeros(1, device=os.environ["D"]); torch.zeros(1).to(torch.half); torch.autocast("cpu")
        torch.zeros(1, device="meta"); os.cuda(0); other(device="cuda"); "torch.cuda.init()"; load().to(0)
        cp.dtype("f"); cp.finfo(cp.float32); cp.cuda.Stream(null=True); cp.cuda.Stream.null; cp.fuse()
        cp.RawModule(code=""); cp.cuda.Device(1).id; cp.cuda.runtime.runtimeGetVersion(); cp.cuda.MemoryPool()
        (torch.cuda.Stream() for _ in range(2)); lambda: cp.ones(1)
    """
    lines = calls.strip().replace("; ", "\n").split("\n")
    check(project, "\n".join(f"X = {line.strip()}" for line in [*lines, "torch.cuda.init()  # !"]))


def test_spellings(project):
    files = {
        "a.py": "from torch.cuda import is_available as ready\nX = ready()  # !\n",
        "b.py": "from torch import cuda\nX = cuda.current_device()  # !\n",
        "c.py": "import torch.cuda as tc\nX = tc.current_device()  # !\n",
        "d.py": "import torch\nprobe = torch.cuda.is_available\nX = probe()  # !\n",
        "e.py": "from cupy import zeros\nX = zeros(1)  # !\n",
        "f.py": "try:\n import cupy as xp\nexcept ImportError:\n import numpy as xp\nX = xp.ones(1)  # !\n",
        "g.py": "import torch as t\nD = t.device('cuda')\nX = t.ones(1, device=D)  # !\n",
        "h.py": "import torch\ngpu = torch.cuda\ngpu.init()  # !\n",
        "i.py": "from torch import cuda, nn\ncuda.init()  # !\n",
        "j.py": "import paddle\nX = paddle.cuda.is_available()\n",
    }
    project.assert_marked(RULE, files)


def test_what_runs_on_import(project):
    check(
        project,
        """
        @register(torch.cuda.is_available())  # !
        def f(): torch.cuda.init()

        def f(): return 1
        if os.name:
            torch.cuda.init()  # !

        class A:
            class B:
                def f(
                    self, *, device: int = torch.cuda.current_device(),  # !
                ) -> None:
                    torch.cuda.init()

        def inner():
            return torch.cuda.current_device()
        @functools.lru_cache(None)
        def outer():
            return outer() or inner()
        X = outer()  # !

        class Pool:
            def __init__(self):
                self.fill()
            def fill(self):
                self.stream = cp.cuda.Stream()
        POOL = Pool()  # !

        def register(function):
            torch.cuda.init()
        @register  # !
        def f(): pass

        probe = lambda: torch.cuda.is_available()
        X = probe()  # !

        X = any(torch.cuda.get_device_name(i) for i in range(2))  # !

        if "__main__" == __name__ and os.name:
            torch.cuda.init()
        else:
            torch.cuda.init()  # !

        if __name__ != "__main__":
            torch.cuda.init()  # !
        else:
            torch.cuda.init()

        if not typing.TYPE_CHECKING:
            torch.cuda.init()  # !
        else:
            torch.cuda.init()

        X = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        Y = torch.cuda.is_initialized() and torch.cuda.current_device()
        def device():
            if not torch.cuda.is_initialized():
                return 0
            return torch.cuda.current_device()
        Z = device()

        def make(kind):
            if kind == "cpu":
                return torch.ones(1)
            return torch.ones(1).cuda()
        X = make("cpu")

        def name():
            try:
                return ask_nvml()
            except OSError:
                torch.cuda.init()
            return torch.cuda.get_device_name()
        X = name()

        def usable():
            try:
                return torch.cuda.is_available()
            except AttributeError:
                return False
        X = usable()  # !

        def stream():
            yield torch.cuda.Stream()
        async def wait():
            torch.cuda.synchronize()
        def factory():
            def later():
                torch.cuda.init()
            return later
        X = stream(), wait(), factory()

        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        X = torch.cuda.is_available()
        Y = torch.cuda.current_device()  # !
        """,
    )


def test_scripts_are_told_by_their_command_line(project):
    check(
        project,
        """
        torch.cuda.init()
        arguments, rest = parser.parse_known_args()

        def main():
            parser.parse_args()
            torch.cuda.init()
        main()

        torch.cuda.set_device(int(sys.argv[1]))

        torch.cuda.init()  # !
        def main():
            return sys.argv[1]
        if __name__ == "__main__":
            parser.parse_args(sys.argv[1:])
        """,
    )


def test_files_that_nobody_imports(project):
    names = "test.py bench/a.py test_a.py a_test.py conftest.py setup.py p/__main__.py a.pyi tests/a.py p/unit_tests/q/a.py"
    cell = {"cell_type": "code", "source": PROBE, "metadata": {}, "outputs": []}
    files = dict.fromkeys(names.split(), PROBE) | {
        "run.py": "#!/usr/bin/env python\n" + PROBE,
        "a.ipynb": json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}),
        "contest/testing_tools.py": PROBE.rstrip() + "  # !\n",
        "examples/own/.git/HEAD": "",
        "examples/own/library.py": PROBE.rstrip() + "  # !\n",
    }
    project.assert_marked(RULE, files)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.cuda.is_available()", "torch.cuda.device_count() > 0"),
        ("1 if torch.cuda.is_available() else 0", "1 if torch.cuda.device_count() > 0 else 0"),
        ("not torch.cuda.is_available()", "not torch.cuda.device_count()"),
        ("2 * torch.cuda.is_available()", "2 * (torch.cuda.device_count() > 0)"),
        ("torch.cuda.is_available() is True", "(torch.cuda.device_count() > 0) is True"),
    ],
)
def test_fix(project, before, after):
    code = f"import torch\nX = {before}\n"
    assert project.fixed("a.py", code, "--select", RULE) == code
    assert project.fixed("a.py", code, "--select", RULE, "--unsafe-fixes") == f"import torch\nX = {after}\n"


def test_fix_for_cupy(project):
    code = "import cupy\nX = cupy.is_available()\n"
    flags = "--select", "import-time-cuda", "--unsafe-fixes"
    assert project.fixed("a.py", code, *flags) == code
    fixed = project.fixed("a.py", code, *flags, "--wrappers", "rawguard")
    assert fixed == "import cupy\nfrom rawguard.runtime import device_count\nX = device_count() > 0\n"
