import pytest

RULE = "split-reduction"
HEAD = "import cupy as cp\nimport numpy as np\nimport torch\nfrom typing import Optional\n"


def findings_in(project, body, parameters="x: cp.ndarray, y, axis"):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return project.assert_marked(RULE, {"a.py": f"{HEAD}def f({parameters}):\n{lines}"})


@pytest.mark.parametrize(
    "body",
    [
        "i = x.argmax(axis)\nv = cp.max(x, axis=axis, keepdims=True)  # !",
        "x.var(axis=(0, 1))\nx.mean((0,1))  # !",
        "return x.min(axis=None), np.amax(x)  # !",
        "x = (x - x.min()) / (x.max() - x.min())  # !",
        "if x.min() < 0 or x.max() > 1:  # !\n    raise ValueError",
        "a = x.min()\nprint(x)\ny[0] = x[0] + 1\nb = x.max()  # !",
        "for _ in y:\n    x += 1\n    a = x.min()\n    b = x.max()  # !",
        "y = torch.rand(9, device='cuda:1').float()\na = torch.amin(y, dim=0)\nb = y.amax(0)  # !",
        "y = y.to(torch.device('cuda', 0))\na = y.std(False)\nb = y.mean()  # !",
        "x, y = cp.broadcast_arrays(x, y)\na = y.min()\nb = y.max()  # !",
        "y = cp.sqrt(y)[1:].T * 2\na = y.min()\nb = y.max()  # !",
    ],
)
def test_pairs(project, body):
    assert len(findings_in(project, body)) == 1


@pytest.mark.parametrize(
    "between",
    [
        "x = x + 1",
        "x, y = y, x",
        "x[0] += 1",
        "x.T[0], y = y",
        "cp.add(y, y, out=x)",
        "y = cp.divmod(y, y, out=(y, x[1:]))",
        "x.fill(0)",
        "y = x.mul_(2)",
        "if y:\n    x *= 2",
        "row = x[0]\nrow += 1",
        "kernel((1,), (1,), (x, y))",
        "axis += 1",
    ],
)
def test_a_write_between_ends_the_pair(project, between):
    findings_in(project, f"a = x.min(axis)\n{between}\nb = x.max(axis)")


@pytest.mark.parametrize(
    "body",
    [
        "x = x - x.min()\nb = x.max()",
        "x[x.argmax()] = 0\nb = x.max()",
        "return x.min() if y else x.max()",
        "a = x.min()\nif y:\n    b = x.max()",
        "if x.min():\n    pass\nelif x.max():\n    pass",
        "return x.min(), lambda: x.max()",
        "return min(x), max(x)",
        "return x.var(), x.std()",
        "x = cp.asnumpy(x)\nreturn x.min(), x.max()",
        "x = y.cuda().cpu()\nreturn x.min(), x.max()",
        "x = y.cuda().to(axis)\nreturn x.min(), x.max()",
        "x = y.cuda()\nreturn torch.min(x, y), torch.max(x, y)",
        "if y:\n    x = x.get()\nreturn x.min(), x.max()",
        "x = cp.get_array_module(y).asarray(y)\nreturn x.min(), x.max()",
    ],
)
def test_no_pair(project, body):
    findings_in(project, body)


@pytest.mark.parametrize("annotation", ["'cp.ndarray'", "Optional[cp.ndarray]", "cp.ndarray | None"])
def test_annotations(project, annotation):
    findings_in(project, "return x.min(), x.max()  # !", f"x: {annotation}")


@pytest.mark.parametrize("annotation", ["cp.ndarray | np.ndarray", "list[cp.ndarray]", "torch.Tensor"])
def test_annotations_that_prove_nothing(project, annotation):
    findings_in(project, "return x.min(), x.max()", f"x: {annotation}")


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("x.mean(0), x.std(0)", ["rawguard.kernels.std_mean(x, axis=0, correction=0)", "ddof=0"]),
        ("x.var(ddof=2), x.mean()", ["rawguard.kernels.var_mean(x, correction=2)"]),
        ("x = y.cuda(); x.min(), x.max()", ["rawguard.kernels.minmax(x)", "torch.aminmax(x)"]),
        ("x = y.cuda(); x.mean(1), x.var(1, unbiased=False)", ["torch.var_mean(x, dim=1, correction=0)"]),
    ],
)
def test_advice_keeps_the_result(project, body, advice):
    (finding,) = findings_in(project, f"{body}  # !")
    assert all(part in finding["help"] for part in advice)


def test_is_a_hint(project):
    findings_in(project, "return x.min(), x.max()  # !")
    assert project.findings() == project.findings("--select", "kernel-signature") == []
