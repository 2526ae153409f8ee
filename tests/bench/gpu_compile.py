"""How long graphs of many slices take to compile for an NVIDIA GPU. It needs NVRTC, but no GPU."""

import os
import tempfile

from tests.bench.cpu_time import daemon_cpu_seconds
from tests.bench.table import duration, print_table
from tests.daemon_process import Daemon
from uopd.graph import GraphBuilder
from uopd.link import Link
from uopd.settings import Settings
from uopd.user_daemon import nvrtc_variables
from uopd.v1.daemon_pb2 import CompileRequest
from uopd.v1.graph_pb2 import FLOAT32, Node

BATCH, WIDTH = 32, 256


def rnn(steps):
    """Unrolled. Each step reads a slice of the inputs, and its state is a slice of the output."""
    g = GraphBuilder()
    result, inputs = (g.parameter(FLOAT32, (steps * BATCH, WIDTH)) for _ in range(2))
    weights, state = g.parameter(FLOAT32, (WIDTH, WIDTH)), g.parameter(FLOAT32, (BATCH, WIDTH))
    states = []
    for step in range(steps):
        terms = g.elementwise(Node.MUL, g.reshape(state, (BATCH, 1, WIDTH)), weights)
        sums = g.reshape(g.reduce(Node.ADD, terms, [2]), state.shape)
        total = g.elementwise(Node.ADD, sums, g.shrink(inputs, (step * BATCH, 0), state.shape))
        states.append(state := g.elementwise(Node.MAX, total, g.constant(0, FLOAT32)))
    return g.build(g.assign(result, g.concat(states, 0)))


def joined(lengths, cropped=False):
    g = GraphBuilder()
    whole = g.concat([g.parameter(FLOAT32, [length]) for length in lengths], 0)
    whole = g.shrink(whole, [1], [sum(lengths) - 2]) if cropped else whole
    return g.build(g.assign(g.parameter(FLOAT32, whole.shape), whole))


# Each graph by its count of steps or tensors, and the smaller count that is measured.
CASES = {
    "rnn": (rnn, 10),
    "cat": (lambda count: joined([1024] * count), 50),
    "cat_unequal": (lambda count: joined(range(1000, 1000 + count)), 50),
    "cat_cropped": (lambda count: joined([1024] * count, cropped=True), 50),
}


def measure(graph, target):
    flags = ("--local_workers=0", "--compile_jobs=1")
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, *flags, verify=False) as daemon:
        link = Link(daemon.address, Settings())

        def totals_after(graph):
            link.call("Compile", CompileRequest(graph=graph, target=target).SerializeToString())
            return daemon_cpu_seconds(daemon), daemon.stats()["kernels_compiled"]

        # The first compile loads NVRTC, which would flatter the ratios.
        before, after = totals_after(joined([3, 4])), totals_after(graph)
        return {"seconds": after[0] - before[0], "kernels": after[1] - before[1]}


def run(names, options):
    os.environ |= nvrtc_variables()
    report = {}
    for name in names:
        make_graph, count = CASES[name]
        report[name] = [
            measure(make_graph(n), options.target or "sm_90") for n in (count, 10 * count)
        ]
    print_table(
        [
            {
                "graph": name,
                "count": CASES[name][1],
                "kernels": small["kernels"],
                "CPU time": duration(small["seconds"]),
                "kernels at 10x": large["kernels"],
                "CPU time at 10x": duration(large["seconds"]),
                "ratio": f"{large['seconds'] / small['seconds']:.1f}",
            }
            for name, (small, large) in report.items()
        ]
    )
    return report
