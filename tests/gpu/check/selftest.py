"""The part that runs `uop selftest`, which needs nothing of PyTorch but its NVRTC.

Usage: python -m tests.gpu.check.selftest DEVICE
"""

import json
import subprocess
import sys
import tempfile

from tests.daemon_process import Daemon
from tests.gpu.check.record import Record
from uopd.user_daemon import find_program

# The CPU computes every answer too, which bounds the size.
SIDES = {"cuda": 2048, "cpu": 96}


def main(device: str) -> int:
    results = Record.of_this_process()
    results.graphs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, "--local_workers=0") as daemon:
        flags = [f"--device={device}", f"--size={SIDES[device]}", f"--output={results.graphs}"]
        done = subprocess.run(
            [find_program("uop"), "selftest", "--json", *flags],
            env=daemon.environment(),
            stdout=subprocess.PIPE,
            check=False,
        )
    for graph in list(results.graphs.glob("*.pb")):
        results.keep(graph.stem, graph)
    for row in json.loads(done.stdout or "[]"):
        name, result = row.pop("graph"), row.pop("result")
        results.finish(name, "passed" if result == "ok" else "failed", result, **row)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
