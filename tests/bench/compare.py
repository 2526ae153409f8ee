"""Runs the jobs on uopd and its peers: first results cold and warm, then interleaved steps."""

import contextlib
import statistics
import sys
import tempfile
import time

from tests.bench import reference
from tests.bench.contestant import OURS, Contestant, peer_environment
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon

ROUNDS = 5
SETTLE_SECONDS = 0.05  # For the last contestant's threads to stop spinning.


def start(framework, job, daemon, folder, options):
    environment = peer_environment(folder)
    if framework in OURS:
        daemon.wait_for_worker()
        environment |= {
            "UOPD_ADDRESS": daemon.address,
            "UOPD_STRICT": "1",
            "UOPD_TARGET": options.target,
            "UOPD_EXECUTE": "worker" if framework == "worker" else "local",
        }
    return Contestant(framework, job, environment)


def measure(job, frameworks, options):
    """The figures for each framework. One whose results are wrong has only an "error"."""
    expected = reference.expected(job)
    figures, results, running = {name: {} for name in frameworks}, {}, {}
    with contextlib.ExitStack() as stack:
        for name in frameworks:
            print(f"{job.name} on {name}", file=sys.stderr, flush=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            daemon = stack.enter_context(Daemon(folder, verify=False)) if name in OURS else None
            if not options.steps_only:
                with start(name, job, daemon, folder, options) as contestant:
                    figures[name]["cold"], _ = contestant.step()
                if daemon:
                    figures[name]["kernels"] = daemon.stats()["kernels_compiled"]
                    daemon.restart()
            running[name] = stack.enter_context(start(name, job, daemon, folder, options))
            steps = [running[name].step() for _ in range(reference.CHECKED_STEPS)]
            results[name] = [result for _, result in steps]
            if not options.steps_only:
                figures[name]["warm"] = steps[0][0]
        for name in frameworks:
            error = reference.disagreement(results[name], expected, job.trains, job.autocasts)
            if name in OURS and "tinygrad" in results and not error:
                error = reference.disagreement(results[name], results["tinygrad"], job.trains)
            if error:
                figures[name] = {"error": error}
                del running[name]
        times = {name: [] for name in running}
        for _ in range(ROUNDS):
            for name, contestant in running.items():
                time.sleep(SETTLE_SECONDS)
                times[name] += contestant.steps(options.seconds / ROUNDS)
        for name, contestant in running.items():
            figures[name] |= {
                "step": statistics.median(times[name]),
                "fastest_step": min(times[name]),
                "peak_bytes": contestant.peak_bytes(),
            }
            if "new_tokens" in job.sizes:
                figures[name]["token"] = figures[name]["step"] / job.sizes["new_tokens"]
    return figures


def backend_ratios(figures):
    """Of uopd as torch.compile's backend."""
    ours, inductor, found = figures.get("backend", {}), figures.get("inductor", {}), {}
    if "cold" in ours and "cold" in inductor:
        found["cold: inductor / backend"] = inductor["cold"] / ours["cold"]
    peers = [figures[name] for name in ("eager", "inductor") if "step" in figures.get(name, {})]
    for kind, key in (("step", "step"), ("peak", "peak_bytes")) if "step" in ours and peers else ():
        found[f"{kind}: backend / best PyTorch"] = ours[key] / min(peer[key] for peer in peers)
    if "step" in ours and "step" in inductor:
        found["peak: backend / inductor"] = ours["peak_bytes"] / inductor["peak_bytes"]
    return found


def ratios(figures):
    """Each is there only if both of its sides were measured."""
    ours, found = figures.get("uopd", {}), backend_ratios(figures)
    if "step" not in ours:
        return found
    for peer, kinds in (("tinygrad", ("cold", "warm", "step")), ("xla", ("cold",))):
        for kind in kinds:
            if kind in figures.get(peer, {}):
                found[f"{kind}: {peer} / uopd"] = figures[peer][kind] / ours[kind]
    if peers := [f["step"] for name, f in figures.items() if name not in OURS and "step" in f]:
        found["step: uopd / best peer"] = ours["step"] / min(peers)
    if "step" in figures.get("worker", {}):
        found["step: worker / local"] = figures["worker"]["step"] / ours["step"]
    if "peak_bytes" in figures.get("tinygrad", {}):
        found["peak: uopd / tinygrad"] = ours["peak_bytes"] / figures["tinygrad"]["peak_bytes"]
    return found


def print_figures(report):
    forms = dict.fromkeys(("cold", "warm", "step", "token"), duration) | {"peak_bytes": megabytes}
    print_table(
        [
            {"job, framework": f"{job}, {name}"}
            | {
                kind.removesuffix("_bytes"): form(f[kind])
                for kind, form in forms.items()
                if kind in f
            }
            | ({"WRONG RESULT": f["error"]} if "error" in f else {})
            for job, entry in report.items()
            for name, f in entry["frameworks"].items()
        ]
    )
    rows = {job: entry["ratios"] for job, entry in report.items() if entry["ratios"]}
    if len(rows) > 1:
        shared = set.intersection(*map(set, rows.values()))
        rows["geometric mean"] = {
            kind: statistics.geometric_mean(row[kind] for row in rows.values()) for kind in shared
        }
    if rows:
        print_table(
            [{"job": job} | {k: f"{v:.2f}" for k, v in r.items()} for job, r in rows.items()]
        )


def run(jobs, machine, options, ours="uopd"):
    report = {}
    for job in jobs:
        figures = measure(job, [ours, *options.peers], options)
        entry = report[job.name] = {"sizes": job.sizes, "frameworks": figures}
        entry["ratios"] = ratios(figures)
        if job.name == "matmul" and "step" in figures[ours]:
            flops = 2 * job.sizes["m"] * job.sizes["n"] * job.sizes["k"]
            entry["ratios"]["share of FMA peak"] = flops / figures[ours]["step"] / machine["flops"]
    print_figures(report)
    correct = not any("error" in f for e in report.values() for f in e["frameworks"].values())
    return report, correct
