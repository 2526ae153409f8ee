"""uopd.torch.compile_ahead: what it leaves in the cache, what it reports, and what it leaves alone."""

import contextlib
import copy

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.gpu.test_cubins import NVRTC
from tests.pytorch.agreement import assert_close
from uopd import runtime
from uopd.client import Client
from uopd.errors import UnsupportedError, UopdError
from uopd.torch import aot, compile_ahead

needs_nvrtc = pytest.mark.skipif(NVRTC is None, reason="needs PyTorch's CUDA build")
BF16 = torch.bfloat16
GLOBAL_WEIGHT = torch.ones(4, 4, requires_grad=True)


class Net(nn.Module):
    """It has running statistics, a graph break, a cache, a global and an unused output."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)
        self.positions = None

    def forward(self, x, labels):
        if self.positions is None:
            self.positions = torch.arange(4, device=x.device)
        x = self.norm(self.first(x)) + self.positions
        torch._dynamo.graph_break()
        logits = self.last(x @ GLOBAL_WEIGHT)
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


def batch(rows=6):
    return torch.randn(rows, 5), torch.randint(3, (rows,))


@pytest.fixture
def requests(monkeypatch):
    """The target and the graph of each program that is asked for. None is compiled."""
    asked = []

    def describe(client, graph, target, tf32):
        asked.append((target, graph))
        return runtime.Description(0, [], {})

    monkeypatch.setattr(Client, "describe", describe)
    return asked


@pytest.fixture
def traced_ops(monkeypatch, requests):
    """The ATen ops of the forward graphs, each with the first of its results."""
    ops, compiled_graph = {}, aot.CompiledGraph

    def record(module, *args, **options):
        for node in module.graph.nodes:
            value = node.meta.get("val")
            ops[str(node.target)] = value[0] if isinstance(value, tuple) else value
        return compiled_graph(module, *args, **options)

    monkeypatch.setattr(aot, "CompiledGraph", record)
    return ops


@pytest.mark.parametrize("autocast", [False, True])
def test_the_job_finds_every_program_in_the_cache_and_nothing_else_changed(daemon, autocast):
    net, inputs = Net(), batch()
    twin, state, GLOBAL_WEIGHT.grad = copy.deepcopy(net), torch.get_rng_state(), None
    with torch.autocast("cpu", BF16, enabled=autocast):
        compile_ahead(net, *batch(9), target="cpu")  # Other sizes must not make these symbolic.
        torch.set_rng_state(state)
        compile_ahead(net, *inputs, target="cpu")
    assert net.positions is None and torch.equal(torch.get_rng_state(), state)
    assert all(x.grad is None for x in (*net.parameters(), GLOBAL_WEIGHT))
    torch.testing.assert_close(net.state_dict(), twin.state_dict(), rtol=0, atol=0)

    before = daemon.stats()["programs_compiled"]
    for model in (torch.compile(net, backend="uopd"), twin):
        with torch.autocast("cpu", BF16, enabled=autocast):
            loss = model(*inputs)["loss"]
        loss.backward()
    assert daemon.stats()["programs_compiled"] == before
    assert_close([net.last.weight.grad], [twin.last.weight.grad], 3e-2 if autocast else 1e-5)


def test_more_calls_than_the_recompile_limit_leave_the_function_compiled(daemon, requests):
    def double(x):
        return x * 2.25

    with torch._dynamo.config.patch(recompile_limit=1, fail_on_recompile_limit_hit=True):
        for length in (2, 3):
            compile_ahead(double, torch.ones(length), target="cpu")
        before = daemon.stats()["programs_compiled"]
        assert torch.compile(double, backend="uopd")(torch.ones(2)).tolist() == [2.25] * 2
    assert len(requests) == 2 and daemon.stats()["programs_compiled"] == before + 1


def test_a_compiled_function_keeps_its_options_and_its_programs(daemon):
    compiled = torch.compile(lambda x: x.sin().sum(0), backend="uopd", dynamic=True)
    compile_ahead(compiled, torch.ones(5, 3), target="cpu")
    before = daemon.stats()["programs_compiled"]
    compiled(torch.ones(5, 3))
    assert compile_ahead(compiled, torch.ones(5, 3), target="cpu").launches > 0
    assert_close([compiled(x := torch.randn(7, 3))], [x.sin().sum(0)], 1e-6)
    assert daemon.stats()["programs_compiled"] == before


def test_a_whole_step_changes_neither_its_model_nor_its_optimizer(requests):
    model = nn.Linear(5, 3)
    optimizer, weight = torch.optim.AdamW(model.parameters(), fused=True), model.weight.clone()

    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    compile_ahead(step, *batch(), target="cpu")
    assert len(requests) == 2 and not optimizer.state and torch.equal(model.weight, weight)
    assert optimizer.param_groups[0]["params"][0] is model.weight


@pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=needs_nvrtc)])
def test_the_report_counts_the_products_and_their_operands(target):
    m, k, n = 256, 64, 128
    x, w = torch.empty(m, k), nn.Parameter(torch.empty(k, n))
    report = compile_ahead(lambda x: x @ w, x, target=target)
    assert (report.launches, report.kernels) == (2, 2)
    assert report.flops == pytest.approx(2 * 2 * m * k * n, rel=0.01)
    assert report.bytes_accessed == 2 * 4 * (m * k + k * n + m * n)
    assert report.peak_bytes == 4 * m * n
    assert sum(row.flops for row in report.by_kernel) == report.flops
    assert all(row.name in str(report) for row in report.by_kernel)


def test_the_peak_with_a_symbolic_length_is_that_of_the_real_length():
    def function(x, weight):
        return ((x @ weight).softmax(-1) @ weight).softmax(1) @ weight

    x, weight = torch.ones(4, 300, 64), torch.ones(64, 64)
    fixed = compile_ahead(function, x, weight, target="cpu").peak_bytes
    torch._dynamo.mark_dynamic(x, 1)
    assert fixed > 1.5 * x.nbytes
    assert compile_ahead(function, x, weight, target="cpu").peak_bytes < 2 * fixed


def test_a_gradient_that_passes_from_one_graph_to_the_next_counts_in_the_peak(requests):
    def function(x, y):
        wide = x[:, None] * y
        torch._dynamo.graph_break()
        return wide.sin().sum()

    x, y = torch.ones(1000, requires_grad=True), torch.ones(1000)
    assert compile_ahead(function, x, y, target="cpu").peak_bytes >= 2 * 4 * 1000**2


def test_activations_far_larger_than_memory_are_counted_and_not_allocated():
    x = torch.empty(1 << 19, requires_grad=True)
    report = compile_ahead(lambda x: (x[:, None] + x).exp(), x, target="cpu")
    assert 1 << 40 <= report.peak_bytes < 3 << 40


def gpu_autocast():
    with pytest.warns(UserWarning) if not torch.cuda.is_available() else contextlib.nullcontext():
        return torch.autocast("cuda", BF16)


@pytest.mark.parametrize("where", ["around, for the CPU", "around, for CUDA", "within"])
def test_a_gpus_target_gets_cudas_autocast(traced_ops, requests, where):
    layer, device = nn.Linear(8, 8), "cpu"

    def within(x):
        with torch.autocast(device, BF16):
            return plain(x)

    def plain(x):
        return layer(x).softmax(-1) + torch.ones(8, device=device)

    around = {"around, for the CPU": lambda: torch.autocast("cpu", BF16)}
    with (around | {"around, for CUDA": gpu_autocast}).get(where, contextlib.nullcontext)():
        compile_ahead(within if where == "within" else plain, torch.ones(2, 8))
    product, weights = traced_ops["aten.addmm.default"], traced_ops["aten._softmax.default"]
    # The CPU's autocast would leave a softmax in bfloat16.
    assert (product.dtype, weights.dtype, weights.is_cuda) == (BF16, torch.float32, True)
    assert [target for target, _ in requests] == ["sm_90"] * 2
    assert not torch.is_autocast_enabled("cuda") and device == "cpu"


def test_a_gpus_graphs_are_those_of_a_job_that_is_already_on_it(requests):
    net, inputs = Net(), batch()
    compile_ahead(net, *inputs)
    from_cpu = list(requests)
    requests.clear()
    compile_ahead(net.to("meta"), *[x.to("meta") for x in inputs])
    assert requests == from_cpu and len(requests) == 4
    assert not isinstance(GLOBAL_WEIGHT, FakeTensor)


def test_tensors_made_without_a_device_follow_the_others(requests):
    compile_ahead(lambda x: x + torch.arange(3), torch.ones(3))
    assert [target for target, _ in requests] == ["sm_90"]


@pytest.mark.parametrize(
    "target,dtype,is_masked,allowed,expected",
    [
        ("sm_90", BF16, False, None, "flash"),
        ("sm_90", BF16, True, None, "cudnn"),
        ("sm_80", BF16, True, None, "efficient"),
        ("sm_90", torch.float32, False, None, "efficient"),
        ("sm_90", torch.float64, False, None, None),
        ("sm_80", BF16, False, SDPBackend.CUDNN_ATTENTION, "cudnn"),
        ("sm_90", BF16, False, SDPBackend.MATH, None),
    ],
)
def test_attention_is_the_op_that_suits_the_gpu(
    traced_ops, target, dtype, is_masked, allowed, expected
):
    q = torch.ones(1, 2, 9, 16, dtype=dtype, requires_grad=True)
    mask = torch.ones(1, 1, 9, 9, dtype=torch.bool) if is_masked else None
    with sdpa_kernel(allowed) if allowed else contextlib.nullcontext():
        compile_ahead(lambda q: F.scaled_dot_product_attention(q, q, q, mask), q, target=target)
    fused = [name.split("_")[-2] for name in traced_ops if "_scaled_dot_product" in name]
    assert fused == ([expected] if expected else [])


def test_convolution_and_batch_norm_trace_without_a_gpu(traced_ops):
    net = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.Dropout())
    x = torch.ones(2, 8, 6, 6).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", BF16):
        compile_ahead(net.to(memory_format=torch.channels_last), x)
    made = traced_ops["aten.convolution.default"]
    assert made.dtype == BF16 and made.is_contiguous(memory_format=torch.channels_last)


def test_a_value_that_the_function_reads_is_made_up_with_a_warning(requests):
    def branch(x):
        return x.cos() if x.sum() > 0 else x

    with pytest.warns(RuntimeWarning, match="assumed 1 or True"):
        compile_ahead(branch, torch.ones(3))
    assert len(requests) == 2


def test_what_cannot_be_compiled_ahead_is_an_error_and_changes_nothing(monkeypatch):
    monkeypatch.setenv("UOPD_STRICT", "0")
    layer = nn.Linear(3, 3)
    with pytest.raises(UopdError, match="sm_12345"):
        compile_ahead(layer, torch.ones(3), target="sm_12345")
    with pytest.raises(UnsupportedError, match="nonzero.*depends on values"):
        compile_ahead(lambda x: layer(x).nonzero(), torch.ones(3), target="cpu")
    with pytest.raises(TypeError, match="a function or a module"):
        compile_ahead(torch.ones(3))
    for target in (None, "", torch.device("cpu")):
        with pytest.raises(TypeError, match="target is a name"):
            compile_ahead(layer, torch.ones(3), target=target)
    assert type(layer.weight) is nn.Parameter


def test_a_ptx_target_is_a_gpus(traced_ops):
    compile_ahead(torch.sin, torch.ones(3), target="compute_90")
    assert traced_ops["aten.sin.default"].is_cuda
