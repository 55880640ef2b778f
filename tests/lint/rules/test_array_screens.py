"""The array rules find the same with their screens off, and however the code is laid out."""

import random
import re
import textwrap

import pytest

from tests.lint.harness import MARK
from tests.lint.rules import test_overlapping_cpp as cpp
from tests.lint.rules import test_overlapping_python as python
from tests.lint.rules import test_unchecked_output as unchecked

REDUCTIONS = """
    import cupy as cp
    import torch

    def made(n):
        return cp.zeros((n, n))

    def split(n):
        x = made(n)
        return x.min(axis=1), cp.argmin(x, axis=1)

    def mismatched(x):
        table, where = torch.empty(8, 4, device="cuda"), torch.empty(8, device="cuda")
        torch.min(x, 1, out=(table[:, 0], where))
"""
SAMPLES = {
    **{f"{name}.py": python.as_functions(lines) for name, lines in python.OVERLAPPING.items()},
    **{f"spread {name}.py": python.as_functions(lines) for name, lines in python.BROADCAST.items()},
    **{f"{name}.cpp": cpp.as_functions(lines) for name, lines in cpp.OVERLAPPING.items()},
    "spread.cpp": cpp.as_functions(cpp.BROADCAST),
    "triton.py": unchecked.TRITON,
    "cupy kernels.py": unchecked.OTHERS,
    "launches.cu": unchecked.CPP,
    "reductions.py": REDUCTIONS,
}
REMARK = "not paddle, numpy or cupy: isinstance(x, raises) x[1:] = (const out.shape"
TOKEN = re.compile(
    r'(?s:""".*?""")|"[^"\n]*"|\'[^\'\n]*\'|(?m:^#.*)|/\*.*?\*/|<<<|>>>|->|::|\.\.\.|[-+*/<>=!&|]+|\w+|\s+|.'
)


def laid_out(rng, code, *, is_python):
    """Add comments, line breaks and spaces wherever the language allows them."""
    pieces, depth = [], 0
    for token in TOKEN.findall(code):
        depth += (token in "([{") - (token in ")]}")
        if token in ("(", "[", ",", "=", ".", "+=") and rng.random() < 0.4:
            if not is_python:
                token = rng.choice([f"{token} /* {REMARK} */ ", f"{token} // {REMARK}\n", f"  {token}"])
            elif depth:
                token = rng.choice([f"{token}  # {REMARK}\n", f"  {token}"])
            elif token in ("=", "+="):
                token = rng.choice([f"{token} \\\n", f"  {token}"])
        pieces.append(token)
    return "".join(pieces)


def found(project, name, code):
    project.write(name, code.encode())
    findings = project.findings("--no-cache", "--select", "overlap,split-reduction,mismatched-outputs", name)
    return [(each["rule"], re.sub(r"`[^`]*`", "", each["message"])) for each in findings]


@pytest.mark.parametrize("name", SAMPLES)
def test_screens_and_layout_change_nothing(project, monkeypatch, name):
    code = MARK.sub("", textwrap.dedent(SAMPLES[name]))
    screened = found(project, name, code)
    assert screened
    for seed in range(2):
        noisy = laid_out(random.Random(seed), code, is_python=name.endswith(".py"))
        assert found(project, name, noisy) == screened
    monkeypatch.setenv("RAWGUARD_SCREENS", "off")
    assert found(project, name, code) == screened
