"""`check_call` on host arrays. `flat` stands in for a kernel that is given a bare pointer."""

import collections
import contextlib
import copy
import ctypes
import dataclasses
import functools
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
    passed, refused, skipped = check_call(lambda x: x.sum(1), (make(3, 4),))
    poisons = ("NaN around each array", "a large number around each array")
    poisons += ("a large number in fresh memory", "NaN in fresh memory")
    layouts = ("transposed in memory", "stepped along axis 0", "stepped along axis 1")
    assert passed == (
        *(f"with {words}" for words in poisons),
        *(f"with other strides: x {words}" for words in layouts),
        *(f"on a batch of 5 rows, with {words}" for words in poisons),
        *["with other strides: x starting at an odd element"] * isinstance(make(1), numpy.ndarray),
    )
    assert refused == ()
    assert [way.removesuffix(" (no argument is on a GPU)") for way in skipped] == [
        "on a side stream",
        "on a device that is not current",
        "on a batch of more than 2**31 elements",
    ]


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


def test_a_kernel_that_mixes_real_and_dense_strides_stays_in_the_margins():
    def farthest(x):
        last = sum(max(a, b) * (size - 1) for a, b, size in zip(strides(x), (300, 1), x.shape, strict=True))
        return flat(x, last + 1)[-1]

    with pytest.raises(CallCheckError, match=r"x transposed in memory.\n.* is 1[0-9]{7}\.0, not 1\.0"):
        check_call(farthest, (numpy.ones((200, 300), "float32"),))


def test_compares_what_is_written_into_arguments(make):
    def fill(x, out):
        flat(out)[:] = numpy.asarray(x).ravel()

    with pytest.raises(
        CallCheckError, match=r"(?s)strides: out transposed.*out differs in 10 of 12.*out\[0, 1\]"
    ):
        check_call(fill, (make(3, 4),), {"out": make(3, 4) * 0})


class OwnError(Exception):
    pass


def only_contiguous(error):
    def strict(x):
        if strides(x) != [4, 1]:
            raise error
        return flat(x).copy()

    return strict


@pytest.mark.parametrize(
    "error", [ValueError, TypeError, RuntimeError, NotImplementedError, AssertionError, OwnError]
)
def test_an_error_that_is_raised_on_purpose_is_a_refusal(make, error):
    assert len(check_call(only_contiguous(error), (make(3, 4),)).refused) == 3


@pytest.mark.parametrize("error", [AttributeError, IndexError, KeyError, NameError, ZeroDivisionError])
def test_any_other_is_a_crash(error):
    with pytest.raises(
        CallCheckError, match=f"crashes when called with other strides: x .*\n  {error.__name__}"
    ):
        check_call(only_contiguous(error), (numpy.ones((3, 4)),))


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


def test_pytorch_sees_the_overlap_as_it_would_between_views():
    ways = check_call(lambda x, out: out.copy_(x), (torch.rand(8), torch.rand(8)), outputs=["out"])
    assert len(ways.refused) == 4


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
        torch.arange(12.0).view(3, 4).T,
        torch.arange(4).expand(3, 4),
        torch.arange(4.0).to(torch.bfloat16),
        torch.arange(4.0).to(torch.float8_e4m3fn),
        torch.tensor([1 + 2j, 3j]).conj(),
        torch.tensor(True),
    ],
    ids=lambda array: f"{array.dtype}{tuple(array.shape)}",
)
def test_every_call_sees_the_callers_values(array):
    seen = []
    check_call(lambda x, same: seen.append((repr(x.tolist()), x is same)) or 0, (array, array))
    assert seen.count((repr(array.tolist()), True)) >= len(seen) - 1 > 4  # One call has a doubled batch.


def test_the_first_calls_keep_the_callers_strides():
    with pytest.raises(CallCheckError, match="x contiguous"):
        check_call(lambda x: flat(x).copy(), (torch.arange(12.0).view(3, 4).T,))


def test_arguments_that_share_memory_still_do(make):
    def write_then_read(part, whole):
        part += 1
        assert whole[1] == part[0]
        return whole.sum()

    whole = make(6)
    assert check_call(write_then_read, (whole[1:4], whole)).refused == ()


@dataclasses.dataclass(frozen=True, slots=True)
class Buffers:
    x: object
    out: object


def test_arrays_in_objects_are_varied_and_left_unchanged(make):
    def fill(buffers):
        buffers.out[...] = buffers.x
        return flat(buffers.x).copy()

    buffers = Buffers(make(3, 4), make(3, 4) * 0)
    held = buffers.x, buffers.out
    with pytest.raises(CallCheckError, match=r"buffers\.x transposed"):
        check_call(fill, [buffers])
    assert buffers.x is held[0] and buffers.out is held[1] and not buffers.out.any()
    assert check_call(torch.reshape, [torch.ones(2, 3), torch.Size([3, 2])]).refused == ()


def test_a_modules_parameters_are_varied_and_its_state_is_kept():
    norm = torch.nn.BatchNorm1d(4)
    before = copy.deepcopy(norm.state_dict())
    assert (
        "with other strides: self.weight stepped along axis 0" in check_call(norm, [torch.rand(5, 4)]).passed
    )
    torch.testing.assert_close(norm.state_dict(), before, rtol=0, atol=0)
    assert norm.weight.grad is None


def test_a_write_past_the_end_or_between_the_elements():
    def fill(out, count):
        flat(out, count)[:] = 1

    with pytest.raises(
        CallCheckError, match=r"(?s)writes outside an array.*outside out is written, at its offset 6"
    ):
        check_call(fill, [numpy.zeros(6), 7])
    with pytest.raises(CallCheckError, match=r"(?s)out stepped along axis 0.*at its offset 1"):
        check_call(fill, [numpy.zeros(6), 6])


def test_a_stray_read_that_is_multiplied_by_zero():
    with pytest.raises(CallCheckError, match="reads outside an array when called with NaN around"):
        check_call(
            lambda x: flat(x.copy() if x.strides != (8,) else x, 8) @ [1, 1, 1, 1, 1, 1, 0, 0],
            [numpy.ones(6)],
        )


def test_unwritten_memory_is_a_warning_only_where_it_may_be_padding():
    def head(x, count):
        out = torch.empty_like(x)
        out[:count] = x[:count]
        return out

    with pytest.warns(UserWarning, match="returns unwritten memory"):
        check_call(head, [torch.rand(8), 5])
    with pytest.raises(CallCheckError, match="returns unwritten memory"):
        check_call(lambda x: head(x, 5), [torch.rand(8)])


def test_a_tail_that_is_computed_from_spare_room_may_be_padding():
    def compacted(x):
        room = torch.empty(20)
        room[: (count := int((x > 0).sum()))] = x[x > 0]
        return room + 1, count

    with pytest.warns(UserWarning, match="reads unwritten memory"):
        check_call(compacted, [torch.tensor([1.0, -1, 2])])


def test_rows_that_come_in_any_order_may_be_followed_by_padding():
    def appended(x):
        room = torch.empty(4096, dtype=torch.int32)
        room[: len(x)] = x.flip(0) if room.any() else x  # Stands for threads that race.
        return room, len(x)

    with pytest.warns(UserWarning, match="returns unwritten memory"):
        check_call(appended, [torch.tensor([3, 4, 5, 6], dtype=torch.int32)])


def test_a_batch_is_not_resized_if_another_argument_describes_it():
    def scan(x, ends):
        sums = torch.empty_like(x)
        sums[: ends[-1]] = x[: ends[-1]].cumsum(0)
        return sums, 2 * x

    ways = check_call(scan, [torch.rand(5), torch.tensor([2, 5])])
    assert not any("rows" in way for way in ways.passed) and "on another batch" in ways.skipped[-1]


def test_a_random_function_is_judged_by_what_it_reads():
    assert check_call(torch.nn.functional.dropout, [torch.rand(8, 8)]).refused == ()
    with pytest.raises(CallCheckError, match="x stepped"):
        check_call(lambda x: torch.from_numpy(flat(x)).view(8, 8) * torch.rand(8, 8), [torch.rand(8, 8)])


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
    with pytest.raises(CallCheckError, match=r"x\.grad differs"):
        check_call(Careless.apply, (weight,))
    assert check_call(torch.relu_, (weight * 2,)).refused == ()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("error", [10.0**-k for k in range(1, 9)])
def test_default_tolerances_are_those_of_assert_close_at_the_results_scale(dtype, error):
    exact = torch.tensor([1.0, 1.0], dtype=torch.float64) * (1 if dtype.is_floating_point else 100)
    near, exact = (exact * (1 + 1.5 * error)).to(dtype), exact.to(dtype)
    try:
        torch.testing.assert_close(near, exact)
        expectation = contextlib.nullcontext
    except AssertionError:
        expectation = functools.partial(pytest.raises, CallCheckError)

    def function(x, scale=1):
        return scale * (exact if x.is_contiguous() else near)

    for scale in (1, 2.0**-10, 2.0**10) if dtype.is_floating_point else (1,):
        with expectation():
            check_call(function, (torch.ones(2), scale))
    assert check_call(function, (exact,), rtol=0.2).passed and check_call(function, (exact,), atol=16).passed


def test_a_sum_in_another_order_passes_and_one_wrong_element_among_many_does_not():
    x = numpy.random.default_rng(0).standard_normal((300, 300), "float32")
    x -= x.mean()
    assert check_call(lambda x: x.ravel(order="K").cumsum()[-1], [x]).refused == ()

    def one_wrong(x):
        out = 2 * x
        out[7, 9] += 0 if x.flags.c_contiguous else 0.5
        return out

    with pytest.raises(CallCheckError, match=r"differs in 1 of 90,000 elements: result\[7, 9\]"):
        check_call(one_wrong, [x])


class Plain:
    def __init__(self, value):
        self.value = value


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
        (Plain(numpy.ones(2)), Plain(numpy.zeros(2)), r"result\.value differs"),
    ],
)
def test_results_of_every_kind(plain, other, words):
    with pytest.raises(CallCheckError, match=words):
        check_call(lambda x: plain if x.flags.c_contiguous else other, (numpy.ones(2),))


def test_a_generator_is_run_to_its_end():
    with pytest.raises(CallCheckError, match=r"result\[1\] differs"):
        check_call(lambda x: (each for each in (0, flat(x).copy())), [numpy.ones(4)])


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: None, InvalidValueError, "returns nothing that can be compared, and writes no argument"),
        (lambda x: (x, iter(x)), InvalidTypeError, r"result\[1\] is of type iterator, which cannot be read"),
        (lambda x: bytearray(2), InvalidTypeError, "result is of type bytearray"),
    ],
)
def test_a_result_that_cannot_be_read_is_an_error(function, error, words):
    with pytest.raises(error, match=words):
        check_call(function, [numpy.ones(4)])


@pytest.mark.parametrize("steady_calls", [1, 2])
def test_a_function_that_is_not_repeatable(steady_calls):
    calls = itertools.count()
    with pytest.raises(CallCheckError, match="is not repeatable"):
        check_call(lambda x: x + (next(calls) >= steady_calls), (numpy.ones(4),))


def test_an_error_on_plain_copies_is_the_functions_own():
    with pytest.raises(ZeroDivisionError, match="had only copied"):
        check_call(lambda x: 1 / 0, (numpy.ones(2),))


ONES = numpy.ones(2)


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
        ((numpy.ones(0), numpy.ones(0)), {}, InvalidValueError, "are empty, so there is nothing to vary"),
        (
            (ONES, iter([])),
            {},
            InvalidTypeError,
            "out is of type list_iterator, whose state cannot be put back",
        ),
    ],
)
def test_bad_input(args, options, error, words):
    with pytest.raises(error, match=words):
        check_call(double, args, **options)
