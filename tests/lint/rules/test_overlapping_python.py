"""`overlapping-output` and `broadcast-output` in Python. A line that ends in `# !` must be reported."""

import textwrap

import pytest

HEAD = """\
import cupy as cp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cupyx.scipy import ndimage
from numpy.lib.stride_tricks import as_strided, sliding_window_view
"""
SIGNATURE = "(x: torch.Tensor, c: cp.ndarray, a: np.ndarray, u, w, idx, n, k, i: int, j: int)"

# One function for each line, or for each part between semicolons.
OVERLAPPING = {
    "torch assignment": """
        x[1:] = x[:-1]  # !
        x[k:] = x[:-k]  # !
        x[:-k] = x[k:]  # !
        x[..., 1:] = x[..., :-1]  # !
        x[:, :, 2:] = x[:, :, :-2]  # !
        x[1:n] = x[: n - 1]  # !
        x[: n - k] = x[k:n]  # !
        x[i, 1:] = x[i, :-1]  # !
        x[i:-1] = x[i + 1 :]  # !
        x[::2] = x[: n // 2]  # !
        x[::2] = x[: len(x) // 2]  # !
        x[:] = x.T  # !
        x[...] = x.transpose(-1, -2)  # !
        x[idx] = x  # !
        x[:, idx] = x  # !
        x.data[1:] = x.data[:-1]  # !
        x[1:] = x[:-1].detach()  # !
        x[1:] = x[:-1].contiguous()  # !
        x[:, 1:] = x[:, :-1].contiguous()
        x[1:] = x[:-1].clone()
        x[1:] = x[:-1] * 2
        x[1:] = x[:-1].float()
        x[1:] = x[:-1].to(u)
        x[:] = x[idx]
        x[:] = x[[1, 0]]
        x[:] = torch.flip(x, [0])
        x[:] = x
        x[:] = x[0]
        x[0] = x[:, 0]
        x[i] = x[j]
        x[:n] = x[n : 2 * n]
        x[:n] = x[-n:]
        x[:n] = x[k : k + n]
        x[:8] = x[8:16]
        x[:, ::2] = x[:, 1::2]
        h = x.shape[0] // 2; x[h:] = x[:-h]
        h = x.size(1) // 2; x[:, :h] = x[:, h:]
        t = torch.zeros(8); t[4:] = t[:-4]
        t = torch.zeros(9); t[4:] = t[:-4]  # !
        t = torch.zeros(4096); t[k:] = t[:-k]  # !
        b, t, d = x.shape; x[:, 1:] = x[:, : t - 1]  # !
        flat = x.view(-1); flat[1:] = flat[:-1]  # !
        rows = x.reshape(n, k); rows[:, 1:] = rows[:, :-1]  # !
        later, earlier = x[1:], x[:-1]; later[...] = earlier  # !
        u[1:] = u[:-1]
        u.clamp_(0, 1); u[1:] = u[:-1]  # !
        t = u.detach(); t[1:] = t[:-1]  # !
        t = u.clone(); t[..., 1:] = t[..., :-1]  # !
        x[i + 1 : n] = x[i : n - 1]  # !
        x[1] = x[:, 0]  # !
        x[i : i + n] = x[j : j + n]
        x[:, [0, 1]] = x[:, [1, 0]]
        u[i] = u[i].permute(1, 0)
        t = torch.onnx.helper.unpack(u); t[:2] = t[1::-1]
        v = x.numpy(); v[1:] = v[:-1]
    """,
    "swaps and items": """
        x[0], x[1] = x[1], x[0]  # !
        x[i], x[j] = (x[j], x[i])  # !
        x[:, 0], x[:, 1], x[:, 2] = x[:, 1], x[:, 2], x[:, 0]  # !
        c[0], c[1] = c[1], c[0]  # !
        a[:, 0], a[:, 1] = a[:, 1], a[:, 0]  # !
        v = np.zeros((n, 3)); v[0], v[1] = v[1], v[0]  # !
        first, second = x[0], x[1]; x[0], x[1] = second, first  # !
        v = np.zeros(n); v[0], v[1] = v[1], v[0]
        a[0], a[1] = a[1], a[0]
        u[0], u[1] = u[1], u[0]
        x[idx], x[w] = x[w], x[idx]
        x[0], x[1] = x[1], x[0].clone()
        x[0], x[1] = x[1], x[2]
        x[0], x[1] = x[0], x[0]
        x[1] = x[1].mT  # !
        column = x[:, 0]; x[1] = column  # !
        t = w(u); u = t.contiguous(); t[:, 1:] = t[:, :-1]  # !
        v, order = torch.sort(u); drop = v.cumsum(-1) > k; drop[..., 1:] = drop[..., :-1]  # !
        t = [x, x]; t[1] = t[1].mT
    """,
    "torch operators and methods": """
        x += x.T  # !
        x += x.t()  # !
        x *= x.mT  # !
        x -= x[0]  # !
        x -= x[i]  # !
        x /= x[:, :1]  # !
        x -= x[:, 0:1].expand_as(x)  # !
        x -= x[:, 0].unsqueeze(1)  # !
        x[1:] += x[:-1]  # !
        u.add_(u.t())  # !
        u[1:].copy_(u[:-1])  # !
        u.narrow(1, 1, n - 1).copy_(u.narrow(1, 0, n - 1))  # !
        u.mul_(u.permute(1, 0))  # !
        u.addmm_(u, w)  # !
        u.baddbmm_(w, u)  # !
        u.index_add_(0, idx, u)  # !
        u.index_copy_(0, idx, u)  # !
        u.scatter_(1, idx, u)  # !
        u.index_put_((idx,), u)  # !
        x += x
        x -= x[idx]
        x -= x.mean(0)
        x[1:] -= x[0]
        x[1:] -= x[i]
        x[:, :8] += x[:, 8:16]
        x[idx] += x[idx]
        u.mul_(u)
        u.addcmul_(u, u)
        u.addmm_(w, w)
        u.add_(w, alpha=u[0, 0])
        u.masked_fill_(u > 0, u[0, 0])
        u.copy_(u.roll(1, 0))
        q, r, s = u.chunk(3, dim=-1); q.add_(r)
        q, r = u.unbind(0); q.addmm_(r, w)
        q, r = u.split(k); q.addmm_(q, w)  # !
        old = u; u = w; u.addmm_(old, old)
    """,
    "torch out": """
        torch.matmul(u, w, out=u)  # !
        torch.bmm(w, u, out=u)  # !
        torch.linalg.matrix_power(u, 3, out=u)  # !
        torch.mm(input=u, mat2=w, out=u)  # !
        torch.mm(u.T, w, out=u)  # !
        torch.mm(u.view(n, k), w, out=u)  # !
        torch.mm(u["h"], w, out=u["h"])  # !
        torch.mm(u.h, w, out=u.h)  # !
        torch.ops.aten.mm.out(u, w, out=u)  # !
        F.linear(u, w, out=u)  # !
        torch.sum(u, 0, out=u[-1])  # !
        torch.mean(u, dim=1, out=u[:, 0])  # !
        torch.max(u, 0, out=(u[0], idx))  # !
        torch.index_select(u, 0, idx, out=u)  # !
        torch.gather(u[:, 1:], 1, idx, out=u[:, 1:])  # !
        torch.cat((u[8:], u[:8]), out=u)  # !
        torch.cat([u[:, 1:], w], dim=1, out=u)  # !
        parts = [u[8:], u[:8]]; torch.cat(parts, out=u)  # !
        torch.cross(u, w, out=u)  # !
        torch.mul(u[:-k], 2, out=u[k:])  # !
        torch.cumsum(u[:-1], 0, out=u[1:])  # !
        torch.sort(w, out=(u, u))  # !
        g = u.cuda(); torch.topk(g, k, out=(g, idx))  # !
        torch.topk(u, k, out=(u, idx))
        torch.max(u, w, out=u)
        torch.add(u, u, out=u)
        torch.cumprod(u, 0, out=u)
        torch.sort(u, out=(u, idx))
        torch.tril(u, out=u)
        torch.fft.fft(u, out=u)
        torch.baddbmm(u, w, w, out=u)
        torch.matmul(u[:, :8], w, out=u[:, 8:16])
        torch.mm(u[:n], w, out=u[n:])
        torch.mm(u[i], w, out=u[j])
        torch.mm(u[0], w, out=u[1])
        torch.mm(u[n], w, out=u[1 - n])
        torch.mm(u.get(), w, out=u.get())
        torch.sum(u[:-1], 0, out=u[-1])
        torch.aminmax(w, dim=0, out=(u[:, 0], u[:, 1]))
        torch.distributed.all_gather_into_tensor(u, u[:n], out=u)
        p, q = torch.empty(n, n), torch.empty(n, n); torch.mm(p, w, out=q)
        old = u["h"]; u["h"] = idx; torch.mm(old, w, out=u["h"])
        old = u.h; u.h = idx; torch.mm(old, w, out=u.h)
    """,
    "cupy": """
        c[k:] = c[:-k]  # !
        c[:-1] = c[1:]  # !
        c[idx] = c  # !
        cp.copyto(u[1:], u[:-1])  # !
        cp.take(u, idx, 0, u)  # !
        c.take(idx, axis=0, out=c)  # !
        cp.concatenate((u[8:], u[:8]), out=u)  # !
        cp.divmod(w, 3, u, u)  # !
        cp.cublas.gemm("N", "N", u, w, out=u)  # !
        ndimage.shift(u, 2, u, 0)  # !
        ndimage.shift(u, 2, output=u, prefilter=False)  # !
        cp.cuda.runtime.memcpy(u.data.ptr + 4 * k, u.data.ptr, u.nbytes - 4 * k, 3)  # !
        cp.cuda.runtime.memcpyAsync(u[1:].data.ptr, u.data.ptr, u[1:].nbytes, 3, 0)  # !
        cp.cuda.cublas.sgemm(w, 0, 0, n, n, n, k, u.data.ptr, n, idx.data.ptr, n, k, u.data.ptr, n)  # !
        cp.cuda.runtime.memcpy(u.data.ptr + n, u.data.ptr, n, 3)
        ndimage.shift(u, 2, output=u, order=k)
        ndimage.gaussian_filter(u, 2, output=u)
        c[::2] = c[: n // 2]
        c[:] = c[::-1]
        c[..., 1:] = c[..., :-1]
        c[1:] += c[:-1]
        cp.add(u[:-1], 1, out=u[1:])
        cp.dot(u, w, out=u)
        cp.concatenate((u[:n], w), out=u)
        cp.concatenate((w, u[1:]), out=u)
    """,
    "numpy": """
        v = np.arange(n); v[::2] = v[: n // 2]  # !
        np.divmod(w, 3, out=(u, u))  # !
        np.concatenate([w, u[:-1]], out=u)  # !
        v = np.arange(n); v[: n // 2] = v[::2]
        v = np.arange(n); v[:] = v[::-1]
        v = np.zeros((n, n)); v[::2] = v[: n // 2]
        a[1:] = a[:-1]
        a[idx] = a
        np.copyto(u[1:], u[:-1])
        np.take(u, idx, out=u)
        np.sum(u, 0, out=u[-1])
    """,
}

BROADCAST = {
    "torch": """
        u.expand(n, -1).masked_fill_(w, 0)  # !
        u.unsqueeze(0).expand(n, -1, -1).add_(w)  # !
        u.expand_as(w).mul_(2)  # !
        e = torch.zeros(k).expand_as(w); e += w  # !
        e = u[:, None].expand(-1, k); e[w > 0] = 1  # !
        e = torch.broadcast_to(u, (n, k)); e[idx] = w  # !
        e = torch.zeros(1, k).expand(n, k); e[i, :j] = 1  # !
        e = torch.zeros(1, k).expand(n, k); e[...] = w  # !
        e = torch.zeros(1, k).expand(n, k); e[:, :4].index_fill_(0, idx, 1)  # !
        e = torch.zeros(1, k).expand(n, k); e.T.triu_()  # !
        e = torch.zeros(1, k).expand(n, k); torch.mm(u, w, out=e)  # !
        e = torch.zeros(1, k).expand(n, k); torch.nn.init.normal_(e)  # !
        e = torch.zeros(1, k).expand(n, k); F.relu(e, inplace=True)  # !
        ys, xs = torch.meshgrid(u, w, indexing="ij"); xs += idx  # !
        u.as_strided((4, 4), (1, 1)).add_(w)  # !
        u.as_strided((n, 4), (0, 1)).copy_(w)  # !
        u.unfold(0, 2 * k, k).add_(w)  # !
        e = torch.eye(3).expand(n, 3, 3); e[:, 0, 2] = w  # !
        e = u.expand(n, 3, 3); e[:, 0, 2] = w  # !
        e = u.expand(n, 3, 3); e[0].add_(w)  # !
        e = pytest.broadcast_to(u, (n, k)); e *= w
        u.expand(n, k).zero_()
        e = u.expand(n); e["key"] = w
        u.expand(n, k).clone().add_(w)
        u[None].expand(n, -1).contiguous().add_(w)
        u[None].expand(n, -1).reshape(-1).add_(w)
        u.expand(n, k).to(w).add_(w)
        e = u.expand(n, k); e = e + 1; e += w
        e = u.expand(n, k); w.add_(e)
        e = torch.zeros(1, k).expand(n, k); e[...] = 3
        e = torch.zeros(1, k).expand(n, k); e[:, 0] = float("-inf")
        e = torch.zeros(1, k).expand(n, k); e[:] = torch.arange(k)
        e = torch.zeros(1, k).expand(n, k); e[0].add_(1)  # !
        e = torch.zeros(1, k).expand(n, k); e[0] = 1  # !
        e = torch.zeros(1, k).expand(n, k); e[1:].fill_(1)  # !
        e = torch.zeros(1, k).expand(n, k); e.select(0, i).zero_()  # !
        e = torch.zeros(1, k).expand(n, k); e[:, 1:].zero_()
        e = torch.zeros(1, k).expand(n, k); e[:n] = 1
        e = u.expand(w.shape); e[..., 0, :] = 1  # !
        e = u.expand(w.shape).clone(); e[..., 0, :] = 1
        e = torch.zeros(1, k).expand(1, k); e += w
        e = torch.zeros(n, k).expand(n, k); e += w
        u.as_strided((4, 4), (4, 1)).add_(w)
        u.as_strided((n, k), (64, 1)).add_(w)
        u.as_strided((n, k), (i, j)).add_(w)
        u.unfold(0, n, k).add_(w)
        u.unfold(0, n, 1).add_(w)
        u.unfold(0, 4, 8).add_(w)
        F.unfold(u, 3, 2, 1).add_(w)
    """,
    "cupy and numpy": """
        e = cp.broadcast_to(u, w.shape); e[w > 0] = 0  # !
        e = cp.broadcast_to(u, (n, k)); cp.matmul(w, w, out=e)  # !
        e = cp.broadcast_to(u, (n, k)); cp.add(w, w, e)  # !
        e = cp.broadcast_to(u, (n, k)); cp.copyto(e, w)  # !
        e = as_strided(a, (n, 4), (8, 8)); e += w  # !
        e = sliding_window_view(a, 4, writeable=True); e += w  # !
        e = cp.broadcast_to(u, (n, k)); e.fill(0)
        e = cp.broadcast_to(cp.zeros(k), (n, k)); e[0].fill(0)  # !
        e = np.broadcast_to(u, (n, k)); e += w
        e = sliding_window_view(a, 4); e += w
        ys, xs = np.meshgrid(u, w); xs += idx
        ys, xs = cp.meshgrid(u, w); xs += idx
    """,
}


def as_functions(lines):
    bodies = (line.replace("; ", "\n    ") for line in textwrap.dedent(lines).strip().split("\n"))
    return HEAD + "".join(f"\ndef f{number}{SIGNATURE}:\n    {body}\n" for number, body in enumerate(bodies))


@pytest.mark.parametrize("kind", OVERLAPPING)
def test_overlapping(project, kind):
    project.assert_marked("overlapping-output", {"a.py": as_functions(OVERLAPPING[kind])})


@pytest.mark.parametrize("kind", BROADCAST)
def test_broadcast(project, kind):
    project.assert_marked("broadcast-output", {"a.py": as_functions(BROADCAST[kind])})


def test_control_flow(project):
    code = """
        import pytest
        import torch as th
        from torch import Tensor, matmul

        SHIFT = 4

        def maybe_copied(x, w, safe):
            source = x
            if safe:
                source = x.clone()
            th.mm(source, w, out=x)

        def previous_turn(xs, w):
            for x in xs:
                if x.any():
                    th.mm(last, w, out=x)
                last = x

        def in_a_loop(x: Tensor, w):
            for step in range(4):
                x[:, SHIFT:] += x[:, :-SHIFT]  # !
                x[step] = x[step + 1]
                x[step, 1:] = x[step, :-1]  # !
                matmul(  # !
                    x,
                    w,
                    out=x,
                )

        def doubling(x: Tensor):
            filled = 1
            while 2 * filled <= len(x):
                x[filled : 2 * filled] = x[:filled]
                filled *= 2
            x[filled:] = x[: len(x) - filled]

        def split_over_lines(x):
            earlier = (
                x[:, :-1]
                .detach()
            )
            (
                x[:, 1:]
                .copy_(earlier)  # !
            )

        def expects_the_error(x: Tensor):
            with pytest.raises(RuntimeError):
                x += x.T

        class Window:
            def __init__(self, n):
                self.frames = th.zeros(n, 8)
                self.names = []

            def push(self):
                self.frames[:-1] = self.frames[1:]  # !
                self.names[:-1] = self.names[1:]

            def project(self, w):
                old = self.frames
                self.swap()
                th.mm(old, w, out=self.frames)
    """
    project.assert_marked("overlapping-output", {"a.py": code})


def test_library_is_known_from_buffers_helpers_and_callers(project):
    code = """
        import numpy as np
        import torch
        from torch import nn

        def blank(n):
            return torch.zeros(n, n) if n else torch.ones(1, 1)

        def host(n):
            return np.zeros((n, n))

        def either(n):
            if n:
                return blank(n)
            return host(n)

        def from_helpers(n):
            t, h, e = blank(n), host(n), either(n)
            t[:, 1:] = t[:, :-1]  # !
            h[:, 1:] = h[:, :-1]
            e[:, 1:] = e[:, :-1]

        def lag(by, rows, other):
            rows[:, 1:] = rows[:, :-1]  # !
            other[:, 1:] = other[:, :-1]

        def caller():
            lag(1, blank(4), other=host(4))

        def asks(rows):
            if isinstance(rows, torch.Tensor):
                return rows.contiguous()
            rows[:, 1:] = rows[:, :-1]

        class Window(nn.Module):
            def __init__(self, table):
                self.register_buffer("frames", table, persistent=False)
                self.table = table

            def made(self):
                return blank(2)

            def push(self):
                self.frames[:, :-1] = self.frames[:, 1:]  # !
                self.table[:, :-1] = self.table[:, 1:]
                own = self.made()
                own[:, 1:] = own[:, :-1]  # !

            def forward(self, x, names):
                keys = self.project(x)
                keys[:, 1:] = keys[:, :-1]  # !
                names[1:] = names[:-1]
    """
    project.assert_marked("overlapping-output", {"a.py": code})


def test_renamed_functions_and_slices_with_names(project):
    code = """
        import torch
        from torch import broadcast_to as spread, transpose as flipped

        LATER, EARLIER = slice(1, None), slice(None, -1)

        def f(x: torch.Tensor, w):
            x += flipped(x, 0, 1)  # !
            x[LATER] = x[EARLIER]  # !
            spread(x, w.shape).add_(w)  # !
    """
    project.assert_marked("overlapping-output,broadcast-output", {"a.py": code})


def test_triton(project):
    code = """
        import triton
        import triton.language as tl

        @triton.autotune(configs=[], key=[])
        @triton.jit
        def softmax(src, dst, src_stride, dst_stride, n, B: tl.constexpr):
            row, at = tl.program_id(0), tl.arange(0, B)
            src += row * src_stride
            values = tl.load(src + at, mask=at < n)
            tl.store(dst + at + dst_stride * row.to(tl.int64), values / tl.sum(values), mask=at < n)

        @triton.jit
        def blur(src, dst, n, B: tl.constexpr):
            at = tl.program_id(0) * B + tl.arange(0, B)
            tl.store(dst + at, tl.load(src + at) + tl.load(src + at + 1))

        @triton.jit
        def transpose(src, dst, n, B: tl.constexpr):
            r = tl.program_id(0) * B + tl.arange(0, B)
            c = tl.program_id(axis=1) * B + tl.arange(0, B)
            tl.store(dst + c[None, :] * n + r[:, None], tl.load(src + r[:, None] * n + c[None, :]))

        @triton.jit
        def rotate(src, dst, HALF: tl.constexpr):
            at = tl.program_id(0) * 2 * HALF + tl.arange(0, HALF)
            a, b = tl.load(src + at), tl.load(src + at + HALF)
            tl.store(dst + at, b)
            tl.store(dst + at + HALF, a)

        @triton.jit
        def biased(src, bias, dst, HAS_BIAS: tl.constexpr, B: tl.constexpr):
            at = tl.program_id(0) * B + tl.arange(0, B)
            value = tl.load(src + at)
            if HAS_BIAS:
                value += tl.load(bias + tl.arange(0, B))
            tl.store(dst + at, value)

        @triton.jit
        def two_passes(src, dst, n, B: tl.constexpr):
            row, total = tl.program_id(0), 0.0
            for first in range(0, n, B):
                total += tl.sum(tl.load(src + row * n + first + tl.arange(0, B)))
            dst += row * n
            for second in range(0, n, B):
                tl.store(dst + tl.arange(0, B), total)
                dst += B

        def launch(x, y, grid, n):
            softmax[grid](x, x, x.stride(0), x.stride(0), n, B=8)
            softmax[grid](x[:-1], x[1:], 8, 8, n, B=8)  # !
            softmax[grid](x[:n], x[n:], 8, 8, n, B=8)
            blur[grid](x, x, n, B=8)  # !
            blur[grid](dst=x, src=x.view(-1), n=n, B=8)  # !
            blur[grid](x.clone(), x, n, B=8)
            blur[grid](x, y, n, B=8)
            transpose[grid](x, x, n, B=8)  # !
            rotate[grid](x, x, HALF=8)
            biased[grid](y, x, x, HAS_BIAS=False, B=8)
            two_passes[grid](x, x, n, B=8)
            imported[grid](x, x, n)
    """
    project.assert_marked("overlapping-output", {"a.py": code})


def test_numba_and_cupy_kernels(project):
    code = '''
        import cupy as cp
        from numba import cuda

        @cuda.jit
        def smooth(src, dst):
            i = cuda.grid(1)
            if 0 < i < src.shape[0] - 1:
                dst[i] = src[i - 1] + src[i + 1]

        @cuda.jit
        def transpose(src, dst):
            i, j = cuda.grid(2)
            dst[j, i] = src[i, j]

        @cuda.jit("void(f4[:, :], f4[:, :])")
        def double(src, dst):
            i, j = cuda.grid(2)
            dst[i, j] = 2 * src[i][j]

        module = cp.RawModule(code="""
        extern "C" __global__ void reverse(const float* a, float* b, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) b[i] = a[n - 1 - i];
        }
        extern "C" __global__ void twice(const float* a, float* b, int n) {
          for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) b[i] = 2 * a[i];
        }""")
        mirror = cp.ElementwiseKernel("raw T a, int32 n", "T b", "b = a[n - 1 - i]")
        same = cp.ElementwiseKernel("raw T a", "T b", "b = 2 * a[i]")

        def launch(x, n, grid):
            smooth[grid, 256](x, x)  # !
            transpose[grid, (16, 16)](x, x)  # !
            double[grid, (16, 16)](x, x)
            double[grid, (16, 16)](x, x.T)  # !
            reverse, twice = module.get_function("reverse"), module.get_function("twice")
            reverse(grid, (256,), (x, x, n))  # !
            arguments = (x, x, n)
            reverse(grid, (256,), arguments)  # !
            twice(grid, (256,), (x, x, n))
            twice(grid, (256,), (x, x[1:], x.size - 1))  # !
            twice(grid, (256,), (x, x[n:], n))
            mirror(x, n, x)  # !
            same(x, x)
    '''
    project.assert_marked("overlapping-output", {"a.py": code})


def test_cpp_in_a_string(project):
    code = '''
        from torch.utils.cpp_extension import load_inline

        SOURCE = """
        void shift(torch::Tensor x) { x.slice(0, 1).copy_(x.slice(0, 0, -1)); }  // !
        """
        load_inline("shift", cpp_sources=SOURCE)
    '''
    project.assert_marked("overlapping-output", {"a.py": code})


def test_a_tensor_is_known_by_how_its_dimensions_are_named(project):
    code = """
        import torch
        def by_keyword(layer, given):
            x = layer(given)
            x[1] = x[1].transpose(-2, -1)  # !
            return x.mean(dim=0)
        def by_size(x):
            x[:, 1:] = x[:, :-1]  # !
            return x.size(0)
        def labelled(x):
            x[:, 1:] = x[:, :-1]
            return x.mean(dim="time")
        @language.jit
        def kernel(x):
            x[0], x[1] = x[1], x[0]
        kernel(torch.ones(2))
    """
    project.assert_marked("overlapping-output", {"a.py": code})
