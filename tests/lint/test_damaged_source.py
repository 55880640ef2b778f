"""Seeded damage to every rule's examples neither crashes the linter nor makes a fix unstable."""

import random
import re

import pytest

from rawguard.lint.rules import all_rules

INSERTS = [
    b"(",
    b")",
    b"{",
    b"}",
    b"[",
    b'"',
    b"'",
    b'"""',
    b"/*",
    b"\\\n",
    b"\n#if A\n",
    b"\n#else\n",
    b"<<<",
    b"\0",
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        choice = rng.randrange(4)
        if choice == 0:
            del data[max(at, len(data) // 2) :]
        elif choice == 1:
            data[at : at + 1] = bytes([rng.randrange(256)])
        elif choice == 2:
            del data[at : at + rng.randint(1, 12)]
        else:
            data[at:at] = rng.choice(INSERTS) * rng.choice([1, 1, 2, 50])
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("rule", all_rules())
def test_no_crash(project, rule):
    rng = random.Random(rule)
    blocks = re.findall(r"```(python|cpp)\n(.*?)```", all_rules()[rule].page, re.DOTALL)
    for number in range(60):
        language, code = rng.choice(blocks)
        project.write(f"{number}/setup.py", "")
        project.write(f"{number}/a.{'py' if language == 'python' else 'cu'}", damaged(code.encode(), rng))
    first = project.run("check", "--select", "all", "--fix", "--unsafe-fixes", "--wrappers", "rawguard")
    assert first.status in (0, 1), first.err
    assert first.err.startswith("Checked 120 files")
    again = project.run("check", "--select", "all", "--diff", "--unsafe-fixes", "--wrappers", "rawguard")
    assert (again.status, again.out) == (first.status, "")
    assert again.err.startswith("Would fix 0 of")


def test_a_quote_that_opens_no_string(project):
    project.write(
        "a.py",
        'import cupy\ndef f():\n    cupy.cuda.Device(1).use()\n    g("a", f*{x}")\n    y = "d" + h("e")\n',
    )
    assert [each["rule"] for each in project.findings()] == ["raw-set-device"]


def test_names_in_latin_1(project):
    code = """#include <torch/extension.h>
#include "größe.h"
void größe(at::Tensor x) { k<<<1, 1>>>(x); cudaSetDevice(1); }
PYBIND11_MODULE(ext, m) { m.def("size", &größe); }
"""
    found = []
    for encoding in ("utf-8", "latin-1"):
        project.write("a.cu", code.encode(encoding))
        found.append(
            [(each["rule"], each["line"], each["fix"]) for each in project.findings("--wrappers=rawguard")]
        )
    assert found[0] == found[1] and len(found[0]) == 2


@pytest.mark.parametrize(
    "code",
    [
        "import cupy\nfrom rawguard.runtime import a.b\ndef f(): cupy.cuda.runtime.setDevice(1)\n",
        "import torch, triton\n@triton.jit\ndef k(x): ...\ndef _run(x): k[(1,)](x)\nclass A:\n    def b{ad(x): _run(x)",
    ],
)
def test_half_typed_python_is_no_error(project, code):
    project.write("lib/a.py", code)
    assert project.run("check", "--select=all", "--diff", "--wrappers=rawguard").status in (0, 1)
