import pytest

CHOSEN = ("--wrappers", "rawguard", "--ignore", "import-time-cuda")
IMPORTS = "import cupy as cp, ctypes, os\nfrom cuda import cudart\n"


@pytest.mark.parametrize(
    ("before", "after", "safety"),
    [
        ("x = cp.cuda.runtime.getDevice()", "x = get_device()", "safe"),
        ("cp.cuda.runtime.setDevice(device=n)", "set_device(index=n)", "safe"),
        ("cp.cuda.Device(n + 1).use()", "set_device(n + 1)", "safe"),
        ("cp.cuda.Device(xp.gpu).use()", "set_device(xp.gpu)", "unsafe"),
        ("with cp.cuda.Device(n): x = cp.ones(len(xp))", "with DeviceGuard(n): x = cp.ones(len(xp))", "safe"),
        ("with cp.cuda.Device(n): x = xp.get()", "with DeviceGuard(n): x = xp.get()", "unsafe"),
        ("with cp.cuda.Device(n): print(xp)", "with DeviceGuard(n): print(xp)", "unsafe"),
        (
            "with cp.cuda.Device(cp.arange(2)[n]): pass",
            "with DeviceGuard(int(cp.arange(2)[n])): pass",
            "unsafe",
        ),
        ("x = not(cp.cuda.runtime.getDevice)()", "x = not get_device()", "safe"),
        (
            "x = cp.cuda.runtime.is_hip or cp.cuda.runtime.getDevice()",
            "x = cp.cuda.runtime.is_hip or get_device()",
            "unsafe",
        ),
        ("with raises(cp.cuda.runtime.CUDARuntimeError): cp.cuda.Device(n).use()", None, None),
        ("d = cp.cuda.Device(n); d.use()", "d = cp.cuda.Device(n); set_device(d.id)", "safe"),
        ("with cp.cuda.Device(device=n): pass", "with DeviceGuard(n): pass", "safe"),
        ("x = cp.cuda.runtime.getDeviceCount()", "x = device_count()", "unsafe"),
        ("xp.cuda.runtime.setDevice(n)", "set_device(n)", "unsafe"),
        ("cp.cuda.Device(os.environ['R']).use()", "set_device(os.environ['R'])", "unsafe"),
        ("with cp.cuda.Device(n): yield", "with DeviceGuard(n): yield", "unsafe"),
        ("with raises(E): cp.cuda.runtime.setDevice(n)", "with raises(E): set_device(n)", "unsafe"),
        ("cudart.cudaSetDevice(n)", "set_device(n)", "unsafe"),
        ("_, x = cudart.cudaGetDevice()", "x = get_device()", "unsafe"),
        ("status, x = cudart.cudaGetDevice()", None, None),
        ("check(cudart.cudaSetDevice(n))", None, None),
        ("ctypes.CDLL('a').cudaGetDevice(n)", None, None),
        ("d = cp.cuda.Device(n).use()", None, None),
        ("with cp.cuda.Device(n) as d: pass", None, None),
    ],
)
def test_spellings(project, before, after, safety):
    code = f"{IMPORTS}def f(n: int, xp):\n    {before}\n"
    project.write("a.py", code)
    assert [finding["fix"] for finding in project.findings(*CHOSEN)] == [safety]
    assert [finding["fix"] for finding in project.findings(*CHOSEN[2:])] in ([None], [])
    assert project.fixed("a.py", code, "--unsafe-fixes", *CHOSEN).splitlines()[-1].strip() == (
        after or before
    )


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("#!/usr/bin/env python\n# coding: utf-8\n", "# About f.\n"),
        ('"""Docstring."""\n', ""),
        ('"""Docstring."""\nfrom __future__ import annotations\nimport a  # why\n', "\nx = 1\nimport b\n"),
        ("from a import (\n    b,\n)\n", "try:\n    import c\nexcept ImportError:\n    pass\n"),
    ],
)
def test_the_import_goes_between(project, above, below):
    body = "def f():\n    from cupy.cuda import runtime as r\n    {}({}())\n"
    fixed = project.fixed(
        "a.py", (above + below + body.format("r.setDevice", "r.getDevice")).encode(), *CHOSEN
    )
    added = "from rawguard.runtime import get_device, set_device\n"
    assert fixed.decode() == above + added + below + body.format("set_device", "get_device")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "from rawguard.runtime import DeviceGuard  # ours\nimport cupy\ncupy.cuda.runtime.getDevice()",
            "from rawguard.runtime import DeviceGuard, get_device  # ours\nimport cupy\nget_device()",
        ),
        (
            "import cupy; cupy.cuda.runtime.getDevice()",
            "import cupy; from rawguard.runtime import get_device; get_device()",
        ),
        (
            "import cupy\ndef get_device():\n    return cupy.cuda.runtime.getDevice()\n",
            "import cupy\nfrom rawguard.runtime import get_device as rawguard_get_device\n"
            "def get_device():\n    return rawguard_get_device()\n",
        ),
    ],
)
def test_imports_are_merged_and_never_collide(project, before, after):
    assert project.fixed("a.py", before, *CHOSEN) == after


@pytest.mark.parametrize(
    ("use", "name"),
    [
        ("x = [@() for get_device in 'a']", "rawguard_get_device"),
        ("x = [lambda: @() for get_device in 'a']", "rawguard_get_device"),
        ("def f():\n    return {lambda: @() for _ in 'a' for get_device in 'a'}", "rawguard_get_device"),
        ("class A:\n    def get_device(self): ...\n    first = @()", "rawguard_get_device"),
        ("class A:\n    def get_device(self):\n        return @()", "get_device"),
        ("x = [get_device for get_device in 'a'], @()", "get_device"),
    ],
)
def test_an_import_is_not_used_where_a_comprehension_or_a_class_hides_it(project, use, name):
    head = "import cupy\nfrom rawguard.runtime import get_device\n"
    fixed = project.fixed("a.py", head + use.replace("@", "cupy.cuda.runtime.getDevice"), *CHOSEN)
    assert fixed.endswith(use.replace("@", name))


def test_a_file_with_a_syntax_error_elsewhere_is_still_fixed(project):
    path = project.write("a.py", "import cupy\nprint 'old'\ncupy.cuda.runtime.setDevice(1)\n")
    assert project.run("check", "--fix", *CHOSEN).status == 0
    assert path.read_text().endswith("import set_device\nprint 'old'\nset_device(1)\n")


@pytest.mark.parametrize(
    ("between", "safety"),
    [
        ("x = cp.zeros(n)", "safe"),
        ("work()", "unsafe"),
        ("x = xp.total", "unsafe"),
        ("x = 1 if xp else 2", "unsafe"),
        ("x = f'{xp}'", "unsafe"),
        ("xp[0] = 1", "unsafe"),
        ("x = xp + 1", "unsafe"),
        ("a, b = xp", "unsafe"),
        ("with xp: pass", "unsafe"),
        ("for x in xp: pass", "unsafe"),
        ("import plugin", "unsafe"),
        ("yield", "unsafe"),
    ],
)
def test_the_device_is_put_back_safely_only_if_nothing_meanwhile_can_switch(project, between, safety):
    switch = "s = cp.cuda.runtime.getDevice()\n    cp.cuda.runtime.setDevice(n)"
    bodies = [
        f"{switch}\n    {between}\n    cp.cuda.runtime.setDevice(s)",
        f"with cp.cuda.Device(n):\n        {between}",
    ]
    for body in bodies:
        project.write("a.py", f"{IMPORTS}def f(n: int, xp):\n    {body}\n")
        assert project.findings(*CHOSEN)[-1]["fix"] == safety
