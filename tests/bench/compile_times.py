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
from tests.bench.machine import ROOT, build
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon
from uopd import runtime
from uopd.graph import GraphBuilder
from uopd.link import Link
from uopd.settings import Settings
from uopd.v1 import daemon_pb2 as pb
from uopd.v1.graph_pb2 import FLOAT32, Graph, Node

GROWTH_LAYERS = (200, 2000)
GROWTH_ROUNDS = 5
START_SECONDS = 0.2


class MeteredDaemon(Daemon):
    def __init__(self, folder, target):
        super().__init__(folder, "--metrics_listen=127.0.0.1:0")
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


def residual_stack(layers):
    g, width = GraphBuilder(), 64
    result, x = (g.parameter(FLOAT32, (width, width)) for _ in range(2))
    for _ in range(layers):
        weight = g.parameter(FLOAT32, (width, width))
        products = g.elementwise(Node.MUL, g.reshape(x, (width, 1, width)), weight)
        layer = g.reshape(g.reduce(Node.ADD, products, [2]), x.shape)
        x = g.elementwise(Node.ADD, x, g.elementwise(Node.MAX, layer, g.constant(0, FLOAT32)))
    return g.build(g.assign(result, x))


def growth(layers, target):
    """What a graph costs beyond the kernels that it shares with a short one."""
    graph = residual_stack(layers)
    with empty_daemon(target) as daemon:
        daemon.link.call("Compile", daemon.request(residual_stack(4)))
        request, before = daemon.request(graph), daemon.peak_bytes()
        seconds = timed(lambda: daemon.link.call("Compile", request))
        return {
            "nodes": len(graph.nodes),
            "seconds": seconds,
            "bytes": daemon.peak_bytes() - before,
        }


def median_growth(target):
    """Of each size, measured in turn."""
    rounds = [[growth(layers, target) for layers in GROWTH_LAYERS] for _ in range(GROWTH_ROUNDS)]
    return [
        {kind: statistics.median(run[kind] for run in runs) for kind in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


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
    small, large = median_growth(options.target)
    ratios = {kind: f"{large[kind] / max(small[kind], 1e-9):.1f}" for kind in small}
    print_table(
        [
            {"growth": f"{g['nodes']} nodes", "time": duration(g["seconds"])}
            | {"added memory": megabytes(g["bytes"])}
            for g in (small, large)
        ]
        + [{"growth": "ratio", "time": ratios["seconds"], "added memory": ratios["bytes"]}]
    )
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
        "growth": [small, large],
        "daemon_peak_bytes": peak,
    }
