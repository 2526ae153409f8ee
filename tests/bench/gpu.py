"""The jobs and the single kernels on an NVIDIA GPU, beside PyTorch, all in this process."""

import functools
import os
import statistics
import sys

import numpy as np

from tests.bench import in_process, reference
from tests.bench.compare import ROUNDS
from tests.bench.contestant import time_for, timed
from tests.bench.kernels import KERNELS
from tests.bench.table import duration, print_table

# Products of two square matrices, which are held against cuBLAS.
PRODUCTS = {f"matmul_4096_{name}": name for name in ("bfloat16", "float16", "float32")}
SIDE = 4096


def device_seconds(work):
    """The median time that the GPU spends on PyTorch's `work`, without the time to launch it."""
    import torch

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(20)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events) / 1e3


def measure_machine():
    import torch

    source = torch.rand(32 << 20, device="cuda")
    target = torch.empty_like(source)
    copy = 2 * source.nbytes / device_seconds(lambda: target.copy_(source))
    name = torch.cuda.get_device_name()
    print(f"{name}, PyTorch {torch.__version__}: copy {copy / 1e9:.0f} GB/s\n", flush=True)
    return {"gpu": name, "torch": torch.__version__, "copy": copy}


def launch_seconds(step, options):
    launches = in_process.profile_launches(step, options.seconds / 10)
    return float(sum(seconds for *_, seconds in launches))


def measure_kernel(kernel, options):
    import torch

    arrays = kernel.arrays()
    ours = in_process.KernelStep(kernel, arrays)
    eager = functools.partial(kernel.torch, torch, *(torch.tensor(a).cuda() for a in arrays))
    ours()
    if error := reference.disagreement(ours.result(), eager().cpu().numpy()):
        return {"error": error}
    ours()
    return {"uopd": launch_seconds(ours, options), "eager": device_seconds(eager)}


def measure_product(dtype, options):
    import torch
    from tinygrad import Tensor, TinyJit

    arrays = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), dtype=np.float32)
    a, b = (Tensor(array).cast(dtype).realize() for array in arrays)
    x, y = (torch.tensor(array).cuda().to(getattr(torch, dtype)) for array in arrays)

    def ours():
        return ours.jit(a, b)

    ours.jit = TinyJit(lambda a, b: (a @ b).realize())
    result, expected = [ours() for _ in range(2)][-1].float().numpy(), (x @ y).float().cpu().numpy()
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    if not error < max(1e-5, torch.finfo(x.dtype).eps):
        return {"error": f"the relative error is {error:.2g}"}
    return {"uopd": launch_seconds(ours, options), "eager": device_seconds(lambda: x @ y)}


def kernel_row(name, figures, machine):
    kernel = KERNELS.get(name)
    rate = (kernel.work if kernel else 2 * SIDE**3) / figures["uopd"]
    is_arithmetic = not kernel or kernel.bound == "flops"
    return {
        "uopd": duration(figures["uopd"]),
        "rate": f"{rate / 1e12:.1f} TFLOP/s" if is_arithmetic else f"{rate / 1e9:.0f} GB/s",
        "share of copy": "" if is_arithmetic else f"{rate / machine['copy']:.0%}",
        "PyTorch": duration(figures["eager"]),
        "uopd / PyTorch": f"{figures['uopd'] / figures['eager']:.2f}",
    }


def measure_job(job, options):
    from tests.bench import tinygrad_jobs, torch_jobs

    arrays = job.arrays()
    steps = {
        "eager": torch_jobs.Step(job, arrays, device="cuda"),
        "uopd": tinygrad_jobs.Step(job, arrays),
    }
    for name, backend in (("inductor", "inductor"), ("backend", "uopd")):
        if name in options.peers:
            steps[name] = torch_jobs.Step(job, arrays, backend, device="cuda")
    figures, results = {}, {}
    for name, step in steps.items():
        checked = [(timed(step), step.result()) for _ in range(reference.CHECKED_STEPS)]
        figures[f"{name}_first"], results[name] = checked[0][0], [each[1] for each in checked]
        if error := reference.disagreement(results[name], results["eager"], job.trains):
            return {"error": f"{name}: {error}"}
    times = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            times[name] += time_for(step, options.seconds / ROUNDS)
    launches = in_process.profile_launches(steps["uopd"], options.seconds / 10)
    figures["profile"] = in_process.by_kernel(launches, options.in_order)
    return figures | {name: statistics.median(samples) for name, samples in times.items()}


def job_row(figures):
    names = [name for name in ("uopd", "backend", "eager", "inductor") if name in figures]
    return (
        {f"first: {name}": duration(figures[f"{name}_first"]) for name in names}
        | {name: duration(figures[name]) for name in names}
        | {
            f"{name} / eager": f"{figures[name] / figures['eager']:.2f}"
            for name in ("uopd", "backend")
            if name in figures
        }
    )


def run(names, jobs, options):
    import torch

    # Both sides then multiply float32 values whole.
    torch.backends.cudnn.allow_tf32 = False
    machine, report, rows = measure_machine(), {}, {"job": [], "kernel": []}
    os.environ["UOPD_DEVICE"] = "cuda"
    with in_process.through_uopd(options):
        for name in names:
            print(name, file=sys.stderr, flush=True)
            if name in jobs:
                figures = measure_job(jobs[name], options)
            elif name in PRODUCTS:
                figures = measure_product(PRODUCTS[name], options)
            else:
                figures = measure_kernel(KERNELS[name], options)
            report[name], kind = figures, "job" if name in jobs else "kernel"
            if "error" in figures:
                row = {"WRONG RESULT": figures["error"]}
            else:
                row = job_row(figures) if name in jobs else kernel_row(name, figures, machine)
            rows[kind].append({kind: name} | row)
    for table in filter(None, rows.values()):
        print_table(table)
    return machine, report, not any("error" in figures for figures in report.values())
