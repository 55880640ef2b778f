"""The overlap rules against NumPy on random views, and on input that is broken or huge."""

import random
import re

import pytest

from rawguard.lint.graph import screens
from rawguard.lint.rules import all_rules
from rawguard.lint.syntax.words import words_in
from tests.lint.rules import test_overlapping_cpp, test_overlapping_python, test_unchecked_output

np = pytest.importorskip("numpy")

SHAPE = (6, 6, 4)


def random_view(rng):
    """As source that NumPy and PyTorch read alike."""

    def index():
        start, stop = rng.choice(["", "", 1, 2, -3]), rng.choice(["", "", 3, 4, -1])
        return rng.choice([f"{start}:{stop}", f"{start}:{stop}:2", ":", str(rng.randrange(-2, 3))])

    view = f"x[{', '.join(index() for _ in range(rng.randint(1, 2)))}]"
    return view + rng.choice(["", "", "", ".swapaxes(0, -1)", "[..., 1:]", "[..., :-1]", "[None]"])


def pairs(seed, count, *, same_shape):
    rng, x = random.Random(seed), np.arange(np.prod(SHAPE)).reshape(SHAPE)
    while count:
        texts = random_view(rng), random_view(rng)
        a, b = (eval(text, {"x": x}) for text in texts)
        if a.size and b.size and (a.shape == b.shape or not same_shape):
            count -= 1
            yield texts, a, b


def reported(project, statements):
    lines = ["import torch", *(f"def f(w):\n    x = torch.zeros{SHAPE}\n    {line}" for line in statements)]
    project.write("a.py", "\n".join(lines) + "\n")
    return {(finding["line"] - 4) // 3 for finding in project.findings("--select", "overlapping-output")}


def test_a_factor_is_reported_only_if_it_shares_memory(project):
    cases = list(pairs(0, 600, same_shape=False))
    found = reported(project, [f"torch.mm({a}, w, out={b})" for (a, b), _, _ in cases])
    real = {number for number, (_, a, b) in enumerate(cases) if np.shares_memory(a, b)}
    assert found <= real
    assert len(found) > 0.9 * len(real) > 100


def test_elementwise_is_reported_only_if_an_element_is_read_at_another_index(project):
    cases = list(pairs(1, 400, same_shape=True))
    found = reported(project, [f"{a}.add_({b})" for (a, b), _, _ in cases])
    # Each element holds its own address.
    real = {number for number, (_, a, b) in enumerate(cases) if np.isin(a[a != b], b).any()}
    assert found <= real
    assert len(found) > 0.9 * len(real) > 50


def test_numpy_is_reported_only_where_it_goes_wrong(project):
    statements, wrong = [], set()
    for start in range(4):
        for other in range(4):
            for step, other_step in ((1, 2), (2, 1), (3, 2), (2, 2), (2, 3)):
                target, source = (f"v[{a}:{a + 20 * s}:{s}]" for a, s in ((start, step), (other, other_step)))
                scope = {"v": np.arange(80)}
                expected = eval(source, scope).copy()
                exec(f"{target} = {source}", scope)
                if (eval(target, scope) != expected).any():
                    wrong.add(len(statements))
                statements.append(f"def f():\n    v = np.arange(80)\n    {target} = {source}\n")
    project.write("a.py", "import numpy as np\n" + "".join(statements))
    found = {(finding["line"] - 4) // 3 for finding in project.findings("--select", "overlapping-output")}
    assert found <= wrong
    assert len(found) > 0.7 * len(wrong) > 5


SAMPLES = {
    "a.py": test_unchecked_output.TRITON,
    "b.py": test_unchecked_output.OTHERS,
    "c.py": test_overlapping_python.as_functions(test_overlapping_python.OVERLAPPING["torch out"]),
    "d.py": test_overlapping_python.as_functions(test_overlapping_python.BROADCAST["torch"]),
    "e.cu": test_unchecked_output.CPP,
    "f.cpp": test_overlapping_cpp.as_functions(test_overlapping_cpp.OVERLAPPING["aten"]),
    "g.cpp": test_overlapping_cpp.as_functions(test_overlapping_cpp.OVERLAPPING["copies"]),
}


def mangled(rng, code):
    tokens = re.findall(r"\w+|\s+|.", code)
    for _ in range(len(tokens) // 40):
        tokens[rng.randrange(len(tokens))] = rng.choice(["", "", rng.choice(tokens)])
    return "".join(tokens)


def test_broken_code_is_no_error(project):
    rng = random.Random(2)
    for round in range(4):
        for name, code in SAMPLES.items():
            project.write(f"{round}{name}", mangled(rng, code))
    assert project.findings("--select", "overlap")


def test_long_chains_of_variables_end(project):
    python = "".join(f"    n{k + 1} = n{k} + n{k}\n    x = x[:n{k}]\n" for k in range(1500))
    project.write("a.py", f"import torch\ndef f(x: torch.Tensor, n0):\n{python}    x.addmm_(x, x)\n")
    cpp = "".join(f"  int n{k + 1} = n{k} + n{k}; p += n{k};\n" for k in range(1500))
    project.write("a.cpp", f"void f(char* p, int n0) {{\n{cpp}  memcpy(p + 1, p, n1500);\n}}\n")
    assert len(project.findings("--select", "overlap")) == 2


def test_code_without_arrays_sets_off_no_screen():
    python = b"def f(names, out):\n    out[1:] = names[:-1]\n    out += out\n    table[key](names, out)\n"
    cpp = b"void f(int* a, int* out) { out[0] += out[1]; }\n"
    for code in (python, cpp):
        table = screens.table(code is python, -1, ())
        roles = table.roles_of(table.signs_in(code, words_in(code)))
        assert not any(
            screens.is_met(rule.needs, roles) for rule in all_rules().values() if rule.group == "overlap"
        )
