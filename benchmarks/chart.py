"""Draws docs/performance.png from the tables of networks and of compilers in docs/performance.md.

python benchmarks/chart.py
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"


def draw(axes: Any, section: str, first_colour: int) -> None:
    """Bars start from 1, which is eager PyTorch. A cell that is no ratio is written as it is."""
    lines = [line for line in section.splitlines() if line.startswith("|")]
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    step = 0.85 / len(head[2:])
    for at, runner in enumerate(head[2:]):
        cells = [row[2 + at].partition(" (")[0] for row in rows]
        ratios = np.array([float(cell) if cell[0].isdigit() else 1 for cell in cells])
        places = np.arange(len(rows)) + step * (at + 0.5) - 0.425
        axes.barh(places, ratios - 1, 0.9 * step, 1, label=runner, color=f"C{first_colour + at}")
        for cell, ratio, place in zip(cells, ratios, places, strict=True):
            side = "left" if ratio >= 1 else "right"
            axes.text(ratio, place, f" {cell} ", ha=side, va="center", fontsize=8)
    axes.set_xscale("log")
    axes.set_xlim(0.2, 2 * axes.get_xlim()[1])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params("x", which="minor", labelbottom=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", fontsize=9)


def main() -> None:
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    sections = {section.partition("\n")[0]: section for section in text.split("\n## ")}
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    for at, (axes, title) in enumerate(
        zip(figure.subplots(1, 2), ("Networks", "Compilers"), strict=True)
    ):
        draw(axes, sections[title], at)
        axes.set_title(title)
    figure.supxlabel("Speed beside eager PyTorch. Left of the line, PyTorch is faster.", size=10)
    figure.savefig(DOCS / "performance.png", dpi=100)


if __name__ == "__main__":
    main()
