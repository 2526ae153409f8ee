"""A job that finds another's frame skips Dynamo, but only if Dynamo would have made the same of it."""

import contextlib
import contextvars
import dataclasses
import enum
import functools
import gc
import json
import logging
import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import distributed, nn
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._dynamo.utils import counters
from torch.nn import functional as F
from torch.testing._internal.distributed.fake_pg import FakeStore

from tests.pytorch.agreement import assert_close, outputs_and_gradients
from uopd.torch import compile_model
from uopd.torch.traces import store
from uopd.torch.traces.bodies import IS_KNOWN_RELEASE, KNOWN_RELEASE

pytestmark = [
    pytest.mark.skipif(not IS_KNOWN_RELEASE, reason=f"needs PyTorch {KNOWN_RELEASE}"),
    pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`"),
]

THIS = sys.modules[__name__]
SHIFT = 1.0
SETTINGS = {"power": 2}
BY_ID = {}
ANSWERS = [1]


class Sign(enum.Enum):
    PLUS, MINUS = 1, -1


@dataclasses.dataclass
class Output:
    value: torch.Tensor

    def scaled(self):
        return self.value * 2


def shifted(x, by=1):
    return x + by


def scaling(factor):
    return lambda x: x * factor


@functools.lru_cache
def cached_factor():
    return 2


@torch.compiler.assume_constant_result
def constant_answer():
    return ANSWERS[0]


class Net(nn.Module):
    gain = 1.5

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.activation, self.steps = nn.GELU(), nn.ModuleList([nn.Tanh()])
        self.scale, self.sign, self.last = 2, Sign.PLUS, scaling(3)

    def forward(self, x):
        y = self.second(self.activation(self.first(x))) * self.scale * self.gain * self.sign.value
        for step in self.steps:
            y = step(y)
        y = self.last(shifted(Output(y).scaled())) + SHIFT + self.training + hasattr(self, "extra")
        y = y ** SETTINGS["power"] * cached_factor() * constant_answer() + {id(self): 1}[id(self)]
        if distributed.is_initialized():
            y = y + distributed.get_rank()
        return -y if len(x) > 8 else y * int(os.environ.get("NET_FACTOR", "1"))


def run_job(model, *inputs, **options):
    """As a new process would. Checks it against eager, and returns how many graphs Dynamo made."""
    torch._dynamo.reset()
    before, trained = counters["stats"]["unique_graphs"], list(model.parameters())
    expected = outputs_and_gradients(model, inputs, trained)
    actual = outputs_and_gradients(compile_model(model, **options), inputs, trained)
    assert_close(actual, expected, 1e-4 if expected[0].dtype == torch.float32 else 5e-2)
    return counters["stats"]["unique_graphs"] - before


def test_a_second_job_with_other_weights_and_sizes_skips_dynamo():
    assert [run_job(Net(), torch.randn(n, 4)) for n in (3, 5)] == [1, 0]


def test_jobs_that_differ_are_all_kept():
    def job(scale, size):
        model = Net()
        model.scale = scale
        return run_job(model, torch.randn(size, 4))

    variants = [(2, 3), (5, 3), (2, 9)]  # The last takes another branch.
    assert [job(*each) for each in variants * 2] == [1, 1, 1, 0, 0, 0]


def doubled_forward(self, x):
    return F.linear(x, self.weight * 2, self.bias)


def negated(module, gradients, _):
    return tuple(-x for x in gradients)


CHANGES = {
    "attribute": lambda net, patch: setattr(net, "scale", 3),
    "new attribute": lambda net, patch: setattr(net, "extra", None),
    "class attribute": lambda net, patch: patch.setattr(Net, "gain", 2.5),
    "shadowed attribute": lambda net, patch: setattr(net, "gain", 2.5),
    "enum": lambda net, patch: setattr(net, "sign", Sign.MINUS),
    "evaluation": lambda net, patch: net.eval(),
    "submodule": lambda net, patch: setattr(net, "activation", nn.ReLU()),
    "submodule's setting": lambda net, patch: setattr(net, "activation", nn.GELU("tanh")),
    "one more layer": lambda net, patch: net.steps.append(nn.Sigmoid()),
    "no bias": lambda net, patch: setattr(net.first, "bias", None),
    "tied weights": lambda net, patch: setattr(net.second, "weight", net.first.weight),
    "hook": lambda net, patch: net.first.register_forward_hook(lambda module, x, y: -y),
    "pre-hook": lambda net, patch: net.first.register_forward_pre_hook(lambda module, x: -x[0]),
    "gradient hook": lambda net, patch: net.second.register_full_backward_hook(negated),
    "every module's hook": lambda net, patch: patch.setitem(
        nn.modules.module._global_forward_hooks, -1, lambda module, x, y: y / 2
    ),
    "parametrization": lambda net, patch: nn.utils.parametrizations.weight_norm(net.first),
    "instance's forward": lambda net, patch: setattr(net.first, "forward", torch.sin),
    "PyTorch's forward": lambda net, patch: patch.setattr(nn.Linear, "forward", doubled_forward),
    "PyTorch's call": lambda net, patch: patch.setattr(
        nn.Tanh, "_call_impl", lambda self, x: -x, raising=False
    ),
    "PyTorch's function": lambda net, patch: patch.setattr(F, "gelu", lambda x, **_: x.sin()),
    "global": lambda net, patch: patch.setattr(THIS, "SHIFT", 2.0),
    "global's item": lambda net, patch: patch.setitem(SETTINGS, "power", 3),
    "function": lambda net, patch: patch.setattr(THIS, "shifted", lambda x: x - 1),
    "function's code": lambda net, patch: patch.setattr(
        shifted, "__code__", (lambda x, by: x - by).__code__
    ),
    "default": lambda net, patch: patch.setattr(shifted, "__defaults__", (2,)),
    "closure": lambda net, patch: setattr(net, "last", scaling(4)),
    "cached function": lambda net, patch: patch.setattr(
        THIS, "cached_factor", functools.lru_cache(lambda: 3)
    ),
    "new object's method": lambda net, patch: patch.setattr(Output, "scaled", lambda x: -x.value),
    "assumed constant": lambda net, patch: patch.setattr(THIS, "ANSWERS", [2]),
    "environment": lambda net, patch: patch.setenv("NET_FACTOR", "2"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_job_that_differs_in_one_thing_is_traced(change, monkeypatch):
    with torch.compiler.config.patch(cache_key_tag="one first job for all changes"):
        assert any(run_job(Net(), torch.randn(3, 4)) == 0 for _ in range(2))
        model = Net()
        CHANGES[change](model, monkeypatch)
        assert run_job(model, torch.randn(3, 4)) > 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(3, 4, requires_grad=True),
        lambda: torch.randn(4, 3).T,
        lambda: torch.randn(3, 2, 4),
        lambda: torch.randn(3, 4, dtype=torch.float64),
    ],
)
def test_another_kind_of_input_is_traced(make):
    run_job(Net(), torch.randn(3, 4))
    assert run_job(Net().to((x := make()).dtype), x) == 1


@pytest.mark.parametrize("context", [torch.no_grad, functools.partial(torch.autocast, "cpu")])
def test_another_global_state_is_traced(context):
    run_job(nn.Sequential(Net()), torch.randn(3, 4))
    with context():
        assert [run_job(nn.Sequential(Net()), torch.randn(3, 4)) for _ in range(2)] == [1, 0]


@contextlib.contextmanager
def as_rank(rank):
    distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
    try:
        yield
    finally:
        distributed.destroy_process_group()


class Plain(nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()


def test_ranks_share_a_frame_unless_it_reads_the_rank():
    counts = []
    for rank in (0, 1, 1):
        with as_rank(rank):
            counts.append([run_job(model, torch.randn(3, 4)) for model in (Plain(4, 4), Net())])
    assert counts == [[1, 1], [0, 1], [0, 0]]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.seen = []

    def forward(self, x):
        self.total += x.sum(0)
        self.seen = [Output(x * 2)]
        return Output(self.total + 1)


def test_a_found_frame_has_its_effects_and_its_guards():
    before, x = counters["stats"]["unique_graphs"], torch.ones(3, 4)
    for _ in range(2):
        torch._dynamo.reset()
        model = compile_model(Counting())
        assert [model(x).value[0] for _ in range(2)] == [4, 7]
        assert model.seen[0].value.equal(x * 2)
    assert counters["stats"]["unique_graphs"] == before + 1
    assert model(x.double()).value[0] == 10
    assert counters["stats"]["unique_graphs"] == before + 2


def test_a_found_frame_has_the_guards_that_dynamo_made():
    listings = []
    for graphs in (1, 0):
        assert run_job(Net(), torch.randn(3, 4)) == graphs
        (entry,) = _debug_get_cache_entry_list(Net.forward.__code__)
        # Addresses and numbered names differ, and so do the comments on where a guard is from.
        lines = (
            re.sub(r"\d{6,}|___\d+|\s+(#|\(HINT).*", "", x) for x in entry.guard_manager.code_parts
        )
        listings.append(sorted(x for x in lines if ".size()" not in x))  # Those are worded anew.
    assert listings[0] == listings[1]


def test_a_found_frame_notices_changes_in_its_process():
    run_job(Net(), torch.randn(3, 4))
    model, x = Net(), torch.randn(9, 4)
    assert run_job(model, x[:3]) == 0
    before = counters["stats"]["unique_graphs"]
    for scale, rows in [(2, 9), (3, 3), (2, 1), (2, 4)]:
        model.scale = scale
        torch.testing.assert_close(
            model._compiled_call_impl._compiled(x[:rows]), model.forward(x[:rows])
        )
    assert counters["stats"]["unique_graphs"] == before + 3


@pytest.mark.parametrize("graphs_before", [0, 1])
def test_no_frame_keeps_its_model_or_its_input(graphs_before):
    for _ in range(graphs_before):
        run_job(Net(), torch.randn(3, 4))
    model, x = Net(), torch.randn(3, 4)
    assert run_job(model, x) == 1 - graphs_before
    references = list(map(weakref.ref, (model, model.first.weight, x)))
    del model, x
    gc.collect()
    assert [each() for each in references] == [None] * 3


def graphs_for_sizes(sizes):
    torch._dynamo.reset()
    before = counters["stats"]["unique_graphs"]
    compiled = torch.compile(shifted, backend="uopd", fullgraph=True, options={"skip_dynamo": True})
    for size in sizes:
        assert compiled(torch.ones(size)).equal(torch.full((size,), 2.0))
    return counters["stats"]["unique_graphs"] - before


def test_a_second_size_after_a_found_frame_is_symbolic():
    assert [graphs_for_sizes([2]), graphs_for_sizes([2, 3, 4, 5])] == [1, 1]


def test_frames_for_single_sizes_do_not_use_up_the_recompile_limit():
    with torch._dynamo.config.patch(recompile_limit=4):
        assert [graphs_for_sizes([n]) for n in range(2, 7)] == [1] * 5
        assert graphs_for_sizes(range(2, 12)) == 1


def test_a_float_that_tracing_had_to_fix_counts_by_its_value():
    def job(k):
        torch._dynamo.reset()
        before = counters["stats"]["unique_graphs"]
        options = {"backend": "uopd", "dynamic": True, "options": {"skip_dynamo": True}}
        assert torch.compile(lambda x, k: x + int(k), **options)(torch.zeros(()), k) == int(k)
        return counters["stats"]["unique_graphs"] - before

    assert [job(k) for k in (1.5, 1.5, 2.5)] == [1, 0, 1]


def test_threads_find_one_frame():
    run_job(Net(), torch.randn(3, 4))
    torch._dynamo.reset()
    before, x = counters["stats"]["unique_graphs"], torch.randn(3, 4)
    models = [compile_model(Net()) for _ in range(4)]
    with ThreadPoolExecutor(len(models)) as pool:
        calls = [pool.submit(contextvars.copy_context().run, model, x.clone()) for model in models]
    results = [call.result() for call in calls]
    torch.testing.assert_close(results, [model.forward(x) for model in models])
    assert counters["stats"]["unique_graphs"] == before


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(640, 640), nn.Linear(640, 640)

    def forward(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize(
    ("make", "graphs"), [(lambda: Plain(640, 4), [1, 1, 0]), (Wide, [1, 1, 1])], ids=["one", "two"]
)
def test_data_parallel_jobs_share_a_frame_only_if_gradients_fill_one_bucket(make, graphs):
    def job(wrap):
        torch._dynamo.reset()
        before, model, x = counters["stats"]["unique_graphs"], make(), torch.randn(3, 640)
        torch.testing.assert_close(wrap(compile_model(model))(x), model.forward(x))
        return counters["stats"]["unique_graphs"] - before

    parallel = nn.parallel.DistributedDataParallel
    with as_rank(0):
        assert [job(wrap) for wrap in (lambda model: model, parallel, parallel)] == graphs


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(self, x)


@torch.library.custom_op("frames::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def with_a_break(self, x):
    x = x + 1
    torch._dynamo.graph_break()
    return x * 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda self, x: x.double() + id(self), "keeps a result of id()"),
        (lambda self, x: x + BY_ID.get(id(self), 1), "keeps a result of id()"),
        (lambda self, x: x + hash("text") % 7, "calls hash()"),
        (lambda self, x: twice(x), "has a custom op"),
        (lambda self, x: (x + 1).as_strided((2,), (1,)), "a view of storage"),
        (with_a_break, "has a graph break"),
    ],
)
def test_what_no_checklist_can_hold_is_traced_by_every_job(function, cause, caplog):
    caplog.set_level(logging.INFO, "uopd")
    assert all(run_job(Calling(function), torch.ones(3, 4)) for _ in range(2))
    assert cause in caplog.text


@pytest.mark.parametrize("options", [{"skip_dynamo": False}, {"cache_traces": False}])
def test_it_can_be_turned_off(options):
    assert [run_job(Plain(4, 4), torch.ones(3, 4), options=options) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(("options", "graphs"), [(None, 2), ({"skip_dynamo": True}, 1)])
def test_torch_compile_skips_dynamo_only_if_asked(options, graphs):
    before = counters["stats"]["unique_graphs"]
    for _ in range(2):
        torch._dynamo.reset()
        assert torch.compile(shifted, backend="uopd", options=options)(torch.ones(())) == 2
    assert counters["stats"]["unique_graphs"] == before + graphs


def test_a_damaged_entry_is_traced_again(monkeypatch):
    run_job(Plain(4, 4), torch.ones(3, 4))
    find = store.find
    with monkeypatch.context() as patch:
        patch.setattr(store, "find", lambda key: find(key)[:64])
        assert run_job(Plain(4, 4), torch.ones(3, 4)) == 1


LLAMA_JOB = """
import json, torch, transformers, uopd.torch
from torch._dynamo.utils import counters

config = transformers.LlamaConfig(
    vocab_size=32, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
)
model, tokens = transformers.LlamaForCausalLM(config), torch.randint(3, 32, (2, 5))

def work():
    loss = model.train()(input_ids=tokens, labels=tokens).loss
    made = model.eval().generate(
        tokens, min_new_tokens=4, max_new_tokens=4, return_dict_in_generate=True, output_logits=True
    )
    return loss, torch.autograd.grad(loss, list(model.parameters())), made.logits

expected = work()
uopd.torch.compile_model(model)
torch.testing.assert_close(work(), expected)
print(json.dumps(counters["stats"]["unique_graphs"]))
"""


def test_a_second_process_trains_and_generates_without_dynamo():
    command = [sys.executable, "-c", LLAMA_JOB]
    first, second = (json.loads(subprocess.check_output(command)) for _ in range(2))
    assert first > 0
    assert second == 0
