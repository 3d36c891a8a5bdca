"""Draws docs/performance.png from the table of networks in docs/performance.md.

python benchmarks/chart.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"


def main() -> None:
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = text[text.index("| Workload | PyTorch, ms |") :].partition("\n\n")[0]
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.split("\n")
    )
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for at, mode in enumerate(head[2:]):
        ratios = [float(row[2 + at]) for row in rows]
        bars = axes.barh(np.arange(len(rows)) + 0.27 * (at - 1), ratios, 0.25, label=mode)
        axes.bar_label(bars, padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("Eager PyTorch's time over ours. Left of the line, PyTorch is faster.")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(DOCS / "performance.png", dpi=110)


if __name__ == "__main__":
    main()
