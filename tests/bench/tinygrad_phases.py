"""Saves a job's first step as a uopd graph, and times tinygrad's own passes on it. Runs no kernel.

Usage: python -m tests.bench.tinygrad_phases JOB SIZES GRAPH_FILE TIME_TINYGRAD
"""

import json
import sys
import time
from pathlib import Path

import tinygrad.tensor
from tinygrad import Device
from tinygrad.codegen import to_program
from tinygrad.schedule import create_linear_with_vars
from tinygrad.uop.ops import Ops, UOp

from tests.bench.jobs import Job
from tests.bench.tinygrad_jobs import Step
from uopd.tinygrad.translate import translate


def time_tinygrad(call):
    """On one thread, with its C compiler left out."""
    start = time.perf_counter()
    linear, _ = create_linear_with_vars(call)
    scheduled = time.perf_counter()
    renderer = Device["CPU"].renderer
    renderer.compiler.compile_cached = str.encode
    for kernel in {each.src[0] for each in linear.src if each.src[0].op is Ops.SINK}:
        to_program(kernel, renderer)
    lowered = time.perf_counter()
    return {"tinygrad schedule": scheduled - start, "tinygrad lower": lowered - scheduled}


def main(name, sizes, graph_file, with_tinygrad):
    job, calls = Job(name, json.loads(sizes)), []
    step = Step(job, job.arrays())
    tinygrad.tensor.create_linear_with_vars = lambda c: calls.append(c) or (UOp(Ops.LINEAR), {})
    step()
    (call,) = calls
    Path(graph_file).write_bytes(translate(call.src[0], {})[0].SerializeToString())
    print(json.dumps(time_tinygrad(call) if int(with_tinygrad) else {}))


if __name__ == "__main__":
    main(*sys.argv[1:])
