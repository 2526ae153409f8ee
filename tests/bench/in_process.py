"""Measurements made in the benchmark's own process: single kernels, and a program's profile."""

import contextlib
import os
import statistics
import sys
import tempfile
import time

import numpy as np

import uopd
from tests.bench import reference
from tests.bench.compare import ROUNDS, SETTLE_SECONDS
from tests.bench.contestant import time_for, timed
from tests.bench.kernels import KERNELS
from tests.bench.machine import measure_now
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon


@contextlib.contextmanager
def through_uopd(options):
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, verify=False) as daemon:
        os.environ.update(
            UOPD_ADDRESS=daemon.address,
            UOPD_STRICT="1",
            UOPD_EXECUTE="local",
            UOPD_TARGET=options.target,
        )
        uopd.enable_tinygrad()
        yield


class KernelStep:
    def __init__(self, kernel, arrays):
        from tinygrad import Tensor, TinyJit

        self._inputs = [Tensor(array).realize() for array in arrays]
        self.jit = TinyJit(lambda *inputs: kernel.tinygrad(*inputs).realize())

    def __call__(self):
        self._output = self.jit(*self._inputs)

    def result(self):
        return self._output.numpy()


def checked_kernel(kernel):
    """uopd's step, PyTorch's, the seconds of uopd's first, and any disagreement."""
    import torch

    arrays = kernel.arrays()
    ours, tensors = KernelStep(kernel, arrays), [torch.tensor(array) for array in arrays]
    first = timed(ours)
    expected = kernel.torch(torch, *tensors).numpy()
    error = reference.disagreement(ours.result(), expected)
    ours()
    return ours, lambda: kernel.torch(torch, *tensors), first, error


def checked_job(job):
    from tests.bench.tinygrad_jobs import Step

    step, times, results = Step(job, job.arrays()), [], []
    for _ in range(reference.CHECKED_STEPS):
        times.append(timed(step))
        results.append(step.result())
    return step, times[0], reference.disagreement(results, reference.expected(job), job.trains)


def measure_kernel(kernel, machine, options):
    ours, eager, first, error = checked_kernel(kernel)
    if error:
        return {"error": error}
    times, limits = {ours: [], eager: []}, []
    for _ in range(ROUNDS):
        time.sleep(SETTLE_SECONDS)
        limits.append(measure_now(machine, kernel.bound))
        for step, samples in times.items():
            time.sleep(SETTLE_SECONDS)
            samples += time_for(step, options.seconds / ROUNDS)
    step, eager_step = map(statistics.median, times.values())
    rate = kernel.work / step
    return {
        "first": first,
        "step": step,
        "eager_step": eager_step,
        "rate": rate,
        "share": rate / statistics.median(limits),
        "share_of_best": rate / max(machine[kernel.bound], *limits),
    }


def kernels(names, machine, options):
    report = {}
    with through_uopd(options):
        for name in names:
            print(name, file=sys.stderr, flush=True)
            report[name] = measure_kernel(KERNELS[name], machine, options)
    rows = []
    for name, figures in report.items():
        bound = KERNELS[name].bound
        if "error" in figures:
            rows.append({"kernel": name, "WRONG RESULT": figures["error"]})
            continue
        unit, limit = ("GFLOP/s", "FMA peak") if bound == "flops" else ("GB/s", bound)
        rows.append(
            {
                "kernel": name,
                "first": duration(figures["first"]),
                "step": duration(figures["step"]),
                "rate": f"{figures['rate'] / 1e9:.1f} {unit}",
                "share": f"{figures['share']:.0%} of {limit}",
                "of its best": f"{figures['share_of_best']:.0%}",
                "PyTorch eager": duration(figures["eager_step"]),
            }
        )
    print_table(rows)
    return report, not any("error" in figures for figures in report.values())


def profile_launches(step, seconds):
    """For each launch of a captured step: its program's number, the launch, its median seconds."""
    launches = []
    for number, prepared in enumerate(step.jit.captured.uopd_calls):
        samples, end = [], time.perf_counter() + seconds
        while len(samples) < 3 or time.perf_counter() < end:
            samples.append(prepared.call.profile())
        medians = np.median(samples, axis=0)
        launches += [
            (number, *x) for x in zip(prepared.call.program.launches, medians, strict=True)
        ]
    return launches


def by_kernel(launches, in_order):
    kernels = {}
    for position, (program, launch, seconds) in enumerate(launches):
        entry = kernels.setdefault(
            position if in_order else (program, launch.kernel),
            {"name": launch.name, "first_launch": position, "tasks": launch.tasks}
            | dict.fromkeys(("launches", "seconds", "flops", "bytes"), 0),
        )
        entry["launches"] += 1
        entry["seconds"] += float(seconds)
        entry["flops"] += launch.flops
        entry["bytes"] += launch.bytes_accessed
    return sorted(kernels.values(), key=lambda entry: 0 if in_order else -entry["seconds"])


def profile_one(name, job, options):
    if job:
        step, first, error = checked_job(job)
    else:
        step, _, first, error = checked_kernel(KERNELS[name])
    median = statistics.median(time_for(step, options.seconds / 2))
    entries = by_kernel(profile_launches(step, options.seconds / 2), options.in_order)
    total = sum(entry["seconds"] for entry in entries)
    arena = max(prepared.call.program.arena_bytes for prepared in step.jit.captured.uopd_calls)
    print(
        f"{name}: first result {duration(first)}, step {duration(median)};",
        f"{sum(entry['launches'] for entry in entries)} launches take {duration(total)};",
        f"arena {megabytes(arena)};",
        f"WRONG RESULT, {error}\n" if error else "results agree\n",
    )
    print_table(
        [
            {
                "kernel": f"{entry['first_launch']} {entry['name']}",
                "launches": entry["launches"],
                "tasks": entry["tasks"],
                "time": duration(entry["seconds"]),
                "share": f"{entry['seconds'] / total:.1%}",
                "GFLOP/s": f"{entry['flops'] / max(entry['seconds'], 1e-9) / 1e9:.1f}",
                "GB/s": f"{entry['bytes'] / max(entry['seconds'], 1e-9) / 1e9:.1f}",
            }
            for entry in entries[: options.top or None]
        ]
    )
    return {
        "first": first,
        "step": median,
        "arena_bytes": arena,
        "error": error,
        "kernels": entries,
    }


def profile(names, jobs, options):
    with through_uopd(options):
        report = {name: profile_one(name, jobs.get(name), options) for name in names}
    return report, not any(entry["error"] for entry in report.values())
