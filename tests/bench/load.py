"""What a large job costs a daemon. Each client has a gRPC connection of its own."""

import contextlib
import functools
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.bench.contestant import peak_bytes, time_for, timed
from tests.bench.cpu_time import cpu_seconds, daemon_cpu_seconds
from tests.bench.growth_graphs import training_step
from tests.bench.machine import build
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon
from tests.faults.graphs import INPUT, check_sums, sums, table
from tests.faults.processes import Redis
from uopd.graph import GraphBuilder
from uopd.link import Link
from uopd.settings import Settings
from uopd.v1 import daemon_pb2 as pb
from uopd.v1.graph_pb2 import FLOAT32, INT64, Node

LARGE_GRAPH_LAYERS = 1800
HUGE_GRAPH_LAYERS = 20_000
CLUSTER_DAEMONS = 4
IDLE_SECONDS = 30  # The daemon pings each client once in that time.


@contextlib.contextmanager
def new_daemon(*flags):
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, *flags, verify=False) as daemon:
        yield daemon


def request_for(graph, **fields):
    return pb.CompileRequest(graph=graph, **fields).SerializeToString()


def generate_load(addresses, graph, *flags):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(graph.SerializeToString())
        place = [f"--daemon={','.join(addresses)}", f"--graph={file.name}"]
        output = subprocess.check_output([build("tests/load", "uopd-load"), *place, *flags])
    return json.loads(output)["rows"][0]


def burst(daemons, graph, clients):
    """All clients connect and ask at once, spread evenly over the daemons."""
    before = sum(map(daemon_cpu_seconds, daemons))
    row = generate_load(
        [each.address for each in daemons], graph, "--burst", f"--clients={clients}"
    )
    return row | {
        "cpu_seconds": sum(map(daemon_cpu_seconds, daemons)) - before,
        "peak_bytes": max(peak_bytes(daemon.process.pid) for daemon in daemons),
        "compiled": sum(daemon.stats()["programs_compiled"] for daemon in daemons),
    }


def print_bursts(report):
    print_table(
        [
            {
                "burst": row["case"],
                "clients": row["clients"],
                "CPU": duration(row["cpu_seconds"]),
                "daemon's peak": megabytes(row["peak_bytes"]),
                "time": duration(row["seconds"]),
                "graphs sent": row["senders"],
                "compiles": row["compiled"],
            }
            for row in report
        ]
    )


def one_daemon(options):
    graph, report = training_step(LARGE_GRAPH_LAYERS), []
    print(f"The graph has {graph.ByteSize() / 1e3:.0f} KB.\n")
    for clients in (1, options.clients):
        with new_daemon("--local_workers=0") as daemon:
            report.append({"case": "cold"} | burst([daemon], graph, clients))
            daemon.restart()
            report.append({"case": "on disk"} | burst([daemon], graph, clients))
            report.append({"case": "in memory"} | burst([daemon], graph, clients))
    print_bursts(report)
    return report


def cluster(options):
    graph = training_step(LARGE_GRAPH_LAYERS)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        redis = Redis(folder=Path(folder))
        stack.callback(redis.kill)
        redis.start()
        (secret := Path(folder, "secret")).write_text(os.urandom(16).hex())
        flags = ["--local_workers=0", redis.flag, f"--cluster_secret_file={secret}"]
        report = []
        for case in ("cold", "in Redis"):
            with contextlib.ExitStack() as running:
                daemons = [
                    running.enter_context(new_daemon(*flags)) for _ in range(CLUSTER_DAEMONS)
                ]
                before = cpu_seconds(redis.pid)
                row = burst(daemons, graph, options.clients)
            row["redis_cpu_seconds"] = cpu_seconds(redis.pid) - before
            report.append({"case": f"{CLUSTER_DAEMONS} daemons, {case}"} | row)
    print_bursts(report)
    print("Redis took", " and ".join(duration(row["redis_cpu_seconds"]) for row in report), "\n")
    return report


def drive(address, pid, graph, options):
    """Hits by digest, each client with one call in flight. The CPU time includes connecting."""
    flags = ["--calls=by_digest", f"--clients={options.hit_clients}"]
    before = cpu_seconds(pid)
    row = generate_load([address], graph, *flags, f"--time={2 * options.seconds}")
    return {
        "per_second": row["per_second"],
        "cpu_seconds": (cpu_seconds(pid) - before) / row["calls"],
    }


def hits(options):
    graphs = {"large graph": training_step(LARGE_GRAPH_LAYERS), "8 MiB program": table(0, 8 << 20)}
    report = {}
    for name, graph in graphs.items():
        with new_daemon("--local_workers=0") as daemon:
            link = Link(daemon.address, Settings())
            link.call("Compile", request_for(graph))
            reply = link.call("Compile", request_for(graph))
            ours = drive(daemon.address, daemon.process.pid, graph, options)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen([build("tests/load", "bare-server")], **pipes) as server:
                try:
                    server.stdin.write(reply)
                    server.stdin.close()
                    address = server.stdout.readline().decode().strip()
                    bare = drive(address, server.pid, graph, options)
                finally:
                    server.kill()
        report[name] = {"reply_bytes": len(reply), "uopd": ours, "bare": bare}
    print_table(
        [
            {
                "hits": name,
                "reply": f"{row['reply_bytes'] / 1e3:.0f} KB",
                "a second": row["uopd"]["per_second"],
                "bare server's": row["bare"]["per_second"],
                "CPU for each": duration(row["uopd"]["cpu_seconds"]),
                "bare server's CPU": duration(row["bare"]["cpu_seconds"]),
            }
            for name, row in report.items()
        ]
    )
    return report


def beside_sessions(daemon, count):
    link, request = Link(daemon.address, Settings()), request_for(sums(1))
    link.call("Compile", request)
    sessions = [daemon.client().open_session() for _ in range(count)]
    time.sleep(2)
    before = cpu_seconds(daemon.process.pid)
    seconds = timed(lambda: time.sleep(IDLE_SECONDS if count else IDLE_SECONDS / 10))
    idle = cpu_seconds(daemon.process.pid)
    times = [timed(lambda: link.call("Compile", request)) for _ in range(500)]
    row = {
        "cores": (idle - before) / seconds,
        "hit": statistics.median(times),
        "hit_cpu_seconds": (cpu_seconds(daemon.process.pid) - idle) / len(times),
        "sessions": daemon.stats()["sessions"],
        "peak_bytes": peak_bytes(daemon.process.pid),
    }
    for session in sessions:
        session.close()
    return row


def idle_sessions(options):
    with new_daemon() as daemon:
        report = [beside_sessions(daemon, count) for count in (0, options.sessions)]
    print_table(
        [
            {
                "idle sessions": row["sessions"],
                "cores": f"{row['cores']:.3f}",
                "a hit": duration(row["hit"]),
                "its CPU": duration(row["hit_cpu_seconds"]),
                "daemon's peak": megabytes(row["peak_bytes"]),
            }
            for row in report
        ]
    )
    return report


def round_trips(options):
    """A tiny program on a worker: directly, and through the daemon as for another machine's."""
    with new_daemon() as daemon:
        daemon.wait_for_worker()
        client, link = daemon.client(), Link(daemon.address, Settings())
        session = client.open_session()
        program = client.compile_for(session, sums(1))
        places, result = [session.allocate(INPUT.nbytes) for _ in range(2)], np.empty_like(INPUT)
        session.upload(places[0], INPUT.data)
        direct = program.bind(places, [INPUT.nbytes] * 2)
        buffers = [place.buffer.id for place in places]
        request = pb.ExecuteRequest(session=session.id, key=program.key, buffers=buffers)
        relayed = functools.partial(link.call, "Execute", request.SerializeToString())
        report = {}
        for name, run in (("through the daemon", relayed), ("directly", direct.run)):
            run()
            session.upload(places[1], memoryview(bytes(INPUT.nbytes)))
            before = time.process_time() + daemon_cpu_seconds(daemon)
            times = time_for(run, options.seconds / 2)
            spent = time.process_time() + daemon_cpu_seconds(daemon) - before
            report[name] = {"seconds": statistics.median(times), "cpu_seconds": spent / len(times)}
            session.download(places[1], result.data)
            np.testing.assert_array_equal(result, INPUT + 1)
        session.close()
    print_table(
        [
            {"a run": name, "time": duration(row["seconds"]), "CPU": duration(row["cpu_seconds"])}
            for name, row in report.items()
        ]
    )
    return report


def fairness(options):
    """Small compiles, each of a new kernel, while another client's huge graphs fill every compiler."""
    compilers = 2
    huge = [request_for(training_step(HUGE_GRAPH_LAYERS + i)) for i in range(compilers)]
    with new_daemon("--local_workers=0", f"--compile_jobs={compilers}") as daemon:
        hog, link = Link(daemon.address, Settings()), Link(daemon.address, Settings())

        def small(addend):
            began = time.perf_counter()
            response = link.call("Compile", request_for(sums(addend)))
            seconds = time.perf_counter() - began
            check_sums(pb.CompileResponse.FromString(response), addend)
            return seconds

        alone, beside = statistics.median(map(small, range(1, 6))), []
        with ThreadPoolExecutor(compilers) as pool:
            began = time.perf_counter()
            calls = [pool.submit(hog.call, "Compile", request) for request in huge]
            while not all(call.done() for call in calls):
                beside.append(small(10 + len(beside)))
                time.sleep(0.1)
            for call in calls:
                call.result()
            total = time.perf_counter() - began
    report = {
        "huge compiles": total,
        "small, alone": alone,
        "small, beside them: median": statistics.median(beside),
        "slowest": max(beside),
    }
    print_table([{name: duration(seconds) for name, seconds in report.items()}])
    return report


def row_updates(rows, width):
    """out[i] = 2 * x[i] for each i, as PyTorch's select_scatter spells it."""
    g = GraphBuilder()
    result, x = (g.parameter(FLOAT32, (rows, width)) for _ in range(2))
    positions, out = g.reshape(g.iota(rows, INT64), (rows, 1)), x
    for i in range(rows):
        row = g.elementwise(Node.MUL, g.shrink(x, (i, 0), (1, width)), g.constant(2, FLOAT32))
        chosen = g.elementwise(Node.CMPEQ, positions, g.constant(i, INT64))
        out = g.elementwise(Node.WHERE, chosen, row, out)
    return g.build(g.assign(result, out))


def updates(options):
    report, width = {}, 64
    with new_daemon("--local_workers=0") as daemon:
        for rows in (100, 1000):
            x = np.arange(rows * width, dtype=np.float32)
            out = np.empty_like(x)
            program = daemon.client().compile(row_updates(rows, width))
            call = program.bind([out.ctypes.data, x.ctypes.data], [x.nbytes] * 2)
            report[rows] = statistics.median(time_for(call.run, options.seconds / 2))
            np.testing.assert_array_equal(out, 2 * x)
    times = {f"{rows} updates": duration(seconds) for rows, seconds in report.items()}
    print_table([times | {"ratio": f"{report[1000] / report[100]:.1f}"}])
    return report


CASES = {
    "burst": one_daemon,
    "cluster": cluster,
    "hits": hits,
    "idle": idle_sessions,
    "round_trip": round_trips,
    "fairness": fairness,
    "updates": updates,
}


def run(names, options):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return {name: CASES[name](options) for name in names}
