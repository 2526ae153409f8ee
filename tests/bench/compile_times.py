"""The daemon's side of a compile: phases beside tinygrad's, warm calls, growth and memory."""

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.bench.contestant import peak_bytes, peer_environment, time_for, timed
from tests.bench.machine import ROOT
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon
from uopd.connection import Link
from uopd.graph import GraphBuilder
from uopd.settings import Settings
from uopd.v1 import daemon_pb2 as pb
from uopd.v1.graph_pb2 import FLOAT32, Graph, Node

GROWTH_LAYERS = (200, 2000)


class MeteredDaemon(Daemon):
    def __init__(self, folder, target):
        super().__init__(folder, "--metrics_listen=127.0.0.1:0")
        self.target = target

    def start(self):
        super().start()
        self._metrics = self.process.stdout.readline().split()[-1]
        self.link = Link(self.address, Settings())
        self.link.call("Ping", b"")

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


def measure(graph, options):
    def median(method, request):
        calls = time_for(lambda: daemon.link.call(method, request), options.seconds / 4)
        return statistics.median(calls)

    with empty_daemon(options.target) as daemon:
        request = daemon.request(graph)
        cold = timed(lambda: daemon.link.call("Compile", request))
        phases, kernels = daemon.phase_seconds(), daemon.stats()["kernels_compiled"]
        daemon.restart()
        from_disk = timed(lambda: daemon.link.call("Compile", request))
        key = pb.CompileResponse.FromString(daemon.link.call("Compile", request)).key
        return {
            "nodes": len(graph.nodes),
            "kernels": kernels,
            "cold call": cold,
            "decode": phases["decode"],
            "schedule": phases["plan"],
            "kernels with LLVM": phases["kernel"],
            "call after restart": from_disk,
            "warm call": median("Compile", request),
            "by key": median("GetProgram", pb.GetProgramRequest(key=key).SerializeToString()),
            "empty call": median("Ping", b""),
        }


def residual_stack(layers):
    build, width = GraphBuilder(), 64
    result, x = (build.parameter(FLOAT32, (width, width)) for _ in range(2))
    for _ in range(layers):
        weight = build.parameter(FLOAT32, (width, width))
        products = build.elementwise(Node.MUL, build.reshape(x, (width, 1, width)), weight)
        layer = build.reshape(build.reduce(Node.ADD, products, [2]), x.shape)
        x = build.elementwise(
            Node.ADD, x, build.elementwise(Node.MAX, layer, build.constant(0, FLOAT32))
        )
    return build.build(build.assign(result, x))


def growth(layers, target):
    """What a graph costs beyond the kernels that it shares with a short one."""
    graph = residual_stack(layers)
    with empty_daemon(target) as daemon:
        daemon.wait_for_worker()
        daemon.link.call("Compile", daemon.request(residual_stack(4)))
        request, before = daemon.request(graph), daemon.peak_bytes()
        seconds = timed(lambda: daemon.link.call("Compile", request))
        return {
            "nodes": len(graph.nodes),
            "seconds": seconds,
            "bytes": daemon.peak_bytes() - before,
        }


def run(jobs, options):
    report, graphs = {}, []
    for job in jobs:
        graph, tinygrads = first_step(job, "tinygrad" in options.peers)
        graphs.append(graph)
        report[job.name] = measure(graph, options) | tinygrads
    print_table(
        [
            {"job": name} | {k: v if isinstance(v, int) else duration(v) for k, v in row.items()}
            for name, row in report.items()
        ]
    )
    small, large = (growth(layers, options.target) for layers in GROWTH_LAYERS)
    print_table(
        [
            {"growth": f"{g['nodes']} nodes", "time": duration(g["seconds"])}
            | {"added memory": megabytes(g["bytes"])}
            for g in (small, large)
        ]
    )
    with empty_daemon(options.target) as daemon:
        for graph in graphs:
            daemon.link.call("Compile", daemon.request(graph))
        peak = daemon.peak_bytes()
    print(f"The daemon and its child processes peak at {megabytes(peak)} over these jobs.")
    return {"jobs": report, "growth": [small, large], "daemon_peak_bytes": peak}
