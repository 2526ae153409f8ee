"""Files that let a process skip Dynamo too: `aot_compile`'s, and those of the precompile cache."""

import pytest
import torch
from torch._dynamo.precompile_context import PrecompileContext
from torch._dynamo.utils import counters
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import assert_close, outputs_and_gradients, randn
from tests.pytorch.test_trace_cache import Square, new_process
from tests.pytorch.test_trace_keys import CACHES_DTENSORS, mesh_of
from uopd.torch import precompiled


def layer(x, weight):
    return F.gelu(x @ weight).softmax(-1)


def pooled(x):
    return F.max_pool2d(x, 2)


def shift(a, b):
    return a.add_(1) * b


def with_a_graph_break(x, weight):
    y = layer(x, weight)
    torch._dynamo.graph_break()
    return y.cumsum(0)


@pytest.fixture
def saved(tmp_path):
    """Saves a function. Returns one that loads it."""

    def save(function, *inputs, **options):
        compiled = torch.compile(function, backend="uopd", fullgraph=True, **options)
        compiled.aot_compile((inputs, {})).save_compiled_function(str(tmp_path / "saved"))
        return load

    def load():
        with open(tmp_path / "saved", "rb") as file:
            return torch.compiler.load_compiled_function(file)

    with torch._dynamo.config.patch(enable_aot_compile=True):
        yield save
    PrecompileContext.clear()


def check(compiled, function, *inputs):
    assert_close(*[outputs_and_gradients(f, inputs) for f in (compiled, function)], 1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_saved_function_runs_forward_and_backward_with_no_tracing(saved, daemon, dynamic):
    load = saved(layer, randn(3, 4), randn(4, 5), dynamic=dynamic)
    before = daemon.stats()["program_hits"] + daemon.stats()["programs_compiled"]
    with new_process(traces=0):
        check(load(), layer, randn(7 if dynamic else 3, 4), randn(4, 5))
    assert daemon.stats()["program_hits"] + daemon.stats()["programs_compiled"] == before + 2


def own_rows(x):
    rows = x.redistribute(placements=[Shard(0)]).to_local()
    return Square.apply(checkpoint(torch.sin, rows, use_reentrant=False))


@CACHES_DTENSORS
def test_a_file_that_one_rank_saved_gives_another_its_own_shard(saved):
    def replicated(mesh):
        return DTensor.from_local(torch.arange(4.0), mesh, [Replicate()]).requires_grad_()

    with mesh_of(0) as mesh:
        load = saved(own_rows, replicated(mesh))
    with mesh_of(1) as mesh:
        torch._dynamo.reset()
        x = replicated(mesh)
        ours, theirs = load()(x), own_rows(x)
        gradients = [torch.autograd.grad(y.sum(), x)[0].to_local() for y in (ours, theirs)]
        assert_close([ours, gradients[0]], [torch.tensor([2.0, 3]).sin() ** 2, gradients[1]], 1e-5)


def test_a_function_may_be_saved_with_an_op_that_pytorch_defines_as_a_closure(saved):
    load = saved(pooled, randn(2, 4, 4))
    with new_process(traces=0):
        check(load(), pooled, randn(2, 4, 4))


def test_a_saved_function_still_notices_inputs_that_overlap(saved):
    loaded, ours, theirs = saved(shift, torch.ones(3), torch.ones(3))(), *torch.ones(2, 4)
    assert_close([loaded(ours[:3], ours[1:])], [shift(theirs[:3], theirs[1:])], 0)


def test_a_function_that_another_version_saved_is_traced_again(saved, monkeypatch):
    load = saved(layer, randn(3, 4), randn(4, 5), options={"cache_traces": False})
    monkeypatch.setattr(precompiled, "versions", lambda: "later")
    with new_process(traces=1):
        check(load(), layer, randn(3, 4), randn(4, 5))


def test_the_precompile_cache_skips_dynamo_across_graph_breaks(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with torch._dynamo.config.patch(caching_precompile=True):
        for graphs in (2, 0):
            PrecompileContext.clear()
            with new_process(traces=graphs):
                before = counters["stats"]["unique_graphs"]
                compiled = torch.compile(with_a_graph_break, backend="uopd")
                check(compiled, with_a_graph_break, randn(3, 4), randn(4, 5))
                assert counters["stats"]["unique_graphs"] == before + graphs
            if graphs:
                assert torch.compiler.save_cache_artifacts()
    PrecompileContext.clear()
