"""What a type checker sees in the results."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import array
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
from rawguard import kernels

class Tensor:  # as PyTorch declares these, whose own stubs take a minute to read
    def squeeze(self) -> "Tensor": return self
    def argsort(self, dim: int = -1, descending: bool = False) -> "Tensor": return self
    def __truediv__(self, other: object) -> "Tensor": return self

class Parameter(Tensor): ...

def use(weight: Parameter, x: NDArray[np.float32], counts: NDArray[np.int32], raw: array.array[int]) -> None:
    assert_type(kernels.min(weight, 1).values, Tensor)
    assert_type(kernels.max(weight, dim=1, keepdim=True)[1], Tensor)
    assert_type(kernels.minmax(weight, (0, 1)).max, Tensor)
    assert_type(kernels.std_mean(weight, dim=[0], correction=0).mean, Tensor)
    values, indices = kernels.max(x, 0, keepdims=True)
    assert_type(values, NDArray[np.float32])
    assert_type(indices, NDArray[np.intp])
    assert_type(kernels.var_mean(counts).var, NDArray[np.float64])
    assert_type(kernels.min(raw).values, Any)
    kernels.min(x, dim=(0, 1))  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_results_have_the_inputs_array_type(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = true\nfollow_imports = silent\n"
        "[mypy-torch.*,cupy.*]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    environment = os.environ | {"MYPYPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "mypy", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
