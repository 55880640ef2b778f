"""`check_call` on host arrays. `flat` stands in for a kernel that is given a bare pointer."""

import collections
import ctypes
import dataclasses
import itertools

import numpy
import pytest

from rawguard.runtime import InvalidTypeError, InvalidValueError, checked_outputs
from rawguard.testing import CallCheckError, check_call

torch = pytest.importorskip("torch")


@pytest.fixture(params=["numpy", "torch"])
def make(request):
    def make(*shape, dtype="float32"):
        array = numpy.random.default_rng(sum(shape)).integers(1, 99, shape).astype(dtype)
        return array if request.param == "numpy" else torch.from_numpy(array)

    return make


def flat(array, count=None):
    """The memory from an array's first element on."""
    array = numpy.asarray(array)
    size = array.itemsize * (array.size if count is None else count)
    return numpy.frombuffer((ctypes.c_char * size).from_address(array.ctypes.data), array.dtype)


def strides(array):
    return [stride // array.itemsize for stride in numpy.asarray(array).strides]


def double(x, out):
    source, target = (numpy.asarray(array) for array in (x, out))
    for index in numpy.ndindex(*x.shape):
        target[index] = 2 * source[index]


def test_lists_the_ways_that_pass_and_those_it_cannot_try(make):
    passed, refused, skipped = check_call(lambda x: x.sum(0), (make(3, 4),))
    assert passed == tuple(
        f"with other strides: x {words}"
        for words in ("transposed in memory", "stepped along axis 0", "stepped along axis 1")
    )
    assert refused == ()
    assert skipped == (
        "on a side stream (no argument is on a GPU)",
        "on a device that is not current (no argument is on a GPU)",
    )


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int64", "complex64"])
@pytest.mark.parametrize("shape", [(6,), (3, 4), (1, 5), (2, 3, 4)])
def test_names_the_argument_whose_strides_are_ignored(make, shape, dtype):
    def add(a, b):
        return numpy.asarray(a) + flat(b).reshape(shape)

    with pytest.raises(CallCheckError, match=r"add gives other results when called with other strides: b "):
        check_call(add, (make(*shape, dtype=dtype), make(*shape, dtype=dtype)))


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("dtype", ["bool", "int32", "float32"])
def test_the_padding_differs_from_an_array_of_one_value(dtype, value):
    with pytest.raises(CallCheckError, match="x stepped"):
        check_call(lambda x: flat(x).copy(), (numpy.full(8, value, dtype),))


@pytest.mark.parametrize("ignored", range(3))
def test_finds_one_ignored_stride_among_others_that_are_heeded(make, ignored):
    def gather(x):
        steps = strides(x)
        if steps[-1] != 1 and ignored != 2:
            raise ValueError("the last axis must be dense")
        steps[ignored] = [*(step * size for step, size in zip(steps, x.shape, strict=True)), 1][ignored + 1]
        offsets = [numpy.dot(index, steps) for index in numpy.ndindex(*x.shape)]
        return flat(x, max(offsets) + 1)[offsets]

    with pytest.raises(CallCheckError, match="other strides: x"):
        check_call(gather, (make(2, 3, 4),))


def test_a_kernel_that_mixes_real_and_dense_strides_stays_in_the_buffer():
    def measure(x):
        last = sum(max(a, b) * (size - 1) for a, b, size in zip(x.stride(), (3000, 1), x.shape, strict=True))
        assert (x.storage_offset() + last + 1) * 4 <= x.untyped_storage().nbytes()

    assert check_call(measure, (torch.ones(2000, 3000),)).refused == ()


def test_compares_what_is_written_into_arguments(make):
    def copy(x, out):
        flat(out)[:] = numpy.asarray(x).ravel()

    with pytest.raises(
        CallCheckError, match=r"(?s)strides: out transposed.*out differs in 10 of 12.*out\[0, 1\]"
    ):
        check_call(copy, (make(3, 4),), {"out": make(3, 4) * 0})


def test_an_exception_is_a_refusal(make):
    def strict(x):
        assert strides(x) == [4, 1]
        return flat(x).copy()

    ways = check_call(strict, (make(3, 4),))
    assert (len(ways.passed), len(ways.refused)) == (0, 3)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: an illegal memory access was encountered",
        "Triton Error [CUDA]: misaligned address",
        "cudaErrorLaunchFailure: unspecified launch failure",
        "CUBLAS_STATUS_EXECUTION_FAILED",
    ],
)
def test_a_cuda_error_is_no_refusal(message):
    def crash(x):
        if not x.flags.c_contiguous:
            raise ValueError("the kernel failed") from RuntimeError(message)

    with pytest.raises(CallCheckError, match="makes CUDA fail when called with other strides: x"):
        check_call(crash, (numpy.ones(4),))


def test_an_output_that_overlaps_an_input(make):
    arguments = make(3, 4), make(3, 4)
    assert not any("overlapping" in way for way in check_call(double, arguments).passed)
    with pytest.raises(CallCheckError, match=r"with out overlapping x, shifted by \+4 bytes"):
        check_call(double, arguments, outputs=["out"])
    ways = check_call(checked_outputs("out")(double), arguments, outputs="out")
    assert len(ways.refused) == 4 and all("out overlapping x" in way for way in ways.refused)


def test_a_loop_that_runs_backwards_fails_the_other_shift():
    with pytest.raises(CallCheckError, match="shifted by -8 bytes"):
        check_call(lambda x, y: double(x[::-1], y[::-1]), (numpy.arange(9.0), numpy.ones(9)), outputs=["y"])


def test_an_accumulator_that_copies_its_input_may_overlap_it(make):
    def accumulate(x, indices, total):
        total += (x + 0)[indices]
        return total

    indices = make(8, dtype="int64") % 8
    ways = check_call(accumulate, (make(8), indices, make(8)), outputs=["total"])
    assert sum("total overlapping x" in way for way in ways.passed) == 4
    assert ways.refused == () and not any("overlapping indices" in way for way in ways.passed)


def test_nested_arguments_are_named_and_left_unchanged(make):
    Pair = collections.namedtuple("Pair", "first second")

    def clobber(pair, *rest, **options):
        found = flat(options["table"]["w"][1]).copy()
        pair.first[...] = rest[0][0][...] = 0
        rest[0].append(options["table"].pop("scale"))
        return {"found": [found]}

    arrays = [make(2, 3), make(5), make(4)]
    before = [array + 0 for array in arrays]
    listed, table = [arrays[1]], {"w": (None, arrays[2]), "scale": 2}
    with pytest.raises(
        CallCheckError, match=r"(?s)table\['w'\]\[1\] stepped.*result\['found'\]\[0\] differs"
    ):
        check_call(clobber, (Pair(arrays[0], "text"), listed), {"table": table})
    assert all((a == b).all() for a, b in zip(arrays, before, strict=True))
    assert len(listed) == 1 and "scale" in table


@pytest.mark.parametrize(
    "array",
    [
        numpy.arange(12.0).reshape(3, 4)[::-1, ::2],
        numpy.broadcast_to(numpy.arange(4), (3, 4)),
        numpy.lib.stride_tricks.sliding_window_view(numpy.arange(6.0), 3),
        numpy.arange(4, dtype=">f4"),
        numpy.array(["a", "bcd"]),
        numpy.array([numpy.nan, numpy.inf, -numpy.inf]),
        numpy.array(2.5),
        numpy.empty((0, 3)),
        torch.arange(12.0).view(3, 4).T,
        torch.arange(4).expand(3, 4),
        torch.arange(4.0).to(torch.bfloat16),
        torch.arange(4.0).to(torch.float8_e4m3fn),
        torch.tensor([1 + 2j, 3j]).conj(),
        torch.tensor(True),
        torch.empty(2, 0),
    ],
    ids=lambda array: f"{array.dtype}{tuple(array.shape)}",
)
def test_every_call_sees_the_callers_values(array):
    seen = []
    ways = check_call(lambda x, same: seen.append((repr(x.tolist()), x is same)), (array, array))
    assert set(seen) == {(repr(array.tolist()), True)}
    assert len(seen) == 2 + len(ways.passed)


def test_the_first_calls_keep_the_callers_strides():
    with pytest.raises(CallCheckError, match="x contiguous"):
        check_call(lambda x: flat(x).copy(), (torch.arange(4.0).expand(3, 4),))


def test_gradients_are_results():
    class Careless(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square().sum()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return 2 * grad * x.as_strided((6,), (1,))

    weight = torch.nn.Parameter(torch.arange(6.0))
    with pytest.raises(CallCheckError, match=r"x\.grad differs"):
        check_call(lambda x: Careless.apply(x).backward(), (weight,))
    assert weight.grad is None
    assert check_call(torch.relu_, (weight * 2,)).passed == (
        "with other strides: args[0] stepped along axis 0",
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("error", [10.0**-k for k in range(1, 9)])
def test_default_tolerances_are_those_of_assert_close(dtype, error):
    exact = torch.tensor([100.0, 100.0], dtype=torch.float64)
    near = (exact * (1 + 1.5 * error)).to(dtype)

    def function(x):
        return exact.to(dtype) if x.is_contiguous() else near

    try:
        torch.testing.assert_close(near, exact.to(dtype))
    except AssertionError:
        with pytest.raises(CallCheckError):
            check_call(function, (exact,))
    else:
        assert check_call(function, (exact,)).passed
    assert check_call(function, (exact,), rtol=0.2).passed and check_call(function, (exact,), atol=16).passed


@dataclasses.dataclass
class Result:
    value: object


@pytest.mark.parametrize(
    ("plain", "other", "words"),
    [
        (1.0, 1.1, "result is 1.1, not 1.0"),
        (numpy.float32(1), numpy.float32("inf"), r"result\[\(\)\] is inf"),
        (numpy.ones(2), numpy.ones(3), r"of shape \(3,\), not float64 of shape \(2,\)"),
        (numpy.ones(2), None, "of type NoneType"),
        ([1], [1, 2], r"result\[1\] is new"),
        (Result("a"), Result("b"), r"result\.value is 'b'"),
    ],
)
def test_results_of_every_kind(plain, other, words):
    with pytest.raises(CallCheckError, match=words):
        check_call(lambda x: plain if x.flags.c_contiguous else other, (numpy.ones(2),))


@pytest.mark.parametrize("steady_calls", [1, 2])
def test_a_function_that_is_not_repeatable(steady_calls):
    calls = itertools.count()
    with pytest.raises(CallCheckError, match="is not repeatable"):
        check_call(lambda x: x + (next(calls) >= steady_calls), (numpy.ones(4),))


def test_an_error_on_plain_copies_is_the_functions_own():
    with pytest.raises(ZeroDivisionError, match="had only copied"):
        check_call(lambda x: 1 / 0, (numpy.ones(2),))


ONES, ENDLESS = numpy.ones(2), []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("args", "options", "error", "words"),
    [
        (ONES, {}, InvalidTypeError, r"as in \(x,\)"),
        ((1, 2), {}, InvalidValueError, "no argument of double is an array"),
        (
            (ONES, ONES + 0),
            {"outputs": ["ou"]},
            InvalidValueError,
            "'ou', but the array arguments are x, out",
        ),
        ((ONES, ONES), {"rtol": -1}, InvalidValueError, "rtol must be"),
        ((ONES, bytearray(2)), {}, InvalidTypeError, "out is of type bytearray"),
        ((numpy.ma.ones(2), ONES), {}, InvalidTypeError, "x is masked"),
        ((torch.eye(2).to_sparse(), ONES), {}, InvalidTypeError, "x is a torch.sparse_coo tensor"),
        ((ENDLESS, ONES), {}, InvalidValueError, r"x\[0\] holds itself"),
    ],
)
def test_bad_input(args, options, error, words):
    with pytest.raises(error, match=words):
        check_call(double, args, **options)
