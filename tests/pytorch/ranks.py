"""One rank of a job on Gloo. It runs every case against eager PyTorch, and saves their failures.

Usage: torchrun --nproc-per-node 2 -m tests.pytorch.ranks FOLDER [CASE...]
"""

import copy
import datetime
import json
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import distributed, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, parallel

import uopd.torch
from tests.pytorch.agreement import Twins, check, randn
from tests.pytorch.test_trace_cache import new_process
from uopd.fallback import FallbackWarning
from uopd.runtime import Submitter
from uopd.torch.traces.bodies import IS_KNOWN_RELEASE

CASES = {}
# In a cold process, and then in a warm one.
DTENSOR_TRACES = (1, 0) if IS_KNOWN_RELEASE else (1, 1)


def case(function):
    CASES[function.__name__] = function
    return function


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(16, width), nn.Linear(width, 16)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    for x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def assert_trains_as_one_process(parallelize, splits_batches=True, width=32):
    torch.manual_seed(0)
    ours = nn.Sequential(Block(width), Block(width))
    theirs, batches = copy.deepcopy(ours), torch.randn(3, 12, 16)
    own = batches.chunk(2, dim=1)[distributed.get_rank()] if splits_batches else batches
    train(parallelize(ours), own.contiguous())
    train(theirs, batches)
    whole = {k: getattr(x, "full_tensor", x.detach)() for k, x in ours.state_dict().items()}
    torch.testing.assert_close(whole, dict(theirs.state_dict()))


@case
def ddp(mesh):
    def parallelize(model):
        # Small buckets have Dynamo split the graph, as it does for large models.
        replicated = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        return torch.compile(replicated, backend="uopd")

    assert_trains_as_one_process(parallelize, width=9000)


@case
def fsdp2(mesh):
    def parallelize(model):
        for block in model:
            block.compile(backend="uopd")
            fully_shard(block, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    assert_trains_as_one_process(parallelize)


@case
def tensor_parallelism(mesh):
    def parallelize(model):
        for block in model:
            plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
            parallel.parallelize_module(block, mesh, plan)
        return torch.compile(model, backend="uopd", fullgraph=True)

    for traces in DTENSOR_TRACES:
        with new_process(traces):
            assert_trains_as_one_process(parallelize, splits_batches=False)


@case
def each_rank_gets_the_trace_for_its_own_shard(mesh):
    def step(x, weight):
        rows = x.redistribute(placements=[Shard(0)])  # Of five, a rank takes three or two.
        return (rows @ weight).tanh()

    torch.manual_seed(0)
    inputs = randn(5, 4), randn(4, 3)
    expected = (inputs[0] @ inputs[1]).tanh()
    expected = [expected, *torch.autograd.grad(expected.sum(), inputs)]
    for traces in DTENSOR_TRACES:
        ours = [distribute_tensor(x.detach(), mesh, [Replicate()]).requires_grad_() for x in inputs]
        with new_process(traces):
            result = torch.compile(step, backend="uopd", fullgraph=True)(*ours)
            gradients = torch.autograd.grad(result.full_tensor().sum(), ours)
        torch.testing.assert_close([x.full_tensor() for x in (result, *gradients)], expected)


@case
def ranks_that_communicate_while_they_trace_do_not_wait_for_a_claim(mesh):
    def step(x):
        return collectives.all_reduce(x.sin(), "sum", mesh).cos() * 2

    settings = ("_sync_decision_cross_ranks", "_sync_cache_decision_cross_ranks")
    settings = [name for name in settings if hasattr(torch._functorch.config, name)]
    with torch._functorch.config.patch(dict.fromkeys(settings, True)), new_process(traces=1):
        check(step, randn(3))


@case
def functional_collectives_and_their_gradients(mesh):
    def step(x, weight):
        gathered = collectives.all_gather_single(x.sin(), 0, mesh) @ weight
        scattered = collectives.reduce_scatter_single(gathered, "sum", 0, mesh)
        exchanged = collectives.all_to_all_single(scattered.tanh(), None, None, mesh)
        total = collectives.all_reduce(exchanged * 2, "sum", mesh)
        return total + exchanged

    twins = Twins(step, dynamic=True)
    for rows in (4, 6):
        twins.check(randn(rows, 5), randn(5, 3))


@case
def collectives_in_place(mesh):
    def step(x):
        y, gathered = x * 2, x.new_empty(8)
        distributed.all_reduce(y)
        distributed.all_gather_single(gathered, y + x)
        distributed.all_reduce(x, distributed.ReduceOp.MAX)
        return gathered + 1

    ours = torch.randn(4)
    theirs = ours.clone()
    result = torch.compile(step, backend="uopd", fullgraph=True)(ours)
    torch.testing.assert_close((result, ours), (step(theirs), theirs))


@case
def tokens_sent_to_their_experts(mesh):
    def step(tokens, counts):
        received = collectives.all_to_all_single(counts, None, None, mesh)
        own = collectives.all_to_all_single(tokens * 2, received.tolist(), counts.tolist(), mesh)
        return own.exp().sum(0)

    twins = Twins(step)
    for counts in ([[2, 4], [5, 1]], [[6, 0], [6, 0]]):
        twins.check(torch.randn(6, 3), torch.tensor(counts[distributed.get_rank()]))


@case
def a_product_runs_while_a_collective_is_in_flight(mesh):
    def step(x, weight):
        first, second = x @ weight, x.t() @ x
        return collectives.all_reduce(first, "sum", mesh) / 2, second

    def submit(*args, submit=Submitter.submit):
        in_flight.append(torch._C._distributed_c10d._get_work_registry_size())
        submit(*args)

    in_flight = []
    with mock.patch.object(Submitter, "submit", submit):
        check(step, torch.randn(4, 5), torch.randn(5, 3))
    assert in_flight == [0, 1, 0]


@case
def an_error_leaves_no_collective_in_flight(mesh):
    def step(x, index):
        total = collectives.all_reduce(x @ x, "sum", mesh)
        return total + 1, x[index] @ x

    compiled, x = torch.compile(step, backend="uopd", fullgraph=True), torch.ones(3, 3)
    with pytest.raises((IndexError, RuntimeError), match="index"):
        compiled(x, torch.tensor([0, 3]))
    assert not torch._C._distributed_c10d._get_work_registry_size()
    assert compiled(x, torch.tensor([0, 2]))[0].tolist() == [[7] * 3] * 3


@case
def backward_from_one_of_two_outputs(mesh):
    def step(x):
        collectives.all_reduce(x, "sum", mesh)  # Its result is never read.
        return x.sin().sum(), collectives.all_gather_single(x.cos(), 0, mesh) * 2

    x = randn(3)
    torch.compile(step, backend="uopd", fullgraph=True)(x)[0].backward()
    torch.testing.assert_close(x.grad, x.cos())


def main(folder, names):
    warnings.simplefilter("error", FallbackWarning)
    distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=240))
    mesh, rank, failures = init_device_mesh("cpu", (2,)), distributed.get_rank(), {}
    for name in names or CASES:
        torch._dynamo.reset()
        torch.manual_seed(rank)
        try:
            CASES[name](mesh)
            assert torch._dynamo.utils.counters.pop("stats")["unique_graphs"], "nothing compiled"
            assert not uopd.torch.eager_ops()
            assert not torch._C._distributed_c10d._get_work_registry_size(), "a wait was lost"
            failures[name] = None
        except Exception:  # noqa: BLE001
            failures[name] = traceback.format_exc()
        Path(folder, f"{rank}.json").write_text(json.dumps(failures))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
