"""Tuning and the GPU check try Hopper's kernels, which the emulator makes fast, wrong or fatal."""

import json
import subprocess

import numpy as np
import pytest

from tests.daemon_process import Daemon
from tests.gpu import hopper_graphs
from tests.gpu.check import candidates
from tests.gpu.check.record import Record
from uopd.device import Device
from uopd.user_daemon import find_program

SCRIPT = "CUDA_EMULATOR_SPECIFIC_CODE"
M, N, K = 64, 64, 192  # Too small for a library call.


def job_milliseconds(daemon):
    """Runs a product in this process, checks it, and returns its time on the made-up clock."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-1, 2, shape).astype(np.float32) for shape in ((M, K), (K, N)))
    arrays = [x.view(np.uint16)[:, 1::2].copy() for x in (a, b, a @ b)]
    device, out = Device("cuda"), np.full((M, N), 0xFFFF, np.uint16)
    places = [device.allocate(x.nbytes) for x in arrays]
    for place, array in zip(places, [*arrays[:2], out], strict=True):
        device.upload(place, array.data.cast("B"))
    program = daemon.client().compile_on(device, hopper_graphs.product(M, N, K)).loaded
    call = program.bind([place.buffer.address for place in places], [x.nbytes for x in arrays])
    (seconds,) = call.profile()
    device.download(places[2], out.data.cast("B"))
    assert np.array_equal(out, arrays[2])
    return round(1e3 * seconds)


@pytest.mark.parametrize(
    "script,cause",
    [
        ("works", None),
        ("idles", "and should be"),
        ("faults", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("hangs", "it hung"),
    ],
)
def test_a_job_gets_a_faster_candidate_only_if_it_is_sound(tmp_path, monkeypatch, script, cause):
    monkeypatch.setenv(SCRIPT, script)
    with Daemon(tmp_path, "--local_workers=1") as daemon:
        assert job_milliseconds(daemon) == 10
        tune = [find_program("uop"), "tune", "--budget=1h", "--json"]
        (searched,) = json.loads(subprocess.check_output(tune, env=daemon.environment()))
        assert job_milliseconds(daemon) == (10 if cause else 5)
        assert ("emitter=" in searched["steps"]) == (searched["rejected"] == 0) == (cause is None)
        assert cause is None or cause in (tmp_path / "log").read_text()
        assert daemon.stats()["workers_lost"] == 0


@pytest.mark.parametrize("script,outcome", [("works", "passed"), ("idles", "failed")])
def test_the_gpu_check_compares_and_times_a_candidate(tmp_path, monkeypatch, script, outcome):
    monkeypatch.setenv(SCRIPT, script)
    results = Record(tmp_path, "candidates")
    cases = {"small": (hopper_graphs.PRODUCTS, lambda: hopper_graphs.product(M, N, K))}
    candidates.run(results, "cuda", cases)
    case = results.cases()["small"]
    assert case["outcome"] == outcome
    assert case["default_ms"] + case["candidate_ms"] == pytest.approx([10, 5])
