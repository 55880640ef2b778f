"""The proof that two arguments collide, against brute force."""

import random

import numpy
import pytest

from tests.launch.arrays import device_array

cupy = pytest.importorskip("cupy")

from rawguard.runtime.launch.nvrtc import Program, compile_to_ptx  # noqa: E402
from rawguard.watch.kernel.observer import Observer  # noqa: E402
from rawguard.watch.kernel.ptx import parse_body, trace  # noqa: E402

N = 4096


def faults(
    body, arguments, parameters="float* out, const float* a, int n", grid=(N // 256 + 1,), block=(256,)
):
    source = f"""extern "C" __global__ void k({parameters}) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
        {body}
    }}"""
    return [message for _, _, message in Observer(Program(source), "k").faults(grid, block, arguments, 1)]


@pytest.mark.parametrize(
    ("body", "shift"),
    [
        ("if (i < n) out[i] = a[n - 1 - i];", 0),
        ("if (i < n) out[i] = 2 * a[i];", 1000),
        ("if (i < n) out[i] = 2 * a[i];", -1),
        ("if (i > 0 && i < n - 1) out[i] = a[i - 1] + a[i] + a[i + 1];", 0),
        ("if (i < n) out[i] = a[(i + 1) % n];", 0),
        ("for (; i < n; i += gridDim.x * blockDim.x) out[i] = a[i] > 0 ? sinf(a[i]) : 0;", 300),
        ("if (i < n / 4) ((float4*)out)[i] = ((const float4*)a)[i];", 512),
        ("if (i < n) out[i] = a[i] / a[0];", 0),
    ],
)
def test_races_are_found(body, shift):
    x = device_array(3 * N)
    (message,) = faults(body, (x[N + shift : 2 * N + shift], x[N : 2 * N], N))
    assert "out overlaps a" in message


def test_transpose_in_place():
    x = device_array((100, 100))
    assert faults(
        "if (i < n && j < n) out[j * n + i] = a[i * n + j];", (x, x, 100), grid=(7, 7), block=(16, 16)
    )


@pytest.mark.parametrize(
    ("body", "shift"),
    [
        ("if (i < n) out[i] = 2 * a[i];", 0),
        ("for (; i < n; i += gridDim.x * blockDim.x) out[i] = a[i] * a[i];", 0),
        ("if (i < 100) out[i] = a[i];", 100),  # the arrays overlap, and the parts in use do not
        ("if (i < n / 2 - 1) out[2 * i] = a[2 * i];", 1),
        ("if (i == 0) for (int k = 1; k < n; ++k) out[k] = a[k - 1] + 1;", 0),  # one thread does it all
        ("if (i < n) out[i] = a[i % 256];", 0),  # the first block stores what is already there
        ("if (i < n) { float v = a[i ^ 255]; __syncthreads(); out[i] = v; }", 0),
        ("if (i < n) { float v = a[i ^ 1]; __syncwarp(); out[i] = v; }", 0),
        ("if (i < n) out[i] = a[(int)a[i]];", 0),  # wrong or not, as the data has it
        ("if (i < n && a[i] < 0) out[n - 1 - i] = 0;", 0),
        ("if (i < n) out[i] = a == out ? a[i] + 1 : a[n - 1 - i];", 0),
        ("if (i < n) atomicAdd(out + n - 1 - i, 1.f);", 0),
    ],
)
def test_what_may_be_right_passes(body, shift):
    x = device_array(3 * N)
    assert faults(body, (x[N + shift : 2 * N + shift], x[N : 2 * N], N)) == []


def test_restrict():
    x, parameters = device_array(N), "float* __restrict__ out, float* __restrict__ a, float* b"
    (message,) = faults("out[i] = 2 * a[i];", (x, x, None), parameters)
    assert "writes out[0] and reads a[0]" in message and "out is __restrict__" in message
    assert faults("b[i] = out[i] + a[i];", (x, x, device_array(N)), parameters) == []


def test_affine_kernels_against_brute_force():
    rng, x = random.Random(0), device_array(20_000)
    parameters = "float* out, const float* a, int n, int p, int q, int r, int s"
    raced = found = 0
    for _ in range(250):
        n, block = rng.randint(1, 1500), rng.choice([32, 64, 100, 256])
        p, r = rng.choice([(1, 1), (1, 1), (1, -1), (-1, 1), (2, 2), (2, 1), (1, 3)])
        q, s = (rng.choice([0, 1, rng.randrange(2000)]) + (n if step < 0 else 0) for step in (p, r))
        readers = {r * i + s: i for i in range(n)}
        warp = [(i // block, i % block // 32) for i in range(n)]
        truth = any(warp[readers.get(p * i + q, i)] != warp[i] for i in range(n))
        arguments = (x, x, n, p, q, r, s)
        body = "if (i < n) out[p * i + q] = a[r * i + s] + 1;"
        reported = bool(faults(body, arguments, parameters, (-(-n // block),), (block,)))
        assert truth or not reported, (n, block, p, q, r, s)
        raced, found = raced + truth, found + reported
    assert raced > 100 and found >= 0.9 * raced, (found, raced)


def truncated(a, b):
    return int(numpy.sign(a) * numpy.sign(b)) * (abs(a) // abs(b))


OPERATORS = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} * ({} & 15))": lambda a, b: a * (b & 15),
    "({} / ({} | 1))": lambda a, b: truncated(a, b | 1),
    "({} % ({} | 1))": lambda a, b: a - (b | 1) * truncated(a, b | 1),
    "({} / 7 + {} % 12)": lambda a, b: truncated(a, 7) + b - 12 * truncated(b, 12),
    "({} >> ({} & 3))": lambda a, b: a >> (b & 3),
    "({} ^ ~{})": lambda a, b: a ^ ~b,
    "min({}, {})": min,
    "({0} < {1} ? abs({0}) : -{1})": lambda a, b: abs(a) if a < b else -b,
    "((int)((unsigned){} / 300000u) + (short){})": lambda a, b: (
        a % 2**32 // 300000 + (b + 2**15) % 2**16 - 2**15
    ),
}


def random_expression(rng, depth):
    if depth == 0:
        name = rng.choice("tuv")
        return name, lambda values: values[name]
    form = rng.choice(list(OPERATORS))
    (left, left_value), (right, right_value) = (random_expression(rng, depth - 1) for _ in range(2))
    return form.format(left, right), lambda values: OPERATORS[form](left_value(values), right_value(values))


def test_traced_addresses_are_those_of_the_source():
    rng = random.Random(1)
    expressions = [random_expression(rng, 3) for _ in range(60)]
    source = "".join(
        f'extern "C" __global__ void k{k}(char* out, int u, short w) {{'
        f" int t = threadIdx.x, v = w; out[{text}] = 1; }}\n"
        for k, (text, _) in enumerate(expressions)
    )
    ptx, base, traced = compile_to_ptx(Program(source), 90).ptx, 1 << 40, 0
    for k, (text, evaluate) in enumerate(expressions):
        body = parse_body(ptx, f"k{k}")
        for _ in range(10):
            values = {"t": rng.randrange(1024), "u": rng.randint(-999, 999), "v": rng.randint(-999, 999)}
            arguments = [numpy.uint64(base), numpy.int32(values["u"]), numpy.int16(values["v"])]
            for access in trace(body, [each.tobytes() for each in arguments], {0}, {"%tid.x": values["t"]}):
                assert access.address - base == evaluate(values), (text, values)
                traced += 1
    assert traced > 500
