"""How many threads each job's step could keep busy, from its tasks' estimated costs. Times nothing."""

import collections
import json
import subprocess
import tempfile

from tests.bench.compile_times import first_step
from tests.bench.machine import build
from tests.bench.table import print_table
from tests.daemon_process import Daemon
from uopd import runtime

THREADS = (1, 2, 8, 32, 128)


def estimate(program):
    command = [build("tests/bench", "slack"), *map(str, THREADS)]
    launches = json.loads(subprocess.check_output(command, input=program))
    totals = [sum(cycles) for cycles in zip(*(each["cycles"] for each in launches), strict=True)]
    on_most = collections.Counter()
    for launch in launches:
        on_most[launch["name"]] += launch["cycles"][-1]
    ((name, cycles),) = on_most.most_common(1)
    return {
        "speed_ups": {n: totals[0] / total for n, total in zip(THREADS, totals, strict=True)},
        "longest": f"{name}, {cycles / totals[-1]:.0%}",
        "launches": launches,
    }


def run(jobs, options):
    report = {}
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, verify=False) as daemon:
        for job in jobs:
            graph, _ = first_step(job, with_tinygrad=False)
            program = daemon.client().describe(graph, options.target or runtime.host_target())
            report[job.name] = estimate(program.serialized)
    print_table(
        [
            {"job": name, "launches": len(row["launches"])}
            | {f"{n} threads": f"{row['speed_ups'][n]:.1f}" for n in THREADS[1:]}
            | {f"longest kernel on {THREADS[-1]}": row["longest"]}
            for name, row in report.items()
        ]
    )
    return report
