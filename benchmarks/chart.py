#!/usr/bin/env python3
"""Draws a benchmark's ratios as bars. It needs Matplotlib.

examples:
  benchmarks/torch_layers.py --json | benchmarks/chart.py "Two Zen 5 cores" docs/torch.svg
  benchmarks/train_vs_pytorch.py --json | benchmarks/chart.py "Two Zen 5 cores" docs/speed.svg
"""

import argparse
import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

BAR_COLOUR = "#2a6f97"


def draw(rows: list[tuple[str, float]], title: str, output: Path) -> None:
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cairnn", "font.size": 9})
    figure = Figure(figsize=(7, 0.9 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name for name, _ in rows], [ratio for _, ratio in rows], color=BAR_COLOUR)
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="#e07a1f", linewidth=1.5)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed, as a multiple of PyTorch's (the line)")
    axes.set_title(title, loc="left")
    figure.savefig(output, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("title", help="such as the hardware")
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    arguments = parser.parse_args()
    rows = [
        (result["row"].removesuffix(", fp32"), result["ratio"])
        for result in json.load(sys.stdin)
        if ("shape" in result or result["row"].endswith(", fp32")) and result["ratio"]
    ]
    if not rows:
        parser.error("the input has no row of fp32 training")
    draw(rows, arguments.title, arguments.output)


if __name__ == "__main__":
    main()
