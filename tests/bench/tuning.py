"""What a minute of tuning gains: default and tuned programs take turns on the same buffers."""

import ctypes
import json
import statistics
import subprocess
import sys
import time

import numpy as np

import uopd
from tests.bench.contestant import time_for, timed
from tests.bench.in_process import KernelStep, through_uopd
from tests.bench.kernels import KERNELS
from tests.bench.table import duration, print_table
from uopd.user_daemon import find_program

# Each subject runs about this long first, so that the daemon takes them to cost about the same.
USE_SECONDS = 0.2
FEWEST_PAIRS = 40


def uop(*words):
    command = [find_program("uop"), *words]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def record_requests(client):
    """From now on, the result maps each program to a function that asks for it again."""
    compile_graph, requests = client.compile, {}

    def recording(*arguments, **options):
        program = compile_graph(*arguments, **options)
        requests[program] = lambda: compile_graph(*arguments, **options)
        return program

    client.compile = recording
    return requests


def written_arrays(call):
    places = zip(call.program.parameters, call._addresses, strict=True)
    return [
        np.frombuffer((ctypes.c_char * parameter.bytes).from_address(address), parameter.dtype)
        for parameter, address in places
        if parameter.written and parameter.bytes
    ]


def relative_difference(call, default, tuned):
    """Between all that the two programs write, when they start from the same buffers."""
    arrays = written_arrays(call)
    start = [array.copy() for array in arrays]
    call.program = default
    call.run()
    expected = [array.copy() for array in arrays]
    for array, contents in zip(arrays, start, strict=True):
        array[:] = contents
    call.program = tuned
    call.run()
    errors = [np.linalg.norm(a - b) for a, b in zip(arrays, expected, strict=True)]
    return float(np.linalg.norm(errors) / np.linalg.norm([np.linalg.norm(b) for b in expected]))


def compare(step, requests, seconds):
    calls = [prepared.call for prepared in step.jit.captured.uopd_calls]
    default = [call.program for call in calls]
    tuned = [requests[program]() for program in default]
    difference = float(np.max(list(map(relative_difference, calls, default, tuned))))
    times, end = ([], []), time.perf_counter() + seconds
    while len(times[0]) < FEWEST_PAIRS or time.perf_counter() < end:
        for side in (0, 1) if len(times[0]) % 2 else (1, 0):
            for call, program in zip(calls, (default, tuned)[side], strict=True):
                call.program = program
            times[side].append(timed(step))
    return {
        "before": statistics.median(times[0]),
        "after": statistics.median(times[1]),
        "speedup": statistics.median(a / b for a, b in zip(*times, strict=True)),
        "agrees": difference < 1e-4,
    }


def tune_and_compare(title, steps, requests, budget, seconds):
    for step in steps.values():
        for _ in range(3):  # The third is the first that is replayed.
            step()
        # This process may have kept a program from before the daemon's cache was purged.
        for prepared in step.jit.captured.uopd_calls:
            requests[prepared.call.program]()
        time_for(step, USE_SECONDS)
    print(f"Tuning {len(steps)} {title}s for {budget:g} s", file=sys.stderr, flush=True)
    searches = json.loads(uop("tune", f"--budget={budget}s", "--json"))
    figures = {name: compare(step, requests, seconds) for name, step in steps.items()}
    uop("cache", "purge", "--all")

    print_table(
        [
            {
                title: name,
                "before": duration(each["before"]),
                "after": duration(each["after"]),
                "speedup": f"{each['speedup']:.2f}",
            }
            | ({} if each["agrees"] else {"WRONG RESULT": "yes"})
            for name, each in figures.items()
        ]
    )
    speedups = [each["speedup"] for each in figures.values()]
    candidates, rejected = (sum(s[count] for s in searches) for count in ("candidates", "rejected"))
    print(
        f"Geometric mean {statistics.geometric_mean(speedups):.3f}, least {min(speedups):.2f}.",
        f"{sum(bool(s['steps']) for s in searches)} of {len(searches)} kernels searched won;",
        f"{rejected} of {candidates} candidates were rejected.\n",
    )
    return {"figures": figures, "searches": searches}


def run(names, options):
    report = {}
    with through_uopd(options):
        from tests.bench.tinygrad_jobs import Step

        requests = record_requests(uopd.default_client())
        rows = {name: KERNELS[name] for name in names if name in KERNELS}
        groups = [
            ("kernel", rows, KernelStep, options.seconds / 4),
            ("job", options.jobs, Step, options.seconds),
        ]
        for title, subjects, kind, seconds in groups:
            if steps := {name: kind(each, each.arrays()) for name, each in subjects.items()}:
                report[title] = tune_and_compare(title, steps, requests, options.budget, seconds)
    figures = [each for group in report.values() for each in group["figures"].values()]
    return report, all(each["agrees"] for each in figures)
