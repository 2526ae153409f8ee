"""UOPD_DEVICE=opencl, on whichever OpenCL device the machine has."""

import json

import pytest

from tests.daemon_process import Daemon
from tests.e2e.record_results import RECORDED

TRAINING = """
    from tinygrad import Tensor
    from tests.bench import jobs, tinygrad_jobs
    job = jobs.Job("mlp_train", jobs.SIZES["small"]["mlp_train"])
    step = tinygrad_jobs.Step(job, job.arrays())
    for _ in range(4):
        step()
        print(step.result())
    assert (Tensor([1, 2, 3]).realize()[1:].contiguous() * 2).tolist() == [4, 6]
"""


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return str(tmp_path_factory.mktemp("opencl"))


def check_training(run_program, environment):
    losses = [float(line) for line in run_program(TRAINING, environment).stdout.split()]
    assert losses == pytest.approx(json.loads(RECORDED.read_text())["mlp_train"], rel=1e-5)


def test_training_in_this_process(daemon, run_program, caches):
    check_training(run_program, daemon.environment(UOPD_DEVICE="opencl", XDG_CACHE_HOME=caches))


def test_training_on_a_worker(tmp_path, run_program, caches):
    with Daemon(tmp_path, "--local_workers=0") as daemon:
        environment = daemon.environment(
            UOPD_DEVICE="opencl", UOPD_EXECUTE="worker", XDG_CACHE_HOME=caches
        )
        with daemon.worker("--device=opencl", environment=environment):
            check_training(run_program, environment)
        assert daemon.stats()["executions"] >= 4
