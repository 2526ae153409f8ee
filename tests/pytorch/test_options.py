"""torch.compile's `mode` and `options`."""

import pytest
import torch

import uopd
from tests.daemon_process import Daemon
from tests.faults.rpc import Stub
from tests.pytorch.agreement import Twins, randn
from uopd.client import Client
from uopd.fallback import FallbackWarning


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "nonsense"}, "no mode 'nonsense'; use one of default, "),
        ({"options": {"triton.cudagraphs": True}}, "no option 'triton.cudagraphs'"),
        ({"options": {"tune_seconds": "5"}}, "tune_seconds is '5'"),
        ({"options": {"tune_seconds": float("nan")}}, "tune_seconds is nan"),
    ],
)
def test_an_unknown_mode_or_option_is_an_error(settings, message):
    with pytest.raises(RuntimeError, match=message):
        Twins(torch.sin, **settings).check(randn(3))


@pytest.mark.parametrize(("mode", "budgets"), [("reduce-overhead", []), ("max-autotune", [30] * 4)])
def test_the_mode_reaches_each_piece_forward_and_backward(monkeypatch, mode, budgets):
    def cut_in_two(x):
        return x.sin(), x.as_strided((2,), (1,), 1).exp()

    asked = []
    monkeypatch.setattr(Client, "tune", lambda _, graph, seconds, *a, **k: asked.append(seconds))
    Twins(cut_in_two, mode=mode).check(randn(4))
    assert asked == budgets


def test_tuning_searches_only_the_programs_that_ask_for_it(tmp_path, monkeypatch):
    def searches():
        entries = Stub(daemon.address).call("ListEntries")
        return sum(x.kind == x.TUNING for batch in entries for x in batch.entries)

    with Daemon(tmp_path) as daemon:
        client, x = daemon.client(), torch.randn(128, 128)
        monkeypatch.setattr(uopd.client, "default", lambda: client)
        daemon.wait_for_worker()
        Twins(torch.mm).check(x, x)
        Twins(lambda x: -x, options={"tune_seconds": 1}).check(x[0])  # Too short to time.
        assert not searches()
        Twins(lambda a, b: a @ b, options={"tune_seconds": 1}).check(x, x)
        assert searches()


def test_a_program_that_cannot_be_tuned_runs_with_a_warning(tmp_path, monkeypatch):
    with Daemon(tmp_path, "--local_workers=0") as daemon:
        client, twins = daemon.client(), Twins(torch.sin, mode="max-autotune")
        monkeypatch.setattr(uopd.client, "default", lambda: client)
        with pytest.raises(uopd.UopdError, match="needs a worker"):
            twins.check(torch.randn(3))
        monkeypatch.setenv("UOPD_STRICT", "0")
        with pytest.warns(FallbackWarning, match="cannot tune.*needs a worker"):
            twins.check(torch.randn(3))
