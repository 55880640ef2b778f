"""The public checks and the decorator."""

import asyncio
import inspect
import pickle
import random

import numpy
import pytest

from rawguard.runtime import (
    InvalidTypeError,
    InvalidValueError,
    Overlap,
    OverlapError,
    assert_no_internal_overlap,
    assert_no_overlap,
    assert_no_partial_overlap,
    check_outputs,
    checked_outputs,
    has_internal_overlap,
    overlap,
)
from tests.overlap.layouts import BUFFER, random_pair, true_internal_overlap, true_overlap

X, Y = numpy.zeros((8, 8), "f"), numpy.zeros((8, 8), "f")
EXPANDED = numpy.broadcast_to(Y[0], (8, 8))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_the_error_names_the_arguments_two_indices_and_the_cure():
    with pytest.raises(OverlapError) as raised:
        check_outputs({"later": X[:, 1:]}, {"other": Y, "earlier": X[:, :-1]})
    i, j = raised.value.witness
    assert (i[0], i[1] + 1) == j
    assert f"later overlaps earlier: later[{i[0]}, {i[1]}] and earlier[{j[0]}, {j[1]}] share" in str(
        raised.value
    )
    assert "Pass a copy of earlier, or give later its own memory" in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).witness == (i, j)


def test_the_identical_view_passes_only_where_asked():
    assert_no_partial_overlap(X, X.ravel())
    check_outputs([X], [X, EXPANDED], elementwise=True)
    for refused in (
        lambda: assert_no_overlap(X, X),
        lambda: assert_no_partial_overlap(X, X.T),
        lambda: check_outputs([X], [X]),
        lambda: check_outputs([X, X], [], elementwise=True),
        lambda: check_outputs([EXPANDED], [], elementwise=True),
        lambda: assert_no_internal_overlap(EXPANDED),
    ):
        with pytest.raises(OverlapError):
            refused()


def test_what_check_outputs_takes():
    check_outputs([X, None], [None, Y, Y, 2.0, [Y, None]])
    for outputs, inputs, name in [(X, X.T, "inputs"), (iter([X]), (Y, [Y, X]), r"inputs\[1\]\[1\]")]:
        with pytest.raises(OverlapError, match=f" {name}:"):
            check_outputs(outputs, inputs)
    with pytest.raises(InvalidTypeError, match=r"inputs\[0\] is of type str"):
        check_outputs([X], ["x"])


def test_only_none_is_false():
    assert [kind for kind in Overlap if not kind] == [Overlap.NONE]


def test_tensors_agree_with_brute_force(torch):
    """Tensors take short cuts that other arrays do not. Each one here has a storage of its own."""
    dtypes = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

    def tensor(layout):
        storage = torch.frombuffer(BUFFER, dtype=dtypes[layout.itemsize], offset=layout.offset, count=200)
        return storage.as_strided(layout.shape, [stride // layout.itemsize for stride in layout.strides])

    generator = random.Random(0)
    for _ in range(6000):
        a, b = (
            v._replace(strides=tuple(abs(s) // 8 * v.itemsize for s in v.strides))
            for v in random_pair(generator)
        )
        if {a.itemsize, b.itemsize} <= dtypes.keys():
            kind, internal = true_overlap(a, b), true_internal_overlap(a)
            assert (overlap(tensor(a), tensor(b)).name, has_internal_overlap(tensor(a))) == (kind, internal)
            try:
                check_outputs([tensor(a)], [tensor(b)])
                assert kind == "NONE" and not internal
            except OverlapError:
                assert kind != "NONE" or internal


@pytest.mark.filterwarnings("error")
def test_meta_and_fake_tensors_are_answered_as_real_ones_would_be(torch):
    from torch._subclasses import FakeTensorMode

    for mode in (torch.device("meta"), FakeTensorMode()):
        real = torch.zeros(8, 8)
        with mode:
            x, y = torch.empty(8, 8), torch.empty(8, 8)
            pairs = [
                (x, y),
                (x, real),
                (x[:, ::2], x[:, 1::2]),
                (x[:4], x[4:]),
                (x, x.view(-1)),
                (x[1:], x[:-1]),
            ]
            assert [overlap(a, b).name for a, b in pairs] == ["NONE"] * 4 + ["FULL", "PARTIAL"]
            assert has_internal_overlap(x[0].expand(2, 8))


@pytest.mark.filterwarnings("ignore:.*(beta|prototype|invariant)")
def test_sparse_and_nested_tensors_are_their_components(torch):
    dense = torch.eye(4)
    nested = torch.nested.nested_tensor([dense[0], dense[1, :2]], layout=torch.jagged)
    for tensor in (dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_bsc(2), nested):
        assert [overlap(tensor, other).name for other in (tensor, dense, tensor.clone())] == [
            "FULL",
            "NONE",
            "NONE",
        ]
        with pytest.raises(OverlapError, match=r"x\._?values\(\)\["):
            assert_no_overlap(tensor.values()[1:], tensor)
    with pytest.raises(InvalidTypeError, match="mkldnn tensor, which has no strides"):
        overlap(dense, dense.to_mkldnn())


@pytest.mark.filterwarnings("error::UserWarning")
def test_checks_hold_inside_a_compiled_function(torch):
    @torch.compile(backend="eager")
    def add(out, x):
        check_outputs([out], [x])
        return out.add_(x)

    x = torch.ones(4, 4)
    assert add(x[:, ::2], x[:, 1::2]).sum() == 16
    with pytest.raises(OverlapError):
        add(x[:, 1:3], x[:, :2])
    decorated = torch.compile(checked_outputs("out")(lambda out, x: out.add_(x)), backend="eager")
    assert decorated(x[:, 1::2], x[:, ::2]).sum() == 24
    with pytest.raises(OverlapError):
        decorated(x, x)


@checked_outputs("out", "extra", unchecked=["workspace"])
def blend(
    x: numpy.ndarray, /, out, *more, scale: float = 1.0, extra=None, workspace=None, bias=Y, **named
) -> str:
    """Blends."""
    return "ran"


@pytest.mark.parametrize("remove", ["mutations", "mutations_and_views"])
def test_checks_hold_under_functionalize(torch, remove):
    def look(x):
        x.add_(1)
        found.extend(overlap(a, b).name for a, b in [(x[1:], x[:-1]), (x, x.view(3, 4)), (x, x + 1)])
        return x

    found = []
    torch.func.functionalize(look, remove=remove)(torch.zeros(12))
    # With no views, each slice is a copy by the time that a kernel sees it.
    assert found == (["PARTIAL", "FULL", "NONE"] if remove == "mutations" else ["NONE"] * 3)


def test_a_list_that_holds_itself():
    inputs = [Y]
    inputs += [inputs, {"again": inputs}]
    check_outputs([X], inputs)
    checked_outputs("out")(lambda out, rest: None)(X, inputs)
    with pytest.raises(OverlapError, match=r"outputs\[0\] overlaps inputs\[0\]"):
        check_outputs([Y[1:]], inputs)


def test_the_decorator_keeps_the_signature():
    assert str(inspect.signature(blend)).startswith("(x: numpy.ndarray, /, out, *more, scale: float = 1.0, ")
    assert (blend.__name__, blend.__doc__, blend.__annotations__["return"]) == ("blend", "Blends.", str)
    assert pickle.loads(pickle.dumps(blend)) is blend


def test_the_decorator_checks_every_kind_of_parameter():
    assert blend(Y, X, "text", object(), workspace=X) == blend(X, None) == "ran"
    for args, kwargs, name in [
        ((X, X), {}, "x"),
        ((X,), {"out": X[1:]}, "x"),
        ((Y, X, 1, [X.T]), {}, r"more\[1\]\[0\]"),
        ((Y, X), {"extra": X[0]}, "extra"),
        ((X, Y), {}, "bias"),
        ((Y, X), {"x": X}, r"named\['x'\]"),
    ]:
        with pytest.raises(OverlapError, match=f"(?s)^blend: out .* {name}: .*unchecked="):
            blend(*args, **kwargs)
    with pytest.raises(TypeError, match="missing 1 required"):
        blend(X)


def test_the_decorator_on_tensors(torch):
    x = torch.zeros(8, 8)
    copy = checked_outputs("out")(lambda x, /, out, **named: out.copy_(x))
    assert copy(torch.ones(8, 8), x).sum() == 64
    with pytest.raises(OverlapError):
        copy(x, x.T)


def test_the_decorator_on_methods_and_coroutines():
    class Filter:
        @checked_outputs("out", elementwise=True)
        async def apply(self, x, out):
            return out

    assert inspect.iscoroutinefunction(Filter.apply) and asyncio.run(Filter().apply(X, X)) is X
    with pytest.raises(OverlapError):
        asyncio.run(Filter().apply(X, X.T))


def test_mistakes_in_the_decorator_show_at_once():
    with pytest.raises(InvalidValueError, match="no parameter 'result'; it has x, out"):
        checked_outputs("result")(lambda x, out: None)
    with pytest.raises(InvalidValueError, match="no parameter 'scratch'"):
        checked_outputs("out", unchecked="scratch")(lambda x, out: None)
    with pytest.raises(InvalidTypeError, match="names of the outputs"):
        checked_outputs(lambda x, out: None)
