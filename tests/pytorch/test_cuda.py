"""CUDA tensors, against eager PyTorch on the same GPU."""

import copy
import gc
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import uopd.client
from tests.pytorch.agreement import Twins, assert_close, check, randn
from tests.pytorch.test_backend import Block

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def exact_products(allow_tf32):
    allow_tf32(False, False)


def on_gpu(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.SiLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 16, 10)),
    ).cuda()


def test_a_transformer_block():
    check(Block().cuda(), torch.randint(11, (3, 7), device="cuda"))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolution_and_batch_norm(layout):
    check(convolutional().to(memory_format=layout), on_gpu(4, 32, 8, 8).to(memory_format=layout))


def test_strided_and_misaligned_inputs_and_mutation():
    def update(a, b):
        a.add_(b.t() * 2)
        return a.sum(0)

    ours = torch.randn(400, device="cuda")
    theirs, views = ours.clone(), lambda x: (x[1:65].view(8, 8), x[101:229:2].view(8, 8))
    actual, expected = torch.compile(update, backend="uopd")(*views(ours)), update(*views(theirs))
    assert_close([actual, ours], [expected, theirs], 1e-6)


def test_dynamic_sizes_are_one_compile(daemon):
    twins = Twins(Block().cuda(), dynamic=True)
    twins.check(torch.randint(11, (3, 7), device="cuda"))
    before = daemon.stats()["programs_compiled"]
    for shape in [(2, 9), (5, 33), (17, 4)]:
        twins.check(torch.randint(11, shape, device="cuda"))
    assert daemon.stats()["programs_compiled"] == before


def test_work_is_queued_on_the_current_stream_and_not_waited_for():
    embed = nn.Sequential(nn.Embedding(5, 64), nn.Dropout(1e-9), nn.Softmax(-1)).cuda()
    compiled, tokens = torch.compile(embed, backend="uopd"), torch.zeros(8, dtype=int).cuda()
    compiled(tokens)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        compiled(tokens.fill_(1))  # The first use of a kernel, or of memory, may wait.
        torch.cuda._sleep(10**9)
        result = compiled(tokens.fill_(3))
        assert not stream.query()
    stream.synchronize()
    assert_close([result], [embed(tokens)], 1e-6)


def test_a_captured_call_replays_with_new_inputs_and_new_random_numbers():
    compiled = torch.compile(lambda x: (x.softmax(0), torch.rand_like(x)), backend="uopd")
    x, graph = torch.randn(300, 7, device="cuda"), torch.cuda.CUDAGraph()
    compiled(x)
    with torch.cuda.graph(graph):
        y, noise = compiled(x)
    graph.replay()
    earlier = noise.clone()
    x.normal_()
    graph.replay()
    assert_close([y], [x.softmax(0)], 1e-6)
    assert not torch.equal(noise, earlier)


def test_programs_outlive_their_functions_during_a_capture_and_its_replays():
    x, graph = torch.randn(300, device="cuda"), torch.cuda.CUDAGraph()
    captured, unrelated = (torch.compile(f, backend="uopd") for f in (torch.sin, torch.cos))
    captured(x)
    gc.disable()
    try:
        unrelated(x)
        with torch.cuda.graph(graph):
            y = captured(x)
            del captured, unrelated
            torch._dynamo.reset()
            gc.collect()
    finally:
        gc.enable()
    torch.compile(torch.exp, backend="uopd")(x)  # Unloads the programs that nothing needs.
    x.normal_()
    graph.replay()
    assert_close([y], [x.sin()], 1e-6)


def test_a_stream_and_an_event_within_a_function():
    side, done = torch.cuda.Stream(), torch.cuda.Event()

    def function(x):
        with torch.cuda.stream(side):
            y = x * 2
            done.record()
        done.wait()
        return y + 1

    compiled, x = torch.compile(function, backend="uopd"), torch.zeros(8, device="cuda")
    for _ in range(3):  # The first use of a kernel, or of memory, may wait.
        torch.cuda.synchronize()
        compiled(x.fill_(0))
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)
        x.fill_(3)
    y = compiled(x)
    assert not done.query()
    assert y.tolist() == [7] * 8


def test_pinned_memory_stays_pinned():
    def stage(x):
        return torch.empty(3, pin_memory=True).copy_(x * 2), torch.ones(3, pin_memory=True)

    results = torch.compile(stage, backend="uopd")(torch.ones(3, device="cuda"))
    assert [(y.is_pinned(), y.tolist()) for y in results] == [(True, [2] * 3), (True, [1] * 3)]


def test_a_cpu_target_leaves_the_gpu_its_own(monkeypatch):
    monkeypatch.setenv("UOPD_TARGET", "x86-64")
    client = uopd.client.Client(uopd.settings.current())
    monkeypatch.setattr(uopd.client, "default", lambda: client)
    check(torch.sin, on_gpu(5))


def test_inputs_that_begin_to_overlap():
    def update(a, b):
        a.add_(1)
        b.mul_(3)

    compiled, x = torch.compile(update, backend="uopd"), torch.ones(3, device="cuda")
    compiled(x[:2].clone(), x[1:].clone())
    compiled(x[:2], x[1:])
    assert x.tolist() == [2, 6, 3]


def test_a_float32_region_within_autocast_has_a_float32_gradient():
    def product(x, weight):
        with torch.autocast("cuda", enabled=False):
            return x @ weight

    x, weight = on_gpu(1, 8), torch.full((8, 8), 60000.0, device="cuda")
    with torch.autocast("cuda", torch.float16):
        y = torch.compile(product, backend="uopd")(x, weight)
    y.sum().backward()
    assert x.grad.tolist() == [[480000] * 8]


def test_scalars_of_the_host_mix_with_tensors_in_one_program(daemon):
    def mix(x, rate, count, flag):
        return (x.sin() * (1 - rate**count) + rate.float()) * flag, x[torch.tensor([2, 0])]

    twins, before = Twins(mix), daemon.stats()["programs_compiled"]
    for rate, count in ((0.5, 2), (-0.25, 3)):
        scalars = torch.tensor(rate, dtype=torch.float64), torch.tensor(count), torch.tensor(True)
        twins.check(on_gpu(3, 5).detach(), *scalars)
    assert daemon.stats()["programs_compiled"] <= before + 3  # The host's index has its own.


def test_a_graph_may_move_tensors_between_devices():
    check(lambda x: ((x * 2).cuda().exp().cpu() + x).sum(), randn(4, 5))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two NVIDIA GPUs")
def test_a_gpu_other_than_the_current_one():
    check(lambda x: (x.exp().to("cuda:1") * 2).softmax(0), on_gpu(4, 5))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype):
    with torch.autocast("cuda", dtype):
        check(Block().cuda(), torch.randint(11, (8, 32), device="cuda"), tolerance=3e-2)
        check(convolutional()[:3], on_gpu(4, 32, 8, 8), tolerance=5e-2)


@pytest.mark.parametrize("for_products", [False, True])
@pytest.mark.parametrize("for_convolutions", [False, True])
def test_tf32_is_used_only_where_pytorch_allows_it(allow_tf32, for_products, for_convolutions):
    allow_tf32(for_products, for_convolutions)

    def both(a, x, w):
        return a @ a, F.conv2d(x, w)

    inputs = [on_gpu(*shape).detach() for shape in ((256, 256), (8, 64, 16, 16), (64, 64, 3, 3))]
    actual, exact = (
        torch.compile(both, backend="uopd")(*inputs),
        both(*[x.double() for x in inputs]),
    )
    errors = [float((a - b).norm() / b.norm()) for a, b in zip(actual, exact, strict=True)]
    assert [error > 1e-5 for error in errors] == [for_products, for_convolutions]
    assert max(errors) < 1e-3


def test_tf32_for_convolutions_reaches_no_other_sum(allow_tf32):
    allow_tf32(False, True)

    def sums(a, x, w):
        batch, triangle = a.view(2, 64, 128), a.triu() / 128 + torch.eye(128).to(a)
        return (
            F.conv2d(x, w),
            torch.addbmm(a[:64, :64], batch, batch.mT),
            torch.linalg.solve_triangular(triangle, a, upper=True),
            (a[:, None] * a).sum(-1),
        )

    inputs = [on_gpu(*shape).detach() for shape in ((128, 128), (8, 64, 16, 16), (64, 64, 3, 3))]
    actual = torch.compile(sums, backend="uopd")(*inputs)
    exact = sums(*[x.double() for x in inputs])
    errors = [float((a - b).norm() / b.norm()) for a, b in zip(actual, exact, strict=True)]
    assert [error > 1e-5 for error in errors] == [True, False, False, False]


KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_each_attention_kernel(kernel):
    def attend(q, k, v, bias):
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return causal, F.scaled_dot_product_attention(q, k, v, bias)

    inputs = [on_gpu(2, 4, 40, 64, dtype=torch.bfloat16) for _ in range(3)]
    bias = on_gpu(2, 1, 40, 40, dtype=torch.bfloat16).detach()
    bias = None if kernel == SDPBackend.FLASH_ATTENTION else bias
    with sdpa_kernel(kernel):
        check(attend, *inputs, bias, tolerance=2e-2)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_attention_uses_one_dropout_mask_in_both_directions(kernel):
    q = on_gpu(2, 4, 64, 64, dtype=torch.float16)
    v = torch.eye(64).to(q).repeat(2, 4, 1, 1).requires_grad_()
    attend = torch.compile(F.scaled_dot_product_attention, backend="uopd")
    with sdpa_kernel(kernel):
        weights = attend(q * 0.1, q, v, dropout_p=0.25)
    assert (weights == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    grad = torch.randn_like(weights)
    assert_close(torch.autograd.grad(weights, v, grad), [weights.mT @ grad], 1e-2)


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell])
def test_fused_recurrent_cells(cell):
    state = (on_gpu(3, 7), on_gpu(3, 7)) if cell is nn.LSTMCell else on_gpu(3, 7)
    check(cell(5, 7).cuda(), on_gpu(3, 5), state)


def test_recurrent_layers():
    with torch._dynamo.config.patch(allow_rnn=True):
        check(nn.LSTM(5, 7, bidirectional=True).cuda(), on_gpu(3, 2, 5))


def test_dropout_follows_the_seed():
    drop, x = torch.compile(nn.Dropout(0.25), backend="uopd"), on_gpu(200, 100)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first) and not torch.equal(second, first)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_a_compiled_optimizer_step_follows_eager(kind):
    ours = nn.Linear(5, 3).cuda()
    theirs = copy.deepcopy(ours)
    optimizers = [kind(model.parameters(), 0.1) for model in (ours, theirs)]
    steps = torch.compile(optimizers[0].step, backend="uopd"), optimizers[1].step
    for x in torch.randn(3, 4, 5, device="cuda"):
        for model, step in zip((ours, theirs), steps, strict=True):
            model.zero_grad()
            model(x).square().sum().backward()
            step()
    assert_close(list(ours.parameters()), list(theirs.parameters()), 1e-4)


def test_an_index_out_of_range_fails_an_assertion_on_the_device():
    script = (
        "import torch, uopd.torch\n"
        "embed = torch.compile(torch.nn.Embedding(4, 3).cuda(), backend=uopd.torch.compile_graph)\n"
        "print(embed(torch.tensor([0, 4]).cuda()))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert run.returncode != 0 and "index out of range" in run.stdout + run.stderr
