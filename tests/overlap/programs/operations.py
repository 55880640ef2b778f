"""Runs overlapping writes in one library, and prints what came of each as JSON.

    rawguard run operations.py torch-cpu | torch-cuda | cupy

Each statement runs on views of one buffer and on copies of those views. It is compiled under its own
text as the file name, so a report shows which statement it is about.
"""

import json
import sys
import warnings

import numpy

from rawguard.runtime import OverlapError, check_outputs

# `o` and `p` are written, `a` and `b` are read. `x` is square, `v` is `x` flattened, `y` is separate.
# Each row: the libraries, the views, the statement.
FAULTS = """
torch cupy | o, a = v[99:], v[:-99]                     | o[...] = a
torch      | o, a = x[:, 1:], x[:, :-1]                 | o[...] = a
torch      | o, a = x[:, :-1], x[:, 1:]                 | o.copy_(a)
torch      | o, a = x[:, 1:], x[:, :-1]                 | o += a
torch      | o, a = x[:, 1:], x[:, :-1]                 | xp.mul(a, 2, out=o)
torch      | o, a = x[:, 1:], x[:, :-1]                 | xp.ops.aten.add_(o, a)
torch      | o, a = x[:, 1:], x[:, :-1]                 | xp.ops.aten.neg.out(a, out=o)
torch      | o, a = x[:, 1:], x[:, :-1]                 | xp._foreach_add_([y, o], [y + 0, a])
torch      | x = x.int(); o, a = x[:, 1:], x[:, :-1]    | o ^= a
torch      | o, a = v[::2], v[: n * n // 2]             | o[:] = a
torch      | o, a = xp.from_dlpack(v)[99:], v[:-99]     | o += a
torch      | o, a = x[1:, 1:], x[1:, 1:].T              | o += a
torch      | o, a = x, x[:, :1]                         | o -= a
torch      | o, a = x, x                                | xp.matmul(a, y, out=o)
torch      | o, a = x, x                                | xp.addmm(y, a, y, out=o)
torch      | o, a = x, x                                | o.addmm_(a, y)
torch      | o, a = x[None], x[None]                    | xp.bmm(a, y[None], out=o)
torch      | o, a = x[0], x[0]                          | xp.mv(y, a, out=o)
torch      | o, a = x, x                                | xp.nn.functional.linear(a, y, out=o)
torch cupy | o, a = x[-1], x                            | xp.sum(a, 1, out=o)
torch      | o, a = x[:, 1:], x[:, 1:]                  | xp.gather(a, 0, back[:, None].expand_as(a), out=o)
torch      | o, a = x[:, 1:], x[:, 1:]                  | xp.index_select(a, 0, back, out=o)
torch cupy | o, a = x[:, 1:], x[:, 1:]                  | o[back] = a
torch cupy | o, a, b = x, x[:, 8:], x[:, :8]            | xp.concatenate((a, b), 1, out=o)
torch      | o, p = x[0], x[0]                          | xp.aminmax(y, dim=0, out=(o, p))
torch cupy | o = expand(x[0])                           | o[y > 0] = 99
torch cupy | o = expand(x[0])                           | o[back] = y
torch      | o = expand(x[0])                           | o.masked_fill_(y > 0, 99)
torch      | o = expand(x[0])                           | o.tril_()
torch cupy | o = windows(x)                             | o += y
torch cupy | o = windows(x)                             | o[...] = y
torch cupy | o = windows(x)                             | xp.add(y, y, out=o)
torch      | o = windows(x)                             | xp.nn.functional.elu(o, inplace=True)
cupy       | o = expand(x[0])                           | xp.matmul(y, y, out=o)
cupy       | o = expand(x[0])                           | xp.multiply(y, 2, o)
cupy       | o, a = v[99:], v[:-99]                     | xp.copyto(o, a)
cupy       | o, a = x, x                                | xp.take(a, back, axis=0, out=o)
cupy       | o, a = x, x                                | a.take(back, 0, o)
cupy       | o, a = v, v[::-1]                          | xp.put(o, xp.arange(n * n), a)
cupy       | o, p = x, x                                | xp.divmod(y, 3, o, p)
cupy       | o, a = v[99:], v[:-99]                     | twice(a, o)
cupy       | o, a = v, v                                | reverse(a, o)
cupy       | o, a = x[0], x                             | total(a, o, axis=1)
cupy       | o, a = x, x                                | ndimage.shift(a, (64, 5), o, order=1)
cupy       | o, a = x, x                                | ndimage.rotate(a, 30, (1, 0), False, o, order=0)
"""

HARMLESS = """
torch cupy | o, a = x, x                                | xp.multiply(a, 2, out=o)
torch cupy | o, a = x[:, ::2], x[:, ::2]                | o += a
torch cupy | o, a = x[:, ::2], x[:, 1::2]               | o[...] = a
torch cupy | o, a = x, x[:, 1::2]                       | o[:, ::2] = a
torch cupy | o, a = x, x[:, 8:16]                       | o[back, :8] = a
torch cupy | o, a = x[:, 8:16], x[:, :8]                | xp.matmul(a, y[:8, :8], out=o)
torch cupy | o, a = x, x                                | xp.cumsum(a, 0, out=o)
torch cupy | o, a = x, x[3]                             | o[:] = a
torch cupy | o, a = x, x[:, 2:3]                        | o[:, :] = a
torch cupy | o = expand(x[0])                           | o[:, back[:9]] = 3
torch cupy | o, a = x, x[:, :8]                         | xp.concatenate((a, y[:, 8:]), 1, out=o)
torch cupy | o, a = x, x                                | xp.clip(a, -1, 1, out=o)
torch      | o, p = x[:, 0], x[:, 1]                    | xp.aminmax(y, dim=0, out=(o, p))
torch      | o, a = x, x                                | xp.sort(a, out=(o, y.long()))
torch      | o, a = x, x                                | xp.softmax(a, 1, out=o)
torch      | o, a = x, x                                | xp.tril(a, out=o)
torch      | x = x + 0j; o, a = x, x                    | xp.fft.fft(a, out=o)
torch      | o, a = x, x                                | xp.addmm(a, y, y, out=o)
torch      | o, a = x, x                                | xp.ops.aten.addmm.out(a, y, y, out=o)
torch      | o, a = x, x                                | xp.max(a, y, out=o)
torch      | o, a = x, x                                | solve(y * 0 + 1, a, upper=True, out=o)
torch      | o, a = x, x[0, 0]                          | o.add_(y, alpha=a)
torch      | o, a = x, x[0, 0]                          | o.fill_(a)
torch      | o = expand(x[0])                           | o.zero_()
torch      | o = expand(x[0])                           | o.masked_fill_(y[0] > 0, 99)
torch      | o = expand(x[0])                           | o.unsqueeze_(0).squeeze_(0).requires_grad_(False)
torch      | o, p = x[:, ::2], x[:, 1::2]               | xp._foreach_mul_([o, p], 2)
cupy       | o, a = x[:, 1:], x[:, :-1]                 | o[...] = a
cupy       | o, a = x[:, 1:], x[:, :-1]                 | xp.copyto(o, a)
cupy       | o, a = v[99:], v[:-99]                     | xp.copyto(o, a, where=a == a)
cupy       | o, a = v[99:], v[:-99]                     | o += a
cupy       | o, a = x, x[::-1]                          | o[...] = a
cupy       | o, a = x, x                                | xp.matmul(a, y, out=o)
cupy       | o, a = x, x                                | a.dot(y, o)
cupy       | o, a = v[99:], v[:-99]                     | xp.cumsum(a, out=o)
cupy       | o, a = x, x[0, 0]                          | o[y > 0] = a
cupy       | o = expand(x[0])                           | o[...] = 3
cupy       | o = expand(x[0])                           | o[...] = y[0]
cupy       | o, a = v, v                                | twice(a, o)
cupy       | o, a = x, x                                | ndimage.shift(a, (64, 5), o)
cupy       | o, a = x, x                                | ndimage.uniform_filter(a, 3, output=o)
cupy       | o, a = x, x                                | o[...] = xp.pad(a, 2, "reflect")[4:, 4:]
"""


def torch_names(device, n):
    import torch

    return {
        "xp": torch,
        "solve": torch.linalg.solve_triangular,
        "upload": lambda array: torch.tensor(array, device=device),
        "download": lambda tensor: tensor.cpu().numpy(),
        "copy": lambda tensor: tensor.clone(memory_format=torch.contiguous_format),
        "expand": lambda row: row.expand(n, n),
        "windows": lambda x: x.as_strided((n, n), (n // 2, 1)),
    }


def cupy_names(n):
    import cupy
    from cupyx.scipy import ndimage

    return {
        "xp": cupy,
        "upload": cupy.array,
        "download": cupy.asnumpy,
        "copy": lambda array: array.copy(),
        "expand": lambda row: cupy.broadcast_to(row, (n, n)),
        "windows": lambda x: cupy.lib.stride_tricks.as_strided(x, (n, n), (n * 2, 4)),
        "ndimage": ndimage,
        "twice": cupy.ElementwiseKernel("T a", "T o", "o = 2 * a", "twice"),
        "reverse": cupy.ElementwiseKernel("raw T a", "T o", "o = a[_ind.size() - 1 - i]", "reverse"),
        "total": cupy.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "total"),
    }


def outcome(names, views, statement, title):
    """What the library does ("right", "wrong" or "raises"), and whether `check_outputs` refuses the views."""
    exec(views, names)
    written, read = ([name for name in group if name in names] for group in ("op", "ab"))
    try:
        check_outputs([names[name] for name in written], [names[name] for name in read])
        refused = False
    except OverlapError:
        refused = True
    copies = names | {name: names["copy"](names[name]) for name in written + read}
    exec(compile(statement, f"copies: {title}", "exec"), copies)
    try:
        exec(compile(statement, title, "exec"), names)
    except RuntimeError:
        return "raises", refused
    same = all(
        numpy.allclose(*(names["download"](run[name]) for run in (names, copies)), atol=1e-3)
        for name in written
    )
    return "right" if same else "wrong", refused


def main(target):
    warnings.simplefilter("ignore")
    library, _, device = target.partition("-")
    n = 256 if device == "cpu" else 2048  # a race needs more blocks than the GPU runs at once
    tools = torch_names(device, n) if library == "torch" else cupy_names(n)
    x, y = (
        tools["upload"](array) for array in numpy.random.default_rng(0).integers(-8, 9, (2, n, n)).astype("f")
    )
    back = tools["upload"](numpy.arange(n)[::-1].copy())
    results = []
    for is_fault, table in ((True, FAULTS), (False, HARMLESS)):
        for libraries, views, statement in (
            map(str.strip, row.split("|")) for row in table.strip().splitlines()
        ):
            if library in libraries.split():
                names = tools | {"n": n, "x": tools["copy"](x), "y": tools["copy"](y), "back": back}
                names["v"] = names["x"].ravel()
                title = f"{views}; {statement}"
                result, refused = outcome(names, views, statement, title)
                results.append({"title": title, "is_fault": is_fault, "result": result, "refused": refused})
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
