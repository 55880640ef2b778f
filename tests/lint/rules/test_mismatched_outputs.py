import itertools

import pytest

RULE = "mismatched-outputs"
VECTORS = [
    "torch.empty(n, device=D)",
    "torch.zeros((n, 4), device=D)[:, 1]",
    "torch.empty(4, n, device=D)[1]",
    "torch.empty(4, n, device=D).t()[:, 1]",
    "torch.empty(2 * n, device=D)[::2]",
    "torch.empty(n, 2, device=D).select(1, 0)",
    "torch.empty(n, 4, device=D)[:, 0].contiguous()",
    "torch.empty_like(torch.empty(n, 4, device=D)[:, 0])",
    "torch.empty(n, 2, device=D).unbind(1)[0]",
]
PLANES = [
    "torch.empty(n, n, device=D)",
    "torch.empty(n, n, device=D).T",
    "torch.empty(n, n, device=D).permute(1, 0).transpose(0, 1)",
    "torch.empty(n, n + 3, device=D)[:, :n]",
    "torch.full((n, n, 2), 0, device=D)[..., 0]",
    "torch.empty(n * n, device=D).view(n, n)",
]


@pytest.mark.parametrize("views", [VECTORS, PLANES])
def test_reports_just_the_pairs_whose_strides_differ_in_pytorch(project, views):
    torch = pytest.importorskip("torch")
    strides = {view: eval(view, {"torch": torch, "n": 7, "D": "cpu"}).stride() for view in views}
    lines = (
        f"    torch.aminmax(x, dim=0, out=({a}, {b})){'  # !' * (strides[a] != strides[b])}\n"
        for a, b in itertools.product(views, views)
    )
    project.assert_marked(RULE, {"a.py": "import torch\nD = 'cuda'\ndef f(x, n):\n" + "".join(lines)})


def test_needs_a_gpu_and_both_layouts(project):
    code = """
        import torch
        from torch import max as largest

        def f(x, n, given, device):
            table = torch.empty(n, 4, device="cuda")
            where = torch.empty(n, dtype=torch.int64, device="cuda")
            pair = table[:, 0], where
            largest(x, 1, out=pair)  # !
            torch.min(x, dim=1, out=[table[:, 0], table.new_empty(n, dtype=torch.int64)])  # !
            torch.min(x, 1, out=(torch.empty(n, 4).cuda()[:, 0], torch.empty(n).long().cuda()))  # !
            torch.min(x, 1, out=(table[:, 0], given))
            torch.min(x, 1, out=(given[:, 0], where))
            torch.min(x, 1, out=(given.cuda()[:, 0], where))
            torch.min(x, 1, out=(table[:1, 0], where[:1]))
            torch.sort(x, 1, out=(table[:, 0], where))
            plane = torch.empty(n, n, device="cuda").t()
            torch.min(x, 0, out=(plane, torch.empty_like(plane, dtype=torch.int64)))
            torch.min(x, 0, out=(plane, plane.clone()))
            torch.min(x, 0, out=(plane, plane.long()))
            turned = torch.empty(n, n, device="cuda")
            turned.t_()
            torch.min(x, 0, out=(plane, turned))
            column, fresh = torch.empty(n, 4, device=device)[:, 0], torch.empty(n, device=device)
            torch.min(x, 1, out=(column, fresh))
            torch.min(x.cuda(), 1, out=(column, fresh))  # !
    """
    project.assert_marked(RULE, {"a.py": code})
