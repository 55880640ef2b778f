"""Holds the table of callees to PyTorch's own operator samples. Exits 1 if the two disagree.

python benchmarks/overlap_operators.py [--device cuda] [--jobs N] [--samples N] [OPERATOR ...]

Each operator writes through `out=` and in place: to separate memory, to one of its inputs, and to memory that
is shifted from an input's. The right result is the one on copies.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

from rawguard.testing import watch

DTYPES = (torch.float32, torch.complex64, torch.int64)
# The step between elements, and how far the output starts after the input. PyTorch checks only dense views.
PLACINGS = [(1, 0), (1, 1), (1, -1), (2, 0), (2, 2), (2, -2)]


def is_tensor(value):
    return isinstance(value, torch.Tensor)


def copies(values):
    return [value.detach().clone() if is_tensor(value) else value for value in values]


def in_one_buffer(source, target, step, shift):
    """Copies of two tensors that overlap. The source keeps its values."""
    buffer = source.new_zeros(step * max(source.numel(), target.numel()) + 8)
    views = [
        buffer[start::step][: like.numel()].view(like.shape)
        for start, like in ((4, source), (4 + shift, target))
    ]
    views[1].copy_(target), views[0].copy_(source)
    return views


def same(found, expected):
    return found.shape == expected.shape and found.allclose(expected, 1e-3, 1e-3, equal_nan=True)


def attempt(call, values, written):
    """The written tensors, or None if the call raises, and whether it was reported."""
    torch.manual_seed(0)
    with watch("overlap") as faults:
        try:
            call(values)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            return None, False
    return [values[position].clone() for position in written], bool(faults)


def trials(call, values, written):
    """Yields each placing's name, its result ("right", "wrong" or "raises") and whether it was reported."""
    expected, reported = attempt(call, copies(values), written)
    if expected is None or not all(map(same, attempt(call, copies(values), written)[0], expected)):
        return
    yield "separate", "right", reported
    tensors = [position for position, value in enumerate(values) if is_tensor(value) and value.numel() > 1]
    inputs = [position for position in tensors if position not in written]
    for out, source, (step, shift) in itertools.product(set(written) & set(tensors), inputs, PLACINGS):
        # An index that is overwritten may crash the process, so of integers only the first input takes part.
        is_index = not (values[source].is_floating_point() or values[source].is_complex()) and source > 0
        if values[out].dtype != values[source].dtype or is_index:
            continue
        placed = copies(values)
        placed[source], placed[out] = in_one_buffer(values[source], values[out], step, shift)
        apart = copies(placed)  # with the same strides, on which random numbers depend
        apart[source] = in_one_buffer(placed[source], placed[source], step, 0)[0]
        apart[out] = in_one_buffer(placed[out], placed[out], step, 0)[0]
        expected, reported = attempt(call, apart, written)
        if expected is not None:
            yield "separate", "right", reported
            found, reported = attempt(call, placed, written)
            is_identical = not shift and values[out].shape == values[source].shape
            result = "raises" if found is None else "right" if all(map(same, found, expected)) else "wrong"
            yield f"{'identical' if is_identical else 'shifted'}: argument {source}", result, reported


def calls(operator, sample):
    """Yields a name, a function of a flat list of values, that list, and the positions that it writes."""
    values, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
    if any(is_tensor(value) and value.layout != torch.strided for value in values):
        return

    def call(function, flat, **out):
        first, args, kwargs = tree_unflatten(flat[: len(values)], tree)
        return function(first, *args, **kwargs, **out)

    if operator.inplace_variant and is_tensor(sample.input):
        yield f"{operator.name}_", lambda flat: call(operator.inplace_variant, flat), values, [0]
    if operator.supports_out and "out" not in sample.kwargs:
        try:
            result = call(operator.op, copies(values))
        except RuntimeError:  # as where PyTorch is built without a library that the operator needs
            return
        results = list(result) if isinstance(result, (list, tuple)) else [result]

        def with_out(flat):
            outs = flat[len(values) :]
            call(operator.op, flat, out=outs[0] if is_tensor(result) else tuple(outs))

        if all(is_tensor(each) and each.layout == torch.strided for each in results):
            outs = [torch.zeros_like(each, memory_format=torch.contiguous_format) for each in results]
            yield operator.name, with_out, values + outs, list(range(len(values), len(values) + len(outs)))


def survey(job):
    position, options = job
    operator, counts, device = op_db[position], collections.Counter(), options.device
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for dtype in [dtype for dtype in DTYPES if dtype in operator.supported_dtypes(device)][:1]:
        torch.manual_seed(0)
        samples = [
            sample
            for sample in operator.sample_inputs(device, dtype)
            if any(is_tensor(value) and value.numel() > 1 for value in tree_flatten(sample.input)[0])
        ]
        for sample in samples[:: -(-len(samples) // options.samples) or 1]:
            for name, *call in calls(operator, sample):
                counts.update((name, *trial) for trial in trials(*call))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="at most so many of each operator")
    parser.add_argument("operators", nargs="*")
    options = parser.parse_args()
    jobs = [
        (position, options)
        for position, operator in enumerate(op_db)
        if (operator.supports_out or operator.inplace_variant)
        and operator.name in (options.operators or [operator.name])
    ]
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        counts, done = collections.Counter(), 0
        with contextlib.suppress(KeyboardInterrupt):  # Show what there is so far.
            for found in pool.imap_unordered(survey, jobs):
                counts.update(found)
                done += 1
    print(f"PyTorch {torch.__version__}, {options.device}: {done} of {len(jobs)} entries of op_db")

    rows = collections.defaultdict(lambda: [0, 0])
    disagreements = set()
    for (name, placing, result, reported), count in counts.items():
        row = rows[placing.partition(":")[0], result]
        row[0] += count
        row[1] += count * reported
        if (placing == "separate" and reported) or (result == "wrong" and not reported):
            disagreements.add(f"{name}, {placing}: {result}, and {'' if reported else 'not '}reported")
    print(f"{len({key[0] for key in counts})} functions and methods")
    print("| Output | Result | Calls | Reported |\n|---|---|--:|--:|")
    for key, row in sorted(rows.items()):
        print("| " + " | ".join(map(str, (*key, *row))) + " |")
    print(*sorted(disagreements), sep="\n")
    return bool(disagreements) or done < len(jobs)


if __name__ == "__main__":
    sys.exit(main())
