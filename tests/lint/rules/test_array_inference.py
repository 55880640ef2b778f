"""What the kernel and overlap rules infer about an array, against NumPy and PyTorch themselves."""

import operator

import numpy as np
import pytest

from rawguard.findings.source import Source
from rawguard.lint.api import arrays as array_names
from rawguard.lint.facts.python.file import PythonFacts
from rawguard.lint.values.arrays import array_of


def inferred(expression):
    code = f"import numpy as np, cupy as cp, torch\n{expression}\n"
    return array_of(PythonFacts(Source("a.py", code.encode()), ()).module.body.events[-1].term)


@pytest.mark.parametrize(
    "expression",
    [
        *(f"np.zeros(2, {code!r})" for code in array_names.NUMPY_DTYPE_CODES),
        *(f"np.ones(2, dtype=np.{name})" for name in array_names.NUMPY_DTYPE_ALIASES if hasattr(np, name)),
        *(f"np.{name}(2)" for name in array_names.FLOAT64_BY_DEFAULT),
        *(f"np.{name}(np.ones(2, 'i2'))" for name in sorted(array_names.CONVERTERS)),
        "np.eye(2, 2, 0, bool)",
        "np.arange(1, 9, 0.5)",
        "np.arange(len('ab'))",
        "np.array([[1, True], [2, 3]])",
        "np.array([1, 2j])",
        "np.full(2, 7)",
        "np.full_like(np.ones(2, 'f'), 7)",
        "np.linspace(0, 1, 3)",
        "np.random.randn(2, 2).T[1:].copy()",
        "np.ones(2).view('i4').reshape(2, 2)",
        "np.empty(2, np.ones(2, 'e').dtype)",
        "torch.zeros(2, dtype=torch.long).t().clone()",
        "torch.zeros(2).half().view(2, 1).numpy()",
        "torch.from_numpy(np.ones(2)).to('cpu', torch.int)",
    ],
)
def test_library_and_dtype(expression):
    torch = pytest.importorskip("torch") if "torch" in expression else None
    value, array = eval(expression, {"np": np, "torch": torch}), inferred(expression)
    assert (array.library, array.dtype) == (type(value).__module__, str(value.dtype).removeprefix("torch."))
    assert not array.on_gpu


@pytest.mark.parametrize(
    ("expression", "on_gpu"),
    [
        ("cp.ones(2) + np.float32(1)", True),
        ("np.sqrt(cp.ones(2))", True),
        ("cp.ones(2).get()", False),
        ("np.zeros_like(x)", None),
        ("torch.ones(2, device=x.cuda().device)", True),
        ("torch.cat([x.cuda(), y]).to(torch.half)", True),
        ("x.cuda().to(y)", None),
        ("torch.ones(2, device='cuda' if x else 'cpu')", None),
    ],
)
def test_place(expression, on_gpu):
    assert inferred(expression).on_gpu is on_gpu


def test_pytorch_has_every_name_in_its_tables():
    torch = pytest.importorskip("torch")
    for name in array_names.TORCH_FACTORIES | array_names.TORCH_LIKE_FACTORIES:
        assert callable(operator.attrgetter(name)(torch))
    assert all(hasattr(torch.Tensor, name) for name in array_names.TORCH_ONLY_METHODS)
    assert not any(hasattr(np.ndarray, name) for name in array_names.TORCH_ONLY_METHODS)
