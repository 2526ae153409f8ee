"""The daemon's side of a compile: phases beside tinygrad's, warm calls, growth and memory."""

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.bench.contestant import peak_bytes, peer_environment, timed
from tests.bench.growth_graphs import GROWTH_GRAPHS
from tests.bench.machine import ROOT, build
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon
from uopd import runtime
from uopd.link import Link
from uopd.settings import Settings
from uopd.v1 import daemon_pb2 as pb
from uopd.v1.graph_pb2 import Graph

GROWTH_COUNTS = (200, 2000)
GROWTH_ROUNDS = 5
START_SECONDS = 0.2


class MeteredDaemon(Daemon):
    def __init__(self, folder, target):
        super().__init__(folder, "--metrics_listen=127.0.0.1:0", verify=False)
        self.target = target

    def start(self):
        super().start()
        self._metrics = self.process.stdout.readline().split()[-1]
        self.link = Link(self.address, Settings())
        self.link.call("Ping", b"")
        # The daemon answers while its compiler processes are still loading LLVM.
        self.wait_for_worker()
        time.sleep(START_SECONDS)

    def request(self, graph):
        options = pb.CompileOptions(stable_sigmoid=True)
        return pb.CompileRequest(
            graph=graph, target=self.target, options=options
        ).SerializeToString()

    def phase_seconds(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._metrics}/metrics") as page:
            sums = re.findall(
                r'uopd_phase_seconds_sum\{phase="(\w+)"\} (\S+)', page.read().decode()
            )
        return {phase: float(seconds) for phase, seconds in sums}

    def peak_bytes(self):
        """Summed over the daemon and its compiler and worker processes."""
        children = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        pids = [self.process.pid, *(pid for each in children for pid in each.read_text().split())]
        return sum(map(peak_bytes, pids))


@contextlib.contextmanager
def empty_daemon(target):
    with tempfile.TemporaryDirectory() as folder, MeteredDaemon(folder, target) as daemon:
        yield daemon


def first_step(job, with_tinygrad):
    """The job's graph, and the seconds that tinygrad takes to schedule and lower it."""
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "graph")
        task = [job.name, json.dumps(job.sizes), str(graph), str(int(with_tinygrad))]
        command = [sys.executable, "-m", "tests.bench.tinygrad_phases", *task]
        output = subprocess.check_output(command, env=peer_environment(folder), cwd=ROOT)
        return Graph.FromString(graph.read_bytes()), json.loads(output)


def load(daemon, options, *flags):
    program = build("tests/load", "uopd-load")
    command = [program, f"--daemon={daemon.address}", f"--time={options.seconds / 2}", *flags]
    return json.loads(subprocess.check_output(command))["rows"]


def measure(graph, options):
    with empty_daemon(options.target) as daemon:
        request = daemon.request(graph)
        cold = timed(lambda: daemon.link.call("Compile", request))
        phases, kernels = daemon.phase_seconds(), daemon.stats()["kernels_compiled"]
        daemon.restart()
        from_disk = timed(lambda: daemon.link.call("Compile", request))
        (file := daemon.folder / "graph.pb").write_bytes(graph.SerializeToString())
        rows = load(daemon, options, f"--graph={file}", "--clients=1")
        warm = {row["call"]: row["p50_us"] / 1e6 for row in rows}
        return {
            "nodes": len(graph.nodes),
            "kernels": kernels,
            "cold call": cold,
            "decode": phases["decode"],
            "schedule": phases["plan"],
            "kernels with LLVM": phases["kernel"],
            "call after restart": from_disk,
            "warm call": warm["by_graph_decoded"],
            "same bytes": warm["by_graph"],
            "by key": warm["by_key"],
            "empty call": warm["empty"],
        }


def front_end(graph, tinygrads, target):
    """Seconds on one thread for all but LLVM, beside tinygrad's for all but its C compiler."""
    command = [build("tests/bench", "phases"), target or runtime.host_target()]
    ours = json.loads(subprocess.check_output(command, input=graph.SerializeToString()))
    if not tinygrads:
        return ours
    ratio = sum(tinygrads.values()) / (ours["verify"] + ours["schedule"] + ours["lower"])
    return ours | tinygrads | {"tinygrad / uopd": ratio}


def growth(make_graph, count, target):
    """What a graph costs beyond the kernels that it shares with a short one."""
    graph = make_graph(count)
    with empty_daemon(target) as daemon:
        daemon.link.call("Compile", daemon.request(make_graph(4)))
        request, before = daemon.request(graph), daemon.peak_bytes()
        seconds = timed(lambda: daemon.link.call("Compile", request))
        return {
            "nodes": len(graph.nodes),
            "seconds": seconds,
            "bytes": daemon.peak_bytes() - before,
        }


def median_growth(make_graph, target):
    """Of each size, measured in turn."""
    rounds = [
        [growth(make_graph, count, target) for count in GROWTH_COUNTS] for _ in range(GROWTH_ROUNDS)
    ]
    return [
        {kind: statistics.median(run[kind] for run in runs) for kind in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def measure_growth(target):
    """Prints how much longer a graph of each shape takes at ten times the size."""
    report = {each.__name__: median_growth(each, target) for each in GROWTH_GRAPHS}
    print_table(
        [
            {
                "growth": name,
                "nodes": small["nodes"],
                "time": duration(small["seconds"]),
                "time at 10x": duration(large["seconds"]),
                "ratio": f"{large['seconds'] / small['seconds']:.1f}",
                "added memory at 10x": megabytes(large["bytes"]),
            }
            for name, (small, large) in report.items()
        ]
    )
    return report


def print_times(report):
    def cell(heading, value):
        if "/" in heading:
            return f"{value:.0f}"
        return value if isinstance(value, int) else duration(value)

    print_table(
        [{"job": name} | {k: cell(k, v) for k, v in row.items()} for name, row in report.items()]
    )


def run(jobs, options):
    report, phases, graphs = {}, {}, []
    for job in jobs:
        graph, tinygrads = first_step(job, "tinygrad" in options.peers)
        graphs.append(graph)
        report[job.name] = measure(graph, options)
        phases[job.name] = front_end(graph, tinygrads, options.target)
    print_times(report)
    print_times(phases)
    growths = measure_growth(options.target)
    with empty_daemon(options.target) as daemon:
        for graph in graphs:
            daemon.link.call("Compile", daemon.request(graph))
        peak = daemon.peak_bytes()
    print(f"The daemon and its child processes peak at {megabytes(peak)} over these jobs.\n")
    with empty_daemon(options.target) as daemon:
        hits = load(daemon, options)
    print_table(hits)
    return {
        "jobs": report,
        "phases": phases,
        "hits": hits,
        "growth": growths,
        "daemon_peak_bytes": peak,
    }
