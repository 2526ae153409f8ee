"""Writes the source of the kernels of each graph that failed, beside the graph."""

from __future__ import annotations

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from uopd.user_daemon import find_program


def write(folder: Path, target: str, seconds: float) -> None:
    """The smallest graphs first. Those that it has no time for are left to the next call."""
    end = time.monotonic() + seconds

    def source(graph: Path, *flags: str) -> bytes:
        command = [find_program("uop"), "source", graph, f"--target={target}", *flags]
        left = end - time.monotonic()
        done = subprocess.run(command, capture_output=True, timeout=left, check=False)
        return done.stdout + done.stderr

    def write_one(graph: Path) -> None:
        if time.monotonic() >= end or graph.with_suffix(".txt").exists():
            return
        try:
            graph.with_suffix(".txt").write_bytes(exact := source(graph))
            # A graph's file does not say whether its request allowed TF32.
            if (
                target.startswith(("sm_", "compute_"))
                and (rounding := source(graph, "--tf32")) != exact
            ):
                graph.with_suffix(".tf32.txt").write_bytes(rounding)
        except subprocess.TimeoutExpired:
            pass

    graphs = sorted(folder.glob("failures/*/*.pb"), key=os.path.getsize)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(write_one, graphs))
