"""What a second process, or a second model, no longer has to compile."""

import pytest

from tests.daemon_process import Daemon
from tests.e2e.graphs import doubling
from uopd.recompiles import RecompileWarning

MODEL = """
    import numpy as np
    from tinygrad import Tensor
    rng = np.random.default_rng(0)
    x = expected = rng.standard_normal((48, 96), dtype=np.float32)
    x = Tensor(x)
    for width in {widths}:
        weight = rng.standard_normal((x.shape[1], width), dtype=np.float32) / 8
        x, expected = (x @ Tensor(weight)).relu(), np.maximum(expected @ weight, 0)
    np.testing.assert_allclose(x.numpy(), expected, atol=1e-4)
"""
TRAINING = """
    from tests.bench import jobs, tinygrad_jobs
    job = jobs.Job("mlp_train", jobs.SIZES["small"]["mlp_train"])
    step = tinygrad_jobs.Step(job, job.arrays())
    for _ in range(3):
        step()
        print(step.result().tobytes())
"""


def test_nothing_is_compiled_after_a_restart(own_daemon, run_program):
    cold = run_program(TRAINING, own_daemon.environment())
    assert own_daemon.stats()["kernels_compiled"] > 0
    own_daemon.restart()
    own_daemon.wait_for_worker()
    for execute in ("local", "worker"):
        warm = run_program(TRAINING, own_daemon.environment(UOPD_EXECUTE=execute))
        assert warm.stdout == cold.stdout
    stats = own_daemon.stats()
    assert (stats["programs_compiled"], stats["kernels_compiled"]) == (0, 0)
    assert stats["program_hits"] > 0


def test_a_model_with_shared_layers_compiles_only_the_new_ones(own_daemon, run_program, tmp_path):
    short, long = MODEL.format(widths=(64, 80, 40)), MODEL.format(widths=(64, 80, 40, 24))
    with Daemon(tmp_path / "other") as other:
        run_program(long, other.environment())
        alone = other.stats()["kernels_compiled"]
    run_program(short, own_daemon.environment())
    first = own_daemon.stats()
    run_program(long, own_daemon.environment())
    second = own_daemon.stats()
    shared = second["kernel_hits"] - first["kernel_hits"]
    assert shared >= 2
    assert 0 < second["kernels_compiled"] - first["kernels_compiled"] == alone - shared


def test_a_size_that_keeps_changing_is_named_once(own_daemon):
    client = own_daemon.client()
    with pytest.warns(RecompileWarning) as warnings:
        list(map(client.compile, map(doubling, range(101, 141))))
    (warning,) = warnings
    assert "117" in str(warning.message)
    assert warning.filename == __file__
