"""Draws docs/reductions.svg from the times that reductions.py saved in reductions.json."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import PercentFormatter

HERE = Path(__file__).parent
SERIES = {
    "min": ("rawguard", {"color": "#0b6bcb", "marker": "o"}),
    "min, no overlap": ("rawguard, launches not overlapped", {"color": "#0b6bcb", "marker": "|", "s": 70}),
    "torch": ("PyTorch", {"color": "#d9480f", "marker": "s", "s": 22}),
    "cupy": ("CuPy min + argmin", {"color": "#6c757d", "marker": "^", "s": 26}),
}


def main():
    saved = json.loads((HERE / "reductions.json").read_text())
    rows = saved["rows"]
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "rawguard"})
    figure, axes = plt.subplots(figsize=(8.5, 8.5), layout="constrained")
    axes.axvline(1, color="black", linewidth=0.8)
    for key, (label, style) in SERIES.items():
        points = [(row["floor"] / row[key], line) for line, row in enumerate(rows) if key in row]
        axes.scatter(*zip(*points, strict=True), label=label, zorder=3, **style)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set(xlim=0, ylim=(len(rows), -1), xlabel="Speed, as a share of a plain read of the same bytes")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="#e9ecef")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"Minimum with index\n{saved['machine']}")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(HERE.parent / "docs" / "reductions.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
