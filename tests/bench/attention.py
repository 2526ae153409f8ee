"""Long causal attention, forward and backward, beside eager PyTorch's fused op."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.contestant import peak_bytes, peer_environment, time_for
from tests.bench.machine import ROOT
from tests.bench.table import duration, megabytes, print_table
from tests.daemon_process import Daemon

HEADS, DEPTH = 8, 64
# The spelling and the length.
CASES = {
    "op_4096": ("op", 4096),
    "by_hand_4096": ("by_hand", 4096),
    "op_32768": ("op", 32768),
}
ROUNDS = 3
TOLERANCE = 1e-4


def stepper(spelling, length):
    """A function that returns the output and the three gradients. "eager" is the op, uncompiled."""
    import torch

    def op(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def by_hand(q, k, v):
        hidden = torch.ones(length, length, dtype=torch.bool).triu(1)
        return (q @ k.mT / math.sqrt(DEPTH)).masked_fill(hidden, -math.inf).softmax(-1) @ v

    function = by_hand if spelling == "by_hand" else op
    if spelling != "eager":
        function = torch.compile(function, backend="uopd", fullgraph=True, dynamic=False)
    torch.manual_seed(0)
    *inputs, gradient = (torch.randn(1, HEADS, length, DEPTH) for _ in range(4))
    inputs = [x.requires_grad_() for x in inputs]

    def step():
        output = function(*inputs)
        return [output.detach(), *torch.autograd.grad(output, inputs, gradient)]

    return step


def added_bytes(spelling, length):
    """The peak of a first step, over what a process holds after a short one and with its inputs."""
    stepper(spelling, 64)()
    step = stepper(spelling, length)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak_bytes(os.getpid())
    step()
    return peak_bytes(os.getpid()) - before


def seconds(spelling, length, budget):
    ours, eager = stepper(spelling, length), stepper("eager", length)
    error = max(
        float((a - b).abs().max() / b.abs().max()) for a, b in zip(ours(), eager(), strict=True)
    )
    times = {ours: [], eager: []}
    for _ in range(ROUNDS if length <= 4096 else 1):
        for step, samples in times.items():
            samples += time_for(step, budget / ROUNDS)
    return {"error": error} | {
        name: statistics.median(times[step]) for name, step in (("step", ours), ("eager", eager))
    }


def run(names, options):
    report = {}
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, verify=False) as daemon:
        ours = {"UOPD_ADDRESS": daemon.address, "UOPD_STRICT": "1", "UOPD_TARGET": options.target}

        def in_new_process(*call):
            command = [sys.executable, "-m", __name__, json.dumps(call)]
            environment = peer_environment(folder) | ours
            return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))

        for name in names:
            spelling, length = CASES[name]
            report[name] = in_new_process("seconds", spelling, length, options.seconds) | {
                "bytes": in_new_process("added_bytes", spelling, length),
                "eager_bytes": in_new_process("added_bytes", "eager", length),
            }
    print_table(
        [
            {
                "case": name,
                "step": duration(f["step"]),
                "step / eager's": f"{f['step'] / f['eager']:.2f}",
                "added memory": megabytes(f["bytes"]),
                "memory / eager's": f"{f['bytes'] / f['eager_bytes']:.2f}",
            }
            | ({} if f["error"] <= TOLERANCE else {"WRONG RESULT": f"off by {f['error']:.1e}"})
            for name, f in report.items()
        ]
    )
    return report, all(f["error"] <= TOLERANCE for f in report.values())


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[1])
    print(json.dumps({"seconds": seconds, "added_bytes": added_bytes}[function](*arguments)))
