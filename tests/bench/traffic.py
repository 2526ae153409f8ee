"""What the GPU check's language models would move and hold in a step. It needs no GPU."""

import dataclasses
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.machine import ROOT
from tests.bench.table import print_table
from tests.daemon_process import Daemon
from uopd.user_daemon import nvrtc_variables

# The job, and whether the compiled function returns the logits beside the loss, as the job's does.
CASES = {
    "gpt2_train": ("gpt2_train", True),
    "llama_train": ("llama_train", True),
    "gpt2_loss_only": ("gpt2_train", False),
    "llama_loss_only": ("llama_train", False),
}


def compile_case(name, target, layers):
    import torch

    import uopd.torch
    from tests.gpu.check.workloads import LANGUAGE_JOBS

    job_name, returns_logits = CASES[name]
    job = LANGUAGE_JOBS[job_name]
    model = job.model(layers or job.layers, "meta")
    tokens = torch.zeros(job.shape, dtype=torch.int64)
    function = model if returns_logits else lambda **inputs: model(**inputs).loss
    start = time.process_time()
    with torch.autocast("cpu", torch.bfloat16, enabled=job.autocast):
        report = uopd.torch.compile_ahead(function, input_ids=tokens, labels=tokens, target=target)
    return dataclasses.asdict(report) | {"client_seconds": time.process_time() - start}


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def spilling_kernels(daemon, graphs, target):
    """How many kernels have machine code that stores registers to local memory."""
    from tests.gpu.test_cubins import call, cubins_in, has_stack, machine_code, spills
    from uopd.v1 import daemon_pb2, graph_pb2

    cubins = set()
    for path in graphs:
        graph = graph_pb2.Graph.FromString(path.read_bytes())
        request = daemon_pb2.CompileRequest(graph=graph, target=target)
        response = call(daemon, "/uopd.v1.Daemon/Compile", request, daemon_pb2.CompileResponse)
        cubins.update(cubins_in(response.program))
    suspects = [cubin for cubin in cubins if has_stack(cubin, daemon.folder)]
    return sum(spills(machine_code(cubin, daemon.folder)) for cubin in suspects)


def measure(name, target, options):
    with tempfile.TemporaryDirectory() as folder:
        dumps = Path(folder) / "graphs"
        with Daemon(folder, "--local_workers=0", verify=False) as daemon:
            command = [sys.executable, "-m", __name__, json.dumps([name, target, options.layers])]
            environment = daemon.environment(UOPD_DUMP_GRAPHS=str(dumps))
            figures = json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))
            graphs = sorted(dumps.iterdir(), key=lambda path: path.stat().st_mtime_ns)
            if target.startswith("sm_"):
                figures["spills"] = spilling_kernels(daemon, graphs, target)
            before = children_seconds()
        figures["daemon_seconds"] = children_seconds() - before
        if options.graphs:
            options.graphs.mkdir(parents=True, exist_ok=True)
            for number, path in enumerate(graphs):
                shutil.copy(path, options.graphs / f"{name}_{number}.pb")
    return figures


def run(names, options):
    os.environ |= nvrtc_variables()
    report = {name: measure(name, options.target or "sm_90", options) for name in names}
    for name, figures in report.items():
        print_table(
            [
                {name: kernel, "launches": launches}
                | {"GFLOP": f"{flops / 1e9:.1f}", "GB": f"{accessed / 1e9:.2f}"}
                for kernel, launches, flops, accessed in figures["by_kernel"][: options.top or None]
            ]
        )
    print_table(
        [
            {
                "job": name,
                "traffic": f"{f['bytes_accessed'] / 1e9:.1f} GB",
                "peak": f"{f['peak_bytes'] / 1e9:.2f} GB",
                "TFLOP": f"{f['flops'] / 1e12:.1f}",
                "launches": f["launches"],
                "kernels": f["kernels"],
                "kernels that spill": f.get("spills", ""),
                "client's CPU": f"{f['client_seconds']:.1f} s",
                "daemon's CPU": f"{f['daemon_seconds']:.1f} s",
            }
            for name, f in report.items()
        ]
    )
    return report


if __name__ == "__main__":
    print(json.dumps(compile_case(*json.loads(sys.argv[1]))))
