"""What a process does once, or early, when it must trace."""

import warnings

import pytest
import torch
from torch import nn

from tests.faults.processes import eventually
from tests.pytorch.agreement import Twins, assert_close, randn
from tests.pytorch.test_trace_cache import new_process
from uopd.client import Client
from uopd.fallback import FallbackWarning
from uopd.torch import compiled_graph


@pytest.fixture(autouse=True)
def every_backward_is_prepared(monkeypatch):
    monkeypatch.setattr(compiled_graph, "_FEWEST_NODES_TO_PREPARE", 0)


def loss_and_logits(x, w):
    logits = (x @ w).tanh()
    return logits.square().mean(), logits * 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_backward_from_the_loss_is_compiled_before_it_is_called(daemon, monkeypatch, dynamic):
    done, precompile = [], Client.precompile
    monkeypatch.setattr(Client, "precompile", lambda *a, **k: done.append(precompile(*a, **k)))
    inputs = randn(7, 3), randn(3, 11)
    loss, logits = torch.compile(loss_and_logits, backend="uopd", dynamic=dynamic)(*inputs)
    eventually(lambda: len(done) == 2)
    compiled, expected = daemon.stats()["programs_compiled"], loss_and_logits(*inputs)
    with new_process(traces=0, translates=0):
        gradients = torch.autograd.grad(loss, inputs, retain_graph=True)
    assert daemon.stats()["programs_compiled"] == compiled
    assert_close(gradients, torch.autograd.grad(expected[0], inputs, retain_graph=True), 1e-5)
    assert_close(*[torch.autograd.grad(y.sum(), inputs) for y in (logits, expected[1])], 1e-5)


def test_an_unsupported_op_in_backward_is_reported_only_if_backward_runs(monkeypatch):
    class Unsupported(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(
            lambda ctx, gradient: torch._standard_gamma_grad(gradient, gradient)
        )

    monkeypatch.setenv("UOPD_STRICT", "0")
    monkeypatch.setattr(compiled_graph, "_eager_ops", compiled_graph.collections.Counter())
    with warnings.catch_warnings(action="error", category=FallbackWarning):
        y = torch.compile(lambda x: Unsupported.apply(x), backend="uopd")(randn(3))
    with pytest.warns(FallbackWarning, match="_standard_gamma_grad"):
        y.sum().backward()


class Marked(nn.Linear):
    @torch.compiler.nested_compile_region
    def forward(self, x):
        return super().forward(x).tanh()


def test_marked_layers_are_translated_and_loaded_once(monkeypatch):
    loaded, load = [], Client.compile
    monkeypatch.setattr(Client, "compile", lambda *a, **k: loaded.append(1) or load(*a, **k))
    Twins(nn.Sequential(*[Marked(4, 4) for _ in range(5)])).check(randn(2, 4))
    assert len(loaded) == 2
