"""Describes this machine, and measures the limits that kernels are held against."""

import functools
import json
import os
import subprocess
from pathlib import Path

from uopd import runtime

ROOT = Path(__file__).parents[2]


@functools.cache
def build(package, name):
    command = ["tools/bazel.sh", "build", "--show_result=0", "--noshow_progress"]
    subprocess.run([*command, f"//{package}:{name}"], cwd=ROOT, check=True)
    return ROOT / "bazel-bin" / package / name


def measure_now(machine, limit):
    """The median of one limit at this moment. On a shared host the limits move."""
    command = [build("tests/bench", "machine"), machine["target"], str(machine["threads"]), limit]
    return json.loads(subprocess.check_output(command))[limit]


def measure(target):
    """Rates are per second. `read`, `copy` and `update` (in place) count bytes in plus bytes out."""
    program = build("tests/bench", "machine")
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
