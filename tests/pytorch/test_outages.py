"""Graphs run in eager while the daemon is away, and return to compiled code when it answers."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import uopd.client
import uopd.fallback
from tests.daemon_process import Daemon
from tests.faults.processes import children, eventually
from tests.pytorch.agreement import Twins, assert_close, randn
from uopd.errors import CompilerKilledError
from uopd.fallback import FallbackWarning
from uopd.torch.retries import current_outage

pytestmark = pytest.mark.filterwarnings("ignore::uopd.fallback.FallbackWarning")


@pytest.fixture
def own_daemon(tmp_path, monkeypatch):
    """One that the backend uses, not strictly, and gives up on at once."""
    with Daemon(tmp_path) as daemon:
        client = daemon.client(first_retry_seconds=0, retry_seconds=0)
        monkeypatch.setattr(uopd.client, "default", lambda: client)
        monkeypatch.setattr(uopd.fallback, "_warned", set())
        monkeypatch.setenv("UOPD_STRICT", "0")
        yield daemon


@contextlib.contextmanager
def fallback_warnings():
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(each.message) for each in caught if each.category is FallbackWarning]


def eager_ops_in(step):
    with torch.profiler.profile() as profile:
        step()
    return {event.name for event in profile.events()}


def step_until_compiled(step, *ops):
    deadline = time.monotonic() + 120
    while eager_ops_in(step) & set(ops):
        assert time.monotonic() < deadline, "still in eager"
        time.sleep(0.05)


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_outlives_a_killed_daemon_with_one_warning(own_daemon, dynamic):
    twins = Twins(nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh()), dynamic=dynamic)
    own_daemon.stop(kill=True)
    with fallback_warnings() as messages:
        for rows in (4, 6, 4):
            twins.check(randn(rows, 3))
        own_daemon.start()

        def step():
            for model in (twins.twin, twins.eager):
                model[1].reset_running_stats()
            twins.compiled(randn(4, 3)).sum().backward()

        step_until_compiled(step, "aten::tanh", "aten::tanh_backward", "aten::mm")
        twins.twin[1].reset_running_stats()
        twins.check(randn(4, 3))
    assert len(messages) == 1 and own_daemon.address in messages[0]


def test_only_the_first_graph_waits_for_a_daemon_that_is_away(own_daemon, monkeypatch):
    client, requests = uopd.default_client(), []
    ask = client.compile
    monkeypatch.setattr(client, "compile", lambda *a, **k: requests.append(1) or ask(*a, **k))
    own_daemon.stop(kill=True)
    for function in (torch.sin, torch.exp):
        twins = Twins(function, dynamic=True)
        for length in (3, 3, 1000):
            twins.check(randn(length))
    assert len(requests) == 1


def test_strict_mode_raises_and_the_next_call_tries_again(own_daemon, monkeypatch):
    monkeypatch.setenv("UOPD_STRICT", "1")
    twins = Twins(torch.sin)
    own_daemon.stop(kill=True)
    with pytest.raises(uopd.UnavailableError, match=own_daemon.address):
        twins.check(randn(3))
    own_daemon.start()
    twins.check(randn(3))


def test_a_retry_asks_only_the_daemon_that_failed(own_daemon, tmp_path, monkeypatch):
    own_daemon.stop(kill=True)
    twins = Twins(torch.cos)
    twins.check(randn(3))
    outage = current_outage()
    with Daemon(tmp_path / "other") as other:
        client = other.client()
        monkeypatch.setattr(uopd.client, "default", lambda: client)
        own_daemon.start()
        eventually(lambda: outage.is_over)
        assert own_daemon.stats()["kernels_compiled"] and not other.stats()["kernels_compiled"]


def test_a_compile_that_passed_a_limit_is_tried_again(own_daemon):
    own_daemon.flags = ("--compile_memory=1M", "--compile_jobs=1")
    own_daemon.restart()
    # Limits are checked at intervals, and a running compiler could finish between two checks.
    (compiler,) = eventually(lambda: children(own_daemon.process.pid, "uopd-compiler"))
    os.kill(compiler, signal.SIGSTOP)
    compiled, x = torch.compile(lambda x: (x @ x).tanh(), backend="uopd"), torch.randn(64, 64)
    with fallback_warnings() as messages:
        assert "aten::tanh" in eager_ops_in(lambda: compiled(x))
    assert len(messages) == 1 and "--compile_memory" in messages[0]
    own_daemon.flags = ()
    own_daemon.restart()
    step_until_compiled(lambda: compiled(x), "aten::tanh")
    assert_close([compiled(x)], [(x @ x).tanh()], 1e-4)


def test_a_graph_whose_compile_is_always_killed_does_not_hold_back_others(own_daemon, monkeypatch):
    client = uopd.default_client()

    def killed(*args, **options):
        raise CompilerKilledError("a compiler process was killed")

    monkeypatch.setattr(client, "precompile", killed)
    with monkeypatch.context() as patch:
        patch.setattr(client, "compile", killed)
        Twins(torch.sin).check(randn(3))
    compiled = torch.compile(torch.exp, backend="uopd")
    compiled(torch.ones(3))
    assert "aten::exp" not in eager_ops_in(lambda: compiled(torch.ones(3)))


def many_layers(image, kernel, table):
    """Its ops save more than their inputs, or have results whose strides eager chooses."""
    x = F.conv2d(image, kernel).roll(1, 2)
    x = F.max_pool2d(F.group_norm(F.batch_norm(x, None, None, training=True), 2), 2)
    q = F.layer_norm(x, x.shape[-1:]).contiguous()
    x = F.scaled_dot_product_attention(q, q, q, is_causal=True).flatten(1)
    index, offsets = torch.arange(7) % 5, torch.arange(3) ** 2 // 2 * 2
    modes = ("sum", "mean", "max")
    bags = [F.embedding_bag(index, table, offsets, mode=mode, padding_idx=1) for mode in modes]
    bags.append(F.embedding_bag(index, table, offsets, mode="sum"))
    return F.cross_entropy(x, torch.arange(2)) + torch.stack(bags).sin().sum()


@pytest.mark.parametrize("in_eager", ["forward", "backward"])
def test_a_compiled_half_and_an_eager_half_agree(own_daemon, in_eager):
    image = torch.randn(2, 3, 7, 7).to(memory_format=torch.channels_last).requires_grad_()
    inputs = image, randn(4, 3, 2, 2), randn(5, 3)
    compiled = torch.compile(many_layers, backend="uopd", fullgraph=True)
    expected = torch.autograd.grad(many_layers(*inputs), inputs)
    if in_eager == "forward":
        own_daemon.stop(kill=True)
    loss = compiled(*inputs)

    def backward():
        assert_close(torch.autograd.grad(loss, inputs, retain_graph=True), expected, 1e-4)

    if in_eager == "forward":
        own_daemon.start()
        step_until_compiled(backward, "aten::convolution_backward")
    else:
        own_daemon.stop(kill=True)
        assert "aten::convolution_backward" in eager_ops_in(backward)


def test_a_backward_pass_that_skips_an_output_runs_in_eager(own_daemon):
    def heads(x):
        y = x.sin()
        return y.t().sqrt(), y.sum()

    own_daemon.stop(kill=True)
    x = randn(3, 4)
    torch.compile(heads, backend="uopd", dynamic=True)(x)[1].backward()
    assert_close([x.grad], [x.cos()], 1e-6)


def test_a_process_exits_while_it_waits_for_a_daemon(own_daemon):
    own_daemon.stop(kill=True)
    script = (
        "import time, torch, uopd.torch\n"
        "compiled = torch.compile(torch.neg, backend=uopd.torch.compile_graph)\n"
        "print(compiled(torch.ones(1)).item())\n"
        "time.sleep(0.5)"
    )
    environment = own_daemon.environment(UOPD_STRICT="0", UOPD_RETRY_SECONDS="1")
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, timeout=600)
    assert output == b"-1.0\n"
