"""Layers that are alike are traced once. The graphs must be those that tracing each would give."""

import collections
import logging
import re
from unittest import mock

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

from tests.pytorch.agreement import Twins, assert_close, outputs_and_gradients, randn
from uopd.torch import aot, repeats
from uopd.torch.nodes import tensors_of

LAYERS = 5


@pytest.fixture(autouse=True)
def copied(monkeypatch):
    """Counts the forward and backward passes of layers that are copied."""
    monkeypatch.setattr(repeats, "_FEWEST_NODES_SAVED", 0)
    with mock.patch.object(repeats, "_copy_span", side_effect=repeats._copy_span) as copy:
        yield copy


class Block(nn.Module):
    def __init__(self, function, scale=2.0):
        super().__init__()
        self.weight, self.function, self.scale = nn.Parameter(torch.randn(4, 4)), function, scale
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("variance", torch.ones(4))

    def forward(self, x):
        return self.function(self, x)


def residual(self, x):
    return x + (x @ self.weight).tanh() * self.scale


def stack(function=residual):
    return nn.Sequential(nn.Tanh(), *[Block(function) for _ in range(LAYERS)])


def traced_ops(model, run):
    """The ops, layouts and modules of each graph that is compiled, and the results."""
    graphs = []

    def note(compile_graph):
        def noting(tracer, module, inputs):
            compiled = compile_graph(tracer, module, inputs)
            graphs.append(collections.Counter(map(describe, module.graph.nodes)))
            return compiled

        return noting

    def describe(node):
        layouts = [(x.shape, x.stride(), x.dtype) for x in tensors_of(node)]
        modules = node.meta.get("fwd_nn_module_stack") or node.meta.get("nn_module_stack") or {}
        is_op = hasattr(node.target, "overloadpacket")
        return str((node.op, layouts, is_op and (node.target, [x for x, _ in modules.values()])))

    torch._dynamo.reset()
    with (
        mock.patch.object(aot._Tracer, "_compile_forward", note(aot._Tracer._compile_forward)),
        mock.patch.object(aot._Tracer, "_compile_backward", note(aot._Tracer._compile_backward)),
    ):
        results = run(torch.compile(model, backend="uopd", options={"cache_traces": False}))
    return graphs, results


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_copies_give_the_graphs_that_tracing_gives(monkeypatch, copied, mode):
    def run(compiled):
        with mode(), torch.autocast("cpu"):
            return outputs_and_gradients(compiled, [x], model.parameters())

    model, x = stack(), randn(3, 4)
    graphs, results = traced_ops(model, run)
    assert copied.call_count == (LAYERS - 2) * len(graphs)
    monkeypatch.setattr(repeats, "_FEWEST_LAYERS", 100)
    expected_graphs, expected = traced_ops(model, run)
    assert graphs == expected_graphs
    assert_close(results, expected, 0)


def test_a_llama_agrees_with_eager(copied):
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=4, **sizes)
    Twins(transformers.LlamaModel(config)).check(torch.randint(9, (2, 5)), use_cache=False)
    assert copied.call_count == 4


def test_a_layer_with_another_constant_or_a_frozen_weight_is_traced_by_itself(copied):
    model = nn.Sequential(*stack(), Block(residual), Block(residual))
    model[2].scale = 0.5
    model[4].requires_grad_(False)
    Twins(model).check(randn(3, 4))
    assert copied.call_count == 2 * 3


def test_a_shared_weight_gets_every_layer_s_gradient(copied):
    model = stack()
    for layer in model[2:]:
        layer.weight = model[1].weight
    Twins(model).check(randn(3, 4))
    assert copied.call_count == 2 * (LAYERS - 2)


def test_each_copy_draws_its_own_random_numbers(copied):
    model = stack(lambda self, x: x + F.dropout(self.weight.new_ones(256), 0.5))
    sums = torch.compile(model, backend="uopd")(torch.zeros(256))
    assert copied.call_count == LAYERS - 2
    assert len(sums.unique()) > 3


class Tapped(nn.Module):
    """Its layers have a second output, of which `tap` makes a term."""

    def __init__(self, tap):
        super().__init__()
        self.tap, self.layers = tap, stack(lambda self, x: (residual(self, x), x @ self.weight))

    def forward(self, x):
        x, taps = x.tanh(), []
        for layer in self.layers[1:]:
            x, extra = layer(x)
            taps.append(extra)
        return x + sum(self.tap(i, y) for i, y in enumerate(taps))


def normalized(self, x):
    return F.batch_norm(x @ self.weight, self.mean, self.variance, training=True)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: stack(normalized), "writes to an input"),
        (lambda: stack(lambda self, x: x.t().t()), "returns a view of an input"),
        (lambda: Tapped(lambda i, y: y.detach() if i == 1 else y), "gets no gradients|outputs get"),
        (lambda: Tapped(lambda i, y: y.sum() if i == 1 else y), "how a tensor is laid out"),
    ],
)
def test_layers_that_prove_unalike_are_each_traced(caplog, model, cause):
    with caplog.at_level(logging.INFO, "uopd"):
        Twins(model()).check(randn(6, 4), tolerance=1e-3)
    assert re.search(cause, caplog.text)


def test_layers_on_either_side_of_a_change_of_mode_are_not_alike(copied):
    def halves(x):
        with torch.autocast("cpu"):
            x = first(x)
        return second(x)

    first, second = (nn.Sequential(*[Block(residual) for _ in range(3)]) for _ in range(2))
    torch.compile(halves, backend="uopd", fullgraph=True)(randn(3, 4))
    assert not copied.called
