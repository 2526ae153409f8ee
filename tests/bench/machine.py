"""Describes this machine, and measures the limits that kernels are held against."""

import json
import os
import subprocess
from pathlib import Path

from uopd import runtime

ROOT = Path(__file__).parents[2]


def measure(target):
    """Rates are per second. `read`, `copy` and `update` (in place) count bytes in plus bytes out."""
    program, source = ROOT / "bazel-bin/tests/bench/machine", ROOT / "tests/bench/machine.cc"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        build = ["tools/bazel.sh", "build", "--show_result=0", "//tests/bench:machine"]
        subprocess.run(build, cwd=ROOT, check=True)
    target, threads = target or runtime.host_target(), len(os.sched_getaffinity(0))
    limits = json.loads(subprocess.check_output([program, target, str(threads)]))
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    cpu = model.strip("\t :")
    print(
        f"{cpu}, {threads} threads, {target}: FMA peak {limits['flops'] / 1e9:.0f} GFLOP/s;",
        ", ".join(f"{kind} {limits[kind] / 1e9:.1f}" for kind in ("read", "copy", "update")),
        "GB/s\n",
        flush=True,
    )
    return {"cpu": cpu, "threads": threads, "target": target, **limits}
