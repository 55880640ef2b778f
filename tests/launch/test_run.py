"""`rawguard run --select kernel` on whole scripts. Lines that must be reported end in `# fault`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cupy")

ROOT = Path(__file__).parents[2]
KERNELS = '''
import cupy, numpy, pickle
SOURCE = """
struct Tail { double weight; int id; };
struct Gap { int id; double weight; };
extern "C" {
__global__ void scale(float* x, float by, int n) { if (threadIdx.x < n) x[threadIdx.x] *= by; }
__global__ void shift(double* x, double by, long long offset, bool wrap) {}
__global__ void bytes(unsigned char* data, const void* mask, unsigned seed, unsigned short* halves) {}
__global__ void records(Tail tail, Gap gap, Gap* gaps, float2* z) {}
__global__ void twice(float* out, const float* a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * a[i];
}
__global__ void reverse(float* out, const float* a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a[n - 1 - i];
}
}"""
scale, shift, bytes_, records, twice, reverse = (
    cupy.RawKernel(SOURCE, name) for name in "scale shift bytes records twice reverse".split())
x, y, g, b = array(4096, "f4"), array(32, "f8"), (16,), (256,)
tail, gap = [("weight", "f8"), ("id", "i4")], [("id", "i4"), ("weight", "f8")]
aligned = numpy.dtype(gap, align=True)
f4 = numpy.float32
'''
RIGHT = """
scale(g, b, (x, f4(2.5), 32))
scale(grid=g, block=b, args=(x, 0.0, numpy.int64(32)), shared_mem=0)
scale(g, b, (x[::2], f4(2.5), numpy.uint32(32)))
scale(g, b, (x.data.ptr, f4(2.5), True))
scale(g, b, (array(0, "f8"), f4(2.5), 0))
scale(g, b, (array(32, "c8"), f4(2.5), 32))
scale(g, b, (array(512, "u1"), f4(2.5), 32))
shift(g, b, (y, 0.5, -1, True))
shift(g, b, (None, 0, numpy.int32(1), 1))
bytes_(g, b, (x, y, -1, array(8, "f2")))
records(g, b, (numpy.zeros(1, tail), numpy.zeros((), aligned)[()], array(8, aligned), array(8, "c8")))
twice(g, b, (x, x, 4096))
twice(g, b, (x[2048:], x, 2048))
pickle.loads(pickle.dumps(scale))(g, b, (x, f4(1), 1))
"""
WRONG = """
scale(g, b, (x, 2.5, 32))  # fault
scale(g, b, (x, 2, 32))  # fault
scale(g, b, (x, numpy.float64(2.5), 32))  # fault
scale(g, b, (x, f4(2.5), 1e3))  # fault
scale(g, b, (x, f4(2.5), 2**32))  # fault
scale(g, b, (y, f4(2.5), 32))  # fault
scale(g, b, (array(32, "i4"), f4(2.5), 32))  # fault
scale(g, b, (x, array((), "f4"), 32))  # fault
scale(g, b, (numpy.ones(1, "f4"), f4(2.5), 0))  # fault
scale(g, b, (x, f4(2.5), 32, 1))  # fault
shift(g, b, (y, f4(0.5), 0, True))  # fault
shift(g, b, (y, 0.5, numpy.int32(-1), False))  # fault
records(g, b, (numpy.zeros(1, tail), numpy.zeros(1, gap), None, None))  # fault
records(g, b, (numpy.zeros(1, tail), numpy.zeros(1, aligned), array(8, numpy.dtype(gap)), None))  # fault
twice(g, b, (x[1000:], x[:-1000], 3096))  # fault
reverse(g, b, (x, x, 4096))  # fault
for _ in range(3): scale(g, b, (x, 0.1, 32))  # fault
"""


def run(tmp_path, script, status=0):
    path = tmp_path / "script.py"
    path.write_text(script)
    command = [sys.executable, "-m", "rawguard", "run", "--select", "kernel", str(path)]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path / 'site-packages'}"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    reported = [int(line) for line in re.findall(r"script.py:(\d+): error", done.stderr)]
    expected = [number for number, line in enumerate(script.splitlines(), 1) if line.endswith("# fault")]
    assert "Traceback" not in done.stderr
    assert reported == expected, done.stderr
    assert done.returncode == (1 if expected else status)
    return done


def without_gpu(launches):
    """Every launch is checked, and then fails for want of a device."""
    lines = "".join(
        f"try:\n    {line}\nexcept RuntimeError: pass\n" for line in launches.strip().splitlines()
    )
    head = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"
    return head + "from tests.launch.arrays import device_array as array\n" + KERNELS + lines


def test_right_launches_pass(tmp_path):
    assert run(tmp_path, without_gpu(RIGHT)).stderr == ""


def test_wrong_launches_are_reported(tmp_path):
    done = run(tmp_path, without_gpu(WRONG + "scale(g, b, (x, f4(2.5)))  # fault"))
    assert "parameter 'by' of kernel 'scale' is float, but got the Python float 2.5" in done.stderr
    assert "which arrives as 0.0. Pass a numpy.float32." in done.stderr
    assert "thread 232 of block 3 reads a[1000]" in done.stderr


def test_libraries_are_left_alone(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "library.py").write_text("def call(k, *a):\n    k((1,), (1,), a)\n")
    run(tmp_path, without_gpu("import library; library.call(scale, x, 2.5, 32)\n"))


def test_an_unreadable_kernel_fails_the_run_unless_a_comment_excuses_it(tmp_path):
    launch = "cupy.RawKernel('?', 'k')(g, b, ())"
    assert "cannot check kernel 'k'" in run(tmp_path, without_gpu(launch), status=2).stderr
    assert not run(tmp_path, without_gpu(f"{launch}  # rawguard: ignore[kernel-signature]")).stderr


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    modules = """
module = cupy.RawModule(code="template <class T> __global__ void put(T* x, T v) { *x = v; }",
                        name_expressions=["put<float>", "put<double>"])
module.get_function("put<float>")(g, b, (x, 1.5))  # fault
module.get_function("put<double>")(g, b, (y, 1.5))
assert y[0] == 1.5
x[:] = 1
scale(g, b, (x, 2.5, 32))  # fault
print(x[0])
"""
    done = run(tmp_path, "from cupy import zeros as array\n" + KERNELS + RIGHT + WRONG + modules)
    assert done.stdout == "0.0\n"  # the launch went ahead, as it would have
    assert "cannot check" not in done.stderr
