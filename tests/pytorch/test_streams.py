"""Streams, events and pinned memory, as far as the CPU shows them. test_cuda.py has the rest."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import assert_close, outputs_and_gradients, randn
from uopd.runtime import Submitter


@pytest.fixture
def log(monkeypatch):
    """The stream that was current for each program that ran."""
    entries, submit = [], Submitter.submit

    def logged(*args):
        entries.append(torch.cpu.current_stream())
        submit(*args)

    monkeypatch.setattr(Submitter, "submit", logged)
    return entries


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_op_runs_on_the_stream_that_encloses_it(log, dynamic):
    outer, inner = torch.Stream(device="cpu"), torch.Stream(device="cpu")

    def function(x):
        y = x * 2
        with outer:
            y = y.sin()
            with inner, torch.no_grad():
                z = y.exp()
            y = y[: len(x) // 2] + z.sum()
        return y + 1

    def on_one_stream(x):
        y = (x * 2).sin()
        return y[: len(x) // 2] + y.detach().exp().sum() + 1

    compiled = torch.compile(function, backend="uopd", fullgraph=True, dynamic=dynamic)
    for length in (4, 7):
        x, default = randn(length), torch.cpu.current_stream()
        log.clear()
        compiled(x)
        assert list(map(id, log)) == list(map(id, [default, outer, inner, outer, default]))
        assert_close(*[outputs_and_gradients(f, [x]) for f in (compiled, on_one_stream)], 1e-5)


def test_an_event_is_recorded_between_the_programs_around_it(log):
    class Event(torch.Event):
        def record(self, stream=None):
            log.append("recorded")

    class Stream(torch.Stream):
        def record_event(self, event):
            event.record(self)

    stream, event = Stream(device="cpu"), Event(device="cpu")

    def function(x):
        y = x * 2
        event.record(stream)
        return y + 1

    compiled, default = torch.compile(function, backend="uopd"), torch.cpu.current_stream()
    for _ in range(2):
        assert compiled(torch.ones(2)).tolist() == [3, 3]
    assert log == [default, "recorded", default] * 2


def test_a_stream_within_a_checkpoint_leaves_the_function_to_eager(expect_eager):
    entries = []

    class Stream(torch.Stream):
        def __enter__(self):
            entries.append(self)

        def __exit__(self, *error):
            pass

    stream, x = Stream(device="cpu"), randn(3)

    def block(x):
        with stream:
            return x.sin()

    compiled = torch.compile(lambda x: checkpoint(block, x, use_reentrant=False), backend="uopd")
    with expect_eager("uses streams or pinned memory"):
        assert_close([compiled(x)], [x.sin()], 1e-6)
        assert entries


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_pinned_memory_without_a_gpu_is_eagers_error():
    def stage(x):
        return torch.empty(3, pin_memory=True).copy_(x * 2)

    messages = []
    for function in (stage, torch.compile(stage, backend="uopd")):
        with pytest.raises(RuntimeError) as caught:
            function(torch.ones(3))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
