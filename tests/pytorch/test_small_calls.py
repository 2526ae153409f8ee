"""A graph that needs nothing of AOTAutograd's wrappers is called without them, and no other is."""

import pytest
import torch

from tests.pytorch.agreement import assert_close
from uopd.torch.traces.trace import Trace


def without_gradients(x):
    with torch.no_grad():
        return torch._standard_gamma_grad(x.abs(), x.abs()) + 1


def leaves_gradients_off(x):
    torch.set_grad_enabled(False)
    return x + 1


@pytest.mark.filterwarnings("ignore::uopd.fallback.FallbackWarning")
@pytest.mark.parametrize(
    ("function", "requires_grad", "is_wrapped"),
    [
        (lambda x: (x + 1, x.sum()), False, False),
        (lambda x: (x + 1, x[1:]), False, True),
        (lambda x: x.add_(1) * 2, False, True),
        (lambda x: x + 1, True, True),
        (without_gradients, True, True),
        (leaves_gradients_off, False, True),
    ],
)
def test_a_call_has_eager_s_effects(monkeypatch, function, requires_grad, is_wrapped):
    def effects(function):
        x = torch.arange(4.0, requires_grad=requires_grad)
        with torch.enable_grad():
            results = function(x)
            results = list(results) if isinstance(results, tuple) else [results]
            kinds = [(y.requires_grad, y._base is x) for y in results]
            return [x, *results], (x._version, torch.is_grad_enabled(), kinds)

    answers, needs_wrappers = [], Trace.needs_wrappers
    monkeypatch.setattr(
        Trace, "needs_wrappers", lambda x: answers.append(needs_wrappers(x)) or answers[-1]
    )
    monkeypatch.setenv("UOPD_STRICT", "0")  # An op in eager could record gradients.
    ours, theirs = (
        effects(torch.compile(function, backend="uopd", fullgraph=True)),
        effects(function),
    )
    assert_close(ours[0], theirs[0], 1e-6)
    assert ours[1] == theirs[1]
    assert set(answers) == {is_wrapped}
