"""Draws the README's plot from the figures of `./dev bench`.

Usage: .venv/bin/python -m tests.bench.plot dist/bench/jobs.json docs/images/benchmarks.svg
"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

PEERS = {
    "eager": ("PyTorch eager", "#e69f00", "o"),
    "inductor": ("Inductor", "#d55e00", "s"),
    "xla": ("JAX/XLA", "#009e73", "D"),
    "tinygrad": ("tinygrad", "#555555", "^"),
}
PANELS = {"step": "Step time", "cold": "First result, caches empty"}


def draw(jobs):
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (kind, title) in zip(panels, PANELS.items(), strict=True):
        axes.axvline(1, color="#0072b2", linewidth=2, label="uopd")
        for peer, (label, color, marker) in PEERS.items():
            ratios = {
                name: job["frameworks"][peer][kind] / job["frameworks"]["uopd"][kind]
                for name, job in jobs.items()
                if kind in job["frameworks"].get(peer, {})
            }
            axes.scatter(ratios.values(), ratios.keys(), c=color, marker=marker, label=label)
        axes.set(title=title, xscale="log", xlabel="multiple of uopd's time")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}×"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


if __name__ == "__main__":
    source, destination = sys.argv[1:]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(json.loads(Path(source).read_text())["jobs"]).savefig(destination)
