"""Two real ranks on Gloo under torchrun, and the order of collectives within a graph."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import fx

from tests.daemon_process import Daemon
from tests.pytorch.ranks import CASES
from uopd.torch.collectives import overlap_collectives

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One launch runs all the cases. Gives each rank's failures, and the daemon's counters."""
    folder = tmp_path_factory.mktemp("job")
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command = [sys.executable, *torchrun.split(), "-m", "tests.pytorch.ranks", str(folder)]
    with Daemon(folder) as daemon:
        environment = daemon.environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        with subprocess.Popen(command, env=environment, cwd=ROOT) as launcher:
            try:
                assert launcher.wait(timeout=900) == 0
            finally:
                launcher.terminate()  # It then ends its ranks.
        stats = daemon.stats()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)], stats


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_agree_with_eager(job, name):
    for failures in job[0]:
        assert failures[name] is None, failures[name]


def test_two_ranks_compile_each_program_once(job):
    assert job[1]["program_hits"] >= job[1]["programs_compiled"] > 0


OPS = {
    "mm": torch.ops.aten.mm.default,
    "neg": torch.ops.aten.neg.default,
    "add": torch.ops.aten.add.Tensor,
    "write": torch.ops.aten.copy_.default,
    "start": torch.ops._c10d_functional.all_reduce.default,
    "wait": torch.ops._c10d_functional.wait_tensor.default,
}
# Each step is a name, an op and its operands. The input is x.
ORDERS = {
    "starts before a product": ("a mm x, b mm x, c neg a, d start c, e wait d", "acdbe"),
    "waits after a product": ("a start x, b wait a, c neg b, d mm x, e mm c", "adbce"),
    "no product to pass": ("a mm x, b neg x, c start a, d wait c, e neg x, f mm d", "abcdef"),
    "collectives keep their order": (
        "a mm x, b mm x, c start b, d wait c, e start a, f wait e",
        "abcedf",
    ),
    "one layer ahead": (
        "a start x, b wait a, c mm b, d start x, e wait d, f mm c e, g start x, h wait g, i mm f h",
        "adbcgefhi",
    ),
    "no start passes a write": ("a mm x, b write x a, c start x, d wait c", "abcd"),
    "no wait passes a write": ("a start x, b wait a, c add b x, d write x x, e mm x", "abcde"),
}


@pytest.mark.parametrize("name", ORDERS)
def test_collectives_start_early_and_are_waited_for_late(name):
    steps, expected = ORDERS[name]
    graph = fx.Graph()
    nodes = {"x": graph.placeholder("x")}
    for result, op, *operands in map(str.split, steps.split(",")):
        arguments = tuple(nodes[each] for each in operands)
        nodes[result] = graph.create_node("call_function", OPS[op], arguments, name=result)
    graph.output(tuple(nodes.values()))
    overlap_collectives(graph)
    graph.lint()
    assert "".join(x.name for x in graph.nodes if x.op == "call_function") == expected
