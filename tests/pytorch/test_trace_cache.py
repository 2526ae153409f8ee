"""A process that finds another's trace behaves as if it had traced."""

import contextlib
import copy
import logging
import warnings
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import Twins, assert_close, randn
from uopd.client import Client
from uopd.torch import aot
from uopd.torch.traces import store, translations
from uopd.torch.translate import Translation


@contextlib.contextmanager
def new_process(traces, translates=None):
    """Forgets what has been compiled. Then checks how often the block traces and translates."""
    torch._dynamo.reset()
    translate, run = Translation.__init__, aot._Tracer.run
    with (
        mock.patch.object(aot._Tracer, "run", autospec=True, side_effect=run) as traced,
        mock.patch.object(Translation, "__init__", autospec=True, side_effect=translate) as made,
    ):
        yield
    assert traced.call_count == traces
    assert translates is None or made.call_count == translates


@pytest.fixture(autouse=True)
def every_translation_is_cached(monkeypatch):
    monkeypatch.setattr(translations, "_FEWEST_NODES", 0)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient * ctx.saved_tensors[0]


class Net(nn.Module):
    """It has buffers that are written, a constant, views, a checkpoint and a custom backward."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 6), nn.BatchNorm1d(6)

    def forward(self, x):
        y = self.norm(self.linear(x))
        z = checkpoint(torch.tanh, y[:, 1:3], use_reentrant=False) * torch.tensor([2.0, 3.0])
        return Square.apply(z), y.t(), x[1:]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_warm_process_neither_traces_nor_translates_nor_compiles(daemon, dynamic):
    with new_process(traces=mock.ANY):
        Twins(Net(), dynamic=dynamic).check(randn(5, 4))
    compiled = daemon.stats()["programs_compiled"]
    with new_process(traces=0, translates=0):
        twins = Twins(Net(), dynamic=dynamic)
        for rows in (7, 9) if dynamic else (5, 5):
            twins.check(randn(rows, 4))
    assert daemon.stats()["programs_compiled"] == compiled


def test_a_loaded_trace_makes_backward_passes_that_its_maker_never_ran():
    def two_outputs(x, w):
        return (x @ w).sin(), (x * 0).sqrt()  # The second's gradient is not finite.

    def gradients(function):
        loss = function(x, w)[0].sum()
        with torch.autocast("cpu", torch.bfloat16):
            return torch.autograd.grad(loss, (x, w))

    x, w = randn(3, 3), randn(3, 3)
    with new_process(traces=1):
        torch.compile(two_outputs, backend="uopd")(x, w)
    with new_process(traces=0):
        actual = gradients(torch.compile(two_outputs, backend="uopd"))
    assert_close(actual, gradients(two_outputs), 1e-6)


def test_a_loaded_trace_keeps_autocast_and_eager_s_strides():
    net, image = nn.Conv2d(2, 4, 3), randn(2, 5, 5, 2).permute(0, 3, 1, 2)
    for traces in (1, 0):
        with new_process(traces), torch.autocast("cpu", torch.bfloat16):
            twins = Twins(net)
            twins.check(image, tolerance=2e-2)
            assert twins.compiled(image).stride() == net(image).stride()


def test_a_loaded_trace_still_notices_inputs_that_overlap():
    def shift(a, b):
        return a.add_(1) * b

    with new_process(traces=1):
        torch.compile(shift, backend="uopd")(torch.ones(3), torch.ones(3))
    with new_process(traces=1):  # Of the piece that follows the write.
        compiled, ours, theirs = torch.compile(shift, backend="uopd"), *torch.ones(2, 4)
        assert_close([compiled(ours[:3], ours[1:])], [shift(theirs[:3], theirs[1:])], 0)


def test_an_optimizer_s_step_is_shared_and_writes_to_its_own_state():
    for traces in (1, 0):
        models = [net := nn.Linear(2, 2), copy.deepcopy(net)]
        ours, theirs = (torch.optim.SGD(x.parameters(), 0.1, momentum=0.9) for x in models)
        with new_process(traces):
            step = torch.compile(ours.step, backend="uopd")
            for steps in ((ours.step, theirs.step), (step, theirs.step), (step, theirs.step)):
                for model, each in zip(models, steps, strict=True):
                    model(torch.ones(2)).sum().backward()
                    each()
        assert_close(*[list(x.parameters()) for x in models], 1e-6)


def test_a_trace_suits_only_the_sizes_that_pass_the_guards_it_added():
    @torch.library.custom_op("traces::copy", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    op.register_fake(torch.empty_like)
    op.register_autograd(lambda ctx, gradient: gradient * (2 if gradient.shape[0] > 5 else 3))

    def check(*lengths):
        twins = Twins(lambda x: op(x), dynamic=True)
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
            patch.setenv("UOPD_STRICT", "0")
            for length in lengths:
                twins.check(randn(length))

    with new_process(traces=1):
        check(8)
    with new_process(traces=1):
        check(9, 4)
    with new_process(traces=0):
        check(3, 7)


def test_a_float_that_tracing_made_constant_is_so_without_tracing():
    def normalize(x, eps):
        return x * eps + F.layer_norm(x, (5,), eps=eps)

    # The first of two traces only finds that `eps` must be a constant.
    for eps, traces in ((0.25, 2), (0.25, 0), (0.5, 2)):
        with new_process(traces):
            Twins(normalize, dynamic=True, fullgraph=False).check(randn(5), eps)


@pytest.mark.parametrize("op", [torch.mul, F.leaky_relu])
def test_a_symbolic_float_does_not_get_another_s_value(op):
    for value in (0.25, 0.5):
        with new_process(mock.ANY):
            twins = Twins(lambda x, y: op(x, 2 * y), dynamic=True, fullgraph=False)
            twins.check(randn(5), value)
            twins.check(randn(5), 3 * value)


def test_a_translation_suits_only_sizes_of_the_signs_it_assumed():
    for index in (2, -2, 3, -3):
        with new_process(mock.ANY):
            Twins(lambda x, i: x.roll(i), dynamic=True).check(randn(6), index)


def test_a_call_that_eager_rejects_is_rejected_by_every_process():
    def loss(x):
        return F.smooth_l1_loss(x, x + 1, beta=-1.0)

    for _ in range(2):
        with new_process(traces=1), pytest.raises(RuntimeError, match="negative values for beta"):
            torch.compile(loss, backend="uopd")(torch.ones(3))


def test_a_damaged_trace_is_replaced(monkeypatch, caplog):
    put = Client.put_trace
    with monkeypatch.context() as patch, new_process(traces=1):
        patch.setattr(Client, "put_trace", lambda client, key, data: put(client, key, data[:-9]))
        Twins(torch.sin).check(randn(3))
    for traces in (1, 0):
        with new_process(traces), caplog.at_level(logging.WARNING, "uopd.traces"):
            Twins(torch.sin).check(randn(3))
    assert "cannot be loaded" in caplog.text


def test_a_process_traces_for_itself_if_the_one_with_the_claim_hangs(monkeypatch):
    claim = Client.claim_trace

    def claim_after_another(client, key, patience):
        assert others.enter_context(claim(client, key)) is None
        return claim(client, key, patience)

    with monkeypatch.context() as patch, contextlib.ExitStack() as others, new_process(traces=1):
        patch.setattr(store, "_LEAST_PATIENCE_SECONDS", 0.05)
        patch.setattr(store, "_PATIENCE_SECONDS_PER_NODE", 0)
        patch.setattr(Client, "claim_trace", claim_after_another)
        Twins(torch.sin).check(torch.randn(3))
    with new_process(traces=0, translates=0):
        Twins(torch.sin).check(torch.randn(3))


def test_the_cache_can_be_turned_off(daemon):
    before = daemon.stats()["trace_claims"]
    with new_process(traces=1):
        Twins(torch.sin, options={"cache_traces": False}).check(randn(3))
    with new_process(traces=1), torch.compiler.config.patch(force_disable_caches=True):
        Twins(torch.sin).check(randn(3))
    assert daemon.stats()["trace_claims"] == before


def test_the_pieces_that_ddp_cuts_a_graph_into_are_shared():
    class Layers(nn.Sequential):  # Dynamo skips PyTorch's own `forward`.
        def forward(self, x):
            for layer in self:
                x = layer(x).tanh()
            return x

    net = Layers(nn.Linear(4, 520), nn.Linear(520, 520), nn.Linear(520, 520))
    x = torch.randn(3, 4)
    expected = torch.autograd.grad(net(x).sum(), list(net.parameters()))
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        for traces in (2, 0):
            ours = nn.parallel.DistributedDataParallel(copy.deepcopy(net), bucket_cap_mb=1)
            with new_process(traces), ours.no_sync():
                torch.compile(ours, backend="uopd")(x).sum().backward()
            assert_close([each.grad for each in ours.parameters()], expected, 1e-5)
    finally:
        torch.distributed.destroy_process_group()
